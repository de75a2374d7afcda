"""Which channels must go together, and the Graph without some of them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgeproof.graph.channel_groups import ChannelGroups, Ids, Links, linked_channels, moved_channels
from edgeproof.graph.graph import POOLS, REDUCTIONS, RESIZES, Graph, Op, Tensor, constant, with_operands
from edgeproof.graph.layers import filters_of, mixes_channels, reads_whole_pixels, with_filters
from edgeproof.quantize.optimization.simulation import ELEMENTWISE
from edgeproof.support.arrays import Array


def tie_channels(graph: Graph) -> ChannelGroups:
    """Each group, or tie, can be removed by itself, and leaves a Graph that runs."""
    return linked_channels(graph, _links)


def pinning_ops(graph: Graph, ties: ChannelGroups) -> Iterator[Op]:
    """Those whose channels cannot change, though a layer made them and another will read them."""
    after_layer: set[Tensor] = set()
    for op in graph.ops:
        if op.has_weights or after_layer.intersection(op.variables):
            after_layer.update(op.outputs)
    before_layer: set[Tensor] = set()
    for op in reversed(graph.ops):
        is_inner = bool(before_layer.intersection(op.outputs))
        if op.has_weights or is_inner:
            before_layer.update(op.variables)
        if is_inner and op.input in after_layer and not any(_links(op, ties.of)):
            yield op


def period(ties: Array) -> int:
    """After how many channels they repeat, as a flattened map's do."""
    divisors = (n for n in range(1, len(ties) + 1) if len(ties) % n == 0)
    return next(n for n in divisors if np.array_equal(ties, np.resize(ties[:n], len(ties))))


def without_channels(graph: Graph, ties: ChannelGroups, kept: Array) -> Graph:
    """`kept` has a flag for each tie. The ops keep their order."""
    masks = {tensor: kept[own] for tensor, own in ties.of.items()}
    narrow = {
        tensor: tensor if mask.all() else replace(tensor, shape=(*tensor.shape[:-1], int(mask.sum())))
        for tensor, mask in masks.items()
    }
    ops = []
    for op in graph.ops:
        if any(narrow[tensor] is not tensor for tensor in (*op.variables, *op.outputs)):
            op = _with_narrow_constants(op, masks[op.input], masks[op.output], narrow[op.output])
        inputs, outputs = (tuple(narrow.get(x, x) for x in own) for own in (op.inputs, op.outputs))
        ops.append(replace(op, inputs=inputs, outputs=outputs))
    return replace(graph, ops=tuple(ops))


def _links(op: Op, ids: Ids) -> Links:
    x, y = op.input, op.output
    if op.kind == "DEPTHWISE_CONV_2D" and op.has_weights:
        yield from ((x, None), (y, ids[x].repeat(y.channels // x.channels)))
    elif op.has_weights:
        # Groups must stay of one size, so a channel goes with those in the same place in the others.
        for tensor in (x, y) if reads_whole_pixels(op) else (y,):
            yield tensor, np.tile(ids[tensor][: tensor.channels // op.groups], op.groups)
    elif _treats_channels_alike(op):
        yield y, None
        # An operand of one channel is broadcast.
        yield from ((tensor, ids[y]) for tensor in op.variables if tensor.channels == y.channels)
    else:
        yield from moved_channels(op, ids)


def _treats_channels_alike(op: Op) -> bool:
    last = len(op.input.shape) - 1
    if op.kind in REDUCTIONS:
        return op.inputs[1].is_constant and last not in op.reduced_axes
    if op.kind == "CONCATENATION":
        return op.axis != last and op.inputs == op.variables
    if op.kind == "TRANSPOSE":
        return op.inputs[1].is_constant and op.inputs[1].value[-1] == last
    if op.kind in ("MIRROR_PAD", "PADV2"):
        return op.input.channels == op.output.channels
    return op.kind in ELEMENTWISE.keys() | POOLS | RESIZES


def _with_narrow_constants(op: Op, reads: Array, writes: Array, output: Tensor) -> Op:
    """`reads` and `writes` flag the channels that stay in its input and in its output."""
    if op.has_weights:
        filters = filters_of(op)[writes]
        filters = filters[:, :, np.resize(reads, filters.shape[2])] if mixes_channels(op) else filters
        return with_filters(op, filters, op.bias[writes])
    if op.kind in ELEMENTWISE:
        has_channels = (x.is_constant and x.channels == len(writes) > 1 for x in op.inputs)
        pairs = zip(op.inputs, has_channels, strict=True)
        return replace(op, inputs=tuple(constant(x.value[..., writes]) if cut else x for x, cut in pairs))
    match op.kind:
        case "GATHER":
            places = np.cumsum(reads) - 1
            return with_operands(op, places[op.inputs[1].value[writes]])
        case "SLICE":
            *begin, first = op.inputs[1].value
            return with_operands(op, [*begin, reads[:first].sum()], output.shape)
        case "PAD":
            *pads, (before, _) = op.inputs[1].value.tolist()
            return with_operands(op, [*pads, [writes[:before].sum(), writes[before + len(reads) :].sum()]])
        case "RESHAPE":
            return replace(with_operands(op, output.shape), options=None)
    return op
