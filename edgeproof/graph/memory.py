"""The RAM that a Graph's activations take, and the order of ops that takes the least."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from edgeproof.graph.flatbuffer import stored_ops
from edgeproof.graph.graph import Graph, Op, Tensor

_BEAM = 32  # partial orders that are kept; a net of a few branches has no more, so its search is exact


def peak_bytes(graph: Graph, itemsize: int | None = None) -> int:
    """The most that are alive at once in the graph's order, which no runtime without tiling can go under.

    With `itemsize`, each value takes so many bytes: 1 foretells the int8 file of a float graph. TFLite
    Micro's arena also holds a record for each op and channel.
    """

    def size(tensor: Tensor) -> int:
        return tensor.size * (itemsize or tensor.dtype.itemsize)

    ops = stored_ops(graph)
    reads_left = Counter([*(x for op in ops for x in set(op.variables)), *graph.outputs])
    peak = alive = sum(map(size, graph.inputs))
    for op in ops:
        alive += sum(map(size, op.outputs))
        peak = max(peak, alive)
        reads_left.subtract(set(op.variables))
        alive -= sum(size(x) for x in {*op.variables, *op.outputs} if not reads_left[x])
    return peak


def in_leanest_order(graph: Graph) -> Graph:
    """By dynamic programming over the sets of finished ops, as in Liberis and Lane (2019)."""
    search = _Search(graph)
    beam = [search.start()]
    for _ in graph.ops:
        steps = sorted((step for order in beam for step in search.steps(order)), key=_cost)
        best: dict[int, _Order] = {}
        for step in steps:
            best.setdefault(step.finished, step)
        beam = list(best.values())[:_BEAM]
    reordered = replace(graph, ops=beam[0].ops)
    return reordered if peak_bytes(reordered) < peak_bytes(graph) else graph


@dataclass(frozen=True)
class _Order:
    ops: tuple[Op, ...]
    finished: int  # a bit for each op
    ready: tuple[Op, ...]
    alive: int
    peak: int


def _cost(order: _Order) -> tuple[int, int]:
    return order.peak, order.alive


class _Search:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._bits = bits = {op: 1 << index for index, op in enumerate(graph.ops)}
        makers = graph.producers
        self._needs = {op: sum({bits[makers[x]] for x in op.variables if x in makers}) for op in graph.ops}
        self._readers = {x: sum(map(bits.__getitem__, graph.consumers[x])) for x in (*graph.inputs, *makers)}

    def start(self) -> _Order:
        alive = _bytes(self._graph.inputs)
        return _Order((), 0, tuple(op for op in self._graph.ops if not self._needs[op]), alive, alive)

    def steps(self, order: _Order) -> Iterator[_Order]:
        for op in order.ready:
            finished = order.finished | self._bits[op]
            readers = dict.fromkeys(reader for y in op.outputs for reader in self._graph.consumers[y])
            ready = [other for other in order.ready if other is not op]
            ready += [reader for reader in readers if not self._needs[reader] & ~finished]
            spent = {x for x in (*op.variables, *op.outputs) if not self._readers[x] & ~finished}
            during = order.alive + _bytes(op.outputs)
            after = during - _bytes(spent.difference(self._graph.outputs))
            yield _Order((*order.ops, op), finished, tuple(ready), after, max(order.peak, during))


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(x.nbytes for x in tensors)
