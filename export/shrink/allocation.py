"""One step down: smaller inputs, and the channels that matter least for their cost, until limits are met."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeproof.export.budget import Meter
from edgeproof.export.shrink.groups import Block, Cut, dependency_groups, residual_blocks
from edgeproof.export.shrink.importance import Ranking, bundles, rank_channels
from edgeproof.export.shrink.latency_model import LatencyModel, Workload
from edgeproof.export.shrink.reconstruction import Rescaler, reconstructed
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.teacher import Teacher
from edgeproof.spec.tradeoff import Costs
from edgeproof.support.arrays import Array

_NARROW = 64  # channels, up to which a width is a multiple of 8. Beyond, ARM's kernels like one of 16.
_MOST_WIDTHS = 32  # that a wide layer may choose from
_PEAK_NORM = 8  # a peak that two ops share falls for neither alone, so a norm stands in for the maximum

_BY_SIZE = (1.0, 0.75, 0.5, 0.25, 0.0)  # the shares of a step, in logs, that a smaller input may take
_ATTEMPTS = 4  # to bring a measured file under its limits
_CLOSE = 0.93  # of a limit. A file under this gave up more than it had to.


def widths_under(width: int) -> list[int]:
    """From wide to narrow."""
    step = 16 * -(-width // (16 * _MOST_WIDTHS))
    choices = {4 if width <= 8 else 8, *range(8, _NARROW + 1, 8), *range(_NARROW, width, step)}
    return sorted((one for one in choices if one < width), reverse=True)


@dataclass(frozen=True)
class _Move:
    """Some groups go, or a block."""

    groups: Array
    narrowing: Array  # of each tensor
    block: Block | None = None


class Allocator:
    """Its costs are vectors of time, file size and RAM, in its own units: only their ratios count."""

    def __init__(self, student: Student, rankings: Sequence[Ranking], ms_per_unit: Array) -> None:
        graph = student.graph
        self._student, self._rankings, self._ms_per_unit = student, rankings, ms_per_unit
        self._groups, self._load = dependency_groups(graph), Workload(graph)
        self._importances = np.zeros(self._groups.count)
        for ranking in rankings:
            self._importances[ranking.groups] = ranking.importances
        own = [self._groups.of[x] for x in self._load.tensors]
        self._channel_groups = np.concatenate(own)
        self._channel_tensors = np.repeat(np.arange(len(own)), list(map(len, own)))
        self.costs = self._costs(self._load.widths, self._load.alive)

    def cut_to(self, limits: Array) -> Cut:
        """Where the limits cannot be met, this goes as far as it can."""
        widths, alive = self._load.widths, self._load.alive
        kept, dropped = np.ones(self._groups.count, bool), []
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
            importances = np.array([self._importances[move.groups] @ kept[move.groups] for move in moves])
            best = int(np.argmin(np.where(gains > 0, importances / np.maximum(gains, 1e-30), np.inf)))
            move, widths, alive = queues[best].pop(0), after[best], alives[best]
            if move.block:
                dropped.append(move.block)
            else:
                kept[move.groups] = False
        outermost = (one for one in dropped if not any(one.add in other.branch for other in dropped))
        return Cut(self._student, self._groups, kept, tuple(outermost))

    def costs_of(self, cut: Cut) -> Array:
        return Allocator(cut.student(), (), self._ms_per_unit).costs

    def _costs(self, widths: Array, alive: Array, norm: float = np.inf) -> Array:
        load = self._load
        ram = np.linalg.norm(load.live_bytes(widths, alive).astype(np.float64), norm, axis=-1)
        return np.stack(
            [load.work(widths, alive) @ self._ms_per_unit, load.file_bytes(widths, alive), ram], -1
        )

    def _narrowings(self, ranking: Ranking) -> list[_Move]:
        ends = [len(ranking.groups) - width for width in widths_under(len(ranking.groups))]
        moves = []
        for groups in np.split(ranking.groups, ends)[:-1]:
            tensors = self._channel_tensors[np.isin(self._channel_groups, groups)]
            moves.append(_Move(groups, np.bincount(tensors, minlength=len(self._load.tensors))))
        return moves

    def _block_moves(self) -> list[_Move]:
        """A block is as important as all that its last layer reads."""
        graph, moves = self._student.graph, []
        for block in residual_blocks(graph):
            read = np.unique(self._groups.of[graph.ops[block.last_layer].input])
            if self._importances[read].all():
                moves.append(_Move(read, np.zeros_like(self._load.widths), block))
        return moves

    def _survivors(self, move: _Move) -> Array:
        alive = self._load.alive.copy()
        if move.block:
            alive[[*move.block.branch, move.block.add]] = False
        return alive


class Pruner:
    """Limits are vectors, in the order of the fields of Costs."""

    def __init__(self, teacher: Teacher, meter: Meter, keep_size: bool) -> None:
        self._teacher, self._meter, self._keep_size = teacher, meter, keep_size
        self.times = LatencyModel()

    def sizes(self, student: Student) -> list[Student]:
        """Itself first."""
        return [student, *(() if self._keep_size else student.smaller())]

    def probe(self, original: Student) -> Costs:
        """Time a few unlike cuts of it, to learn what is slow there. This gives the least one's costs."""
        self._measured(original)
        sizes, groups = self.sizes(original), dependency_groups(original.graph)
        rankings = [Ranking(bundle, np.ones(len(bundle))) for bundle in bundles(original.graph, groups)]
        half = len(rankings) // 2
        extremes = (original, rankings[:half]), (original, rankings[half:]), (sizes[-1], rankings)
        cuts = (self._allocator(*one).cut_to(np.full(3, 1e-9)) for one in extremes)
        return [self._measured(cut.student()) for cut in cuts][-1]

    def candidates(
        self, parent: Student, costs: Costs, limits: Array, exact: bool
    ) -> Iterator[tuple[Student, Costs]]:
        """Refitted, from the smallest input to the parent's own.

        If `exact`, each is cut again until it measures within `limits`.
        """
        rankings = rank_channels(parent, dependency_groups(parent.graph), self._teacher)
        allocators = [self._allocator(student, rankings) for student in self.sizes(parent)]
        in_own_units = limits * allocators[0].costs / costs.vector
        rescaler = Rescaler(parent, self._teacher)
        for allocator in _spread(allocators, in_own_units, can_prune=bool(rankings)):
            cut, measured = self._cut_to(allocator, in_own_units, limits, _ATTEMPTS if exact else 1)
            cut = replace(cut, parent=rescaler.matched(cut.parent))
            yield cut.student(reconstructed(cut, self._teacher)), measured

    def _cut_to(self, allocator: Allocator, aim: Array, limits: Array, attempts: int) -> tuple[Cut, Costs]:
        tried = []
        for _ in range(attempts):
            cut = allocator.cut_to(aim)
            shares = (measured := self._measured(cut.student())).vector / limits
            tried.append((shares.max(), cut, measured))
            if _CLOSE <= shares.max() <= 1:
                break
            # The widths come in steps, so the next aim starts from what this cut is foretold to cost.
            reached = allocator.costs_of(cut)
            aim = np.where(np.isfinite(limits), 0.99 * reached / np.maximum(shares, 1e-9), np.inf)
        within = [one for one in tried if one[0] <= 1]
        return (max(within, key=lambda one: one[0]) if within else min(tried, key=lambda one: one[0]))[1:]

    def _allocator(self, student: Student, rankings: Sequence[Ranking]) -> Allocator:
        return Allocator(student, rankings, self.times.ms_per_unit())

    def _measured(self, student: Student) -> Costs:
        costs = self._meter.rough_costs(student.graph, student.spec)
        self.times.add(student.graph, costs.ms)
        return costs


def _spread(allocators: Sequence[Allocator], limits: Array, can_prune: bool) -> list[Allocator]:
    """From a size that makes the whole step by itself to the parent's own."""
    with np.errstate(divide="ignore"):
        to_go = np.array([np.log((one.costs / limits).max()) for one in allocators])
    if not can_prune:
        return [allocators[int(np.argmax(to_go <= 0)) if to_go.min() <= 0 else -1]]
    places = [int(np.abs(to_go - (1 - share) * to_go[0]).argmin()) for share in _BY_SIZE]
    return [allocators[place] for place in dict.fromkeys(places)]
