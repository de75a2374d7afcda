"""How far one output is from the original's, and how far it may be.

The check, mixed precision and `compare` all ask here. An `expected` and an `actual` are the output for one
sample, or for several that are stacked along a first axis.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

import numpy as np

from edgeproof.spec.model import Output
from edgeproof.spec.predictions import by_position, decisions, probabilities
from edgeproof.spec.record import Record
from edgeproof.support.arrays import Array

FLOAT32_TOLERANCE = 1e-4  # as a share of the output's largest value, where that is over 1
VALUES_LIMIT = 0.1  # an error of a tenth of the spread costs a regressor one point of explained variance

_KL_FLOOR = 1e-12  # under a probability, so that a zero gives a large KL and not an infinite one
_LEAST_SPREAD = 1e-3  # of an output's size: one that varies less is a constant, and is held to that
_NAMED_VALUES = 16  # an output up to this wide holds separate quantities, like an age and a weight
_CHANCE = 2.0  # standard errors
_MOST_OVERSTATED = 2  # times its true value, that chance may make the KL of a small set
_MOST_POINTS = 50  # that one sample's KL counts for: a guess between two classes loses as much
_BLIND_ERROR = 0.5  # halfway to the relative error of the mean answer, which is 1
_SIZE_TOLERANCE = 0.1  # by which outputs may be larger or smaller on the whole, which KL does not see
_SIZE_FLOOR = 0.1  # added to both sizes, so that two probabilities near zero count as alike


class Distance(Record):
    """Of one output from the original's, over all samples."""

    metric: Literal["KL", "relative error"]
    value: float
    beyond_chance: float | None = None  # of a KL: what is left once a few hard samples are allowed for
    max_difference: float  # as FLOAT32_TOLERANCE counts it
    agreement: float | None = None  # percent of the decisions that are the same
    relative_error: float | None = None  # the RMS error over the spread between samples, given two or more
    size_ratio: float = 1.0  # of the sums of absolute values

    def __str__(self) -> str:
        return f"KL {self.value:.4f}" if self.metric == "KL" else f"relative error {self.value:.2%}"


class Metric(ABC):
    """Show it each sample with `add`, then read `distance`. Its memory is that of one output."""

    name: ClassVar[Literal["KL", "relative error"]]
    _UNTRAINED_SLACK: ClassVar[float] = 1.0

    def __init__(self, output: Output) -> None:
        self.output = output
        self._count = 0
        self._mean, self._squared_deviations = np.zeros((2, output.size // output.width, output.width))
        self._squared_errors, self._nonzeros = np.zeros((2, output.width))
        self._sizes = np.zeros(2)
        self._largest_error, self._largest_value, self._agreements = 0.0, 1.0, 0.0

    @property
    @abstractmethod
    def limit(self) -> float:
        """The distance that one point of --max-drop allows."""

    @abstractmethod
    def harm(self, expected: Array, actual: Array) -> Array:
        """The share of `limit` that each sample's error uses.

        It grows with the error's square, so that the harms of independent errors add up.
        """

    @abstractmethod
    def _value(self) -> float: ...

    def add(self, expected: Array, actual: Array) -> None:
        if self.output.kind != "values":
            is_same = decisions(self.output, expected) == decisions(self.output, actual)
            self._agreements += np.size(expected) / self.output.size * float(is_same.mean())
        shape = -1, *self._mean.shape  # samples, positions, channels
        expected, actual = (by_position(self.output, one).reshape(shape) for one in (expected, actual))
        self._count += len(expected)
        deviations = expected - self._mean  # Welford's running variance
        self._mean += deviations.sum(0) / self._count
        self._squared_deviations += (deviations * (expected - self._mean)).sum(0)
        errors = actual - expected
        self._squared_errors += np.square(errors).mean(1).sum(0)
        self._nonzeros += (expected != 0).mean(1).sum(0)
        self._sizes += np.abs(expected).mean(1).sum(), np.abs(actual).mean(1).sum()
        self._largest_error = max(self._largest_error, float(np.abs(errors).max()))
        self._largest_value = max(self._largest_value, float(np.abs(expected).max()))

    def distance(self) -> Distance:
        expected_size, actual_size = self._sizes / self._count + _SIZE_FLOOR
        return Distance(
            metric=self.name,
            value=self._value(),
            max_difference=self._largest_error / self._largest_value,
            agreement=None if self.output.kind == "values" else 100 * self._agreements / self._count,
            relative_error=self._pooled_error() if self._count > 1 else None,
            size_ratio=actual_size / expected_size,
        )

    def excess(self, distance: Distance, points: float, trained: bool = True) -> str | None:
        """How `distance` goes beyond what so many points allow, if it does: "a KL of 0.3, over ..."."""
        allowed = points * self.limit * (1 if trained else self._UNTRAINED_SLACK)
        if (distance.value if distance.beyond_chance is None else distance.beyond_chance) > allowed:
            return f"a {self.name} of {distance.value:.3g}, over the {allowed:.3g} allowed"
        if abs(distance.size_ratio - 1) > max(1.0, points) * _SIZE_TOLERANCE:
            return f"outputs {distance.size_ratio:.2f} times as large, which is not allowed"
        return None

    def judged_variances(self) -> Array:
        """What errors are set against: each quantity's own variance, or one for all the channels."""
        variances = self._variances()
        pooled = variances.mean(keepdims=True)
        is_live = self._nonzeros > self._count / 2
        return np.where(is_live, variances, pooled) if self.output.width <= _NAMED_VALUES else pooled

    def _variances(self) -> Array:
        """Of each channel between samples, at an average position."""
        variances = self._squared_deviations.mean(0) / self._count
        return np.asarray(np.maximum(variances, _least_variance(self._mean)))

    def _pooled_error(self) -> float:
        return math.sqrt(self._squared_errors.sum() / self._count / self._variances().sum())


class Divergence(Metric):
    """For one class of N: the mean of KL(original ‖ file)."""

    name = "KL"

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._total = 0.0
        self._capped = np.zeros(2)  # the sum, and that of the squares

    @property
    def limit(self) -> float:
        return kl_per_point(self.output.classes)

    def harm(self, expected: Array, actual: Array) -> Array:
        return np.asarray(self._kl(expected, actual) / self.limit)

    def add(self, expected: Array, actual: Array) -> None:
        super().add(expected, actual)
        kl = self._kl(expected, actual)
        self._total += float(kl.sum())
        capped = np.minimum(kl, _MOST_POINTS * self.limit)
        self._capped += capped.sum(), capped @ capped

    def distance(self) -> Distance:
        """A few hard samples hold much of a KL, so a small set may overstate it."""
        mean, mean_square = self._capped / self._count
        standard_error = math.sqrt(max(0.0, mean_square - mean**2) / self._count)
        beyond_chance = max(mean - _CHANCE * standard_error, mean / _MOST_OVERSTATED)
        return super().distance().model_copy(update={"beyond_chance": float(beyond_chance)})

    def excess(self, distance: Distance, points: float, trained: bool = True) -> str | None:
        """KL misses one answer to samples that look alike. Random weights may give that by themselves."""
        cause, error = super().excess(distance, points, trained), distance.relative_error or 0.0
        is_unseen_by_kl = distance.value <= _MOST_OVERSTATED * points * self.limit
        if not cause and trained and is_unseen_by_kl and error > max(1.0, points) * _BLIND_ERROR:
            return f"an error of {error:.0%} of what tells two samples apart, which is not allowed"
        return cause

    def _value(self) -> float:
        return max(0.0, self._total / self._count)

    def _kl(self, expected: Array, actual: Array) -> Array:
        """Of each sample."""
        p, q = (np.maximum(probabilities(self.output, one), _KL_FLOOR) for one in (expected, actual))
        # The last two terms cancel between distributions, and keep the sum from falling where q is none.
        divergences = np.sum(p * np.log(p / q) - p + q, axis=1)
        return np.asarray(divergences.reshape(-1, len(self._mean)).mean(1))


class RelativeError(Metric):
    """For scores and values: the RMS error over how much the output varies between samples.

    The mean answer has 1, and values a fifth too large have 0.2 or more.
    """

    name = "relative error"
    _UNTRAINED_SLACK = _BLIND_ERROR / VALUES_LIMIT  # a file that is only timed gets wide, coarse ranges

    @property
    def limit(self) -> float:
        return VALUES_LIMIT

    def harm(self, expected: Array, actual: Array) -> Array:
        judge = type(self)(self.output)
        judge.add(expected, actual)
        channels = judge._worst_channels()
        squares = np.square(by_position(self.output, actual) - by_position(self.output, expected))
        errors = squares.reshape(len(expected), -1, self.output.width).mean(1)[:, channels].sum(1)
        return np.asarray(errors / judge._variances()[channels].sum() / self.limit**2)

    def _value(self) -> float:
        channels = self._worst_channels()
        return math.sqrt(
            self._squared_errors[channels].sum() / self._count / self._variances()[channels].sum()
        )

    def _worst_channels(self) -> slice:
        """All of them, or one quantity that they would hide. A ReLU that is mostly off is no quantity."""
        if self.output.kind == "values" and self.output.width <= _NAMED_VALUES:
            is_live = self._nonzeros > self._count / 2
            errors = np.sqrt(self._squared_errors / self._count / self._variances()) * is_live
            if errors[worst := int(errors.argmax())] > self._pooled_error():
                return slice(worst, worst + 1)
        return slice(None)

    def _variances(self) -> Array:
        """One sample has no spread, so its size stands for that."""
        if self._count > 1:
            return super()._variances()
        return np.asarray(_least_variance(self._mean) / _LEAST_SPREAD**2)


def metric_for(output: Output) -> Metric:
    return Divergence(output) if output.kind == "classes" else RelativeError(output)


def distances(
    outputs: Sequence[Output], pairs: Iterable[tuple[Sequence[Array], Sequence[Array]]]
) -> list[Distance]:
    """`pairs` has, for each sample, all the expected outputs and all the actual ones."""
    metrics = [metric_for(output) for output in outputs]
    for expected, actual in pairs:
        for metric, *pair in zip(metrics, expected, actual, strict=True):
            metric.add(*pair)
    return [metric.distance() for metric in metrics]


def kl_per_point(classes: int) -> float:
    """The KL at which a classifier loses about one point of top-1.

    With two classes, noise in the margin of a calibrated model costs half its KL in accuracy. With ImageNet's
    thousand, most of the KL is in classes that never win: 0.085 a point is what int8 MobileNets show.
    """
    return float(np.interp(math.log(max(classes, 2)), np.log([2, 1000]), [0.02, 0.085]))


def _least_variance(mean: Array) -> Array:
    return np.asarray(_LEAST_SPREAD**2 * np.square(mean).mean(0) + np.finfo(np.float32).tiny)
