"""A file that an accelerator cannot take is refused, and one built as the refusal says is not."""

from pathlib import Path

import pytest

from edgeproof.export.profiles import CPU, GPU
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.targets import TargetOptions, open_target
from edgeproof.runtime_bench.targets.gpu import Adapter, GpuTarget
from tests import blocks, graphs
from tests.integer_files import compiler_of
from tests.runtime_bench import tiny


def built(folder, profile, format_, precision):
    graph = graphs.classifier(
        [lambda net, x: net.layer(net.layer(x, 48), 48, groups=3), blocks.residual], seed=0
    )
    (folder := folder / profile.name).mkdir(exist_ok=True)
    return Model.open(compiler_of(graph, profile).write(folder, format_, precision).path)


def phone_with(accelerator):
    return open_target("adb", TargetOptions(accelerator=accelerator, onnx_binary=Path(__file__)))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_nnapi_takes_no_groups(tmp_path, precision):
    with phone_with("nnapi") as phone:
        assert "--for gpu" in phone.refusal(built(tmp_path, CPU, "tflite", precision))
        assert phone.refusal(built(tmp_path, GPU, "tflite", precision)) is None


@pytest.mark.parametrize("accelerator", ["nnapi", "npu"])
def test_an_npu_takes_no_op_on_bare_bytes(tmp_path, accelerator):
    old = tiny.write_onnx(tmp_path / "old.onnx", tiny.card("int8"), "int8")
    with phone_with(accelerator) as phone:
        assert "--for npu" in phone.refusal(Model.open(old))
        assert phone.refusal(built(tmp_path, CPU, "onnx", "int8")) is None


def test_tensorrt_takes_only_symmetric_int8(tmp_path, monkeypatch):
    monkeypatch.setattr(GpuTarget, "_try", lambda *_: Adapter("NVIDIA", is_software=False))
    with open_target("gpu:tensorrt") as gpu:
        assert "--for gpu" in gpu.refusal(built(tmp_path, CPU, "onnx", "int8"))
        assert gpu.refusal(built(tmp_path, GPU, "onnx", "int8")) is None
        assert gpu.refusal(built(tmp_path, CPU, "onnx", "float32")) is None
