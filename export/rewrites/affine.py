"""Batch normalization, and any other scale or shift, folded into the layer beside it."""

import numpy as np

from edgeproof.export.rewrites.constants import affine_chain, as_affine
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import FLOAT32, POOLS, Op, Tensor, Window, constant
from edgeproof.graph.layers import scale_inputs, scale_outputs, shift_inputs

_FEW_CHANNELS = 4  # as many as a box has


def fold_into_previous_layer(edit: Editor, op: Op) -> Tensor | None:
    """conv(x, W, b) * s + t = conv(x, W * s, b * s + t)"""
    affine = as_affine(op)
    layer = affine and edit.private_producer(affine.x)
    if not (affine and layer and layer.has_weights and layer.activation == "NONE"):
        return None
    if layer.is_dynamic and affine.scale.min() <= 0:
        return None
    return edit.clone(scale_outputs(layer, affine.scale, affine.shift), activation=op.activation)


def fold_into_next_layer(edit: Editor, op: Op) -> Tensor | None:
    """conv(x * s + t, W, b) = conv(x, W * s, b + W · t), where t is zero or the layer reads no padding."""
    before = edit.producer(op.input) if op.has_weights and not op.is_dynamic else None
    affine = as_affine(before)
    if not (before and affine and before.activation == "NONE"):
        return None
    if op.reads_zeros and not affine.scales_only:
        return None
    return edit.clone(scale_inputs(shift_inputs(op, affine.shift), affine.scale), affine.x)


def delay_scale(edit: Editor, op: Op) -> Tensor | None:
    """f(x * s) = f(x) * s for a pool, a mean or a product, which brings s to a layer that absorbs it."""
    product = op.kind == "MUL" and len(set(op.variables)) == 2
    reshape = op.kind == "RESHAPE" and op.output.channels == op.input.channels
    if not (op.is_spatial_mean or product or reshape or op.kind in POOLS) or op.activation != "NONE":
        return None
    for x in op.variables:
        before = edit.producer(x)
        affine = as_affine(before)
        if (
            before
            and affine
            and before.activation == "NONE"
            and affine.scales_only
            and affine.scale.min() > 0
        ):
            result = edit.clone(op, *(affine.x if other is x else other for other in op.variables))
            return edit.binary("MUL", result, constant(affine.scale))
    return None


def scale_the_vector(edit: Editor, op: Op) -> Tensor | None:
    """mean(x * s) = mean(x) * s, and (x * s) * g = x * (g * s) for a vector g: a pass over the map less."""
    if op.is_spatial_mean:
        return delay_scale(edit, op)
    if op.kind != "MUL" or len(set(op.variables)) != 2:
        return None
    gate, scaled = sorted(op.variables, key=lambda x: x.size)
    before = edit.producer(scaled)
    affine = as_affine(before) if before and before.activation == "NONE" else None
    if not (affine and affine.scales_only and gate.size == scaled.channels < scaled.size):
        return None
    return edit.binary("MUL", affine.x, edit.binary("MUL", gate, constant(affine.scale)), op.activation)


def open_pointwise_depthwise(edit: Editor, op: Op) -> Tensor | None:
    """depthwise1x1(x, s, t) = x * s + t, which the layers beside it may absorb. Some tools write BN so."""
    if op.kind != "DEPTHWISE_CONV_2D" or not op.has_weights or op.window != Window():
        return None
    if op.input.shape != op.output.shape:
        return None
    scaled = edit.binary("MUL", op.input, constant(op.weights.ravel()))
    return edit.binary("ADD", scaled, constant(op.bias), op.activation)


def affine_as_depthwise(edit: Editor, op: Op) -> Tensor | None:
    """x * s + t = depthwise(x, s, t). In int8 that rounds once, and keeps s and t exact for each channel."""
    affine = as_affine(op)
    if not affine or len(affine.x.shape) != 4:
        return None
    if op.activation == "NONE" and (readers := edit.consumers(op.output)) and all(map(as_affine, readers)):
        return None  # the last of a chain takes it all
    if op.output.channels <= _FEW_CHANNELS and not _leads_to_a_layer(edit, op.output):
        return None  # a box's decoding, which stays in float, where a depthwise kernel's lanes would idle
    before = affine_chain(edit, affine.x)
    return edit.affine(
        before.x, before.scale * affine.scale, before.shift * affine.scale + affine.shift, op.activation
    )


def merge_affines(edit: Editor, op: Op) -> Tensor | None:
    """(x * s + t) * u + v = x * (s * u) + (t * u + v), which is one scale and then one shift."""
    outer = as_affine(op)
    before = edit.private_producer(outer.x) if outer else None
    inner = as_affine(before)
    if not (outer and before and inner and before.activation == "NONE"):
        return None
    if before.kind == "MUL" and op.kind == "ADD":
        return None
    scale, shift = inner.scale * outer.scale, inner.shift * outer.scale + outer.shift
    if not shift.any():
        return edit.binary("MUL", inner.x, constant(scale), op.activation)
    scaled = inner.x if np.all(scale == 1) else edit.binary("MUL", inner.x, constant(scale))
    return edit.binary("ADD", scaled, constant(shift), op.activation)


def repeated_as_channelwise(edit: Editor, op: Op) -> Tensor | None:
    """x + tile(c) = x + c. It undoes `centre_pixels` in a float file of ours that is taken again."""
    if op.kind != "ADD" or len(op.variables) != 1 or op.input.shape != op.output.shape:
        return None
    operand = op.inputs[op.inputs[0] is op.input]
    pixels = operand.value.reshape(-1, operand.channels)
    if len(pixels) == 1 or operand.dtype != FLOAT32 or (pixels != pixels[0]).any():
        return None
    return edit.binary("ADD", op.input, constant(pixels[0]), op.activation)


def _leads_to_a_layer(edit: Editor, x: Tensor) -> bool:
    waiting, seen = edit.consumers(x), set()
    while waiting:
        if (op := waiting.pop()).has_weights:
            return True
        if op not in seen:
            seen.add(op)
            waiting += [reader for y in op.outputs for reader in edit.consumers(y)]
    return False
