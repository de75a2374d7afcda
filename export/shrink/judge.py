"""How many points a candidate loses, as far as the samples that the search chooses on can tell."""

import math
from pathlib import Path

from scipy.special import ndtri

from edgeproof.data import Dataset
from edgeproof.data.samples import Samples
from edgeproof.export.reference import outputs_of
from edgeproof.export.shrink.splits import decoded
from edgeproof.export.shrink.student import Student
from edgeproof.graph.runner import Runner
from edgeproof.spec.accuracy_loss import FALSE_ALARMS
from edgeproof.spec.evaluator import evaluate
from edgeproof.spec.manifest import OutputCheck
from edgeproof.spec.metrics import metric_for
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.tradeoff import Loss

# The check's KL for a point is that of noise, which only does harm. A student also mends some of the
# original's errors, so it loses about half as much at the same KL, give or take half of that.
_HARMFUL_SHARE, _ITS_SPREAD = 0.5, 0.5
_FOR_ROUNDING = 1.1  # times the distance, which int8 will add to


class Judge:
    def __init__(self, original: Student, dataset: Dataset, is_seen: bool, folder: Path) -> None:
        """If the original was trained on the samples, it is right too often, so their labels are no guide."""
        self._dataset, self._is_seen, self._folder = dataset, is_seen, folder
        self._samples: dict[object, Samples] = {}
        run = Runner(original.graph).on_sample
        self._expected = outputs_of("the original", run, self._decoded(original.spec), folder / "chosen-on")

    def loss(self, student: Student) -> Loss:
        """In the output that loses most."""
        samples = self._decoded(student.spec)
        actual = map(Runner(student.graph).on_sample, samples.inputs)
        checks = evaluate(student.spec.outputs, actual, self._expected, samples.truths).result()
        return max(map(self._loss_in, student.spec.outputs, checks), key=lambda loss: loss.points)

    def _loss_in(self, output: Output, check: OutputCheck) -> Loss:
        distance, score = check.distance, check.score
        allowances = distance.value / metric_for(output).limit
        if not score or score.least_loss is None or score.most_loss is None:
            return Loss(points=_FOR_ROUNDING * allowances, error=0.0, distance=str(distance))
        points = _HARMFUL_SHARE * allowances
        error = _ITS_SPREAD * points
        if not self._is_seen:  # the two estimates, each weighed by its precision
            counted = (score.least_loss + score.most_loss) / 2
            counted_error = (score.most_loss - counted) / float(ndtri(1 - FALSE_ALARMS / 2))
            weight = error**2 / (error**2 + counted_error**2)
            points, error = points + weight * (counted - points), error * math.sqrt(1 - weight)
        return Loss(points=points, error=error, distance=str(distance))

    def _decoded(self, spec: ModelSpec) -> Samples:
        if (key := spec.inputs[0].shape) not in self._samples:
            path = self._folder / f"choosing-{len(self._samples)}"
            self._samples[key] = decoded(self._dataset, spec, path)
        return self._samples[key]
