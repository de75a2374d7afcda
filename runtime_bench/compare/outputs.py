"""How far the new file's outputs are from the old one's, on the same samples."""

import math
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import chain

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.samples import Sample
from edgeproof.data.stand_ins import HELD_OUT_PHOTOS, stand_in_samples
from edgeproof.runtime_bench.compare.comparison import CheckResult, OutputsChange
from edgeproof.runtime_bench.compare.pairing import (
    BoxPair,
    BrokenFileError,
    FilePair,
    IncomparableError,
    OutputPair,
)
from edgeproof.runtime_bench.compare.provenance import allowed_points, have_same_weights
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.targets.base import NoOutputsError, TargetLostError
from edgeproof.spec.check import worst_finding, worst_stand_in_finding
from edgeproof.spec.evaluator import Evaluator
from edgeproof.spec.figures import OutputCheck
from edgeproof.spec.manifest import Origin
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import track

_STAND_INS = 32  # a phone starts a program for each
_MOST_SAMPLES = 1000  # a mean distance has long settled by then
# Noise may move an output by less than its int8 steps, which are made for real samples. Then only an error
# of this share of the largest value tells of damage: it is a dozen steps or more.
_BEYOND_INT8_STEPS = 0.1
_ENOUGH_DETECTIONS = 20  # confident ones. A file that is ruined may well agree on fewer.


def compare_outputs(
    target: Target, old: Model, new: Model, data: Dataset | None, max_drop: float
) -> tuple[OutputsChange, list[CheckResult]]:
    """Only files that were built from the same weights can fail here: a retrained model may differ."""
    same_weights = have_same_weights(old.artifact, new.artifact)
    if old.artifact.sha256 == new.artifact.sha256:
        return OutputsChange(identical=True, same_weights=same_weights), []
    try:
        pair = FilePair.of(old, new)
        samples = _Samples(data.sample(_MOST_SAMPLES, seed=0) if data else None)
        remarks = list(pair.remarks)
        checks, origin = _measure_somewhere(target, pair, samples, remarks)
    except TargetLostError:
        raise
    except BrokenFileError as error:
        finding = CheckResult(check="outputs", message=f"the new file {error}", fails=same_weights)
        return OutputsChange(same_weights=same_weights), [finding]
    except (IncomparableError, EdgeproofError) as error:  # the other checks stand without this one
        remark = f"not compared: {str(error).rstrip('.')}"
        return OutputsChange(same_weights=same_weights, remarks=(remark,)), []
    measured = _telling(pair, checks, remarks)
    change = OutputsChange(
        same_weights=same_weights,
        samples=origin,
        distances=tuple(check for _, check in measured),
        remarks=tuple(remarks),
    )
    if not (same_weights and pair.takes_same_tensors):
        return change, []
    points = allowed_points(old.artifact if old.artifact.card else new.artifact) + max_drop
    if origin.stand_in and origin.kind == "arrays" and _has_int8(old, new):
        measured = [
            (one, check) for one, check in measured if check.distance.max_difference > _BEYOND_INT8_STEPS
        ]
    # A detector's raw outputs are only here for want of boxes. int8 is not made for mere background.
    is_background = any(isinstance(one, OutputPair) and pair.holds_boxes(one) for one, _ in measured)
    is_rough = origin.stand_in or is_background
    findings = (_excess(one.output, check, points, origin, is_rough) for one, check in measured)
    return change, list(chain.from_iterable(findings))


def _telling(
    pair: FilePair, checks: Sequence[OutputCheck], remarks: list[str]
) -> list[tuple[BoxPair | OutputPair, OutputCheck]]:
    """A detector's boxes speak for the outputs behind them, if there are enough."""
    measured = list(zip(pair.measured, checks, strict=True))
    if not pair.boxes:
        return measured
    if (count := checks[0].distance.detections or 0) < _ENOUGH_DETECTIONS:
        remarks.append(f"the old file has {count} confident detections there, so the raw outputs count too")
        return measured
    return [(one, check) for one, check in measured if isinstance(one, BoxPair) or not pair.holds_boxes(one)]


def _has_int8(*models: Model) -> bool:
    return any(model.artifact.card and model.artifact.card.precision == "int8" for model in models)


def _excess(
    output: Output, check: OutputCheck, points: float, origin: Origin, is_rough: bool
) -> Iterator[CheckResult]:
    """Each file may be `points` from the original, and their errors are independent.

    So their KLs or drifts add up, and the squares of their relative errors do. Where the measure `is_rough`,
    only a gross error counts.
    """
    room = 2 if output.kind in ("classes", "boxes") else math.sqrt(2)
    finding = (worst_stand_in_finding if is_rough else worst_finding)(output, check)
    if finding.exceeds(room * points):
        fix = " (--data would judge them on real samples)" if origin.stand_in else ""
        subject = "the new file" if output.kind == "boxes" else output.title
        yield CheckResult(check="outputs", message=f"from the same weights, {subject} {finding.cause}{fix}")


@dataclass(frozen=True)
class _Samples:
    data: Dataset | None

    def read_for(self, spec: ModelSpec) -> tuple[Iterable[Sample], Origin]:
        if self.data:
            return (sample for sample, _ in self.data.examples(spec, with_truths=False)), self.data.origin()
        made_up = stand_in_samples(spec, HELD_OUT_PHOTOS, _STAND_INS, seed=0)
        return made_up.inputs, made_up.origin


def _measure_somewhere(
    target: Target, pair: FilePair, samples: _Samples, remarks: list[str]
) -> tuple[tuple[OutputCheck, ...], Origin]:
    if target.simulated and not samples.data:  # they would take minutes, where the count takes seconds
        remarks.append(f"this machine's CPU ran them; {target.name} runs those of --data")
    else:
        try:
            return _measure(target, pair, samples)
        except NoOutputsError:
            remarks.append(f"{target.name} gives no outputs for these files, so this machine's CPU ran them")
    with open_target("cpu") as cpu:
        return _measure(cpu, pair, samples)


def _measure(target: Target, pair: FilePair, samples: _Samples) -> tuple[tuple[OutputCheck, ...], Origin]:
    for_new, origin = samples.read_for(pair.new.spec)
    for_old, _ = samples.read_for(pair.new.spec if pair.takes_same_tensors else pair.old.spec)
    olds = target.outputs([pair.old], map(pair.in_old_order, for_old))
    news = target.outputs([pair.new], for_new)
    evaluator = Evaluator([one.output for one in pair.measured])
    for (old,), (new,) in track(zip(olds, news, strict=True), f"Comparing {pair.new.name}", origin.count):
        _require_numbers(pair, old, new)
        before, after = zip(*(one.values_in(old, new) for one in pair.measured), strict=True)
        evaluator.add(after, before)
    return evaluator.result(), origin


def _require_numbers(pair: FilePair, old: Outputs, new: Outputs) -> None:
    old_places, new_places = (pair.boxes.old.places, pair.boxes.new.places) if pair.boxes else ([], [])
    if not _are_finite(pair.old, old, {*old_places, *(one.old_place for one in pair.outputs)}):
        raise IncomparableError("the old file gives NaN or infinity")
    if not _are_finite(pair.new, new, {*new_places, *(one.new_place for one in pair.outputs)}):
        raise BrokenFileError("gives NaN or infinity")


def _are_finite(model: Model, values: Outputs, places: Set[int]) -> bool:
    for place in places:
        if values[place].size != (output := model.spec.outputs[place]).size:
            raise IncomparableError(f"the shape of {output.title} changes from sample to sample")
    return all(np.isfinite(values[place]).all() for place in places)
