"""Which rows of its inputs an op needs for some rows of its output.

A tensor's rows lie along its first axis that is longer than 1, so each run of them is one stretch of bytes.
"""

import math
from typing import NamedTuple, TypeAlias

from edgeproof.graph.graph import CONVOLUTIONS, ELEMENTWISE, NO_PADS, POOLS, RESIZES, Op, Tensor

Rows: TypeAlias = tuple[int, int]  # from, and up to

_ON_LAST_AXIS = frozenset({"FULLY_CONNECTED", "SOFTMAX", "L2_NORMALIZATION"})


class Strip(NamedTuple):
    """The op on the rows that it `reads`, with `pads` around them, `makes` the wanted rows and maybe more."""

    reads: Rows
    makes: Rows
    pads: Rows = (0, 0)


def height_of(x: Tensor) -> int:
    return x.shape[x.row_axis] if x.shape else 1


def splits(op: Op) -> bool:
    """Whether it can run strip by strip, and give the same bits."""
    if len(op.outputs) > 1 or height_of(op.output) == 1 or not op.variables:
        return False
    axis = op.output.row_axis
    if op.kind in ELEMENTWISE:
        return any(has_rows(op, x) for x in op.variables)
    if op.kind == "CONCATENATION":
        return op.axis > axis
    x = op.inputs[0]
    if op.variables != (x,):
        return False
    if op.kind == "RESHAPE":
        return unit_of(op) < height_of(op.output)
    return height_of(x) > 1 and x.row_axis == axis and _splits_along(op, axis)


def _splits_along(op: Op, axis: int) -> bool:
    window, factor, rest = op.window, *divmod(height_of(op.output), height_of(op.input))
    if op.kind in CONVOLUTIONS | POOLS:
        return axis in (1, 2) and max(window.pads[axis - 1]) < window.span[axis - 1]
    if op.kind == "TRANSPOSE_CONV":
        return axis in (1, 2) and not rest and factor == window.stride[axis - 1] <= window.size[axis - 1]
    if op.kind in RESIZES:
        # At other factors, how a row's place is rounded depends on its number.
        is_centred = op.kind == "RESIZE_NEAREST_NEIGHBOR" and op.options.halfPixelCenters
        is_exact = is_centred or factor.bit_count() == 1
        return axis in (1, 2) and not rest and is_exact and not op.options.alignCorners
    if op.kind == "TRANSPOSE":
        return int(op.inputs[1].value[axis]) == axis
    if op.kind == "GATHER":
        return op.axis > axis
    if op.kind in _ON_LAST_AXIS:
        return axis < len(op.output.shape) - 1 and op.input.shape[:-1] == op.output.shape[:-1]
    return op.kind in ("PAD", "SLICE") or (op.kind in ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH") and axis == 1)


def has_rows(op: Op, x: Tensor) -> bool:
    """Whether a strip of the op reads a strip of this operand. A gate or a bias is read whole."""
    if op.kind in ELEMENTWISE:
        from_end = len(op.output.shape) - op.output.row_axis
        return len(x.shape) >= from_end and x.shape[-from_end] > 1
    return op.kind == "CONCATENATION" or x is op.inputs[0]


def unit_of(op: Op) -> int:
    """The rows of output that come only together."""
    if op.kind not in RESIZES | {"RESHAPE", "DEPTH_TO_SPACE", "TRANSPOSE_CONV"}:
        return 1
    return height_of(op.output) // math.gcd(height_of(op.input), height_of(op.output))


def strip_of(op: Op, wanted: Rows) -> Strip:
    """Of an op that `splits`."""
    if op.kind in ELEMENTWISE or op.kind == "CONCATENATION":
        return Strip(wanted, wanted)
    if op.kind in CONVOLUTIONS | POOLS:
        return _of_window(op, wanted)
    if op.kind == "PAD":
        return _of_pad(op, wanted)
    if op.kind == "SLICE":
        begin = int(op.inputs[1].value[op.output.row_axis])
        return Strip((begin + wanted[0], begin + wanted[1]), wanted)
    return _in_proportion(op, wanted)


def _of_window(op: Op, wanted: Rows) -> Strip:
    side, height, window = op.output.row_axis - 1, height_of(op.input), op.window
    stride = window.stride[side]
    top = wanted[0] * stride - window.pads[side][0]
    bottom = top + (wanted[1] - wanted[0] - 1) * stride + window.span[side]
    if op.kind in CONVOLUTIONS or window.pads == NO_PADS:
        return Strip((max(top, 0), min(bottom, height)), wanted, (max(-top, 0), max(bottom - height, 0)))
    # No value stands for a pool's padding. It keeps its own, on enough rows that the wanted ones see none.
    top, bottom = max(top - top % stride, 0), min(bottom + (height - bottom) % stride, height)
    return Strip((top, bottom), (top // stride, math.ceil(bottom / stride)), window.pads[side])


def _of_pad(op: Op, wanted: Rows) -> Strip:
    """A strip that is all padding still needs a row to pad."""
    before, height = int(op.inputs[1].value[op.output.row_axis, 0]), height_of(op.input)
    top = min(max(wanted[0] - before, 0), height - 1)
    bottom = min(max(wanted[1] - before, top + 1), height)
    start, stop = min(wanted[0], before + top), max(wanted[1], before + bottom)
    return Strip((top, bottom), (start, stop), (before + top - start, stop - before - bottom))


def _in_proportion(op: Op, wanted: Rows) -> Strip:
    count = math.gcd(height_of(op.input), height_of(op.output))
    reads, makes = height_of(op.input) // count, height_of(op.output) // count
    above = below = 0  # rows of the output by which a row of the input reaches beyond its own
    if op.kind == "RESIZE_BILINEAR":
        above, below = (makes // 2, makes // 2) if op.options.halfPixelCenters else (makes - 1, 0)
    elif op.kind == "TRANSPOSE_CONV":
        side = op.output.row_axis - 1
        above = op.window.pads[side][0]
        below = op.window.size[side] - makes - above
    first, stop = max((wanted[0] - below) // makes, 0), min(math.ceil((wanted[1] + above) / makes), count)
    return Strip((first * reads, stop * reads), (first * makes, stop * makes))
