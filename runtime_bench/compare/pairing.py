"""Which input and output of the old file stands for which of the new one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.runtime_bench.compare.provenance import have_same_weights, normalization_in
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.spec.decoding import Decoder, rows_of
from edgeproof.spec.model import ImageInput, Input, ModelSpec, Output
from edgeproof.spec.predictions import probabilities, within_rounding
from edgeproof.spec.preprocess import PIXEL_RANGES, Normalization
from edgeproof.support.arrays import Array, squeezed
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import some_of

_HEADS = {"softmax": "classes", "sigmoid": "scores"}  # and the kind of output that each makes


class IncomparableError(Exception):
    pass


class BrokenFileError(Exception):
    """The new file's outputs make no sense where the old one's do. This completes "the new file ..."."""


@dataclass(frozen=True)
class OutputPair:
    output: Output  # as it is measured
    old_place: int
    new_place: int
    old_lacks: str | None = None  # a softmax or sigmoid that only the other file ends in
    new_lacks: str | None = None
    old_step: float = 0.0  # of an integer output
    new_step: float = 0.0

    def values_in(self, old: Outputs, new: Outputs) -> tuple[Array, Array]:
        before = self._with(self.old_lacks, old[self.old_place])
        after = self._with(self.new_lacks, new[self.new_place])
        before = within_rounding(self.output, before, after, 0.0 if self.old_lacks else self.old_step)
        return before, within_rounding(self.output, after, before, 0.0 if self.new_lacks else self.new_step)

    def _with(self, head: str | None, values: Array) -> Array:
        if not head:
            return values
        return probabilities(self.output.model_copy(update={"kind": _HEADS[head], "logits": True}), values)


class RankedScores(OutputPair):
    """Of an end-to-end detector, whose rows change places at the least difference."""

    def values_in(self, old: Outputs, new: Outputs) -> tuple[Array, Array]:
        before, after = (np.sort(rows_of(one, 6)[:, 4]) for one in (old[self.old_place], new[self.new_place]))
        return before, after


class BoxPair:
    """Each file's detections are read in its own way, so their outputs need not be alike."""

    def __init__(self, old: ModelSpec, new: ModelSpec) -> None:
        self.output, self.old, self.new = new.judged[0], Decoder(old), Decoder(new)

    def values_in(self, old: Outputs, new: Outputs) -> tuple[Array, Array]:
        before = self.old(old).packed()
        try:
            return before, self.new(new).packed()
        except EdgeproofError as error:
            raise BrokenFileError(f"cannot be decoded: {str(error).rstrip('.')}") from None


@dataclass(frozen=True)
class FilePair:
    old: Model
    new: Model
    input_places: tuple[int, ...]  # in the new file, of each input of the old one
    takes_same_tensors: bool  # or else the same photos, at two sizes
    outputs: tuple[OutputPair, ...]
    remarks: tuple[str, ...]
    boxes: BoxPair | None = None

    @classmethod
    def of(cls, old: Model, new: Model) -> Self:
        remarks: list[str] = []
        old = _fed_like(old, new, remarks)
        new = _fed_like(new, old, remarks)
        before, after = old.spec, new.spec
        inputs = dict(_matches(before.inputs, after.inputs))
        takes_same_tensors = len(inputs) == len(before.inputs) == len(after.inputs)
        if not (takes_same_tensors or (before.image and after.image)):
            raise IncomparableError(_difference("takes", before.inputs, after.inputs))
        if not takes_same_tensors:
            remarks.append(_difference("takes", before.inputs, after.inputs))
        elif before.image and after.image and before.image.preprocess != after.image.preprocess:
            remarks.append(
                "the two resize photos differently; to compare outputs, both got the new one's pixels"
            )
        outputs = [_output_pair(old, new, *places) for places in _matches(before.outputs, after.outputs)]
        boxes = BoxPair(before, after) if takes_same_tensors and _detect_alike(before, after) else None
        if not (outputs or boxes):
            raise IncomparableError(_difference("gives", before.outputs, after.outputs))
        if not len(outputs) == len(before.outputs) == len(after.outputs):
            remarks.append(_difference("gives", before.outputs, after.outputs))
        if any(pair.old_place != pair.new_place for pair in outputs) or [*inputs] != [*inputs.values()]:
            remarks.append("the inputs or outputs are in another order, and were matched by name")
        for pair in outputs:
            if head := pair.old_lacks or pair.new_lacks:
                side = "new" if pair.old_lacks else "old"
                remarks.append(
                    f"only the {side} file ends in a {head}; to compare outputs, both were given it"
                )
        places = tuple(inputs.values()) if takes_same_tensors else (0,)
        return cls(old, new, places, takes_same_tensors, tuple(outputs), tuple(dict.fromkeys(remarks)), boxes)

    @property
    def measured(self) -> tuple[BoxPair | OutputPair, ...]:
        return (self.boxes, *self.outputs) if self.boxes else self.outputs

    def holds_boxes(self, pair: OutputPair) -> bool:
        """Whether that output is one that a decoder reads, so that nearly all of it is background."""
        sides = (self.old.spec, pair.old_place), (self.new.spec, pair.new_place)
        return any(
            spec.detector and spec.outputs[place].name in spec.detector.outputs for spec, place in sides
        )

    def in_old_order(self, sample: Sample) -> Sample:
        return tuple(sample[place] for place in self.input_places)


def prepared_like(model: Model, other: Model) -> Model:
    """The model that one of our files was built from also takes the pixels that the build found for it."""
    model = _read_like(_resized_like(model, other), other)
    remarks: list[str] = []
    if have_same_weights(model.artifact, other.artifact):
        return _fed_like(model, other, remarks)
    if model.hints.like:  # its layout shows only once it has pixels
        model = _fed_like(model, other, remarks)
        for remark in remarks:
            note(f"{remark}.")
    return model


def _read_like(model: Model, other: Model) -> Model:
    """A foreign file with outputs like those of our detector is one too."""
    if model.artifact.card or not (other.artifact.card and (detector := other.ends.detector)):
        return model
    ours, theirs = other.ends.outputs, model.raw_outputs
    names = {ours[place].name: theirs[own].name for place, own in _matches(ours, theirs)}
    if not names.keys() >= set(detector.outputs):
        return model
    outputs = tuple(names[name] for name in detector.outputs)
    return model.with_hints(like=detector.model_copy(update={"outputs": outputs}))


def _detect_alike(old: ModelSpec, new: ModelSpec) -> bool:
    return old.has_boxes and new.has_boxes and old.judged[0].shape == new.judged[0].shape


def _resized_like(model: Model, other: Model) -> Model:
    """A foreign file resizes photos as ours does, unless the user says how. Two rules would skew accuracy."""
    hints, card = model.hints, other.artifact.card
    is_stated = hints.resize or hints.crop or hints.resample or hints.pad_color is not None
    if is_stated or not (card and card.spec.image):
        return model
    ours = card.spec.image.preprocess
    return model.with_hints(
        resize=ours.fit,
        crop=None if ours.fit == "stretch" else ours.fraction,
        resample="antialiased" if ours.antialias and ours.resample == "bilinear" else ours.resample,
        pad_color=ours.pad_color if ours.fit == "pad" else None,
    )


def _fed_like(model: Model, other: Model, remarks: list[str]) -> Model:
    """A foreign file that does not tell its pixel range takes the other's, or else plain arrays."""
    if model.artifact.card:
        return model
    if other.artifact.card and not any(isinstance(end, ImageInput) for end in other.ends.inputs):
        return model.with_hints(arrays=True)
    if any(model.normalizations):
        return model
    theirs = normalization_in(other.artifact) if other.artifact.card else other.normalizations[0]
    if other.ends.image and theirs:
        stated = _options_for(theirs)
        how = f"as {stated['pixels']}" if "pixels" in stated else "with a mean and a std"
        remarks.append(f"{model.name} was given pixels {how}, like the other file (see --pixels)")
        return model.with_hints(**stated)
    if other.ends.image and any(other.normalizations):
        return model  # which then asks for its range
    return model.with_hints(arrays=True)


def _options_for(normalization: Normalization) -> dict[str, object]:
    """The hints that state it."""
    bgr = normalization.bgr
    if name := next((name for name, one in PIXEL_RANGES.items() if one.in_order(bgr) == normalization), None):
        return {"pixels": name, "bgr": bgr}
    return {"mean": normalization.mean, "std": normalization.std, "bgr": bgr}


def _matches(olds: Sequence[Input | Output], news: Sequence[Input | Output]) -> Iterator[tuple[int, int]]:
    """Places of those with the same shape: by name, or by position if the files share no name."""
    places = {end.name: place for place, end in enumerate(news)}
    by_name = any(end.name in places for end in olds)
    for old_place, old in enumerate(olds):
        new_place = places.get(old.name, len(news)) if by_name else old_place
        if new_place < len(news) and _are_alike(old, news[new_place]):
            yield old_place, new_place


def _are_alike(old: Input | Output, new: Input | Output) -> bool:
    return type(old) is type(new) and squeezed(old.shape) == squeezed(new.shape)


def _difference(verb: str, olds: Sequence[Input | Output], news: Sequence[Input | Output]) -> str:
    before, after = (some_of([f"{end.name} {list(end.shape)}" for end in ends]) for ends in (olds, news))
    return f"the signatures differ: the old file {verb} {before}, and the new one {after}"


def _output_pair(old: Model, new: Model, old_place: int, new_place: int) -> OutputPair:
    before, after = old.spec.outputs[old_place], new.spec.outputs[new_place]
    if (detector := new.spec.detector) and detector.layout == "end2end" and after.name in detector.outputs:
        return RankedScores(Output(name=after.name, shape=(1, after.size // 6, 1)), old_place, new_place)
    old_head, new_head = old.outputs[old_place].activation, new.outputs[new_place].activation
    steps = old.outputs[old_place].scale, new.outputs[new_place].scale
    pair = partial(OutputPair, old_place=old_place, new_place=new_place, old_step=steps[0], new_step=steps[1])
    if old_head in _HEADS and not new_head and _is_raw(after):
        return pair(before.model_copy(update={"name": after.name}), new_lacks=old_head)
    if new_head in _HEADS and not old_head and _is_raw(before):
        return pair(after, old_lacks=new_head)
    better_known = before if after.kind == "values" and not new.artifact.card else after
    return pair(better_known.model_copy(update={"name": after.name}))


def _is_raw(output: Output) -> bool:
    return output.kind == "values" or output.logits
