"""The check that each file must pass, on the engine and the options that an app would use."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from edgeproof.export.compiler import Draft
from edgeproof.export.half_check import HALF_CORE, for_the_simulator
from edgeproof.export.reference import Outputs, Reference, outputs_of
from edgeproof.export.verify import guesses_and_classes, verify
from edgeproof.graph.graph import Graph
from edgeproof.graph.runner import Runner
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import open_target
from edgeproof.spec.manifest import LayerError, OutputCheck, Precision, Verification
from edgeproof.spec.metrics import FLOAT32_TOLERANCE, metric_for
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.significance import balanced_mean, chance_level, class_weights
from edgeproof.support.arrays import Array
from edgeproof.support.errors import CheckFailedError
from edgeproof.support.progress import track
from edgeproof.support.text import printable

_WORST_LAYERS = 5
_ENOUGH_TO_TELL = 20  # samples in equal classes, or as many as give the same precision
_SKILL = 0.05  # over chance, or five times chance if that is less: below it, a model only guesses
_FEW_TO_CALIBRATE = 50


class Checker:
    def __init__(self, reference: Reference, max_drop: float, stored: Graph | None, scratch: Path) -> None:
        """`stored` is the int8 network that `train` kept, if the files are written from it."""
        require_skill(reference)
        self._reference, self._max_drop = reference, max_drop
        self._results: dict[Draft, Verification] = {}
        self._stored_outputs: Outputs | None = None
        if stored and reference.checking.origin.stand_in:
            run, samples = Runner(stored), reference.checking
            self._stored_outputs = outputs_of("int8", run.on_sample, samples, scratch / "stored")

    def passes(self, draft: Draft) -> bool:
        return not self._shortfall(draft, self._result(draft))

    def require_pass(self, draft: Draft) -> Verification:
        for result in filter(None, (self.held_out(draft), self._result(draft))):
            if cause := self._shortfall(draft, result):
                advice = _advice(draft, self._reference)
                lines = [
                    f"{draft.path.name} {cause}. Nothing was written. {advice}",
                    *_falls(draft.recipe.layers),
                ]
                raise CheckFailedError("\n".join(lines))
        return self._result(draft)

    def held_out(self, draft: Draft) -> Verification | None:
        """With none of the user's photos at hand, the proof of an int8 file from `train` has two links.

        This is the first: the stored int8 network against the original. The file is held to that network.
        """
        training = self._reference.source.training
        return training.held_out if training and self._stored_outputs and draft.precision == "int8" else None

    def in_half_math(self, draft: Draft) -> Verification | None:
        """This machine ran such a file in float32. Raises CheckFailedError if it falls short in float16."""
        if not draft.recipe.half_math:
            return None
        few = for_the_simulator(self._reference)
        actual = _outputs_of_file(draft, few, HALF_CORE)
        result, _ = verify(few.spec, few.checking, few.expected, actual, self._max_drop)
        if cause := self._shortfall(draft, result):
            raise CheckFailedError(
                f"In half arithmetic, {draft.path.name} {cause}. Nothing was written. Leave --half-math out."
            )
        return result

    def _shortfall(self, draft: Draft, result: Verification) -> str | None:
        trained = self._reference.source.weights.trained
        return shortfall(self._reference.spec, draft.precision, result, self._max_drop, trained)

    def _result(self, draft: Draft) -> Verification:
        if draft not in self._results:
            reference, stored = self._reference, self.held_out(draft) and self._stored_outputs
            expected, actual = stored or reference.expected, _outputs_of_file(draft, reference)
            steps = [end.scale for end in draft.quantization.outputs] if draft.quantization else ()
            result, _ = verify(reference.spec, reference.checking, expected, actual, self._max_drop, steps)
            self._results[draft] = result.model_copy(
                update={"against": "stored int8 network"} if stored else {}
            )
        return self._results[draft]


class RetrainedChecker(Checker):
    """Of the files of a network that was pruned or trained anew, against the one that it came from."""

    def fault(self, draft: Draft) -> str | None:
        return self._shortfall(draft, self._result(draft))

    def _shortfall(self, draft: Draft, result: Verification) -> str | None:
        return retrained_shortfall(self._reference.spec, result, self._max_drop)


def retrained_shortfall(spec: ModelSpec, result: Verification, max_drop: float) -> str | None:
    """Such a network answers otherwise and may be as right, so a top-1 alone decides where there is one."""
    for output, check in zip(spec.outputs, result.outputs, strict=True):
        has_top1 = check.score and check.score.task == "top-1"
        if cause := _accuracy_lost(check, max_drop) if has_top1 else _too_far(output, check, max_drop, True):
            return f"{cause}{_in_output(spec, output)}, on {result.images}"
    return None


def shortfall(
    spec: ModelSpec, precision: Precision, result: Verification, max_drop: float, trained: bool = True
) -> str | None:
    """How a file fails its check, if it does. This is the whole rule."""
    for output, check in zip(spec.outputs, result.outputs, strict=True):
        where = _in_output(spec, output)
        if precision == "float32":
            if (difference := check.distance.max_difference) > FLOAT32_TOLERANCE:
                return f"differs from the original by {difference:.1e}{where}, over {FLOAT32_TOLERANCE:.0e}"
        elif cause := _accuracy_lost(check, max_drop) or _too_far(output, check, max_drop, trained):
            return f"{cause}{where}, against the {result.against} on {result.images}"
    return None


def _in_output(spec: ModelSpec, output: Output) -> str:
    return f" in {printable(output.name)}" if spec.outputs[1:] else ""


def _too_far(output: Output, check: OutputCheck, max_drop: float, trained: bool) -> str | None:
    excess = metric_for(output).excess(check.distance, max_drop, trained)
    return excess and f"has {excess} by --max-drop {max_drop:g}"


def _accuracy_lost(check: OutputCheck, max_drop: float) -> str | None:
    score, beyond = check.score, f"more than --max-drop {max_drop:g} below, and beyond chance"
    if score and score.least_loss is not None and score.least_loss > max_drop:
        return f"scores {score.value:.1f}% for {score.original:.1f}%: {beyond}"
    if score and (worst := score.worst_class) and worst.least_loss > max_drop:
        return f"finds {worst.value:.0f}% of {printable(worst.name)} for {worst.original:.0f}%: {beyond}"
    return None


def require_skill(reference: Reference) -> None:
    """A file that is true to a model that only guesses is of no use."""
    for index, output in enumerate(reference.spec.outputs):
        if (found := guesses_and_classes(output, index, reference.checking, reference.expected)) is None:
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


def _outputs_of_file(draft: Draft, reference: Reference, where: str = "cpu") -> Iterator[Sequence[Array]]:
    samples = reference.checking
    with open_target(where) as target:
        rows = outputs(target, [draft.path], samples.inputs)
        for (row,) in track(rows, f"Checking {draft.path.name}", len(samples)):
            if not all(np.isfinite(values).all() for values in row):
                raise CheckFailedError(
                    f"{draft.path.name} gives NaN or infinity, so nothing was written. "
                    f"Its values may be too large for {draft.precision}: build it in another precision."
                )
            yield row


def _advice(draft: Draft, reference: Reference) -> str:
    calibration, checking = draft.recipe.calibration, reference.checking.origin
    if draft.precision == "float32":
        return (
            "Check the model for layers that are random or unstable at inference, or try the other --format."
        )
    if not calibration:
        return "Use the float32 file, or raise --max-drop."
    if calibration.stand_in:
        return "Calibrate on real samples with --calibration, or raise --max-drop."
    if not checking.stand_in and calibration.source != checking.source:
        return (
            f"The {calibration.kind} of {printable(calibration.source)} may be unlike those of "
            f"{printable(checking.source)}. Calibrate on some like these, or leave --calibration out."
        )
    if calibration.count < _FEW_TO_CALIBRATE:
        return f"Calibrate on more than {calibration}, or raise --max-drop."
    qat = "Try `edgeproof train --qat`, build" if reference.spec.image and reference.spec.labels else "Build"
    return f"{qat} --float16, or raise --max-drop."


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
    return ["Signal to noise falls most at:", *rows]
