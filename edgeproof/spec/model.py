"""What a model's files take and give. Shapes have their batch axis, where the model has one."""

import math
import re
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from edgeproof.spec.detector import Detector
from edgeproof.spec.labels import Labels
from edgeproof.spec.preprocess import Normalization, Preprocess
from edgeproof.spec.record import Record
from edgeproof.support.arrays import Shape
from edgeproof.support.text import printable

# One class of N, independent scores from 0 to 1, or plain values. Boxes are what a decoder makes of values.
OutputKind: TypeAlias = Literal["classes", "scores", "values", "boxes"]
Head: TypeAlias = Literal["softmax", "sigmoid"]

_BACKGROUNDS = "background", "bg", "unlabeled", "unlabelled", "0", "class 0"

_MADE_UP_NAME = re.compile(r"^\d|[/:;]|^(Identity|keras_tensor|tf\.|output)|\.\d+$")


class ImageInput(Record):
    """NHWC raw pixels, 0 to 255."""

    kind: Literal["image"] = "image"
    name: str
    preprocess: Preprocess
    normalization: Normalization | None  # which the file applies itself; a card of format 1 does not say

    @property
    def shape(self) -> Shape:
        return 1, *self.preprocess.shape


class ArrayInput(Record):
    """float32, in the original's own shape."""

    kind: Literal["array"] = "array"
    name: str
    shape: Shape


Input: TypeAlias = Annotated[ImageInput | ArrayInput, Field(discriminator="kind")]


class Output(Record):
    """Classes and scores lie along the channels, so that a mask has a set of them for each pixel.

    An output of the kind `classes` with a width of 1 is the probability of the second of two.
    """

    name: str
    shape: Shape  # -1 stands for a width that a record of format 1 does not tell
    channels_first: bool = False  # right behind the batch, as PyTorch has them, and not last
    kind: OutputKind = "values"
    logits: bool = False  # of classes or scores: the softmax or sigmoid is left to the app
    added: Head | None = None  # what the build put behind the original
    labels: Labels | None = None
    ids: int | None = None  # it holds the index of the best of so many classes, as an ArgMax gives it

    @property
    def title(self) -> str:
        """For a message. A name that an exporter made up, like 413, tells a user less than the shape does."""
        if _MADE_UP_NAME.search(self.name):
            return f"the {'x'.join(map(str, self.shape))} output ({printable(self.name)})"
        return f"the output {printable(self.name)}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        return sum(side != 1 for side in self.shape) <= (0 if self.ids else 1)

    @property
    def is_mask(self) -> bool:
        is_map = len(self.sides) == 2 and math.prod(self.sides) * self.width == self.size
        return is_map and not self.is_vector and self.kind != "values"

    @property
    def has_background(self) -> bool:
        """A mask's first class is that, unless it is named otherwise or each class has a score of its own."""
        if self.kind == "scores" and self.width > 1:
            return False
        return self.classes == 2 or not self.labels or self.labels.names[0].strip("_").lower() in _BACKGROUNDS

    @property
    def width(self) -> int:
        if self.ids:
            return 1
        return self.size if self.is_vector else self.shape[1 if self.channels_first else -1]

    @property
    def sides(self) -> Shape:
        """Between the batch and the channels, or behind both."""
        if self.ids and len(self.shape) <= 3:  # its ArgMax dropped the channels' axis
            return self.shape[1:]
        is_first = self.shape[1] == 1 if self.ids else self.channels_first
        return self.shape[2:] if is_first else self.shape[1:-1]

    @property
    def classes(self) -> int:
        return self.ids or max(2, self.width)


class ModelSpec(Record):
    """In the original's order, and under its names."""

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    detector: Detector | None = None

    @classmethod
    def classifier(
        cls, preprocess: Preprocess, normalization: Normalization | None, labels: Labels
    ) -> "ModelSpec":
        """As the zoo's nets are: from one image to the probability of each class."""
        return cls(
            inputs=(ImageInput(name="pixels", preprocess=preprocess, normalization=normalization),),
            outputs=(Output(name="probabilities", shape=(1, len(labels)), kind="classes", labels=labels),),
        )

    @property
    def image(self) -> ImageInput | None:
        """The input of a model that takes one image and nothing else."""
        first, *others = self.inputs
        return first if isinstance(first, ImageInput) and not others else None

    @property
    def has_boxes(self) -> bool:
        """Whether it is a detector whose outputs this command can decode."""
        return bool(self.detector and self.detector.is_judged)

    @property
    def judged(self) -> tuple[Output, ...]:
        """What an app reads, and so the check: a detector's boxes, in place of the outputs behind them."""
        if not (self.detector and self.has_boxes):
            return self.outputs
        shape, labels = (1, self.detector.classes), self.detector.labels
        others = (output for output in self.outputs if output.name not in self.detector.outputs)
        return Output(name="detections", shape=shape, kind="boxes", labels=labels), *others

    @property
    def labels(self) -> Labels | None:
        """A detector's, or those of the first output that has any. These are the ones in labels.txt."""
        if self.detector:
            return self.detector.labels
        return next((output.labels for output in self.outputs if output.labels), None)
