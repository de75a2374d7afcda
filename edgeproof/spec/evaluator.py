"""The one judge of a network's outputs: against the original's, and against the truth.

The check, mixed precision, `shrink`, `train`, `bench` and `compare` all ask here.
"""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from edgeproof.spec.accuracy_loss import margins, recalls, top1_score
from edgeproof.spec.manifest import ClassScore, OutputCheck, Score
from edgeproof.spec.metrics import metric_for
from edgeproof.spec.model import Output
from edgeproof.spec.predictions import class_scores, probabilities, within_rounding
from edgeproof.spec.tasks import Task, task_for
from edgeproof.support.arrays import Array

_GROUPS = 50  # that samples are dealt into: enough to resample, and results.json does not grow with the data


class Evaluator:
    def __init__(self, outputs: Sequence[Output], steps: Sequence[float] = ()) -> None:
        """`steps` are the scales of the outputs, if those are integers."""
        self._outputs, self._steps = outputs, steps or [0.0] * len(outputs)
        self.metrics = list(map(metric_for, outputs))
        self.scorers: dict[str, Scorer] = {}  # of the outputs that have truths

    def add(
        self,
        actual: Sequence[Array],
        original: Sequence[Array] | None = None,
        truth: Sequence[Array | None] | None = None,
    ) -> None:
        """All the outputs for one sample."""
        for index, (output, ours) in enumerate(zip(self._outputs, actual, strict=True)):
            theirs = original[index] if original else None
            if theirs is not None:
                self.metrics[index].add(theirs, within_rounding(output, ours, theirs, self._steps[index]))
            if truth and (real := truth[index]) is not None:
                self.scorers.setdefault(output.name, Scorer(output, real)).add(ours, theirs, real)

    def result(self) -> tuple[OutputCheck, ...]:
        scores = {name: scorer.score() for name, scorer in self.scorers.items()}
        return tuple(
            OutputCheck(name=output.name, distance=metric.distance(), score=scores.get(output.name))
            for output, metric in zip(self._outputs, self.metrics, strict=True)
        )


def evaluate(
    outputs: Sequence[Output],
    actual: Iterable[Sequence[Array]],
    original: Iterable[Sequence[Array]],
    truths: Iterable[Sequence[Array | None]] | None = None,
    steps: Sequence[float] = (),
) -> Evaluator:
    """Each of the three has a row for each sample."""
    evaluator = Evaluator(outputs, steps)
    for row, truth in zip(zip(actual, original, strict=True), truths or repeat(None), strict=False):
        evaluator.add(*row, truth)
    return evaluator


class Scorer:
    """One output against the truth."""

    def __init__(self, output: Output, truth: Array) -> None:
        self.output = output
        self.task: Task = task_for(output, truth)
        self.samples = 0
        self.ranks: list[int] = []  # of each true class, for top-1
        self._groups: dict[int, Array] = {}
        self._original: Array | float = 0.0
        self._margins: list[tuple[float, float, int]] = []  # for top-1: both margins, and the class

    def add(self, actual: Array, original: Array | None, truth: Array) -> None:
        output, group = self.output, self.samples % _GROUPS
        self._groups[group] = self._groups.get(group, 0) + self.task.count(output, actual, truth)
        self.samples += 1
        if self.task.name == "top-1" and original is None:
            (scores,) = class_scores(probabilities(output, actual))
            self.ranks.append(np.argsort(-scores, kind="stable").tolist().index(truth.item()) + 1)
        elif self.task.name == "top-1" and original is not None:
            before, after = (margins(output, values, truth).item() for values in (original, actual))
            self._margins.append((before, after, truth.item()))
        elif original is not None:
            self._original = self._original + self.task.count(output, original, truth)

    def counts(self) -> Array:
        """Of each group of samples."""
        return np.array([*self._groups.values()])

    def score(self) -> Score:
        if self._margins:
            original, actual, classes = np.transpose(self._margins)
            return top1_score(original, actual, classes, self.output.labels)
        before, value = map(self.task.figure, (np.asarray(self._original), self.counts().sum(0)))
        return Score(task=self.task.name, value=value, original=before)

    def recalls(self) -> list[ClassScore]:
        original, actual, classes = np.transpose(self._margins)
        return recalls(original, actual, classes, self.output.labels)
