"""Channels that belong together, because adds, concats, pools and the like carry one into another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from edgeproof.graph.graph import FLOAT32, POOLS, RESIZES, Graph, Op, Tensor
from edgeproof.graph.layers import reads_whole_pixels
from edgeproof.support.arrays import Array

Ids: TypeAlias = dict[Tensor, Array]  # a number for each channel
# The tensors of an op that are free to change, each with the channels that its own are tied to, if any.
Links: TypeAlias = Iterator[tuple[Tensor, Array | None]]


@dataclass(frozen=True)
class ChannelGroups:
    """All the channels of one group change together, or not at all."""

    of: Ids  # each channel's group
    count: int

    PINNED = 0  # the group of all the channels that must stay as they are


def group_channels(graph: Graph, through_gates: bool = False) -> ChannelGroups:
    """Multiplying all channels of one group by a positive number can be undone in the weights around them.

    A product follows one of its factors, the signal or else its gate, and pins the other.
    """
    return linked_channels(graph, lambda op, ids: _carried(op, graph, ids, through_gates))


def linked_channels(graph: Graph, links_of: Callable[[Op, Ids], Links]) -> ChannelGroups:
    """The graph's ends are pinned, and so is each tensor of an op that `links_of` does not name."""
    ids, count = {}, 1
    for tensor in (*graph.inputs, *graph.producers):
        ids[tensor] = np.arange(count, count + tensor.channels)
        count += tensor.channels
    ends = [tensor for tensor in (*graph.inputs, *graph.outputs) if not tensor.is_constant]
    pairs: list[tuple[Array, Array | int]] = [(ids[tensor], ChannelGroups.PINNED) for tensor in ends]
    for op in graph.ops:
        is_float = bool(op.variables) and all(x.dtype == FLOAT32 for x in (*op.variables, *op.outputs))
        links = dict(links_of(op, ids)) if is_float else {}
        for tensor in (*op.variables, *op.outputs):
            if tensor not in links:
                pairs.append((ids[tensor], ChannelGroups.PINNED))
            elif (sources := links[tensor]) is not None:
                pairs.append((ids[tensor], sources))
    edges = np.concatenate([np.column_stack(np.broadcast_arrays(a, b)) for a, b in pairs])
    labels = components(count, edges)
    return ChannelGroups({tensor: labels[own] for tensor, own in ids.items()}, int(labels.max()) + 1)


def moved_channels(op: Op, ids: Ids) -> Links:
    """The links of an op that only puts channels in other places."""
    x, y = op.input, op.output
    along_channels = op.axis == len(y.shape) - 1
    if op.kind == "CONCATENATION" and along_channels:
        if op.inputs == op.variables:
            yield from dict.fromkeys(op.inputs).items()
            yield y, np.concatenate([ids[part] for part in op.inputs])
    elif op.kind == "GATHER" and len(op.inputs[1].shape) == 1 and along_channels and op.inputs[1].is_constant:
        yield from ((x, None), (y, ids[x][op.inputs[1].value]))
    elif op.kind == "SLICE" and op.inputs[1].is_constant:
        yield from ((x, None), (y, ids[x][op.inputs[1].value[-1] :][: y.channels]))
    elif op.kind == "PAD" and op.inputs[1].is_constant:
        before, after = op.inputs[1].value[-1]
        yield from ((x, None), (y, np.concatenate([ids[y][:before], ids[x], ids[y][y.channels - after :]])))
    elif op.kind == "RESHAPE" and y.channels % x.channels == 0:
        yield from ((x, None), (y, np.resize(ids[x], y.channels)))


def _carried(op: Op, graph: Graph, ids: Ids, through_gates: bool) -> Links:
    """The tensors of `op` that may be rescaled."""
    x, y = op.input, op.output
    if op.has_weights:
        if reads_whole_pixels(op) and not op.is_dynamic:
            yield x, None
        if op.activation in ("NONE", "RELU") or (through_gates and op.activation == "RELU6"):
            yield y, None
    elif op.activation not in ("NONE", "RELU"):
        return
    elif op.kind == "MUL" and op.inputs[0] is not op.inputs[1]:
        if (factor := factors_of(op, graph)[0 if through_gates else -1]).channels == y.channels:
            yield from ((factor, None), (y, ids[factor]))
    elif _keeps_channels(op) and all(tensor.channels == y.channels for tensor in op.variables):
        yield y, None
        yield from ((tensor, ids[y]) for tensor in op.variables)
    else:
        yield from moved_channels(op, ids)


def factors_of(product: Op, graph: Graph) -> list[Tensor]:
    """The gate, if there is one, and then the signal."""

    def is_bounded(tensor: Tensor) -> bool:
        maker = graph.producers.get(tensor)
        return maker is not None and (maker.kind in ("LOGISTIC", "TANH") or maker.activation == "RELU6")

    return sorted(product.variables, key=lambda tensor: (tensor.size, not is_bounded(tensor)))


def _keeps_channels(op: Op) -> bool:
    if op.kind in ("MEAN", "REDUCE_MAX"):
        return op.inputs[1].is_constant and len(op.input.shape) - 1 not in op.reduced_axes
    if op.kind in ("ADD", "SUB"):
        return len(op.variables) == 2
    return op.kind in POOLS | RESIZES | {"RELU", "LEAKY_RELU", "PRELU"} and len(op.variables) == 1


def components(count: int, edges: ArrayLike) -> Array:
    """Each node's label, given pairs of linked nodes. Node 0 has label 0."""
    starts, ends = np.array(edges, int).reshape(-1, 2).T
    matrix = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(count, count))
    return np.asarray(connected_components(matrix, directed=False)[1])
