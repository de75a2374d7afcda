"""Run a Graph in TensorFlow, op by op."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.optimization.simulation import simulate
from edgeproof.support.arrays import Array

_TOLERANCE = 1e-2  # of an output's largest value
_MOST_VALUES = 6 * 10**7  # in one tensor of a batch


class Run:
    """The values of one batch on their way through a Graph. Each is dropped after its last use."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self.values: dict[Tensor, Any] = dict(zip(graph.inputs, map(tf.identity, inputs), strict=True))
        self._reads_left = Counter([*(x for op in graph.ops for x in op.variables), *graph.outputs])

    def step(self, op: Op, operands: Sequence[Any] | None = None) -> None:
        """`operands` stand in for the op's own."""
        self.values[op.output] = simulate(op, list(operands or self.operands(op)))
        self._reads_left.subtract(op.variables)
        for x in {x for x in op.variables if not self._reads_left[x]}:
            del self.values[x]

    def operands(self, op: Op) -> list[Any]:
        return [x.value if x.is_constant else self.values[x] for x in op.inputs]


def outputs_of(
    graph: Graph, inputs: Sequence[Any], at_layer: Callable[[Op, list[Any]], list[Any]] | None = None
) -> list[Any]:
    """`at_layer` sees the operands of each op with weights, and gives those that it is to use."""
    run = Run(graph, inputs)
    for op in graph.ops:
        run.step(op, at_layer(op, run.operands(op)) if at_layer and op.has_weights else None)
    return [run.values[y] for y in graph.outputs]


def samples_that_fit(graph: Graph, bounds: tuple[int, int]) -> int:
    """In one batch. A small net affords more of them, and gains by it."""
    return int(np.clip(_MOST_VALUES // max(y.size for y in graph.producers), *bounds))


def runs_in_batches(graph: Graph, inputs: Sequence[Array]) -> bool:
    """Whether each sample of a batch gets what the Graph gives for it alone."""
    try:
        batched = outputs_of(graph, inputs)
    except (tf.errors.InvalidArgumentError, ValueError):
        return False
    return all(
        np.size(ours) == theirs.size
        and np.abs(np.ravel(ours) - theirs.ravel()).max() <= _TOLERANCE * np.abs(theirs).max()
        for ours, theirs in zip(batched, Runner(graph)(*inputs), strict=True)
    )
