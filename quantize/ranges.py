"""The range of each tensor: the one with the least error, from rounding inside it and clipping outside."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import ndtri

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import BOUNDS, Graph, Op, Tensor
from edgeproof.quantize.ends import last_tensors
from edgeproof.quantize.kinds import MOVES
from edgeproof.quantize.salience import Salience
from edgeproof.quantize.settings import Settings
from edgeproof.quantize.statistics import TINY, ChannelRanges, observe
from edgeproof.support.arrays import Array

Ranges: TypeAlias = dict[Tensor, tuple[float, float]]

BINS = 512  # two for each level
_VALUES = 16384  # drawn from each tensor in each sample
_SHARES = np.linspace(0.2, 1, 41)[:, None]  # of an extreme, at which a bound is tried
_MEAN_SIZE, _BEST_BOUND = 0.8, 3.9  # of a standard normal value; the bound gives the least error in 8 bits
_FEWEST = 5  # with fewer samples, the largest is hardly over the mean size
_UNSEEN_IN_MAPS = 0.1  # each sample shows many values of a map's channel, so few are left to come
_CLIP_PENALTY = 4.0  # the largest values carry more meaning than their square says


@dataclass(frozen=True)
class KnownRanges:
    """Of tensors at the network's ends, whatever the samples show."""

    exact: Ranges
    least: Ranges

    def applied_to(self, ranges: Ranges) -> Ranges:
        covering = {
            x: (min(low, ranges[x][0]), max(high, ranges[x][1])) for x, (low, high) in self.least.items()
        }
        return ranges | covering | self.exact


def full_ranges(channel_ranges: ChannelRanges) -> Ranges:
    return {
        tensor: (float(seen.low.min()), float(seen.high.max())) for tensor, seen in channel_ranges.items()
    }


def least_error_ranges(
    graph: Graph, channel_ranges: ChannelRanges, samples: Sequence[Sample], salience: Salience | None = None
) -> Ranges:
    ranges = full_ranges(channel_ranges)
    counts = {
        tensor: np.zeros(BINS)
        for tensor, (low, high) in ranges.items()
        if high > low and tensor not in graph.images and tensor.size > tensor.channels
    }
    random = np.random.default_rng(0)
    by_pixel = {x: salience.by_pixel(x, len(samples)) for x in counts} if salience else {}
    maps = {x: iter(rows) for x, rows in by_pixel.items() if rows is not None}

    def visit(tensor: Tensor, values: Array) -> None:
        low, high = ranges[tensor]
        pixels = values.reshape(-1, tensor.channels)
        step = max(1, tensor.size // _VALUES) | 1  # odd, or it would keep to a few columns
        chosen = slice(random.integers(min(step, len(pixels))), None, step)
        drawn = np.clip(pixels[chosen], channel_ranges[tensor].low, high)
        weights = np.repeat(next(maps[tensor])[chosen], tensor.channels) if tensor in maps else None
        bins = ((drawn.ravel() - low) * ((BINS - 1) / (high - low)) + 0.5).astype(np.intp)
        counts[tensor] += np.bincount(bins, weights, minlength=BINS)

    if counts:
        observe(graph, list(counts), samples, "Choosing int8 ranges", visit)
    penalty = 1.0 if salience else _CLIP_PENALTY  # its weights say which values carry the meaning
    return ranges | {x: _least_error(count, *ranges[x], penalty) for x, count in counts.items()}


def _least_error(counts: Array, low: float, high: float, penalty: float) -> tuple[float, float]:
    """Tries every pair of a lower and an upper bound. Rounding adds a twelfth of the step's square."""
    values = np.linspace(low, high, BINS)
    lows, highs = low * _SHARES, high * _SHARES
    below = np.square(np.minimum(values - lows, 0)) @ counts
    above = np.square(np.maximum(values - highs, 0)) @ counts
    rounded = counts.sum() - counts[np.abs(values).argmin()]  # zero is always exact
    steps = (highs.T - lows) / 255
    errors = penalty * (below[:, None] + above) + rounded * np.square(steps) / 12
    i, j = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[i, 0]), float(highs[j, 0])


def widen(
    graph: Graph, ranges: Ranges, channel_ranges: ChannelRanges, margin: float, caution: float
) -> Ranges:
    """Leave room for samples that go further than these did: more, where peaks vary between samples.

    `caution` is the share of that which a map gets. A vector gets it all.
    """
    wider = dict(ranges)
    for tensor, op in graph.producers.items():
        if tensor in ranges and op.kind not in MOVES:
            low, high = ranges[tensor]
            seen = channel_ranges[tensor]
            unsteadiness = max(0.0, 1 - float(seen.usual.sum() / max(seen.size.sum(), TINY)))
            room = margin * (1 + unsteadiness**2 * (caution if tensor.size > tensor.channels else 1))
            wider[tensor] = _within_bounds(op, low * room, high * room)
    return wider


def logit_ranges(graph: Graph, ranges: Ranges, settings: Settings) -> Ranges:
    """A classifier's need room at the top, since a clipped logit loses the best class."""
    [logits] = graph.outputs
    while (maker := graph.producers.get(logits)) and maker.kind in ("SOFTMAX", "LOGISTIC", "RESHAPE"):
        logits = maker.input
    if logits not in ranges or logits in graph.images:
        return {}
    low, high = ranges[logits]
    return {logits: (low * settings.margin, high * settings.logit_margin)}


def value_ranges(graph: Graph, channel_ranges: ChannelRanges, count: int, settings: Settings) -> Ranges:
    """For arrays and the last layers' outputs: all that `count` samples showed and more, as nothing mends a
    clipped one. The room goes by how far a channel's peaks vary, and not by its offset."""
    lasts, ranges = set(last_tensors(graph)), {}
    for tensor, seen in channel_ranges.items():
        is_array = tensor in graph.inputs and tensor not in graph.images
        if is_array or tensor in lasts or tensor in graph.outputs:
            unseen = _unseen_reach(count) if tensor.size == tensor.channels else _UNSEEN_IN_MAPS
            room = settings.margin * (1 + unseen * (1 - seen.usual / np.maximum(seen.size, TINY)))
            low, high = float((seen.low * room).min()), float((seen.high * room).max())
            ranges[tensor] = _within_bounds(graph.producers.get(tensor), low, high)
    return ranges


def around_zero(low: float, high: float) -> tuple[float, float]:
    """The least range that holds this one and has a zero point of 0: int8 goes from -128 to 127."""
    step = max(-low / 128, high / 127, TINY)
    return -128 * step, 127 * step


def _unseen_reach(count: int) -> float:
    """How far to go past the largest of `count` normal values, in its distance from their mean size."""
    largest = float(ndtri(1 - 1 / (2 * max(count, _FEWEST))))
    return max(0.0, _BEST_BOUND - largest) / (largest - _MEAN_SIZE)


def _within_bounds(maker: Op | None, low: float, high: float) -> tuple[float, float]:
    floor, ceiling = BOUNDS.get(maker.kind, BOUNDS[maker.activation]) if maker else BOUNDS["NONE"]
    return max(low, floor), min(high, ceiling)
