"""Where each activation lies in TensorFlow Lite Micro's arena, planned ahead and stored in the file.

Its own planner gives every tensor bytes of its own. Here a tensor shares them where its op then copies each
value onto itself (a reshape, or a slice or a concat of whole rows), or has read each before it writes there
(a pad, or an op on each value).
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from edgeproof.graph.graph import ELEMENTWISE, Graph, Op, Tensor
from edgeproof.support.arrays import Array

ALIGNMENT = 16  # of every buffer in the arena
_RETRIES = 300  # more gain under 1%
_NEAR = 1.002  # times the least, at which they stop
_MOST_PROMOTION = 1.5  # by which one retry multiplies a block's priority


class Span(NamedTuple):
    """The bytes from `low` up to `high`, from step `first` to step `last`. Op i runs at step i + 1."""

    low: int
    high: int
    first: int
    last: int


@dataclass(eq=False)
class _Block:
    """Tensors that share bytes, each with its offset."""

    size: int
    members: dict[Tensor, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Placement:
    offsets: Mapping[Tensor, int]
    taken: Array  # a row for each Span

    def bytes_with(self, scratch: Iterable[Sequence[int]]) -> int:
        """With each op's scratch buffers, which the runtime puts into the lowest gaps, the largest first."""
        top = int(self.taken[:, 1].max())
        for step, sizes in enumerate(scratch, 1):
            taken = self.taken[(self.taken[:, 2] <= step) & (step <= self.taken[:, 3]), :2].tolist()
            for size in sorted(map(aligned, filter(None, sizes)), reverse=True):
                offset = _lowest_outside((low - size, high) for low, high in taken)
                taken.append((offset, offset + size))
                top = max(top, offset + size)
        return top


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def live_bytes(graph: Graph) -> Array:
    """At each step. No placement goes under the most of them. `graph` has its ops as they are stored."""
    sharing, changes = _Sharing(graph), [0] * (len(graph.ops) + 2)
    for block in sharing.blocks:
        for low, high, first, last in sharing.spans(block):
            changes[first] += high - low
            changes[last + 1] -= high - low
    return np.cumsum(changes[:-1])


def place(graph: Graph) -> Placement:
    """Each block in turn takes the lowest offset that is free, from the largest down.

    Then, a number of times, those that ended too high move up that order, and all are placed again.
    """
    sharing, least = _Sharing(graph), live_bytes(graph).max()
    shapes = [np.array(sharing.spans(block)) for block in sharing.blocks]
    sizes = np.array([aligned(block.size) for block in sharing.blocks])
    clashes, random = _clashes(shapes), np.random.default_rng(0)
    best = bases = _first_fit(clashes, priorities := sizes.astype(float))
    for _ in range(_RETRIES):
        if (top := (best + sizes).max()) <= _NEAR * least:
            break
        is_high = bases + sizes > random.uniform(least, top)
        priorities = priorities * np.where(is_high, random.uniform(1, _MOST_PROMOTION, len(sizes)), 1)
        bases = _first_fit(clashes, priorities)
        best = min(best, bases, key=lambda one: (one + sizes).max())
    placed = list(zip(best.tolist(), sharing.blocks, shapes, strict=True))
    return Placement(
        {x: base + offset for base, block, _ in placed for x, offset in block.members.items()},
        np.vstack([shape + np.array([base, base, 0, 0]) for base, _, shape in placed]),
    )


def _clashes(shapes: Sequence[Array]) -> list[list[tuple[int, int, int]]]:
    """For each block: another, and the offsets from that one between which the two would meet."""
    spans = np.vstack(shapes)
    owners = np.repeat(np.arange(len(shapes)), list(map(len, shapes)))
    clashes = []
    for index, shape in enumerate(shapes):
        meet = (shape[:, 2:3] <= spans[:, 3]) & (spans[:, 2] <= shape[:, 3:]) & (owners != index)
        own, other = np.nonzero(meet)
        starts, stops = spans[other, 0] - shape[own, 1], spans[other, 1] - shape[own, 0]
        merged: list[tuple[int, int, int]] = []
        for owner, start, stop in sorted(np.column_stack([owners[other], starts, stops]).tolist()):
            if merged and merged[-1][0] == owner and start < merged[-1][2]:
                _, start, reached = merged.pop()
                stop = max(stop, reached)
            merged.append((owner, start, stop))
        clashes.append(merged)
    return clashes


def _first_fit(clashes: Sequence[Sequence[tuple[int, int, int]]], priorities: Array) -> Array:
    bases = [-1] * len(clashes)
    for index in np.argsort(-priorities, kind="stable").tolist():
        bases[index] = _lowest_outside(
            (base + start, base + stop)
            for other, start, stop in clashes[index]
            if (base := bases[other]) >= 0
        )
    return np.array(bases)


def _lowest_outside(ranges: Iterable[tuple[int, int]]) -> int:
    """Their ends are free."""
    offset = 0
    for start, stop in sorted(ranges):
        if start >= offset:
            break
        offset = max(offset, stop)
    return offset


def view_offset(op: Op) -> int | None:
    """Where the output lies in the input, if it is one stretch of it that starts on an aligned byte."""
    if op.kind not in ("RESHAPE", "SLICE") or op.variables != op.inputs[:1]:
        return None
    if op.kind == "RESHAPE":
        return 0
    x, y = op.inputs[0], op.output
    axis = y.row_axis
    if x.shape[axis + 1 :] != y.shape[axis + 1 :]:
        return None
    begin = op.inputs[1].value.tolist()
    skipped = sum(index * math.prod(x.shape[place + 1 :]) for place, index in enumerate(begin))
    offset = skipped * x.dtype.itemsize
    return None if offset % ALIGNMENT else offset


def _joins_rows(op: Op) -> bool:
    return op.kind == "CONCATENATION" and op.axis <= op.output.row_axis and op.activation == "NONE"


class _Sharing:
    def __init__(self, graph: Graph) -> None:
        self._first, self._last = dict.fromkeys(graph.inputs, 0), dict.fromkeys(graph.inputs, 0)
        for step, op in enumerate(graph.ops, 1):
            self._first.update(dict.fromkeys(op.outputs, step))
            self._last.update(dict.fromkeys(op.inputs + op.outputs, step))
        self._last.update(dict.fromkeys(graph.outputs, len(graph.ops)))
        self._outputs = set(graph.outputs)
        self._joined = {x for op in graph.ops if _joins_rows(op) for x in op.inputs}
        self._slices = {op.output for op in graph.ops if op.kind == "SLICE"}
        self._block_of = {x: _Block(x.nbytes, {x: 0}) for x in self._first}
        for step, op in enumerate(graph.ops, 1):
            self._share(op, step)
        self.blocks = list(dict.fromkeys(self._block_of.values()))

    def spans(self, block: _Block) -> list[Span]:
        """No two have a byte in common."""
        own = [
            Span(low, low + aligned(x.nbytes), self._first[x], self._last[x])
            for x, low in block.members.items()
        ]
        if len(own) == 1:
            return own
        spans = []
        for low, high in pairwise(sorted({edge for span in own for edge in span[:2]})):
            over = [span for span in own if span.low <= low < span.high]
            spans.append(Span(low, high, min(one.first for one in over), max(one.last for one in over)))
        return spans

    def _share(self, op: Op, step: int) -> None:
        y = op.output
        if _joins_rows(op):
            offsets = accumulate((x.nbytes for x in op.inputs), initial=0)
            for x, offset in zip(op.inputs, offsets, strict=False):
                # The few rows kept from the last strip wait elsewhere, so this one can take that one's place.
                waits = x in self._slices and not self._slices.issuperset(op.inputs)
                if offset % ALIGNMENT == 0 and self._fills_block(x) and not waits:
                    self._move(x, y, offset)
        elif (start := view_offset(op)) is not None:
            # Rows on their way into a concat are copied straight to their place there.
            if y not in self._joined or y.size == op.input.size:
                self._move(y, op.input, start)
        elif op.kind == "PAD" and self._is_spent(x := op.inputs[0], step):
            # The output is written from its start, and stays a row behind the input, which ends a row later.
            row = math.prod(x.shape[-2:]) * x.dtype.itemsize
            if 2 * row < x.nbytes:
                self._move(x, y, aligned(y.nbytes - x.nbytes + row))
        elif op.kind in ELEMENTWISE:
            alike = (x for x in op.inputs if (x.shape, x.dtype) == (y.shape, y.dtype))
            if spent := next((x for x in alike if self._is_spent(x, step)), None):
                self._move(y, spent, 0)

    def _fills_block(self, x: Tensor) -> bool:
        return x in self._block_of and self._block_of[x].size == x.nbytes

    def _is_spent(self, x: Tensor, step: int) -> bool:
        """Whether nothing reads its bytes after this step, or at this step in another order."""
        return self._fills_block(x) and all(
            one not in self._outputs and self._last[one] < step + (one is x)
            for one in self._block_of[x].members
        )

    def _move(self, x: Tensor, into: Tensor, offset: int) -> None:
        """`x` fills its block."""
        guests, host = self._block_of[x], self._block_of[into]
        if guests is not host:
            start = host.members[into] + offset
            host.members.update({one: start + low for one, low in guests.members.items()})
            host.size = max(host.size, start + guests.size)
            self._block_of.update(dict.fromkeys(guests.members, host))
