"""The one judge of a network's outputs: against the original's, and against the truth.

The check, mixed precision, `shrink`, `train`, `bench` and `compare` all ask here. What they make of its
figures is in `check.py`.
"""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import TypeAlias

import numpy as np

from edgeproof.spec.box_drift import BoxDrift
from edgeproof.spec.boxes import Candidates, GroundTruth
from edgeproof.spec.figures import ClassScore, OutputCheck
from edgeproof.spec.losses import EstimatedLoss, SoftAnswers, Softener, TrueLoss
from edgeproof.spec.mean_ap import MeanAp, paired_score
from edgeproof.spec.metrics import Disagreement, Divergence, Metric
from edgeproof.spec.model import Output
from edgeproof.spec.predictions import Answers, within_rounding
from edgeproof.spec.relative_error import RelativeError
from edgeproof.spec.tasks import Tally, Task, task_for, truth_by_part
from edgeproof.support.arrays import Array

Row: TypeAlias = Sequence[Array]  # all the outputs for one sample, or for several that are stacked
TruthRow: TypeAlias = Sequence[Array | None]


class Evaluator:
    def __init__(
        self, outputs: Sequence[Output], steps: Sequence[float] = (), estimates: bool = True
    ) -> None:
        """`outputs` are a spec's `judged` ones, and `steps` their scales, if they are integers.

        Harms need no `estimates`.
        """
        self.outputs = [
            BoxEvaluator(output) if output.kind == "boxes" else OutputEvaluator(output, step, estimates)
            for output, step in zip(outputs, steps or [0.0] * len(outputs), strict=True)
        ]

    def add(self, actual: Row, original: Row | None = None, truth: TruthRow | None = None) -> None:
        """`bench` has no original, and a plain folder no truth."""
        unknown = [None] * len(self.outputs)
        rows = zip(self.outputs, actual, original or unknown, truth or unknown, strict=True)
        for output, ours, theirs, real in rows:
            output.add(ours, theirs, real)

    def result(self) -> tuple[OutputCheck, ...]:
        """Against the original."""
        return tuple(output.result() for output in self.outputs)


def evaluate(
    outputs: Sequence[Output],
    actual: Iterable[Row],
    original: Iterable[Row],
    truths: Iterable[TruthRow] | None = None,
    steps: Sequence[float] = (),
) -> Evaluator:
    evaluator = Evaluator(outputs, steps)
    known: Iterable[TruthRow | None] = repeat(None) if truths is None else truths
    for rows, truth in zip(zip(actual, original, strict=True), known, strict=False):
        evaluator.add(*rows, truth)
    return evaluator


def metric_for(output: Output) -> Metric:
    if output.kind != "classes":
        return RelativeError(output)
    return Disagreement(output) if output.ids else Divergence(output)


class OutputEvaluator:
    def __init__(self, output: Output, step: float, estimates: bool) -> None:
        self.output, self._step = output, step
        self.metric = metric_for(output)
        self.task: Task | None = None  # once there is a truth
        # These three are of a file that is scored alone. The last two are for top-1.
        self.counts = Tally()
        self.classes: list[int] = []
        self.ranks: list[int] = []
        self._soften = Softener()
        self._true_loss: TrueLoss | None = None
        has_estimate = estimates and output.kind != "values"
        self._estimate = EstimatedLoss(output, task_for(output)) if has_estimate else None

    def add(self, actual: Array, original: Array | None, truth: Array | None) -> None:
        output = self.output
        if truth is not None:
            self.task = self.task or task_for(output, truth)
        if original is None:
            if truth is not None:
                self._score_alone(Answers(output, actual), truth)
            return
        theirs, ours = Answers(output, original), Answers(output, actual)
        rounded = within_rounding(output, actual, original, self._step)
        self.metric.add(theirs, ours if rounded is actual else Answers(output, rounded))
        soft = None
        if self._estimate:
            soft = self._soften(theirs, ours, has_one_class=output.kind == "classes")
            self._estimate.add((theirs.decisions, ours.decisions), soft)
        if truth is not None:
            self._score_both(theirs, ours, soft, truth)

    def result(self) -> OutputCheck:
        metric, has_error = self.metric, self.output.kind == "values"
        variances = metric.judged_variances() if has_error and isinstance(metric, RelativeError) else None
        return OutputCheck(
            name=self.output.name,
            distance=metric.distance(),
            score=self._true_loss.score(variances) if self._true_loss else None,
            estimate=self._estimate.score() if self._estimate else None,
        )

    def part_scores(self) -> list[ClassScore]:
        """Of each class or tag that the truths hold."""
        return self._true_loss.parts() if self._true_loss else []

    def _score_alone(self, answers: Answers, truth: Array) -> None:
        assert self.task
        real, is_labelled = truth_by_part(self.output, truth)
        self.counts.add(self.task.count(self.task.said(answers) * is_labelled, real))
        if self.task.name == "top-1":
            orders = np.argsort(-answers.probabilities[..., 0], kind="stable")
            self.classes += truth.ravel().tolist()
            self.ranks += (1 + (orders == truth.reshape(-1, 1)).argmax(1)).tolist()

    def _score_both(self, theirs: Answers, ours: Answers, soft: SoftAnswers | None, truth: Array) -> None:
        assert self.task
        task, (real, is_labelled) = self.task, truth_by_part(self.output, truth)
        if task.name == "top-1" and self.output.kind == "scores":  # the best score is taken for the class
            soft = self._soften(theirs, ours, has_one_class=True)
        said = task.said(theirs) * is_labelled, task.said(ours) * is_labelled
        softly_said = (soft.original * is_labelled, soft.actual * is_labelled) if soft else said
        self._true_loss = self._true_loss or TrueLoss(self.output, task)
        self._true_loss.add(said, softly_said, real)


class BoxEvaluator:
    """Of packed Candidates, and a packed GroundTruth."""

    def __init__(self, output: Output) -> None:
        self.output, self.metric = output, BoxDrift(output)
        self.mean_ap, self.original_mean_ap = MeanAp(), MeanAp()

    def add(self, actual: Array, original: Array | None, truth: Array | None) -> None:
        ours, real = Candidates.unpacked(actual), None if truth is None else GroundTruth.unpacked(truth)
        if real:
            self.mean_ap.add(ours.detections, real)
        if original is not None:
            theirs = Candidates.unpacked(original)
            self.metric.add(theirs, ours)
            if real:
                self.original_mean_ap.add(theirs.detections, real)

    def result(self) -> OutputCheck:
        original, actual = self.original_mean_ap.result(), self.mean_ap.result()
        score = paired_score(self.output, original, actual) if original and actual else None
        return OutputCheck(name=self.output.name, distance=self.metric.distance(), score=score)
