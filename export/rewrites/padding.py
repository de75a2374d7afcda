"""Padding that costs no pass over the data."""

from dataclasses import replace

import numpy as np

from edgeproof.core.editor import Editor
from edgeproof.core.graph import CONVOLUTIONS, NO_PADS, Op, Tensor, constant
from edgeproof.core.layers import scale_inputs, shift_inputs
from edgeproof.export.rewrites.constants import as_affine


def fold_pad(edit: Editor, op: Op) -> Tensor | None:
    """conv(pad(x, p), pads=q) = conv(x, pads=p + q)"""
    pad = edit.producer(op.inputs[0], "PAD") if op.kind in CONVOLUTIONS else None
    if not pad or not pad.inputs[1].is_constant or pad.inputs[1].value[[0, 3]].any():
        return None
    (top, bottom), (left, right) = (pad.inputs[1].value[1:3] + op.window.pads).tolist()
    return edit.again(op, pad.input, window=replace(op.window, pads=((top, bottom), (left, right))))


def fold_normalization(edit: Editor, op: Op) -> Tensor | None:
    """conv(pad(x * s + t, 0)) = conv'(pad(x, -t / s)): raw pixels, framed in the colour that normalizes to zero."""
    if op.kind not in CONVOLUTIONS or not op.has_weights or op.window.pads == NO_PADS:
        return None
    x, scale, shift = op.input, np.ones(op.input.channels), np.zeros(op.input.channels)
    while (before := edit.producer(x)) and before.activation == "NONE" and (affine := as_affine(before)):
        x, scale, shift = affine.x, scale * affine.scale, shift + scale * affine.shift
    if x not in edit.inputs or not shift.any() or not scale.all():
        return None
    colour = -shift / scale
    if colour.min() < 0 or colour.max() > 255:
        return None
    for axis in (2, 1):
        before_, after = op.window.pads[axis - 1]
        reach = (op.output.shape[axis] - 1) * op.window.stride[axis - 1] + op.window.span[axis - 1]
        after = max(0, reach - before_ - x.shape[axis])  # a stride may never reach the far border
        parts = [_strip(x, axis, before_, colour), x, _strip(x, axis, after, colour)]
        x = edit.concat([part for part in parts if part.size], axis)
    folded = scale_inputs(shift_inputs(op, shift), scale)
    return edit.again(folded, x, window=replace(op.window, pads=NO_PADS))


def _strip(x: Tensor, axis: int, thickness: int, colour: np.ndarray) -> Tensor:
    return constant(np.broadcast_to(colour, (*x.shape[:axis], thickness, *x.shape[axis + 1 :])))
