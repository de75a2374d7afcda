"""Boxes as an app reads them. Each is left, top, right and bottom, in the pixels of the model's input."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeproof.support.arrays import Array

LEAST_SCORE = 0.001  # of a box that counts for mAP, as in the detectors' own papers
CONFIDENT = 0.25  # the score from which apps usually show a box
MOST_DETECTIONS = 100  # in one photo, as COCO counts them

_MOST_CANDIDATES = 3000  # that NMS looks at. The best hundred detections come from far fewer.
_AT_ONCE = 192  # candidates whose overlaps NMS works out together
_LEAST_RIVAL = 0.01  # the score from which a box that NMS drops is remembered
_PHOTO = -1  # the class of the row that holds the photo's own extent
_TINY_AREA = 1e-9  # so that two empty boxes do not divide by zero


@dataclass(frozen=True)
class Detections:
    boxes: Array  # (N, 4)
    scores: Array
    classes: Array

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, chosen: Array) -> "Detections":
        return Detections(self.boxes[chosen], self.scores[chosen], self.classes[chosen])

    def at_least(self, score: float) -> "Detections":
        return self.take(self.scores >= score)

    def within(self, area: Array) -> "Detections":
        """Clipped to that box."""
        boxes = np.clip(self.boxes, np.tile(area[:2], 2), np.tile(area[2:], 2))
        return Detections(boxes, self.scores, self.classes)


@dataclass(frozen=True)
class Candidates:
    """What a decoder makes of one photo's outputs. A box stands once for each class that it may have."""

    all: Detections
    is_kept: Array  # by non-maximum suppression

    @classmethod
    def of(cls, boxes: Array, scores: Array, nms_iou: float | None) -> Self:
        """`scores` has a column for each class. Only a box's best class can be kept."""
        rows = _highest(scores.max(1, initial=0), LEAST_SCORE)
        boxes, scores = np.asarray(boxes[rows], np.float32), np.asarray(scores[rows], np.float32)
        best = Detections(boxes, scores.max(1, initial=0), scores.argmax(1))
        kept = np.arange(len(best))[:MOST_DETECTIONS] if nms_iou is None else _unsuppressed(best, nms_iou)
        kept_cells = kept * scores.shape[1] + best.classes[kept]
        other_cells = np.setdiff1d(_highest(scores.ravel(), _LEAST_RIVAL), kept_cells)
        rows, classes = np.divmod(np.concatenate([kept_cells, other_cells]), scores.shape[1])
        return cls(Detections(boxes[rows], scores[rows, classes], classes), np.arange(len(rows)) < len(kept))

    @property
    def detections(self) -> Detections:
        """Best first."""
        return self.all.take(self.is_kept)

    def packed(self) -> Array:
        """As one array, which stands in for the outputs that it was decoded from."""
        columns = self.all.boxes, self.all.scores, self.all.classes, self.is_kept
        return np.column_stack(columns).astype(np.float32)

    @classmethod
    def unpacked(cls, rows: Array) -> Self:
        return cls(Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.intp)), rows[:, 6].astype(bool))


@dataclass(frozen=True)
class GroundTruth:
    """One photo's labelled objects. A crop may leave some of them outside the input."""

    boxes: Array  # (N, 4)
    classes: Array
    is_crowd: Array  # a region in which a detection is neither right nor wrong
    photo: Array  # the box that the photo itself fills, to which detections are clipped

    def packed(self) -> Array:
        """As one array, which is how a sample's truth is stored."""
        objects = np.column_stack([self.boxes.reshape(-1, 4), self.classes, self.is_crowd])
        return np.vstack([[*self.photo, _PHOTO, False], objects]).astype(np.float32)

    @classmethod
    def unpacked(cls, rows: Array) -> Self:
        return cls(rows[1:, :4], rows[1:, 4].astype(np.intp), rows[1:, 5].astype(bool), rows[0, :4])


def sizes(boxes: Array) -> Array:
    """Width and height."""
    return np.asarray(np.maximum(boxes[..., 2:] - boxes[..., :2], 0))


def iou(some: Array, others: Array) -> Array:
    """Intersection over union, with a row for each of `some` and a column for each of `others`."""
    (left, top, right, bottom), theirs = some.T[..., None], others.T
    width = np.minimum(right, theirs[2]) - np.maximum(left, theirs[0])
    height = np.minimum(bottom, theirs[3]) - np.maximum(top, theirs[1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    either = sizes(some).prod(-1)[:, None] + sizes(others).prod(-1) - shared
    return np.asarray(shared / np.maximum(either, _TINY_AREA))


def _highest(scores: Array, least: float) -> Array:
    """Their places, best first. A tie goes to the earlier one."""
    places = np.flatnonzero(scores >= least)
    return np.asarray(places[np.argsort(-scores[places], kind="stable")[:_MOST_CANDIDATES]])


def _unsuppressed(best_first: Detections, nms_iou: float) -> Array:
    """The places of those that no better box of their class overlaps by more than that."""

    def are_duplicates(some: Array, others: Array) -> Array:
        one, other = best_first.take(some), best_first.take(others)
        return np.asarray((iou(one.boxes, other.boxes) > nms_iou) & (one.classes[:, None] == other.classes))

    kept: list[int] = []
    for start in range(0, len(best_first), _AT_ONCE):
        batch = np.arange(start, min(start + _AT_ONCE, len(best_first)))
        batch = batch[~are_duplicates(np.array(kept, np.intp), batch).any(0)]
        is_suppressed = np.zeros(len(batch), bool)
        for place, duplicates in enumerate(are_duplicates(batch, batch)):
            if not is_suppressed[place]:
                kept.append(batch[place])
                is_suppressed |= duplicates
        if len(kept) >= MOST_DETECTIONS:
            break
    return np.array(kept[:MOST_DETECTIONS], np.intp)
