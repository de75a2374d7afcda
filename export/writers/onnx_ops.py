"""The ONNX nodes for each op that a CNN spends its time in.

An emitter adds the nodes and returns its result's name. It works on real values, which the caller quantizes
again.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from edgeproof.export.writers import onnx_layers as layers
from edgeproof.export.writers import onnx_portable as portable
from edgeproof.export.writers.onnx_layers import Emit, axis_in, by_axis
from edgeproof.export.writers.onnx_values import Form, Values
from edgeproof.graph.graph import FLOAT32, Op

_ARITHMETIC = {"ADD", "SUB", "MUL", "DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM"}
_COMPARISONS = {"EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"}
_COMBINING = (
    _ARITHMETIC | _COMPARISONS | {"CONCATENATION", "GATHER", "LOGICAL_AND", "LOGICAL_OR", "SELECT_V2"}
)
_SEVERAL_INPUTS = _COMBINING | {"BATCH_MATMUL", "POW", "SQUARED_DIFFERENCE"}
_ANY_TYPE = _COMBINING | {"ARG_MAX", "ARG_MIN", "CAST", "LOGICAL_NOT", "TOPK_V2"}
_ANY_TYPE |= {"RESHAPE", "SLICE", "TILE", "TRANSPOSE"}
_GELU_IS_ZERO = -10.0  # from here down, to 1e-22
_LEAST_NORM = 1e-6  # that TFLite divides by


@dataclass(frozen=True)
class Emitter:
    emit: Emit
    layout: Literal["NCHW", "NHWC", "either"] = "either"


def emitter_for(op: Op) -> Emitter | None:
    if op.kind not in _SEVERAL_INPUTS and len(op.variables) != 1:
        return None
    if op.kind == "GATHER" and (len(op.inputs[1].shape) != 1 or (op.options and op.options.batchDims)):
        return None
    if op.kind in ("SLICE", "TILE", "TOPK_V2", "TRANSPOSE") and op.inputs[0].is_constant:
        return None  # so it is a setting that depends on the sample
    is_real = all(tensor.dtype.kind == "f" or tensor.quantization for tensor in (*op.variables, *op.outputs))
    if not (is_real or op.kind in _ANY_TYPE):
        return None
    return _EMITTERS.get(op.kind) if op.variables else None


def _cast(values: Values, op: Op, form: Form) -> str:
    dtype = form.floats if op.output.dtype == FLOAT32 else op.output.dtype
    return values.node("Cast", values.real(op.input, form), to=np_dtype_to_tensor_dtype(dtype))


def _l2_normalization(values: Values, op: Op, form: Form) -> str:
    x = values.real(op.input, form)
    norm = values.node("ReduceL2", x, axes=[-1])
    return values.node("Div", x, values.node("Max", norm, values.constant(_LEAST_NORM, form.floats)))


def _matrix_product(values: Values, op: Op, form: Form) -> str:
    factors = []
    for x, is_transposed in zip(op.inputs, (op.options.adjX, op.options.adjY), strict=True):
        *batches, rows, columns = range(len(x.shape))
        name = values.real(x, form)
        factors.append(
            values.node("Transpose", name, perm=[*batches, columns, rows]) if is_transposed else name
        )
    return values.node("MatMul", *factors)


def _square(values: Values, op: Op, form: Form) -> str:
    x = values.real(op.input, form)
    return values.node("Mul", x, x)


def _tile(values: Values, op: Op, form: Form) -> str:
    return values.node(
        "Tile", values.real(op.input, form), values.constant(by_axis(op.inputs[1].value, form))
    )


def _plain(kind: str, **attributes: Any) -> Emit:
    return lambda values, op, form: values.node(
        kind, *(values.real(x, form) for x in portable.operands(op)), **attributes
    )


def _identity(values: Values, op: Op, form: Form) -> str:
    return values.real(op.input, form)


def _hard_swish(values: Values, op: Op, form: Form) -> str:
    x = values.real(op.input, form)
    return values.node("Mul", x, values.node("HardSigmoid", x, alpha=1 / 6, beta=0.5))


def _gelu(values: Values, op: Op, form: Form) -> str:
    """x * (1 + erf(x / √2)) / 2, or its tanh form, in the order in which ONNX Runtime fuses it."""

    def by(kind: str, name: str, number: float) -> str:
        return values.node(kind, name, values.constant(number, form.floats))

    x = values.real(op.input, form)
    if values.is_int8:  # ONNX Runtime fuses no GELU that reads a DequantizeLinear itself
        x = by("Max", x, _GELU_IS_ZERO)
    # The two are within 0.0005, far less than int8 rounds away, and Qualcomm's NPU has no Erf.
    if op.options.approximate or values.is_int8:
        quadratic = by("Add", values.node("Mul", by("Mul", x, 0.044715), x), 1)
        bend = values.node("Tanh", values.node("Mul", by("Mul", x, np.sqrt(2 / np.pi)), quadratic))
    else:
        bend = values.node("Erf", by("Div", x, np.sqrt(2)))
    return values.node("Mul", by("Mul", x, 0.5), by("Add", bend, 1))


def _rsqrt(values: Values, op: Op, form: Form) -> str:
    return values.node("Reciprocal", values.node("Sqrt", values.real(op.input, form)))


def _squared_difference(values: Values, op: Op, form: Form) -> str:
    difference = _plain("Sub")(values, op, form)
    return values.node("Mul", difference, difference)


def _not_equal(values: Values, op: Op, form: Form) -> str:
    return values.node("Not", _plain("Equal")(values, op, form))


def _floor_mod(values: Values, op: Op, form: Form) -> str:
    """ONNX's Mod has the divisor's sign only on integers."""
    a, b = (values.real(x, form) for x in portable.operands(op))
    if op.output.dtype != FLOAT32:
        return values.node("Mod", a, b)
    rest = values.node("Mod", a, b, fmod=1)
    is_opposed = values.node("Less", values.node("Mul", rest, b), values.constant(0, form.floats))
    return values.node("Where", is_opposed, values.node("Add", rest, b), rest)


def _top_k(values: Values, op: Op, form: Form) -> str:
    """It defines the second output itself."""
    best = values.node("TopK", values.real(op.input, form), values.constant([op.output.channels]))
    values.nodes[-1].output.append(places := values.unique(values.scope))
    indices = op.outputs[1]
    values.define(indices, values.node("Cast", places, to=np_dtype_to_tensor_dtype(indices.dtype)), form)
    return best


def _leaky_relu(values: Values, op: Op, form: Form) -> str:
    return values.node("LeakyRelu", values.real(op.input, form), alpha=op.options.alpha)


def _softmax(values: Values, op: Op, form: Form) -> str:
    x = values.real(op.input, form)
    if op.options.beta != 1:
        x = values.node("Mul", x, values.constant(op.options.beta, form.floats))
    return values.node("Softmax", x, axis=-1)


def _concat(values: Values, op: Op, form: Form) -> str:
    return values.node("Concat", *(values.real(x, form) for x in op.inputs), axis=axis_in(op.axis, form))


def _gather(values: Values, op: Op, form: Form) -> str:
    x, indices = op.inputs
    return values.node(
        "Gather", values.real(x, form), values.stored(indices, Form()), axis=axis_in(op.axis, form)
    )


def _slice(values: Values, op: Op, form: Form) -> str:
    starts, sizes = by_axis(op.inputs[1].value, form), by_axis(op.output.shape, form)
    axes = np.flatnonzero(sizes != by_axis(op.input.shape, form))
    bounds = map(values.constant, (starts[axes], (starts + sizes)[axes], axes))
    return values.node("Slice", values.real(op.input, form), *bounds)


def _reshape(values: Values, op: Op, form: Form) -> str:
    if op.input.size == op.input.channels:  # a vector reads the same in either layout
        form = Form(values.first_form(op.input).channels_first, form.floats)
    return values.node("Reshape", values.real(op.input, form), values.constant(op.output.shape))


def _transpose(values: Values, op: Op, form: Form) -> str:
    return values.node("Transpose", values.real(op.input, form), perm=op.inputs[1].value.tolist())


_EMITTERS = {
    "ABS": Emitter(_plain("Abs")),
    "ADD": Emitter(_plain("Add")),
    "ARG_MAX": Emitter(layers.position_of("ArgMax"), "NHWC"),
    "ARG_MIN": Emitter(layers.position_of("ArgMin"), "NHWC"),
    "AVERAGE_POOL_2D": Emitter(layers.average_pool, "NCHW"),
    "BATCH_MATMUL": Emitter(_matrix_product, "NHWC"),
    "CAST": Emitter(_cast),
    "CONCATENATION": Emitter(_concat),
    "CONV_2D": Emitter(layers.convolution, "NCHW"),
    "DEPTHWISE_CONV_2D": Emitter(layers.convolution, "NCHW"),
    "DEPTH_TO_SPACE": Emitter(layers.blocks("DepthToSpace"), "NCHW"),
    "DEQUANTIZE": Emitter(_identity),
    "DIV": Emitter(_plain("Div")),
    "ELU": Emitter(_plain("Elu")),
    "EQUAL": Emitter(_plain("Equal")),
    "EXP": Emitter(_plain("Exp")),
    "FLOOR_MOD": Emitter(_floor_mod),
    "FULLY_CONNECTED": Emitter(layers.dense, "NHWC"),
    "GATHER": Emitter(_gather),
    "GELU": Emitter(_gelu),
    "GREATER": Emitter(_plain("Greater")),
    "GREATER_EQUAL": Emitter(_plain("GreaterOrEqual")),
    "HARD_SWISH": Emitter(_hard_swish),
    "L2_NORMALIZATION": Emitter(_l2_normalization, "NHWC"),
    "LEAKY_RELU": Emitter(_leaky_relu),
    "LESS": Emitter(_plain("Less")),
    "LESS_EQUAL": Emitter(_plain("LessOrEqual")),
    "LOG": Emitter(_plain("Log")),
    "LOG_SOFTMAX": Emitter(_plain("LogSoftmax", axis=-1), "NHWC"),
    "LOGICAL_AND": Emitter(_plain("And")),
    "LOGICAL_NOT": Emitter(_plain("Not")),
    "LOGICAL_OR": Emitter(_plain("Or")),
    "LOGISTIC": Emitter(portable.sigmoid),
    "MAX_POOL_2D": Emitter(layers.max_pool, "NCHW"),
    "MAXIMUM": Emitter(_plain("Max")),
    "MEAN": Emitter(layers.mean),
    "MINIMUM": Emitter(_plain("Min")),
    "MUL": Emitter(_plain("Mul")),
    "NEG": Emitter(_plain("Neg")),
    "NOT_EQUAL": Emitter(_not_equal),
    "PAD": Emitter(portable.pad),
    "POW": Emitter(_plain("Pow")),
    "PRELU": Emitter(_plain("PRelu"), "NCHW"),  # OpenCV lays the slopes along axis 1, whatever their shape
    "QUANTIZE": Emitter(_identity),
    "REDUCE_MAX": Emitter(layers.reduction("ReduceMax")),
    "REDUCE_MIN": Emitter(layers.reduction("ReduceMin")),
    "RELU": Emitter(_identity),  # the caller applies these three as it does a fused activation
    "RELU6": Emitter(_identity),
    "RELU_N1_TO_1": Emitter(_identity),
    "RESHAPE": Emitter(_reshape, "NHWC"),
    "RESIZE_BILINEAR": Emitter(layers.resize, "NCHW"),
    "RESIZE_NEAREST_NEIGHBOR": Emitter(layers.resize, "NCHW"),
    "RSQRT": Emitter(_rsqrt),
    "SELECT_V2": Emitter(_plain("Where")),
    "SLICE": Emitter(_slice),
    "SOFTMAX": Emitter(_softmax, "NHWC"),
    "SPACE_TO_DEPTH": Emitter(layers.blocks("SpaceToDepth"), "NCHW"),
    "SQRT": Emitter(_plain("Sqrt")),
    "SQUARE": Emitter(_square),
    "SQUARED_DIFFERENCE": Emitter(_squared_difference),
    "SUB": Emitter(portable.difference),
    "SUM": Emitter(layers.reduction("ReduceSum")),
    "TANH": Emitter(_plain("Tanh")),
    "TILE": Emitter(_tile),
    "TOPK_V2": Emitter(_top_k, "NHWC"),
    "TRANSPOSE": Emitter(_transpose, "NHWC"),
    "TRANSPOSE_CONV": Emitter(layers.transposed_convolution, "NCHW"),
}
