"""A run of ops, strip by strip.

Each op computes each of its rows once, just before they are needed. The rows that two strips of a reader
share are kept for the second, as in a line buffer, so a convolution does no more work than before.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from edgeproof.export.tiling.rows import Rows, Strip, has_rows, height_of, splits, strip_of, unit_of
from edgeproof.graph.graph import CONVOLUTIONS, NO_PADS, RESIZES, Graph, Op, Tensor, constant
from edgeproof.graph.placement import view_offset
from edgeproof.support.arrays import Shape

Stops: TypeAlias = tuple[tuple[int, ...], ...]  # for each op, the row at which each of its strips stops

_MOST_PARTS = 10  # of a concat, in TFLite Micro


class _Piece(NamedTuple):
    """The `rows` of a map are in `tensor`, which starts at its row `origin`."""

    rows: Rows
    tensor: Tensor
    origin: int


class Operands(dict[tuple[int, ...] | tuple[Rows, ...], Tensor]):
    """Each tensor takes a record in the arena, so equal offsets, shapes and pads are one constant."""

    def __missing__(self, values: tuple[int, ...] | tuple[Rows, ...]) -> Tensor:
        return self.setdefault(values, constant(values, np.int32))


def strips_under(stage: Graph, most_bytes: int) -> Stops:
    """Such that the inputs and the output of a strip take about `most_bytes`.

    An op stops where its most finely cut reader needs it to, so that few strips must be cut or joined.
    """
    stops: dict[Op, tuple[int, ...]] = {}
    for op in reversed(stage.ops):
        y, height = op.output, height_of(op.output)
        if not splits(op):
            stops[op] = (height,)
            continue
        needs = [
            [strip_of(reader, (stop - 1, stop)).reads[1] for stop in stops[reader][:-1]]
            for reader in stage.consumers[y]
            if stops[reader][1:] and has_rows(reader, y)
        ]
        unit, finest = unit_of(op), max(needs, key=lambda need: (len(need), sum(need)), default=[])
        edges = sorted({0, *(-(-stop // unit) for stop in finest), height // unit})
        held = y.nbytes + sum(x.nbytes for x in op.variables if has_rows(op, x))
        most = max(most_bytes * height // (unit * held), 1)
        stops[op] = tuple(unit * stop for rows in pairwise(edges) for stop in _evenly(rows, most))
    return tuple(stops[op] for op in stage.ops)


def _evenly(rows: Rows, most: int) -> Iterator[int]:
    start, length = rows[0], rows[1] - rows[0]
    count = -(-length // most)
    return (start + length * (index + 1) // count for index in range(count))


def in_strips(stage: Graph, stops: Stops, operands: Operands) -> Graph:
    """It has the same input and output tensors, and its ops as they are stored."""
    return _Tiler(stage, operands).tiled(stops)


class _Tiler:
    def __init__(self, stage: Graph, operands: Operands) -> None:
        self._stage, self._operands = stage, operands
        self._producers: dict[Tensor, Op] = {}
        self._pieces: dict[Tensor, list[_Piece]] = {}  # of the maps that are not made whole
        self._cut: dict[tuple[Tensor, Rows], Tensor] = {}

    def tiled(self, stops: Stops) -> Graph:
        for op, own in zip(self._stage.ops, stops, strict=True):
            if own[1:]:
                self._pieces[op.output] = [self._piece(op, rows) for rows in pairwise((0, *own))]
            else:
                self._add(replace(op, inputs=tuple(map(self._whole, op.inputs))))
        # Asked for in this order, the outputs advance side by side.
        outputs = self._stage.outputs
        progress = {
            piece.tensor: piece.rows[1] / height_of(y) for y in outputs for piece in self._pieces.get(y, ())
        }
        wanted = [*sorted(progress, key=progress.__getitem__), *map(self._whole, outputs)]
        ops = Graph.between(self._stage.inputs, wanted, self._producers).ops
        return replace(self._stage, ops=_with_early_slices(ops, self._stage.inputs))

    def _piece(self, op: Op, rows: Rows) -> _Piece:
        strip, axis = strip_of(op, rows), op.output.row_axis
        x, *others = (self._rows(x, strip.reads) if has_rows(op, x) else self._whole(x) for x in op.inputs)
        y = _with_height(op.output, axis, strip.makes)
        window = op.window
        if op.kind in CONVOLUTIONS:
            pads = (strip.pads, window.pads[1]) if axis == 1 else (window.pads[0], strip.pads)
            window = replace(window, pads=pads)
        inputs = (x, *(self._operands_for(op, strip, y.shape) or others))
        options = None if op.kind == "RESHAPE" else op.options  # which may hold the old shape
        self._add(replace(op, inputs=inputs, outputs=(y,), window=window, options=options))
        return _Piece(rows, y, strip.makes[0])

    def _operands_for(self, op: Op, strip: Strip, shape: Shape) -> Sequence[Tensor]:
        """Those that hold a number of rows."""
        axis, known = op.output.row_axis, self._operands
        if op.kind == "RESHAPE":
            return [known[shape]]
        if op.kind in RESIZES:
            return [known[shape[1:3]]]
        if op.kind == "SLICE":
            begin = op.inputs[1].value.tolist()
            return [known[(*begin[:axis], 0, *begin[axis + 1 :])], known[shape]]
        if op.kind == "PAD":
            pads = [(before, after) for before, after in op.inputs[1].value.tolist()]
            return [known[(*pads[:axis], strip.pads, *pads[axis + 1 :])]]
        return []

    def _whole(self, x: Tensor) -> Tensor:
        return self._rows(x, (0, height_of(x))) if x in self._pieces else x

    def _rows(self, x: Tensor, rows: Rows) -> Tensor:
        if (x, rows) not in self._cut:
            axis, (start, stop), everything = x.row_axis, rows, (0, height_of(x))
            parts = [
                self._slice(tensor, axis, (max(start, top) - origin, min(stop, bottom) - origin))
                for (top, bottom), tensor, origin in self._pieces.get(x, [_Piece(everything, x, 0)])
                if top < stop and start < bottom
            ]
            self._cut[x, rows] = self._concat(parts, axis, x if rows == everything else None)
        return self._cut[x, rows]

    def _slice(self, x: Tensor, axis: int, rows: Rows) -> Tensor:
        if rows == (0, x.shape[axis]):
            return x
        if x.is_constant:
            return constant(x.value.take(range(*rows), axis), x.dtype, x.quantization)
        y = _with_height(x, axis, rows)
        begin = tuple(rows[0] if one == axis else 0 for one in range(len(x.shape)))
        self._add(Op("SLICE", (x, self._operands[begin], self._operands[y.shape]), (y,)))
        return y

    def _concat(self, parts: list[Tensor], axis: int, y: Tensor | None = None) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        while len(parts) > _MOST_PARTS:
            parts = [
                self._concat(parts[i : i + _MOST_PARTS], axis) for i in range(0, len(parts), _MOST_PARTS)
            ]
        y = y or _with_height(parts[0], axis, (0, sum(part.shape[axis] for part in parts)))
        self._add(Op("CONCATENATION", tuple(parts), (y,), axis=axis))
        return y

    def _add(self, op: Op) -> None:
        x, window = op.inputs[0], op.window
        if op.kind in CONVOLUTIONS and window.pads not in (NO_PADS, window.same_pads(x.shape)):
            pads = (0, 0), *window.pads, (0, 0)
            shape = tuple(side + sum(pair) for side, pair in zip(x.shape, pads, strict=True))
            padded = Tensor("", shape, x.dtype, quantization=x.quantization)
            self._add(Op("PAD", (x, self._operands[pads]), (padded,)))
            op = replace(op, inputs=(padded, *op.inputs[1:]), window=replace(window, pads=NO_PADS))
        self._producers.update(dict.fromkeys(op.outputs, op))


def _with_height(x: Tensor, axis: int, rows: Rows) -> Tensor:
    shape = *x.shape[:axis], rows[1] - rows[0], *x.shape[axis + 1 :]
    return Tensor("", shape, x.dtype, quantization=x.quantization)


def _with_early_slices(ops: Sequence[Op], inputs: Sequence[Tensor]) -> tuple[Op, ...]:
    """A tensor's slices come right behind it, so that its other rows are free once they have been read.

    That does not pay where the slices would be copies of most of it.
    """
    slices: dict[Tensor, list[Op]] = defaultdict(list)
    for op in ops:
        if op.kind == "SLICE" and op.variables == op.inputs[:1]:
            slices[op.input].append(op)

    def early(tensors: Sequence[Tensor]) -> Iterator[Op]:
        for x in filter(slices.__contains__, tensors):
            copied = sum(op.output.size for op in slices[x] if view_offset(op) is None)
            yield from slices[x] if copied <= x.size / 2 else ()

    ordered = dict.fromkeys(early(inputs))
    for op in ops:
        ordered.update(dict.fromkeys([op, *early(op.outputs)]))
    return tuple(ordered)
