"""From what the samples showed to a scale for each tensor."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.quantize.assignment import Assignment
from edgeproof.quantize.equalize import equalize
from edgeproof.quantize.islands import idle_islands
from edgeproof.quantize.kinds import integer_ops
from edgeproof.quantize.ranges import (
    KnownRanges,
    around_zero,
    full_ranges,
    least_error_ranges,
    logit_ranges,
    value_ranges,
    widen,
)
from edgeproof.quantize.salience import Salience
from edgeproof.quantize.scales import Scales, choose_scales
from edgeproof.quantize.settings import Settings
from edgeproof.quantize.statistics import ChannelRanges

_HISTOGRAM_SAMPLES = 48  # each gives thousands of values
_FEW_SAMPLES = 16  # so few have not shown a map's rare peaks yet


@dataclass(frozen=True)
class Calibrated:
    graph: Graph  # still in float, and equalized
    integer_ops: list[Op]
    scales: Scales


def calibrate(
    graph: Graph,
    channel_ranges: ChannelRanges,
    known: KnownRanges,
    assignment: Assignment,
    samples: Sequence[Sample],
    banded: Callable[[Graph, ChannelRanges, Collection[Tensor]], tuple[Graph, ChannelRanges]],
    settings: Settings,
    is_classifier: bool,
    salience: Salience | None = None,
) -> Calibrated:
    floats = assignment.floats
    if settings.prefer_float_kernels:
        floats |= {op.output for op in idle_islands(graph, integer_ops(graph, floats))}
    if settings.equalize:
        graph, channel_ranges = equalize(graph, channel_ranges, floats, assignment.dynamic)
    if settings.equalize and settings.band_gates:
        graph, channel_ranges = banded(graph, channel_ranges, floats)
    if settings.clip_ranges:
        ranges = least_error_ranges(graph, channel_ranges, samples[:_HISTOGRAM_SAMPLES], salience)
    else:
        ranges = full_ranges(channel_ranges)
    # A class may hang on one rare peak. Values lose more to coarse steps than to a peak that is clipped.
    caution = 1.0 if is_classifier else min(1.0, _FEW_SAMPLES / len(samples))
    ends = (
        logit_ranges(graph, ranges, settings)
        if is_classifier
        else value_ranges(graph, channel_ranges, len(samples), settings)
    )
    ranges = known.applied_to(widen(graph, ranges, channel_ranges, settings.margin, caution) | ends)
    if settings.symmetric:
        ranges |= {tensor: around_zero(*ranges[tensor]) for tensor in ranges.keys() - graph.images}
    ops = integer_ops(graph, floats)
    return Calibrated(graph, ops, choose_scales(graph, ranges, ops))
