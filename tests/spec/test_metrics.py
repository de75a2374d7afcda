"""Each kind of output has a check that can fail."""

import numpy as np
import pytest
from hypothesis import given
from scipy.special import expit, softmax

from benchmarks.divergence import mean_kl
from edgeproof.spec.check import worst_finding
from edgeproof.spec.evaluator import Evaluator, evaluate
from edgeproof.spec.metrics import kl_per_point
from edgeproof.spec.model import Output
from edgeproof.spec.tasks import UNLABELLED
from tests.graphs import seeds

KINDS = {
    "softmax": ((1, 10), "classes", False, lambda z: softmax(3 * z, -1)),
    "softmax of 1000": ((1, 1000), "classes", False, lambda z: softmax(3 * z, -1)),
    "nearly even softmax": ((1, 10), "classes", False, lambda z: softmax(z / 20, -1)),
    "logits": ((1, 10), "classes", True, lambda z: z),
    "two classes": ((1, 1), "classes", False, lambda z: expit(z - 1)),
    "mask of classes": ((1, 8, 8, 3), "classes", False, lambda z: softmax(z + np.array([6, 0, 0]), -1)),
    "tags": ((1, 5), "scores", False, lambda z: expit(2 * z)),
    "sparse mask": ((1, 8, 8, 1), "scores", False, lambda z: expit(2 * z - 7)),
    "age": ((1, 1), "values", False, lambda z: 50 + 10 * z),
    "embedding": ((1, 64), "values", False, lambda z: z + 3),
    "boxes": ((1, 30, 4), "values", False, lambda z: 100 * z),
}
FAULTS = {
    "zeros": np.zeros_like,
    "the mean answer": lambda y: np.broadcast_to(y.mean(0), y.shape),
    "another sample's": lambda y: np.roll(y, 1, 0),
    "a fifth too large": lambda y: 1.2 * y,
}


def excess(output, expected, actual):
    [check] = evaluate([output], zip(actual), zip(expected)).result()
    return (finding := worst_finding(output, check)).exceeds(1) and finding.cause


def harm(output, expected, actual):
    return evaluate([output], [[actual]], [[expected]]).outputs[0].metric.harms()[:, 0].mean()


def example(kind, noise=0.0):
    shape, name, logits, head = KINDS[kind]
    z, error = np.random.default_rng(0).standard_normal((2, 40, *shape))
    return Output(name="y", shape=shape, kind=name, logits=logits), head(z + noise * error)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_broken_file_fails(kind, fault):
    output, expected = example(kind)
    keeps_the_classes = output.logits and fault == "a fifth too large"
    assert bool(excess(output, expected, FAULTS[fault](expected))) != keeps_the_classes


@pytest.mark.parametrize("kind", KINDS)
def test_rounding_noise_passes_and_its_harm_is_its_share_of_the_limit(kind):
    (output, expected), (_, noisy) = example(kind), example(kind, noise=0.02)
    assert not excess(output, expected, noisy)
    [check] = evaluate([output], zip(noisy), zip(expected)).result()
    if output.kind == "classes":
        share = check.distance.value / kl_per_point(output.classes)
    else:
        share = (check.distance.relative_error / {"scores": 0.2, "values": 0.1}[output.kind]) ** 2
    assert harm(output, expected, noisy) == pytest.approx(share)


def test_a_small_quantity_is_not_hidden_by_a_large_one_beside_it():
    expected = np.random.default_rng(0).uniform(0, [1e5, 1], (30, 1, 2))
    assert excess(Output(name="price and rate", shape=(1, 2)), expected, np.rint(expected))


@pytest.mark.parametrize("count", [1, 5])
def test_an_output_that_does_not_vary_is_held_to_its_size(count):
    output, expected = Output(name="y", shape=(1, 3)), np.full((count, 1, 3), 7.0)
    assert excess(output, expected, expected * 1.00001) is False
    assert excess(output, expected, expected * 1.2)


def test_kl_of_one_and_of_two_outputs():
    by_hand = 0.5 * np.log(0.5 / 0.25) + 0.5 * np.log(0.5 / 0.75)
    assert mean_kl(np.array([[0.5, 0.5]]), np.array([[0.25, 0.75]])) == pytest.approx(by_hand)
    assert mean_kl(np.array([[0.5]]), np.array([[0.75]])) == pytest.approx(by_hand)


def test_the_kl_of_one_point_is_what_noise_costs_a_calibrated_two_class_model():
    random = np.random.default_rng(0)
    margins = random.normal(0, 4, (100_000, 1))
    exact, noisy = expit(margins), expit(margins + random.normal(0, 0.7, margins.shape))
    right = [np.where(answers > 0.5, exact, 1 - exact).mean() for answers in (exact, noisy)]
    assert harm(Output(name="y", shape=(1, 1), kind="classes"), exact, noisy) == pytest.approx(
        100 * (right[0] - right[1]), rel=0.15
    )
    assert kl_per_point(2) < kl_per_point(10) < kl_per_point(1000)


@given(seeds)
def test_kl_is_zero_only_for_the_same_answers(seed):
    first, second = np.random.default_rng(seed).dirichlet(np.ones(5), (2, 3))
    assert mean_kl(first, first) == 0 < mean_kl(first, second)


@pytest.mark.parametrize(
    ("shape", "kind", "values", "truth", "name", "figure"),
    [
        ((1, 2), "values", [1.0, 5.0], [4.0, 1.0], "error", 12.5**0.5),
        ((1, 3), "classes", [0.2, 0.7, 0.1], [1], "top-1", 100),
        ((1, 4), "scores", [0.9, 0.8, 0.1, 0.2], [1.0, 0.0, 1.0, 1.0], "F1", 40),
        ((1, 2, 2, 1), "scores", [0.9, 0.8, 0.1, 0.2], [1.0, 0.0, 1.0, 0.0], "IoU", 100 / 3),
        ((1, 2, 2, 2), "classes", [1, 0, 1, 0, 0, 1, 0, 1], [0, 1, 1, UNLABELLED], "IoU", 50),
    ],
)
def test_each_task_has_its_own_figure(shape, kind, values, truth, name, figure):
    output, truth = Output(name="y", shape=shape, kind=kind), np.array(truth)
    evaluator = Evaluator([output])
    evaluator.add([np.array(values)], truth=[truth])
    [scored] = evaluator.outputs
    assert (scored.task.name, scored.task.figure(scored.counts.total)) == (name, pytest.approx(figure))


@pytest.mark.parametrize("kind", KINDS)
def test_samples_count_alike_one_by_one_and_stacked(kind):
    (output, expected), (_, noisy) = example(kind), example(kind, noise=0.3)
    [apart], [stacked] = (
        evaluate([output], *rows).result()
        for rows in ((zip(noisy), zip(expected)), ([[noisy]], [[expected]]))
    )
    ours, theirs = (one.distance.model_dump(exclude={"worst_class"}) for one in (apart, stacked))
    assert ours == pytest.approx(theirs)
