"""Swish and hard-swish: opened so that equalization passes through, and closed again as far as it allows."""

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.gates import ALIKE, SLOPE_STEPS, Gate, gate_ending_in
from edgeproof.graph.graph import Graph, Op, Quantization, Tensor, constant
from edgeproof.quantize.costs import most_bands
from edgeproof.quantize.integer import real_values
from edgeproof.quantize.scales import has_supported_ratios
from edgeproof.support.arrays import Array

_WITHIN_3 = Quantization(np.array([3 / 127], np.float32))  # beyond which a hard gate is shut or wide open


def open_hard_swish(edit: Editor, op: Op) -> Tensor | None:
    """hard_swish(x) = x * relu6(depthwise(x) + 3) / 6, where the depthwise layer can undo a scale on x."""
    if op.kind != "HARD_SWISH":
        return None
    x = edit.as_map(op.input)
    product = edit.binary("MUL", x, edit.affine(x, 1.0, 3.0, "RELU6"))
    return edit.binary("MUL", edit.reshape(product, op.output.shape), constant(1 / 6))


def open_swish(edit: Editor, op: Op) -> Tensor | None:
    """x * sigmoid(x) = x * sigmoid(depthwise(x)), for the same reason."""
    if op.kind != "MUL" or len(op.output.shape) != 4:
        return None
    for x, gate in (op.inputs, op.inputs[::-1]):
        if (sigmoid := edit.private_producer(gate, "LOGISTIC")) and sigmoid.input is x:
            return edit.binary("MUL", x, edit.clone(sigmoid, edit.affine(x, 1.0, 0.0)), op.activation)
    return None


def gate_as_tables(edit: Editor, op: Op) -> Tensor | None:
    """On each band of channels, a gate has only scalar constants. XNNPACK makes a table of such ops."""
    gate = gate_ending_in(op, edit.producers) if op.output.quantization else None
    if not gate or len(bands := gate.bands) > most_bands(gate.x):
        return None
    parts = [
        _gated(edit, gate, edit.slice(gate.x, one.start, one.stop), gate.slopes[one.start]) for one in bands
    ]
    return _if_xnnpack_takes(edit, edit.concat(parts), gate.x)


def close_plain_gate(edit: Editor, op: Op) -> Tensor | None:
    """The same where all slopes are 1, which saves a pass without tables too."""
    gate = gate_ending_in(op, edit.producers)
    return gate_as_tables(edit, op) if gate and _is_one(gate.slopes) else None


def slopes_as_product(edit: Editor, op: Op) -> Tensor | None:
    """sigmoid(depthwise(x, s)) = sigmoid(x * s), where int8 holds s exactly."""
    gate = gate_ending_in(op, edit.producers) if op.output.quantization else None
    if not (gate and gate.sigmoid):
        return None
    stored = _stored(gate.slopes)
    if not _is_one(real_values(stored, stored.value) / gate.slopes):
        return None
    return _if_xnnpack_takes(edit, _gated(edit, gate, gate.x, gate.slopes), gate.x)


def close_float_gate(edit: Editor, op: Op) -> Tensor | None:
    """x * relu6(s * x + 3) = hard_swish(s * x) * 6 / s, and the same for swish. Float layers absorb both."""
    gate = None if op.output.quantization else gate_ending_in(op, edit.producers)
    if not gate:
        return None
    x = edit.binary("MUL", gate.x, constant(gate.slopes))
    if gate.sigmoid:
        y, undone = edit.binary("MUL", x, edit.emit("LOGISTIC", [x])), 1 / gate.slopes
    else:
        y, undone = edit.emit("HARD_SWISH", [x]), 6 / gate.slopes
    return edit.binary("MUL", y, constant(undone), op.activation)


def _gated(edit: Editor, gate: Gate, x: Tensor, slopes: Array | float) -> Tensor:
    """The gate on some of its channels, in int8 sums and products."""
    opening, at_layer = x, gate.layer.output.quantization
    if not _is_one(slopes):
        opening = edit.on_scale(
            edit.binary("MUL", x, _stored(slopes)), at_layer if gate.sigmoid else _WITHIN_3
        )
    if gate.sigmoid:
        opening = edit.on_scale(edit.emit("LOGISTIC", [opening]), gate.sigmoid.output.quantization)
    else:
        opening = edit.on_scale(edit.binary("ADD", opening, _stored(3.0), "RELU6"), at_layer)
    product = edit.binary("MUL", x, opening, gate.product.activation)
    return edit.on_scale(product, gate.product.output.quantization)


def _stored(values: Array | float) -> Tensor:
    """Positive ones, in int8."""
    step = np.max(values, keepdims=True).astype(np.float32).ravel() / SLOPE_STEPS
    return constant(np.rint(values / step[0]) - 128, np.int8, Quantization(step, -128))


def _is_one(slopes: Array | float) -> bool:
    return np.allclose(slopes, 1, rtol=ALIKE, atol=0)


def _if_xnnpack_takes(edit: Editor, y: Tensor, x: Tensor) -> Tensor | None:
    """The quantizer chose the scales to suit the layer. Far apart, they do not suit these ops."""
    ops = Graph.between([x], [y], edit.producers).ops
    return y if all(map(has_supported_ratios, ops)) else None
