"""What a change inside a network does to its outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import Graph, Op, Quantization, Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.integer import INT8
from edgeproof.spec.decoding import as_judged
from edgeproof.spec.evaluator import Evaluator
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array

PROBE_SAMPLES = 12  # enough to rank layers


class Judge:
    """The harm that another form of a network does on some samples, to each figure that the check looks at:
    each output as a whole, and each of its classes or channels. 1 is the default limit."""

    def __init__(self, graph: Graph, spec: ModelSpec, samples: Sequence[Sample]) -> None:
        self._graph, self._outputs, self._samples = graph, spec.judged, list(samples)
        self._as_judged = as_judged(spec)

    def mean_harms(self, graph: Graph) -> Array:
        return np.concatenate([harms.mean(0) for harms in self._by_output(graph)])

    def harms(self, graph: Graph) -> "Harms":
        by_output = self._by_output(graph)
        pairs = zip(self._outputs, by_output, strict=True)
        is_squared = [np.full(harms.shape[1], output.kind in ("scores", "values")) for output, harms in pairs]
        return Harms(
            np.concatenate([one.mean(0) + one.std(0) / math.sqrt(len(one)) for one in by_output]),
            np.concatenate([one.argmax(0) for one in by_output]),
            np.concatenate(is_squared),
            np.concatenate([np.arange(one.shape[1]) == 0 for one in by_output]),
        )

    @cached_property
    def _expected(self) -> list[Sequence[Array]]:
        return list(map(self._as_judged, map(Runner(self._graph).on_sample, self._samples)))

    def _by_output(self, graph: Graph) -> list[Array]:
        evaluator, runner = Evaluator(self._outputs, estimates=False), Runner(graph)
        for sample, expected in zip(self._samples, self._expected, strict=True):
            evaluator.add(self._as_judged(runner.on_sample(sample)), expected)
        return [output.metric.harms() for output in evaluator.outputs]


@dataclass(frozen=True)
class Harms:
    """Each array has an entry for each figure."""

    values: Array  # the mean and its standard error, since a few hard samples hold much of the harm
    hardest: Array  # the sample that has most of it
    is_squared: Array  # as a relative error's harm is
    is_whole: Array  # and not a class or a channel

    @property
    def worst(self) -> float:
        return float(self.values.max())

    @property
    def of_wholes(self) -> "Harms":
        return replace(self, values=self.values * self.is_whole)

    def are_within(self, share: float, points: float) -> bool:
        """Of the harm that so many points of --max-drop allow."""
        return bool(np.all(self.values <= share * np.where(self.is_squared, points**2, points)))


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
