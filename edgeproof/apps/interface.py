"""What an app does with a model's inputs and outputs, in terms that every language's template shares."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from PIL import Image

from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.signature import TensorSpec
from edgeproof.spec.decoding import is_fields_first
from edgeproof.spec.detector import Detector
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import Encoding
from edgeproof.spec.model import ImageInput, ModelSpec, Output
from edgeproof.spec.preprocess import Preprocess, Size
from edgeproof.support.arrays import Shape, without_batch

# Kotlin's, since an output's name becomes a property there. `boxes` is a detector's own.
_RESERVED = re.compile(
    "as|boxes|break|class|continue|do|else|false|for|fun|if|in|interface|is|null|object|package|return|super"
    "|this|throw|true|try|typealias|typeof|val|var|when|while"
)
_LONGEST_NAME = 40  # characters of an identifier
_COORDINATES = {
    "xywh": "a centre and a size",
    "xyxy": "left, top, right and bottom",
    "yxyx": "top, left, bottom and right",
}
_OTHER_FIELDS = {
    "yolov5": ", objectness, and a score for each class",
    "yolov8": ", and a score for each class",
    "end2end": ", a score, and the index of a class",
    "boxes-scores": ". Another output has a score for each class",
}


@dataclass(frozen=True)
class Input:
    key: str  # its own name, which is any text
    name: str  # an identifier, in snake case
    tensor: TensorSpec
    preprocess: Preprocess | None  # of an image

    @property
    def fitted(self) -> str:
        """The variable that holds a photo once it is resized."""
        return self.name.removesuffix("photo") + "fitted"

    @property
    def raw(self) -> str:
        """The variable that holds what the model takes."""
        return self.name.removesuffix("photo") + "pixels" if self.preprocess else self.name

    @property
    def shape(self) -> Shape:
        return without_batch(self.tensor.shape)

    @property
    def is_quantized(self) -> bool:
        """A pixel is a uint8 as it is."""
        return self.tensor.dtype == np.int8 or (self.tensor.dtype == np.uint8 and not self.preprocess)

    @property
    def size(self) -> Size:
        assert self.preprocess
        return self.preprocess.width, self.preprocess.height

    @property
    def filter(self) -> str:
        """As --resample names it."""
        assert self.preprocess
        is_antialiased = self.preprocess.resample == "bilinear" and self.preprocess.antialias
        return "antialiased" if is_antialiased else self.preprocess.resample

    @property
    def pad_color(self) -> tuple[int, ...]:
        assert self.preprocess
        pixel = Image.new("RGB", (1, 1), self.preprocess.pad_color)
        return tuple(
            (pixel if self.preprocess.channels == 3 else pixel.convert("L").convert("RGB")).tobytes()
        )


class Rescale(NamedTuple):
    """The fields from `start` up to `stop` of the `fields` along `axis`, and what they are multiplied by."""

    axis: int
    fields: int
    stride: int
    start: int
    stop: int
    factor: np.float32


class StoredOutput(NamedTuple):
    tensor: TensorSpec
    parts: tuple[Rescale, ...]


@dataclass(frozen=True)
class Reading:
    """Of an output that no decoder reads."""

    name: str  # an identifier, in snake case
    place: int
    output: Output
    is_mask: bool  # over a photo

    @property
    def key(self) -> str:
        return self.output.name

    @property
    def shape(self) -> Shape:
        return without_batch(self.output.shape)

    @property
    def is_ranked(self) -> bool:
        """It has one probability for each label."""
        return self.output.kind != "values" and self.output.is_vector and not self.output.ids

    @property
    def has_guesses(self) -> bool:
        """`predict` lists its likeliest or commonest labels."""
        return self.is_ranked or self.output.kind == "classes"

    @property
    def is_binary(self) -> bool:
        return self.output.kind == "classes" and self.output.width == 1

    @property
    def squash(self) -> str | None:
        if not self.output.logits:
            return None
        return "softmax" if self.output.kind == "classes" and self.output.width > 1 else "sigmoid"

    @property
    def threshold(self) -> float:
        """The value that stands for a probability of a half."""
        return 0 if self.output.logits else 0.5

    @property
    def labels(self) -> Sequence[str]:
        if not (self.has_guesses or self.is_mask):
            return ()
        is_single_score = self.is_ranked and self.output.kind == "scores" and self.output.width == 1
        classes = 1 if is_single_score else self.output.classes
        return (self.output.labels or Labels.numbered(classes)).names[-classes:]


class Table(NamedTuple):
    """An output with so many fields for each box."""

    place: int
    fields: int
    is_turned: bool  # the fields lie along its first axis


@dataclass(frozen=True)
class Boxes:
    detector: Detector
    places: tuple[int, ...]  # of the outputs that it reads
    shapes: tuple[Shape, ...]
    name: str = "boxes"

    @property
    def key(self) -> str:
        return self.detector.outputs[0]

    @property
    def labels(self) -> Sequence[str]:
        return self.detector.labels.names

    @property
    def is_own(self) -> bool:
        return self.detector.layout == "file"

    @property
    def squash(self) -> str | None:
        return ("softmax" if self.detector.softmax else "sigmoid") if self.detector.logits else None

    @property
    def tables(self) -> list[Table]:
        layout, scores = self.detector.layout, self.detector.classes + self.detector.background
        widths = {"yolov5": [5 + scores], "yolov8": [4 + scores], "end2end": [6], "boxes-scores": [4, scores]}
        return [
            Table(place, fields, is_fields_first(shape, fields, if_square=layout == "yolov8"))
            for place, shape, fields in zip(self.places, self.shapes, widths[layout], strict=True)
        ]

    @property
    def row(self) -> str:
        """In words."""
        units = " in 0..1" * self.detector.normalized
        return f"a box: {_COORDINATES[self.detector.coordinates]}{units}{_OTHER_FIELDS[self.detector.layout]}"


@dataclass(frozen=True)
class Interface:
    inputs: list[Input]
    outputs: list[StoredOutput]
    readings: list[Reading]
    boxes: Boxes | None

    @classmethod
    def of(cls, model: Model, detector: Detector | None) -> "Interface":
        spec, card = model.ends, model.artifact.card
        assert card
        encodings = card.quantization.outputs if card.quantization else [None] * len(model.outputs)
        outputs = list(map(_stored, model.outputs, encodings))
        names = [output.name for output in spec.outputs]
        places = tuple(map(names.index, detector.outputs)) if detector else ()
        shapes = tuple(spec.outputs[place].shape for place in places)
        boxes = Boxes(detector, places, shapes) if detector else None
        has_image = any(isinstance(end, ImageInput) for end in spec.inputs)
        readings = [
            Reading(name, place, output, has_image and output.is_mask)
            for place, (name, output) in enumerate(
                zip(_identifiers(names, "output"), spec.outputs, strict=True)
            )
            if place not in places
        ]
        return cls(list(_inputs(spec, model.inputs)), outputs, readings, boxes)

    @property
    def images(self) -> list[Input]:
        return [one for one in self.inputs if one.preprocess]

    @property
    def takes_photo(self) -> bool:
        """And nothing else."""
        return len(self.inputs) == len(self.images) == 1

    @property
    def classes(self) -> Reading | None:
        """The first that chooses one class."""
        return next(
            (one for one in self.readings if one.output.kind == "classes" and one.output.is_vector), None
        )

    @property
    def is_classifier(self) -> bool:
        return len(self.outputs) == 1 and self.classes is not None

    @property
    def has_guesses(self) -> bool:
        return any(one.has_guesses for one in self.readings)

    @property
    def labelled(self) -> list[Boxes | Reading]:
        answers: list[Boxes | Reading | None] = [self.boxes, *self.readings]
        return [one for one in answers if one and one.labels]


def words_of(name: str) -> list[str]:
    """Those that an identifier can hold: "Größe/detectV2" has groe, detect and v2."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", letters).lower()[:_LONGEST_NAME])


def _identifiers(names: Iterable[str], kind: str) -> Iterator[str]:
    """They differ in camel case too."""
    taken: set[str] = set()
    for name in names:
        base = "_".join(words_of(name))
        if not base[:1].isalpha() or _RESERVED.fullmatch(base):
            base = f"{kind}_{base}".rstrip("_")
        numbered = (f"{base}_{number}" if number > 1 else base for number in count(1))
        free = next(one for one in numbered if one.replace("_", "") not in taken)
        taken.add(free.replace("_", ""))
        yield free


def _inputs(spec: ModelSpec, tensors: Sequence[TensorSpec]) -> Iterator[Input]:
    """A name ends in its kind, and so is no keyword and hides no function."""
    names = _identifiers((end.name for end in spec.inputs), "input")
    for name, end, tensor in zip(names, spec.inputs, tensors, strict=True):
        preprocess = end.preprocess if isinstance(end, ImageInput) else None
        kind = "photo" if preprocess else "values"
        yield Input(end.name, f"{name}_{kind}" if spec.inputs[1:] else kind, tensor, preprocess)


def _stored(tensor: TensorSpec, encoding: Encoding | None) -> StoredOutput:
    if not encoding:
        return StoredOutput(tensor, ())
    parts = (
        Rescale(
            part.axis,
            tensor.shape[part.axis],
            math.prod(tensor.shape[part.axis + 1 :]),
            part.start,
            part.stop,
            np.float32(part.scale) / np.float32(encoding.scale),
        )
        for part in encoding.parts
    )
    return StoredOutput(tensor, tuple(part for part in parts if part.factor != 1))
