"""The most of a backbone that fits the limits: foretold from its ops, and then measured on the target."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from edgeproof.export.budget import Meter
from edgeproof.export.training.selection.backbones import Candidate
from edgeproof.graph.memory import peak_bytes
from edgeproof.quantize.costs import OP_BYTES, int8_cycles, weight_count
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import PIXEL_RANGES
from edgeproof.spec.tradeoff import Costs
from edgeproof.support.arrays import Array

_MOST_MEASURED = 4  # in one search. The second is seldom far off.


class Sizer:
    """Limits are vectors, in the order of the fields of Costs."""

    def __init__(self, meter: Meter, labels: Labels) -> None:
        self._meter, self._labels = meter, labels
        self.measured: dict[Candidate, Costs] = {}

    def costs(self, candidate: Candidate) -> Costs:
        if candidate not in self.measured:
            spec = ModelSpec.classifier(candidate.preprocess, PIXEL_RANGES["0..255"], self._labels)
            graph = candidate.untrained_graph(len(self._labels))
            self.measured[candidate] = self._meter.rough_costs(graph, spec)
        return self.measured[candidate]

    def largest(self, by_depth: Sequence[Sequence[Candidate]], limits: Array) -> Candidate | None:
        """The deepest that fits, at the largest size that does. If none does, the least is measured."""
        if not self.measured:
            self.costs(by_depth[0][len(by_depth[0]) // 2])
        tried: list[Candidate] = []
        while (guess := self._guess(by_depth, limits)) not in tried and len(tried) < _MOST_MEASURED:
            tried.append(guess)
            self.costs(guess)
        if not any(self.costs(one).fits(limits) for one in tried):
            tried.append(by_depth[-1][0])
        fitting = (one for one in tried if self.costs(one).fits(limits))
        return max(fitting, key=lambda one: (one.depth, one.size), default=None)

    def _guess(self, by_depth: Sequence[Sequence[Candidate]], limits: Array) -> Candidate:
        for sizes in by_depth:
            if not self._is_over(sizes[0], limits):
                return sizes[bisect_left(sizes, True, key=lambda one: self._is_over(one, limits)) - 1]
        return by_depth[-1][0]

    def _is_over(self, candidate: Candidate, limits: Array) -> bool:
        """By the measured one that is most like it."""

        def unlikeness(other: Candidate) -> tuple[bool, int, int]:
            is_other_net = other.backbone is not candidate.backbone
            return is_other_net, abs(other.depth - candidate.depth), abs(other.size - candidate.size)

        like = min(self.measured, key=unlikeness)
        foretold = self.measured[like].vector * (self._counted(candidate) / self._counted(like))
        return bool((foretold > limits).any())

    def _counted(self, candidate: Candidate) -> Array:
        """In proportion to its costs."""
        graph = candidate.features
        weights = weight_count(graph.ops) + graph.outputs[0].channels * len(self._labels)
        return np.array([int8_cycles(graph.ops), weights + OP_BYTES * len(graph.ops), peak_bytes(graph, 1)])
