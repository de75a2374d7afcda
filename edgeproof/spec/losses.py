"""How much of its task's figure a file loses against its original: as a whole, and in each part.

Counting the answers that turn wrong takes thousands of samples to show a point. So each answer counts by how
far it is from turning, through a sharpened softmax or sigmoid. That estimates the same loss with a fraction
of the variance. The chance in it comes from a jackknife over groups of samples.
"""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from scipy.special import stdtrit

from edgeproof.spec.figures import ClassScore, Score
from edgeproof.spec.metrics import BACKGROUND, part_name
from edgeproof.spec.model import Output
from edgeproof.spec.predictions import Answers, squashed
from edgeproof.spec.tasks import Tally, Task
from edgeproof.support.arrays import Array

Pair: TypeAlias = tuple[Array, Array]  # the original's answers, and the file's

FALSE_ALARMS = 0.01  # the chance that a file within the limit is held to be beyond it, all parts together
FEWEST = 5  # samples, on which a spread means anything
LEAST_FIGURE = 15.0  # of which a loss is taken as a share. A class under it is mostly missed already.

# Times the logits. A sharper kernel misses a loss in a rare class, and a softer one counts sure answers that
# only became less sure.
_SHARPNESS = 4.0
_FELT_BY_OVERLAP = 0.4  # of the answers that turn at a threshold, by an F1 or an IoU
_UNPROVEN = 0.05  # the chance that a part loses more than its `most_loss`


@dataclass(frozen=True)
class SoftAnswers:
    """Decisions from 0 to 1, which move with the logits."""

    original: Array
    actual: Array
    beliefs: Array  # the original's probabilities, sharpened only if they are nearly even


class Softener:
    def __init__(self) -> None:
        self._spreads = np.zeros(2)  # of the original's logits: their sum over the samples, and how many

    def __call__(self, original: Answers, actual: Answers, has_one_class: bool) -> SoftAnswers:
        if original.output.ids:
            return SoftAnswers(original.best, actual.best, original.best)
        logits = original.logits
        spreads = logits.std(1) if has_one_class else np.abs(logits) / 2
        self._spreads += len(logits) * spreads.mean(), len(logits)
        # A model whose logits all lie close together, as cosines do, decides by smaller leads.
        scale = 1 / np.clip(self._spreads[0] / self._spreads[1], 1e-6, 1)

        def softened(answers: Answers, sharpness: float) -> Array:
            return squashed(sharpness * scale * answers.logits, "softmax" if has_one_class else "sigmoid", 1)

        beliefs = original.probabilities if scale == 1 else softened(original, 1)
        return SoftAnswers(softened(original, _SHARPNESS), softened(actual, _SHARPNESS), beliefs)


class _PairedCounts:
    """The original's counts and the file's, on the same samples."""

    _LEAST_SUPPORT: ClassVar[int]  # the samples that a class must occur in, to count for the mean IoU

    def __init__(self, output: Output, task: Task) -> None:
        self.output, self.task = output, task
        self._soft, self._hard = Tally(), Tally()  # the second has the answers as an app takes them
        self._support: Array = np.zeros((), int)  # the samples that each part occurs in

    def _add(self, said: Pair, softly_said: Pair, real: Array, occurs: Array) -> None:
        for tally, pair in ((self._soft, softly_said), (self._hard, said)):
            tally.add(np.stack([self.task.count(answers, real) for answers in pair], 1))
        self._support = self._support + occurs.sum(0)

    def _whole(self, counts: Array) -> Array:
        """One stray pixel of a class that never occurs would take a whole class's share off a mean IoU."""
        is_counted = self._support >= (self._LEAST_SUPPORT if self.task.name == "IoU" else 0)
        return self.task.figure(counts[..., is_counted])

    def _losses(self, counts: Array) -> Array:
        """In points: of the whole output, and then of each part."""
        figures = np.concatenate([self._whole(counts)[..., None], self.task.of_parts(counts)], -1)
        return np.asarray(figures[..., 0, :] - figures[..., 1, :])

    def _without_each_group(self, tally: Tally) -> Array:
        return self._losses(tally.total - tally.groups)

    def _part(self, index: int, figures: Array, least: float, most: float | None = None) -> ClassScore:
        return ClassScore(
            name=part_name(self.output, index, len(self._support)),
            count=int(self._support[index]),
            original=figures[0, index],
            value=figures[1, index],
            least_loss=least,
            most_loss=most,
        )


class TrueLoss(_PairedCounts):
    """Against the truth."""

    _LEAST_SUPPORT = 1
    _variances: Array | None = None

    def add(self, said: Pair, softly_said: Pair, real: Array) -> None:
        occurs = real.any(2) if self.task.is_percentage else np.ones(real.shape[:2], bool)
        self._add(said, softly_said, real, np.asarray(occurs))

    def score(self, variances: Array | None = None) -> Score:
        """An error's points are those of each quantity's `variances` that go unexplained."""
        if variances is not None:
            self._variances = np.maximum(variances, np.square(self.task.of_parts(self._hard.total[0])))
        least, most = self._bounds()
        figures = self.task.of_parts(self._hard.total)
        occurring = np.flatnonzero(self._support).tolist()
        lost = self._losses(self._hard.total)[1:] * self._support
        doubts = most[1:] / np.maximum(figures[0], LEAST_FIGURE) if self.task.is_percentage else most[1:]
        # A part that surely loses comes first, and then the one that loses most samples.
        worst = max(occurring, key=lambda index: (max(least[1 + index], 0), lost[index]), default=None)
        least_proven = max(occurring, key=lambda index: doubts[index], default=None)
        worst_class, least_proven_class = (
            None if index is None else self._part(index, figures, least[1 + index], most[1 + index])
            for index in (worst, least_proven)
        )
        original, value = self.task.figure(self._hard.total)
        return Score(
            task=self.task.name,
            value=value,
            original=original,
            least_loss=least[0],
            most_loss=most[0],
            worst_class=worst_class,
            least_proven_class=least_proven_class,
        )

    def parts(self) -> list[ClassScore]:
        """Each that occurs."""
        (least, most), figures = self._bounds(), self.task.of_parts(self._hard.total)
        return [
            self._part(one, figures, least[1 + one], most[1 + one])
            for one in np.flatnonzero(self._support).tolist()
        ]

    def _bounds(self) -> tuple[Array, Array]:
        """The least and the most that is truly lost, in the order of `_losses`.

        They hold the counted loss too, so that being less sure is no loss, and being surer no gain.
        """
        groups, samples = len(self._soft.groups), np.append(self._soft.samples, self._support)
        has_enough, is_whole = samples >= FEWEST, np.arange(len(samples)) == 0
        standard_errors = self._without_each_group(self._soft).std(0) * np.sqrt(groups - 1)
        degrees, risk = np.clip(samples, 2, max(2, groups)) - 1, FALSE_ALARMS / 2
        below = stdtrit(degrees, 1 - np.where(is_whole, risk, risk / max(1, has_enough[1:].sum())))
        above = stdtrit(degrees, 1 - np.where(is_whole, risk, _UNPROVEN))
        unseen = 100 / np.maximum(samples, 1)  # the next sample may be one that turns
        soft, counted = self._losses(self._soft.total), self._losses(self._hard.total)
        least = np.minimum(soft - below * standard_errors, counted)
        most = np.maximum(soft + np.maximum(above * standard_errors, unseen), counted)
        return np.where(has_enough, least, -100.0), np.where(has_enough, most, 100.0)

    def _losses(self, counts: Array) -> Array:
        if self._variances is None:
            return super()._losses(counts)
        unexplained = 100 * np.square(self.task.of_parts(counts)) / self._variances
        losses = unexplained[..., 1, :] - unexplained[..., 0, :]
        return np.concatenate([losses.mean(-1, keepdims=True), losses], -1)


class EstimatedLoss(_PairedCounts):
    """With the original's probabilities for the truth. An answer that turns then costs as much as the
    original was sure of it, and background costs nothing."""

    _LEAST_SUPPORT = 3  # a model is seldom right about a class that it sees less often

    def __init__(self, output: Output, task: Task) -> None:
        super().__init__(output, task)
        self._wavering: Array = np.zeros(())  # each part's undecided answers in each sample, squared
        self._sizes: Array = np.zeros(())

    def add(self, said: Pair, soft: SoftAnswers) -> None:
        # Summed over a map, a faint belief everywhere would outweigh a small class.
        beliefs = soft.beliefs if self.task.name == "top-1" else soft.beliefs * (soft.beliefs > BACKGROUND)
        self._add(said, (soft.original, soft.actual), beliefs, np.asarray(said[0].any(2)))
        undecided = np.einsum("spx,spx->sp", soft.original, 1 - soft.original)
        self._wavering = self._wavering + np.square(undecided).sum(0)
        self._sizes = self._sizes + beliefs.sum((0, 2))

    def score(self) -> Score:
        """No good file turns several sure answers, so this needs no test of significance.

        A figure is only spared its worst group of samples, and what rounding does to the answers that waver.
        """
        total, spared = self._soft.total, self._without_each_group(self._soft).min(0)
        felt = 1 if self.task.name == "top-1" else _FELT_BY_OVERLAP
        chance = 100 * felt * np.sqrt(self._wavering) / np.maximum(self._sizes, 1)
        # Over all parts, an answer that wavers costs next to nothing, so the hard count is steady enough.
        least = self._without_each_group(self._hard)[:, 0].min()
        if self.task.name == "IoU" and (is_counted := self._support >= self._LEAST_SUPPORT).any():
            # One mask holds many answers, and all of them turn less easily than one does.
            least = (least + self._losses(self._hard.total)[0]) / 2 - chance[is_counted].mean()

        figures = self.task.of_parts(total)
        least_in_parts = np.where(self._support > 1, spared[1:] - chance, -100.0)
        worst = int(np.argmax(least_in_parts / np.maximum(figures[0], LEAST_FIGURE)))
        original, value = self._whole(self._hard.total)
        return Score(
            task=self.task.name,
            value=value,
            original=original,
            least_loss=least if self._soft.samples > 1 else None,
            worst_class=self._part(worst, figures, least_in_parts[worst]) if self._support.any() else None,
        )
