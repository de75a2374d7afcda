"""The version that a .tflite must declare for each op, and the oldest runtime that has them all."""

from collections.abc import Iterable

import numpy as np

from edgeproof.graph.graph import RESIZES, Op, Tensor

UNKNOWN = "unknown"

# Most ops gained int8 in their version 2.
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4}
_INT8_VERSIONS |= dict.fromkeys(
    ["ELU", "HARD_SWISH", "LEAKY_RELU", "PRELU", "QUANTIZE", "RELU_N1_TO_1", "RESHAPE", "SQUEEZE"], 1
)
_OF_MANY_AXES = {"PAD": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}  # the versions that take five

# The ops of TFLite 2.3, the oldest runtime that is told apart, by the highest version that it has of each.
_IN_2_3 = {
    1: """ABS ADD_N CAST CEIL COS DENSIFY DEPTH_TO_SPACE ELU EXP EXPAND_DIMS FLOOR FLOOR_MOD HARD_SWISH
        L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR NEG ONE_HOT POW PRELU
        REDUCE_ANY REDUCE_PROD RELU_N1_TO_1 RESHAPE ROUND RSQRT SELECT_V2 SIN SQRT SQUARE SQUARED_DIFFERENCE
        SQUEEZE""",
    2: """ADD ARG_MAX ARG_MIN BATCH_MATMUL DIV FLOOR_DIV GATHER_ND GREATER GREATER_EQUAL L2_NORMALIZATION
        LEAKY_RELU LESS LESS_EQUAL LOG_SOFTMAX MEAN MIRROR_PAD PAD PADV2 QUANTIZE REDUCE_MAX REDUCE_MIN RELU
        RELU6 REVERSE_V2 SELECT SPACE_TO_DEPTH SPLIT_V SUM TILE TOPK_V2""",
    3: """AVERAGE_POOL_2D BATCH_TO_SPACE_ND CONCATENATION EQUAL GATHER LOGISTIC MAX_POOL_2D NOT_EQUAL PACK
        RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPACE_TO_BATCH_ND SUB TANH TRANSPOSE_CONV""",
    4: "CONV_2D DEQUANTIZE MAXIMUM MINIMUM MUL SPLIT STRIDED_SLICE TRANSPOSE UNPACK",
    6: "DEPTHWISE_CONV_2D",
    9: "FULLY_CONNECTED",
}
# For an op and its version, the n of the first TFLite 2.n that runs it.
_SINCE = {
    (kind, version): 3
    for highest, kinds in _IN_2_3.items()
    for kind in kinds.split()
    for version in range(1, highest + 1)
} | {
    ("ATAN2", 1): 10,
    ("BROADCAST_TO", 2): 5,
    ("CONV_2D", 5): 4,
    ("CONV_2D", 6): 9,
    ("CONV_3D", 1): 5,
    ("CUMSUM", 1): 4,
    ("DEPTH_TO_SPACE", 2): 5,
    ("DYNAMIC_UPDATE_SLICE", 1): 9,
    ("FULLY_CONNECTED", 12): 17,
    ("GELU", 1): 9,
    ("PAD", 4): 6,
    ("RELU_0_TO_1", 1): 10,
    ("SIGN", 1): 11,
    ("SLICE", 5): 5,
    ("STRIDED_SLICE", 6): 6,
    ("TRANSPOSE", 6): 12,
    ("TRANSPOSE_CONV", 4): 13,
}
# No version tells an int8 dense layer with a scale for each output from one without. TFLite 2.9 and older
# load it, the stock converter's too, and compute zeros.
_PER_CHANNEL_DENSE_SINCE = 10

# Releases before these have the ops of such a file, by their versions, and yet are not to be trusted with it.
_SOUND_SINCE = {
    ("tflite", "int8"): (2, 7),  # a biased MEAN doubles MobileNetV3's KL in 2.5, and 2.3 has no int8 ELU
    ("onnx", "int8"): (1, 9),  # 1.8 computes grouped convolutions wrong
    ("onnx", "float16"): (1, 15),  # 1.14 crashes on loading it
}
# LiteRT goes on counting 2.n inside, but its packages began again at 1.0, which has all the ops above.
_LAST_TFLITE = (2, 16)


def version_of(op: Op) -> int:
    """`op.version` is what the converter declared for the float op."""
    dtype = op.inputs[0].dtype
    if op.kind == "CONV_2D" and op.groups > 1:
        return 6
    if op.kind == "CONV_2D" and op.is_dynamic:
        return 5
    if op.kind == "TRANSPOSE_CONV":
        return 3 if op.activation == "NONE" else 4  # 3 brought the bias
    if op.kind in RESIZES and op.options.halfPixelCenters:
        return 3
    if op.kind in _OF_MANY_AXES and (rank := len(op.inputs[0].shape)) > 4:
        return max(op.version, 6 if op.kind == "TRANSPOSE" and rank > 5 else _OF_MANY_AXES[op.kind])
    if dtype == np.int8:
        return max(op.version, _INT8_VERSIONS.get(op.kind, 2))
    if op.kind == "DEQUANTIZE" and dtype == np.float16:
        return 3
    if op.kind == "DEPTHWISE_CONV_2D" and op.window.dilation != (1, 1):
        return 2
    return op.version


def oldest_runtime(ops: Iterable[Op]) -> str:
    """In the numbering of a .tflite's `min_runtime_version`."""
    minors = {_since(op) for op in ops}
    return UNKNOWN if None in minors else f"2.{max(filter(None, minors), default=3)}.0"


def oldest_release(format_: str, precision: str, runtime: str) -> str:
    """What to install, by its number on Maven and PyPI, for a file whose ops need `runtime`."""
    if runtime == UNKNOWN:
        return UNKNOWN
    by_ops = tuple(map(int, runtime.split(".")[:2]))
    major, minor = release = max(by_ops, _SOUND_SINCE.get((format_, precision), by_ops))
    if format_ == "onnx":
        return f"ONNX Runtime {major}.{minor}"
    return f"TFLite {major}.{minor}" if release <= _LAST_TFLITE else "LiteRT 1.0"


def _since(op: Op) -> int | None:
    since = _SINCE.get((op.kind, version_of(op)))
    is_per_channel_dense = op.kind == "FULLY_CONNECTED" and _has_many_scales(op.inputs[1])
    return max(since, _PER_CHANNEL_DENSE_SINCE) if since and is_per_channel_dense else since


def _has_many_scales(weights: Tensor) -> bool:
    return weights.quantization is not None and len(weights.quantization.scale) > 1
