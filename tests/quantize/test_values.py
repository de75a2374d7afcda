"""Models whose inputs are arrays, and whose outputs are plain values."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, strategies

from edgeproof.data.samples import Samples
from edgeproof.export.compiler import Compiler
from edgeproof.export.profiles import ALL_INT8, CPU
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.graph import Graph, Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.grids import grid_ranges
from edgeproof.quantize.scales import quantization_of
from edgeproof.quantize.settings import PLAIN, Settings
from edgeproof.spec.artifact import Card
from edgeproof.spec.manifest import Origin
from tests.blocks import Net
from tests.graphs import seeds
from tests.quantize.nets import WIDTH, dense, error_with, network, noise_for, one_layer, spec_of, worst_error


def one_split(net, x):
    [both] = one_layer(net, x)
    return [net.slice(both, 0, 1, axis=1), net.slice(both, 1, 2, axis=1)]


def one_concat(net, x):
    return [net.concat([dense(net, x, 2, "NONE", gain) for gain in (100, 0.01)], axis=1)]


@pytest.mark.parametrize("profile", [CPU, ALL_INT8], ids=lambda profile: profile.name)
@pytest.mark.parametrize("head", [one_layer, one_split, one_concat])
def test_outputs_of_very_different_ranges_do_not_share_a_scale(tmp_path, head, profile):
    graph = network(head)
    card = Card(name="net", precision="float32", trained=True, spec=spec_of(graph))
    calibration = Samples(noise_for(graph, 96), Origin(source="noise", count=96, stand_in=False))
    compiler = Compiler(graph, card, calibration, Settings().without("mixed_precision"), profile)
    tflite, onnx = (compiler.write(tmp_path, format_, "int8").path for format_ in ("tflite", "onnx"))

    unseen, session = noise_for(graph, 64, seed=1), onnxruntime.InferenceSession(onnx)
    expected = Runner(graph).on_samples(unseen)
    assert worst_error(expected, Runner(read_graph(tflite.read_bytes())).on_samples(unseen)) < 0.06
    rows = [session.run(None, {"x": x}) for (x,) in unseen]
    assert worst_error(expected, map(np.array, zip(*rows, strict=True))) < 0.06


def test_one_scale_for_such_outputs_would_lose_the_smaller():
    assert error_with(PLAIN, network(one_layer)) > 0.9


def test_inputs_of_very_different_ranges_do_not_share_a_scale():
    net, inputs, sizes = Net(0), [Tensor("pressure", (1, 4)), Tensor("strain", (1, 4))], (1000, 0.01)
    weights = net.filters(WIDTH, 1, 8)[0][:, 0, 0] / np.repeat(sizes, 4)
    x = net.dense(net.concat(inputs, axis=1), weights, activation="RELU")
    graph = Graph.between(inputs, [dense(net, x, 2, "NONE")], net.producers)
    assert error_with(Settings().without("mixed_precision"), graph, sizes) < 0.05
    assert error_with(PLAIN, graph, sizes) > 0.3


@given(seed=seeds, lowest=strategies.integers(-255, 0), count=strategies.integers(1, 255))
def test_an_array_that_was_8_bit_is_quantized_without_loss(seed, lowest, count):
    random, x = np.random.default_rng(seed), Tensor("x", (1, 4096))
    levels = random.integers(max(lowest, -count), max(lowest, -count) + count + 1, x.shape)
    values = (levels * random.uniform(1e-3, 10)).astype(np.float32)
    graph = Graph((), (x,), (x,))
    quantization = quantization_of(*grid_ranges(graph, [(values,)])[x])
    integers = values / quantization.scale[0] + quantization.zero_point
    np.testing.assert_allclose(integers, np.clip(np.rint(integers), -128, 127), atol=1e-2)
    assert not grid_ranges(graph, [(values + random.random(x.shape, np.float32),)])


def test_layers_stay_in_float_until_the_worst_output_would_pass():
    """The second output is a small difference of two large layers, which hold most of the work."""
    net, x = Net(0), Tensor("x", (1, 8))
    hidden = dense(net, x)
    weights, change = (net.filters(WIDTH, 1, WIDTH)[0] for _ in range(2))
    twins = (net.dense(hidden, one[:, 0, 0], activation="RELU") for one in (weights, weights + change / 50))
    outputs = (
        dense(net, dense(net, dense(net, x)), 2, "NONE"),
        dense(net, net.binary("SUB", *twins), 2, "NONE"),
    )
    graph = Graph.between([x], outputs, net.producers)
    assert error_with(Settings(max_drop=100), graph) > 0.2
    assert error_with(Settings(), graph) < 0.1
