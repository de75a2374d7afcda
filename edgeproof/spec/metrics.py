"""How far one output is from the original's: as a whole, and in its worst part."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from edgeproof.spec.figures import ClassDistance, Distance, MetricName
from edgeproof.spec.model import Output
from edgeproof.spec.predictions import Answers
from edgeproof.spec.tasks import Tally
from edgeproof.support.arrays import Array

FLOAT32_TOLERANCE = 1e-4  # as a share of the output's largest value, where that is over 1
IDS_LIMIT = 0.04  # of the indices: a file that loses a point changes about so many, some for the better
CLASS_ROOM = 5  # times the limit of the whole, for the distance within one class
BACKGROUND = 0.05  # a probability that no app acts on

_TINY = float(np.finfo(np.float32).tiny)
_SIZE_FLOOR = 0.1  # added to both sizes, so that two probabilities near zero count as alike
_LEAST_SPREAD = 1e-3  # of an output's size: one that varies less is a constant, and is held to that
_CHANCE = 2.0  # standard errors
_MOST_OVERSTATED = 2  # times its true value, that chance may make the KL of a small set
_MOST_POINTS = 50  # that one sample's KL counts for: a guess between two classes loses as much
_CLASS_PRIOR = 8  # unharmed answers that each class is given, so that one hard sample does not speak for it


class Spread:
    """How an array varies between samples, by Welford's running sums. Its axes are those of `Answers`."""

    def __init__(self) -> None:
        self.count = 0
        self._mean: Array = np.zeros(())
        self._squares: Array = np.zeros(())

    def add(self, values: Array) -> None:
        self.count += len(values)
        deviations = values - self._mean
        self._mean = self._mean + deviations.sum(0) / self.count
        self._squares = self._squares + np.einsum("spx,spx->p", deviations, values - self._mean)

    @property
    def means(self) -> Array:
        return np.asarray(self._mean.mean(1))

    @property
    def mean_squares(self) -> Array:
        """Of each part's values, about zero."""
        return np.asarray(np.square(self._mean).mean(1) + self._between_samples)

    @property
    def variances(self) -> Array:
        """Of each part, at an average position. One sample has no spread, so its size stands for that."""
        least = (_LEAST_SPREAD if self.count > 1 else 1) ** 2 * self.mean_squares
        return np.asarray(np.maximum(self._between_samples, least + _TINY))

    @property
    def _between_samples(self) -> Array:
        return np.asarray(self._squares / self.count / self._mean.shape[1])


class Metric(ABC):
    """Show it each sample with `add`, then read `distance`. Its memory does not grow with the samples."""

    name: MetricName

    def __init__(self, output: Output) -> None:
        self.output = output
        self._spread, self._squared_errors = Spread(), Tally()
        self._sizes: Array = np.zeros(())  # each part's sum of absolute values: the original's, the file's
        self._largest_error, self._largest_value, self._agreements = 0.0, 1.0, 0.0

    def add(self, original: Answers, actual: Answers) -> None:
        errors = actual.values - original.values
        self._largest_error = max(self._largest_error, float(errors.max()), -float(errors.min()))
        self._largest_value = max(self._largest_value, float(np.abs(original.values).max()))
        theirs, ours = original.as_read, actual.as_read
        errors = errors if theirs is original.values else ours - theirs
        self._spread.add(theirs)
        self._squared_errors.add(np.einsum("spx,spx->sp", errors, errors) / errors.shape[2])
        # A lone probability has its complement beside it, and the two always sum to one.
        sized = (
            values[:, -self.output.width :] if self.output.kind == "classes" else values
            for values in (theirs, ours)
        )
        self._sizes = self._sizes + np.stack([np.abs(values).mean(2).sum(0) for values in sized])
        if self.output.kind != "values":
            is_same = original.decisions == actual.decisions
            by_decision = is_same.all(1) if self.output.kind == "classes" else is_same
            self._agreements += len(original) * float(by_decision.mean())

    @abstractmethod
    def distance(self) -> Distance: ...

    @abstractmethod
    def harms(self) -> Array:
        """The share of its limit that each figure uses: a column for the whole output, and more for parts.

        The mean of the rows is the harm, and there is a row for each of up to 250 samples. A harm grows with
        the error's square, so that those of independent errors add up.
        """

    @property
    def _count(self) -> int:
        return self._spread.count

    def _distance(self, value: float, **own_fields: Any) -> Distance:
        original_size, actual_size = self._sizes.sum(1) / self._count + _SIZE_FLOOR
        return Distance(
            metric=self.name,
            value=value,
            max_difference=self._largest_error / self._largest_value,
            agreement=None if self.output.kind == "values" else 100 * self._agreements / self._count,
            relative_error=self._pooled_error() if self._count > 1 else None,
            size_ratio=actual_size / original_size,
            **own_fields,
        )

    @property
    def _pooled_variance(self) -> float:
        return float(self._spread.variances.sum())

    def _pooled_error(self) -> float:
        return math.sqrt(self._squared_errors.total.sum() / self._count / self._pooled_variance)

    def _class_sizes(self, shares: Array) -> Array:
        """Each one's share of all the answers, from its share in each sample."""
        answers = self._count * self.output.size // self.output.width
        return np.asarray(shares.mean(0) + _CLASS_PRIOR / answers)

    def _by_sample(self, tally: Tally) -> Array:
        return np.asarray(tally.groups * len(tally.groups) / self._count)


class Divergence(Metric):
    """For one class of N: the mean of KL(original ‖ file)."""

    name = "KL"

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._limit = kl_per_point(output.classes)
        self._divergences = Tally()
        self._classes = Tally()  # each one's term of the sum and its probability, where an app may read it
        self._capped = np.zeros(2)  # the sum of the samples' KLs, and that of their squares

    def add(self, original: Answers, actual: Answers) -> None:
        super().add(original, actual)
        p, q = original.probabilities, actual.probabilities
        # The last two terms cancel between distributions, and keep each class's own term from going under 0.
        terms = p * (original.logits - actual.logits) - p + q
        is_read = np.maximum(p, q) > BACKGROUND
        self._classes.add(np.stack([(values * is_read).mean(2) for values in (terms, p)], 1))
        self._divergences.add(divergences := terms.mean(2).sum(1))
        capped = np.minimum(divergences, _MOST_POINTS * self._limit)
        self._capped += capped.sum(), capped @ capped

    def distance(self) -> Distance:
        """A few hard samples hold much of a KL, so a small set may overstate it."""
        mean, mean_square = self._capped / self._count
        standard_error = math.sqrt(max(0.0, mean_square - mean**2) / self._count)
        beyond_chance = max(0.0, mean - _CHANCE * standard_error, mean / _MOST_OVERSTATED)
        terms, shares = self._by_sample(self._classes).swapaxes(0, 1)
        # One mask holds many answers, and all of them turn less easily than one does.
        spared = terms.max(0) * (1 if self.output.is_vector else 0.5)
        in_classes = (terms.sum(0) - spared) / len(terms) / self._class_sizes(shares)
        worst = int(in_classes.argmax())
        return self._distance(
            max(0.0, float(self._divergences.total) / self._count),
            beyond_chance=beyond_chance,
            worst_class=ClassDistance(
                name=part_name(self.output, worst, len(in_classes)), value=in_classes[worst]
            ),
        )

    def harms(self) -> Array:
        terms, shares = self._by_sample(self._classes).swapaxes(0, 1)
        in_classes = terms / self._class_sizes(shares) / CLASS_ROOM
        return np.asarray(np.column_stack([self._by_sample(self._divergences), in_classes]) / self._limit)


class Disagreement(Metric):
    """For the indices that an ArgMax gives: the share of them that differ."""

    name = "disagreement"

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._changes = Tally()  # the share of the positions that each class loses, and that it had

    def add(self, original: Answers, actual: Answers) -> None:
        super().add(original, actual)
        lost = original.decisions > actual.decisions
        self._changes.add(np.stack([lost.mean(2), original.decisions.mean(2)], 1))

    def distance(self) -> Distance:
        """An index is no quantity, so one that differs counts alike by however much."""
        share = float(self._changes.total[0].sum()) / self._count
        return Distance(metric=self.name, value=share, max_difference=share, agreement=100 * (1 - share))

    def harms(self) -> Array:
        lost, shares = self._by_sample(self._changes).swapaxes(0, 1)
        in_classes = lost / self._class_sizes(shares) / CLASS_ROOM
        return np.asarray(np.column_stack([lost.sum(1), in_classes]) / IDS_LIMIT)


def kl_per_point(classes: int) -> float:
    """The KL at which a classifier loses about one point of top-1.

    With two classes, noise in the margin of a calibrated model costs half its KL in accuracy. With ImageNet's
    thousand, most of the KL is in classes that never win: 0.085 a point is what int8 MobileNets show.
    """
    return float(np.interp(math.log(max(classes, 2)), np.log([2, 1000]), [0.02, 0.085]))


def part_name(output: Output, index: int, parts: int) -> str:
    if output.labels and len(output.labels) == parts:
        return output.labels.names[index]
    words = {"scores": "score", "values": "value" if output.is_vector else "channel"}
    return f"{words.get(output.kind, 'class')} {index}"
