"""What the float network's tensors hold on the calibration samples, gathered a sample at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import FLOAT32, Graph, Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.salience import Salience
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import track

TINY = 1e-30  # keeps a dead channel from dividing by zero
OUTLIER = 4.0  # times the peak that nine samples in ten stay under
_MANY_MAPS = 0.1  # a sample that is loud in this share of them is more than a rare object


@dataclass(frozen=True)
class ChannelRange:
    """For each channel: its lowest and highest value, zero included, and its peak in an average sample."""

    low: Array
    high: Array
    usual: Array

    def scaled(self, factors: Array) -> "ChannelRange":
        return ChannelRange(self.low * factors, self.high * factors, self.usual * factors)

    def taken(self, order: Array) -> "ChannelRange":
        return ChannelRange(self.low[order], self.high[order], self.usual[order])

    def including(self, low: Array, high: Array) -> "ChannelRange":
        """Wider, and with peaks as steady as before. A NaN says nothing."""
        wider = replace(self, low=np.fmin(self.low, low), high=np.fmax(self.high, high))
        return replace(wider, usual=self.usual / np.maximum(self.size, TINY) * wider.size)

    @property
    def size(self) -> Array:
        return np.asarray(np.maximum(-self.low, self.high))


ChannelRanges: TypeAlias = dict[Tensor, ChannelRange]


def observe(
    graph: Graph,
    tensors: Sequence[Tensor],
    samples: Sequence[Sample],
    description: str,
    visit: Callable[[Tensor, Array], None],
    read_outputs: Callable[[Sequence[Array]], None] | None = None,
) -> None:
    watched = dict.fromkeys([*tensors, *(graph.outputs if read_outputs else ())])
    runner = Runner(replace(graph, outputs=tuple(watched)))
    for sample in track(samples, description):
        values = dict(zip(watched, runner.peek(*sample), strict=True))
        for tensor in tensors:
            visit(tensor, values[tensor])
        if read_outputs:
            read_outputs([values[y] for y in graph.outputs])
        del values


def measure_channel_ranges(
    graph: Graph, samples: Sequence[Sample], salience: Salience | None = None
) -> tuple[ChannelRanges, list[int]]:
    """The ranges, and the indices of samples so unlike the rest that they would waste most of a range.

    An empty `salience` is filled on the way, which spares a run of the network.
    """
    tensors = [x for x in (*graph.inputs, *graph.producers) if x.dtype == FLOAT32 and x not in graph.images]
    channel_ranges = {tensor: ChannelRange(*np.zeros((3, tensor.channels), np.float32)) for tensor in tensors}
    peaks = np.zeros(len(samples) * len(tensors), np.float32)
    slots = iter(range(len(peaks)))

    def visit(tensor: Tensor, values: Array) -> None:
        low, high = _channel_extremes(values, tensor.channels)
        seen = channel_ranges[tensor]
        np.minimum(seen.low, low, out=seen.low)
        np.maximum(seen.high, high, out=seen.high)
        peak = np.maximum(-low, high)
        np.add(seen.usual, peak / len(samples), out=seen.usual)
        peaks[next(slots)] = peak.max()

    observe(graph, tensors, samples, "Measuring activation ranges", visit, salience.add if salience else None)
    for tensor, seen in channel_ranges.items():
        if not np.isfinite(seen.size).all():
            raise EdgeproofError(
                f"The float model gives NaN or infinity at {tensor.name}. Check its weights."
            )
    for image in graph.inputs:
        if image in graph.images:
            white = np.full(image.channels, 255.0)
            channel_ranges[image] = ChannelRange(np.zeros(image.channels), white, white)
    feature_maps = [tensor.size > tensor.channels for tensor in tensors]
    weights = salience.by_sample if salience else None
    return channel_ranges, _outliers(peaks.reshape(len(samples), -1)[:, feature_maps], weights)


def measure_extremes(
    graph: Graph, tensors: Sequence[Tensor], samples: Sequence[Sample]
) -> dict[Tensor, Array]:
    """The lowest and the highest value of each channel, which may both lie on one side of zero."""
    extremes = {x: np.repeat([[np.inf], [-np.inf]], x.channels, axis=1) for x in tensors}

    def visit(tensor: Tensor, values: Array) -> None:
        seen, (low, high) = extremes[tensor], _channel_extremes(values, tensor.channels)
        seen[:] = np.minimum(seen[0], low), np.maximum(seen[1], high)

    if extremes:
        needed = Graph.between(graph.inputs, extremes, graph.producers)
        observe(needed, list(extremes), samples, "Measuring activation extremes", visit)
    return extremes


def _channel_extremes(values: Array, channels: int) -> tuple[Array, Array]:
    # numpy reduces long rows far faster than short ones, so the height goes first.
    rows = values.reshape(values.shape[1] if values.ndim == 4 else 1, -1)
    return rows.min(0).reshape(-1, channels).min(0), rows.max(0).reshape(-1, channels).max(0)


def _outliers(peaks: Array, weights: Array | None) -> list[int]:
    """Too many are a kind of their own. `weights` tell a loud kind that matters from one that does not."""

    def are_beyond(usual: Array) -> Array:
        return np.asarray((peaks > OUTLIER * usual) & (usual > 0))

    found = are_beyond(np.quantile(peaks, 0.9, axis=0, method="lower")).any(axis=1)
    found &= found.sum() <= len(peaks) // 10
    if weights is not None and peaks.size:
        median = np.quantile(peaks, 0.5, axis=0, weights=weights, method="inverted_cdf")
        loud = are_beyond(median).mean(axis=1) > _MANY_MAPS
        found |= loud & (loud.sum() <= len(peaks) // 4)
    return list(np.flatnonzero(found).tolist())
