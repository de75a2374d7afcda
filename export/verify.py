"""Measure a network's outputs against the original's, and against the truth."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from edgeproof.data.samples import Samples
from edgeproof.export.reference import Outputs
from edgeproof.spec.accuracy_loss import margins, recalls, top1_score
from edgeproof.spec.manifest import ClassScore, OutputCheck, Score, Verification
from edgeproof.spec.metrics import metric_for
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.predictions import probabilities, within_rounding
from edgeproof.spec.tasks import Task, task_for
from edgeproof.support.arrays import Array


class Scorer:
    """One output against the truth, in the original and in the file. It keeps three numbers a sample."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._task: Task | None = None
        self._sums: list[Array | float] = [0.0, 0.0]
        self._margins: list[tuple[float, float, int]] = []  # for top-1: both margins, and the class

    def add(self, expected: Array, actual: Array, truth: Array) -> None:
        output = self._output
        self._task = task = self._task or task_for(output, truth)
        if task.name == "top-1":
            before, after = (margins(output, values, truth).item() for values in (expected, actual))
            self._margins.append((before, after, truth.item()))
        else:
            counts = (task.count(output, values, truth) for values in (expected, actual))
            self._sums = [total + count for total, count in zip(self._sums, counts, strict=True)]

    def score(self) -> Score | None:
        if self._margins:
            original, actual, classes = np.transpose(self._margins)
            return top1_score(original, actual, classes, self._output.labels)
        if not self._task:
            return None
        before, value = (self._task.figure(np.asarray(total)) for total in self._sums)
        return Score(task=self._task.name, value=value, original=before)

    def recalls(self) -> list[ClassScore]:
        original, actual, classes = np.transpose(self._margins)
        return recalls(original, actual, classes, self._output.labels)


def verify(
    spec: ModelSpec,
    samples: Samples,
    expected: Outputs,
    actual: Iterable[Sequence[Array]],
    max_drop: float,
    steps: Sequence[float] = (),
) -> tuple[Verification, list[Scorer]]:
    """`steps` are the scales of the outputs, if those are integers."""
    steps = steps or [0.0] * len(spec.outputs)
    metrics, scorers = list(map(metric_for, spec.outputs)), list(map(Scorer, spec.outputs))
    truths = samples.truths or repeat([None] * len(spec.outputs), len(samples))
    for row in zip(expected, actual, truths, strict=True):
        for metric, scorer, step, theirs, ours, truth in zip(metrics, scorers, steps, *row, strict=True):
            metric.add(theirs, within_rounding(metric.output, ours, theirs, step))
            if truth is not None:
                scorer.add(theirs, ours, truth)
    checks = (
        OutputCheck(name=output.name, distance=metric.distance(), score=scorer.score())
        for output, metric, scorer in zip(spec.outputs, metrics, scorers, strict=True)
    )
    return Verification(images=samples.origin, max_drop=max_drop, outputs=tuple(checks)), scorers


def guesses_and_classes(output: Output, index: int, samples: Samples, outputs: Outputs) -> Array | None:
    """Two rows, if that output is scored by top-1."""
    truth = samples.truths[0][index] if samples.truths else None
    if not samples.truths or truth is None or task_for(output, truth).name != "top-1":
        return None
    pairs = zip(outputs, samples.truths, strict=True)
    return np.array(
        [(probabilities(output, row[index]).argmax(), np.asarray(own[index]).item()) for row, own in pairs]
    ).T
