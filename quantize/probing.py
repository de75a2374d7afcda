"""What a change inside a network does to its outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import Graph, Op, Quantization, Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.integer import INT8
from edgeproof.spec.evaluator import Evaluator
from edgeproof.spec.metrics import RelativeError
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array

PROBE_SAMPLES = 12  # enough to rank layers


class Judge:
    """The harm to each output on some samples, from another form of a network. 1 is the default limit."""

    def __init__(self, graph: Graph, spec: ModelSpec, samples: Sequence[Sample]) -> None:
        self._graph, self._samples = graph, list(samples)
        self._metrics = Evaluator(spec.outputs).metrics

    def mean_harms(self, graph: Graph) -> Array:
        return np.array([harms.mean() for harms in self._harms(graph)])

    def cautious_harms(self, graph: Graph) -> Array:
        """The mean and its standard error, since a few hard samples hold much of the harm."""
        return np.array([harms.mean() + harms.std() / math.sqrt(len(harms)) for harms in self._harms(graph)])

    def allowed_harms(self, points: float) -> Array:
        """A relative error's harm is its square."""
        return np.array([points**2 if isinstance(one, RelativeError) else points for one in self._metrics])

    @cached_property
    def _expected(self) -> list[Array]:
        return Runner(self._graph).on_samples(self._samples)

    def _harms(self, graph: Graph) -> list[Array]:
        outputs = zip(self._metrics, self._expected, Runner(graph).on_samples(self._samples), strict=True)
        return [metric.harm(expected, actual) for metric, expected, actual in outputs]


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
