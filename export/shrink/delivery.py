"""A candidate's files, each checked twice: as `build` checks it, and against its teacher."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from edgeproof.export.checker import TooLossyError
from edgeproof.export.compiler import Draft
from edgeproof.export.exporter import Exporter
from edgeproof.export.options import Options
from edgeproof.export.reference import Outputs, Reference, outputs_of
from edgeproof.export.shrink.costs import Meter
from edgeproof.export.shrink.splits import Splits, decoded
from edgeproof.export.shrink.student import Student
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.runner import Runner
from edgeproof.models.source import Source
from edgeproof.spec.manifest import Manifest
from edgeproof.spec.tradeoff import Costs
from edgeproof.support.arrays import Array
from edgeproof.support.progress import step

_CARE = 3  # times as many rounds as a candidate's timing


@dataclass(frozen=True)
class Delivered:
    manifest: Manifest | None  # None if a file loses too much
    costs: Costs
    shortfall: str | None


@dataclass(frozen=True)
class Delivery:
    source: Source
    original: Student
    splits: Splits
    expected: Outputs  # of the original in its own runtime, on the samples to check on
    options: Options
    meter: Meter
    key: str
    staging: Path

    def costs(self, student: Student, limits: Array) -> Costs:
        """Of the int8 .tflite that `write` would give."""
        return self._within(student, limits)[1]

    def write(self, student: Student, limits: Array) -> Delivered:
        with step("Quantizing"):
            exporter, costs = self._within(student, limits)
        try:
            return Delivered(exporter.checked_files(self.key), costs, None)
        except TooLossyError as error:
            return Delivered(None, costs, str(error))

    def _within(self, student: Student, limits: Array) -> tuple[Exporter, Costs]:
        """Float layers give way to the limits."""
        reference, settings = self._reference(student), self.options.settings
        teacher = None if student is self.original else self.expected  # unpruned, it is only rounded
        for choice in (settings, settings.without("mixed_precision", "float_ends")):
            options = replace(self.options, settings=choice)
            exporter = Exporter(reference, options, self.staging, teacher=teacher, is_source=True)
            draft = exporter.draft("tflite", "int8")
            costs = self._costs(draft)
            if (costs.vector <= limits).all() or not draft.recipe.float_layers:
                break
        return exporter, costs

    def _costs(self, draft: Draft) -> Costs:
        return self.meter.measure_file(draft, _CARE)

    def _reference(self, student: Student) -> Reference:
        """The student as an original in its own right."""
        spec, old = student.spec, self.source.weights
        digest = hashlib.sha256(write_graph(student.graph)).hexdigest()
        weights = old.model_copy(update={"source": f"{old.source}, shrunk", "sha256": digest})
        source = replace(self.source, spec=spec, weights=weights, training=None)
        some = self.splits.training.sample(self.options.calibration_images, source.seed, evenly=True)
        calibration = some.decoded(spec, self.staging / "calibration")
        checking = decoded(self.splits.checking, spec, self.staging / "shrunk-checking")
        expected = self.expected
        if student is not self.original:
            run = Runner(student.graph).on_sample
            expected = outputs_of(source.name, spec, run, checking, self.staging / "shrunk")
        return Reference(source, spec, student.graph, digest, calibration, checking, expected)
