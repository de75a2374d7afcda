"""How good a file's outputs are against the truth: top-1 and top-5, or else the task's own figure."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveInt

from edgeproof.runtime_bench.latency import Interval
from edgeproof.spec.record import Record
from edgeproof.spec.tasks import TASKS, TaskName
from edgeproof.support.arrays import Array

_Z = 1.959964  # standard errors that hold 95%
_RESAMPLES = 1000  # put 25 beyond each end of a 95% interval


class Accuracy(Record):
    """Percentages, with Wilson's 95% interval."""

    source: str  # the name of the folder or the file
    images_sha256: str  # two accuracies with the same one can be paired sample by sample
    top1: Interval
    top5: Interval
    ranks: tuple[PositiveInt, ...] = Field(min_length=1)  # of each sample's true class; 1 is right
    classes: tuple[int, ...] = ()  # each sample's true one
    names: dict[int, str] = Field(default_factory=dict)  # of those classes

    @classmethod
    def of(cls, ranks: Sequence[int], source: str, images_sha256: str, **classes: Any) -> Self:
        top1, top5 = (_wilson(sum(rank <= k for rank in ranks), len(ranks)) for k in (1, 5))
        return cls(
            source=source, images_sha256=images_sha256, top1=top1, top5=top5, ranks=tuple(ranks), **classes
        )

    @property
    def correct(self) -> tuple[bool, ...]:
        return tuple(rank == 1 for rank in self.ranks)


class TaskScore(Record):
    """One output's figure, with a 95% bootstrap interval."""

    output: str
    task: TaskName
    figure: Interval
    source: str
    samples: int
    samples_sha256: str  # two scores with the same one can be paired group by group
    counts: tuple[tuple[float, ...], ...] | tuple[tuple[tuple[float, ...], ...], ...]  # of groups of samples
    names: tuple[str, ...] = ()  # of the classes, tags or quantities that the counts are of

    @classmethod
    def of(
        cls,
        output: str,
        task: TaskName,
        counts: Array,
        source: str,
        samples: int,
        sha256: str,
        names: Sequence[str] = (),
    ) -> Self:
        figure_of, groups = TASKS[task].figure, len(counts)
        by_part = counts.reshape(groups, 2, -1)
        draws = np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), _RESAMPLES)
        low, high = np.percentile(figure_of(np.tensordot(draws, by_part, 1)), (2.5, 97.5))
        value = float(figure_of(by_part.sum(0)))
        return cls(
            output=output,
            task=task,
            figure=Interval(value=value, low=min(low, value), high=max(high, value)),
            source=source,
            samples=samples,
            samples_sha256=sha256,
            counts=counts.tolist(),
            names=tuple(names),
        )

    @property
    def is_percentage(self) -> bool:
        return TASKS[self.task].is_percentage

    def paired_counts(self, other: "TaskScore") -> Array | None:
        """Those of both, by group and by part, if they are of the same samples."""
        mine, theirs = (np.reshape(one.counts, (len(one.counts), 2, -1)) for one in (self, other))
        if self.task in ("error", "top-1") and mine.shape != theirs.shape:  # results may hold these pooled
            mine, theirs = mine.sum(2, keepdims=True), theirs.sum(2, keepdims=True)
        is_alike = (self.task, self.samples_sha256) == (other.task, other.samples_sha256)
        return np.stack([mine, theirs]) if is_alike and mine.shape == theirs.shape else None

    def shown(self, value: float) -> str:
        return f"{value:.1f}" if self.is_percentage else f"{value:.4g}"


def _wilson(hits: int, count: int) -> Interval:
    share, padded_count = hits / count, count + _Z**2
    centre = (hits + _Z**2 / 2) / padded_count
    margin = _Z * (count * share * (1 - share) + _Z**2 / 4) ** 0.5 / padded_count
    # Rounding must not leave the share outside its own interval.
    low, high = np.clip((centre - margin, centre + margin), (0, share), (share, 1))
    return Interval(value=100 * share, low=100 * low, high=100 * high)
