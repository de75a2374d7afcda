"""The emulation of half arithmetic, held to numpy, to LiteRT and to a simulated core that has it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from edgeproof.export.writers.tflite_file import write_tflite
from edgeproof.graph.graph import Graph, Tensor, constant
from edgeproof.graph.half_floats import SMALLEST, to_half
from edgeproof.graph.half_runner import HalfOverflowError, HalfRunner
from edgeproof.graph.half_sums import MEASURED_SAMPLES, term_by_term
from edgeproof.graph.runner import Runner
from edgeproof.quantize.half_range import in_half_range
from edgeproof.quantize.settings import PLAIN
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import open_target
from tests import blocks, half_nets
from tests.graphs import classifier, images_for, quantize_classifier, run_tflite, seeds
from tests.half_nets import error_of, in_half, network


def long_dense(net, x):
    weights, bias = net.filters(64, 1, x.size)
    return net.dense(net.reshape(x, (1, x.size)), weights[:, 0, 0], bias)


def long_convolution(net, x):
    return net.layer(net.layer(x, 64), 4, 3)


def dilated(net, x):
    layer = net.producers[net.layer(x, size=3)]
    return net.clone(layer, window=replace(layer.window, dilation=(2, 2), pads=((2, 2), (2, 2))))


LAYERS = (
    blocks.residual,
    blocks.inverted_bottleneck,
    blocks.small_groups,
    blocks.transposed,
    blocks.widely_padded,
    dilated,
    long_convolution,
)
# XNNPACK fuses a sum of squares, and keeps them in float32. A GPU does not, and nor does the emulation.
FUSED = (half_nets.loud_layer_norm, half_nets.faint_layer_norm, half_nets.loud_length)


@given(strategies.floats(width=32, allow_nan=False) | strategies.integers(-70_000, 70_000))
def test_rounding_is_numpys_without_subnormals(value):
    with np.errstate(over="ignore"):
        expected = np.float32(value).astype(np.float16) if abs(value) >= SMALLEST else 0
    assert to_half(np.array(value)) == expected


@settings(max_examples=25)
@given(
    block=strategies.sampled_from((*LAYERS, long_dense, blocks.large_depthwise, blocks.odd_groups)),
    seed=seeds,
)
def test_each_pixel_adds_up_the_terms_that_litert_does(block, seed):
    """Small integers add up exactly, in any precision and any order."""
    net, x = blocks.Net(seed), Tensor("x", (1, 7, 6, 4))
    for op in net.graph(x, block(net, x)).ops:
        if op.has_weights:
            integers = (constant(net.random.integers(-2, 3, one.shape)) for one in op.inputs[1:])
            op = replace(op, inputs=(op.input, *integers), activation="NONE")
            values = net.random.integers(-2, 3, op.input.shape).astype(np.float32)
            [expected] = Runner(Graph((op,), (op.input,), op.outputs)).on_sample([values])
            actual = term_by_term(op, values, np.arange(expected.size // op.output.channels))
            np.testing.assert_array_equal(actual.ravel(), expected.ravel())


@pytest.mark.parametrize("block", (*blocks.INTEGER_BLOCKS, *blocks.OTHER_BLOCKS))
def test_an_ordinary_network_loses_only_a_little(block):
    graph = classifier([block], seed=3)
    images = images_for(graph, 2)
    np.testing.assert_allclose(in_half(graph, images), run_tflite(graph, images), atol=0.03)


def test_an_int8_graph_keeps_the_error_of_its_integers():
    graph = classifier([blocks.average_pool, blocks.squeeze_and_excite], seed=1)
    images = images_for(graph, 8)
    quantized = quantize_classifier(graph, images, PLAIN).graph
    on_cpu, on_gpu = (
        error_of(run(quantized, images), run_tflite(graph, images)) for run in (run_tflite, in_half)
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.4)
    [with_int8] = HalfRunner(quantized, "TensorRT").on_sample(images[:1])
    np.testing.assert_allclose(with_int8, run_tflite(quantized, images[:1]), atol=1e-3)


def test_a_sum_that_overflows_only_on_a_late_sample_is_found():
    net, x = blocks.Net(0), Tensor("x", (1, 200))
    y = net.dense(x, np.repeat([[100.0, -100.0]], 100, axis=1))
    runner = HalfRunner(net.graph(x, y))
    for _ in range(2 * MEASURED_SAMPLES):
        runner.on_sample([net.random.normal(size=200)])
    with pytest.raises(HalfOverflowError) as overflow:
        runner.on_sample([np.full(200, 10.0)])
    assert overflow.value.tensor is y


def test_a_dark_pixel_gets_no_noise_from_bright_ones():
    net, x = blocks.Net(0), Tensor("x", (1, 2, 1, 64))
    graph = net.graph(x, net.conv(x, np.ones((1, 1, 1, 64))))
    samples = net.random.uniform(size=(3 * MEASURED_SAMPLES, 2, 1, 64)) * np.reshape([0.01, 100], (2, 1, 1))
    np.testing.assert_allclose(in_half(graph, samples), run_tflite(graph, samples), rtol=0.01)


def test_an_infinity_that_an_activation_bounds_does_no_harm():
    net, x = blocks.Net(0), Tensor("x", (1, 2))
    graph = net.graph(x, net.emit("LOGISTIC", [net.binary("MUL", x, constant(1000.0))]))
    assert HalfRunner(graph).on_sample([np.array([-100.0, 100.0])])[0].tolist() == [[0, 1]]


@pytest.mark.peer
def test_it_agrees_with_the_simulated_core(tmp_path, simulator):
    """All the networks stand side by side in one file, since the core takes seconds to load one."""
    images = images_for(network(dilated), 3 * MEASURED_SAMPLES)
    samples = [(image,) for image in images]
    layers = list(map(network, LAYERS))
    ruined = [network(block) for block in (*half_nets.RESCALABLE, *half_nets.HOPELESS) if block not in FUSED]
    rescaled = [in_half_range(network(block), samples) for block in (*FUSED, half_nets.faint_weights)]
    harsher = [network(long_dense)]  # on one row, XNNPACK keeps several running sums
    graphs = [*layers, *ruined, *rescaled, *harsher]
    ops = tuple(op for graph in graphs for op in graph.ops)
    together = replace(graphs[0], ops=ops, outputs=tuple(graph.outputs[0] for graph in graphs))
    path = tmp_path / "nets.tflite"
    path.write_bytes(write_tflite(together, half_nets.card_of(together, "float32"), half_math=True))
    with open_target("sim:cortex-a76") as core:
        rows = [row for (row,) in outputs(core, [path], samples)]

    for index, graph in enumerate(graphs):
        simulated = np.array([row[index].ravel() for row in rows])
        emulated, expected = in_half(graph, images), run_tflite(graph, images)
        assert (error_of(simulated, expected) > 0.5) == (graph in ruined)
        for part in slice(MEASURED_SAMPLES), slice(MEASURED_SAMPLES, None):
            ours, theirs = (error_of(values[part], expected[part]) for values in (emulated, simulated))
            assert 0.8 * theirs <= ours <= (2.5 if graph in harsher else 1.3) * theirs
        if graph in layers:
            assert (emulated == simulated)[:MEASURED_SAMPLES].mean() > 0.98  # to the last bit
