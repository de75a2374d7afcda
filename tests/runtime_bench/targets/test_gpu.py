import sys

import numpy as np
import pytest

from edgeproof.export.compiler import Compiler
from edgeproof.export.profiles import GPU
from edgeproof.quantize.settings import PLAIN
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.running import outputs, placements
from edgeproof.runtime_bench.targets import Case, open_target
from edgeproof.runtime_bench.targets.gpu import Adapter, GpuTarget
from edgeproof.runtime_bench.worker import OnnxRuntime
from edgeproof.support.errors import EdgeproofError
from tests import blocks, graphs
from tests.runtime_bench import tiny


@pytest.mark.peer
def test_outputs_match_the_cpus(software_gpu, cpu, tiny_files, tmp_path):
    half = tiny.write_onnx(tmp_path / "half.onnx", tiny.card("float16"), "float16")
    files = [tiny_files["float32.tflite"], tiny_files["float32.onnx"], tiny_files["int8.tflite"], half]
    with open_target("gpu") as gpu:
        there = np.array(list(outputs(gpu, files, zip(tiny.pictures()))))
    here = np.array(list(outputs(cpu, files, zip(tiny.pictures()))))
    np.testing.assert_allclose(there[:, :2], here[:, :2], atol=1e-5)
    np.testing.assert_allclose(there[:, 2:], here[:, 2:], atol=1e-2)


@pytest.mark.peer
def test_several_inputs_and_outputs_keep_their_order(software_gpu, tmp_path):
    with open_target("gpu") as gpu:
        tiny.check_pair(gpu, *(tiny.write_pair(tmp_path / name) for name in ("pair.tflite", "pair.onnx")))


@pytest.mark.peer
def test_a_software_driver_is_marked_and_gets_no_latency(software_gpu, run_cli, tiny_files, tmp_path):
    files = tiny_files["float32.tflite"], tiny_files["float32.onnx"]
    status, out, err = run_cli("bench", *files, "--target", "gpu", "--json", tmp_path / "r.json")
    assert status == 0, err
    (run,) = Results.read(tmp_path / "r.json").runs
    assert run.machine.emulation == "software-rendered"
    assert "llvmpipe" in run.machine.accelerator
    for found in run.measurements:
        assert (found.latency, found.placement.engine, found.placement.share) == (None, "WebGPU", 1)
        assert found.rounds[0].ms
        assert not found.rounds[0].cpu_ms
    assert "software-rendered" in out
    assert "p50" not in out


@pytest.mark.peer
def test_ops_that_fall_to_the_cpu_are_named(software_gpu, tiny_files, tmp_path):
    odd = tiny.write_tflite(tmp_path / "odd.tflite", tiny.float_graph(cpu_only_op=True))
    with open_target("gpu") as gpu:
        litert, ort, whole = placements(gpu, [odd, tiny_files["int8.onnx"], tiny_files["float32.tflite"]])
    assert [op.kind for op in litert.outside] == ["MATRIX_SET_DIAG"]
    assert "QuantizeLinear" in [op.kind for op in ort.outside]
    assert (litert.fell_back, ort.fell_back, whole.fell_back) == (True, True, False)
    assert "PARTLY ON CPU" in str(litert)


@pytest.mark.peer
def test_no_adapter_is_an_error(software_gpu, run_cli, tiny_files, monkeypatch, tmp_path):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "no-driver.json"))
    status, out, err = run_cli(
        "bench", tiny_files["float32.tflite"], tiny_files["float32.onnx"], "--target", "gpu"
    )
    assert (status, out) == (2, "")
    assert "finds no GPU" in err


@pytest.mark.peer
def test_webgpu_takes_the_whole_of_a_file_for_gpus(software_gpu, cpu, tmp_path):
    stack = [blocks.shuffled_groups, blocks.transposed, blocks.unit_length, blocks.sequence]
    graph = graphs.classifier(stack, seed=0)
    path = Compiler(graph, graphs.card_for(graph), None, PLAIN, GPU).write(tmp_path, "tflite", "float32").path
    samples = list(zip(graphs.images_for(graph, 2)))
    with open_target("gpu") as gpu:
        assert [one.share for one in placements(gpu, [path])] == [1]
        there = list(outputs(gpu, [path], samples))
    np.testing.assert_allclose(there, list(outputs(cpu, [path], samples)), atol=1e-4)


def test_tensorrt_is_loaded_before_the_session_that_needs_it(tmp_path, monkeypatch, tiny_files):
    (tmp_path / "tensorrt.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    model = Model.open(tiny_files["int8.onnx"])
    with open_target("gpu:tensorrt") as gpu, pytest.warns(UserWarning, match="not in available provider"):
        providers = gpu.engine(model)["providers"]
        OnnxRuntime(str(model.artifact.path), 1, model.example(), trace=False, providers=providers)
    assert sys.modules.pop("tensorrt").__file__ == str(tmp_path / "tensorrt.py")
    assert providers["TensorrtExecutionProvider"]["trt_int8_enable"]


def test_a_provider_that_silently_runs_on_the_cpu_is_an_error(tiny_files):
    with (
        open_target("gpu:directml") as gpu,
        pytest.raises(EdgeproofError, match="all of it would run on the CPU"),
    ):
        gpu.survey(Case(Model.open(tiny_files["float32.onnx"])))


def test_software_is_refused_beside_a_real_gpu(tiny_files, monkeypatch):
    found = {"tflite": Adapter("llvmpipe", is_software=True), "onnx": Adapter("NVIDIA", is_software=False)}
    monkeypatch.setattr(GpuTarget, "_try", lambda _, format_, __: found[format_])
    with open_target("gpu:cuda") as gpu:
        assert (gpu.machine().accelerator, gpu.machine().emulation) == ("NVIDIA", None)
        assert "software driver" in gpu.refusal(Model.open(tiny_files["float32.tflite"]))
        assert gpu.refusal(Model.open(tiny_files["float32.onnx"])) is None
