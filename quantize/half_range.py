"""Bring a float network's values into the middle of float16's range.

Half arithmetic overflows at 65,504, and XNNPACK flushes all that is under 0.00006 to zero. The second is the
nearer danger: a first layer that reads raw pixels has many weights so small.
"""

from collections.abc import Sequence

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.channel_groups import group_channels
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Graph, constant
from edgeproof.graph.layers import scale_inputs
from edgeproof.quantize.equalize import rescale
from edgeproof.quantize.statistics import TINY, ChannelRanges, measure_channel_ranges
from edgeproof.support.arrays import Array

_MOST_STRETCH = 16  # since a channel that was quiet on these samples may be loud on others
_LOUD = 100  # a peak from which a layer's weights are small enough to pay for one more op


def in_half_range(graph: Graph, samples: Sequence[Sample]) -> Graph:
    """Exact, as all factors are powers of two. Each channel that can be rescaled comes to peak near 1."""
    channel_ranges, _ = measure_channel_ranges(graph, samples)
    groups = group_channels(graph)
    peaks = np.zeros(groups.count)
    for tensor, seen in channel_ranges.items():
        np.maximum.at(peaks, groups.of[tensor], seen.size)
    factors = np.minimum(1 / _power_of_two(peaks), _MOST_STRETCH)
    return _with_quiet_inputs(*rescale(graph, channel_ranges, groups, factors))


def _with_quiet_inputs(graph: Graph, channel_ranges: ChannelRanges) -> Graph:
    """A product scales down what no weights can, such as pixels."""
    edit = Editor(graph)
    for y in [op.output for op in graph.ops if op.has_weights and op.variables]:
        layer = edit.producers[y]
        if (peak := channel_ranges[layer.input].size.max()) >= _LOUD:
            edit.scope, scale = y.name, _power_of_two(peak)
            quiet = edit.binary("MUL", layer.input, constant(1 / scale))
            edit.substitute(y, edit.clone(scale_inputs(layer, np.full(quiet.channels, scale)), quiet))
    return edit.finish()


def _power_of_two(values: Array) -> Array:
    return np.asarray(np.exp2(np.round(np.log2(values + TINY))))
