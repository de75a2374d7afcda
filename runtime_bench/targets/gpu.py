"""This machine's GPU. Runtimes fall back to the CPU or to software in silence, so each load is checked."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from edgeproof.runtime_bench.machine import Machine
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.placement import OpName, Placement
from edgeproof.runtime_bench.profiling.op_profile import OpTime
from edgeproof.runtime_bench.profiling.probes import smallest_model
from edgeproof.runtime_bench.signature import tflite_op_count
from edgeproof.runtime_bench.targets import refusals
from edgeproof.runtime_bench.targets.base import Case, TargetOptions
from edgeproof.runtime_bench.targets.channel import Channel
from edgeproof.runtime_bench.targets.local import LocalTarget
from edgeproof.spec.manifest import Format
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import log_path


@dataclass(frozen=True)
class _Provider:
    title: str
    name: str
    package: str


# ONNX Runtime's, in order of preference. TensorRT compiles for minutes, so it has to be asked for by name.
PROVIDERS = {
    "cuda": _Provider("CUDA", "CUDAExecutionProvider", "onnxruntime-gpu[cuda,cudnn]"),
    "coreml": _Provider("CoreML", "CoreMLExecutionProvider", "onnxruntime"),
    "directml": _Provider("DirectML", "DmlExecutionProvider", "onnxruntime-directml"),
    "webgpu": _Provider("WebGPU", "WebGpuExecutionProvider", "onnxruntime-ep-webgpu"),
    "tensorrt": _Provider(
        "TensorRT", "TensorrtExecutionProvider", "onnxruntime-gpu[cuda,cudnn] 'tensorrt-cu13<11'"
    ),
}
_CPU = "CPUExecutionProvider"
_NO_ADAPTER = "LiteRT finds no GPU. Install its Vulkan, Metal or Direct3D 12 driver."
_NO_PROVIDER = (
    "ONNX Runtime has no GPU provider. Install onnxruntime-ep-webgpu, or onnxruntime-gpu or "
    "onnxruntime-directml in place of onnxruntime."
)


@dataclass(frozen=True)
class Adapter:
    name: str
    is_software: bool


class GpuTarget(LocalTarget):
    on_cpu = False
    most_workers = 1
    built_for = "gpu"

    def __init__(self, provider: str, options: TargetOptions) -> None:
        if provider and provider not in PROVIDERS:
            raise EdgeproofError(
                f"--target gpu:{provider} is unknown. Use one of gpu:{', gpu:'.join(PROVIDERS)}."
            )
        super().__init__(f"gpu:{provider}" if provider else "gpu", options)
        self._chosen = provider

    @cached_property
    def adapters(self) -> dict[Format, Adapter | str]:
        """For each format, what runs it, or why nothing does. Found by running a small convolution."""
        litert = self._try("tflite", _NO_ADAPTER)
        ort: Adapter | str = _NO_PROVIDER
        if provider := self._provider:
            fix = f"Check the driver, and that this is installed: {provider.package}"
            ort = self._try("onnx", f"ONNX Runtime cannot use {provider.title}. {fix}")
        if isinstance(ort, Adapter) and provider is PROVIDERS["webgpu"] and isinstance(litert, Adapter):
            ort = Adapter(litert.name, litert.is_software or ort.is_software)  # only LiteRT names the adapter
        found: dict[Format, Adapter | str] = {"tflite": litert, "onnx": ort}
        if any(isinstance(one, Adapter) and not one.is_software for one in found.values()):
            for format_, one in found.items():
                if isinstance(one, Adapter) and one.is_software:
                    found[format_] = (
                        f"For .{format_} there is only {one.name}, a software driver. Install the GPU's own."
                    )
        return found

    def machine(self) -> Machine:
        usable = [one for one in self.adapters.values() if isinstance(one, Adapter)]
        if not usable:
            raise EdgeproofError(" ".join(map(str, self.adapters.values())))
        machine = super().machine()
        emulation = "software-rendered" if usable[0].is_software else machine.emulation
        name = " and ".join(dict.fromkeys(one.name for one in usable))
        return machine.model_copy(update={"accelerator": name, "emulation": emulation})

    def refusal(self, model: Model) -> str | None:
        adapter = self.adapters[model.artifact.format]
        if isinstance(adapter, str):
            return adapter
        return refusals.by_tensorrt(model.artifact) if self._chosen == "tensorrt" else None

    def engine(self, model: Model) -> dict[str, Any]:
        if model.artifact.format == "tflite":
            names = {
                "inputs": [tensor.name for tensor in model.inputs],
                "outputs": [tensor.name for tensor in model.outputs],
            }
            return {"kind": "litert-gpu", "half": model.allows_float16, "names": names}
        if not (provider := self._provider):
            raise EdgeproofError(_NO_PROVIDER)
        settings: dict[str, dict[str, object]] = {provider.name: {}}
        if provider is PROVIDERS["tensorrt"]:
            is_int8 = bool(model.artifact.card and model.artifact.card.precision == "int8")
            precisions: dict[str, object] = {
                "trt_fp16_enable": model.allows_float16,
                "trt_int8_enable": is_int8,
            }
            settings = {provider.name: precisions, PROVIDERS["cuda"].name: {}}
        elif provider is PROVIDERS["coreml"]:
            settings = {provider.name: {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"}}
        return {"kind": "onnxruntime", "providers": settings}

    def finish_loading(self, worker: Channel, model: Model) -> dict[str, Any]:
        loaded = worker.receive()
        loaded["log"] = worker.news()
        if model.artifact.format == "tflite":
            loaded["placement"] = _litert_placement(model, loaded["whole"], loaded["log"])
        else:
            loaded["placement"] = _ort_placement(loaded["nodes"], self._provider)
        if not loaded["placement"].delegated:
            raise worker.failure(f"all of it would run on the CPU. Use --target cpu, or see {log_path()}.")
        return loaded

    def placement(self, worker: Channel, model: Model, loaded: dict[str, Any] | None = None) -> Placement:
        placement: Placement = (loaded or self.load(worker, Case(model)))["placement"]
        return placement

    def trace(self, case: Case) -> list[OpTime] | None:
        raise EdgeproofError(
            "A desktop GPU runs ops out of step with the CPU's clock. Profile on --target cpu."
        )

    @cached_property
    def _provider(self) -> _Provider | None:
        if self._chosen:
            return PROVIDERS[self._chosen]
        with self.start() as worker:  # where ONNX Runtime's telemetry is off
            installed = set(worker.ask("Looking for a GPU", "providers")["names"])
        if find_spec("onnxruntime_ep_webgpu"):
            installed.add(PROVIDERS["webgpu"].name)
        return next((provider for provider in PROVIDERS.values() if provider.name in installed), None)

    def _try(self, format_: Format, otherwise: str) -> Adapter | str:
        with smallest_model(format_) as model, self.start() as worker:
            try:
                loaded = self.load(worker, Case(model))
            except EdgeproofError:
                return otherwise
        if format_ == "onnx":
            return Adapter(_nvidia_name() or loaded["placement"].engine, loaded.get("software", False))
        if not (found := re.search(r"Selected adapter: (.+?), arch=.*adapterType=(.+)", loaded["log"])):
            return (
                "LiteRT does not say which adapter it uses, so it may be a software one. Upgrade edgeproof."
            )
        return Adapter(found[1], is_software="GPU" not in found[2])


def _litert_placement(model: Model, whole: bool, log: str) -> Placement:
    if whole:
        ops = tflite_op_count(model.artifact)
        return Placement(engine="WebGPU", ops=ops, delegated=ops, partitions=1)
    counts = re.search(r"(\d+) operations will run on the GPU, and the remaining (\d+)", log)
    on_gpu, on_cpu = map(int, counts.groups()) if counts else (0, tflite_op_count(model.artifact))
    refused = log.rpartition("not supported by GPU delegate:")[2].partition("operations will run")[0]
    outside = tuple(OpName(kind=kind) for kind in re.findall(r"^([A-Z][A-Z\d_]+): ", refused, re.MULTILINE))
    return Placement(engine="WebGPU", ops=on_gpu + on_cpu, delegated=on_gpu, outside=outside)


def _ort_placement(nodes: list[list[str]], provider: _Provider | None) -> Placement:
    assert provider
    outside = tuple(OpName(kind=kind, name=name) for where, kind, name in nodes if where == _CPU)
    return Placement(
        engine=provider.title, ops=len(nodes), delegated=len(nodes) - len(outside), outside=outside
    )


def _nvidia_name() -> str:
    if not (program := shutil.which("nvidia-smi")):
        return ""
    query = [program, "--query-gpu=name", "--format=csv,noheader", "--id=0"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.strip() if answer.returncode == 0 else ""
