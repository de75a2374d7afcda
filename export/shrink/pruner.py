"""One step down: the candidates that meet some limits, with smaller inputs and narrower layers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from edgeproof.export.shrink.allocation import Allocator
from edgeproof.export.shrink.channels import tie_channels
from edgeproof.export.shrink.costs import Meter, TimeModel
from edgeproof.export.shrink.cut import Cut
from edgeproof.export.shrink.lessons import Lessons
from edgeproof.export.shrink.ranking import Ranking, bundles, rank_channels
from edgeproof.export.shrink.refitting import refitted
from edgeproof.export.shrink.rescaling import Rescaler
from edgeproof.export.shrink.student import Student
from edgeproof.graph.channel_groups import ChannelGroups
from edgeproof.spec.tradeoff import Costs
from edgeproof.support.arrays import Array

Ranker: TypeAlias = Callable[[Student, ChannelGroups, Lessons], list[Ranking]]

_BY_SIZE = (1.0, 0.75, 0.5, 0.25, 0.0)  # the shares of a step, in logs, that a smaller input may take
_ATTEMPTS = 4  # to bring a measured file under its limits
_CLOSE = 0.93  # of a limit. A file under this gave up more than it had to.


class Pruner:
    """Limits are vectors, in the order of the fields of Costs."""

    def __init__(self, lessons: Lessons, meter: Meter, keep_size: bool, rank: Ranker | None = None) -> None:
        self._lessons, self._meter, self._keep_size = lessons, meter, keep_size
        self._rank, self.times = rank or rank_channels, TimeModel()

    def sizes(self, student: Student) -> list[Student]:
        """Itself first."""
        return [student, *(() if self._keep_size else student.smaller())]

    def probe(self, original: Student) -> Costs:
        """Time a few unlike forms of it, to learn what is slow there. This gives the least one's costs."""
        self.times.add(original.graph, self._meter.original.ms)
        sizes, ties = self.sizes(original), tie_channels(original.graph)
        rankings = [Ranking(bundle, np.ones(len(bundle))) for bundle in bundles(original.graph, ties)]
        half = len(rankings) // 2
        forms = (original, rankings[:half]), (original, rankings[half:]), (sizes[-1], rankings)
        cuts = (self._allocator(*form).cut_to(np.full(3, 1e-9)) for form in forms)
        return [self._measured(cut) for cut in cuts][-1]

    def candidates(
        self, parent: Student, costs: Costs, limits: Array, exact: bool
    ) -> Iterator[tuple[Student, Costs]]:
        """Refitted, from the smallest input to the parent's own.

        If `exact`, each is cut again until it measures within `limits`.
        """
        rankings = self._rank(parent, tie_channels(parent.graph), self._lessons)
        allocators = [self._allocator(student, rankings) for student in self.sizes(parent)]
        in_own_units = limits * allocators[0].costs / costs.vector
        rescaler = Rescaler(parent, self._lessons)
        for allocator in _spread(allocators, in_own_units, can_prune=bool(rankings)):
            cut, measured = self._cut_to(allocator, in_own_units, limits, _ATTEMPTS if exact else 1)
            cut = replace(cut, parent=rescaler.matched(cut.parent))
            yield cut.student(refitted(cut, self._lessons)), measured

    def _cut_to(self, allocator: Allocator, aim: Array, limits: Array, attempts: int) -> tuple[Cut, Costs]:
        tried = []
        for _ in range(attempts):
            cut = allocator.cut_to(aim)
            shares = (measured := self._measured(cut)).vector / limits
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

    def _measured(self, cut: Cut) -> Costs:
        costs = self._meter.measure(student := cut.student())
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
