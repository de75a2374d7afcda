"""The rule of the check, on folders drawn from calibrated models. benchmarks/damage has real ones."""

import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.special import expit, softmax

from edgeproof.spec.check import retrained_shortfall, shortfall, worst_stand_in_finding
from edgeproof.spec.evaluator import evaluate
from edgeproof.spec.manifest import Origin, Verification
from edgeproof.spec.model import Output
from tests.graphs import seeds

TWO = Output(name="y", shape=(1, 1), kind="classes")
MASK = Output(name="y", shape=(1, 32, 32, 3), kind="classes", logits=True)
IDS = Output(name="y", shape=(1, 32, 32), kind="classes", ids=3)
TAGS = Output(name="y", shape=(1, 40), kind="scores")


def verified(output, original, actual, truth=None):
    checks = evaluate([output], [[actual]], [[original]], [[truth]]).result()
    return Verification(
        images=Origin(source="x", count=len(actual), stand_in=False), max_drop=1, outputs=checks
    )


def cause(output, *arrays, max_drop=1):
    return str(shortfall([output], "int8", verified(output, *arrays), max_drop) or "")


def share_refused(sizes, damage, labelled=True, retrained=False):
    """`damage` takes each photo's logit, its class and a generator."""
    random, classes, refusals = np.random.default_rng(0), np.repeat([0, 1], sizes), []
    for _ in range(60):
        logits = random.normal(4 * classes - 2, 2)
        answers = expit(logits), expit(damage(logits, classes, random))
        result = verified(TWO, *answers, classes if labelled else None)
        refusals.append(
            retrained_shortfall([TWO], result, 1) if retrained else shortfall([TWO], "int8", result, 1)
        )
    return np.mean(list(map(bool, refusals)))


def noise(spread):
    return lambda logits, _, random: random.normal(logits, spread)


@pytest.mark.parametrize("sizes", [(25, 25), (95, 5), (150, 150), (950, 50)])
def test_chance_does_not_refuse_a_good_file(sizes):
    assert share_refused(sizes, noise(0.25)) <= 0.02


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("sizes", [(150, 150), (250, 50)])
@pytest.mark.parametrize(
    "damage",
    [noise(1.2), lambda logits, *_: logits - 1.2],
    ids=["noise that costs 3 points", "a bias that costs a fifth of one class"],
)
def test_a_damaged_file_is_refused(sizes, damage, labelled):
    assert share_refused(sizes, damage, labelled) >= 0.95


def test_a_loss_in_a_rare_class_alone_is_refused():
    assert share_refused((950, 50), lambda logits, classes, _: logits - 1.2 * classes) >= 0.95


@pytest.mark.parametrize("size", [5, 12, 25, 150])
def test_fewer_samples_never_help_a_damaged_student(size):
    assert share_refused((size, size), noise(1.3), retrained=True) >= 0.98


def test_a_student_passes_by_its_distance_or_by_enough_labels():
    def learns_the_labels(logits, classes, random):
        return random.normal(logits + 2 * classes - 1, 1)

    assert share_refused((75, 75), noise(0.3), retrained=True) <= 0.02
    assert share_refused((500, 500), learns_the_labels, retrained=True) <= 0.05
    assert share_refused((500, 500), learns_the_labels, labelled=False, retrained=True) == 1
    assert share_refused((10, 10), learns_the_labels, retrained=True) >= 0.95


def test_a_file_that_gains_top_1_shows_the_class_that_pays_for_it():
    classes = np.repeat([0, 1], [380, 20])
    logits = np.resize([-0.5, 0.5, 1.0, 3.0], 400) * (2 * classes - 1)
    score = verified(TWO, expit(logits), expit(logits - 2), classes).outputs[0].score
    assert score.value > score.original == 75
    worst = score.worst_class
    assert (worst.name, worst.count, worst.original, worst.value) == ("class 1", 20, 75, 25)
    assert worst.least_loss > 1


def parts_with_defects(count=40):
    """Logits and masks. The defect covers 4 pixels, in one picture of four."""
    masks = np.zeros((count, 32, 32), int)
    masks[:, 8:24, 8:24], masks[::4, :2, :2] = 1, 2
    return np.random.default_rng(0).normal(6 * np.eye(3)[masks], 1), masks


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(("output", "head"), [(MASK, np.asarray), (IDS, lambda z: z.argmax(-1))])
def test_a_class_of_a_mask_counts_however_few_pixels_it_has(output, head, labelled):
    logits, masks = parts_with_defects()
    rounded, truth = np.random.default_rng(1).normal(logits, 0.1), masks if labelled else None
    assert not cause(output, head(logits), head(rounded), truth)
    assert "IoU in class 2" in cause(output, head(logits), head(np.minimum(rounded, [9, 9, 1])), truth)


def test_a_faint_belief_in_every_pixel_neither_hides_a_small_class_nor_refuses_its_file():
    """As a segmenter has that was trained with smoothed labels."""
    logits, _ = parts_with_defects()
    logits[..., 2] = np.maximum(logits[..., 2], logits.max(-1) - 4)
    raised = np.where(logits > 3, logits, logits + 0.4)
    assert not cause(MASK, logits, raised)
    assert "class 2" in cause(MASK, logits, np.minimum(logits, [9, 9, 0]))


def test_a_stray_pixel_of_a_class_that_never_occurs_costs_no_share_of_the_mean_iou():
    logits, masks = (one[1::4] for one in parts_with_defects(400))
    logits[..., 2] = -5
    stray = logits.copy()
    stray[0, 0, 0, 2] = 9
    assert not cause(MASK, logits, stray, masks)


def test_the_truth_refuses_a_mask_that_the_distance_would_pass():
    logits, masks = parts_with_defects()
    logits[:, 8:24, 8, :2] = 5.0, 5.2  # the edge is all but undecided
    moved = logits - [0, 0.3, 0]
    assert not cause(MASK, logits, moved)
    assert "IoU in class 1" in cause(MASK, logits, moved, masks)


@pytest.mark.parametrize("labelled", [True, False])
def test_one_rare_tag_of_forty_counts(labelled):
    random = np.random.default_rng(0)
    truth = (random.random((300, 40)) < np.append(np.full(39, 0.5), 0.05)).astype(np.float32)
    logits = random.normal(8 * truth - 4, 1.5)
    rounded = expit(random.normal(logits, 0.2))
    assert not cause(TAGS, expit(logits), rounded, truth if labelled else None)
    rounded[:, -1] *= 0.5
    assert "score 39" in cause(TAGS, expit(logits), rounded, truth if labelled else None)


def test_a_quantity_is_held_to_its_error_against_the_truth():
    """The file moves it by a twentieth of its spread, in the direction in which the model errs already."""
    output, random = Output(name="y", shape=(1, 2)), np.random.default_rng(0)
    truth = random.normal(0, [1000, 1], (300, 2))
    original = np.add(truth, [0, 0.5])
    assert not cause(output, original, np.add(original, [0, 0.05]))
    assert "error in value 1" in cause(output, original, np.add(original, [0, 0.05]), truth)


@pytest.mark.parametrize("shape", [(1, 24, 400), (1, 400, 24)])
@pytest.mark.parametrize("channels_first", [True, False])
def test_scores_beside_pixels_count_either_way_round_and_their_background_does_not(shape, channels_first):
    output, random = Output(name="y", shape=shape, channels_first=channels_first), np.random.default_rng(0)
    logits = random.normal(-9, 1, (30, 20, 400))
    logits[::3, 0, 7] = 2  # the other classes never fire
    boxes = random.uniform(0, 320, (30, 4, 400))

    def joined(scores):
        table = np.concatenate([boxes, scores], 1)
        return table if shape[1] == 24 else table.swapaxes(1, 2)

    original = joined(expit(logits))
    assert not cause(output, original, joined(np.rint(256 * expit(logits)) / 256))
    assert "in channel 4" in cause(output, original, joined(np.minimum(expit(logits), 0.4)))


def test_rare_peaks_count_though_their_map_is_nearly_all_right():
    output, logits = (
        Output(name="y", shape=(1, 64, 64, 1)),
        np.random.default_rng(0).normal(-8, 1, (30, 4096)),
    )
    logits[::3, 5] = 4
    assert "in channel 0" in cause(output, logits, np.minimum(logits, -1))


def test_one_channel_of_a_wide_embedding_counts():
    output, random = Output(name="y", shape=(1, 512)), np.random.default_rng(0)
    features = random.normal(size=(100, 512))
    rounded = random.normal(features, 0.05)
    assert not cause(output, features, rounded)
    assert "in value 3" in cause(output, features, rounded * np.where(np.arange(512) == 3, 0.7, 1))


@given(seeds, strategies.floats(0.01, 3), strategies.booleans())
def test_the_points_that_a_refusal_names_pass_and_so_do_all_above(seed, spread, retrained):
    output, random = Output(name="y", shape=(1, 5), kind="classes"), np.random.default_rng(seed)
    logits, truth = random.normal(0, 3, (60, 5)), random.integers(5, size=60)
    result = verified(output, softmax(logits, 1), softmax(random.normal(logits, spread), 1), truth)

    def refusal(max_drop):
        if retrained:
            return retrained_shortfall([output], result, max_drop)
        return shortfall([output], "int8", result, max_drop)

    points = refusal(0).points
    assert not any(map(refusal, np.linspace(points, 100, 20)))
    assert refusal(max(0, points - 0.11))


def test_mixed_precision_sees_the_harm_to_a_rare_class_that_the_whole_hides():
    logits, _ = parts_with_defects()
    [mask] = evaluate([MASK], [[np.minimum(logits, [99, 99, 0])]], [[logits]]).outputs
    whole, *_, defect = mask.metric.harms().mean(0)
    assert whole < 0.25 and defect > 1


def test_on_stand_ins_a_channel_that_is_lost_still_counts():
    output, features = Output(name="y", shape=(1, 64)), np.random.default_rng(0).normal(3, 1, (32, 64))

    def points(gain):
        actual = features * np.where(np.arange(64) == 3, gain, 1)
        return worst_stand_in_finding(output, verified(output, features, actual).outputs[0]).points

    assert points(0.9) < 1 and points(0) > 2


def test_the_background_of_a_mask_that_never_comes_on_costs_nothing():
    output = Output(name="y", shape=(1, 16, 16, 1), kind="scores")
    logits, error = np.random.default_rng(0).normal([[[-10]], [[0]]], 1, (2, 20, 256))
    assert not cause(output, expit(logits), expit(logits + error))


def test_sure_answers_that_only_just_turn_count_in_full():
    def just_turned(logits, _, random):
        return np.where(random.random(len(logits)) < 0.045, -0.01 * logits, logits)

    assert share_refused((150, 150), just_turned, labelled=False) >= 0.95
