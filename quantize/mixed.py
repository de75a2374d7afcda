"""Mixed precision: keep in float the layers whose rounding does most harm for the time that they take."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.gates import gates_in
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.quantize.calibration import Calibrated
from edgeproof.quantize.costs import float_surcharge, most_float_weights, weight_count, work
from edgeproof.quantize.fitting import Fit
from edgeproof.quantize.kinds import MOVES
from edgeproof.quantize.probing import PROBE_SAMPLES, Harms, Judge, with_rounding
from edgeproof.quantize.statistics import TINY
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array
from edgeproof.support.progress import note, track

_FLOAT_WORK = 1 / 3  # of the network's at most, so that the file stays fast
_FLOAT_WORK_TO_PASS = 0.85  # where it would fail its check otherwise. Beyond that, it is a float file.
_NEAR_FAILING, _SAFE = 0.75, 0.5  # shares of the check's limit, which is measured on other samples
_SMALL_HARM = 1 / 16  # of the default limit: no sample like those of the calibration then fails a file
_HARDEST = 4  # samples that join the probes, so that a rare class is among them
_MOST_STAGES = 128  # that a deep network is cut into. Each costs a run on the samples.


@dataclass(frozen=True)
class _Policy:
    fewest_stages: int = 48
    probing_work: float = 2e10  # for each sample, if that makes more stages
    rounds: int = 2  # each costs a fit. The second mends the first one's estimate.
    float_weights: int = 0  # that any network may have
    worth: float = 0.0  # the harm that float layers must take off, were they to double the time
    unprobed: float = 0.0  # the harm, up to which no layer is likely to be worth that
    hopeful: float = _NEAR_FAILING  # the share of the limit, up to which a fit is put to the check


_FOR_DETECTORS = _Policy(
    fewest_stages=16,  # a run of a large one takes a tenth of a second
    probing_work=4e10,
    rounds=1,  # these samples hold too few detections for a second to see more than chance
    float_weights=2**16,  # its last layers take little time, and may do most harm
    worth=2.5,  # its harm is spread over many layers, which would all go to float for little
    unprobed=0.6,
    hopeful=2.0,  # the check has more detections to go by
)


@dataclass(frozen=True, eq=False)
class _Stage:
    ops: set[Op]  # that must be in float for its tensors to be
    harms: Array  # to each figure, when only its tensors are rounded


@dataclass(frozen=True)
class _Trial:
    floats: set[Op]
    fit: Fit
    harms: Harms


@dataclass(frozen=True)
class _Allowance:
    """For the layers that stay in float."""

    work: float
    weights: float

    def share_for(self, floats: Collection[Op]) -> float:
        """Of whichever limit they come nearer to."""
        return max(work(floats) / self.work, weight_count(floats) / self.weights)

    def price_of(self, floats: Collection[Op]) -> float:
        """The same, but for the time that they add."""
        return max(sum(map(float_surcharge, floats)) / self.work, weight_count(floats) / self.weights)


class MixedPrecision:
    def __init__(
        self,
        net: Calibrated,
        spec: ModelSpec,
        samples: Sequence[Sample],
        outliers: Sequence[Sample],
        fit_without: Callable[[Collection[Op]], Fit],
    ) -> None:
        """`samples` were kept out of the fit. `outliers` only help to rank the layers.

        A detector is judged on those too: where its ranges clip, it may see objects that are not there.
        """
        self._outliers, self._policy = outliers[:_HARDEST], _FOR_DETECTORS if spec.has_boxes else _Policy()
        samples = [*samples, *self._outliers] if spec.has_boxes else samples
        float_weights = max(most_float_weights(net.graph), self._policy.float_weights)
        self._net, self._spec, self._samples, self._fit_without = net, spec, samples, fit_without
        self._judge, self._work = Judge(net.graph, spec, samples), work(net.graph.ops)
        self._cheap = _Allowance(_FLOAT_WORK * self._work, float_weights)
        self._all_int8 = self._tried(set())

    def fits(self, budget: float, max_drop: float) -> Iterator[Fit]:
        """The one with the fewest float layers that should pass the check, and then ones with more.

        They are the rungs of one ladder, on which `max_drop` only picks where to start. So a higher limit
        gets every fit that a lower one does.
        """
        start = self._within_budget(budget)
        if is_offered := self._may_pass(start, max_drop):
            yield start.fit
        *rungs, (most_floats, _) = [(start.floats, start.harms), *self._rungs(start)]
        for floats, foreseen in rungs[1:]:
            if is_offered or foreseen.are_within(_SAFE, max_drop):
                trial = self._tried(floats)
                if self._may_pass(trial, max_drop):
                    yield self._noted(trial)
        top = self._tried(most_floats) if rungs else start
        # If even that does no better on these samples, the faster fit has its turn first.
        if not is_offered and top.harms.worst >= start.harms.worst:
            yield start.fit
        if top is not start:
            yield self._noted(top)

    def _may_pass(self, trial: _Trial, max_drop: float) -> bool:
        return trial.harms.are_within(self._policy.hopeful, max_drop)

    def _within_budget(self, budget: float) -> _Trial:
        """As near to it as a few cheap float layers bring each output. Its parts need only pass the check.

        Once that is in sight, a layer must be worth the time that it adds.
        """
        best = last = self._all_int8
        worth = self._policy.worth
        for _ in range(self._policy.rounds):
            if (harms := best.harms.of_wholes).worst <= max(budget, self._policy.unprobed):
                break
            floats, harm = last.floats, harms.worst
            for more, foreseen in self._ever_more(last.floats, harms, self._cheap):
                added_time = sum(map(float_surcharge, more - floats)) / self._work
                if worth and harm <= _NEAR_FAILING and harm - foreseen.worst < worth * added_time:
                    break
                floats, harm = more, foreseen.worst
                if harm <= budget:
                    break
            if floats != last.floats:
                last = self._tried(floats)
                best = min(best, last, key=lambda trial: trial.harms.of_wholes.worst)
        return best

    def _rungs(self, start: _Trial) -> Iterator[tuple[set[Op], Harms]]:
        """Float layers with the harms that are foreseen for them.

        Each rung halves the worst of those. Where that is small already, a check can only fail on something
        that these samples lack, so each rung takes a good share of the work.
        """
        allowance = _Allowance(_FLOAT_WORK_TO_PASS * self._work, math.inf)
        last = rung = start.floats, start.harms
        for last in self._ever_more(start.floats, start.harms, allowance):
            (floats, harms), (rung_floats, rung_harms) = last, rung
            if rung_harms.worst > _SMALL_HARM:
                is_rung = _level(harms) < _level(rung_harms)
            else:
                is_rung = work(floats - rung_floats) >= _FLOAT_WORK * self._work
            if is_rung:
                yield (rung := last)
        if last is not rung:
            yield last

    def _ever_more(
        self, floats: set[Op], harms: Harms, allowance: _Allowance
    ) -> Iterator[tuple[set[Op], Harms]]:
        """A stage at a time: the one that takes most off the worst figure for its price."""
        left = [stage for stage in self._stages if not stage.ops <= floats]
        # The probes tell each stage's share of a harm, and the fit how large that is.
        scale = harms.values / (sum(stage.harms for stage in left) + TINY)
        while left := [stage for stage in left if allowance.share_for(floats | stage.ops) <= 1]:
            worst = int(harms.values.argmax())
            gains = [stage.harms[worst] / (allowance.price_of(stage.ops - floats) + TINY) for stage in left]
            stage = left.pop(int(np.argmax(gains)))
            floats, harms = floats | stage.ops, replace(harms, values=harms.values - scale * stage.harms)
            yield floats, harms

    @cached_property
    def _stages(self) -> list[_Stage]:
        harms = self._all_int8.harms
        worst = np.argsort(-harms.values)[:_HARDEST]
        worst_parts = worst[harms.values[worst] > harms.of_wholes.worst]
        first = range(min(PROBE_SAMPLES, len(self._samples)))
        probes = [self._samples[index] for index in sorted({*first, *harms.hardest[worst_parts].tolist()})]
        count = float(
            np.clip(self._policy.probing_work / self._work, self._policy.fewest_stages, _MOST_STAGES)
        )
        judge = Judge(self._net.graph, self._spec, [*probes, *self._outliers])
        return _probed_stages(self._net, judge, count)

    def _tried(self, floats: set[Op]) -> _Trial:
        fit = self._fit_without(floats)
        return _Trial(floats, fit, self._judge.harms(fit.graph))

    def _noted(self, trial: _Trial) -> Fit:
        if self._cheap.share_for(trial.floats) > 1:
            share = work(trial.floats) / self._work
            note(
                f"int8 harms this model, so {share:.0%} of its computation stays in float. "
                "--float16 may give a smaller file."
            )
        return trial.fit


def _level(harms: Harms) -> int:
    """The power of two that the worst one is within."""
    return math.ceil(math.log2(max(harms.worst, TINY)))


def _probed_stages(net: Calibrated, judge: Judge, count: float) -> list[_Stage]:
    def probed(tensors: list[Tensor]) -> _Stage:
        harms = judge.mean_harms(with_rounding(net.graph, {x: net.scales[x] for x in tensors}))
        return _Stage(_ops_around(net.graph, tensors).intersection(net.integer_ops), harms)

    stages = _stage_tensors(net.graph, net.scales, count)
    return list(map(probed, track(stages, "Finding the layers that int8 harms")))


def _stage_tensors(graph: Graph, rounded: Collection[Tensor], count: float) -> list[list[Tensor]]:
    """Each layer's output with those of the pointwise ops behind it; in a deep network, of several layers.

    A gate starts a stage of its own. The first stage is what array inputs go through on their way to a layer.
    """
    arrays = set(graph.inputs) - graph.images
    gates = {gate.layer for gate in gates_in(graph)}
    layers = [[x for x in graph.inputs if x in arrays]]
    for op in graph.ops:
        if op.is_layer or op in gates:
            layers.append([])
        if op.kind not in MOVES and (arrays or layers[1:]):
            layers[-1].append(op.output)
    layers = [kept for layer in layers if (kept := [x for x in layer if x in rounded])]
    step = math.ceil(len(layers) / count) or 1
    return [list(chain(*layers[start : start + step])) for start in range(0, len(layers), step)]


def _ops_around(graph: Graph, stage: list[Tensor]) -> set[Op]:
    """A tensor stays float only if its maker does, and all its readers, through any ops that just move it."""
    ops, tensors = {graph.producers[x] for x in stage if x in graph.producers}, list(stage)
    while tensors:
        for reader in graph.consumers[tensors.pop()]:
            if reader not in ops and reader.kind in MOVES:
                tensors.extend(reader.outputs)
            ops.add(reader)
    return ops
