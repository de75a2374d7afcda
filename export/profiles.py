"""What a kind of device takes."""

from dataclasses import dataclass, replace

from edgeproof.spec.manifest import Device


@dataclass(frozen=True)
class Profile:
    name: str
    allows_float_ops: bool  # in an int8 file: ops without an int8 kernel, and layers that rounding harms
    runs_int8_on_cpu: bool  # so that it gains from rewrites that add work or float ops for a CPU's kernels
    on_gpu: bool = False  # a .tflite keeps to what LiteRT's delegate takes, an .onnx to TensorRT's
    integer_ends: bool = False  # of an int8 file, in place of uint8 pixels in and float32 out
    saves_memory: bool = False  # by the order of an int8 .tflite's ops
    writes_c: bool = False  # the int8 .tflite as an array too, with all that it takes to run it
    skips: frozenset[str] = frozenset()  # these two name rewrites, and hold for int8 files
    adds: frozenset[str] = frozenset()


CPU = Profile("cpu", allows_float_ops=True, runs_int8_on_cpu=True)
GPU = Profile("gpu", allows_float_ops=True, runs_int8_on_cpu=False, on_gpu=True)
NPU = Profile(
    "npu",
    allows_float_ops=False,
    runs_int8_on_cpu=False,
    integer_ends=True,
    saves_memory=True,
    # It has kernels of its own for what these open up or copy for XNNPACK's sake.
    skips=frozenset(
        {
            "average_pool_as_depthwise",
            "depthwise_in_strips",
            "frame_pixels",
            "pad_whole_rows",
            "relu_as_requantize",
        }
    ),
    adds=frozenset(
        {
            "centre_four_columns",
            "centre_on_grey",
            "gated_map_in_strips",
            "pad_before_long_stride",
            "unframe_pixels",
        }
    ),
)
MCU = replace(NPU, name="mcu", writes_c=True)
ALL_INT8 = replace(NPU, name="all-int8", integer_ends=False, adds=NPU.adds | {"convert_pixels_in_rows"})

PROFILES: dict[Device, Profile] = {"cpu": CPU, "gpu": GPU, "npu": NPU, "mcu": MCU}


def profile_for(device: Device, all_int8: bool = False) -> Profile:
    """What `--for` and `--all-int8` ask for together."""
    if not all_int8:
        return PROFILES[device]
    return ALL_INT8 if device == "cpu" else replace(PROFILES[device], allows_float_ops=False)
