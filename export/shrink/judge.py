"""How many points a candidate loses, as far as the samples that the search chooses on can tell."""

from pathlib import Path

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.samples import Samples
from edgeproof.export.reference import outputs_of
from edgeproof.export.shrink.splits import decoded
from edgeproof.export.shrink.student import Student
from edgeproof.graph.runner import Runner
from edgeproof.spec.check import distance_doubt, most_points, retrained_distance
from edgeproof.spec.decoding import as_judged
from edgeproof.spec.evaluator import evaluate
from edgeproof.spec.figures import OutputCheck
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.tradeoff import Loss

_SPREAD = 0.5  # of a student's true loss, as a share of what its distance tells
_FOR_ROUNDING = 1.1  # times the distance, which int8 will add to


class Judge:
    def __init__(self, original: Student, dataset: Dataset, is_seen: bool, folder: Path) -> None:
        """If the original was trained on the samples, it is right too often, so their labels are no guide."""
        self._dataset, self._is_seen, self._folder = dataset, is_seen, folder
        self._outputs = original.spec.judged
        self._samples: dict[object, Samples] = {}
        run = Runner(original.graph).on_sample
        self._expected = outputs_of(
            "the original", original.spec, run, self._decoded(original.spec), folder / "chosen-on"
        )

    def loss(self, student: Student) -> Loss:
        """In the output that loses most."""
        samples = self._decoded(student.spec)
        actual = map(as_judged(student.spec), map(Runner(student.graph).on_sample, samples.inputs))
        checks = evaluate(self._outputs, actual, self._expected, samples.truths).result()
        return max(map(self._loss_in, self._outputs, checks), key=lambda loss: loss.points)

    def provable(self, max_drop: float, samples: int) -> float:
        """The largest loss that a final check on so many samples can show to be within `max_drop`."""
        return max_drop / max(distance_doubt(output, samples) for output in self._outputs)

    def _loss_in(self, output: Output, check: OutputCheck) -> Loss:
        """The distance decides. Labels move that only as far as they rule it out."""
        points = _FOR_ROUNDING * retrained_distance(output, check).points
        if (score := check.score) and not self._is_seen:
            points = float(np.clip(points, score.least_loss, most_points(score)))
        return Loss(points=points, error=_SPREAD * abs(points), distance=str(check.distance))

    def _decoded(self, spec: ModelSpec) -> Samples:
        if (key := spec.inputs[0].shape) not in self._samples:
            path = self._folder / f"choosing-{len(self._samples)}"
            self._samples[key] = decoded(self._dataset, spec, path)
        return self._samples[key]
