"""What LiteRT's GPU delegate takes, as its sources say (commit f674577, under tflite/delegates/gpu).

One parser, common/model_builder.cc, feeds both back ends. OpenCL runs whatever that accepts. OpenGL, which a
phone without OpenCL falls back to, needs a shader in gl/kernels for each op and shape, or the load fails.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from ai_edge_litert.schema_py_generated import MirrorPadMode

from edgeproof.graph.flatbuffer import stored_ops
from edgeproof.graph.graph import RESIZES, WEIGHTED, Graph, Op, Tensor
from edgeproof.graph.op_versions import version_of
from edgeproof.support.arrays import Shape

UNARY = frozenset("ABS COS ELU EXP FLOOR GELU LOG LOGISTIC NEG RSQRT SIN SQRT SQUARE TANH".split())  # noqa: SIM905
BINARY = frozenset("ADD DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL POW SQUARED_DIFFERENCE SUB".split())  # noqa: SIM905
RELUS = frozenset({"LEAKY_RELU", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"})
PADS = frozenset({"MIRROR_PAD", "PAD", "PADV2"})

_ANY = 99
# The highest version that the parser takes of each op, first of those that OpenGL has a shader for.
_WITH_SHADER = {
    **dict.fromkeys(UNARY | BINARY | RELUS | PADS, 2),
    **dict.fromkeys(["AVERAGE_POOL_2D", "CONCATENATION", "MAX_POOL_2D", "QUANTIZE", "SLICE", "SOFTMAX"], 2),
    **dict.fromkeys(["DEPTH_TO_SPACE", "HARD_SWISH", "MEAN", "PACK", "TILE"], _ANY),
    **dict.fromkeys(["DEQUANTIZE", "MUL", "TRANSPOSE_CONV", *RESIZES], 3),
    **{"CONV_2D": 6, "DEPTHWISE_CONV_2D": 6, "FULLY_CONNECTED": 9, "PRELU": 1, "RESHAPE": 1},
    **{"SPACE_TO_DEPTH": 2, "STRIDED_SLICE": 4},
}
_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "LOGICAL_AND", "NOT_EQUAL")
_WITHOUT_SHADER = {
    **dict.fromkeys(["BATCH_MATMUL", "CAST", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"], _ANY),
    **dict.fromkeys(["SPLIT", "SPLIT_V", "UNPACK"], _ANY),
    **dict.fromkeys(["CUMSUM", "GATHER", "ONE_HOT", "SELECT", "SELECT_V2"], 1),
    **dict.fromkeys([*_COMPARISONS, "SIGN"], 2),
    "TRANSPOSE": 4,
}
_NUMBERS = {"float32", "float16", "int8", "uint8"}
_OTHER_TYPES_TOO = {"CAST", "GATHER", "ONE_HOT", "SELECT", "SELECT_V2", *_COMPARISONS}


@dataclass(frozen=True)
class Obstacle:
    op: Op
    stops: Literal["OpenCL and OpenGL", "OpenGL"]
    reason: str

    def __str__(self) -> str:
        return f"{self.op.kind} at {self.op.output.name} stops LiteRT on {self.stops}: {self.reason}"


def obstacles(graph: Graph) -> Iterator[Obstacle]:
    """For a graph as it was read, or as it will be written."""
    for op in _with_weights_unpacked(stored_ops(graph)):
        if reason := _unparsed(op):
            yield Obstacle(op, "OpenCL and OpenGL", reason)
        elif reason := _without_shader(op):
            yield Obstacle(op, "OpenGL", reason)


def bhwc(shape: Shape) -> Shape:
    """How the delegate sees a tensor of rank 1 to 4: its first axis is the batch, whatever it holds."""
    return (*shape[:1], *(1,) * (4 - len(shape)), *shape[1:])


def is_one_sample(tensor: Tensor) -> bool:
    return 1 <= len(tensor.shape) <= 4 and tensor.shape[0] == 1


def broadcasts(op: Op) -> bool:
    """Whether the shader of this binary op can pair its operands' values."""
    whole = bhwc(op.output.shape)
    if len(op.variables) == 1:
        [fixed] = (x for x in op.inputs if x.is_constant)
        is_vector = fixed.size == 1 or (fixed.size == fixed.channels == op.output.channels)
        is_map = len(fixed.shape) == len(op.output.shape) >= 3  # the parser misreads one of another rank
        fits_add = op.kind == "ADD" and is_map
        fits_mul = op.kind == "MUL" and is_map and bhwc(fixed.shape)[:3] == whole[:3]
        return op.input.shape == op.output.shape and (is_vector or fits_add or fits_mul)
    if op.inputs[0] is op.inputs[1]:
        return op.kind in ("ADD", "MUL")
    if any(len(x.shape) != len(op.output.shape) and x.size != x.channels for x in op.inputs):
        return False
    first, second = (bhwc(x.shape) for x in op.inputs)
    if op.kind in ("ADD", "MUL") and first[3] == second[3] and second == whole:
        first, second = second, first  # as the parser does
    return first == whole and (op.kind == "MUL" or second in (whole, (1, 1, 1, whole[3])))


def is_plain_dense(op: Op) -> bool:
    """Whether it takes each pixel's channels for its inputs, and leaves the pixels where they are."""
    x, y = op.inputs[0], op.output
    return x.channels == op.inputs[1].channels and bhwc(x.shape)[:3] == bhwc(y.shape)[:3]


def fits_prelu(op: Op) -> bool:
    slopes, x = op.inputs[1], op.inputs[0]
    return slopes.size == slopes.channels == x.channels or slopes.shape[-3:] == bhwc(x.shape)[1:]


def _with_weights_unpacked(ops: list[Op]) -> Iterator[Op]:
    """The delegate widens float16 and sparse weights as it loads them."""
    unpacked: dict[Tensor, Tensor] = {}
    for op in ops:
        op = replace(op, inputs=tuple(unpacked.get(x, x) for x in op.inputs))
        if op.kind in ("DEQUANTIZE", "DENSIFY") and not op.variables:
            unpacked[op.output] = replace(op.output, data=op.inputs[0].data)
        else:
            yield op


def _unparsed(op: Op) -> str | None:
    tensors, rank = (*op.variables, *op.outputs), len(op.inputs[0].shape)
    highest = _WITH_SHADER.get(op.kind) or _WITHOUT_SHADER.get(op.kind)
    if not highest:
        return "it has no such op"
    if version_of(op) > highest:
        return f"it takes this op up to version {highest}, and this is {version_of(op)}"
    if not all(1 <= len(x.shape) <= 4 for x in tensors):
        return "it takes tensors of rank 1 to 4"
    if op.kind not in _OTHER_TYPES_TOO and not {x.dtype.name for x in tensors} <= _NUMBERS:
        return "it computes only in floats"
    if op.kind in {"SLICE", "STRIDED_SLICE", *PADS} and (rank < 3 or len(op.variables) > 1):
        return "it takes this op at rank 3 or 4, with constant bounds"
    if op.kind == "STRIDED_SLICE" and (len(op.output.shape) != rank or op.options.ellipsisMask):
        return "it cannot add, drop or skip an axis in a slice"
    if op.kind == "MIRROR_PAD" and op.options.mode != MirrorPadMode.REFLECT:
        return "it mirrors only without repeating the edge"
    if op.kind == "SOFTMAX" and op.options.beta != 1:
        return "it takes no beta but 1"
    if op.kind == "FULLY_CONNECTED" and not is_plain_dense(op):
        return "it does not flatten the input"
    if op.kind == "PRELU" and not (op.inputs[1].is_constant and fits_prelu(op)):
        return "it needs a constant slope for each channel, or for each value"
    return None


def _without_shader(op: Op) -> str | None:
    x = op.inputs[0]
    if op.kind not in _WITH_SHADER:
        return "it has no shader for this op"
    if not all(map(is_one_sample, (*op.variables, *op.outputs))):
        return "every tensor's first axis must be 1"
    if op.kind in ("CONCATENATION", "PACK") and op.variables != op.inputs:
        return "it has no shader for a constant"
    if op.kind in WEIGHTED and not op.has_weights:
        return "the weights must be constant"
    if op.kind == "CONV_2D" and op.groups > 1 and not op.groups == x.channels == op.output.channels:
        return "it has no shader for groups"
    if op.kind in BINARY and not broadcasts(op):
        return f"it cannot broadcast {' with '.join(str(list(one.shape)) for one in op.inputs)}"
    if op.kind == "MEAN" and not op.is_spatial_mean:
        return "it averages only over height and width"
    if op.kind in PADS and (len(x.shape) != 4 or (op.kind == "PADV2" and np.any(op.inputs[2].value))):
        return "it pads only maps of rank 4, and only with zeros or their mirror image"
    if op.kind in RESIZES and np.any(np.less(op.output.shape, x.shape)):
        return "it cannot resize downwards"
    return None
