"""Room in the ranges for what the calibration samples lack.

Photos of good parts never drive the channels that wait for a defect, and ranges that fit those photos would
clip the defect away. So the network is also run on stress inputs, and on the outliers that calibration leaves
out. Nothing is fitted to either: they widen the ranges, as far as the network has precision to spare.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeAlias

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import Graph, Tensor
from edgeproof.quantize.logits import logit_tensors
from edgeproof.quantize.probing import Judge
from edgeproof.quantize.statistics import TINY, ChannelRange, ChannelRanges, measure_extremes
from edgeproof.quantize.stress import stress_samples
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array

_Extremes: TypeAlias = dict[Tensor, Array]

_GROWTHS = 2, 4, 8  # of a tensor's range, each of which costs one more bit
# Stress drives a layer about as hard as varied photos do, and at least 1.4 times as hard as dull ones.
_NARROW = 1.25
_JUDGING_SAMPLES = 32  # fewer cannot tell one growth's harm from the next
_SPARE = 1 / 8  # of the budget: a harm that goes unnoticed, even with that of the weights added
_CLIPPING = 4  # times the harm on the samples: so much on stress inputs is from clipping, and not rounding
_MOST_HARM = 1.5  # times what it is without room, to end that: the samples are still what will mostly come


@dataclass(frozen=True)
class Room:
    channel_ranges: ChannelRanges
    has_grown: bool = False  # some tensor's range, to values that a histogram of the samples would not show


def leave_room(
    graph: Graph,
    spec: ModelSpec,
    channel_ranges: ChannelRanges,
    samples: Sequence[Sample],
    outliers: Sequence[Sample],
    budget: float,
    rounded_to: Callable[[ChannelRanges], Graph],
) -> Room:
    """`rounded_to` gives the network whose activations are rounded for such ranges."""
    logits = logit_tensors(graph, spec)  # further out they would give the same answer, in coarser steps
    tensors = [x for x in channel_ranges if x not in graph.images and x not in logits]
    stress = stress_samples(graph, samples)
    extremes = measure_extremes(graph, tensors, stress)
    is_narrow = _are_narrow(graph, channel_ranges, extremes)
    if outliers:
        extremes = measure_extremes(graph, tensors, [*outliers, *stress] if is_narrow else outliers)
    elif not is_narrow:
        return Room(channel_ranges)

    judge, worth = Judge(graph, spec, samples[:_JUDGING_SAMPLES]), 0.0
    if is_narrow:
        worth = _worth_of_room(rounded_to(channel_ranges), judge, Judge(graph, spec, stress))

    def is_affordable(ranges: ChannelRanges) -> bool:
        return bool(judge.mean_harms(rounded_to(ranges)).max() <= _SPARE * budget + worth)

    grown = (_extended(channel_ranges, extremes, growth) for growth in _GROWTHS)
    if affordable := list(takewhile(is_affordable, grown)):
        return Room(affordable[-1], has_grown=True)
    # A quiet channel can still have the range of its loudest sibling, which only `equalize` would take away.
    return Room(_extended(channel_ranges, extremes, 1) if worth else channel_ranges)


def _are_narrow(graph: Graph, channel_ranges: ChannelRanges, stressed: _Extremes) -> bool:
    """Whether the samples are: stress then drives the first layer, or a quarter of all, well beyond them."""
    layers = [op.output for op in graph.ops if op.has_weights and op.output in stressed]
    ratios = [np.nansum(np.abs(stressed[x]).max(0)) / (channel_ranges[x].size.sum() + TINY) for x in layers]
    return bool(ratios and max(ratios[0], np.quantile(ratios, 0.75)) > _NARROW)


def _worth_of_room(tight: Graph, on_samples: Judge, on_stress: Judge) -> float:
    """The harm that it justifies: none, unless the `tight` ranges are seen to clip answers away."""
    harm, stress_harm = (float(judge.mean_harms(tight).max()) for judge in (on_samples, on_stress))
    rounding_harm = min(harm, 1)  # outputs that hardly move on the samples make any rounding look worse
    would_fail = stress_harm > 1
    return _MOST_HARM * harm if would_fail and stress_harm > _CLIPPING * rounding_harm else 0


def _extended(channel_ranges: ChannelRanges, extremes: _Extremes, growth: float) -> ChannelRanges:
    """Out to `extremes`, but to no more than `growth` times each tensor's peak."""

    def extended(seen: ChannelRange, reached: Array) -> ChannelRange:
        most = growth * seen.size.max()
        low, high = np.clip(reached, -most, most)
        return seen.including(low, high)

    return channel_ranges | {x: extended(channel_ranges[x], reached) for x, reached in extremes.items()}
