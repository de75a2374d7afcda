"""The emitters of the ops whose plain form some runtime gets wrong, or runs slowly."""

from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from edgeproof.export.writers.onnx_layers import by_axis
from edgeproof.export.writers.onnx_values import Form, Values
from edgeproof.graph.graph import Op, Tensor


def operands(op: Op) -> list[Tensor]:
    """With each constant at the output's rank, or OpenCV 4 would broadcast a vector along the wrong axis."""
    rank = len(op.output.shape)

    def raised(x: Tensor) -> Tensor:
        shape = (1,) * (rank - len(x.shape)) + x.shape
        return replace(x, shape=shape, data=x.value.reshape(shape))

    return [raised(x) if x.is_constant and x.size > 1 else x for x in op.inputs]


def pad(values: Values, op: Op, form: Form) -> str:
    """ONNX Runtime runs a Pad between DequantizeLinear and QuantizeLinear in float, but not a Concat."""
    x, pads = values.real(op.input, form), by_axis(op.inputs[1].value, form)
    if not _is_uint8(values, op.input):
        return values.node("Pad", x, values.constant(pads.T.ravel()))

    def zeros(axis: int, thickness: int) -> list[str]:
        if not thickness:
            return []
        strip = values.constant([*shape[:axis], thickness, *shape[axis + 1 :]])
        zero = numpy_helper.from_array(np.zeros(1, np.float32))
        return [values.rounded(values.node("ConstantOfShape", strip, value=zero), op.input)]

    shape = by_axis(op.input.shape, form).tolist()
    for place, axis in enumerate(np.flatnonzero(pads.any(axis=1)).tolist()):
        before, after = pads[axis]
        middle = values.rounded(x, op.input) if place else x
        x = values.node("Concat", *zeros(axis, before), middle, *zeros(axis, after), axis=axis)
        shape[axis] += before + after
    return x


def sigmoid(values: Values, op: Op, form: Form) -> str:
    """OpenCV 5 fuses an int8 Sigmoid into the op before it, wrongly. An Identity keeps them apart."""
    x = values.stored(op.input, form)
    apart = values.node("Identity", x) if values.holds_integers(op.input) else x
    return values.node("Sigmoid", values.dequantized(apart, op.input))


def difference(values: Values, op: Op, form: Form) -> str:
    """OpenCV 5 takes an int8 Sub for an Add, so this is a + (-b)."""
    a, b = operands(op)
    if not _is_uint8(values, b):
        return values.node("Sub", values.real(a, form), values.real(b, form))
    if b.is_constant:
        negated = values.real(_mirrored(b), form)
    else:
        negated = values.rounded(values.node("Neg", values.real(b, form)), _mirrored(b))
    return values.node("Add", values.real(a, form), negated)


def _is_uint8(values: Values, tensor: Tensor) -> bool:
    return values.holds_integers(tensor) and not values.symmetric


def _mirrored(tensor: Tensor) -> Tensor:
    """The int8 tensor that holds the negatives, exactly: -1 - n swaps the ends of int8."""
    assert tensor.quantization
    quantization = replace(tensor.quantization, zero_point=-1 - tensor.quantization.zero_point)
    return replace(tensor, quantization=quantization, data=~tensor.value if tensor.is_constant else None)
