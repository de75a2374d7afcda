"""What a file says of one sample, for a reader and as JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from edgeproof.runtime_bench.tables import plain
from edgeproof.spec.boxes import Detections, sizes
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.predictions import decisions, probabilities
from edgeproof.spec.preprocess import Size
from edgeproof.support.arrays import Array
from edgeproof.support.display import Printable

_FEW_VALUES = 16  # as many as fit on two lines


@dataclass(frozen=True)
class Guess:
    index: int
    label: str
    probability: float


@dataclass(frozen=True)
class Box:
    """In the pixels of the upright photo."""

    index: int
    label: str
    score: float
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Printable):
    path: Path | None  # None for a sample in memory
    index: int | None  # in a file of arrays, or among the samples
    spec: ModelSpec
    outputs: Mapping[str, Array]  # by name: float32 as the file gives them, without the batch axis
    top: int
    untrained: bool
    simulated: bool = False  # whether a simulated core gave the outputs
    boxes: list[Box] = field(default_factory=list)  # of a detector, best first
    min_score: float = 0.0  # of those boxes
    drawing: Path | None = None

    def with_boxes(self, detections: Detections, min_score: float, photo: Size) -> Self:
        """A box that lies wholly in the padding is none."""
        assert self.spec.image and self.spec.detector
        sure, names = detections.at_least(min_score), self.spec.detector.labels.names
        corners = self.spec.image.preprocess.to_photo(sure.boxes, photo)
        rows = zip(sure.classes.tolist(), sure.scores.tolist(), corners, strict=True)
        boxes = [
            Box(index, names[index], score, *box.tolist()) for index, score, box in rows if sizes(box).all()
        ]
        return replace(self, boxes=boxes, min_score=min_score)

    @property
    def classes(self) -> list[Guess]:
        """The likeliest, by the first output that chooses one class. Empty if none does."""
        return next((self.best(one) for one in self.spec.outputs if _chooses_one_class(one)), [])

    @property
    def source(self) -> str:
        if not self.path:
            return f"sample {self.index}"
        return str(self.path) if self.index is None else f"{self.path}[{self.index}]"

    def best(self, output: Output) -> list[Guess]:
        """The highest classes or scores. A mask's classes come with their share of its positions."""
        values = self.outputs[output.name]
        if output.kind != "values" and output.is_vector:
            (shares,) = probabilities(output, values)
        elif output.kind == "classes":
            chosen = decisions(output, values)
            shares = np.bincount(chosen) / chosen.size
        else:
            return []
        # A single score has two labels, like a single probability, and is that of the second.
        is_single_score = output.kind == "scores" and output.width == 1
        names = output.labels.names[-1 if is_single_score else 0 :] if output.labels else ()
        has_runners_up = output.is_vector and not output.ids
        places = [place for place in _ranking(shares)[: self.top] if has_runners_up or shares[place]]
        return [Guess(place, names[place] if names else str(place), float(shares[place])) for place in places]

    def parts(self) -> Iterator[Text]:
        marks = (
            " (untrained model: these outputs mean nothing)" * self.untrained
            + " (simulated)" * self.simulated
        )
        return map(plain, (self.source + marks, *(f"  {line}" for line in self.lines())))

    def lines(self) -> Iterator[str]:
        """One sample's answer, without its source."""
        if self.spec.has_boxes:
            yield from self._box_lines()
        for output in self._undecoded:
            guesses = [f"{guess.probability:6.1%}  {guess.label}" for guess in self.best(output)]
            if self._is_classifier:
                yield from guesses
            else:
                name = "output " * output.name.isdecimal() + output.name
                yield f"{name}: {_summary(output, self.outputs[output.name])}"
                yield from (f"  {line}" for line in guesses)
        if self.drawing:
            yield f"drawn in {self.drawing}"

    def to_dict(self) -> dict[str, Any]:
        where = (
            {"image": str(self.path)}
            if self.index is None
            else {"file": self.path and str(self.path), "sample": self.index}
        )
        found: dict[str, Any] = {**where, "untrained": self.untrained}
        if self.simulated:
            found["simulated"] = True
        if self.classes:
            found["classes"] = [*map(asdict, self.classes)]
        if self.spec.has_boxes:
            found["boxes"] = [*map(asdict, self.boxes)]
        if self._undecoded and not self._is_classifier:
            found["outputs"] = {output.name: self._described(output) for output in self._undecoded}
        if self.drawing:
            found["drawing"] = str(self.drawing)
        return found

    @property
    def _undecoded(self) -> list[Output]:
        return [output for output in self.spec.judged if output.kind != "boxes"]

    def _box_lines(self) -> Iterator[str]:
        if not self.boxes:
            yield f"no box with a score of {self.min_score:g} or more"
            return
        width = max(cell_len(box.label) for box in self.boxes)
        yield f" score  {'':{width}}  left   top right bottom"
        for box in self.boxes:
            corners = f"{box.left:5.0f} {box.top:5.0f} {box.right:5.0f} {box.bottom:6.0f}"
            yield f"{box.score:6.1%}  {set_cell_size(box.label, width)} {corners}"

    @property
    def _is_classifier(self) -> bool:
        return len(self.spec.outputs) == 1 and _chooses_one_class(self.spec.outputs[0])

    def _described(self, output: Output) -> dict[str, Any]:
        values = self.outputs[output.name]
        described = {"kind": output.kind, "shape": values.shape}
        best = {"best": [*map(asdict, guesses)]} if (guesses := self.best(output)) else {}
        with_nulls = values.astype(object)
        with_nulls[~np.isfinite(values)] = None  # JSON has no NaN
        return {**described, **best, "values": with_nulls.tolist()}


def _chooses_one_class(output: Output) -> bool:
    return output.kind == "classes" and output.is_vector


def _summary(output: Output, values: Array) -> str:
    sides = "x".join(map(str, values.shape))
    if output.kind == "classes":
        return "one class" if output.is_vector else f"{sides}, a class at each position. Their shares:"
    if output.kind == "scores" and output.is_vector:
        return "independent scores"
    if values.size <= _FEW_VALUES:
        return "  ".join(f"{value:.6g}" for value in values.flat) or "empty"
    return f"{sides} {output.kind}, from {values.min():.6g} to {values.max():.6g}"


def _ranking(scores: Array) -> list[int]:
    """Their places, best first. A tie goes to the lower index, as with argmax."""
    return list(np.argsort(-scores, kind="stable").tolist())
