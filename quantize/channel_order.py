"""The tensors between two sets of layers that mix channels. Their channels may stand in any one order."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from edgeproof.graph.channel_groups import components
from edgeproof.graph.graph import Graph, Op, Tensor, constant
from edgeproof.graph.layers import filters_of, is_channelwise, mixes_channels, take_filters, with_filters
from edgeproof.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Region:
    tensors: list[Tensor]


def regions_of(graph: Graph) -> dict[Tensor, Region]:
    """None for tensors whose order matters: to an end of the graph, a concat, a grouped layer."""
    index = {tensor: place for place, tensor in enumerate((*graph.inputs, *graph.producers))}
    fixed, pairs = {*graph.inputs, *graph.outputs}, []
    for op in graph.ops:
        if _keeps_order(op):
            pairs += [(index[x], index[op.output]) for x in op.variables]
        elif not _mixes_all(op):
            fixed.update(op.variables, op.outputs)
    members = defaultdict(list)
    for tensor, label in zip(index, components(len(index), pairs), strict=True):
        members[label].append(tensor)
    free = (Region(tensors) for tensors in members.values() if fixed.isdisjoint(tensors))
    return {tensor: region for region in free for tensor in region.tensors}


def reordered(graph: Graph, orders: Mapping[Tensor, Array]) -> Graph:
    """The same function. All the tensors of a region must be given one order."""

    def rewired(op: Op) -> Op:
        if _mixes_all(op) and op.input in orders:
            op = with_filters(op, filters_of(op)[..., orders[op.input]], op.bias)
        if (order := orders.get(op.output)) is None:
            return op
        if op.has_weights:
            return take_filters(op, order)
        if op.kind in _ARITHMETIC:
            by_channel = {
                x: constant(x.value[..., order]) for x in op.inputs if x.is_constant and x.channels > 1
            }
            return replace(op, inputs=tuple(by_channel.get(x, x) for x in op.inputs))
        return op

    return replace(graph, ops=tuple(map(rewired, graph.ops)))


_ARITHMETIC = ("ADD", "SUB", "MUL")


def _mixes_all(op: Op) -> bool:
    return mixes_channels(op) and op.inputs[1].channels == op.input.channels


def _keeps_order(op: Op) -> bool:
    if op.kind in (*_ARITHMETIC, "RESHAPE"):
        return all(x.channels == op.output.channels for x in op.variables)
    return is_channelwise(op)
