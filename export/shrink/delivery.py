"""A candidate's files, each checked twice: as `build` checks it, and against the original."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from edgeproof.export.checker import Checker, RetrainedChecker
from edgeproof.export.compiler import Draft
from edgeproof.export.pipeline import Options, compiler_for, file_entry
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
    splits: Splits
    expected: Outputs  # of the original in its own runtime, on the samples to check on
    options: Options
    meter: Meter
    key: str
    staging: Path

    def costs(self, student: Student, limits: Array) -> Costs:
        """Of the int8 .tflite that `write` would give."""
        tflite_only = replace(self.options, formats=("tflite",))
        *_, costs = self._quantized(self._reference(student), tflite_only, limits)
        return costs

    def write(self, student: Student, limits: Array) -> Delivered:
        reference = self._reference(student)
        with step("Quantizing"):
            options, drafts, costs = self._quantized(reference, self.options, limits)
        original = replace(reference, expected=self.expected)
        against_original = RetrainedChecker(original, options.max_drop, None, self.staging)
        for draft in reversed(drafts):
            if cause := against_original.fault(draft):
                return Delivered(None, costs, cause)
        own = Checker(reference, options.max_drop, None, self.staging)
        for draft in drafts:
            own.require_pass(draft)
        files = tuple(file_entry(draft, against_original, self.key, options.profile) for draft in drafts)
        source = reference.source
        manifest = Manifest(
            name=source.name, weights=source.weights, seed=source.seed, files=files, spec=student.spec
        )
        return Delivered(manifest, costs, None)

    def _reference(self, student: Student) -> Reference:
        """The student as an original in its own right."""
        spec, old = student.spec, self.source.weights
        digest = hashlib.sha256(write_graph(student.graph)).hexdigest()
        weights = old.model_copy(update={"source": f"{old.source}, shrunk", "sha256": digest})
        source = replace(self.source, spec=spec, weights=weights, training=None)
        some = self.splits.training.sample(self.options.calibration_images, source.seed, evenly=True)
        calibration = some.decoded(spec, self.staging / "calibration")
        checking = decoded(self.splits.checking, spec, self.staging / "shrunk-checking")
        expected = outputs_of(source.name, Runner(student.graph).on_sample, checking, self.staging / "shrunk")
        return Reference(source, spec, student.graph, digest, calibration, checking, expected)

    def _quantized(
        self, reference: Reference, options: Options, limits: Array
    ) -> tuple[Options, list[Draft], Costs]:
        """Float layers give way to the limits."""
        drafts = self._drafts(reference, options)
        costs = self._costs(drafts)
        if (costs.vector <= limits).all() or not any(draft.recipe.float_layers for draft in drafts):
            return options, drafts, costs
        options = replace(options, settings=options.settings.without("mixed_precision", "float_ends"))
        drafts = self._drafts(reference, options)
        return options, drafts, self._costs(drafts)

    def _drafts(self, reference: Reference, options: Options) -> list[Draft]:
        """The float .tflite is the network as it was trained, so that `shrink` can take it again."""
        compiler = compiler_for(reference, options)
        return [
            compiler.write_unchanged(self.staging)
            if (format_, precision) == ("tflite", "float32")
            else compiler.write(self.staging, format_, precision)
            for precision in options.precisions
            for format_ in options.formats
        ]

    def _costs(self, drafts: list[Draft]) -> Costs:
        paths = (one.path for one in drafts if (one.format, one.precision) == ("tflite", "int8"))
        return self.meter.measure_file(next(paths), _CARE)
