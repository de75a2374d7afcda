"""COCO's mean average precision, as faster-coco-eval computes it, and a jackknife for the chance in it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from edgeproof.spec.boxes import MOST_DETECTIONS, Detections, GroundTruth, sizes
from edgeproof.spec.figures import ClassScore, Score
from edgeproof.spec.losses import FALSE_ALARMS, FEWEST
from edgeproof.spec.metrics import part_name
from edgeproof.spec.model import Output
from edgeproof.support.arrays import Array

GROUPS = 16  # of photos, each of which is left out in turn. Every one costs another evaluation.

_CLASSES_NAMED = 5  # of those that lose most
_PHOTO, _CLASS, _DETAIL = 4, 5, 6  # the columns behind a box. The last is its score, or if it is a crowd.


@dataclass(frozen=True)
class AveragePrecision:
    """In percent, for each of the classes that the ground truth holds."""

    photo_count: int
    classes: Array
    photos: Array  # in how many each occurs
    values: Array  # over IoU thresholds from 0.5 to 0.95
    at_50: Array
    without_each_group: Array  # a row of `values` for each. NaN where that leaves a class no object.

    @property
    def mean(self) -> float:
        """mAP50-95."""
        return float(self.values.mean())

    @property
    def mean_at_50(self) -> float:
        return float(self.at_50.mean())

    @property
    def replicates(self) -> Array:
        """A row for each group that is left out: the mean, and then each class."""
        is_left = ~np.isnan(self.without_each_group)
        rows = np.where(is_left, self.without_each_group, self.values)
        # A class that goes with its group leaves the mean, or its chance would count for nothing.
        means = rows.mean(1, where=is_left | ~is_left.any(1, keepdims=True))
        return np.column_stack([means, rows])


def standard_errors(replicates: Array) -> Array:
    """The jackknife's. Those of a paired loss come from the difference of two files' replicates."""
    return np.asarray(replicates.std(0) * np.sqrt(len(replicates) - 1))


def paired_score(
    output: Output, original: AveragePrecision, actual: AveragePrecision, risk: float = FALSE_ALARMS / 2
) -> Score:
    """Of two networks on the same photos. `risk` is that of a bound on the mean, and of all classes' too."""
    losses = np.append(original.mean - actual.mean, original.values - actual.values)
    groups = len(original.without_each_group)
    photos = np.append(original.photo_count, original.photos)
    has_enough, is_whole = photos >= FEWEST, np.arange(len(photos)) == 0
    risks = risk / np.where(is_whole, 1, max(1, has_enough[1:].sum()))
    quantiles = stdtrit(np.clip(photos, 2, max(2, groups)) - 1, 1 - risks)
    margins = quantiles * standard_errors(original.replicates - actual.replicates)
    least = np.where(has_enough, losses - margins, -100.0)
    unseen = original.mean / photos[0]  # the next photo may be one whose objects are all lost
    # A class that surely loses comes first, and then the one that loses most in all its photos together.
    worst_first = np.lexsort((-losses[1:] * original.photos, -np.maximum(least[1:], 0)))
    losing = tuple(
        ClassScore(
            name=part_name(output, int(original.classes[place]), output.width),
            count=int(original.photos[place]),
            original=original.values[place],
            value=actual.values[place],
            least_loss=least[1 + place],
        )
        for place in worst_first[:_CLASSES_NAMED]
        if losses[1 + place] > 0
    )
    return Score(
        task="mAP",
        value=actual.mean,
        original=original.mean,
        least_loss=least[0],
        most_loss=losses[0] + max(margins[0], unseen) if has_enough[0] else 100.0,
        worst_class=next(iter(losing), None),
        at_50=actual.mean_at_50,
        original_at_50=original.mean_at_50,
        losing_classes=losing,
    )


class MeanAp:
    """Show it each photo with `add`, then read `result`. It keeps under 3 kB of each."""

    def __init__(self) -> None:
        self._found: list[Array] = []
        self._real: list[Array] = []

    def __len__(self) -> int:
        return len(self._real)

    def add(self, detections: Detections, truth: GroundTruth) -> None:
        photo, found = len(self), detections.within(truth.photo)
        self._found.append(_rows(found.boxes, photo, found.classes, found.scores))
        self._real.append(_rows(truth.boxes, photo, truth.classes, truth.is_crowd))

    def result(self, with_jackknife: bool = True) -> AveragePrecision | None:
        """None if no photo has an object."""
        found, real = (np.vstack([np.empty((0, 7), np.float32), *rows]) for rows in (self._found, self._real))
        objects = real[real[:, _DETAIL] == 0]
        classes = np.unique(objects[:, _CLASS]).astype(np.intp)
        if not classes.size:
            return None
        groups = min(GROUPS, len(self)) if with_jackknife else 0
        # A class at a time, since the library holds a dictionary for each box.
        by_class = ((found[found[:, _CLASS] == one], real[real[:, _CLASS] == one]) for one in classes)
        figures = np.array([_of_class(*rows, groups) for rows in by_class])
        photos = [len(np.unique(objects[objects[:, _CLASS] == one, _PHOTO])) for one in classes]
        values, at_50, without_each_group = figures[:, 0], figures[:, 1], figures[:, 2:].T
        return AveragePrecision(len(self), classes, np.array(photos), values, at_50, without_each_group)


def _rows(boxes: Array, photo: int, classes: Array, details: Array) -> Array:
    """With the boxes as COCO has them: left, top, width and height."""
    columns = boxes[:, :2], sizes(boxes), np.full(len(boxes), photo), classes, details
    return np.column_stack(columns).astype(np.float32)


def _of_class(found: Array, real: Array, groups: int) -> list[float]:
    """Its AP, its AP at an IoU of 0.5, and then its AP without each group."""
    from faster_coco_eval import COCOeval_faster

    photos = np.union1d(found[:, _PHOTO], real[:, _PHOTO]).astype(np.intp)
    evaluation = COCOeval_faster(_coco(photos, real, "iscrowd"), _coco(photos, found, "score"), "bbox")
    evaluation.params.maxDets = [MOST_DETECTIONS]
    del evaluation.params.areaRng[1:]  # those of small, medium and large objects

    def by_threshold(chosen: Array) -> Array:
        if not np.isin(real[real[:, _DETAIL] == 0, _PHOTO], chosen).any():
            return np.array([np.nan])
        evaluation.params.imgIds = chosen.tolist()
        evaluation.evaluate()
        return np.asarray(100 * evaluation.eval["precision"][:, :, 0, 0, 0].mean(1))

    whole = by_threshold(photos)
    rests = (photos[photos % groups != group] for group in range(groups))
    left_out = (whole if len(rest) == len(photos) else by_threshold(rest) for rest in rests)
    return [whole.mean(), whole[0], *(one.mean() for one in left_out)]


def _coco(photos: Iterable[int], rows: Array, detail: str) -> Any:
    from faster_coco_eval import COCO

    annotations = [
        {"id": number, "image_id": int(photo), "category_id": 1, "bbox": box, "area": box[2] * box[3]}
        | {detail: value if detail == "score" else int(value)}
        for number, (*box, photo, _, value) in enumerate(rows.tolist(), 1)
    ]
    images = [{"id": int(photo)} for photo in photos]
    dataset = COCO()
    dataset.dataset = {"images": images, "categories": [{"id": 1}], "annotations": annotations}
    dataset.createIndex()
    return dataset
