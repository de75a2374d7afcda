"""What a kind of device takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from edgeproof.export.rewrites import recipes
from edgeproof.export.rewrites.stages import Files, Stages
from edgeproof.spec.manifest import Device


@dataclass(frozen=True)
class Profile:
    name: str
    recipes: Mapping[Files, Stages] = field(hash=False, repr=False)
    as_written: Mapping[Files, Stages] = field(hash=False, repr=False)  # for files to compare ours with
    allows_float_ops: bool  # in an int8 file: ops without an int8 kernel, and layers that rounding harms
    runs_int8_on_cpu: bool  # so that the quantizer fits gates to XNNPACK's lookup tables
    on_gpu: bool = False  # a .tflite keeps to what LiteRT's delegate takes, an .onnx to TensorRT's
    integer_ends: bool = False  # of an int8 file, in place of uint8 pixels in and float32 out
    saves_memory: bool = False  # by the order of an int8 .tflite's ops
    for_micro: bool = False  # the int8 .tflite is fitted to TFLite Micro's arena, and comes as C++ too


CPU = Profile(
    "cpu",
    recipes={
        Files.TFLITE_FLOAT: recipes.CPU_TFLITE_FLOAT,
        Files.TFLITE_HALF: recipes.CPU_TFLITE_HALF,
        Files.TFLITE_INT8: recipes.CPU_TFLITE_INT8,
        Files.ONNX_FLOAT: recipes.CPU_ONNX_FLOAT,
        Files.ONNX_INT8: recipes.CPU_ONNX_INT8,
    },
    as_written={
        **dict.fromkeys(Files.FLOAT, recipes.PLAIN_FLOAT),
        Files.TFLITE_INT8: recipes.PLAIN_CPU_TFLITE_INT8,
        Files.ONNX_INT8: recipes.PLAIN_CPU_ONNX_INT8,
    },
    allows_float_ops=True,
    runs_int8_on_cpu=True,
)
GPU = Profile(
    "gpu",
    recipes={
        Files.TFLITE_FLOAT: recipes.GPU_TFLITE_FLOAT,
        Files.TFLITE_HALF: recipes.GPU_TFLITE_FLOAT,  # what a CPU's half file adds is for XNNPACK alone
        Files.TFLITE_INT8: recipes.GPU_TFLITE_INT8,
        Files.ONNX_FLOAT: recipes.GPU_ONNX_FLOAT,
        Files.ONNX_INT8: recipes.GPU_ONNX_INT8,
    },
    as_written={
        Files.TFLITE_FLOAT: recipes.PLAIN_GPU_TFLITE_FLOAT,
        Files.TFLITE_HALF: recipes.PLAIN_GPU_TFLITE_FLOAT,
        Files.TFLITE_INT8: recipes.PLAIN_GPU_TFLITE_INT8,
        Files.ONNX_FLOAT: recipes.PLAIN_FLOAT,
        Files.ONNX_INT8: recipes.PLAIN_INT8,
    },
    allows_float_ops=True,
    runs_int8_on_cpu=False,
    on_gpu=True,
)
NPU = Profile(
    "npu",
    recipes={
        **CPU.recipes,  # where its float files run
        Files.TFLITE_INT8: recipes.NPU_TFLITE_INT8,
        Files.ONNX_INT8: recipes.NPU_ONNX_INT8,
    },
    as_written={**CPU.as_written, **dict.fromkeys(Files.INT8, recipes.PLAIN_INT8)},
    allows_float_ops=False,
    runs_int8_on_cpu=False,
    integer_ends=True,
    saves_memory=True,
)
MCU = replace(
    NPU,
    name="mcu",
    recipes={
        **NPU.recipes,
        Files.TFLITE_INT8: recipes.MCU_TFLITE_INT8,
        Files.ONNX_INT8: recipes.MCU_ONNX_INT8,
    },
    for_micro=True,
)
ALL_INT8 = replace(
    NPU,
    name="all-int8",
    recipes={**NPU.recipes, Files.TFLITE_INT8: recipes.ALL_INT8_TFLITE},
    integer_ends=False,
)

PROFILES: dict[Device, Profile] = {"cpu": CPU, "gpu": GPU, "npu": NPU, "mcu": MCU}


def profile_for(device: Device, all_int8: bool = False) -> Profile:
    """What `--for` and `--all-int8` ask for together."""
    if not all_int8:
        return PROFILES[device]
    return ALL_INT8 if device == "cpu" else replace(PROFILES[device], allows_float_ops=False)
