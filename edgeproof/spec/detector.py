"""How an app reads boxes from a detector's outputs. The card of each file holds this."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self, TypeAlias

from pydantic import PrivateAttr

from edgeproof.spec.labels import Labels
from edgeproof.spec.record import Record
from edgeproof.support.arrays import Array

Layout: TypeAlias = Literal["yolov5", "yolov8", "end2end", "boxes-scores"]
# A centre and a size; left, top, right and bottom; or top, left, bottom and right, as TensorFlow has them.
Coordinates: TypeAlias = Literal["xywh", "xyxy", "yxyx"]

NMS_IOU = 0.6  # with which most detectors' COCO figures are taken


class Detector(Record):
    """The layouts, by the fields of one box. They may lie along either axis of an output.

    yolov5        four coordinates, objectness, and a score for each class, which objectness multiplies
    yolov8        four coordinates, and a score for each class
    end2end       four coordinates, the score, and the index of the class
    boxes-scores  four coordinates in one output, and a score for each class in another
    file          whatever the user's own function makes of all outputs
    """

    layout: Layout | Literal["file"]
    labels: Labels
    outputs: tuple[str, ...]  # those that it reads, by name: the boxes, and then any scores
    coordinates: Coordinates = "xyxy"
    normalized: bool = False  # as shares of the input's width and height, and not in its pixels
    logits: bool = False  # each score still needs a sigmoid
    softmax: bool = False  # or, in its place, the logits of each box need a softmax
    background: bool = False  # the first score is that of no object
    nms_iou: float | None = NMS_IOU  # None where the model suppresses its duplicates itself
    file: str | None = None  # the name of the user's Python file

    # Never stored, so that no card can make a command run code.
    _code: Path | None = PrivateAttr(None)
    _divisors: Mapping[str, Array] = PrivateAttr({})
    _is_judged: bool = PrivateAttr(True)  # which holds for one command alone

    @property
    def classes(self) -> int:
        return len(self.labels)

    @property
    def code(self) -> Path | None:
        """The user's file, if this very command names it."""
        return self._code

    @property
    def is_judged(self) -> bool:
        """Whether this command can decode its boxes, and has any to judge it by."""
        return self._is_judged and bool(self.layout != "file" or self._code)

    def unjudged(self) -> Self:
        """For untrained weights, or photos that show nothing. Its raw outputs are judged in their place."""
        idle = self.model_copy()
        idle._is_judged = False
        return idle

    def running(self, code: Path) -> Self:
        trusted = self.model_copy(update={"file": code.name})
        trusted._code = code
        return trusted

    def of_divided(self, divisors: Mapping[str, Array]) -> Self:
        """For a network on its way to a file, whose outputs of these names have been divided so."""
        divided = self.model_copy()
        divided._divisors = divisors
        return divided

    def restored(self, output: str, values: Array) -> Array:
        return values * self._divisors[output] if output in self._divisors else values

    def __str__(self) -> str:
        if self.layout == "file":
            return str(self.file)
        remarks = [
            f"{self.coordinates} in {'0..1' if self.normalized else 'pixels'}",
            *["logits of a softmax" if self.softmax else "logits"] * self.logits,
            *["background first"] * self.background,
        ]
        return f"{self.layout} ({', '.join(remarks)})"
