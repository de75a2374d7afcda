"""From a detector's raw outputs to boxes and scores: by a usual layout, or by the user's function."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from edgeproof.spec.boxes import LEAST_SCORE, Candidates
from edgeproof.spec.detector import NMS_IOU, Detector
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.predictions import squashed
from edgeproof.support.arrays import Array, Shape, squeezed
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import first_line
from edgeproof.support.user_code import names_in_file

BoxesAndScores: TypeAlias = tuple[Array, Array]  # (N, 4) and (N, classes)

_SIGNATURE = "decode(outputs, height, width)"
MOST_SCORE = 1.05  # int8 may round a probability a few steps past 1


def as_judged(spec: ModelSpec) -> Callable[[Sequence[Array]], Sequence[Array]]:
    """The function from one sample's outputs to an array for each of `spec.judged`."""
    if not spec.has_boxes:
        return tuple
    decoder = Decoder(spec)

    def judged(outputs: Sequence[Array]) -> Sequence[Array]:
        others = (values for place, values in enumerate(outputs) if place not in decoder.places)
        return decoder(outputs).packed(), *others

    return judged


class Decoder:
    def __init__(self, spec: ModelSpec) -> None:
        assert spec.detector and spec.image and spec.has_boxes
        self.detector: Detector = spec.detector
        self._height, self._width, _ = spec.image.preprocess.shape
        self._shapes = [output.shape for output in spec.outputs]
        names = [output.name for output in spec.outputs]
        self.places = [names.index(name) for name in self.detector.outputs]  # of the outputs that it reads

    def __call__(self, outputs: Sequence[Array]) -> Candidates:
        """`outputs` are all of the model's, for one photo."""
        return Candidates.of(*self.decoded(outputs), self.detector.nms_iou)

    def decoded(self, outputs: Sequence[Array]) -> BoxesAndScores:
        """Before NMS."""
        read = [np.reshape(outputs[place], self._shapes[place]) for place in self.places]
        read = list(map(self.detector.restored, self.detector.outputs, read))
        if self.detector.layout == "file":
            return self._user_decoder(read, self._height, self._width)
        return self._by_layout(read)

    @cached_property
    def _user_decoder(self) -> "UserDecoder":
        assert self.detector.code
        return UserDecoder(self.detector.code, self.detector.classes)

    def _by_layout(self, read: Sequence[Array]) -> BoxesAndScores:
        detector = self.detector
        score_count = detector.classes + detector.background
        if detector.layout == "boxes-scores":
            boxes, scores = rows_of(read[0], 4), self._probabilities(rows_of(read[1], score_count))
        elif detector.layout == "yolov8":
            rows = rows_of(read[0], 4 + score_count, fields_first=True)
            boxes, scores = rows[:, :4], self._probabilities(rows[:, 4:])
        elif detector.layout == "yolov5":
            rows = rows_of(read[0], 5 + score_count)
            rows = rows[self._probabilities(rows[:, 4]) >= LEAST_SCORE]  # nearly all are background
            boxes, scores = rows[:, :4], self._probabilities(rows[:, 4:5]) * self._probabilities(rows[:, 5:])
        else:
            rows = rows_of(read[0], 6)
            is_class = np.rint(rows[:, 5:]) == np.arange(score_count)
            boxes, scores = rows[:, :4], self._probabilities(rows[:, 4:5]) * is_class
        return self._corners(boxes), scores[:, int(detector.background) :]

    def _probabilities(self, scores: Array) -> Array:
        if not self.detector.logits:
            return scores
        return squashed(scores, "softmax" if self.detector.softmax else "sigmoid")

    def _corners(self, boxes: Array) -> Array:
        if self.detector.coordinates == "xywh":
            centres, halves = boxes[:, :2], boxes[:, 2:] / 2
            boxes = np.hstack([centres - halves, centres + halves])
        elif self.detector.coordinates == "yxyx":
            boxes = boxes[:, [1, 0, 3, 2]]
        return boxes * np.tile([self._width, self._height], 2) if self.detector.normalized else boxes


def rows_of(values: Array, fields: int, fields_first: bool = False) -> Array:
    """One for each box."""
    is_turned = is_fields_first(values.shape, fields, if_square=fields_first)
    return values.reshape(fields, -1).T if is_turned else values.reshape(-1, fields)


def is_fields_first(shape: Shape, fields: int, if_square: bool) -> bool:
    """Only a square table does not show which way round it is."""
    first, *_, last = 2 * (squeezed(shape) or (1,))
    return first == fields and (last != fields or if_square)


class UserDecoder:
    """A Python file with a function `decode`, and perhaps an `NMS_IOU`. Making one runs the file."""

    def __init__(self, path: Path, classes: int | None = None) -> None:
        self._path, self._classes = path, classes
        names = names_in_file(path, "--decode")
        if not callable(names.get("decode")):
            raise EdgeproofError(f"{path} has no function `decode`. Define {_SIGNATURE} in it.")
        self._decode: Callable[..., Any] = names["decode"]
        self.nms_iou: float | None = names.get("NMS_IOU", NMS_IOU)
        if not (self.nms_iou is None or (isinstance(self.nms_iou, int | float) and 0 <= self.nms_iou <= 1)):
            raise EdgeproofError(
                f"NMS_IOU in {path} is {self.nms_iou!r}. Make it 0 to 1, or None for no NMS."
            )

    def __call__(self, outputs: Sequence[Array], height: int, width: int) -> BoxesAndScores:
        try:
            with np.errstate(all="ignore"):  # an overflow that matters shows in the result
                result = self._decode([one.copy() for one in outputs], height, width)  # it may edit them
        except (Exception, SystemExit) as error:  # it is the user's code
            shapes = ", ".join(str(list(values.shape)) for values in outputs)
            raise EdgeproofError(
                f"{self._path} fails ({first_line(error)}). "
                f"Fix its {_SIGNATURE}, whose outputs are a list of arrays: {shapes}."
            ) from None
        return self._checked(result)

    def _checked(self, result: Any) -> BoxesAndScores:
        wanted = f"Return boxes (N, 4) and scores (N, {self._classes or 'classes'})"
        try:
            boxes, scores = (np.asarray(part, np.float32) for part in result)
        except (TypeError, ValueError):
            raise EdgeproofError(f"{self._path} does not return two arrays. {wanted}.") from None
        has_shapes = scores.ndim == 2 and scores.shape[1] > 0 and boxes.shape == (len(scores), 4)
        if not has_shapes or self._classes not in (None, scores.shape[1]):
            raise EdgeproofError(f"{self._path} returns {boxes.shape} and {scores.shape}. {wanted}.")
        low, high = scores.min(initial=0), scores.max(initial=0)
        if not 1 - MOST_SCORE <= low <= high <= MOST_SCORE:
            raise EdgeproofError(
                f"{self._path} returns scores from {low:.3g} to {high:.3g}. "
                "Return probabilities: logits need their sigmoid."
            )
        if not np.isfinite(boxes[scores.max(1) >= LEAST_SCORE]).all():
            raise EdgeproofError(f"{self._path} returns boxes with NaN or infinity. Fix its {_SIGNATURE}.")
        return boxes, scores
