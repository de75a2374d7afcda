"""The scenes' net as a detector: its wide output decoded to boxes, whose true loss is one of mAP."""

from collections.abc import Iterable

import numpy as np

from edgeproof.spec.boxes import Candidates, GroundTruth
from edgeproof.spec.detector import NMS_IOU
from edgeproof.spec.mean_ap import AveragePrecision, MeanAp
from edgeproof.support.arrays import Array

COORDINATES = 4  # the first rows of the wide output: a centre and a size. The rest are scores.
PICTURE = 320  # the side that they are pixels of


def candidates_in(answers: Array) -> list[Candidates]:
    return [Candidates.of(_corners(cells), cells[COORDINATES:].T, NMS_IOU) for cells in answers]


def truths_in(truth: Array) -> list[GroundTruth]:
    def objects(cells: Array) -> GroundTruth:
        classes, places = np.nonzero(cells[COORDINATES:])
        photo = np.array([0, 0, PICTURE, PICTURE])
        return GroundTruth(_corners(cells)[places], classes, np.zeros(len(places), bool), photo)

    return list(map(objects, truth))


def average_precision(found: Iterable[Candidates], truths: Iterable[GroundTruth]) -> AveragePrecision:
    mean_ap = MeanAp()
    for candidates, truth in zip(found, truths, strict=True):
        mean_ap.add(candidates.detections, truth)
    result = mean_ap.result(with_jackknife=False)
    assert result
    return result


def _corners(cells: Array) -> Array:
    """The net's sizes are half of the patches' own."""
    centres, halves = cells[:2].T, cells[2:COORDINATES].T
    return np.hstack([centres - halves, centres + halves])
