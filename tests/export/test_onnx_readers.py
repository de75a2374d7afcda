"""Other programs read our .onnx files as ONNX Runtime does."""

from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks.onnx_readers import RUNTIMES, Job, is_installed, read_with
from edgeproof.export.profiles import CPU, GPU, NPU
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.export.writers.onnx_file import write_onnx
from edgeproof.graph.graph import constant
from edgeproof.quantize.settings import PLAIN
from tests import blocks
from tests.graphs import card_for, classifier, images_for, quantize_classifier, run_tflite
from tests.integer_files import int8_file, stemmed


def prelu_behind_the_stem(net, x):
    """Where the map is still NHWC."""
    return net.layer(net.emit("PRELU", [x, constant(np.linspace(-1, 1, x.channels).reshape(1, 1, -1))]))


BLOCKS = (*blocks.INTEGER_BLOCKS, *blocks.OTHER_BLOCKS, prelu_behind_the_stem)
# Of a probability, where rounding goes another way. Each fault that these tests know of moves one by 0.06.
TOLERANCE = {"float32": 1e-4, "int8": 0.02}


@cache
def job_for(block, precision, profile=CPU):
    plan = RewritePlan(Files.of("onnx", precision), profile=profile)
    graph, _ = plan.before_quantizing(classifier([block], seed=1))
    if precision == "int8":
        graph = quantize_classifier(
            graph, images_for(graph, 24), replace(PLAIN, symmetric=profile.on_gpu)
        ).graph
    graph, _ = plan.after_quantizing(graph)
    pixels = images_for(graph, 4, seed=1)[:, None].astype(graph.inputs[0].dtype)
    return Job(write_onnx(graph, card_for(graph, precision), profile.on_gpu), {"pixels": pixels})


def in_onnx_runtime(job):
    session = onnxruntime.InferenceSession(job.model)
    [(name, samples)] = job.inputs.items()
    return np.array([session.run(None, {name: sample})[0] for sample in samples])


def readings(reader, jobs):
    if not is_installed(reader):
        pytest.skip("needs the programs that .ci/onnx-readers installs")
    return read_with(reader, jobs)


@pytest.mark.parametrize("block", BLOCKS)
def test_no_node_computes_on_bare_bytes(block):
    graph = onnx.load_from_string(job_for(block, "int8").model).graph
    makers = [node for node in graph.node if node.op_type == "QuantizeLinear"]
    eight_bit = {"pixels", *(node.output[0] for node in makers)}
    readers = {node.op_type for node in graph.node if eight_bit.intersection(node.input)}
    assert readers - {"Identity"} == {"DequantizeLinear"}


@pytest.mark.parametrize("block", [blocks.padded_channels, blocks.even_shuffle, blocks.swish])
def test_onnx_runtime_stays_in_integers_up_to_the_softmax(block, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 3
    onnxruntime.InferenceSession(job_for(block, "int8").model, options)
    kinds = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert (kinds.count("QuantizeLinear"), kinds.count("DequantizeLinear")) == (0, 1)


@pytest.mark.peer
@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("reader", RUNTIMES)
def test_a_runtime_gives_onnx_runtime_s_outputs(reader, precision):
    jobs = [job_for(block, precision) for block in BLOCKS]
    for block, job, reading in zip(BLOCKS, jobs, readings(reader, jobs), strict=True):
        assert not reading.error, block
        np.testing.assert_allclose(
            reading.outputs[0], in_onnx_runtime(job), atol=TOLERANCE[precision], err_msg=block.__name__
        )


@pytest.mark.peer
def test_openvino_keeps_the_stride_of_a_pointwise_stem(tmp_path):
    graph = stemmed(size=1, colour=(0, 0, 0))
    job = Job(int8_file(tmp_path, graph, CPU, "onnx").read_bytes(), {"pixels": images_for(graph, 2)[:, None]})
    [reading] = readings("openvino", [job])
    np.testing.assert_allclose(reading.outputs, [in_onnx_runtime(job)], atol=TOLERANCE["int8"])
    np.testing.assert_allclose(in_onnx_runtime(job)[:, 0], run_tflite(graph, images_for(graph, 2)), atol=0.05)


@pytest.mark.peer
def test_qualcomm_s_compiler_takes_every_node():
    found = readings("qnn", [job_for(block, "int8") for block in BLOCKS])
    assert {block: one for block, one in zip(BLOCKS, found, strict=True) if one.error or one.left_out} == {}


@pytest.mark.peer
def test_qualcomm_s_compiler_takes_a_file_with_integer_ends(tmp_path):
    graphs = [
        stemmed(body=block) for block in (blocks.hard_swish, blocks.shuffled_halves, blocks.average_pool)
    ]
    jobs = [Job(int8_file(tmp_path, graph, NPU, "onnx").read_bytes()) for graph in graphs]
    for reading in readings("qnn", jobs):
        assert not reading.error
        assert {kind for kind, _ in reading.left_out} <= {"QuantizeLinear", "DequantizeLinear"}


@pytest.mark.parametrize("block", BLOCKS)
def test_a_file_for_tensorrt_is_signed_and_symmetric_and_close_to_float(block):
    job = job_for(block, "int8", GPU)
    graph = onnx.load_from_string(job.model).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert {(zero.dtype.name, bool(zero.any())) for zero in zeros} == {("int8", False)}
    assert [node.op_type for node in graph.node if "pixels" in node.input] == ["Cast"]
    np.testing.assert_allclose(in_onnx_runtime(job), in_onnx_runtime(job_for(block, "float32")), atol=0.05)


@pytest.mark.peer
def test_nvidia_s_compiler_builds_an_engine_only_from_a_file_for_it():
    *found, default = readings(
        "tensorrt", [job_for(block, "int8", GPU) for block in BLOCKS] + [job_for(BLOCKS[0], "int8")]
    )
    assert {block: one.error for block, one in zip(BLOCKS, found, strict=True) if one.error} == {}
    assert "UINT8" in default.error
