"""Spend the channels: take away those that do the least harm for what they save, until the limits are met."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.export.shrink.blocks import Block, residual_blocks
from edgeproof.export.shrink.channels import tie_channels
from edgeproof.export.shrink.costs import Workload
from edgeproof.export.shrink.cut import Cut
from edgeproof.export.shrink.ranking import Ranking
from edgeproof.export.shrink.student import Student
from edgeproof.support.arrays import Array

_NARROW = (
    64  # channels, up to which a width is a multiple of 8. Beyond, it is one of 16, as ARM's kernels like.
)
_MOST_WIDTHS = 32  # that a wide layer may choose from
_PEAK_NORM = 8  # a peak that two ops share falls for neither alone, so a norm stands in for the maximum


def widths_under(width: int) -> list[int]:
    """From wide to narrow."""
    step = 16 * -(-width // (16 * _MOST_WIDTHS))
    choices = {4 if width <= 8 else 8, *range(8, _NARROW + 1, 8), *range(_NARROW, width, step)}
    return sorted((one for one in choices if one < width), reverse=True)


@dataclass(frozen=True)
class _Move:
    """Some ties go, or a block."""

    ties: Array
    narrowing: Array  # of each tensor
    block: Block | None = None


class Allocator:
    """Its costs are vectors of time, file size and RAM, in its own units: only their ratios count."""

    def __init__(self, student: Student, rankings: Sequence[Ranking], ms_per_unit: Array) -> None:
        graph = student.graph
        self._student, self._rankings, self._ms_per_unit = student, rankings, ms_per_unit
        self._ties, self._load = tie_channels(graph), Workload(graph)
        self._harms = np.zeros(self._ties.count)
        for ranking in rankings:
            self._harms[ranking.ties] = ranking.harms
        own = [self._ties.of[x] for x in self._load.tensors]
        self._channel_ties = np.concatenate(own)
        self._channel_tensors = np.repeat(np.arange(len(own)), list(map(len, own)))
        self.costs = self._costs(self._load.widths, self._load.alive)

    def cut_to(self, limits: Array) -> Cut:
        """Where the limits cannot be met, this goes as far as it can."""
        widths, alive = self._load.widths, self._load.alive
        kept, dropped = np.ones(self._ties.count, bool), []
        queues = [*map(self._narrowings, self._rankings), *([move] for move in self._block_moves())]
        while (excess := self._costs(widths, alive) - limits).max() > 0:
            if not (queues := list(filter(None, queues))):
                break
            moves = [queue[0] for queue in queues]
            after = np.array([widths - move.narrowing for move in moves])
            alives = np.array([alive & self._survivors(move) for move in moves])
            saved = self._costs(widths, alive, _PEAK_NORM) - self._costs(after, alives, _PEAK_NORM)
            # What a move saves beyond the limit is worth nothing.
            gains = (np.minimum(saved, np.maximum(excess, 0)) / limits).sum(1) * (after > 0).all(1)
            if gains.max() <= 0:
                break
            harms = np.array([self._harms[move.ties] @ kept[move.ties] for move in moves])
            best = int(np.argmin(np.where(gains > 0, harms / np.maximum(gains, 1e-30), np.inf)))
            move, widths, alive = queues[best].pop(0), after[best], alives[best]
            if move.block:
                dropped.append(move.block)
            else:
                kept[move.ties] = False
        outermost = (one for one in dropped if not any(one.add in other.branch for other in dropped))
        return Cut(self._student, self._ties, kept, tuple(outermost))

    def costs_of(self, cut: Cut) -> Array:
        return Allocator(cut.student(), (), self._ms_per_unit).costs

    def _costs(self, widths: Array, alive: Array, norm: float = np.inf) -> Array:
        load = self._load
        ram = np.linalg.norm(load.live_bytes(widths, alive).astype(np.float64), norm, axis=-1)
        return np.stack(
            [load.work(widths, alive) @ self._ms_per_unit, load.file_bytes(widths, alive), ram], -1
        )

    def _narrowings(self, ranking: Ranking) -> list[_Move]:
        ends = [len(ranking.ties) - width for width in widths_under(len(ranking.ties))]
        moves = []
        for ties in np.split(ranking.ties, ends)[:-1]:
            tensors = self._channel_tensors[np.isin(self._channel_ties, ties)]
            moves.append(_Move(ties, np.bincount(tensors, minlength=len(self._load.tensors))))
        return moves

    def _block_moves(self) -> list[_Move]:
        """Dropping a block does the harm of removing all that its last layer reads."""
        graph, moves = self._student.graph, []
        for block in residual_blocks(graph):
            read = np.unique(self._ties.of[graph.ops[block.last_layer].input])
            if self._harms[read].all():
                moves.append(_Move(read, np.zeros_like(self._load.widths), block))
        return moves

    def _survivors(self, move: _Move) -> Array:
        alive = self._load.alive.copy()
        if move.block:
            alive[[*move.block.branch, move.block.add]] = False
        return alive
