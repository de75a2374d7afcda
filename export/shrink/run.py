"""The work of `shrink`, in a child process: measure, search, and write the best candidate's files."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from edgeproof.export.cache_key import inputs_sha256
from edgeproof.export.checker import require_skill
from edgeproof.export.folder import Folder
from edgeproof.export.naming import with_plain_names
from edgeproof.export.reference import Reference, outputs_of
from edgeproof.export.shrink.channels import pinning_ops, tie_channels
from edgeproof.export.shrink.costs import Meter
from edgeproof.export.shrink.delivery import Delivered, Delivery
from edgeproof.export.shrink.journal import Candidate, Journal
from edgeproof.export.shrink.judge import Judge
from edgeproof.export.shrink.lessons import Lessons
from edgeproof.export.shrink.options import ShrinkOptions
from edgeproof.export.shrink.pruner import Pruner, Ranker
from edgeproof.export.shrink.refusals import out_of_reach, require_shrinkable, too_lossy
from edgeproof.export.shrink.search import Search
from edgeproof.export.shrink.splits import Splits, decoded, has_truths, open_samples
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.workers import open_workers
from edgeproof.export.training.machine import note_gpu
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.source import Source
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.spec.manifest import Manifest
from edgeproof.spec.tradeoff import Loss, TradeOff
from edgeproof.support.arrays import Array
from edgeproof.support.progress import note, step
from edgeproof.support.text import some_of

# The real file has a longer card than a candidate's, and a timed one must meet its limit when timed again.
_EXACT_MARGIN, _TIMED_MARGIN = 0.995, 0.97
# Writing the files, and a step's pruning, take about so many times as long as measuring the first forms.
_WRITING, _PRUNING = 4.0, 7.0
_FALLBACKS = 2  # slower candidates that are tried if one fails its check


@dataclass(frozen=True)
class Folders:
    work: Path  # outlasts a kill
    out: Folder


def run(
    source: Source, options: ShrinkOptions, folders: Folders, started: float, rank: Ranker | None
) -> Manifest:
    with open_target(options.target) as target:
        return _Run(source, options, folders, target, rank).finish(started)


class _Run:
    def __init__(
        self, source: Source, options: ShrinkOptions, folders: Folders, target: Target, rank: Ranker | None
    ) -> None:
        self._options, self._folders, self._target = options, folders, target
        staging, (data, held_out) = folders.out.staging, open_samples(options.data, options.held_out)
        target.machine()  # a device that is missing shows before the long work
        with step(f"Converting {source.name}"):
            loaded = load_model(source, data) if has_truths(data) else load_model(source, None, data)
            self._original = original = Student.of(with_plain_names(loaded.adapter.graph()), loaded.spec)
        self._source = source = loaded.source
        folders.out.require_room_for(loaded.spec)
        require_shrinkable(source, original, options.keep_size)
        self._splits = splits = Splits.of(source, data, held_out)
        checking = decoded(splits.checking, loaded.spec, staging / "checking")
        expected = outputs_of(source.name, loaded.spec, loaded.adapter.run, checking, staging / "original")
        require_skill(Reference(source, loaded.spec, original.graph, None, None, checking, expected))
        samples = decoded(splits.training, loaded.spec, staging / "training")
        self._lessons = Lessons(original, samples, source.seed)
        self._meter = Meter(original, samples, target, options.build, staging)
        self._pruner = Pruner(self._lessons, self._meter, options.keep_size, rank)
        # A budget's search does not depend on --max-drop, so a run with a higher one goes on from it.
        aim = options.budget or options.max_drop, options.target, options.for_, options.keep_size
        self._key = inputs_sha256(source, aim, [splits.training, splits.choosing])
        self._delivery = Delivery(
            source, original, splits, expected, options.build, self._meter, self._key, staging
        )
        self._limits = options.budget.limits(self._meter.original)
        ops = pinning_ops(original.graph, tie_channels(original.graph))
        self._untouched = [f"{op.kind} at {op.output.name}" for op in ops]

    def finish(self, started: float) -> Manifest:
        options, costs = self._options, self._meter.original
        journal = Journal(
            self._folders.work, self._key, started, Candidate(self._original, "original", costs, Loss())
        )
        note(f"In int8 it takes {costs.ms:.3g} ms on {self._target.name}, in {costs.kb:,.0f} kB.")
        if options.budget and (costs.vector <= self._limits).all():
            note(f"That meets {options.budget} already, so nothing is pruned.")
        else:
            self._search(journal)
        chosen, delivered = (
            self._within_budget(journal) if options.budget else self._fastest(journal.candidates)
        )
        tried = [one.tried for one in journal.candidates]
        tried[chosen] = tried[chosen].model_copy(update={"costs": delivered.costs} if chosen else {})
        tradeoff = TradeOff(
            name=self._source.name,
            target=self._target.name,
            simulated=self._target.simulated,
            max_drop=options.max_drop,
            chosen_on=str(self._splits.choosing.origin()),
            tried=tuple(tried),
            chosen=chosen,
            untouched=tuple(self._untouched),
            minutes=journal.seconds / 60,
        )
        assert delivered.manifest
        return delivered.manifest.model_copy(update={"tradeoff": tradeoff})

    def _search(self, journal: Journal) -> None:
        options, original = self._options, self._original
        if self._untouched:
            note(f"Leaving the channels of {some_of(self._untouched)}.")
        note_gpu()
        before = time.monotonic()
        with step(f"Timing some forms of it on {self._target.name}"):
            least = self._pruner.probe(original)
        if (least.vector > self._limits).any():
            raise out_of_reach(options, self._meter.original, least)
        judge = Judge(
            original, self._splits.choosing, self._splits.chooses_on_seen, self._folders.out.staging
        )
        pace = time.monotonic() - before
        seconds = 60 * options.minutes - _WRITING * pace
        if seconds < journal.seconds + _PRUNING * pace and not journal.candidates[1:]:
            note(
                f"--minutes {options.minutes:g} leaves no time to train on this machine, and may be overrun."
            )
        with open_workers(self._lessons, options.ray) as workers:
            search = Search(
                journal,
                self._pruner,
                judge,
                self._lessons,
                workers,
                seconds,
                _PRUNING * pace,
                self._source.seed,
            )
            if options.budget:
                search.within(
                    self._with_margins(self._limits), partial(self._delivery.costs, limits=self._limits)
                )
            else:
                search.fastest(judge.provable(options.max_drop, len(self._splits.checking)))

    def _with_margins(self, limits: Array) -> Array:
        time_margin = _EXACT_MARGIN if self._target.simulated else _TIMED_MARGIN
        return np.asarray(limits * [time_margin, _EXACT_MARGIN, 1])

    def _within_budget(self, journal: Journal, attempts: int = 2) -> tuple[int, Delivered]:
        """Training may have changed what the real file costs. It is then cut once more."""
        options, candidates, last = self._options, journal.candidates, journal.candidates[-1]
        if last.loss.points - last.loss.error > options.max_drop:
            raise too_lossy(options, candidates, f"loses about {last.loss.points:.1f} points")
        delivered = self._delivery.write(last.student, self._limits)
        if delivered.shortfall:
            raise too_lossy(options, candidates, delivered.shortfall)
        if (delivered.costs.vector <= self._limits).all():
            return len(candidates) - 1, delivered
        if attempts == 1:
            raise out_of_reach(options, self._meter.original, delivered.costs)
        note("The file itself is over the budget, so it is pruned a little further.")
        self._search(journal)
        return self._within_budget(journal, attempts - 1)

    def _fastest(self, candidates: Sequence[Candidate]) -> tuple[int, Delivered]:
        """The original itself, if no other will do."""
        within = [one for one in candidates[1:] if one.loss.points <= self._options.max_drop]
        ranked = sorted(within, key=lambda one: (one.costs.ms, one.loss.points))
        for candidate in ranked[: 1 + _FALLBACKS]:
            delivered = self._delivery.write(candidate.student, self._limits)
            if not delivered.shortfall:
                return next(place for place, one in enumerate(candidates) if one is candidate), delivered
            note(f"Passing over a candidate that {delivered.shortfall}.")
        note(
            f"No faster network is shown to lose at most --max-drop {self._options.max_drop:g}, so the "
            "model is written as it is. More --minutes, or samples of more scenes, may find one."
        )
        return 0, self._delivery.write(self._original, self._limits)
