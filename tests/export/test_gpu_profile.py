"""`--for gpu`: the checker, and the rewrites that satisfy it."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings

from edgeproof.export.compiler import Compiler
from edgeproof.export.profiles import GPU
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.export.rewrites.recipes import FIT_GPU_DELEGATE
from edgeproof.export.writers.tflite_file import write_tflite
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.gpu_delegates import obstacles
from edgeproof.graph.graph import Tensor, constant
from edgeproof.quantize.settings import PLAIN
from edgeproof.support.errors import EdgeproofError
from tests import blocks
from tests.graphs import card_for, classifier, images_for, quantize_classifier, run_tflite, seeds


def scattered(net, x):
    x = net.layer(x, 40)
    return net.binary("ADD", x, net.gather(net.emit("TANH", [x]), net.random.permutation(40)))


def transposes(net, x):
    return net.transpose(net.layer(x, net.pick(2, 70)), (0, *net.pick((3, 1, 2), (2, 1, 3), (3, 2, 1))))


def rows_as_a_batch(net, x):
    """A dense layer, a softmax, a slice and a concat on each pixel, as a converter writes them."""
    weights, bias = net.filters(6, 1, x.channels)
    rows = net.dense(net.reshape(x, (x.size // x.channels, x.channels)), weights[:, 0, 0], bias)
    shares = net.emit("SOFTMAX", [rows], options=schema.SoftmaxOptionsT(beta=1.0))
    both = net.concat([net.binary("MUL", rows, shares), net.slice(rows, 1, 3, axis=1)], axis=1)
    return net.reshape(both, (*x.shape[:3], 8))


def broadcasts(net, x):
    x, mask = net.layer(x), net.layer(x, 1)
    ramp = constant(net.random.uniform(0.5, 1, (x.shape[1], 1, 1)))
    return net.binary("MUL", net.binary(net.pick("ADD", "SUB", "MUL"), *[mask, x][:: net.pick(1, -1)]), ramp)


def shared_slope(net, x):
    return net.emit(
        "PRELU", [net.layer(x), constant(net.random.normal(size=net.pick((1, 1, 1), (x.shape[2], 1))))]
    )


def group_norm(net, x):
    groups = net.reshape(x, (1, x.size // x.channels, 2, x.channels // 2))
    mean = net.emit("MEAN", [groups, constant([1, 3], np.int32)], (1, 1, 2, 1))
    return net.reshape(net.binary("SUB", groups, mean), x.shape)


def many_groups(net, x):
    return net.layer(net.layer(x, 48), 48, 3, groups=12)


# Each has an obstacle until it is rewritten.
AWKWARD = (
    scattered,
    transposes,
    rows_as_a_batch,
    broadcasts,
    shared_slope,
    group_norm,
    many_groups,
    blocks.reduced,
    blocks.unit_length,
    blocks.sequence,
    blocks.shuffled_groups,
)
# The delegate has neither a comparison nor a way to shrink a map by resizing.
REFUSED = (blocks.masked, blocks.resized)
BLOCKS = [
    block
    for block in dict.fromkeys((*AWKWARD, *blocks.INTEGER_BLOCKS, *blocks.OTHER_BLOCKS, blocks.response_norm))
    if block not in REFUSED
]


def for_gpu(graph, precision):
    """As it comes back from its file, and the rewrites that it took."""
    plan = RewritePlan(Files.of("tflite", precision), profile=GPU)
    graph, matched = plan.before_quantizing(graph)
    if precision == "int8":
        graph = quantize_classifier(graph, images_for(graph, 16), PLAIN).graph
    graph, _ = plan.after_quantizing(graph)
    return read_graph(write_tflite(graph, card_for(graph, precision))), matched


@pytest.mark.parametrize("block", BLOCKS)
@settings(max_examples=4)
@given(seed=seeds)
def test_a_float_file_has_no_obstacle_and_equals_the_original(block, seed):
    graph = classifier([block], seed)
    fitted, _ = for_gpu(graph, "float32")
    assert list(map(str, obstacles(fitted))) == []
    images = images_for(graph, 2)
    np.testing.assert_allclose(run_tflite(fitted, images), run_tflite(graph, images), atol=1e-5)


@pytest.mark.parametrize("block", BLOCKS)
def test_int8_and_float16_files_have_no_obstacle_and_stay_close(block):
    graph = classifier([block], seed=1)
    images = images_for(graph, 2, seed=1)
    for precision in ("int8", "float16"):
        fitted, _ = for_gpu(graph, precision)
        assert list(map(str, obstacles(fitted))) == []
        np.testing.assert_allclose(run_tflite(fitted, images), run_tflite(graph, images), atol=0.04)


def test_every_rewrite_has_a_block_that_needs_it():
    graphs = [classifier([block], seed=1) for block in AWKWARD]
    assert all(any(obstacles(graph)) for graph in graphs)
    graphs.append(classifier([blocks.transposed], seed=1))
    assert {name for graph in graphs for name in for_gpu(graph, "float32")[1]} >= {
        rule.__name__ for rule in FIT_GPU_DELEGATE
    }


def test_the_checker_finds_what_stops_a_default_file():
    graph = classifier([blocks.even_shuffle, many_groups, blocks.transposed], seed=1)
    plan = RewritePlan(Files.TFLITE_INT8, flipped=["unfuse_transposed"])
    graph = quantize_classifier(plan.before_quantizing(graph)[0], images_for(graph, 4), PLAIN).graph
    found = {(one.op.kind, one.stops) for one in obstacles(plan.after_quantizing(graph)[0])}
    assert found >= {
        ("CONCATENATION", "OpenGL"),
        ("TRANSPOSE", "OpenGL"),
        ("CONV_2D", "OpenGL"),
        ("TRANSPOSE_CONV", "OpenCL and OpenGL"),
    }


@pytest.mark.parametrize(
    ("shape", "reason"),
    [((4, 8), "first axis must be 1"), ((32,), "first axis"), ((1, 2, 2, 2, 4), "rank 1 to 4")],
)
def test_the_checker_reads_the_first_axis_as_the_batch(shape, reason):
    net, x = blocks.Net(0), Tensor("x", (1, 32))
    [obstacle] = obstacles(net.graph(x, net.reshape(x, shape)))
    assert reason in obstacle.reason


def test_a_build_names_the_layer_that_no_rewrite_can_fit(tmp_path):
    graph = classifier([blocks.masked], seed=0)
    compiler = Compiler(graph, card_for(graph), None, PLAIN, GPU)
    with pytest.raises(EdgeproofError, match=r"GREATER at \S+ stops LiteRT on OpenGL.*--format onnx"):
        compiler.write(tmp_path, "tflite", "float32")
    assert compiler.write(tmp_path, "onnx", "float32").path.exists()
