"""Where to cut a network into stages, and each stage into strips.

Thinner strips hold less, but each copy of an op takes records in the arena and bytes in the file. So for ever
lower ceilings on the activations, dynamic programming over the cuts finds the fewest records under each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from edgeproof.export.tiling.stages import Operands, Stops, in_strips, strips_under
from edgeproof.graph.arena import op_bytes, record_bytes
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.graph.placement import live_bytes

_CEILING_STEP = 0.98  # from the last peak to the next ceiling
_STRIP_STEP = 0.85  # from one size of strips to the next
_FEWEST_STRIP_BYTES = 256  # about what the records of one more op take
_MOST_GAIN = 1.5  # times the bytes of a strip, by which thinner ones can lower a peak
_MOST_BLOCKS = 8  # of a stage, each from one cut to the next
_PATIENCE = 4  # ceilings past the one that gave the least arena
_MOST_WORK = 150_000  # ops built in all, which takes some seconds. By a clock, the file would vary.


@dataclass(frozen=True)
class Tiling:
    """Of a stage, or of several in a row."""

    ops: tuple[Op, ...]
    peak: int
    records: int

    @property
    def least_arena(self) -> int:
        """Were the activations placed with no gap."""
        return self.peak + self.records


def tilings(graph: Graph) -> Iterator[Tiling]:
    """With ever more strips, until their records cost more than they save."""
    search = _Search(graph)
    peak, least, misses = search.untiled.peak, search.untiled.least_arena, 0
    while misses < _PATIENCE and (tiling := search.under(int(_CEILING_STEP * peak), least)):
        yield tiling
        misses = 0 if tiling.least_arena < least else misses + 1
        peak, least = tiling.peak, min(least, tiling.least_arena)


class _Search:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._operands, self._work = graph, Operands(), 0
        self._held = _held_between_ops(graph)
        self._bytes = [sum(x.nbytes for x in tensors) for tensors in self._held]
        self._cuts = _valleys(self._bytes)
        self._part, self._strips, self._built = (
            cache(self._part_of),
            cache(self._strips_of),
            cache(self._build),
        )
        self._blocks = [
            self._build(start, stop, ((),) * (stop - start)) for start, stop in pairwise(self._cuts)
        ]
        self.untiled = _joined(self._blocks)

    def under(self, ceiling: int, most_records: int) -> Tiling | None:
        """The one of the fewest records."""
        best: list[tuple[int, tuple[Tiling, ...]] | None] = [(0, ())]  # records and stages, up to each cut
        is_over = [block.peak > ceiling for block in self._blocks]
        for last, block in enumerate(self._blocks):
            found = None
            if not is_over[last] and (before := best[last]):
                found = before[0] + block.records, (*before[1], block)
            for first in range(last, max(last - _MOST_BLOCKS, -1), -1):
                # A block that fits may still start a stage or end one, to spare it a large cut.
                own = is_over[first : last + 1]
                if (before := best[first]) and any(own[:2]) and any(own[-2:]):
                    allowed = (found[0] if found else most_records) - before[0]
                    if stage := self._stage(self._cuts[first], self._cuts[last + 1], ceiling, allowed):
                        found = before[0] + stage.records, (*before[1], stage)
            best.append(found)
        return _joined(best[-1][1]) if best[-1] else None

    def _stage(self, start: int, stop: int, ceiling: int, allowed_records: int) -> Tiling | None:
        """In the thickest strips that fit."""
        if max(self._bytes[start], self._bytes[stop]) >= ceiling:
            return None
        strip_bytes = self.untiled.peak
        while strip_bytes > _FEWEST_STRIP_BYTES and self._work < _MOST_WORK:
            strip_bytes = int(strip_bytes * _STRIP_STEP)
            if strip_bytes > ceiling:
                continue
            stops, least_records = self._strips(start, stop, strip_bytes)
            if least_records >= allowed_records:
                break
            stage = self._built(start, stop, stops)
            if stage.records >= allowed_records or stage.peak - ceiling > _MOST_GAIN * strip_bytes:
                break
            if stage.peak <= ceiling:
                return stage
        return None

    def _part_of(self, start: int, stop: int) -> Graph:
        return Graph(self._graph.ops[start:stop], self._held[start], self._held[stop])

    def _strips_of(self, start: int, stop: int, strip_bytes: int) -> tuple[Stops, int]:
        """With the records that the copies of its ops take, beside which come slices and concats."""
        stage = self._part(start, stop)
        stops = strips_under(stage, strip_bytes)
        self._work += sum(map(len, stops)) // 8
        return stops, sum(len(own) * op_bytes(op) for op, own in zip(stage.ops, stops, strict=True))

    def _build(self, start: int, stop: int, stops: Stops) -> Tiling:
        stage = in_strips(self._part(start, stop), stops, self._operands)
        self._work += len(stage.ops)
        return Tiling(stage.ops, int(live_bytes(stage).max()), record_bytes(stage.ops))


def _joined(stages: Sequence[Tiling]) -> Tiling:
    ops = tuple(op for stage in stages for op in stage.ops)
    return Tiling(ops, max(stage.peak for stage in stages), record_bytes(ops))


def _held_between_ops(graph: Graph) -> list[tuple[Tensor, ...]]:
    """Before each op, and behind the last."""
    held = [tuple(dict.fromkeys(y for y in graph.outputs if not y.is_constant))]
    for op in reversed(graph.ops):
        held.append(tuple(x for x in dict.fromkeys(held[-1] + op.variables) if x not in op.outputs))
    return held[::-1]


def _valleys(sizes: list[int]) -> list[int]:
    """Both ends, and the places where what is held stops falling, or falls much more slowly."""
    inner = (
        place
        for place, (before, own, after) in enumerate(zip(sizes, sizes[1:], sizes[2:], strict=False), 1)
        if (own <= min(before, after) and own < max(before, after)) or 2 * own**2 <= before * after
    )
    return [0, *inner, len(sizes) - 1]
