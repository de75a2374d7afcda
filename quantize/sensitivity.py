"""How much of each channel's rounding reaches the next layers, estimated from their weights alone."""

from collections import defaultdict

import numpy as np

from edgeproof.graph.gates import gates_in
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.graph.layers import filters_of, mixes_channels
from edgeproof.quantize.statistics import TINY, ChannelRanges
from edgeproof.support.arrays import Array


def noise_shares(graph: Graph, channel_ranges: ChannelRanges) -> dict[Tensor, Array]:
    """For each channel of each map: the noise that rounding it adds to the next layers that mix channels, as
    a share of what rounding their own outputs adds."""
    spans = {x: float(seen.high.max() - seen.low.min()) + TINY for x, seen in channel_ranges.items()}
    gains: dict[Tensor, Array | float] = defaultdict(float)  # of a noise's power, on its way there
    gains |= {y: spans[y] ** -2 for y in graph.outputs if y in spans}
    flat = {gate.layer for gate in gates_in(graph)}  # where x is large enough to matter
    for op in reversed(graph.ops):
        if op.output in spans and op not in flat:
            onward = spans[op.output] ** -2 / op.output.channels if mixes_channels(op) else gains[op.output]
            onward = np.broadcast_to(np.asarray(onward, np.float64), op.output.channels)
            for x in spans.keys() & op.variables:
                gains[x] = gains[x] + _gain(op, x, onward, channel_ranges)
    # Any other vector's rounding is small beside theirs.
    pooled = {op.output for op in graph.ops if op.kind == "MEAN"}
    maps = (x for x in spans if x.size > x.channels or x in pooled)
    return {x: np.broadcast_to(gains[x] * spans[x] ** 2, x.channels) for x in maps}


def sum_by_input_channel(op: Op, values: Array) -> Array:
    """`values` is (filter, input within the group). A dense layer may meet a channel several times."""
    columns = values.reshape(op.groups, -1, values.shape[1]).sum(1)
    return np.asarray(columns.reshape(-1, op.input.channels).sum(0))


def _gain(op: Op, x: Tensor, onward: Array, channel_ranges: ChannelRanges) -> Array:
    if op.has_weights:
        powers = np.square(filters_of(op)).sum(1) * onward[:, None]
        columns = powers.reshape(op.groups, -1, powers.shape[1]).sum(1)
        return np.resize(columns, x.channels)
    gain = onward if x.channels == op.output.channels else np.full(x.channels, onward.mean())
    if op.kind == "MUL" and x.channels == op.output.channels:
        other = op.inputs[op.inputs[0] is x]
        size = np.abs(other.value).mean() if other.is_constant else channel_ranges[other].usual
        return np.asarray(gain * np.square(size))
    return gain * op.output.size / x.size if op.kind == "MEAN" else gain  # which averages most of it away
