"""From noisy rounds to a verdict that may be looked at again and again, for many files, and still holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, TypeAlias

import numpy as np

from edgeproof.runtime_bench.latency import Interval, student
from edgeproof.spec.tasks import Task
from edgeproof.support.arrays import Array

Verdict: TypeAlias = Literal["faster", "same", "slower", "inconclusive"]

RISK = 0.05  # that any interval of a whole report misses its true ratio
FIRST_LOOK = 6  # rounds
ROUNDS_PER_LOOK = 2
_SWAPS_AT_RISK = 100  # expected as bad as a fall that is just significant, which fixes its p to a tenth
_MOST_SWAPS, _SWAPS_AT_ONCE = 200_000, 2000
_ROUNDING = 1e-9  # by which two sums of the same counts may differ
_TRIMMED = 1 / 8  # of the rounds, at each end


def verdict_of(ratio: Interval, threshold: float) -> Verdict:
    """Only an interval that lies wholly in one of the three ranges decides. `threshold` is in percent."""
    limit = 1 + threshold / 100
    if ratio.low > limit:
        return "slower"
    if ratio.high < 1 / limit:
        return "faster"
    return "same" if 1 / limit <= ratio.low and ratio.high <= limit else "inconclusive"


def paired_ratio(log_ratios: Sequence[float], files: int) -> Interval:
    """From one estimate for each round so far.

    The files share RISK equally, and a file's k-th look spends 1 / (k (k + 1)) of its share. That sums to
    one, so stopping at the first interval that decides is safe.
    """
    look = (len(log_ratios) - FIRST_LOOK) // ROUNDS_PER_LOOK + 1
    level = _Level.of(log_ratios)
    reach = student(1 - RISK / files / (look * (look + 1)), level.degrees)
    return Interval.from_logs(level.centre, reach * math.sqrt(level.variance))


def unpaired_ratio(new_logs: Sequence[float], old_logs: Sequence[float], files: int) -> Interval:
    """Yuen's interval, from the log times of two rounds or more on each side."""
    new, old = _Level.of(new_logs), _Level.of(old_logs)
    variance = new.variance + old.variance
    degrees = variance**2 / sum(one.variance**2 / one.degrees for one in (new, old)) if variance else 1
    reach = student(1 - RISK / files, degrees)
    return Interval.from_logs(new.centre - old.centre, reach * math.sqrt(variance))


def is_real_loss(lost: int, gained: int, files: int) -> bool:
    """McNemar's exact test, one-sided: would chance hardly turn so many more samples wrong than right?"""
    flips = lost + gained
    ways = accumulate(range(gained), lambda before, k: before * (flips - k) // (k + 1), initial=1)
    return bool(sum(ways) / 2**flips < RISK / files)


def is_real_fall(counts: Array, task: Task, tests: int) -> bool:
    """A paired permutation test, one-sided: would swapping old and new at random hardly do so much harm?

    `counts` has the old file's and the new one's, for each group of samples.
    """
    old, new = counts.sum(1)
    changes = counts[1] - counts[0]
    count = min(math.ceil(_SWAPS_AT_RISK * tests / RISK), _MOST_SWAPS)
    swaps = np.random.default_rng(0).integers(0, 2, (count, len(changes)), bool)

    def harm(swapped: Array) -> Array:
        moved = np.tensordot(swapped, changes, 1)
        fall = task.figure(old + moved) - task.figure(new - moved)
        return fall if task.is_percentage else -fall

    observed = harm(np.zeros(len(changes)))
    batches = np.array_split(swaps, math.ceil(len(swaps) / _SWAPS_AT_ONCE))
    as_bad = sum(np.sum(harm(batch) >= observed - _ROUNDING * abs(observed)) for batch in batches)
    # With very many tests, so few swaps cannot reach the risk. None as bad is then enough.
    return bool(not as_bad or (as_bad + 1) / (len(swaps) + 1) < RISK / tests)


@dataclass(frozen=True)
class _Level:
    """A trimmed mean, which a round that met a hiccup cannot drag along (Tukey and McLaughlin)."""

    centre: float
    variance: float  # of the centre
    degrees: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "_Level":
        cut = int(len(values) * _TRIMMED)
        kept = np.sort(values)[cut : len(values) - cut]
        squares = float(np.clip(values, kept[0], kept[-1]).var()) * len(values)
        return cls(float(kept.mean()), squares / len(kept) / (len(kept) - 1), len(kept) - 1)
