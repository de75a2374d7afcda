"""The metric of a detector, which needs no labels: the original's own detections stand for the truth.

Each detection of either network is looked for among the other's candidates, from before NMS, so that it does
not matter which of two like boxes wins. How far it has moved tells the mAP that labels would show to be lost.
"""

import numpy as np
from scipy.special import huber

from edgeproof.spec.boxes import CONFIDENT, Candidates, Detections, iou, sizes
from edgeproof.spec.figures import ClassDistance, Distance
from edgeproof.spec.metrics import BACKGROUND, part_name
from edgeproof.spec.model import Output
from edgeproof.spec.tasks import Tally
from edgeproof.support.arrays import Array

CLASS_ROOM = 10  # times the limit of the whole, for one class. A class that is lost has about 100.

# These four are fitted to the mAP that real files lose: docs/results.md has the figures.
_WORTH_POWER = 4  # of its score, by which a detection adds to the mAP. Most that are unsure are wrong anyway.
_SHIFT_COST = 13.0  # times half the square of a small shift, which mostly drowns in the box's own error
_SMALL_SHIFT = 0.04  # of a box's size. A larger one is often between two guesses that are as good.
_POINTS = 200  # that go with a cost of 1, for a detector that is sure of its boxes

_SAME_OBJECT = 0.5  # the IoU from which a detection counts as kept
_MOST_SHIFT = 0.7  # of its four edges together, with which a box has about that IoU
_RIVAL = 0.7  # of the best score of an object, from which a candidate may be the same box as before
_CLASS_PRIOR = 4  # unharmed detections that each class is given, so that a few do not speak for it
_TINY = 1e-12


class BoxDrift:
    """Show it each photo with `add`, then read `distance`. Its memory does not grow with the photos."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._costs = Tally()  # for each class: the cost of its detections, and their worth
        self._worth_times_score, self._largest_difference = 0.0, 0.0
        self._confident, self._kept = 0, 0

    def add(self, original: Candidates, actual: Candidates) -> None:
        by_class = np.zeros((self.output.width, 2))
        for one, other in ((original, actual), (actual, original)):
            found = one.detections.at_least(BACKGROUND)
            twins, worth = _twins(found, other.all), _worth_of(found.scores)
            np.add.at(by_class, found.classes, np.column_stack([worth * _cost(found, twins), worth]))
            self._worth_times_score += float(worth @ found.scores)
            self._largest_difference = max(self._largest_difference, _difference(found, twins))
        self._costs.add(by_class.T[None])
        confident = original.detections.at_least(CONFIDENT)
        self._confident += len(confident)
        self._kept += _count_kept(confident, actual.detections)

    def distance(self) -> Distance:
        """In points of mAP. A class is spared its hardest photo."""
        harms = self.harms()
        in_classes = CLASS_ROOM * (harms[:, 1:].sum(0) - harms[:, 1:].max(0)) / len(harms)
        worst = int(in_classes.argmax())
        name = part_name(self.output, worst, len(in_classes))
        return Distance(
            metric="box drift",
            value=harms[:, 0].mean(),
            worst_class=ClassDistance(name=name, value=in_classes[worst]),
            max_difference=self._largest_difference,
            agreement=100 * self._kept / self._confident if self._confident else None,
            detections=self._confident,
        )

    def harms(self) -> Array:
        """As a Metric's. A detector that is surer of its boxes has more mAP to lose."""
        costs, worths = self._costs.groups.swapaxes(0, 1)
        total = worths.sum() + _TINY
        usual_score = self._worth_times_score / total
        prior = 2 * _CLASS_PRIOR * _worth_of(usual_score) + _TINY  # both networks' detections are summed
        shares = np.column_stack([costs.sum(1) / total, costs / (worths.sum(0) + prior) / CLASS_ROOM])
        return np.asarray(_POINTS * usual_score * len(costs) * shares)


def _worth_of(scores: Array | float) -> Array:
    return np.asarray(np.power(scores, _WORTH_POWER))


def _count_kept(confident: Detections, others: Detections) -> int:
    """Those that `others` show too: as the same object, and at least half as sure."""
    overlaps = iou(confident.boxes, others.boxes) >= _SAME_OBJECT
    has_class = others.classes == confident.classes[:, None]
    is_sure = others.scores >= confident.scores[:, None] / 2
    return int((overlaps & has_class & is_sure).any(1).sum())


def _twins(found: Detections, others: Detections) -> Detections:
    """For each: the best score that `others` give its object, up to its own, and their nearest box of it.

    A score that has risen shows when the two sides change places. One that is gone keeps its box.
    """
    boxes, scores = found.boxes.copy(), np.zeros_like(found.scores)
    for one in np.intersect1d(found.classes, others.classes):
        places, rivals = np.flatnonzero(found.classes == one), others.take(others.classes == one)
        shifts = _shifts(found.boxes[places, None], rivals.boxes).sum(-1)
        of_object = np.where(shifts < _MOST_SHIFT, rivals.scores, 0)
        scores[places] = best = np.minimum(of_object.max(1), found.scores[places])
        nearest = np.where(of_object >= _RIVAL * best[:, None], shifts, np.inf).argmin(1)
        boxes[places[best > 0]] = rivals.boxes[nearest[best > 0]]
    return Detections(boxes, scores, found.classes)


def _shifts(boxes: Array, moved: Array) -> Array:
    """Of each edge, as a share of the box's size."""
    return np.asarray(np.abs(moved - boxes) / np.tile(np.maximum(sizes(boxes), 1), 2))


def _cost(found: Detections, twins: Detections) -> Array:
    """1 for a detection that is gone. It grows with the square of a small error."""
    of_score = np.square(1 - np.sqrt(twins.scores / found.scores))
    shift = np.linalg.norm(_shifts(found.boxes, twins.boxes), axis=-1)
    return np.asarray(of_score + _SHIFT_COST * huber(_SMALL_SHIFT, shift))


def _difference(found: Detections, twins: Detections) -> float:
    """As FLOAT32_TOLERANCE counts it."""
    of_boxes = np.abs(found.boxes - twins.boxes).max(initial=0) / np.abs(found.boxes).max(initial=1)
    return float(max(of_boxes, (found.scores - twins.scores).max(initial=0)))
