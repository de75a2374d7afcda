"""Make gates fit lookup tables, as far as accuracy allows.

XNNPACK runs a function of one int8 value as a table, four times as fast as a gate with a slope for each
channel. But a table has one scale, and undoes what equalization gained. So the channels are sorted into a few
bands of like range, each with one slope and so one table. The more uneven they are, the more bands it takes,
and where those would cost more than they save, the gate stays as it is.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from edgeproof.graph.channel_groups import ChannelGroups, group_channels
from edgeproof.graph.gates import ALIKE, SLOPE_STEPS, Gate, gates_in
from edgeproof.graph.graph import Graph, Tensor
from edgeproof.quantize.channel_order import Region, regions_of, reordered
from edgeproof.quantize.costs import CHANNEL_TILE, cycles, int8_cycles, most_bands, open_gate_work, table_work
from edgeproof.quantize.equalize import headroom_of, rescale
from edgeproof.quantize.kinds import integer_ops
from edgeproof.quantize.probing import Judge, with_rounding
from edgeproof.quantize.ranges import full_ranges
from edgeproof.quantize.scales import quantization_of
from edgeproof.quantize.sensitivity import noise_shares
from edgeproof.quantize.statistics import TINY, ChannelRanges
from edgeproof.support.arrays import Array

_APART = 1 + 4 * ALIKE  # so that two bands with one slope stay two, as in the block's other gate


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
        """The harm that it removes, and the two bands. It tries each threshold on each gate's slopes
        that leaves one of them whole tiles."""
        splits, sizes = [(0.0, [band])], np.arange(1, len(band))
        is_tiled = (sizes % CHANNEL_TILE == 0) | (sizes[::-1] % CHANNEL_TILE == 0)
        for slopes in self.least_slopes[:, band] if is_tiled.any() else ():
            order = band[np.argsort(slopes, kind="stable")]
            harms = self._running_harm(order)[:-1] + self._running_harm(order[::-1])[-2::-1]
            cut = int(np.where(is_tiled, harms, np.inf).argmin())
            splits.append((self.harm(band) - float(harms[cut]), np.split(order, [cut + 1])))
        return max(splits, key=lambda split: split[0])

    def _running_harm(self, order: Array) -> Array:
        slopes = np.maximum.accumulate(self.least_slopes[:, order], axis=1)
        return np.asarray((self.harms[:, order].cumsum(1) * np.square(slopes)).sum(0))


@dataclass(frozen=True)
class _Banding:
    gain: float  # the harm that the time saved is worth, less the harm that is added
    gates: list[Gate]
    channels: _Channels
    bands: list[Array]


class Tables:
    def __init__(self, judge: Judge, worth: float, probes: int) -> None:
        """`worth` is the harm that saving all of the network's time would be worth."""
        self._judge, self._worth, self._probes = judge, worth, probes
        # Measured once, since it hardly changes with the choice of float layers.
        self._harm_per_noise: dict[Tensor, float] = {}

    def banded(
        self, graph: Graph, channel_ranges: ChannelRanges, floats: Collection[Tensor], may_cut: bool = True
    ) -> tuple[Graph, ChannelRanges]:
        """Exact. Unless it `may_cut` them into bands, gates are one function or stay as they are."""
        rounding = integer_ops(graph, floats)
        on_maps = (gate for gate in gates_in(graph) if gate.x.size > gate.x.channels)
        if not (gates := [gate for gate in on_maps if set(rounding).issuperset(gate.ops)]):
            return graph, channel_ranges
        by_region = list(_by_region(gates, regions_of(graph)))
        groups = group_channels(graph)
        harms = self._channel_harms(graph, channel_ranges, groups, by_region)
        headroom = headroom_of(graph, channel_ranges, groups, rounding)

        def options(gates: list[Gate], has_bands: bool) -> Iterator[_Banding]:
            ids = np.array([groups.of[gate.x] for gate in gates])
            slopes = np.array([gate.slopes for gate in gates])
            channels = _Channels(slopes / headroom[ids], harms[ids] / np.square(slopes))
            for bands in islice(_finer_bands(channels), most_bands(gates[0].x) if has_bands else 1):
                added_harm = sum(map(channels.harm, bands)) - harms[ids].sum()
                gain = self._worth * _saving(graph, gates, len(bands)) / all_cycles - added_harm
                yield _Banding(gain, gates, channels, bands)

        factors, all_cycles = np.ones(groups.count), int8_cycles(graph.ops)
        orders: dict[Tensor, Array] = {}
        for region, sharers in by_region:
            for gate in sharers:
                factors[groups.of[gate.x]] = gate.slopes / _in_8_bits(gate)
            # Bands that suit a block's first gate alone may be worth more than ones that suit both.
            subsets = [sharers, sharers[:1]] if sharers[1:] else [sharers]
            choices = (one for gates in subsets for one in options(gates, may_cut and bool(region)))
            if (best := max(choices, key=lambda one: one.gain)).gain <= 0:
                continue
            for row, gate in enumerate(best.gates):
                for index, band in enumerate(best.bands):
                    # Where no scale is shared with others, the plain function will do.
                    is_plain = region and len(best.bands) == 1
                    slope = 1 if is_plain else best.channels.slopes(band)[row] * _APART ** (index % 2)
                    factors[groups.of[gate.x][band]] = gate.slopes[band] / slope
            if region and best.bands[1:]:
                orders |= dict.fromkeys(region.tensors, np.concatenate(best.bands))
        graph, channel_ranges = rescale(graph, channel_ranges, groups, factors)
        moved = {tensor: channel_ranges[tensor].taken(order) for tensor, order in orders.items()}
        return reordered(graph, orders), channel_ranges | moved

    def _channel_harms(
        self,
        graph: Graph,
        channel_ranges: ChannelRanges,
        groups: ChannelGroups,
        by_region: Sequence[tuple[Region | None, list[Gate]]],
    ) -> Array:
        """By group. The harm of rounding each region's gates is measured, and shared out by their noise."""
        shares, ranges = noise_shares(graph, channel_ranges), full_ranges(channel_ranges)
        harms, at_once = np.zeros(groups.count), math.ceil(len(by_region) / self._probes)
        for start in range(0, len(by_region), at_once):
            regions = by_region[start : start + at_once]
            ends = [x for _, gates in regions for gate in gates for x in (gate.x, gate.product.output)]
            if not self._harm_per_noise.keys() >= set(ends):
                rounded = with_rounding(graph, {x: quantization_of(*ranges[x]) for x in ends})
                noise = sum(shares[x].sum() for x in ends) + TINY
                self._harm_per_noise |= dict.fromkeys(ends, self._judge.steady_harms(rounded).max() / noise)
            inside = (x for region, _ in regions if region for x in region.tensors if x in shares)
            for x in dict.fromkeys([*ends, *inside]):
                np.add.at(
                    harms,
                    groups.of[x],
                    shares[x] * self._harm_per_noise.get(x, self._harm_per_noise[ends[0]]),
                )
        return harms


def _saving(graph: Graph, gates: Sequence[Gate], bands: int) -> float:
    """In cycles, against a slope for each channel."""
    return sum(cycles(open_gate_work(gate.x)) - cycles(table_work(graph, gate, bands)) for gate in gates)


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
