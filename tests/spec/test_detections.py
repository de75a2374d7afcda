"""mAP, the box drift, and what the check makes of both."""

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster
from hypothesis import given

from edgeproof.spec.boxes import Candidates, GroundTruth, sizes
from edgeproof.spec.check import shortfall
from edgeproof.spec.evaluator import evaluate
from edgeproof.spec.manifest import Origin, Verification
from edgeproof.spec.mean_ap import MeanAp
from edgeproof.spec.model import Output
from tests.graphs import seeds

CLASSES = 4
BOXES = Output(name="detections", shape=(1, CLASSES), kind="boxes")
PHOTO = np.array([0, 0, 400, 400])


def scene(random):
    """Its truth, and what a fair detector makes of it: each object twice, and some that are not there."""
    count = random.integers(1, 5)
    starts = random.uniform(0, 300, (count + 2, 2))
    boxes, classes = (
        np.hstack([starts, starts + random.uniform(30, 100, starts.shape)]),
        random.integers(0, CLASSES, count + 2),
    )
    truth = GroundTruth(boxes[:count], classes[:count], random.random(count) < 0.1, PHOTO)
    sure = np.append(random.uniform(0.4, 0.95, count), random.uniform(0.05, 0.5, 2))
    scores = np.eye(CLASSES)[classes] * sure[:, None]
    return truth, jittered(0.04)(np.vstack([boxes, boxes]), np.vstack([scores, 0.8 * scores]), random)


def jittered(spread):
    return lambda boxes, scores, random: (
        boxes + np.tile(sizes(boxes), 2) * random.normal(0, spread, boxes.shape),
        scores,
    )


def checked(damage, count=60, labelled=False, seed=0):
    random = np.random.default_rng(seed)
    truths, answers = zip(*(scene(random) for _ in range(count)), strict=True)
    original = [[Candidates.of(*one, 0.6).packed()] for one in answers]
    actual = [[Candidates.of(*damage(*one, random), 0.6).packed()] for one in answers]
    known = [[one.packed()] for one in truths] if labelled else None
    return evaluate([BOXES], actual, original, known).result()[0]


def cause(check, precision="int8"):
    result = Verification(images=Origin(source="x", count=60, stand_in=False), max_drop=1, outputs=(check,))
    return str(shortfall([BOXES], precision, result, 1) or "")


def test_a_class_at_a_time_gives_what_the_whole_data_set_does():
    random, mean_ap, real, found = np.random.default_rng(0), MeanAp(), [], []

    def entry(box, photo, label):
        return {
            "image_id": photo,
            "category_id": int(label),
            "bbox": [*box[:2].tolist(), *sizes(box).tolist()],
        }

    for photo in range(30):
        truth, answers = scene(random)
        mean_ap.add(detections := Candidates.of(*answers, 0.6).detections.within(PHOTO), truth)
        for box, label, is_crowd in zip(truth.boxes, truth.classes, truth.is_crowd, strict=True):
            real.append(entry(box, photo, label) | {"id": len(real) + 1, "iscrowd": int(is_crowd), "area": 1})
        for box, label, score in zip(detections.boxes, detections.classes, detections.scores, strict=True):
            found.append(entry(box, photo, label) | {"score": float(score)})
    images, categories = ([{"id": one} for one in range(count)] for count in (30, CLASSES))
    whole = COCO({"images": images, "categories": categories, "annotations": real})
    evaluation = COCOeval_faster(whole, whole.loadRes(found), "bbox")
    evaluation.run()
    result = mean_ap.result()
    assert [result.mean, result.mean_at_50] == pytest.approx(100 * evaluation.stats[:2], abs=0.01)
    assert 20 < result.mean < result.mean_at_50 < 100


@given(seeds)
def test_the_order_of_the_boxes_does_not_matter(seed):
    def shuffled(boxes, scores, random):
        order = random.permutation(len(boxes))
        return boxes[order], scores[order]

    distance = checked(shuffled, count=3, seed=seed).distance
    assert (distance.value, distance.max_difference, distance.agreement) == (0, 0, 100)


def test_a_small_errors_drift_grows_with_its_square():
    small, double = (checked(jittered(spread)).distance.value for spread in (0.004, 0.008))
    assert double == pytest.approx(4 * small, rel=0.02)


def test_which_of_two_like_boxes_wins_costs_little():
    def other_first(boxes, scores, _):
        return boxes, np.roll(scores, len(scores) // 2, 0)

    def with_near_tie(damage):
        random = np.random.default_rng(0)
        answers = [scene(random)[1] for _ in range(30)]
        tied = [
            (boxes, np.vstack([half := scores[: len(scores) // 2], 0.99 * half])) for boxes, scores in answers
        ]
        rows = [
            [[Candidates.of(*change(*one, random), 0.6).packed()] for one in tied]
            for change in (damage, jittered(0))
        ]
        return evaluate([BOXES], *rows).result()[0].distance.value

    assert with_near_tie(other_first) < 0.01


DAMAGES = {
    "jittered": jittered(0.04),
    "no scores": lambda boxes, scores, _: (boxes, 0 * scores),
    "a class lost": lambda boxes, scores, _: (boxes, scores * (np.arange(CLASSES) > 0)),
    "classes swapped": lambda boxes, scores, _: (boxes, scores[:, [1, 0, 2, 3]]),
    "sizes clipped": lambda boxes, scores, _: (
        np.hstack([boxes[:, :2], boxes[:, :2] + np.minimum(sizes(boxes), 70)]),
        scores,
    ),
    "a ghost": lambda boxes, scores, _: (
        np.vstack([boxes, [0, 0, 20, 20]]),
        np.vstack([scores, [0.9, 0, 0, 0]]),
    ),
}


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_detector_is_refused(damage, labelled):
    check = checked(DAMAGES[damage], count=30, labelled=labelled)
    assert "AP" in cause(check)
    assert not labelled or check.score.original - check.score.value > 3


@pytest.mark.parametrize("labelled", [False, True])
def test_a_little_rounding_passes_in_int8_and_not_in_float32(labelled):
    check = checked(jittered(0.005), labelled=labelled)
    assert not cause(check) and "differs from the original" in cause(check, "float32")


def test_enough_labels_overrule_the_drift_and_a_few_do_not():
    def all_less_sure(boxes, scores, _):
        return boxes, 0.7 * scores

    verdicts = [cause(checked(all_less_sure, count, labelled=True)) for count in (10, 150)]
    assert "loses an estimated" in verdicts[0] and not verdicts[1]


def test_the_class_that_loses_most_is_named():
    score = checked(DAMAGES["a class lost"], labelled=True).score
    assert [(one.name, one.value) for one in score.losing_classes] == [("class 0", 0)]
    assert score.least_loss < score.original - score.value < score.most_loss
