"""Whole builds of ONNX files."""

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.special import softmax

import edgeproof
from benchmarks.onnx_conformance import difference
from edgeproof.export.profiles import CPU
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.network import OpenSides
from edgeproof.models.frontends.reading import read_network
from edgeproof.models.source import SavedNet
from edgeproof.spec.artifact import Card
from edgeproof.spec.model import ArrayInput, ModelSpec, Output
from edgeproof.spec.preprocess import PIXEL_RANGES
from tests.integer_files import compiler_of
from tests.models.frontends.onnx_models import EXPORTS, model_of

pytestmark = pytest.mark.usefixtures("no_child")


def original(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": np.asarray(x, np.float32)})


def graph_of(built, ending):
    return read_graph(next(path for path in built.paths if path.name.endswith(ending)).read_bytes())


def test_a_model_that_normalizes_gets_raw_nhwc_pixels(tmp_path):
    built = edgeproof.build(EXPORTS / "mobile.dynamo.onnx", out=tmp_path)
    assert built.manifest.normalization == PIXEL_RANGES["0..255"]
    assert "TRANSPOSE" not in {op.kind for op in graph_of(built, "float32.tflite").ops}
    pixels = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3))
    [actual] = Runner(graph_of(built, "float32.tflite")).on_sample([pixels])
    [expected] = original(EXPORTS / "mobile.dynamo.onnx", pixels.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_uint8_input_is_not_cast_there_and_back(tmp_path):
    nodes = "t = Transpose<perm=[0,3,1,2]>(x) f = Cast<to=1>(t) n = Div(f, most) y = Conv(n, w)"
    model = model_of(f"(uint8[N,8,8,3] x) => (float y) {{ {nodes} }}", most=np.float32(255), w=(2, 3, 3, 3))
    onnx.save(model, path := tmp_path / "net.onnx")
    built = edgeproof.build(path, format="tflite", out=tmp_path / "out")
    assert [op.kind for op in graph_of(built, "float32.tflite").ops] == ["CONV_2D", "TRANSPOSE"]


def test_a_mask_keeps_its_classes_first(tmp_path):
    path, x = EXPORTS / "unet.script.onnx", np.random.default_rng(0).normal(size=(8, 3, 16, 24))
    [logits] = original(path, x)
    built = edgeproof.build(path, data=(x, logits.argmax(1)), head="softmax", format="tflite", out=tmp_path)
    [output], [file] = built.manifest.spec.outputs, built.manifest.files
    assert (output.shape, output.kind, output.classes) == ((1, 3, 16, 24), "classes", 3)
    score = file.verification.outputs[0].score
    assert (score.task, score.original) == ("IoU", 100)
    [actual] = Runner(graph_of(built, "float32.tflite")).on_sample([x[0]])
    np.testing.assert_allclose(actual, softmax(logits[:1], 1), atol=1e-5)


def test_size_takes_a_height_and_a_width(tmp_path):
    described = edgeproof.describe(EXPORTS / "unet.dynamo.onnx", size=(16, 40))
    assert list(described.outputs.values()) == [(1, 3, 16, 40)]
    assert [stage.name for stage in described.stages] == ["16x40", "8x20", "4x10"]


@pytest.mark.parametrize(("net", "shape"), [("yolo", (3, 16, 16)), ("audio", (1, 128))])
def test_int8_files_pass_their_check_in_the_originals_shapes(tmp_path, net, shape):
    path, x = EXPORTS / f"{net}.script.onnx", np.random.default_rng(0).normal(size=(40, *shape))
    built = edgeproof.build(path, int8=True, calibration=x, out=tmp_path)
    shapes = [y.shape for y in graph_of(built, "int8.tflite").outputs]
    assert shapes == [y.shape for y in original(path, x[:1])]


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("net", ["peaks", "endtoend"])
def test_a_top_k_head_is_right_in_float_and_exact_behind_int8_layers(tmp_path, net, exporter):
    path, x = EXPORTS / f"{net}.{exporter}.onnx", np.random.default_rng(0).normal(size=(8, 3, 16, 16))
    graph, samples = read_network(SavedNet(path), OpenSides()).graph, list(zip(np.float32(x[:, None])))
    outputs = tuple(Output(name=f"y{index}", shape=y.shape) for index, y in enumerate(graph.outputs))
    spec = ModelSpec(inputs=(ArrayInput(name="x", shape=(1, 3, 16, 16)),), outputs=outputs)
    card = Card(name=net, precision="float32", trained=True, spec=spec)
    compiler, [sample] = compiler_of(graph, CPU, card, samples), samples[0]

    def results(precision):
        tflite, onnx_file = (compiler.write(tmp_path, one, precision).path for one in ("tflite", "onnx"))
        return Runner(read_graph(tflite.read_bytes())).on_sample([sample]), original(onnx_file, sample)

    for actual in results("float32"):
        assert difference(actual, original(path, sample)) < 1e-5
    assert any(op.output.quantization for op in compiler.int8_network()[0].ops if op.has_weights)
    assert difference(*results("int8")) < 0.02
