"""What exporters spell out in several nodes, as the one op that TensorFlow's converter would make of it."""

import math
from collections.abc import Iterator
from itertools import permutations
from typing import cast

import numpy as np
from ai_edge_litert.schema_py_generated import GeluOptionsT

from edgeproof.graph.editor import Editor, apply_rule
from edgeproof.graph.graph import WEIGHTED, Activation, Graph, Op, Tensor, constant
from edgeproof.graph.layers import scale_outputs
from edgeproof.support.arrays import Array

ERF = "ERF"  # TFLite has no such op, and `fused` leaves none
_RELUS = ("RELU", "RELU6", "RELU_N1_TO_1")
# Abramowitz and Stegun's 7.1.26, which is within 1.5e-7 of erf.
_ERF_P, _ERF_A = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def fused(graph: Graph) -> Graph:
    rules = hard_swish, gelu, open_erf, merge_slices, before_crop, into_layer, fuse_relu
    for rule in rules:
        graph = apply_rule(graph, rule)
    return graph


def hard_swish(edit: Editor, op: Op) -> Tensor | None:
    """x * relu6(x + 3) / 6, wherever the division stands."""
    for x, gate in _factors(edit, op, 1 / 6):
        if (relu := edit.producer(gate, "RELU6")) and _undone(edit, relu.input, "ADD", 3) is x:
            return edit.emit("HARD_SWISH", [x])
    return None


def gelu(edit: Editor, op: Op) -> Tensor | None:
    """x * (erf(x / √2) + 1) / 2, wherever the halving stands."""
    for x, gate in _factors(edit, op, 1 / 2):
        erf = edit.producer(_undone(edit, gate, "ADD", 1) or x, ERF)
        if erf and _undone(edit, erf.input, "MUL", math.sqrt(1 / 2)) is x:
            return edit.emit("GELU", [x], options=GeluOptionsT())
    return None


def open_erf(edit: Editor, op: Op) -> Tensor | None:
    """erf(x) = sign(x) * (1 - polynomial(1 / (1 + p|x|)) * exp(-x²))"""
    if op.kind != ERF:
        return None
    x, one = op.input, constant(1)
    size = edit.emit("ABS", [x])
    t = edit.binary("DIV", one, edit.binary("ADD", edit.binary("MUL", size, constant(_ERF_P)), one))
    polynomial = edit.binary("MUL", t, constant(_ERF_A[0]))
    for coefficient in _ERF_A[1:]:
        polynomial = edit.binary("MUL", edit.binary("ADD", polynomial, constant(coefficient)), t)
    bell = edit.emit("EXP", [edit.emit("NEG", [edit.emit("SQUARE", [x])])])
    sign = edit.binary("DIV", x, edit.binary("MAXIMUM", size, constant(np.finfo(np.float32).tiny)))
    return edit.binary("MUL", sign, edit.binary("SUB", one, edit.binary("MUL", polynomial, bell)))


def merge_slices(edit: Editor, op: Op) -> Tensor | None:
    """x[a:][b:] = x[a + b:]"""
    before = edit.private_producer(op.input, "SLICE") if op.kind == "SLICE" else None
    if not before:
        return None
    return edit.crop(before.input, (before.inputs[1].value + op.inputs[1].value).tolist(), op.output.shape)


def before_crop(edit: Editor, op: Op) -> Tensor | None:
    """f(crop(x)) = crop(f(x)), which brings f to the transposed convolution that can absorb it."""
    is_absorbed = op.kind in _RELUS or _channel_constant(op) is not None
    crop = edit.private_producer(op.input, "SLICE") if is_absorbed else None
    if not crop or crop.input.channels != op.output.channels:
        return None
    maker = edit.private_producer(crop.input)
    while maker and _channel_constant(maker) is not None:
        maker = edit.private_producer(maker.input)
    if not maker or maker.kind != "TRANSPOSE_CONV":
        return None
    return edit.clone(crop, edit.clone(op, crop.input, shape=crop.input.shape))


def into_layer(edit: Editor, op: Op) -> Tensor | None:
    """A bias, or a batch normalization's scale or shift, as part of the layer before it."""
    if (values := _channel_constant(op)) is None or not (layer := edit.private_producer(op.input, *WEIGHTED)):
        return None
    scale, shift = (values, 0.0) if op.kind == "MUL" else (np.ones_like(values), values)
    return edit.clone(scale_outputs(layer, scale, shift))


def fuse_relu(edit: Editor, op: Op) -> Tensor | None:
    before = edit.private_producer(op.input, *WEIGHTED, "ADD", "SUB", "MUL") if op.kind in _RELUS else None
    is_free = before and before.activation == "NONE"
    return edit.clone(before, activation=cast(Activation, op.kind)) if before and is_free else None


def _channel_constant(op: Op) -> Array | None:
    """What `op` adds to each channel, or multiplies it by."""
    if op.kind not in ("ADD", "MUL") or not op.inputs[1].is_constant or op.input.shape != op.output.shape:
        return None
    operand = op.inputs[1]
    is_vector = operand.size == operand.channels
    return np.broadcast_to(operand.value.ravel(), op.output.channels) if is_vector else None


def _undone(edit: Editor, y: Tensor, kind: str, number: float) -> Tensor | None:
    """x, if y is x + number or x * number."""
    op = edit.producer(y, kind)
    values = _channel_constant(op) if op else None
    return op.input if op and values is not None and np.allclose(values, number, rtol=1e-6, atol=0) else None


def _factors(edit: Editor, op: Op, number: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Each (a, b) for which `op` gives a * b * number."""
    unscaled = _undone(edit, op.output, "MUL", number)
    product = edit.producer(unscaled or op.output, "MUL")
    if not product or len(product.variables) != 2:
        return
    for a, b in permutations(product.inputs):
        if unscaled:
            yield a, b
        elif bare := _undone(edit, a, "MUL", number):
            yield from permutations((bare, b), 2)
