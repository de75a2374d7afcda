"""Activations in forms that take no pass of their own, or that run on the right kernel."""

from dataclasses import replace
from typing import cast

import numpy as np
from ai_edge_litert.schema_py_generated import LeakyReluOptionsT, SoftmaxOptionsT

from edgeproof.export.rewrites.constants import as_affine
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import (
    BOUNDS,
    POOLS,
    RESIZES,
    WEIGHTED,
    Activation,
    Op,
    Quantization,
    Tensor,
    constant,
)

_RELUS = ("RELU", "RELU6")
_FUSING = WEIGHTED | {"ADD", "SUB", "MUL"}
_KEEPING_SIGN = POOLS | RESIZES | {"CONCATENATION", "GATHER", "MEAN", "PAD", "RESHAPE", "SLICE", "TRANSPOSE"}
_LOOK_BACK = 16  # tensors


def is_never_negative(edit: Editor, x: Tensor) -> bool:
    suspects = [x]
    for _ in range(_LOOK_BACK):
        op = edit.producer(suspects.pop())
        if op and op.kind not in _RELUS and op.activation not in _RELUS:
            if op.kind not in _KEEPING_SIGN or (op.kind == "CONCATENATION" and op.variables != op.inputs):
                return False
            suspects += op.variables
        if not (op and suspects):
            return op is not None
    return False


def fuse_relu(edit: Editor, op: Op) -> Tensor | None:
    """relu(f(x)) = f(x) with a fused ReLU, or f(x) alone if that is never negative."""
    return _without_a_pass(edit, op.input, op.kind) if op.kind in _RELUS else None


def relu_before_concat(edit: Editor, op: Op) -> Tensor | None:
    """relu(concat(a, b)) = concat(relu(a), relu(b)), where at least half of that costs nothing."""
    concat = edit.private_producer(op.input, "CONCATENATION") if op.kind in _RELUS else None
    if not concat or concat.variables != concat.inputs or concat.activation != "NONE":
        return None
    free = {
        part: _without_a_pass(edit, part, op.kind) or _done_already(edit, part, op.kind)
        for part in concat.inputs
    }
    if 2 * sum(part.size for part in concat.inputs if free[part]) < op.output.size:
        return None
    return edit.concat([free[part] or edit.emit(op.kind, [part]) for part in concat.inputs], concat.axis)


def relu_as_requantize(edit: Editor, op: Op) -> Tensor | None:
    """relu(x) = x quantized to a range that starts at zero."""
    if op.kind not in _RELUS or not (wanted := op.output.quantization):
        return None
    step = np.minimum(wanted.scale, np.float32(BOUNDS[op.kind][1] / 255))
    if wanted.zero_point == -128 and step[0] > 0.999 * wanted.scale[0]:
        return edit.emit("QUANTIZE", [op.input])
    clipped = replace(op.output, name=f"{op.output.name}/clipped", quantization=Quantization(step, -128))
    edit.register(Op("QUANTIZE", (op.input,), (clipped,)))
    return edit.emit("QUANTIZE", [clipped])


def unfuse_transposed(edit: Editor, op: Op) -> Tensor | None:
    """A transposed convolution with an activation is one without, and then the activation. The first form
    needs TFLite 2.13, and no GPU delegate takes it. XNNPACK fuses the second itself."""
    if op.kind != "TRANSPOSE_CONV" or op.activation == "NONE":
        return None
    y = edit.clone(op, activation="NONE")
    return y if _saturates_within(y, op.activation) else edit.emit(op.activation, [y])


def selu_as_leaky_elu(edit: Editor, op: Op) -> Tensor | None:
    """where(x > 0, a * x, b * elu(x)) = a * leaky_relu(elu(x), b / a), and the next layer takes the a."""
    if op.kind not in ("SELECT", "SELECT_V2"):
        return None
    test = edit.producer(op.inputs[0], "GREATER")
    if not (test and test.inputs[1].is_constant and not test.inputs[1].value.any()):
        return None
    (x, a), (bent, b) = (_unscaled(edit, side) for side in op.inputs[1:])
    elu = edit.producer(bent, "ELU")
    if not (elu and {x, test.input} <= {elu.input, bent} and a):
        return None
    leaky = edit.emit("LEAKY_RELU", [bent], options=LeakyReluOptionsT(alpha=b / a))
    return edit.binary("MUL", leaky, constant(a))


def softmax_outside_xnnpack(edit: Editor, op: Op) -> Tensor | None:
    """softmax(z) = softmax(z / 2, beta=2). XNNPACK leaves that to LiteRT's float32 kernel, where in half
    precision it would flush each probability under 0.00006 to zero."""
    if op.kind != "SOFTMAX" or op.options.beta != 1 or op.output not in edit.outputs:
        return None
    return edit.clone(op, edit.binary("MUL", op.input, constant(0.5)), options=SoftmaxOptionsT(beta=2.0))


def _saturates_within(y: Tensor, activation: Activation) -> bool:
    """Whether `y` is in int8, and has no level that the activation would clip."""
    if not y.quantization:
        return False
    lowest, highest = np.rint(np.divide(BOUNDS[activation], y.step)) + y.quantization.zero_point
    return bool(lowest <= -128 and highest >= 127)


def _unscaled(edit: Editor, y: Tensor) -> tuple[Tensor, float]:
    """(x, s), where y = x * s."""
    op = edit.producer(y)
    affine = as_affine(op)
    if op and affine and op.activation == "NONE" and affine.scales_only and not np.ptp(affine.scale):
        return affine.x, float(affine.scale[0])
    return y, 1.0


def _without_a_pass(edit: Editor, x: Tensor, relu: str) -> Tensor | None:
    if relu == "RELU" and is_never_negative(edit, x):
        return x
    before = edit.private_producer(x, *_FUSING)
    if before and before.activation in ("NONE", "RELU", relu):
        return edit.clone(before, activation=cast(Activation, relu))
    return None


def _done_already(edit: Editor, x: Tensor, relu: str) -> Tensor | None:
    return next((reader.output for reader in edit.consumers(x) if reader.kind == relu), None)
