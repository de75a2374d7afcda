"""The ops at a network's two ends that stay in float.

Nothing averages out the rounding of an output, and the values in an array or an output often have ranges far
apart. Both ends are float32 anyway, so a few more ops there need no more conversions.
"""

from collections.abc import Callable, Collection, Iterable

from edgeproof.graph.graph import FLOAT32, WEIGHTED, Graph, Op, Tensor
from edgeproof.quantize.costs import float_surcharge, int8_cycles, most_float_weights, weight_count
from edgeproof.quantize.kinds import has_integer_kernel

_MAX_SURCHARGE = 0.02  # of the network's work, at each end


def closing_ops(graph: Graph) -> set[Op]:
    """Those behind the last layers: a softmax, a sigmoid, the concat of a detector's heads."""
    closing: set[Op] = set()
    for op in reversed(graph.ops):
        if op.kind not in WEIGHTED and closing.issuperset(_readers(graph, op)):
            closing.add(op)
    return closing


def last_tensors(graph: Graph) -> list[Tensor]:
    """The last layers' outputs, and what the closing ops make of them."""
    closing = closing_ops(graph)
    return [x for x in graph.producers if x.dtype == FLOAT32 and closing.issuperset(graph.consumers[x])]


def float_only_ops(graph: Graph) -> list[Op]:
    """The ops before the last layers' outputs that cannot be made integer."""
    closing = closing_ops(graph)
    return [op for op in graph.ops if not (has_integer_kernel(op) or op in closing)]


def cheap_ends(graph: Graph, arrays: Collection[Tensor]) -> set[Op]:
    """The ops between `arrays` and the first layers, the closing ops, and from both inwards as many more as
    cost next to nothing."""

    def follows(op: Op, head: set[Op]) -> bool:
        return all(x in arrays or graph.producers.get(x) in head for x in op.variables)

    opening: set[Op] = set()
    for op in graph.ops:
        if op.kind not in WEIGHTED and follows(op, opening):
            opening.add(op)
    tail = _grown(graph, closing_ops(graph), lambda op, tail: tail.issuperset(_readers(graph, op)))
    return tail | _grown(graph, opening, follows)


def _grown(graph: Graph, start: set[Op], adjoins: Callable[[Op, set[Op]], bool]) -> set[Op]:
    """A ring of ops at a time, so that each of several heads gets its turn."""
    ops = set(start)
    work_left, weights_left = _MAX_SURCHARGE * int8_cycles(graph.ops), most_float_weights(graph)
    while True:
        count = len(ops)
        for op in sorted((op for op in graph.ops if op not in ops and adjoins(op, ops)), key=float_surcharge):
            if float_surcharge(op) <= work_left and weight_count([op]) <= weights_left:
                ops.add(op)
                work_left -= float_surcharge(op)
                weights_left -= weight_count([op])
        if len(ops) == count:
            return ops


def _readers(graph: Graph, op: Op) -> Iterable[Op]:
    return (reader for tensor in op.outputs for reader in graph.consumers[tensor])
