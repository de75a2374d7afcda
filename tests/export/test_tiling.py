"""`--for mcu`: strips, the arena, its limit, and files that the vendors' kernels take."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import ResizeBilinearOptionsT, SoftmaxOptionsT
from hypothesis import given, settings, strategies

from edgeproof.export.naming import with_plain_names
from edgeproof.export.profiles import MCU, NPU
from edgeproof.export.rewrites.layout import fold_pad
from edgeproof.export.summary import _on_ram
from edgeproof.export.tiling.budget import RamBudget
from edgeproof.export.tiling.rows import height_of, splits
from edgeproof.export.tiling.stages import Operands, in_strips, strips_under
from edgeproof.graph import scratch
from edgeproof.graph.arena import Arena
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.flatbuffer import has_arena_plan, read_graph, write_graph
from edgeproof.graph.graph import Graph, Tensor, Window, constant
from edgeproof.graph.runner import Runner
from edgeproof.runtime_bench.targets import micro
from edgeproof.support.errors import CheckFailedError
from tests import blocks
from tests.graphs import CLASSES, seeds
from tests.integer_files import compiler_of, int8_file, stemmed

UNTILED = RamBudget(tile=False)


def any_window(net, x):
    """With any strides, dilations and uneven pads."""
    size, stride, dilation = (tuple(net.random.integers(1, top, 2).tolist()) for top in (5, 3, 3))
    window = Window(size, stride, dilation=dilation if stride == (1, 1) else (1, 1))
    pads = tuple(tuple(net.random.integers(0, span, 2).tolist()) for span in window.span)
    window = replace(window, pads=net.pick(pads, window.same_pads(x.shape)))
    if min(window.output_size(x.shape)) < 3:
        return x
    kind, shape = net.pick(("CONV_2D", (8, *size, x.channels)), ("DEPTHWISE_CONV_2D", (1, *size, x.channels)))
    return net.weighted(kind, x, net.random.normal(size=shape) / np.prod(size), 0.1, window, "NONE")


def any_pool(net, x):
    window = Window((net.pick(2, 3, 5),) * 2, (net.pick(1, 2, 3),) * 2)
    window = net.pick(window, replace(window, pads=window.same_pads(x.shape)))
    fits = min(window.output_size(x.shape)) >= 3
    return net.pool(net.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, window) if fits else x


def any_pad(net, x):
    return net.emit("TANH", [net.pad(x, [(0, 0), *net.random.integers(0, 4, (3, 2)).tolist()])])


def enlarged(net, x):
    size = net.pick(2, 4) * x.shape[1], 2 * x.shape[2]
    options = ResizeBilinearOptionsT(halfPixelCenters=net.pick(False, True))
    return net.emit("RESIZE_BILINEAR", [x, constant(size, np.int32)], (1, *size, x.channels), options=options)


BLOCKS = [*[any_window] * 12, *[any_pool] * 4, any_pad, enlarged, *blocks.INTEGER_BLOCKS]
BLOCKS += [blocks.transposed, blocks.repeated_pixels, blocks.pixel_shuffle, blocks.prelu, blocks.sequence]


def with_head(net, pixels, x):
    logits = net.dense(net.mean(x), *(one.squeeze() for one in net.filters(CLASSES, 1, x.channels)))
    graph = net.graph(pixels, net.emit("SOFTMAX", [logits], options=SoftmaxOptionsT(beta=1.0)))
    return with_plain_names(replace(graph, images=frozenset([pixels])))


def random_int8_graph(seed):
    """It ends in its last map, where a wrong row shows."""
    net = blocks.Net(seed)
    pixels = Tensor("pixels", (1, net.pick(17, 22, 31), net.pick(9, 12, 16), 3))
    x = net.layer(net.binary("MUL", pixels, constant(1 / 128)), 8, 3, activation="RELU")
    for _ in range(3):
        x = net.pick(*BLOCKS)(net, x)
    with tempfile.TemporaryDirectory() as folder:
        path = int8_file(Path(folder), with_head(net, pixels, x), MCU, ram=UNTILED)
        graph = apply_rule(read_graph(path.read_bytes()), fold_pad)
    last_map = [op for op in graph.ops if op.kind == "MEAN"][-1].input
    return Graph.between(graph.inputs, [last_map], graph.producers)


def tiled_at_random(graph, seed):
    """As the search would cut it, or else each op anywhere."""
    random = np.random.default_rng(seed)

    def anywhere(op):
        height = height_of(op.output)
        return (*sorted(set(random.integers(1, height, 3).tolist())), height) if splits(op) else (height,)

    strip_bytes = max(op.output.size for op in graph.ops) // random.integers(2, 6)
    stops = strips_under(graph, strip_bytes) if seed % 2 else tuple(map(anywhere, graph.ops))
    return in_strips(graph, stops, Operands())


def noise_for(graph):
    return np.random.default_rng(0).integers(-128, 128, graph.inputs[0].shape, np.int8)


def in_micro(content, x, arena=2**22):
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena)
    interpreter.set_input(x, 0)
    interpreter.invoke()
    return interpreter.get_output(0)


@settings(max_examples=20)
@given(seed=seeds)
def test_tiling_changes_no_bit(seed):
    graph = random_int8_graph(seed)
    tiled, x = tiled_at_random(graph, seed), noise_for(graph)
    assert len(tiled.ops) > len(graph.ops)
    np.testing.assert_array_equal(*(Runner(one).on_sample([x[0]])[0] for one in (tiled, graph)))
    if micro.is_installed():  # which alone follows the plan of the arena
        arena = Arena(tiled)
        planned = write_graph(tiled, offsets=arena.placement.offsets)
        np.testing.assert_array_equal(in_micro(planned, x, arena.size), in_micro(write_graph(graph), x))


@given(seed=seeds, strip_bytes=strategies.integers(100, 4000))
@settings(max_examples=5)
def test_strips_repeat_no_row_of_a_convolution(seed, strip_bytes):
    net, x = blocks.Net(seed), Tensor("x", (1, 31, 9, 4))
    graph = net.graph(x, any_window(net, blocks.residual(net, x)))
    tiled = in_strips(graph, strips_under(graph, strip_bytes), Operands())
    assert sum(op.macs for op in tiled.ops) <= sum(op.macs for op in graph.ops)


def bottleneck(side=64):
    """A wide map before a padded stride, and enough weights behind it to afford more ops."""
    net, pixels = blocks.Net(0), Tensor("pixels", (1, side, side, 3))
    wide = net.layer(net.binary("MUL", pixels, constant(1 / 128)), 48, activation="RELU")
    weights, bias = net.filters(48, 3, 1)
    x = net.layer(net.depthwise(wide, weights.transpose(3, 1, 2, 0), bias, (2, 2), ((1, 1), (1, 1))), 8)
    x = net.layer(net.layer(x, 64, 5, stride=4), 256, 5, stride=4)
    return with_head(net, pixels, x)


def draft_of(folder, budget, side=64):
    return compiler_of(bottleneck(side), MCU, ram=budget).write(folder, "tflite", "int8")


def test_the_default_saves_much_ram_for_little_flash_and_keeps_the_answers(tmp_path):
    untiled = draft_of(tmp_path, UNTILED)
    before = untiled.path.read_bytes()
    tiled = draft_of(tmp_path, RamBudget())
    after = tiled.path.read_bytes()
    wide = 64 * 64 * 48
    assert wide < untiled.ram.arena_bytes < 1.5 * wide, "the pad costs no copy"
    assert tiled.ram.arena_bytes < 0.3 * untiled.ram.arena_bytes == 0.3 * tiled.ram.untiled_arena_bytes
    assert len(after) <= 1.05 * len(before) and tiled.ram.added_macs <= 0
    x = noise_for(read_graph(after))
    np.testing.assert_array_equal(*(Runner(read_graph(one)).on_sample([x[0]])[0] for one in (after, before)))
    told = " ".join(_on_ram("net.int8.tflite", len(after), tiled.ram))
    assert re.search(r"\d kB of flash and an arena of \d+ kB.* adds \d+ ops and no MACs", told)


def test_a_file_that_strips_would_swell_or_an_npu_takes_is_left_whole(tmp_path):
    assert compiler_of(stemmed(), MCU).write(tmp_path, "tflite", "int8").ram.added_ops == 0
    for_npu = compiler_of(bottleneck(), NPU).write(tmp_path, "tflite", "int8")
    assert for_npu.ram is None and not has_arena_plan(for_npu.path.read_bytes())


def test_a_limit_takes_just_the_work_that_it_needs(tmp_path):
    ample, loose, tight = (draft_of(tmp_path, RamBudget(kb)).ram for kb in (500, 150, 90))
    assert 0 == ample.added_ops < loose.added_ops < tight.added_ops
    assert tight.arena_bytes <= 90_000 < loose.arena_bytes <= 150_000


def test_a_limit_out_of_reach_names_a_limit_and_a_size_that_fit(tmp_path):
    with pytest.raises(CheckFailedError) as failure:
        draft_of(tmp_path, RamBudget(30))
    least, side = map(int, re.search(r"--max-ram-kb (\d+), or .*--size (\d+)", str(failure.value)).groups())
    assert not list(tmp_path.iterdir())
    assert draft_of(tmp_path, RamBudget(least)).ram.arena_bytes > 1000 * (least - 1)
    assert draft_of(tmp_path, RamBudget(30), side).ram.arena_bytes <= 30_000
    assert draft_of(tmp_path, RamBudget(30, is_strict=False)).ram.arena_bytes > 1000 * (least - 1)
    with pytest.raises(CheckFailedError, match="layers alone"):
        draft_of(tmp_path, RamBudget(2))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build lenet5 --for mcu --max-ram-kb 0", "over 0"),
        ("build lenet5 --for mcu --max-ram-kb nan", "over 0"),
        ("build lenet5 --for npu --max-ram-kb 100", "give --for mcu"),
        ("build lenet5 --no-tile", "--no-tile is for"),
        ("build lenet5 --for mcu --format onnx --max-ram-kb 100", "Leave out --format"),
    ],
)
def test_a_limit_that_means_nothing_is_refused(command, line, message):
    status, _, error = command(line)
    assert status == 2 and message in " ".join(error.split())


def test_no_convolution_has_groups(tmp_path):
    graph = stemmed(body=lambda net, x: net.layer(x, 12, 3, groups=4, activation="RELU"))
    ours = read_graph(int8_file(tmp_path, graph, MCU).read_bytes())
    grouped = read_graph(int8_file(tmp_path, graph, NPU).read_bytes())
    assert {op.groups for op in ours.ops if op.kind == "CONV_2D"} == {1}
    given, expected = (Runner(one).on_sample([noise_for(one)[0]])[0].astype(int) for one in (ours, grouped))
    np.testing.assert_allclose(given, expected, atol=3)


def test_a_head_is_dense_with_one_scale_until_the_check_refuses_it(tmp_path):
    def head(net, x):
        return net.layer(net.as_map(net.mean(x)), 32, activation="RELU")

    drafts = compiler_of(stemmed(body=head), MCU).drafts(tmp_path, "tflite", "int8")
    first, second = (read_graph(draft.path.read_bytes()) for draft in drafts)
    assert [len(op.inputs[1].quantization.scale) for op in first.ops if op.kind == "FULLY_CONNECTED"] == [
        1,
        1,
    ]
    assert "FULLY_CONNECTED" not in {op.kind for op in second.ops}


@pytest.mark.parametrize(
    ("shape", "filters", "size", "expected"),
    [
        ((32, 32, 16), 16, 3, 41728),
        ((32, 32, 3), 16, 3, 704),
        ((14, 14, 58), 58, 1, 17344),
        ((56, 56, 144), None, 3, 26368),
        ((14, 14, 24), None, 3, 16992),
        ((14, 14, 58), None, 3, 39568),
        ((14, 14, 96), None, 5, 42464),
    ],
)
def test_esp_nn_scratch_is_what_its_own_functions_give(shape, filters, size, expected):
    net, x = blocks.Net(0), Tensor("x", (1, *shape))
    if filters:
        y = net.layer(x, filters, size)
    else:
        y = net.depthwise(x, np.ones((1, size, size, x.channels)), pads=((size // 2,) * 2,) * 2)
    assert scratch.esp_nn(net.producers[y]) == [expected]
