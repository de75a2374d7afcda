"""What a change inside a network does to its outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import Graph, Op, Quantization, Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.integer import INT8
from edgeproof.quantize.kinds import MOVES
from edgeproof.spec.decoding import as_judged
from edgeproof.spec.evaluator import Evaluator
from edgeproof.spec.metrics import kl_per_point
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.predictions import Answers
from edgeproof.support.arrays import Array
from edgeproof.support.progress import track

PROBE_SAMPLES = 12  # enough to rank layers

_TEMPERATURE = 2  # at which a sure answer still spreads over many classes
_FIRST_STAGES = 12  # that a network is cut into, before the most harmful ones are halved


@dataclass(frozen=True)
class Harms:
    """Each array has an entry for each figure."""

    values: Array  # the mean and its standard error, since a few hard samples hold much of the harm
    steady_values: Array  # see `Judge.steady_harms`
    hardest: Array  # the sample that has most of it
    is_squared: Array  # as a relative error's harm is
    is_whole: Array  # and not a class or a channel

    @property
    def worst(self) -> float:
        return float(self.values.max())

    @property
    def steady(self) -> "Harms":
        """Of the outputs as wholes."""
        return replace(self, values=self.steady_values * self.is_whole)

    def are_within(self, share: float, points: float) -> bool:
        """Of the harm that so many points of --max-drop allow."""
        return bool(np.all(self.values <= share * np.where(self.is_squared, points**2, points)))


class Judge:
    """The harm that another form of a network does on some samples, to each figure that the check looks at:
    each output as a whole, and each of its classes or channels. 1 is the default limit."""

    def __init__(self, graph: Graph, spec: ModelSpec, samples: Sequence[Sample]) -> None:
        self._graph, self._outputs, self._samples = graph, spec.judged, list(samples)
        self._as_judged = as_judged(spec)

    def mean_harms(self, graph: Graph) -> Array:
        return np.concatenate([harms.mean(0) for harms in self._by_output(graph)[0]])

    def steady_harms(self, graph: Graph) -> Array:
        """The same, with a classifier's KL taken between softened answers, as in distillation.

        The plain one hangs on the few samples that lie between two classes, and on those classes. This one
        hears every sample and class, so it ranks layers alike on any set of photos.
        """
        return self._by_output(graph)[1]

    def harms(self, graph: Graph) -> Harms:
        by_output, steady = self._by_output(graph)
        pairs = zip(self._outputs, by_output, strict=True)
        is_squared = [np.full(harms.shape[1], output.kind in ("scores", "values")) for output, harms in pairs]
        return Harms(
            np.concatenate([one.mean(0) + one.std(0) / math.sqrt(len(one)) for one in by_output]),
            steady,
            np.concatenate([one.argmax(0) for one in by_output]),
            np.concatenate(is_squared),
            np.concatenate([np.arange(one.shape[1]) == 0 for one in by_output]),
        )

    @cached_property
    def _expected(self) -> list[Sequence[Array]]:
        return list(map(self._as_judged, map(Runner(self._graph).on_sample, self._samples)))

    def _by_output(self, graph: Graph) -> tuple[list[Array], Array]:
        """Each output's harms by sample, and the steady means of all."""
        evaluator, runner = Evaluator(self._outputs, estimates=False), Runner(graph)
        softened = {index: 0.0 for index, output in enumerate(self._outputs) if _is_one_class(output)}
        for sample, expected in zip(self._samples, self._expected, strict=True):
            actual = self._as_judged(runner.on_sample(sample))
            evaluator.add(actual, expected)
            for index in softened:
                softened[index] += _softened_harm(self._outputs[index], expected[index], actual[index])
        by_output = [output.metric.harms() for output in evaluator.outputs]
        means = [harms.mean(0) for harms in by_output]
        for index, total in softened.items():
            means[index][0] = total / len(self._samples)
        return by_output, np.concatenate(means)


def _is_one_class(output: Output) -> bool:
    return output.kind == "classes" and output.is_vector and not output.ids


def _softened_harm(output: Output, expected: Array, actual: Array) -> float:
    p, q = (
        log_softmax(Answers(output, values).logits.ravel() / _TEMPERATURE) for values in (expected, actual)
    )
    return _TEMPERATURE**2 * float(np.exp(p) @ (p - q)) / kl_per_point(output.classes)


@dataclass(frozen=True, eq=False)
class Stage:
    tensors: Sequence[Tensor]  # neighbours
    harms: Array  # to each figure, when only they are rounded


def probed_stages(
    graph: Graph, scales: Mapping[Tensor, Quantization], judge: Judge, probes: int
) -> list[Stage]:
    """All that is rounded, in stages. A few tensors do most of the harm, so the worst stage is halved again
    and again, for as many `probes` as there are."""

    def probed(tensors: Sequence[Tensor]) -> Stage:
        return Stage(tensors, judge.steady_harms(with_rounding(graph, {x: scales[x] for x in tensors})))

    arrays = [x for x in graph.inputs if x not in graph.images]
    made = [op.output for op in graph.ops if op.kind not in MOVES]
    tensors = [x for x in (*arrays, *made) if x in scales]
    size = math.ceil(len(tensors) / _FIRST_STAGES) or 1
    waiting: list[Sequence[Tensor]] = [
        tensors[start : start + size] for start in range(0, len(tensors), size)
    ]
    stages: list[Stage] = []
    for left in track(range(probes, 0, -1), "Finding the layers that int8 harms"):
        if not waiting and left > 1 and (wide := [stage for stage in stages if stage.tensors[1:]]):
            stages.remove(worst := max(wide, key=lambda stage: stage.harms.max()))
            middle = len(worst.tensors) // 2
            waiting = [worst.tensors[:middle], worst.tensors[middle:]]
        if waiting:
            stages.append(probed(waiting.pop()))
    return stages


def with_rounding(graph: Graph, scales: Mapping[Tensor, Quantization]) -> Graph:
    """The float network, in which only these tensors pass through int8."""
    exact = {x: replace(x) for x in scales}

    def rounding(x: Tensor) -> list[Op]:
        if x not in scales:
            return []
        rounded = replace(x, dtype=INT8, quantization=scales[x])
        return [Op("QUANTIZE", (exact[x],), (rounded,)), Op("DEQUANTIZE", (rounded,), (x,))]

    ops = [op for x in graph.inputs for op in rounding(x)]
    for op in graph.ops:
        ops.append(replace(op, outputs=tuple(exact.get(y, y) for y in op.outputs)))
        ops += [step for y in op.outputs for step in rounding(y)]
    return Graph(tuple(ops), tuple(exact.get(x, x) for x in graph.inputs), graph.outputs)
