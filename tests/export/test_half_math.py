"""Files that a device may run in float16 are rescaled for it, or else refused."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from edgeproof.data.samples import Samples
from edgeproof.export import compiler
from edgeproof.export.compiler import Compiler
from edgeproof.export.pipeline import Options, build
from edgeproof.export.profiles import CPU, GPU
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.graph.flatbuffer import read_graph, write_graph
from edgeproof.graph.gpu_delegates import obstacles
from edgeproof.graph.graph import constant
from edgeproof.models.request import ModelRequest
from edgeproof.quantize.half_range import in_half_range
from edgeproof.quantize.settings import PLAIN
from edgeproof.spec.manifest import Origin
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from tests import blocks, half_nets
from tests.graphs import classifier, images_for, run_tflite, seeds
from tests.half_nets import card_of, error_of, in_half, network

pytestmark = pytest.mark.usefixtures("no_child")


def compiler_of(graph, profile, half_math=False):
    samples = [(image,) for image in images_for(graph, 8, seed=1)]
    calibration = Samples(samples, Origin(source="noise", count=len(samples), stand_in=False))
    return Compiler(graph, card_of(graph), calibration, PLAIN, profile, None, half_math, samples)


def built(folder, block, **options):
    (model := folder / "net.tflite").write_bytes(write_graph(network(block)))
    request = ModelRequest(str(model), pixels="0..255", head="keep")
    return {file.name: file for file in build(request, Options(out=folder / "out", **options)).manifest.files}


@settings(max_examples=40)
@given(
    block=strategies.sampled_from((*blocks.INTEGER_BLOCKS, *blocks.OTHER_BLOCKS)),
    gain=strategies.sampled_from((2.0**-12, 1.0, 2.0**18)),
    by_channel=strategies.booleans(),
    seed=seeds,
)
def test_bringing_values_into_range_changes_no_output(block, gain, by_channel, seed):
    def amplified(net, x):
        y = block(net, net.conv(x, net.filters(8, 1, x.channels)[0] * gain))
        return net.binary("MUL", y, constant(1 / max(gain, 1)))

    graph, _ = RewritePlan(Files.TFLITE_HALF).before_quantizing(network(amplified))
    images = images_for(graph, 3, seed)
    rescaled, expected = (
        in_half_range(graph, [(image,) for image in images], by_channel),
        run_tflite(graph, images),
    )
    np.testing.assert_allclose(run_tflite(rescaled, images), expected, atol=1e-5 * np.abs(expected).max())


def test_a_network_that_is_in_range_gets_no_more_ops():
    graph = classifier([blocks.residual, blocks.hard_swish, blocks.squeeze_and_excite], seed=0)
    assert len(in_half_range(graph, [(image,) for image in images_for(graph, 4)]).ops) == len(graph.ops)


@pytest.mark.parametrize("block", half_nets.RESCALABLE)
@pytest.mark.parametrize(("profile", "format_"), [(CPU, "tflite"), (GPU, "tflite"), (GPU, "onnx")])
def test_what_half_arithmetic_would_ruin_is_rescaled(block, profile, format_, tmp_path):
    graph = network(block)
    images = images_for(graph, 6)
    expected = run_tflite(graph, images)
    assert error_of(in_half(graph, images[:2]), expected[:2]) > 0.5
    draft = compiler_of(graph, profile, half_math=True).write(tmp_path, format_, "float16")
    assert error_of(in_half(draft.half_graph, images), expected) < 0.08


@pytest.mark.parametrize("block", [half_nets.loud_layer_norm, half_nets.loud_layers, half_nets.faint_layers])
def test_a_gpus_int8_file_is_rescaled_too(block, tmp_path):
    graph = network(block)
    images, expected = images_for(graph, 6), run_tflite(graph, images_for(graph, 6))
    int8 = compiler_of(graph, GPU).write(tmp_path, "tflite", "int8").half_graph
    assert (
        error_of(in_half(int8, images), expected) < 1.5 * error_of(run_tflite(int8, images), expected) < 0.3
    )


def unit_length(net, x, epsilon):
    length = net.emit("SQRT", [half_nets.over_channels(net, "SUM", net.emit("SQUARE", [x]))])
    return net.binary("DIV", x, net.binary("ADD", length, constant(epsilon)))


@pytest.mark.parametrize("norm", [half_nets.layer_norm, unit_length])
@pytest.mark.parametrize("format_", ["tflite", "onnx"])
def test_an_epsilon_still_guards_a_frame_unlike_the_samples(norm, format_, tmp_path):
    def unbiased_norm(net, _):
        return norm(net, net.conv(half_nets.PIXELS, net.filters(8, 1, 3)[0]), 1e-6)

    draft = compiler_of(network(unbiased_norm), GPU).write(tmp_path, format_, "float16")
    assert not in_half(draft.half_graph, [*images_for(draft.half_graph, 4), np.zeros((8, 8, 3))])[-1].any()


def test_a_float32_file_keeps_an_epsilon_that_float16_cannot(tmp_path):
    def uneven_norm(net, x):
        """One half of the map is a million times as faint as the other."""
        faint = constant(np.repeat([1, 1e-6], 4).reshape(1, 8, 1, 1))
        return half_nets.layer_norm(net, net.binary("MUL", net.layer(x), faint), 1e-20)

    [float32] = built(tmp_path, uneven_norm, for_="gpu", formats=("tflite",)).values()
    assert float32.in_half_math is None


def test_each_file_that_a_gpu_may_run_in_float16_is_checked_so_on_all_samples(tmp_path):
    np.save(samples := tmp_path / "samples.npy", images_for(network(blocks.residual), 60))
    options = {"half_math": True, "int8": True, "calibration": samples}
    files = built(tmp_path, half_nets.loud_layer_norm, for_="gpu", **options)
    assert [name for name, file in files.items() if not file.in_half_math] == ["net.float32.onnx"]
    half = files["net.float16.tflite"]
    assert half.recipe.half_math
    assert half.in_half_math.images == half.verification.images
    assert half.in_half_math.max_difference > half.verification.max_difference  # so it was not float32
    assert not list(obstacles(read_graph((tmp_path / "out" / half.name).read_bytes())))


def test_on_a_cpu_only_the_file_that_asks_for_it_is(tmp_path):
    files = built(tmp_path, half_nets.faint_weights, half_math=True)
    assert [name for name, file in files.items() if file.in_half_math] == ["net.float16.tflite"]


def test_the_check_refuses_what_was_not_rescaled(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "in_half_range", lambda graph, *_, **__: graph)
    with pytest.raises(
        CheckFailedError, match=r"(?s)In half precision, net\.float16\.tflite .* Leave --half-math out"
    ):
        built(tmp_path, half_nets.loud_pool, half_math=True, formats=("tflite",))


@pytest.mark.parametrize(
    ("block", "cause"), [(half_nets.loud_output, "gives NaN or infinity at"), (half_nets.stalling_sum, "")]
)
def test_what_no_factor_mends_is_refused_with_a_fix_that_works(block, cause, tmp_path, capsys):
    message = rf"(?s)In half precision, net\.float16\.tflite {cause}.* Leave out --float16"
    with pytest.raises(CheckFailedError, match=message):
        built(tmp_path, block, for_="gpu", float16=True, formats=("tflite",))
    assert not list(tmp_path.glob("out/*.tflite"))
    [float32] = built(tmp_path, block, for_="gpu", formats=("tflite",)).values()
    assert float32.in_half_math is None
    assert "right only in float32" in capsys.readouterr().err


@pytest.mark.parametrize("others", [{"formats": ("onnx",)}, {"for_": "npu"}])
def test_it_needs_a_tflite_for_a_cpu_or_a_gpu(others):
    with pytest.raises(EdgeproofError, match=r"is for a \.tflite on a CPU or a GPU"):
        Options(half_math=True, **others)
