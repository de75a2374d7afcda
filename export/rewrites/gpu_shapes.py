"""Ops that the GPU delegate has, on the shapes that its shaders take."""

import math

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.gpu_delegates import BINARY, RELUS, UNARY, broadcasts, fits_prelu, is_one_sample
from edgeproof.graph.graph import Op, Tensor, constant
from edgeproof.support.arrays import Shape

_PIXELWISE = UNARY | BINARY | RELUS | {"HARD_SWISH", "SOFTMAX"}


def pixelwise_on_a_map(edit: Editor, op: Op) -> Tensor | None:
    """f(x) = f(x as one row of pixels), where x has a first axis other than 1, or more than four."""
    if op.kind not in _PIXELWISE or all(map(is_one_sample, (*op.variables, op.output))):
        return None
    y = op.output
    if any(x.size not in (y.size, y.size // y.channels, x.channels) for x in op.inputs):
        return None
    if any(x.size != x.channels and x.shape[:-1] != y.shape[-len(x.shape) : -1] for x in op.inputs):
        return None
    rows = {x: (1, 1, x.size // x.channels, x.channels) for x in (*op.inputs, y)}
    made = {
        x: constant(x.value.reshape(rows[x])) if x.is_constant else edit.reshape(x, rows[x])
        for x in op.inputs
    }
    inputs = [made[x] for x in op.inputs]
    return edit.reshape(
        edit.emit(op.kind, inputs, rows[y], activation=op.activation, options=op.options), y.shape
    )


def one_axis_on_a_map(edit: Editor, op: Op) -> Tensor | None:
    """A concat, a slice or a pad along one axis is the same along the width of (1, before, axis, after)."""
    if op.kind not in ("CONCATENATION", "SLICE", "PAD") or op.inputs[0].is_constant:
        return None
    parts, y = op.inputs if op.kind == "CONCATENATION" else op.inputs[:1], op.output
    least_rank = {"CONCATENATION": 1, "SLICE": 3, "PAD": 4}[op.kind]
    if all(map(is_one_sample, (*parts, y))) and len(y.shape) >= least_rank:
        return None
    changed = np.flatnonzero(np.not_equal(parts[0].shape, y.shape)).tolist()
    if op.variables != parts or len(changed) != 1:
        return None
    [axis] = changed
    maps = [edit.reshape(x, _around(x.shape, axis)) for x in parts]
    if op.kind == "CONCATENATION":
        result = edit.emit(op.kind, maps, _around(y.shape, axis), axis=2, activation=op.activation)
    elif op.kind == "SLICE":
        start = op.inputs[1].value[axis]
        result = edit.slice(maps[0], start, start + y.shape[axis], axis=2)
    else:
        result = edit.pad(maps[0], [(0, 0), (0, 0), op.inputs[1].value[axis].tolist(), (0, 0)])
    return edit.reshape(result, y.shape)


def _around(shape: Shape, axis: int) -> Shape:
    return 1, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def spell_out_broadcast(edit: Editor, op: Op) -> Tensor | None:
    """f(a, b) = f(tile(a), tile(b)). A product may need only its larger factor first."""
    y = op.output
    if op.kind not in BINARY or not is_one_sample(y) or broadcasts(op):
        return None
    inputs = [x if _suits(op, x) else _spread(edit, x, y.shape) for x in op.inputs]
    if op.kind == "MUL":
        inputs.sort(key=lambda x: -x.size)
    if tuple(inputs) == op.inputs:
        return None
    return edit.emit(op.kind, inputs, y.shape, activation=op.activation, options=op.options)


def _suits(op: Op, x: Tensor) -> bool:
    y = op.output
    if x.is_constant:
        return x.shape == y.shape or x.size == x.channels
    is_mask = (
        op.kind == "MUL" and len(x.shape) == len(y.shape) and y.shape in [one.shape for one in op.variables]
    )
    return x.shape == y.shape or is_mask


def _spread(edit: Editor, x: Tensor, shape: Shape) -> Tensor:
    if x.is_constant:
        return constant(np.broadcast_to(x.value, shape))
    x = edit.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    times = np.floor_divide(shape, x.shape)
    return x if x.shape == shape else edit.emit("TILE", [x, constant(times, np.int32)], shape)


def spell_out_slopes(edit: Editor, op: Op) -> Tensor | None:
    """A PReLU whose slopes are shared in another way than by channel is one with a slope for each."""
    if op.kind != "PRELU" or not op.inputs[1].is_constant or fits_prelu(op) or len(op.input.shape) != 4:
        return None
    x, slopes = op.inputs
    shape = (1, 1, x.channels) if slopes.size == 1 else x.shape[1:]
    return edit.emit(op.kind, [x, constant(np.broadcast_to(slopes.value.reshape(slopes.shape[-3:]), shape))])
