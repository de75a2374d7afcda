"""Timed runs, and what follows from them.

Runs in one process share its memory layout and its moment, so they are not independent. Rounds are, and every
interval here is taken across rounds.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev
from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, model_validator

from edgeproof.spec.record import Extended, Record
from edgeproof.support.arrays import Array


class Interval(Record):
    value: float
    low: float
    high: float

    @classmethod
    def exactly(cls, value: float) -> Self:
        return cls(value=value, low=value, high=value)

    @classmethod
    def from_logs(cls, centre: float, margin: float) -> Self:
        return cls(value=math.exp(centre), low=math.exp(centre - margin), high=math.exp(centre + margin))


class EstimateError(Record):
    """How far a simulated board's times were from the real one's, on nets that it was not fitted to."""

    mean: PositiveFloat
    worst: PositiveFloat

    def around(self, ratio: float) -> Interval:
        """For the ratio of two estimates, which may be off in opposite directions."""
        spread = (1 + self.mean) / (1 - self.mean)
        return Interval(value=ratio, low=ratio / spread, high=ratio * spread)


class Summary(Record):
    """All that Android's benchmark_model tells of its runs, in ms. Some builds leave out the percentiles."""

    count: PositiveInt
    mean: PositiveFloat
    p50: PositiveFloat | None = None
    p95: PositiveFloat | None = None


class Round(Extended):
    """One file's runs in one fresh process: `burst` runs in each turn, between the other files' turns."""

    newer = ("memory_bytes", "memory_share")

    ms: tuple[PositiveFloat, ...] = ()
    cpu_ms: tuple[PositiveFloat, ...] = ()  # the same runs by the process's own clock, for one CPU thread
    burst: PositiveInt = 1
    summary: Summary | None = None  # in place of `ms`
    cycles: PositiveInt | None = None  # of the one run in `ms`, where that was counted and not timed
    memory_bytes: int | None = None  # this and `memory_share`: of that run, on a simulated board
    memory_share: float | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.ms) == bool(self.summary) or len(self.ms) % self.burst:
            raise ValueError("a round holds either whole bursts of runs or a summary")
        if self.cpu_ms and len(self.cpu_ms) != len(self.ms):
            raise ValueError("the two clocks hold different runs")
        return self

    @property
    def exact(self) -> bool:
        """Whether another round would give the same."""
        return self.cycles is not None

    @property
    def count(self) -> int:
        return self.summary.count if self.summary else len(self.ms)

    @property
    def median(self) -> float:
        return (self.summary.p50 or self.summary.mean) if self.summary else median(self.ms)

    def bursts(self, cpu_clock: bool = False) -> Array:
        """A row of runs for each turn."""
        if self.summary:
            return np.array([[self.median]])
        return np.reshape(self.cpu_ms if cpu_clock else self.ms, (-1, self.burst))

    def turns(self, cpu_clock: bool = False) -> list[float]:
        """The median of each turn."""
        return [float(turn) for turn in np.median(self.bursts(cpu_clock), axis=1)]


class Latency(Record):
    """Wall-clock ms. A figure that the device does not tell is None."""

    runs: int
    mean: float
    p50: float | None
    p90: float | None = None
    p95: float | None
    p99: float | None = None
    interval: tuple[float, float] | None  # 95%, around `typical`; it takes two rounds

    @property
    def typical(self) -> float:
        return self.p50 or self.mean


class Cost(Record):
    """What one inference takes, in the unit in which it was measured."""

    value: float
    unit: Literal["ms", "cycles"]
    exact: bool  # if so, one measurement decides, and a ratio has no interval


def latency_of(rounds: Sequence[Round]) -> Latency:
    runs = sum(one.count for one in rounds)
    if summaries := [one.summary for one in rounds if one.summary]:
        mean = sum(one.mean * one.count for one in summaries) / runs
        medians, tails = [one.p50 for one in summaries if one.p50], [one.p95 for one in summaries if one.p95]
        p50, p95 = median(medians) if medians else None, median(tails) if tails else None
        latency = Latency(runs=runs, mean=mean, p50=p50, p95=p95, interval=None)
    else:
        pooled = [ms for one in rounds for ms in one.ms]
        p50, p90, p95, p99 = np.percentile(pooled, (50, 90, 95, 99)).tolist()
        latency = Latency(runs=runs, mean=fmean(pooled), p50=p50, p90=p90, p95=p95, p99=p99, interval=None)
    if len(rounds) < 2:
        return latency
    spread = math.exp(margin_of([math.log(one.median) for one in rounds], 0.95))
    return latency.model_copy(update={"interval": (latency.typical / spread, latency.typical * spread)})


def log_ratios(numerator: Sequence[Round], denominator: Sequence[Round]) -> list[float]:
    """For two files that were timed together: one independent estimate of log(time ratio) from each round.

    Each run is set against each of the other file's runs in the same turn, which cancels drift. The process's
    own clock is used where both have it, since it stands still while another program holds the core.
    """
    estimates = []
    for above, below in zip(numerator, denominator, strict=True):
        cpu_clock = bool(above.cpu_ms and below.cpu_ms)
        tops, bottoms = np.log(above.bursts(cpu_clock)), np.log(below.bursts(cpu_clock))
        if len(tops) == len(bottoms):
            estimates.append(float(np.median(tops[:, :, None] - bottoms[:, None, :])))
        else:  # they did not share a process
            estimates.append(float(np.median(tops) - np.median(bottoms)))
    return estimates


def ratio_of(numerator: Sequence[Round], denominator: Sequence[Round], confidence: float = 0.95) -> Interval:
    """The paired ratio of two files' times, from one exact round or from two timed ones or more."""
    if (above := numerator[0].cycles) and (below := denominator[0].cycles):
        return Interval.exactly(above / below)
    estimates = log_ratios(numerator, denominator)
    return Interval.from_logs(fmean(estimates), margin_of(estimates, confidence))


def stolen_share(rounds: Sequence[Round]) -> float:
    """The part of the timed runs that other programs took, where it is known."""
    wall = sum(sum(one.ms) for one in rounds if one.cpu_ms)
    return max(0.0, 1 - sum(sum(one.cpu_ms) for one in rounds) / wall) if wall else 0.0


def student(confidence: float, degrees: float) -> float:
    """How many standard errors a two-sided interval reaches to each side."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, (1 + confidence) / 2))


def margin_of(values: Sequence[float], confidence: float) -> float:
    return student(confidence, len(values) - 1) * stdev(values) / math.sqrt(len(values))
