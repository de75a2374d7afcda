"""Stretch each channel towards its tensor's range, and undo that in the weights that read it.

A tensor has one scale, so a channel that peaks at 0.1 beside one that peaks at 49 is left with no levels at
all. Weights have a scale for each filter and can take the difference.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from edgeproof.graph.channel_groups import ChannelGroups, factors_of, group_channels
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.graph.layers import filters_of, mixes_channels, scale_inputs, scale_outputs
from edgeproof.quantize.kinds import integer_ops
from edgeproof.quantize.sensitivity import sum_by_input_channel
from edgeproof.quantize.sharing import scale_groups
from edgeproof.quantize.statistics import TINY, ChannelRange, ChannelRanges
from edgeproof.support.arrays import Array

_ALPHA = 0.8  # how much a channel's range counts, against the weights that read it
_MOST = 256  # that a channel is stretched or shrunk
_MOST_FOR_GATES = 32  # less, since a stretched gate may meet its ceiling
_GATE_MARGIN = 1.3  # times further than on these samples that a gate can still open
_QUIET_POWER = 3  # so that only a channel whose peak is rare is doubted, and not every uneven one
_DEAD = 1e-6  # a size, or a share of one, under which a channel counts as silent


def equalize(
    graph: Graph,
    channel_ranges: ChannelRanges,
    floats: Collection[Tensor] = (),
    dynamic: Collection[Tensor] = (),
) -> tuple[Graph, ChannelRanges]:
    """Exact. Channels under ReLU6 stay as they are, because they would clip elsewhere.

    The makers of `floats` round nothing, except that those of `dynamic` round their inputs.
    """
    groups = group_channels(graph)
    read_dynamically = [op.input for op in graph.ops if op.output in dynamic]
    headroom = headroom_of(graph, channel_ranges, groups, integer_ops(graph, floats), read_dynamically)
    factors = headroom * _importance(graph, headroom, groups) ** (1 - _ALPHA)
    return rescale(graph, channel_ranges, groups, np.clip(factors, 1 / _MOST, _MOST))


def stretch_gates(graph: Graph, channel_ranges: ChannelRanges) -> tuple[Graph, ChannelRanges]:
    """A squeeze-and-excite gate that is always nearly shut has few levels, and so has the product behind it.

    A stretched gate meets its ceiling sooner, so this is exact only on images that open it no further than
    _GATE_MARGIN times what these did.
    """
    groups = group_channels(graph, through_gates=True)
    factors = np.ones(groups.count)
    for op in graph.ops:
        if op.kind == "MUL" and len(op.variables) == 2:
            gate = factors_of(op, graph)[0]
            maker = graph.producers.get(gate)
            if maker and maker.activation == "RELU6" and gate.size == gate.channels:
                factors[groups.of[gate]] = _MOST_FOR_GATES
    for op in graph.ops:
        if op.activation == "RELU6":
            room = 6 / np.maximum(_cautious(channel_ranges[op.output]) * _GATE_MARGIN, _DEAD)
            np.minimum.at(factors, groups.of[op.output], np.maximum(room, 1))
    return rescale(graph, channel_ranges, groups, factors)


def rescale(
    graph: Graph, channel_ranges: ChannelRanges, groups: ChannelGroups, factors: Array
) -> tuple[Graph, ChannelRanges]:
    factors[groups.PINNED] = 1
    by_tensor = {tensor: factors[group].astype(np.float32) for tensor, group in groups.of.items()}

    def rescaled(op: Op) -> Op:
        if not (op.has_weights and op.variables) or op.output.quantization:
            return op
        undoing = op if op.is_dynamic else scale_inputs(op, 1 / by_tensor[op.input])
        return scale_outputs(undoing, by_tensor[op.output])

    scaled = {x: seen.scaled(by_tensor[x]) for x, seen in channel_ranges.items()}
    return replace(graph, ops=tuple(map(rescaled, graph.ops))), scaled


def _cautious(seen: ChannelRange) -> Array:
    """A channel that was quiet on most of these images may be as loud as its neighbours on others."""
    sizes = np.maximum(seen.size, _DEAD**2)
    typical = float(np.median(sizes))
    doubt = np.clip(1 - seen.usual / sizes, 0, 1) ** _QUIET_POWER
    towards_typical = sizes ** (1 - doubt) * typical**doubt
    return np.asarray(np.maximum(sizes, towards_typical))


def headroom_of(
    graph: Graph,
    channel_ranges: ChannelRanges,
    groups: ChannelGroups,
    rounding: list[Op],
    also_rounded: Collection[Tensor] = (),
) -> Array:
    """How far each group can grow before it widens the range of some tensor."""
    headroom, shared = np.full(groups.count, np.inf), scale_groups(rounding)
    rounded = {tensor for sharers in shared for tensor in sharers}
    for sharers in (*shared, *([x] for x in also_rounded)):
        widest = max(float(channel_ranges[tensor].size.max()) for tensor in sharers)
        maker = graph.producers.get(sharers[0])
        while maker and maker.kind == "RESHAPE":
            maker = graph.producers.get(maker.input)
        if maker and maker.kind == "MEAN" and maker.input in rounded:
            continue  # it has a range of its own, and would hold back the map that it averages
        for tensor in sharers if widest else ():
            sizes = _cautious(channel_ranges[tensor])
            np.minimum.at(headroom, groups.of[tensor], widest / np.clip(sizes, widest * _DEAD, widest))
    headroom[groups.PINNED] = 1
    return np.where(np.isfinite(headroom), headroom, 1)


def _importance(graph: Graph, headroom: Array, groups: ChannelGroups) -> Array:
    """Each group's largest effect on a layer that mixes channels, as a share of the largest in that layer."""
    importance = np.zeros(groups.count)
    for op in graph.ops:
        if mixes_channels(op):
            group = groups.of[op.input]
            effect = _column_sizes(op) / headroom[group]
            np.maximum.at(importance, group, np.maximum(effect / (effect.max() or 1), _DEAD))
    return np.where(importance > 0, importance, 1)


def _column_sizes(op: Op) -> Array:
    """The norm of the weights that read each input channel, once every filter has a norm of 1."""
    squares = np.square(filters_of(op)).sum(1)
    squares /= np.maximum(squares.sum(1, keepdims=True), TINY)
    return np.asarray(np.sqrt(sum_by_input_channel(op, squares)))
