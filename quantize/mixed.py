"""Mixed precision: float for the ops that it makes faster, and for those whose rounding does most harm."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import FLOAT32, Tensor
from edgeproof.quantize.assignment import Assigner, Assignment, Devices, ops_around
from edgeproof.quantize.calibration import Calibrated
from edgeproof.quantize.costs import FEW_WEIGHTS, float_surcharge, int8_cycles
from edgeproof.quantize.fitting import Fit
from edgeproof.quantize.probing import PROBE_SAMPLES, Harms, Judge, Stage, probed_stages
from edgeproof.quantize.settings import ANY_DROP, Settings
from edgeproof.quantize.statistics import TINY
from edgeproof.spec.model import ModelSpec

# What the older cores' time and the file's size count for, beside the main core's time. Tried in turn.
_OTHERS_WEIGHTS = np.geomspace(1 / 16, 4096, 33).tolist()
_UNNOTICED = 1.045  # times their time in int8, which the older cores may take for the main core's sake
_FOR_THE_BUDGET = 1.5  # and for the budget's, where they count as much as it does
_LARGEST = 1.06  # times the file's size in int8
_LEAST_GAIN = 0.015  # of the time, or as much in harm: a smaller one is within the error of the estimates

_FLOAT_SHARE = 0.85  # of the work at most, even to pass the check. Beyond that, it is a float file.
_BLIND_STEP = 1 / 3  # of the work, where the samples show too little harm to go by
_NEAR_FAILING, _SAFE = 0.75, 0.5  # shares of the check's limit, which is measured on other samples
_SMALL_HARM = 1 / 16  # of the default limit: no sample like those of the calibration then fails a file
_HARDEST = 4  # samples that join the probes, so that a rare class is among them
_MOST_PROBES = 96  # each costs a run on the samples


@dataclass(frozen=True)
class _Policy:
    fewest_probes: int = 48
    probing_cycles: float = 1e9  # for each sample, if that makes more probes
    rounds: int = 2  # each costs a fit. The second mends the first one's estimate.
    unprobed: float = 1 / 2  # of the budget: up to this harm, no layer is likely to be worth its time
    dearness: float = 1  # of time, against `Settings.harm_for_time`
    hopeful: float = _NEAR_FAILING  # the share of the limit, up to which a fit is put to the check


_FOR_DETECTORS = _Policy(
    fewest_probes=16,  # a run of a large one takes a tenth of a second
    probing_cycles=1.5e9,
    rounds=1,  # these samples hold too few detections for a second to see more than chance
    unprobed=2.4,
    dearness=5,  # its harm is spread over many layers, which would all go to float for little
    hopeful=2.0,  # the check has more detections to go by
)


@dataclass(frozen=True)
class _Trial:
    assignment: Assignment
    fit: Fit
    harms: Harms


class MixedPrecision:
    def __init__(
        self,
        net: Calibrated,
        spec: ModelSpec,
        samples: Sequence[Sample],
        outliers: Sequence[Sample],
        fit_with: Callable[[Assignment], Fit],
        settings: Settings,
    ) -> None:
        """`samples` were kept out of the fit. `outliers` only help to rank the layers.

        A detector is judged on those too: where its ranges clip, it may see objects that are not there.
        """
        self._net, self._spec, self._settings = net, spec, settings
        self._policy = _FOR_DETECTORS if spec.has_boxes else _Policy()
        self._samples = [*samples, *outliers[:_HARDEST]]
        self._outliers = range(len(samples), len(self._samples))
        judge = Judge(net.graph, spec, self._samples if spec.has_boxes else samples)
        self._integer_ops = {op.output: op for op in net.integer_ops}
        self._cycles = int8_cycles(net.graph.ops)
        self._worth = self._policy.dearness * settings.harm_for_time * settings.budget  # of all the time
        self._probed: list[Stage] = []

        @cache
        def tried(assignment: Assignment) -> _Trial:
            fit = fit_with(assignment)
            return _Trial(assignment, fit, judge.harms(fit.graph))

        self._tried = tried

    def fits(self, devices: Devices) -> Iterator[Fit]:
        """The best one that should pass the check, and then ones with more float layers.

        They are the rungs of one ladder, on which `max_drop` only picks where to start. So a higher limit
        gets every fit that a lower one does.
        """
        max_drop = self._settings.max_drop
        assigner = Assigner(self._net.graph, self._net.integer_ops, devices)
        start = fastest = self._tried(self._best(assigner, {}, Assignment()))
        unprobed, steady = self._policy.unprobed * self._settings.budget, fastest.harms.steady
        is_good_enough = steady.are_within(unprobed, max_drop) and self._may_pass(fastest)
        if is_offered := is_good_enough or max_drop >= ANY_DROP:
            yield fastest.fit
        if not steady.are_within(unprobed, 1):
            start = self._worthwhile(assigner, fastest)
        if self._may_pass(start) and not (is_offered and start is fastest):
            is_offered = True
            yield start.fit
        *rungs, (most_floats, _) = [(start.assignment, start.harms), *self._rungs(start)]
        for assignment, foreseen in rungs[1:]:
            is_due = is_offered or foreseen.are_within(_SAFE, max_drop)
            if is_due and self._may_pass(trial := self._tried(assignment)):
                yield trial.fit
        top = self._tried(most_floats)
        # If even that does no better on these samples, the faster fit has its turn first.
        if not is_offered and top.harms.worst >= start.harms.worst:
            yield start.fit
        if top is not start:
            yield top.fit

    def _may_pass(self, trial: _Trial) -> bool:
        return trial.harms.are_within(self._policy.hopeful, self._settings.max_drop)

    def _worthwhile(self, assigner: Assigner, fastest: _Trial) -> _Trial:
        """With the float ops that are worth their time, to the outputs as wholes. Parts need only pass."""
        stages, trial = self._stages(fastest.harms), fastest
        probed = {x: stage.harms / len(stage.tensors) for stage in stages for x in stage.tensors}
        for _ in range(self._policy.rounds):
            # The probes tell each tensor's share of a harm, and the fit how large that is.
            left = sum(self._harm_left(trial.assignment, x) * probed[x] for x in probed)
            scale = trial.harms.steady.values / (left + TINY)
            harms = {x: float(probed[x] @ scale) for x in probed}
            trial = self._tried(self._best(assigner, harms, trial.assignment))
        return trial

    def _best(self, assigner: Assigner, harms: Mapping[Tensor, float], so_far: Assignment) -> Assignment:
        """The best for the main core that the others and the file's size hardly feel. If that misses the
        budget, they may pay for it, at the same price as the main core."""

        def harm_of(assignment: Assignment) -> float:
            return sum(harm * self._harm_left(assignment, x) for x, harm in harms.items())

        def badness(assignment: Assignment) -> float:
            return float(assigner.relative_cost(assignment)[0]) + harm_of(assignment) / self._worth

        def slowdown(assignment: Assignment, spare_bytes: float = 0) -> float:
            """Of the older core that feels it most. A file that is too large is as bad as any."""
            _, *times, size = assigner.relative_cost(assignment)
            is_small = size <= max(_LARGEST, 1 + spare_bytes / assigner.int8_bytes)
            return max(times, default=0) if is_small else math.inf

        budget, priced = self._settings.budget, {x: harm / self._worth for x, harm in harms.items()}
        unnoticed, dearer = [Assignment()], []
        # Afresh, and on top of what there is: no one weight may use up what the older cores can spare.
        for kept in dict.fromkeys([frozenset[Tensor](), so_far.floats]):
            for weight in _OTHERS_WEIGHTS:
                if slowdown(assignment := assigner.best(priced, weight, kept)) <= _UNNOTICED:
                    unnoticed.append(assignment)
                    break
                is_bearable = slowdown(assignment, FLOAT32.itemsize * FEW_WEIGHTS) <= _FOR_THE_BUDGET
                if is_bearable and weight >= 1 and not kept:
                    dearer.append(assignment)
        best = min(unnoticed, key=badness)
        while dearer and harm_of(best) > budget:
            best = min(best, dearer.pop(), key=harm_of)
        is_as_good = badness(so_far) <= badness(best) + _LEAST_GAIN
        return so_far if is_as_good and slowdown(so_far) <= max(slowdown(best), _UNNOTICED) else best

    def _rungs(self, start: _Trial) -> Iterator[tuple[Assignment, Harms]]:
        """Ever more float layers, with the harms that are foreseen for them.

        Each rung halves the worst of those. Where that is small already, a check can only fail on something
        that these samples lack, so each rung takes a good share of the work.
        """
        last = rung = start.assignment, start.harms
        for last in self._ever_more(start):
            (assignment, harms), (below, harms_below) = last, rung
            if harms_below.worst > _SMALL_HARM:
                is_rung = _level(harms) < _level(harms_below)
            else:
                is_rung = self._share_of(assignment.floats - below.floats) >= _BLIND_STEP
            if is_rung:
                yield (rung := last)
        if last is not rung:
            yield last

    def _ever_more(self, start: _Trial) -> Iterator[tuple[Assignment, Harms]]:
        """A stage at a time: the one that takes most off the worst figure for its price."""
        assignment, harms = start.assignment, start.harms
        left = {
            stage: stage.harms * share
            for stage in self._stages(harms)
            if (share := np.mean([self._harm_left(assignment, x) for x in stage.tensors]))
        }
        around = {stage: frozenset().union(*(self._around[x] for x in stage.tensors)) for stage in left}
        scale = harms.values / (sum(left.values()) + TINY)

        def gain_of(stage: Stage) -> float:
            added = around[stage] - (assignment.floats - assignment.dynamic)
            price = sum(float_surcharge(self._integer_ops[y]) for y in added)
            return float(left[stage][harms.values.argmax()]) / (price + TINY)

        def is_affordable(stage: Stage) -> bool:
            return self._share_of(assignment.floats | around[stage]) <= _FLOAT_SHARE

        while affordable := list(filter(is_affordable, left)):
            stage = max(affordable, key=gain_of)
            assignment = assignment.with_exact(around[stage])
            harms = replace(harms, values=harms.values - scale * left.pop(stage))
            yield assignment, harms

    def _stages(self, harms: Harms) -> list[Stage]:
        """Probed once, on samples that include those which `harms` found hardest."""
        if not self._probed:
            worst = np.argsort(-harms.values)[:_HARDEST]
            worst_parts = worst[harms.values[worst] > harms.values[harms.is_whole].max()]
            first = range(min(PROBE_SAMPLES, len(self._samples)))
            chosen = sorted({*first, *harms.hardest[worst_parts].tolist(), *self._outliers})
            judge = Judge(self._net.graph, self._spec, [self._samples[index] for index in chosen])
            affordable = int(self._policy.probing_cycles / self._cycles)
            probes = min(max(affordable, self._policy.fewest_probes), _MOST_PROBES)
            self._probed = probed_stages(self._net.graph, self._net.scales, judge, probes)
        return self._probed

    @cached_property
    def _around(self) -> dict[Tensor, frozenset[Tensor]]:
        """For each tensor that is rounded, the int8 ops that must be in float for it not to be."""
        return {
            x: frozenset(op.output for op in ops_around(self._net.graph, x) if op.output in self._integer_ops)
            for x in self._net.scales
        }

    def _harm_left(self, assignment: Assignment, x: Tensor) -> float:
        return assignment.harm_left(self._around[x], x)

    def _share_of(self, outputs: Collection[Tensor]) -> float:
        """That their ops have of the network's work."""
        return sum(map(self._cycles_of.__getitem__, outputs)) / self._cycles

    @cached_property
    def _cycles_of(self) -> dict[Tensor, float]:
        return {y: int8_cycles([op]) for y, op in self._integer_ops.items()}


def _level(harms: Harms) -> int:
    """The power of two that the worst one is within."""
    return math.ceil(math.log2(max(harms.worst, TINY)))
