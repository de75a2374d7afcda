"""The work of `shrink`, in a child process: measure, search, and write the best candidate's files."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from edgeproof.export.budget import Meter
from edgeproof.export.cache_key import inputs_sha256
from edgeproof.export.checker import TooLossyError, require_skill
from edgeproof.export.exporter import Exporter
from edgeproof.export.folder import Folders
from edgeproof.export.naming import with_plain_names
from edgeproof.export.options import Options
from edgeproof.export.pipeline import stored_network
from edgeproof.export.reference import Reference, outputs_of
from edgeproof.export.shrink.allocation import Pruner, widths_under
from edgeproof.export.shrink.checkpoint import Candidate, Checkpoint
from edgeproof.export.shrink.groups import dependency_groups, pinning_ops
from edgeproof.export.shrink.importance import bundles
from edgeproof.export.shrink.options import ShrinkOptions
from edgeproof.export.shrink.search import LossEstimator, Search, open_workers
from edgeproof.export.shrink.splits import Splits, decoded, has_truths, open_samples
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.teacher import Teacher
from edgeproof.export.training.executor import runs_in_batches, untrainable_op
from edgeproof.export.training.loop import note_gpu
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.source import Source
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.spec.manifest import Manifest
from edgeproof.spec.tradeoff import Costs, Loss, TradeOff
from edgeproof.support.arrays import Array
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from edgeproof.support.progress import note, step
from edgeproof.support.text import some_of

# Writing the files, and a step's pruning, take about so many times as long as timing the first cuts.
_WRITING, _PRUNING = 4.0, 7.0
_FALLBACKS = 2  # slower candidates that are tried if one fails its check


@dataclass(frozen=True)
class Delivered:
    manifest: Manifest | None  # None if a file loses too much
    costs: Costs
    shortfall: str | None


def run(source: Source, options: ShrinkOptions, folders: Folders, started: float) -> Manifest:
    with open_target(options.target) as target:
        return _Run(source, options, folders, target).finish(started)


class _Run:
    def __init__(self, source: Source, options: ShrinkOptions, folders: Folders, target: Target) -> None:
        self._options, self._folders, self._target = options, folders, target
        staging, (data, held_out) = folders.out.staging, open_samples(options.data, options.held_out)
        target.machine()  # a device that is missing shows before the long work
        with step(f"Converting {source.name}"):
            loaded = load_model(source, data) if has_truths(data) else load_model(source, None, data)
            self._original = original = Student.of(with_plain_names(loaded.adapter.graph()), loaded.spec)
        self._source = source = loaded.source
        folders.out.require_room_for_labels(loaded.spec.labels)
        _require_shrinkable(source, original, options.keep_size)
        self._splits = splits = Splits.of(source, data, held_out)
        checking = decoded(splits.checking, loaded.spec, staging / "checking")
        expected = outputs_of(source.name, loaded.spec, loaded.adapter.run, checking, staging / "original")
        require_skill(
            reference := Reference(source, loaded.spec, original.graph, None, None, checking, expected)
        )
        samples = decoded(splits.training, loaded.spec, staging / "training")
        self._teacher = Teacher(original, samples, source.seed)
        self._meter = Meter(samples, target, options.build, staging)
        self._pruner = Pruner(self._teacher, self._meter, options.keep_size)
        # A budget's search does not depend on --max-drop, so a run with a higher one goes on from it.
        aim = options.budget or options.max_drop, options.target, options.for_, options.keep_size
        self._key = inputs_sha256(source, aim, [splits.training, splits.choosing])
        self._delivery = Delivery(reference, splits, options.build, self._meter, self._key, staging)
        with step(f"Timing its own int8 file on {target.name}"):
            self._unshrunk = self._delivery.costs_as_built(original)
        self._limits = options.budget.limits(self._unshrunk)
        ops = pinning_ops(original.graph, dependency_groups(original.graph))
        self._untouched = [f"{op.kind} at {op.output.name}" for op in ops]

    def finish(self, started: float) -> Manifest:
        options, costs = self._options, self._unshrunk
        checkpoint = Checkpoint(
            self._folders.work, self._key, started, Candidate(self._original, "original", costs, Loss())
        )
        note(f"In int8 it takes {costs.ms:.3g} ms on {self._target.name}, in {costs.kb:,.0f} kB.")
        if options.budget and costs.fits(self._limits):
            note(f"That meets {options.budget} already, so nothing is pruned.")
        else:
            self._search(checkpoint)
        chosen, delivered = (
            self._within_budget(checkpoint) if options.budget else self._fastest(checkpoint.candidates)
        )
        tried = [one.tried for one in checkpoint.candidates]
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
            minutes=checkpoint.seconds / 60,
        )
        assert delivered.manifest
        return delivered.manifest.model_copy(update={"tradeoff": tradeoff})

    def _search(self, checkpoint: Checkpoint) -> None:
        options, original = self._options, self._original
        if self._untouched:
            note(f"These layers cannot be pruned: {some_of(self._untouched)}.")
        note_gpu()
        before = time.monotonic()
        with step(f"Timing pruned variants of it on {self._target.name}"):
            least = self._pruner.probe(original)
        if (least.vector > self._limits).any():
            raise _out_of_reach(options, self._unshrunk, least)
        estimator = LossEstimator(
            original, self._splits.choosing, self._splits.chooses_on_seen, self._folders.out.staging
        )
        pace = time.monotonic() - before
        seconds = 60 * options.minutes - _WRITING * pace
        if seconds < checkpoint.seconds + _PRUNING * pace and not checkpoint.candidates[1:]:
            note(
                f"--minutes {options.minutes:g} leaves no time to train on this machine, and may be overrun."
            )
        with open_workers(self._teacher, options.ray) as workers:
            search = Search(
                checkpoint,
                self._pruner,
                estimator,
                self._teacher,
                workers,
                seconds,
                _PRUNING * pace,
                self._source.seed,
            )
            if options.budget:
                real_costs = partial(self._delivery.costs, limits=self._limits)
                search.within(self._meter.with_margins(self._limits), real_costs)
            else:
                search.fastest(estimator.provable(options.max_drop, len(self._splits.checking)))

    def _within_budget(self, checkpoint: Checkpoint, attempts: int = 2) -> tuple[int, Delivered]:
        """Training may have changed what the real file costs. It is then cut once more."""
        options, candidates, last = self._options, checkpoint.candidates, checkpoint.candidates[-1]
        if last.loss.points - last.loss.error > options.max_drop:
            raise _too_lossy(options, candidates, f"loses about {last.loss.points:.1f} points")
        delivered = self._delivery.write(last.student, self._limits)
        if delivered.shortfall:
            raise _too_lossy(options, candidates, delivered.shortfall)
        if delivered.costs.fits(self._limits):
            return len(candidates) - 1, delivered
        if attempts == 1:
            raise _out_of_reach(options, self._unshrunk, delivered.costs)
        note("The file itself is over the budget, so it is pruned a little further.")
        self._search(checkpoint)
        return self._within_budget(checkpoint, attempts - 1)

    def _fastest(self, candidates: Sequence[Candidate]) -> tuple[int, Delivered]:
        """The original itself, if no other will do."""
        within = [one for one in candidates[1:] if one.loss.points <= self._options.max_drop]
        ranked = sorted(within, key=lambda one: (one.costs.ms, one.loss.points))
        for candidate in ranked[: 1 + _FALLBACKS]:
            delivered = self._delivery.write(candidate.student, self._limits)
            if not delivered.shortfall:
                return next(place for place, one in enumerate(candidates) if one is candidate), delivered
            note(f"Skipping a candidate that {delivered.shortfall}.")
        note(
            f"No faster network is shown to lose at most --max-drop {self._options.max_drop:g}, so the "
            "model is written as it is. More --minutes, or samples of more scenes, may find one."
        )
        return 0, self._delivery.write(self._original, self._limits)


@dataclass(frozen=True)
class Delivery:
    """A candidate goes through the build's Exporter, which also holds each file to the original's outputs."""

    original: Reference
    splits: Splits
    options: Options
    meter: Meter
    key: str
    staging: Path

    def costs_as_built(self, original: Student) -> Costs:
        """Of the int8 .tflite that `build` gives, from which a speed-up counts."""
        stored = stored_network(self.original.source, self.options)
        reference = self.original if stored else self._reference(original)
        return self.meter.real_costs(Exporter(reference, self.options, self.staging, stored))

    def costs(self, student: Student, limits: Array) -> Costs:
        """Of the int8 .tflite that `write` would give."""
        return self._within(student, limits)[1]

    def write(self, student: Student, limits: Array) -> Delivered:
        with step("Quantizing"):
            exporter, costs = self._within(student, limits)
        try:
            return Delivered(exporter.checked_files(self.key), costs, None)
        except TooLossyError as error:
            return Delivered(None, costs, str(error))

    def _within(self, student: Student, limits: Array) -> tuple[Exporter, Costs]:
        reference = self._reference(student)
        teacher = None if student.graph is self.original.graph else self.original.expected
        exporter_for = partial(Exporter, reference, staging=self.staging, teacher=teacher, is_source=True)
        return self.meter.within(limits, exporter_for)

    def _reference(self, student: Student) -> Reference:
        """The student as an original in its own right."""
        original, spec = self.original, student.spec
        old, digest = original.source.weights, hashlib.sha256(write_graph(student.graph)).hexdigest()
        weights = old.model_copy(update={"source": f"{old.source}, shrunk", "sha256": digest})
        source = replace(original.source, spec=spec, weights=weights, training=None)
        some = self.splits.training.sample(self.options.calibration_images, source.seed, evenly=True)
        calibration = some.decoded(spec, self.staging / "calibration")
        if student.graph is original.graph:
            return replace(original, source=source, weights_sha256=digest, calibration=calibration)
        checking = decoded(self.splits.checking, spec, self.staging / "shrunk-checking")
        run = Runner(student.graph).on_sample
        expected = outputs_of(source.name, spec, run, checking, self.staging / "shrunk")
        return Reference(source, spec, student.graph, digest, calibration, checking, expected)


def _require_shrinkable(source: Source, original: Student, keep_size: bool) -> None:
    graph, name = original.graph, source.name
    if not source.weights.trained:
        raise EdgeproofError(f"{name} is untrained, so it has no accuracy to keep. Shrink a trained model.")
    if op := untrainable_op(graph):
        raise EdgeproofError(
            f"{name} cannot be trained through {op.kind} at {op.output.name}. "
            "Replace that layer, or build the model as it is."
        )
    groups = dependency_groups(graph)
    can_prune = any(widths_under(len(bundle)) for bundle in bundles(graph, groups))
    if not can_prune and (keep_size or not any(original.smaller())):
        held = [f"{op.kind} at {op.output.name}" for op in pinning_ops(graph, groups)]
        cause = f"its channels are fixed by {some_of(held)}" if held else "it has no wide inner layer"
        raise EdgeproofError(
            f"{name} has nothing to prune: {cause}, and its input keeps its size. Build it as it is."
        )
    random = np.random.default_rng(0)
    inputs = [random.random((2, *x.shape[1:]), np.float32) for x in graph.inputs]
    if any(x.shape[0] != 1 for x in graph.inputs) or not runs_in_batches(graph, inputs):
        raise EdgeproofError(
            f"{name} moves or mixes its batch axis, so it cannot be trained here. Build it as it is."
        )


def _out_of_reach(options: ShrinkOptions, original: Costs, best: Costs) -> CheckFailedError:
    budget = options.budget
    return CheckFailedError(
        f"{budget} cannot be met on {options.target}. "
        f"The best file {_told(best, original)}. "
        f"Nothing was written. Relax the budget beyond {budget.met_by(best, original)}."
    )


def _too_lossy(options: ShrinkOptions, candidates: Sequence[Candidate], cause: str) -> CheckFailedError:
    budget, original, last = options.budget, candidates[0].costs, candidates[-1]
    lines = [f"The best file {_told(last.costs, original)}, but it {cause}. Nothing was written."]
    fixes = [f"Raise --max-drop {options.max_drop:g} or --minutes {options.minutes:g}"]
    within = [
        one for one in candidates[1:] if one.loss.points <= options.max_drop and one.costs != last.costs
    ]
    if budget and within:
        best = min(within, key=lambda one: np.max(one.costs.vector / budget.limits(original)))
        lines.append(f"Within --max-drop {options.max_drop:g}, one {_told(best.costs, original)}.")
        fixes.append(f"relax the budget to {budget.met_by(best.costs, original)}")
    elif budget:
        fixes.append(f"relax {budget}")
    lines.append(f"{', or '.join(fixes)}. The search is saved, and a run with the same budget resumes it.")
    if not options.held_out:
        lines.append("If the model was trained on --data, its loss is overstated there: add --held-out.")
    return CheckFailedError("\n".join(lines))


def _told(costs: Costs, original: Costs) -> str:
    return (
        f"is {original.ms / costs.ms:.2f} times as fast ({costs.ms:.3g} ms), in {math.ceil(costs.kb):,} kB "
        f"and {math.ceil(costs.ram_kb):,} kB of RAM"
    )
