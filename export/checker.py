"""The check that each file must pass, on the engine and the options that an app would use."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from edgeproof.data.samples import Samples, spooled
from edgeproof.export.compiler import Draft
from edgeproof.export.half_check import half_advice, outputs_in_half
from edgeproof.export.reference import Outputs, Reference, outputs_of
from edgeproof.graph.graph import Graph
from edgeproof.graph.half_floats import SMALLEST
from edgeproof.graph.runner import Runner
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import open_target
from edgeproof.spec.boxes import CONFIDENT, Candidates
from edgeproof.spec.check import Finding, retrained_shortfall, shortfall
from edgeproof.spec.decoding import as_judged
from edgeproof.spec.evaluator import evaluate
from edgeproof.spec.losses import FEWEST
from edgeproof.spec.manifest import LayerError, Precision, Verification
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.predictions import probabilities
from edgeproof.spec.significance import balanced_mean, chance_level, class_weights
from edgeproof.spec.tasks import task_for
from edgeproof.support.arrays import Array
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from edgeproof.support.progress import track
from edgeproof.support.text import printable

_WORST_LAYERS = 5
_ENOUGH_TO_TELL = 20  # samples in equal classes, or as many as give the same precision
_SKILL = 0.05  # over chance, or five times chance if that is less: below it, a model only guesses
_FEW_TO_CALIBRATE = 50
_FLOAT_OUTPUTS = "build --all-int8 without --for, whose outputs are float"


class TooLossyError(CheckFailedError):
    """A file of a distilled network is too far from its teacher. The message completes "it ..."."""


class Checker:
    def __init__(
        self,
        reference: Reference,
        max_drop: float,
        scratch: Path,
        stored: Graph | None = None,
        teacher: Outputs | None = None,
    ) -> None:
        """`stored` is the int8 network that `train` kept, if the files are written from it. `teacher` has the
        outputs of the model that `reference` was distilled from, to which each file is then held as well."""
        if teacher is None:
            require_skill(reference)
        if reference.calibration and reference.spec.has_boxes:
            _require_objects(reference)
        self._reference, self._max_drop, self._teacher = reference, max_drop, teacher
        self._scratch = scratch
        self._results: dict[Draft, list[Verification]] = {}
        self._in_half: dict[Draft, Verification] = {}
        self._stored_outputs: Outputs | None = None
        if stored and reference.checking.origin.stand_in:
            run, samples = Runner(stored), reference.checking
            self._stored_outputs = outputs_of(
                "int8", reference.spec, run.on_sample, samples, scratch / "stored"
            )

    def passes(self, draft: Draft) -> bool:
        """Against its own network. A float32 file need not hold in half arithmetic."""
        return self.passes_here(draft) and (draft.precision == "float32" or self.passes_in_half(draft))

    def passes_here(self, draft: Draft) -> bool:
        return not self._shortfall(draft.precision, self._measured(draft)[0])

    def passes_in_half(self, draft: Draft) -> bool:
        try:
            self.in_half_math(draft)
        except CheckFailedError:
            return False
        return True

    def require_pass(self, draft: Draft) -> Verification:
        """Against the teacher, if there is one."""
        own, *taught = self._measured(draft)
        if taught and (cause := retrained_shortfall(self._reference.spec.judged, taught[0], self._max_drop)):
            raise TooLossyError(str(cause))
        for result in filter(None, (self.held_out(draft), own)):
            if cause := self._shortfall(draft.precision, result):
                advice = _advice(draft, self._reference, cause)
                lines = [
                    f"{draft.path.name} {cause}. Nothing was written. {advice}",
                    *_falls(draft.recipe.layers),
                ]
                raise CheckFailedError("\n".join(lines))
        return taught[0] if taught else own

    def held_out(self, draft: Draft) -> Verification | None:
        """With none of the user's photos at hand, the proof of an int8 file from `train` has two links.

        This is the first: the stored int8 network against the original. The file is held to that network.
        """
        training = self._reference.source.training
        return training.held_out if training and self._stored_outputs and draft.precision == "int8" else None

    def in_half_math(self, draft: Draft) -> Verification | None:
        """Of a file that a device may run in float16. Raises CheckFailedError if it falls short there."""
        if not draft.half_graph:
            return None
        if not (result := self._in_half.get(draft)):
            reference = self._reference
            actual = map(as_judged(reference.spec), outputs_in_half(draft, reference.checking.inputs))
            expected = (self.held_out(draft) and self._stored_outputs) or reference.expected
            result = verify(reference.spec, reference.checking, expected, actual, self._max_drop)
            self._in_half[draft] = result
        if cause := self._shortfall("int8" if draft.precision == "int8" else "float16", result):
            raise CheckFailedError(
                f"In half precision, {draft.path.name} {cause}. Nothing was written. {half_advice(draft)}"
            )
        return result

    def _shortfall(self, precision: Precision, result: Verification) -> Finding | None:
        trained = self._reference.source.weights.trained
        return shortfall(self._reference.spec.judged, precision, result, self._max_drop, trained)

    def _measured(self, draft: Draft) -> list[Verification]:
        """Against its own network, and then against any teacher."""
        if draft not in self._results:
            reference, stored = self._reference, self.held_out(draft) and self._stored_outputs
            actual: Iterable[Sequence[Array]]
            actual = map(as_judged(reference.spec), _outputs_of_file(draft, reference.checking))
            if self._teacher:  # they are then read twice
                actual = spooled(actual, self._scratch / "checked")
            steps = _output_steps(draft, reference.spec)
            own, *taught = (
                verify(reference.spec, reference.checking, expected, actual, self._max_drop, steps)
                for expected in filter(None, (stored or reference.expected, self._teacher))
            )
            against = {"against": "stored int8 network"} if stored else {}
            self._results[draft] = [own.model_copy(update=against), *taught]
        return self._results[draft]


def verify(
    spec: ModelSpec,
    samples: Samples,
    expected: Outputs,
    actual: Iterable[Sequence[Array]],
    max_drop: float,
    steps: Sequence[float] = (),
) -> Verification:
    """`steps` are the scales of the outputs, if those are integers."""
    checks = evaluate(spec.judged, actual, expected, samples.truths, steps).result()
    return Verification(images=samples.origin, max_drop=max_drop, outputs=checks)


def require_skill(reference: Reference) -> None:
    """A file that is true to a model that only guesses is of no use."""
    for index, output in enumerate(reference.spec.judged):
        if (found := _guesses_and_classes(output, index, reference.checking, reference.expected)) is None:
            continue
        guesses, classes = found
        accuracy, chance = (
            balanced_mean(guesses == classes, classes),
            chance_level(guesses, classes, output.classes),
        )
        as_equal_classes = round(1 / np.square(class_weights(classes)).sum())
        if as_equal_classes >= _ENOUGH_TO_TELL and accuracy < min(5 * chance, chance + _SKILL):
            raise CheckFailedError(
                f"{reference.source.name} itself scores {accuracy:.1%} over its classes, and guessing "
                f"would score {chance:.1%}. Check --pixels, the order of the labels, and the classes' names."
            )


def _require_objects(reference: Reference) -> None:
    """On photos that show nothing, a file that finds nothing would pass."""
    origin, count = reference.checking.origin, 0
    for boxes, *_ in reference.expected:
        count += len(Candidates.unpacked(boxes).detections.at_least(CONFIDENT))
        if count >= FEWEST:
            return
    raise EdgeproofError(
        f"{reference.source.name} detects {count} objects in the {origin} of {printable(origin.source)} that "
        f"it is checked on, and the check needs {FEWEST}. Add photos that show what it was trained to find. "
        "--decode none judges it by its raw outputs."
    )


def _guesses_and_classes(output: Output, index: int, samples: Samples, outputs: Outputs) -> Array | None:
    """Two rows, if that output is scored by top-1."""
    truth = samples.truths[0][index] if samples.truths else None
    if (
        not samples.truths
        or truth is None
        or output.kind == "boxes"
        or task_for(output, truth).name != "top-1"
    ):
        return None
    pairs = zip(outputs, samples.truths, strict=True)
    return np.array(
        [(probabilities(output, row[index]).argmax(), np.asarray(own[index]).item()) for row, own in pairs]
    ).T


def _output_steps(draft: Draft, spec: ModelSpec) -> Sequence[float]:
    """An ARM host runs a --half-math file in half precision, which flushes a small probability to zero."""
    if spec.has_boxes:
        return ()
    if draft.quantization:
        return [end.scale for end in draft.quantization.outputs]
    return [2 * SMALLEST] * len(spec.outputs) if draft.recipe.half_math and draft.precision != "int8" else ()


def _outputs_of_file(draft: Draft, samples: Samples) -> Iterator[Sequence[Array]]:
    with open_target("cpu") as target:
        rows = outputs(target, [draft.path], samples.inputs)
        for (row,) in track(rows, f"Checking {draft.path.name}", len(samples)):
            if not all(np.isfinite(values).all() for values in row):
                raise CheckFailedError(
                    f"{draft.path.name} gives NaN or infinity, so nothing was written. "
                    f"Its values may be too large for {draft.precision}: build it in another precision."
                )
            yield row


def _advice(draft: Draft, reference: Reference, finding: Finding) -> str:
    if draft.precision == "float32":
        return (
            "Check the model for layers that are random or unstable at inference, or try the other --format."
        )
    accept = f" --max-drop {finding.points:g} accepts this file." if finding.is_slight else ""
    return _fix(draft, reference) + accept


def _fix(draft: Draft, reference: Reference) -> str:
    calibration, checking, spec = draft.recipe.calibration, reference.checking.origin, reference.spec
    if not calibration:
        return "Use the float32 file."
    if calibration.stand_in:
        return "Calibrate on real samples with --calibration."
    if draft.quantization and any(output.kind == "values" for output in spec.judged):
        if any(end.parts for end in draft.quantization.outputs):
            return (
                "Each part of an output has only 8 bits here. "
                f"Judge a detector by its boxes with --decode, or {_FLOAT_OUTPUTS}."
            )
        return (
            "All of an output shares one 8-bit scale here. "
            f"Give values of different ranges their own outputs, or {_FLOAT_OUTPUTS}."
        )
    if not checking.stand_in and calibration.source != checking.source:
        return (
            f"The {calibration.kind} of {printable(calibration.source)} may be unlike those of "
            f"{printable(checking.source)}. Calibrate on some like these, or leave --calibration out."
        )
    if calibration.count < _FEW_TO_CALIBRATE:
        return f"Calibrate on more than {calibration}."
    if draft.quantization and spec.detector and spec.detector.layout != "file":
        return (
            "In an integer output, a coordinate has only 256 steps across the image. End the model before it "
            f"decodes its boxes, and decode them with --decode FILE.py, or {_FLOAT_OUTPUTS}."
        )
    fixes = ["`edgeproof train --qat`"] if spec.image and spec.labels and spec.outputs[0].is_vector else []
    if "mixed_precision" not in draft.recipe.passes and reference.source.weights.trained:
        fixes.insert(0, "--int8 alone, which keeps the layers that need it in float")
    return f"Try {', or '.join([*fixes, '--float16'])}."


def _falls(layers: Sequence[LayerError]) -> list[str]:
    """A layer's figure includes all the error before it, so the harm is done where the figure falls."""
    falls = [(before, layer) for before, layer in pairwise(layers) if layer.snr_db < before.snr_db]
    worst = sorted(falls, key=lambda pair: pair[1].snr_db - pair[0].snr_db)[:_WORST_LAYERS]
    if not worst:
        return []
    width = max(len(layer.name) for _, layer in worst)
    rows = (
        f"  {layer.name:<{width}}  {layer.kind:<17}  {before.snr_db:5.1f} -> {layer.snr_db:5.1f} dB"
        for before, layer in worst
    )
    return ["The signal-to-noise ratio falls most at these layers:", *rows]
