"""How good a file's outputs are against the truth: top-1 and top-5, mAP, or else the task's own figure."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from edgeproof.runtime_bench.latency import Interval, student
from edgeproof.spec.figures import Score
from edgeproof.spec.labels import Labels
from edgeproof.spec.losses import FEWEST
from edgeproof.spec.mean_ap import AveragePrecision, paired_score, standard_errors
from edgeproof.spec.model import Output
from edgeproof.spec.record import Record
from edgeproof.spec.tasks import TASKS, TaskName
from edgeproof.support.arrays import Array

_Z = 1.959964  # standard errors that hold 95%
_RESAMPLES = 1000  # put 25 beyond each end of a 95% interval
_DEVIATION = np.dtype("<f2")  # three digits of how far a replicate lies from its AP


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


class ClassAp(Record):
    name: str
    index: int  # among the model's classes
    photos: int  # that hold one
    value: float
    at_50: float


class MeanApScore(Record):
    """A detector's mAP50-95 in percent, with a 95% jackknife interval."""

    output: str
    task: Literal["mAP"] = "mAP"
    figure: Interval
    at_50: float
    source: str
    samples: int
    samples_sha256: str  # two scores with the same one can be paired group by group
    classes: tuple[ClassAp, ...] = Field(min_length=1)  # those that the photos hold
    jackknife: str  # Base64 of float16: for each group of photos, how each class's AP moves without it

    @classmethod
    def of(cls, output: Output, found: AveragePrecision, source: str, sha256: str) -> Self:
        assert output.labels
        names, replicates, margin = output.labels.names, found.replicates, 100.0
        if found.photo_count >= FEWEST:
            margin = student(0.95, len(replicates) - 1) * standard_errors(replicates)[0]
        low, high = np.clip([found.mean - margin, found.mean + margin], 0, 100)
        deviations = found.without_each_group - found.values
        columns = (one.tolist() for one in (found.classes, found.photos, found.values, found.at_50))
        return cls(
            output=output.name,
            figure=Interval(value=found.mean, low=low, high=high),
            at_50=found.mean_at_50,
            source=source,
            samples=found.photo_count,
            samples_sha256=sha256,
            classes=tuple(
                ClassAp(name=names[index], index=index, photos=photos, value=value, at_50=at_50)
                for index, photos, value, at_50 in zip(*columns, strict=True)
            ),
            jackknife=b64encode(deviations.astype(_DEVIATION).tobytes()).decode(),
        )

    @property
    def is_percentage(self) -> bool:
        return True

    def shown(self, value: float) -> str:
        return f"{value:.1f}"

    def against(self, old: "MeanApScore", risk: float) -> Score | None:
        """As a pair, if they are of the same photos. `risk` is that of each bound on the loss."""
        if self.samples_sha256 != old.samples_sha256 or (places := old._places_of(self.classes)) is None:
            return None
        labels = Labels(names=tuple(one.name for one in self.classes))
        output = Output(name=self.output, shape=(1, len(labels)), kind="boxes", labels=labels)
        return paired_score(output, old._of_classes(places), self._of_classes(range(len(labels))), risk)

    def _places_of(self, others: Sequence[ClassAp]) -> Sequence[int] | None:
        """By name, since a retrained model may order its classes anew, or else by index."""
        places = {one.name: place for place, one in enumerate(self.classes)}
        if len(places) == len(self.classes) and sorted(places) == sorted(one.name for one in others):
            return [places[one.name] for one in others]
        is_alike = [one.index for one in self.classes] == [one.index for one in others]
        return range(len(others)) if is_alike else None

    def _of_classes(self, places: Sequence[int]) -> AveragePrecision:
        photos, values, at_50 = np.array([(one.photos, one.value, one.at_50) for one in self.classes])[
            places
        ].T
        deviations = np.frombuffer(b64decode(self.jackknife), _DEVIATION).reshape(-1, len(self.classes))
        classes, without_each_group = np.arange(len(places)), values + deviations[:, places]
        return AveragePrecision(self.samples, classes, photos.astype(int), values, at_50, without_each_group)


def _wilson(hits: int, count: int) -> Interval:
    share, padded_count = hits / count, count + _Z**2
    centre = (hits + _Z**2 / 2) / padded_count
    margin = _Z * (count * share * (1 - share) + _Z**2 / 4) ** 0.5 / padded_count
    # Rounding must not leave the share outside its own interval.
    low, high = np.clip((centre - margin, centre + margin), (0, share), (share, 1))
    return Interval(value=100 * share, low=100 * low, high=100 * high)
