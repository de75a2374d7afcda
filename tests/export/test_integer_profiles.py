"""`--for npu`, `--for mcu` and `--all-int8`, as far as they need no vendor's tool."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import SoftmaxOptionsT
from hypothesis import given, settings, strategies

from edgeproof.export.pipeline import Options, build_model
from edgeproof.export.profiles import ALL_INT8, CPU, NPU
from edgeproof.export.rewrites import centring, strips
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.graph import Graph, Tensor, constant
from edgeproof.graph.memory import peak_bytes
from edgeproof.graph.runner import Runner
from edgeproof.quantize.settings import PLAIN
from edgeproof.runtime_bench.compare.outputs import compare_outputs
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import micro, open_target
from edgeproof.spec.artifact import FORMATS, Artifact, Card
from edgeproof.spec.evaluator import evaluate
from edgeproof.spec.model import ArrayInput, ModelSpec, Output
from edgeproof.support.errors import EdgeproofError
from tests import blocks
from tests.blocks import Net
from tests.colours import COLOURS, colour_model
from tests.graphs import classifier, images_for, quantize_classifier, run_tflite, seeds
from tests.integer_files import compiler_of, int8_file, stemmed

pytestmark = pytest.mark.usefixtures("no_child")
few = settings(max_examples=8)
PLAN = RewritePlan(Files.TFLITE_INT8, profile=NPU)


def answers(path, samples):
    return [
        np.array(column)
        for column in zip(*(row for (row,) in outputs(open_target(), [path], samples)), strict=True)
    ]


def quantized(graph):
    return quantize_classifier(PLAN.before_quantizing(graph)[0], images_for(graph, 4), PLAIN).graph


@pytest.mark.parametrize(("format_", "dtype", "black"), [("tflite", "int8", -128), ("onnx", "uint8", 0)])
@pytest.mark.parametrize("filters", [8, 16])
def test_a_classifier_takes_raw_pixels_and_gives_integers(tmp_path, format_, dtype, black, filters):
    graph = stemmed(filters)
    model = Model.open(int8_file(tmp_path, graph, NPU, format_))
    ends = model.artifact.card.quantization
    told = [(end.dtype, end.scale, end.zero_point) for end in (*ends.inputs, *ends.outputs)]
    assert told == [(dtype, 1, black), (dtype, 1 / 256, black)]
    assert told == [(end.dtype.name, end.scale, end.zero_point) for end in (*model.inputs, *model.outputs)]
    images = images_for(graph, 8)
    [actual] = answers(model, [(image,) for image in images])
    np.testing.assert_allclose(actual[:, 0], run_tflite(graph, images), atol=0.04)


@pytest.mark.parametrize("block", blocks.INTEGER_BLOCKS, ids=lambda block: block.__name__)
def test_both_formats_agree(tmp_path, block):
    graph = classifier([block], seed=1)
    compiler, samples = compiler_of(graph, NPU), list(zip(images_for(graph, 2)))
    tflite, onnx = (answers(compiler.write(tmp_path, format_, "int8").path, samples) for format_ in FORMATS)
    np.testing.assert_allclose(onnx, tflite, atol=0.03)


@pytest.mark.parametrize("profile", [NPU, ALL_INT8], ids=lambda profile: profile.name)
@pytest.mark.parametrize("is_stored", [False, True], ids=["calibrated", "stored for a CPU"])
def test_no_frame_is_put_around_the_pixels(tmp_path, profile, is_stored):
    graph = stemmed(same=False)
    stored = compiler_of(graph, CPU).int8_network() if is_stored else None
    path = int8_file(tmp_path, graph, profile, stored=stored)
    ops = read_graph(path.read_bytes()).ops
    assert "CONCATENATION" not in {op.kind for op in ops}
    floats = [op.kind for op in ops if not op.output.quantization]
    assert floats == ([] if profile.integer_ends else ["DEQUANTIZE", "SOFTMAX"])
    images = images_for(graph, 8)
    [actual] = answers(path, [(image,) for image in images])
    np.testing.assert_allclose(actual[:, 0], run_tflite(graph, images), atol=0.04)


@pytest.mark.parametrize(("colour", "is_grey"), [((120, 120, 120), True), ((60, 120, 180), False)])
def test_centring_is_exact_for_a_grey_mean_and_is_left_out_for_a_vivid_one(colour, is_grey):
    graph = stemmed(colour=colour, same=False)
    rewritten, matched = PLAN.before_quantizing(graph)
    assert ("centre_on_grey" in matched) == is_grey
    images = images_for(graph, 2)
    np.testing.assert_allclose(run_tflite(rewritten, images), run_tflite(graph, images), atol=1e-5)


def test_centred_pixels_are_not_rounded():
    [centred] = [op.output for op in quantized(stemmed()).ops if op.kind == "ADD"]
    assert (centred.step, centred.quantization.zero_point) == (1, 114 - 128)


@few
@given(size=strategies.sampled_from([3, 4, 5, 7]), same=strategies.booleans(), seed=seeds)
def test_four_columns_side_by_side_change_no_output(size, same, seed):
    graph = quantized(stemmed(8, size=size, same=same or size == 4, seed=seed))
    folded, images = apply_rule(graph, centring.centre_four_columns), images_for(graph, 2)
    assert folded is not graph
    np.testing.assert_array_equal(run_tflite(folded, images), run_tflite(graph, images))


@few
@given(
    side=strategies.sampled_from([64, 70]), same=strategies.booleans(), hard=strategies.booleans(), seed=seeds
)
def test_strips_change_no_output_and_halve_the_peak(side, same, hard, seed):
    def body(net, x):
        x = net.emit("HARD_SWISH", [x]) if hard else net.binary("MUL", x, net.emit("LOGISTIC", [x]))
        return net.spatial(x, net.pick(3, 5), stride=2)

    graph = quantized(stemmed(32, side=side, same=same, body=body, seed=seed))
    in_strips, images = apply_rule(graph, strips.gated_map_in_strips), images_for(graph, 1)
    assert peak_bytes(in_strips) < peak_bytes(graph) / 2
    np.testing.assert_array_equal(run_tflite(in_strips, images), run_tflite(graph, images))


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize("profile", [CPU, ALL_INT8, NPU], ids=lambda profile: profile.name)
def test_a_softmax_in_the_middle_is_in_int8_unless_float_is_allowed(tmp_path, profile, format_):
    graph = stemmed(body=blocks.expectation)
    compiler, images = compiler_of(graph, profile), images_for(graph, 8)
    middle, _ = (op for op in compiler.int8_network()[0].ops if op.kind == "SOFTMAX")
    assert bool(middle.output.quantization) != profile.allows_float_ops
    [actual] = answers(compiler.write(tmp_path, format_, "int8").path, [(image,) for image in images])
    np.testing.assert_allclose(actual[:, 0], run_tflite(graph, images), atol=0.04)


def two_heads(last):
    """Two arrays in. Out come a concat of a softmax and values, and what `last` makes of those values."""
    net, inputs = Net(0), [Tensor("left", (1, 6)), Tensor("right", (1, 6))]
    joined = net.concat(inputs, axis=1)
    logits, values = (net.dense(joined, net.random.normal(0, 0.2, (4, 12))) for _ in range(2))
    shares = net.emit("SOFTMAX", [logits], options=SoftmaxOptionsT(beta=1.0))
    graph = Graph.between(inputs, [net.concat([shares, values], axis=1), last(net, values)], net.producers)
    spec = ModelSpec(
        inputs=tuple(ArrayInput(name=x.name, shape=x.shape) for x in inputs),
        outputs=tuple(Output(name=f"head{i}", shape=y.shape) for i, y in enumerate(graph.outputs)),
    )
    samples = [tuple(pair) for pair in net.random.normal(size=(32, 2, 1, 6)).astype(np.float32)]
    return graph, Card(name="heads", precision="float32", trained=True, spec=spec), samples


@pytest.mark.parametrize("format_", ["tflite", "onnx"])
@pytest.mark.parametrize(
    "last",
    [
        lambda net, x: x,
        lambda net, x: net.reshape(net.emit("LOGISTIC", [x]), (1, 2, 2)),
        lambda net, x: net.binary("MUL", net.emit("TANH", [x]), constant(3.0)),
        lambda net, x: net.emit("L2_NORMALIZATION", [x]),
    ],
    ids=["values", "sigmoid", "scaled tanh", "unit length"],
)
def test_arrays_and_several_outputs_are_integers_too(tmp_path, format_, last):
    graph, card, samples = two_heads(last)
    model = Model.open(int8_file(tmp_path, graph, NPU, format_, card=card, inputs=samples))
    assert all(end.dtype.itemsize == 1 and end.scale for end in (*model.inputs, *model.outputs))
    for actual, expected in zip(answers(model, samples), Runner(graph).on_samples(samples), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.15)


def test_a_head_without_an_int8_kernel_is_refused(tmp_path):
    graph, card, samples = two_heads(lambda net, x: net.emit("EXP", [x]))
    with pytest.raises(EdgeproofError, match=r"EXP at .* has no int8 kernel.* in place of --for npu"):
        int8_file(tmp_path, graph, NPU, card=card, inputs=samples)


def test_a_probability_that_rounds_to_zero_is_no_error_unless_it_was_likely():
    output, expected = Output(name="p", shape=(1, 101), kind="classes"), np.array([0.9, *[0.001] * 100])

    def kl(rounded):
        return evaluate([output], [[rounded]], [[expected]], steps=[1 / 256]).result()[0].distance.value

    rounded = np.rint(256 * expected) / 256
    assert kl(rounded) < 1e-4
    assert kl(rounded[::-1]) > 5


def test_compare_reads_rounded_probabilities_on_either_side(tmp_path):
    graph = stemmed(body=lambda net, x: net.binary("MUL", x, constant(4.0)))
    cpu, npu = (Model.open(int8_file(tmp_path / one.name, graph, one)) for one in (ALL_INT8, NPU))
    for pair in ((cpu, npu), (npu, cpu)):
        assert compare_outputs(open_target(), *pair, None, 0)[0].farthest.value < 0.003


def test_the_sources_follow_their_file(tmp_path, colour_photos, monkeypatch):
    def build(**options):
        options = Options(formats=("tflite",), out=tmp_path, data=colour_photos, **options)
        return build_model(colour_model(), "3 colours", options, "0..1", COLOURS, head="softmax")

    monkeypatch.setattr(micro, "is_installed", lambda: False)
    built = build(for_="mcu")
    file = built.manifest.files[-1]
    assert (file.profile, file.verification.top1) == ("mcu", 100)
    assert file.quantization == Artifact.open(built.paths[-1]).card.quantization
    header, _, example = (tmp_path / source.name for source in file.sources)
    assert (
        header.name == "net_3_colours_model.h" and "Only worked out, for the reference" in header.read_text()
    )

    example.write_text("// mine")
    with pytest.raises(EdgeproofError, match=r"would overwrite .*example.cc"):
        build(for_="mcu")
    build(int8=True)
    assert [*tmp_path.glob("*.cc"), *tmp_path.glob("*.h")] == [example]
