"""Pads, reshapes and transposes that cancel, or that a layer can absorb."""

from dataclasses import replace

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import CONVOLUTIONS, NO_PADS, Op, Pads, Tensor


def fold_pad(edit: Editor, op: Op) -> Tensor | None:
    """conv(pad(x, p), pads=q) = conv(x, pads=p + q)"""
    pad = edit.producer(op.inputs[0]) if op.kind in CONVOLUTIONS else None
    if not (pad and pad.spatial_pads):
        return None
    (top, bottom), (left, right) = np.add(pad.spatial_pads, op.window.pads).tolist()
    return edit.clone(op, pad.input, window=replace(op.window, pads=((top, bottom), (left, right))))


def pad_apart(edit: Editor, op: Op) -> Tensor | None:
    """The reverse, for pads that a .tflite cannot hold in the layer. In half precision XNNPACK fuses none."""
    if op.kind not in CONVOLUTIONS or op.window.pads in (NO_PADS, op.window.same_pads(op.inputs[0].shape)):
        return None
    padded = edit.pad(op.input, [(0, 0), *op.window.pads, (0, 0)])
    return edit.clone(op, padded, window=replace(op.window, pads=NO_PADS))


def pad_whole_rows(edit: Editor, op: Op) -> Tensor | None:
    """pad(x) = pad(x with each row as one vector). XNNPACK's pad makes a call for each innermost vector."""
    if not op.spatial_pads or op.input.shape[0] != 1 or op.input.shape[1] == 1:
        return None
    return padded_by_rows(edit, op.input, op.spatial_pads)


def padded_by_rows(edit: Editor, x: Tensor, pads: Pads) -> Tensor:
    (rows, (left, right)), (batch, height, width, channels) = pads, x.shape
    flat = edit.reshape(x, (batch, 1, height, width * channels))
    padded = edit.pad(flat, [(0, 0), (0, 0), rows, (left * channels, right * channels)])
    return edit.reshape(padded, (batch, height + sum(rows), left + width + right, channels))


def merge_reshapes(edit: Editor, op: Op) -> Tensor | None:
    """reshape(reshape(x)) = reshape(x)"""
    if op.kind in ("SQUEEZE", "EXPAND_DIMS"):
        return edit.reshape(op.input, op.output.shape)
    if op.kind != "RESHAPE":
        return None
    if before := edit.producer(op.input, "RESHAPE"):
        return edit.reshape(before.input, op.output.shape)
    return op.input if op.input.shape == op.output.shape else None


def merge_transposes(edit: Editor, op: Op) -> Tensor | None:
    """transpose(transpose(x, p), q) = transpose(x, p[q]); moving only axes of length 1 is a reshape."""
    if op.kind != "TRANSPOSE" or not op.inputs[1].is_constant:
        return None
    order = op.inputs[1].value
    if (before := edit.producer(op.input, "TRANSPOSE")) and before.inputs[1].is_constant:
        return edit.transpose(before.input, before.inputs[1].value[order].tolist())
    moved = [axis for axis in order if op.input.shape[axis] > 1]
    return edit.reshape(op.input, op.output.shape) if moved == sorted(moved) else None
