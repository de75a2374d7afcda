"""The metric of a detector, which needs no labels: the original's own detections stand for the truth.

Each detection of either network is paired with the likest candidate of the other, from before NMS. What the
pair costs is an estimate of the mAP that a true ground truth would show to be lost.
"""

import numpy as np

from edgeproof.spec.boxes import CONFIDENT, Candidates, Detections, iou, sizes
from edgeproof.spec.figures import ClassDistance, Distance
from edgeproof.spec.metrics import BACKGROUND, part_name
from edgeproof.spec.model import Output
from edgeproof.spec.tasks import Tally
from edgeproof.support.arrays import Array

CLASS_ROOM = 10  # times the limit of the whole, for one class. A class that is lost has about 50.

_OWN_EDGE_ERROR = 0.05  # of a box's size: how far a detector's edges lie from the true ones anyway
# The share of mAP that goes with each kind of cost, fitted to what real files lose. See docs/detectors.md.
_SCORE_COST, _BOX_COST = 0.6, 0.9
_SAME_OBJECT = 0.5  # the IoU from which a detection counts as kept
_CLASS_PRIOR = 4.0  # sure, unharmed detections that each class is given, so that a few do not speak for it
_TINY = 1e-9


class BoxDrift:
    """Show it each photo with `add`, then read `distance`. Its memory does not grow with the photos."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._costs = Tally()  # for each class: the cost of its detections, and the sum of their scores
        self._squared_scores, self._largest_difference = 0.0, 0.0
        self._confident, self._kept = 0, 0

    def add(self, original: Candidates, actual: Candidates) -> None:
        by_class = np.zeros((self.output.width, 2))
        for one, other in ((original, actual), (actual, original)):
            found = one.detections.at_least(BACKGROUND)
            twins = _twins(found, other.all)
            np.add.at(by_class, found.classes, np.column_stack([_cost(found, twins), found.scores]))
            self._squared_scores += float(found.scores @ found.scores)
            self._largest_difference = max(self._largest_difference, _difference(found, twins))
        self._costs.add(by_class.T[None])
        confident = original.detections.at_least(CONFIDENT)
        self._confident += len(confident)
        self._kept += count_kept(confident, actual.detections)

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
        costs, scores = self._costs.groups.swapaxes(0, 1)
        total = scores.sum() + _TINY
        stake = 100 * self._squared_scores / total
        in_classes = costs / (scores.sum(0) + 2 * _CLASS_PRIOR) / CLASS_ROOM  # both networks' are summed
        return np.asarray(stake * len(costs) * np.column_stack([costs.sum(1) / total, in_classes]))


def count_kept(confident: Detections, others: Detections) -> int:
    """Those that `others` show too: as the same object, and at least half as sure."""
    overlaps = iou(confident.boxes, others.boxes) >= _SAME_OBJECT
    has_class = others.classes == confident.classes[:, None]
    is_sure = others.scores >= confident.scores[:, None] / 2
    return int((overlaps & has_class & is_sure).any(1).sum())


def _twins(found: Detections, others: Detections) -> Detections:
    """For each, the one of its class that costs least. One that is gone has its own box and no score."""
    boxes, scores = found.boxes.copy(), np.zeros_like(found.scores)
    for one in np.unique(found.classes):
        places, rivals = np.flatnonzero(found.classes == one), others.take(others.classes == one)
        if rivals:
            own = found.take(places[:, None])  # a column, so that each meets every rival
            costs = _cost(own, rivals)
            is_there = costs.min(1) < _SCORE_COST * found.scores[places]
            likest = rivals.take(costs.argmin(1)[is_there])
            boxes[places[is_there]], scores[places[is_there]] = likest.boxes, likest.scores
    return Detections(boxes, scores, found.classes)


def _cost(found: Detections, twins: Detections) -> Array:
    """A score moves a detection's rank. A shifted edge adds to the error that the edge had already."""
    of_score = np.square(np.sqrt(found.scores) - np.sqrt(twins.scores))
    shifts = np.abs(found.boxes - twins.boxes) / np.tile(np.maximum(sizes(found.boxes), 1), 2)
    # How much a shift adds to the mean size of an error that has Laplace's distribution.
    lost_iou = (shifts + _OWN_EDGE_ERROR * np.expm1(-shifts / _OWN_EDGE_ERROR)).sum(-1)
    lost_thresholds = np.minimum(2 * lost_iou, 1)  # those of mAP lie between 0.5 and 1
    return np.asarray(_SCORE_COST * of_score + _BOX_COST * found.scores * lost_thresholds)


def _difference(found: Detections, twins: Detections) -> float:
    """As FLOAT32_TOLERANCE counts it."""
    of_boxes = np.abs(found.boxes - twins.boxes).max(initial=0) / np.abs(found.boxes).max(initial=1)
    return float(max(of_boxes, np.abs(found.scores - twins.scores).max(initial=0)))
