"""Make gates fit lookup tables, as far as accuracy allows.

XNNPACK runs a function of one int8 value as a table, four times as fast as a gate with a slope for each
channel. But a table has one scale, and undoes what equalization gained. So the channels are sorted into a few
bands of like range, each with one slope and so one table. The more uneven they are, the more bands it takes,
and where those would cost more than they save, the gate stays as it is.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from edgeproof.graph.channel_groups import group_channels
from edgeproof.graph.gates import SLOPE_STEPS, Gate, gates_in
from edgeproof.graph.graph import Graph, Tensor
from edgeproof.quantize.channel_order import Region, regions_of, reordered
from edgeproof.quantize.costs import most_bands, table_saving, work
from edgeproof.quantize.equalize import headroom_of, rescale
from edgeproof.quantize.kinds import integer_ops
from edgeproof.quantize.probing import Judge, with_rounding
from edgeproof.quantize.ranges import full_ranges
from edgeproof.quantize.scales import quantization_of
from edgeproof.quantize.sensitivity import noise_shares
from edgeproof.quantize.statistics import TINY, ChannelRanges
from edgeproof.support.arrays import Array


@dataclass(frozen=True)
class _Channels:
    """Those of the gates that must share their bands. Each array has a row for each gate."""

    least_slopes: Array  # under which a channel would widen its tensors' ranges
    harms: Array  # at a slope of 1. It grows with the slope's square.

    def slopes(self, band: Array) -> Array:
        return np.asarray(self.least_slopes[:, band].max(1, keepdims=True))

    def harm(self, band: Array) -> float:
        return float((self.harms[:, band] * np.square(self.slopes(band))).sum())

    def best_split(self, band: Array) -> tuple[float, list[Array]]:
        """The harm that it removes, and the two bands. It tries each threshold on each gate's slopes."""
        splits = [(0.0, [band])]
        for slopes in self.least_slopes[:, band] if len(band) > 1 else ():
            order = band[np.argsort(slopes, kind="stable")]
            harms = self._running_harm(order)[:-1] + self._running_harm(order[::-1])[-2::-1]
            cut = int(harms.argmin())
            splits.append((self.harm(band) - float(harms[cut]), np.split(order, [cut + 1])))
        return max(splits, key=lambda split: split[0])

    def _running_harm(self, order: Array) -> Array:
        slopes = np.maximum.accumulate(self.least_slopes[:, order], axis=1)
        return np.asarray((self.harms[:, order].cumsum(1) * np.square(slopes)).sum(0))


def band_gates(
    graph: Graph, channel_ranges: ChannelRanges, floats: Collection[Tensor], judge: Judge, worth: float
) -> tuple[Graph, ChannelRanges]:
    """Exact. `worth` is the harm that saving all of the network's time would be worth."""
    rounding = integer_ops(graph, floats)
    integers = set(rounding)
    on_maps = (gate for gate in gates_in(graph) if gate.x.size > gate.x.channels)
    gates = [gate for gate in on_maps if integers.issuperset(gate.ops)]
    if not gates:
        return graph, channel_ranges
    groups, regions = group_channels(graph), regions_of(graph)
    headroom = headroom_of(graph, channel_ranges, groups, rounding)
    harms = np.zeros(groups.count)
    for tensor, shares in _channel_harms(graph, channel_ranges, gates, judge).items():
        np.add.at(harms, groups.of[tensor], shares)

    factors, harm_per_work = np.ones(groups.count), worth / work(graph.ops)
    orders: dict[Tensor, Array] = {}
    for region, sharers in _by_region(gates, regions):
        ids = np.array([groups.of[gate.x] for gate in sharers])
        slopes = np.array([gate.slopes for gate in sharers])
        channels = _Channels(slopes / headroom[ids], harms[ids] / np.square(slopes))
        choices = list(islice(_finer_bands(channels), most_bands(sharers[0].x) if region else 1))
        savings = np.array([sum(table_saving(gate.x, len(bands)) for gate in sharers) for bands in choices])
        added_harms = np.array([sum(map(channels.harm, bands)) for bands in choices]) - harms[ids].sum()
        gains = harm_per_work * savings - added_harms
        bands = choices[gains.argmax()] if gains.max() > 0 else []
        if not bands:
            factors[ids] = slopes / [_in_8_bits(gate) for gate in sharers]
        elif region and len(bands) == 1:
            factors[ids] = slopes  # no scale is shared with others, so the plain function will do
        else:
            for band in bands:
                factors[ids[:, band]] = slopes[:, band] / channels.slopes(band)
        if region and len(bands) > 1:
            orders |= dict.fromkeys(region.tensors, np.concatenate(bands))
    graph, channel_ranges = rescale(graph, channel_ranges, groups, factors)
    moved = {tensor: channel_ranges[tensor].taken(order) for tensor, order in orders.items()}
    return reordered(graph, orders), channel_ranges | moved


def _channel_harms(
    graph: Graph, channel_ranges: ChannelRanges, gates: Sequence[Gate], judge: Judge
) -> dict[Tensor, Array]:
    """The harm of rounding all the gates' inputs and outputs is measured, and shared out by their noise."""
    shares, ranges = noise_shares(graph, channel_ranges), full_ranges(channel_ranges)
    probed = {x: quantization_of(*ranges[x]) for gate in gates for x in (gate.x, gate.product.output)}
    harm_per_noise = judge.mean_harms(with_rounding(graph, probed)).max() / (
        sum(shares[x].sum() for x in probed) + TINY
    )
    return {x: share * harm_per_noise for x, share in shares.items()}


def _in_8_bits(gate: Gate) -> Array:
    """Slopes for a gate that stays open. Before a sigmoid, a product with them is faster than a layer."""
    step = gate.slopes.max() / SLOPE_STEPS
    return np.minimum(np.ceil(gate.slopes / step), SLOPE_STEPS) * step if gate.sigmoid else gate.slopes


def _by_region(
    gates: Sequence[Gate], regions: dict[Tensor, Region]
) -> Iterator[tuple[Region | None, list[Gate]]]:
    sharers = defaultdict(list)
    for gate in gates:
        if gate.x in regions:
            sharers[regions[gate.x]].append(gate)
        else:
            yield None, [gate]
    yield from sharers.items()


def _finer_bands(channels: _Channels) -> Iterator[list[Array]]:
    """One band, then two, and so on, each time by the split that removes most harm."""
    bands = [np.arange(channels.harms.shape[1])]
    splits = [channels.best_split(bands[0])]
    while True:
        yield bands
        worst = int(np.argmax([removed for removed, _ in splits]))
        halves = splits[worst][1]
        bands = [*bands[:worst], *halves, *bands[worst + 1 :]]
        splits[worst : worst + 1] = map(channels.best_split, halves)
