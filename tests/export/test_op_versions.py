"""No file needs a newer TFLite than the stock converter's file of the same layers."""

import re

import numpy as np
import pytest

from edgeproof.export.profiles import ALL_INT8, CPU
from edgeproof.export.rewrites.activations import unfuse_transposed
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.export.summary import _oldest_runtimes
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.flatbuffer import op_versions_in
from edgeproof.graph.graph import Tensor
from edgeproof.quantize.settings import PLAIN
from edgeproof.spec.artifact import Card
from edgeproof.spec.manifest import File
from edgeproof.spec.model import ArrayInput, ModelSpec, Output
from tests import blocks
from tests.graphs import classifier, images_for, quantize_classifier, run_tflite
from tests.integer_files import compiler_of

NEWER_IN_STOCK_TOO = {
    blocks.small_groups: "2.9.0",
    blocks.shuffled_groups: "2.9.0",
    blocks.odd_groups: "2.9.0",
    blocks.gelu: "2.9.0",
    blocks.pixel_shuffle: "2.5.0",
}


def perceptron_file(folder, profile):
    net, x = blocks.Net(0), Tensor("x", (1, 20))
    hidden = net.dense(x, net.random.normal(size=(32, 20)), activation="RELU")
    graph = net.graph(x, net.dense(hidden, net.random.normal(size=(4, 32))))
    spec = ModelSpec(
        inputs=(ArrayInput(name="x", shape=(1, 20)),),
        outputs=(Output(name="y", shape=(1, 4), kind="values"),),
    )
    card = Card(name="net", precision="float32", trained=True, spec=spec)
    rows = [(row,) for row in net.random.normal(size=(16, 1, 20)).astype(np.float32)]
    return compiler_of(graph, profile, card, rows).write(folder, "tflite", "int8")


def test_a_perceptron_declares_stock_s_version_and_the_first_runtime_that_computes_it_right(tmp_path):
    draft = perceptron_file(tmp_path, CPU)
    assert dict(op_versions_in(draft.path.read_bytes()))["FULLY_CONNECTED"] == 4
    assert draft.oldest_runtime == "2.10.0"
    assert perceptron_file(tmp_path, ALL_INT8).oldest_runtime == "2.3.0"


@pytest.mark.parametrize(
    ("files", "line"),
    [
        (
            "float32.tflite:2.3.0 float32.onnx:1.8.0 int8.tflite:2.3.0 int8.onnx:1.8.0",
            ".tflite: TFLite 2.3 (int8: 2.7) or LiteRT 1.0; for .onnx: ONNX Runtime 1.8 (int8: 1.9)",
        ),
        ("float32.onnx:1.8.0 float16.onnx:1.8.0", ".onnx: ONNX Runtime 1.8 (float16: 1.15)"),
        ("float32.tflite:2.9.0 int8.tflite:2.9.0", ".tflite: TFLite 2.9 or LiteRT 1.0"),
        ("float32.tflite:2.3.0 int8.tflite:2.10.0", ".tflite: TFLite 2.3 (int8: 2.10) or LiteRT 1.0"),
        ("float32.tflite:2.3.0 int8.tflite:2.17.0", ".tflite: TFLite 2.3 (int8: LiteRT 1.0)"),
        ("float32.tflite:2.3.0 int8.tflite:unknown", ".tflite: TFLite 2.3 (int8: unknown)"),
        ("float32.tflite:unknown int8.tflite:unknown", ".tflite: unknown"),
    ],
)
def test_the_summary_names_releases_that_exist_and_compute_right(files, line):
    fields = (re.split("[.:]", file, maxsplit=2) for file in files.split())
    listed = [File.model_construct(precision=p, format=f, oldest_runtime=runtime) for p, f, runtime in fields]
    assert _oldest_runtimes(listed) == f"Oldest runtime for {line}."


@pytest.mark.parametrize("block", [*blocks.INTEGER_BLOCKS, *blocks.OTHER_BLOCKS, blocks.anchors])
def test_no_rewrite_makes_a_file_need_a_newer_runtime(tmp_path, block):
    compiler = compiler_of(classifier([block], seed=0), CPU)
    for precision in ("float16", "int8"):
        runtime = compiler.write(tmp_path, "tflite", precision).oldest_runtime
        assert runtime in ("2.3.0", NEWER_IN_STOCK_TOO.get(block))


def test_a_leaky_relu_took_int8_from_its_first_version(tmp_path):
    draft = compiler_of(classifier([blocks.leaky], seed=0), CPU).write(tmp_path, "tflite", "int8")
    assert dict(op_versions_in(draft.path.read_bytes()))["LEAKY_RELU"] == 1


@pytest.mark.parametrize("shares_a_signed_range", [False, True])
def test_an_int8_transposed_layer_keeps_its_relu_only_where_its_range_does_not_clip(shares_a_signed_range):
    def block(net, x):
        y = blocks.transposed(net, x)
        return net.concat([y, net.layer(y)]) if shares_a_signed_range else y

    graph, _ = RewritePlan(Files.TFLITE_INT8).before_quantizing(classifier([block], seed=0))
    images = images_for(graph, 4)
    graph = quantize_classifier(graph, images, PLAIN).graph
    unfused = apply_rule(graph, unfuse_transposed)
    assert ("RELU" in {op.kind for op in unfused.ops}) == shares_a_signed_range
    np.testing.assert_array_equal(run_tflite(unfused, images), run_tflite(graph, images))
