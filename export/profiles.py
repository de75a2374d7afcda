"""What a kind of device takes."""

from dataclasses import dataclass, replace

from edgeproof.spec.manifest import Device


@dataclass(frozen=True)
class Profile:
    name: str
    allows_float_ops: bool  # in an int8 file: ops without an int8 kernel, and layers that rounding harms
    runs_int8_on_cpu: bool  # so that it gains from rewrites that add work or float ops for a CPU's kernels
    on_gpu: bool = False  # a .tflite keeps to what LiteRT's delegate takes, an .onnx to TensorRT's


CPU = Profile("cpu", allows_float_ops=True, runs_int8_on_cpu=True)
GPU = Profile("gpu", allows_float_ops=True, runs_int8_on_cpu=False, on_gpu=True)
NPU = Profile("npu", allows_float_ops=False, runs_int8_on_cpu=False)
MCU = Profile("mcu", allows_float_ops=False, runs_int8_on_cpu=False)
ALL_INT8 = Profile("all-int8", allows_float_ops=False, runs_int8_on_cpu=False)

PROFILES: dict[Device, Profile] = {"cpu": CPU, "gpu": GPU, "npu": NPU, "mcu": MCU}


def profile_for(device: Device, all_int8: bool = False) -> Profile:
    """What `--for` and `--all-int8` ask for together."""
    if not all_int8:
        return PROFILES[device]
    return ALL_INT8 if device == "cpu" else replace(PROFILES[device], allows_float_ops=False)
