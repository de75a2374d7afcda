"""The float layers of an int8 .tflite in half precision."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies

import edgeproof
from edgeproof.export.rewrites import layout, pixels
from edgeproof.export.summary import report_of
from edgeproof.export.writers.tflite_file import HALF_MATH
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.flatbuffer import read_graph, write_graph
from edgeproof.graph.graph import Op, Tensor, constant
from edgeproof.graph.half_runner import HalfOverflowError, HalfRunner
from edgeproof.graph.runner import Runner
from edgeproof.quantize.assignment import Assignment
from edgeproof.quantize.integer import INT8, integer_graph
from edgeproof.quantize.mixed import MixedPrecision
from edgeproof.quantize.scales import quantization_of
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import open_target
from tests import blocks
from tests.blocks import Net
from tests.graphs import classifier, images_for, run_tflite, seeds

pytestmark = pytest.mark.usefixtures("no_child")

SIDE = 32
[KEY] = HALF_MATH.values()


def network(middle=lambda net, x: x):
    """A classifier whose first layers are padded as PyTorch pads them."""
    net, image = Net(0), Tensor("pixels", (1, SIDE, SIDE, 3))
    x = net.binary("ADD", net.binary("MUL", image, constant(1 / 64)), constant(-2.0))
    x = middle(net, net.layer(x, 16, 3, 2, activation="RELU"))
    weights, bias = net.filters(16, 3, 1)
    x = net.depthwise(x, weights.transpose(3, 1, 2, 0), bias, (2, 2), ((1, 1), (1, 1)), "RELU")
    x = net.layer(x, 8, activation="RELU")
    weights, bias = net.filters(10, 1, x.size)
    return net.graph(image, net.dense(net.reshape(x, (1, x.size)), weights.reshape(10, -1), bias))


@pytest.fixture(autouse=True)
def all_but_the_head_in_float(monkeypatch):
    def best(self, *_):
        ops = [op for op in self._net.integer_ops if op.kind != "CONCATENATION"]
        return Assignment(frozenset(op.output for op in ops if op.output.size > 512))

    monkeypatch.setattr(MixedPrecision, "_best", best)


def built(folder, graph, samples=None, **options):
    (model := folder / "net.tflite").write_bytes(write_graph(graph))
    if samples is None:
        samples, options = images_for(graph, 48), {"pixels": "0..255", "head": "softmax", **options}
    return edgeproof.build(
        model, int8=True, calibration=samples, format="tflite", out=folder / "out", **options
    )


def test_they_ask_for_it_by_default_and_are_checked_so_without_the_softmax(tmp_path):
    build = built(tmp_path, network())
    file, content = build.manifest.files[-1], build.paths[-1].read_bytes()
    assert KEY in content and file.recipe.half_math
    assert file.in_half_math.images == file.verification.images
    assert file.in_half_math.max_difference != file.verification.max_difference
    assert {"pad_by_spare_pixel", "scale_pixels_in_table"} <= set(file.recipe.rewrites)
    assert read_graph(content).ops[-1].options.beta != 1  # which XNNPACK leaves to LiteRT, in float32
    [line] = [str(line) for line in report_of(build) if "in float" in str(line) and "%" in str(line)]
    assert f"{file.recipe.float_share:.0%} in {file.name} (half precision" in line


def test_no_half_math_opts_out(tmp_path):
    build = built(tmp_path, network(), half_math=False)
    assert build.manifest.files[-1].recipe.float_layers
    assert KEY not in build.paths[-1].read_bytes()


def test_they_stay_in_float32_if_one_reads_an_array(tmp_path):
    net, x = Net(0), Tensor("x", (1, 16, 16, 4))
    graph = net.graph(x, net.layer(net.spatial(net.layer(x, 16), 5), 2))
    build = built(tmp_path, graph, np.random.default_rng(0).normal(size=(48, 16, 16, 4)))
    assert build.manifest.files[-1].recipe.float_layers
    assert KEY not in build.paths[-1].read_bytes()


def test_they_stay_in_float32_if_an_extreme_input_overflows(tmp_path, capsys):
    def loud_on_plain_white(net, x):
        """Noise averages out over its window, so the samples hardly move it."""
        brightness = net.conv(
            net.producers[x].input, np.full((16, 5, 5, 3), 0.1), 0.0, (2, 2), ((2, 2), (2, 2))
        )
        loud = net.emit("EXP", [brightness])
        return net.binary("MUL", x, net.binary("DIV", loud, net.binary("ADD", loud, constant(1.0))))

    build = built(tmp_path, network(loud_on_plain_white))
    assert "do not bear half precision" in capsys.readouterr().err
    assert build.manifest.files[-1].recipe.float_layers
    assert KEY not in build.paths[-1].read_bytes()


def test_an_overflow_counts_even_if_a_conversion_hides_it():
    net, x = Net(0), Tensor("x", (1, 4))
    loud, integers = (
        net.binary("MUL", x, constant(1e4)),
        Tensor("y", (1, 4), INT8, None, quantization_of(-1, 1)),
    )
    net.register(Op("QUANTIZE", (loud,), (integers,)))
    runner = HalfRunner(net.graph(x, integers), "XNNPACK")
    assert runner.on_sample([np.ones(4)])[0].tolist() == [[127] * 4]
    with pytest.raises(HalfOverflowError):
        runner.on_sample([np.full(4, 7.0)])


@pytest.mark.peer
def test_a_simulated_phone_runs_them_in_half_precision_as_the_emulation_does(simulator, tmp_path):
    path = built(tmp_path, network()).paths[-1]
    graph, samples = read_graph(path.read_bytes()), [(image,) for image in images_for(network(), 4, seed=1)]
    with open_target("sim:cortex-a76") as phone, open_target("sim:cortex-a53") as board:
        in_half, in_float32 = (
            np.array(list(outputs(one, [path], samples))).reshape(4, -1) for one in (phone, board)
        )
    emulation = HalfRunner(graph, "XNNPACK")
    assert not np.array_equal(in_half, in_float32)
    np.testing.assert_allclose(in_half, [emulation.on_sample(one)[0].ravel() for one in samples], atol=0.02)
    np.testing.assert_allclose(in_half, in_float32, atol=0.02)


@settings(max_examples=12)
@given(seed=seeds, activation=strategies.sampled_from(["RELU", "HARD_SWISH"]))
def test_a_spare_pixel_changes_no_output_and_leaves_only_a_narrow_pad(seed, activation):
    net = Net(seed)
    x = Tensor("x", (1, net.pick(6, 8), net.pick(4, 10), 4))
    wide, (weights, bias) = net.emit(activation, [net.layer(x, 24)]), net.filters(24, 3, 1)
    graph = net.graph(x, net.depthwise(wide, weights.transpose(3, 1, 2, 0), bias, (2, 2), ((1, 1), (1, 1))))
    rewritten = apply_rule(apply_rule(graph, layout.pad_by_spare_pixel), layout.pad_apart)
    assert [op.input for op in rewritten.ops if op.kind == "PAD"] == [x]
    sample = [net.random.normal(size=x.shape)]
    np.testing.assert_allclose(
        Runner(rewritten).on_sample(sample), Runner(graph).on_sample(sample), atol=1e-5
    )


@settings(max_examples=6)
@given(seed=seeds)
def test_float_layers_get_the_same_pixels_and_pads_by_the_faster_way(seed):
    graph = classifier([blocks.widely_padded], seed)
    graph = rewritten = integer_graph(graph, {}, []).graph
    for rule in (pixels.convert_pixels_through_int8, pixels.scale_pixels_in_table, layout.pad_apart):
        before, rewritten = rewritten, apply_rule(rewritten, rule)
        assert rewritten is not before
    images = images_for(graph, 2)
    np.testing.assert_allclose(run_tflite(rewritten, images), run_tflite(graph, images), atol=1e-5)
