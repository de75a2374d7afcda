"""Mixed precision: keep in float the layers whose rounding does most harm for the time that they take."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.gates import gates_in
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.quantize.calibration import Calibrated
from edgeproof.quantize.costs import float_surcharge, most_float_weights, weight_count, work
from edgeproof.quantize.fitting import Fit
from edgeproof.quantize.kinds import MOVES
from edgeproof.quantize.probing import PROBE_SAMPLES, Judge, with_rounding
from edgeproof.quantize.settings import Settings
from edgeproof.quantize.statistics import TINY
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array
from edgeproof.support.progress import note, track

_FLOAT_WORK = 1 / 3  # of the network's at most, so that the file stays fast
_FLOAT_WORK_TO_PASS = 0.85  # where it would fail its check otherwise. Beyond that, it is a float file.
_NEAR_FAILING, _SAFE = 0.75, 0.5  # shares of the check's limit, which is measured on other samples
_STAGES = 48, 128  # the fewest and the most that a deep network is cut into. Each costs a run on the samples.
_PROBING_WORK = 2e10  # for each sample, between those bounds
_ROUNDS = 2  # each costs a fit. The second mends the first one's estimate.


@dataclass(frozen=True, eq=False)
class _Stage:
    ops: set[Op]  # that must be in float for its tensors to be
    harms: Array  # to each output of the float network, when only its tensors are rounded


@dataclass(frozen=True)
class _Allowance:
    """Where an output's harm is over `trigger`, float layers within these limits bring it down to `goal`."""

    trigger: Array
    goal: Array
    work: float
    weights: float

    def share_for(self, floats: Collection[Op]) -> float:
        """Of whichever limit they come nearer to."""
        return max(work(floats) / self.work, weight_count(floats) / self.weights)

    def price_of(self, floats: Collection[Op]) -> float:
        """The same, but for the time that they add."""
        return max(sum(map(float_surcharge, floats)) / self.work, weight_count(floats) / self.weights)


def within_budget(
    net: Calibrated,
    spec: ModelSpec,
    samples: Sequence[Sample],
    settings: Settings,
    fit_without: Callable[[Collection[Op]], Fit],
) -> Fit:
    """The fit with the fewest float layers that keeps to the budget, or the best that was tried."""
    graph, judge = net.graph, Judge(net.graph, spec, samples)
    total, limits = work(graph.ops), judge.allowed_harms(settings.max_drop)
    budgets = np.full(len(limits), settings.budget)
    cheap = _Allowance(budgets, budgets, _FLOAT_WORK * total, most_float_weights(graph))
    to_pass = _Allowance(_NEAR_FAILING * limits, _SAFE * limits, _FLOAT_WORK_TO_PASS * total, math.inf)

    @cache
    def stages() -> list[_Stage]:
        return _probed_stages(net, Judge(graph, spec, samples[:PROBE_SAMPLES]))

    best = fit_without(())
    harms = judge.cautious_harms(best.graph)
    floats: set[Op] = set()
    kept = floats
    for allowance in [cheap] * _ROUNDS + [to_pass] * _ROUNDS:
        if (harms <= allowance.trigger).all():
            continue
        worst = int(np.argmax(harms - allowance.trigger))
        more = _with_worst_stages(
            floats, stages(), worst, 1 - allowance.goal[worst] / harms[worst], allowance
        )
        if more != floats:
            floats, fit = more, fit_without(more)
            if (new_harms := judge.cautious_harms(fit.graph)).max() < harms.max():
                best, harms, kept = fit, new_harms, floats
    if cheap.share_for(kept) > 1:
        note(
            f"int8 harms this model, so {work(kept) / total:.0%} of its work stays in float. "
            "Raise --max-drop for more int8, or build --float16 for a smaller file."
        )
    return best


def _probed_stages(net: Calibrated, judge: Judge) -> list[_Stage]:
    def probed(tensors: list[Tensor]) -> _Stage:
        harms = judge.mean_harms(with_rounding(net.graph, {x: net.scales[x] for x in tensors}))
        return _Stage(_ops_around(net.graph, tensors).intersection(net.integer_ops), harms)

    return list(
        map(probed, track(_stage_tensors(net.graph, net.scales), "Finding the layers that int8 harms"))
    )


def _stage_tensors(graph: Graph, rounded: Collection[Tensor]) -> list[list[Tensor]]:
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
    step = math.ceil(len(layers) / np.clip(_PROBING_WORK / work(graph.ops), *_STAGES)) or 1
    return [list(chain(*layers[start : start + step])) for start in range(0, len(layers), step)]


def _with_worst_stages(
    floats: set[Op], stages: list[_Stage], output: int, share: float, allowance: _Allowance
) -> set[Op]:
    """`floats` and more: enough to take `share` off the harm to one output, if `allowance` covers that."""
    left = [stage for stage in stages if not stage.ops <= floats]
    owed = share * sum(stage.harms[output] for stage in left)
    while owed > 0 and (left := [stage for stage in left if allowance.share_for(floats | stage.ops) <= 1]):
        worst = max(
            left, key=lambda stage: stage.harms[output] / (allowance.price_of(stage.ops - floats) + TINY)
        )
        floats, owed = floats | worst.ops, owed - worst.harms[output]
        left.remove(worst)
    return floats


def _ops_around(graph: Graph, stage: list[Tensor]) -> set[Op]:
    """A tensor stays float only if its maker does, and all its readers, through any ops that just move it."""
    ops, tensors = {graph.producers[x] for x in stage if x in graph.producers}, list(stage)
    while tensors:
        for reader in graph.consumers[tensors.pop()]:
            if reader not in ops and reader.kind in MOVES:
                tensors.extend(reader.outputs)
            ops.add(reader)
    return ops
