"""What calibration did not show is not clipped away."""

import numpy as np
import pytest
from hypothesis import given, settings

from edgeproof.graph.graph import Tensor, constant
from edgeproof.graph.runner import Runner
from edgeproof.quantize.quantizer import quantize
from edgeproof.quantize.settings import Settings
from tests.blocks import Net
from tests.graphs import seeds
from tests.quantize.nets import dense, noise_for, spec_of
from tests.quantize.parts import at_defect, in_int8, inspector, photos

ALL_INT8 = Settings().without_float_layers()
MASK, VALUES = {"kind": "classes", "logits": True}, {"kind": "values"}


@pytest.mark.parametrize("recipe", [Settings(), ALL_INT8], ids=["default", "all-int8"])
@pytest.mark.parametrize(
    ("output", "loudness"), [(MASK, 0.1), (MASK, 1), (MASK, 10), (VALUES, 0.1), (VALUES, 1)]
)
def test_a_class_that_calibration_lacks_still_wins(output, loudness, recipe):
    net, pixels, logits = inspector(loudness)
    good, defect = at_defect(in_int8(net.graph(pixels, logits), photos(40), recipe, **output))
    assert defect > good


@pytest.mark.parametrize("sigmoid", ["in the graph", "in the app", "before a concat"])
def test_a_score_that_was_always_off_can_come_on(sigmoid):
    net, pixels, logits = inspector()
    y = net.slice(logits, 1, 2)
    if sigmoid != "in the app":
        y = net.emit("LOGISTIC", [y])
    if sigmoid == "before a concat":
        y = net.concat([y, y])
    graph, recipe = net.graph(pixels, y), Settings().for_integer_ends()
    quantized = in_int8(graph, photos(40), recipe, kind="scores", logits=sigmoid == "in the app")
    np.testing.assert_allclose(at_defect(quantized), at_defect(graph), rtol=0.05)


def test_a_class_that_only_the_outliers_show_is_kept(capsys):
    """It is five times as loud as the other samples."""
    net, x = Net(0), Tensor("x", (1, 8, 8, 1))
    copy = np.ones((1, 1, 1, 1))
    graph = net.graph(x, net.conv(net.conv(x, copy), copy))
    quiet = [(np.tanh(2 * values),) for (values,) in noise_for(graph, 40)]
    loud = (np.full(x.shape, 5, np.float32),)
    quantized = quantize(graph, spec_of(graph), [*quiet, loud], ALL_INT8).graph
    assert "Leaving out 1 of 41" in capsys.readouterr().err
    np.testing.assert_allclose(Runner(quantized).on_sample(loud)[0], 5, rtol=0.02)


@settings(max_examples=10)
@given(seed=seeds)
def test_a_quiet_output_can_go_as_far_as_its_sibling_for_the_size_of_its_weights(seed):
    """The second output reads an input that calibration hardly moves. The third calls for scales."""
    net, x = Net(seed), Tensor("x", (1, 3))
    gains = net.random.uniform(0.5, 2, 3) * [1, 1, 1000]
    graph = net.graph(x, net.dense(x, np.diag(gains), net.random.normal(0, 1, 3)))
    samples = [(values * np.float32([1, 0.01, 1]),) for (values,) in noise_for(graph, 40, seed)]
    quantized = quantize(graph, spec_of(graph), samples, ALL_INT8.without("leave_room")).graph
    loud = (np.float32([[0, 1.5, 0]]),)
    [[expected]], [[actual]] = (Runner(one).on_sample(loud) for one in (graph, quantized))
    assert actual[1] == pytest.approx(expected[1], abs=0.15)


def test_the_fit_keeps_the_weights_of_an_input_that_calibration_never_moved():
    net, x = Net(0), Tensor("x", (1, 8))
    graph = net.graph(x, dense(net, dense(net, x), 4, "NONE"))
    samples = [(values * (np.arange(8) > 0),) for (values,) in noise_for(graph, 96)]
    quantized = quantize(graph, spec_of(graph), samples, ALL_INT8).graph
    moved = (np.eye(1, 8, dtype=np.float32),)
    np.testing.assert_allclose(Runner(quantized).on_sample(moved), Runner(graph).on_sample(moved), atol=0.05)


def test_stress_that_gives_nan_does_no_harm():
    """The root is of a number that only stress inputs make negative."""
    net, pixels, logits = inspector()
    root = net.emit("SQRT", [net.binary("SUB", constant(0.0), net.slice(logits, 1, 2))])
    graph = net.graph(pixels, net.layer(root, 2))
    unseen = photos(4, seed=1)
    expected, actual = (
        Runner(one).on_samples(unseen) for one in (graph, in_int8(graph, photos(40), Settings()))
    )
    np.testing.assert_allclose(actual, expected, atol=0.05)
