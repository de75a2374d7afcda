"""Pads, reshapes and transposes that cancel, or that a layer can absorb."""

from dataclasses import replace

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import CONVOLUTIONS, ELEMENTWISE, NO_PADS, Op, Pads, Tensor, Window, constant
from edgeproof.support.arrays import Shape

_LONG_VECTOR = 512  # values, beside which the call for them no longer shows
_MANY_VALUES = 2**14  # for which a few more ops are worth it
_HALVING = Window(size=(3, 3), stride=(2, 2), pads=((1, 1), (1, 1)))  # as PyTorch pads it
_NARROWER = 3  # times, that a map must be for its copy and a crop to cost less than the pad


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
    if op.input.quantization:
        return None
    padded = edit.pad(op.input, [(0, 0), *op.window.pads, (0, 0)])
    return edit.clone(op, padded, window=replace(op.window, pads=NO_PADS))


def pad_by_spare_pixel(edit: Editor, op: Op) -> Tensor | None:
    """conv3x3(x, pads=1, stride=2) = the same on x with one more row and column, less the last of its own.

    On an odd side those are the pads that a .tflite holds in the layer. No output that is kept reads the
    spare pixels, so the layers before may fill them with anything, and only a narrow map is copied.
    """
    if op.kind not in CONVOLUTIONS or op.window != _HALVING or op.input.quantization:
        return None
    _, height, width, _ = op.input.shape
    if height % 2 or width % 2 or not (grown := _grown(edit, op.input, 1, op.input.size // _NARROWER)):
        return None
    y = edit.clone(op, grown, shape=_with_spare_pixels(op.output.shape, 1))
    return edit.crop(y, (0, 0, 0, 0), op.output.shape)


def _grown(edit: Editor, x: Tensor, spare: int, most_copied: int) -> Tensor | None:
    """`x` with so many more rows and columns of any values, if that copies no more than so many."""
    op, shape = edit.private_producer(x), _with_spare_pixels(x.shape, spare)
    if x.size <= most_copied:
        return edit.pad(x, [(0, 0), (0, spare), (0, spare), (0, 0)])
    if op and op.kind == "CONCATENATION":
        return _with_wider_frame(edit, op, spare)
    if not op or len(op.variables) != 1:
        return None
    if op.kind in ELEMENTWISE and all(one.size == one.channels for one in op.inputs if one.is_constant):
        before = _grown(edit, op.input, spare, most_copied)
    elif op.kind == "CONV_2D" and op.window.pads == NO_PADS and len(set(op.window.stride)) == 1:
        before = _grown(edit, op.input, spare * op.window.stride[0], most_copied)
    else:
        return None
    return before and edit.clone(op, before, shape=shape)


def _with_wider_frame(edit: Editor, columns: Op, spare: int) -> Tensor | None:
    """Of the two concats that frame an image."""
    rows = edit.private_producer(columns.input, "CONCATENATION")
    if not rows or (rows.axis, columns.axis) != (1, 2) or rows.variables[1:] or columns.variables[1:]:
        return None

    def longer(strip: Tensor, axis: int) -> Tensor:
        pads = [(0, spare * (index == axis)) for index in range(4)]
        return constant(np.pad(strip.value, pads, "edge"), strip.dtype, strip.quantization)

    def extended(parts: list[Tensor], axis: int) -> Tensor:
        """By a strip that is like its first."""
        first = next(part for part in parts if part.is_constant)
        strip = np.take(first.value, [0] * spare, axis)
        return edit.concat([*parts, constant(strip, first.dtype, first.quantization)], axis)

    taller = extended(list(rows.inputs), 1)
    return extended([longer(part, 1) if part.is_constant else taller for part in columns.inputs], 2)


def _with_spare_pixels(shape: Shape, spare: int) -> Shape:
    batch, height, width, channels = shape
    return batch, height + spare, width + spare, channels


def pad_whole_rows(edit: Editor, op: Op) -> Tensor | None:
    """pad(x) = pad(x with each row as one vector). XNNPACK's pad makes a call for each innermost vector."""
    if not op.spatial_pads or op.input.shape[0] != 1 or op.input.shape[1] == 1:
        return None
    return padded_by_rows(edit, op.input, op.spatial_pads)


def pad_channels_as_concat(edit: Editor, op: Op) -> Tensor | None:
    """pad(x) = concat(x, 0 * some of x), which is twice as fast. Stored zeros would grow the file."""
    if op.kind != "PAD" or len(op.variables) != 1 or not (quantization := op.input.quantization):
        return None
    x, added = op.input, op.output.channels - op.input.channels
    if not 0 < added <= x.channels or op.inputs[1].value.ravel()[:-1].any() or x.size < _MANY_VALUES:
        return None
    count = x.size // x.channels * added
    zero = constant([0], x.dtype, replace(quantization, scale=np.ones(1, np.float32), zero_point=0))
    zeros = edit.binary("MUL", edit.slice(edit.reshape(x, (1, x.size)), 0, count, axis=1), zero)
    return edit.concat([x, edit.reshape(zeros, (*x.shape[:-1], added))], len(x.shape) - 1)


def scale_whole_rows(edit: Editor, op: Op) -> Tensor | None:
    """x * s = (x with many pixels as one vector) * (s repeated). XNNPACK makes a call for each vector."""
    if op.kind != "MUL" or len(op.variables) != 1 or op.input.shape != op.output.shape:
        return None
    x, factors = op.input, op.inputs[op.inputs[0] is op.input]
    if not 1 < factors.size == factors.channels < _LONG_VECTOR // 2 or x.size < _MANY_VALUES:
        return None
    together = max(n for n in range(1, _LONG_VECTOR // x.channels + 1) if x.size // x.channels % n == 0)
    if together == 1:
        return None
    rows = edit.reshape(x, (x.size // (together * x.channels), together * x.channels))
    repeated = constant(np.tile(factors.value.ravel(), together), factors.dtype, factors.quantization)
    return edit.reshape(edit.clone(replace(op, inputs=(x, repeated)), rows, shape=rows.shape), x.shape)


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
