"""Layers, reductions and moves that the GPU delegate lacks, from the convolutions and pools that it has."""

import math

import numpy as np

from edgeproof.export.rewrites.dense import dense_as_convolution
from edgeproof.export.rewrites.selections import gathered, runs_in
from edgeproof.graph.editor import Editor
from edgeproof.graph.gpu_delegates import is_one_sample, is_plain_dense
from edgeproof.graph.graph import Op, Tensor, Window, constant
from edgeproof.graph.layers import take_filters

_MOST_SLICES = 16  # each is a kernel launch, and more take longer than one small convolution
_WIDEST_IDENTITY = 512  # whose weights, a quarter of a million, are as many as a middling layer's
_LEAST_SQUARED_NORM = 1e-12  # that TFLite's kernel divides by


def split_groups(edit: Editor, op: Op) -> Tensor | None:
    """A convolution in groups = concat(conv(each group's channels))"""
    if op.kind != "CONV_2D" or not op.has_weights or op.groups == 1:
        return None
    width, parts = op.input.channels // op.groups, []
    for group, filters in enumerate(np.split(np.arange(op.output.channels), op.groups)):
        x = edit.slice(op.input, group * width, (group + 1) * width)
        inputs, shape = [x, *take_filters(op, filters).inputs[1:]], (*op.output.shape[:3], len(filters))
        y = edit.emit(op.kind, inputs, shape, window=op.window, activation=op.activation)
        parts.append(edit.on_scale(y, op.output.quantization))
    return edit.concat(parts)


def flattening_dense_as_convolution(edit: Editor, op: Op) -> Tensor | None:
    """dense(x) = conv1x1(x as a row of its vectors)"""
    is_dense = op.kind == "FULLY_CONNECTED"
    fits = is_dense and is_one_sample(op.input) and is_one_sample(op.output) and is_plain_dense(op)
    return None if fits else dense_as_convolution(edit, op)


def gather_on_a_gpu(edit: Editor, op: Op) -> Tensor | None:
    """x[..., channels] = concat(a slice for each run of them), or else conv1x1(x, rows of the identity)"""
    channels = gathered(op) if op.kind == "GATHER" else None
    if channels is None:
        return None
    x = edit.as_map(op.input)
    if len(runs := runs_in(channels)) <= _MOST_SLICES or x.channels > _WIDEST_IDENTITY:
        y = edit.concat([edit.slice(x, run[0], run[-1] + 1) for run in runs])
    else:
        y = edit.conv(x, np.eye(x.channels)[channels, None, None])
    return edit.reshape(y, op.output.shape)


def transpose_as_convolutions(edit: Editor, op: Op) -> Tensor | None:
    """Any transpose is a few swaps of the last two blocks of axes, each putting one more in its place."""
    if op.kind != "TRANSPOSE" or not op.inputs[1].is_constant:
        return None
    x, shape = op.input, op.input.shape
    order = [axis for axis in op.inputs[1].value % len(shape) if shape[axis] > 1]
    axes = sorted(order)
    for place, axis in enumerate(order):
        blocks = axes[:place], axes[place : axes.index(axis)], axes[axes.index(axis) :]
        outer, rows, columns = (math.prod(shape[one] for one in block) for block in blocks)
        if min(rows, columns) > _WIDEST_IDENTITY:
            return None
        x, axes = (
            _swapped(edit, x, outer, rows, columns) if rows > 1 else x,
            blocks[0] + blocks[2] + blocks[1],
        )
    return edit.reshape(x, op.output.shape)


def _swapped(edit: Editor, x: Tensor, outer: int, rows: int, columns: int) -> Tensor:
    """Identity weights turn a few rows into channels, and in a transposed convolution the other way."""
    count = min(rows, columns)
    identity, window = np.eye(count), Window((count, 1), (count, 1))
    if rows <= columns:
        x = edit.reshape(x, (1, outer * rows, columns, 1))
        return edit.conv(x, identity.reshape(rows, rows, 1, 1), stride=window.stride)
    x, weights = edit.reshape(x, (1, outer, rows, columns)), identity.reshape(1, count, 1, count)
    inputs = [x, constant(weights), constant([0.0])]
    return edit.emit("TRANSPOSE_CONV", inputs, (1, outer * columns, rows, 1), window=window)


def reduction_as_pools(edit: Editor, op: Op) -> Tensor | None:
    """A reduction is a pool for each run of neighbouring axes, whose window is those axes."""
    if op.kind not in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN") or len(op.variables) != 1:
        return None
    if not op.reduced_axes or (op.is_spatial_mean and is_one_sample(op.input)):
        return None
    kind = "AVERAGE_POOL_2D" if op.kind in ("MEAN", "SUM") else "MAX_POOL_2D"
    x, shape = edit.emit("NEG", [op.input]) if op.kind == "REDUCE_MIN" else op.input, op.input.shape
    for run in reversed(runs_in(np.array(op.reduced_axes))):
        outer, count = math.prod(shape[: run[0]]), math.prod(shape[run[0] : run[-1] + 1])
        x = edit.reshape(x, (1, outer, count, x.size // outer // count))
        x = edit.pool(kind, x, Window((1, count)))
    if op.kind == "REDUCE_MIN":
        x = edit.emit("NEG", [x])
    elif op.kind == "SUM":
        x = edit.binary("MUL", x, constant(op.input.size // op.output.size))
    return edit.reshape(x, op.output.shape)


def open_l2_normalization(edit: Editor, op: Op) -> Tensor | None:
    """x / |x| = x * rsqrt(sum(x²))"""
    if op.kind != "L2_NORMALIZATION":
        return None
    x, last_axis = op.input, constant([-1], np.int32)
    total = edit.emit("SUM", [edit.emit("SQUARE", [x]), last_axis], (*x.shape[:-1], 1))
    return edit.binary(
        "MUL", x, edit.emit("RSQRT", [edit.binary("MAXIMUM", total, constant(_LEAST_SQUARED_NORM))])
    )
