"""The rule of the check: what each of the Evaluator's figures counts as, in points of --max-drop.

A file passes if its largest finding is within --max-drop. No finding depends on that option, so raising it
never refuses a file that passed.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from scipy.special import gammaincinv

from edgeproof.spec import box_drift
from edgeproof.spec.figures import ClassScore, Distance, OutputCheck, Score
from edgeproof.spec.losses import FALSE_ALARMS, LEAST_FIGURE
from edgeproof.spec.manifest import Precision, Verification
from edgeproof.spec.metrics import CLASS_ROOM, FLOAT32_TOLERANCE, IDS_LIMIT, kl_per_point
from edgeproof.spec.model import Output
from edgeproof.spec.relative_error import channel_room, error_limit
from edgeproof.spec.tasks import PART_FIGURES
from edgeproof.support.text import printable

ALL_POINTS = 100.0

_DAMAGE = 2.0  # points. A file that truly loses three may measure this few.
_RUINED = 20.0  # points, from which any figure tells the story as well as the worst one
_BLIND_ERROR = 0.5  # halfway to the relative error of the mean answer, which is 1
_SIZE_TOLERANCE = 0.1  # by which outputs may be larger or smaller on the whole, which KL does not see
_UNLIKE_ROOM = 5.0  # times the limits, as the relative error of an untrained file has
_IDS_ROOM = 3.0  # times its loss, that an estimate may be: an ArgMax hides how near an answer was to turning
# Percent of its own figure, by which rounding moves one class of a good file, and by which training does.
_ROUNDED_CLASS, _RETRAINED_CLASS = 3.0, 10.0
_RUINED_CLASS = 20.0  # percent of its figure. Labels prove a retrained file only if they rule this out.
# The KL of a point is that of noise, which only does harm. A student also mends some of its teacher's errors.
_HARMFUL_SHARE = 0.5
_ERROR_SHAPE = 0.3  # of the gamma distribution of one sample's KL or squared error: a few hold most of it


@dataclass(frozen=True, order=True)
class Finding:
    points: float  # the least --max-drop that allows it
    cause: str  # completes "the file ..."

    def __str__(self) -> str:
        return self.cause

    @property
    def is_slight(self) -> bool:
        """Only then may a message advise a higher --max-drop."""
        return self.points < _DAMAGE

    def exceeds(self, max_drop: float) -> bool:
        return min(self.points, ALL_POINTS) > max_drop


def shortfall(
    outputs: Sequence[Output],
    precision: Precision,
    result: Verification,
    max_drop: float,
    trained: bool = True,
) -> Finding | None:
    """How a file that was converted or rounded fails its check, if it does."""
    if precision == "float32":
        worst = max(result.outputs, key=lambda check: check.distance.max_difference)
        difference, where = worst.distance.max_difference, _in_output(worst, result)
        cause = f"differs from the original by {difference:.1e}{where}, over {FLOAT32_TOLERANCE:.0e}"
        return Finding(math.inf, cause) if difference > FLOAT32_TOLERANCE else None
    found = (worst_finding(*pair, trained) for pair in zip(outputs, result.outputs, strict=True))
    return _told(list(found), result, max_drop)


def retrained_shortfall(outputs: Sequence[Output], result: Verification, max_drop: float) -> Finding | None:
    """How a file that was pruned, clustered or distilled fails to show that it is good, if it does."""
    pairs = zip(outputs, result.outputs, strict=True)
    return _told([worst_retrained_finding(*pair, result.images.count) for pair in pairs], result, max_drop)


def worst_finding(output: Output, check: OutputCheck, trained: bool = True) -> Finding:
    """Random weights have no classes to keep, and their files get wide, coarse ranges."""
    if not trained:
        return max(_untrained_findings(output, check.distance))
    if output.kind == "boxes":
        return _worst_detection_finding(output, check)
    findings = [  # the plainest first
        *(_score_findings(output, check.score) if check.score else ()),
        *_distance_findings(output, check.distance),
        *_size(check.distance),
        *_sameness(check.distance),
        *(_estimate_findings(output, check.estimate) if check.estimate else ()),
    ]
    worst = max(findings)
    telling = (one for one in findings if one.points >= min(worst.points / 2, _RUINED))
    return replace(worst, cause=next(telling, worst).cause)


def worst_stand_in_finding(output: Output, check: OutputCheck) -> Finding:
    """On samples unlike those that a file was calibrated for, where only a gross error tells of damage.

    A trained model may well give them all one answer, as an untrained one does.
    """
    in_parts = (
        replace(one, points=one.points / _UNLIKE_ROOM) for one in _distance_findings(output, check.distance)
    )
    return max(*_untrained_findings(output, check.distance), *in_parts)


def worst_retrained_finding(output: Output, check: OutputCheck, samples: int) -> Finding:
    """Such a network answers otherwise and may be as right. So labels may prove it, where they are enough.

    Where they are not, its distance decides, at the most that it may truly be: fewer samples are no help.
    """
    by_distance = retrained_distance(output, check)
    doubt = distance_doubt(output, samples)
    unproven = Finding(by_distance.points * doubt, f"{by_distance} (or up to {doubt:.1f} times that)")
    if not (score := check.score):
        return unproven
    proof = Finding(min(unproven.points, most_points(score)), f"{_change(score)} and {unproven.cause}")
    return max(proof, *_score_findings(output, score, class_slack=_RETRAINED_CLASS))


def retrained_distance(output: Output, check: OutputCheck) -> Finding:
    """What a student loses, as far as its distance from the teacher tells. Chance is given no credit."""
    distance = check.distance.model_copy(update={"beyond_chance": None})
    findings = list(_distance_findings(output, distance))
    if distance.metric == "KL":
        findings = [replace(one, points=_HARMFUL_SHARE * one.points) for one in findings]
        findings += _sameness(distance)
    if check.estimate and (part := check.estimate.worst_class):
        points = _beyond_slack(_share(part.least_loss, part), _RETRAINED_CLASS)
        findings.append(Finding(points, _estimated(check.estimate, part)))
    if check.estimate and not output.is_vector:  # a mask's KL is mostly that of its background
        loss = check.estimate.original - check.estimate.value
        findings.append(Finding(_HARMFUL_SHARE * loss / _estimate_room(output), _estimated(check.estimate)))
    return max(findings)


def distance_doubt(output: Output, samples: int) -> float:
    """How many times its measured distance a file's true one may be, but for a chance of FALSE_ALARMS."""
    shape = _ERROR_SHAPE * samples
    of_squares = shape / float(gammaincinv(shape, FALSE_ALARMS))
    return of_squares if output.kind in ("classes", "boxes") else math.sqrt(of_squares)


def most_points(score: Score) -> float:
    """The least --max-drop within which the labels alone prove a file to be."""
    if score.most_loss is None or not (part := score.least_proven_class) or part.most_loss is None:
        return math.inf
    in_part = _share(part.most_loss, part) / _RUINED_CLASS if score.is_percentage else part.most_loss
    return max(score.most_loss, in_part)


def _worst_detection_finding(output: Output, check: OutputCheck) -> Finding:
    """The drift only estimates the loss, so labels that show a smaller one overrule it."""
    whole, *in_classes = _distance_findings(output, check.distance)
    if not (score := check.score):
        return max([whole, *in_classes])
    proven = min(whole.points, ALL_POINTS if score.most_loss is None else score.most_loss)
    by_labels = _score_findings(output, score, class_slack=_RETRAINED_CLASS)
    return max(replace(whole, points=proven), *in_classes, *by_labels)


def _distance_findings(output: Output, distance: Distance) -> Iterator[Finding]:
    if distance.metric == "box drift":
        cause = f"loses an estimated {distance.value:.1f} points of mAP (its box drift)"
        yield Finding(distance.value, cause)
        if part := distance.worst_class:
            cause = (
                f"loses an estimated {part.value:.0f} points of AP (its box drift) in {printable(part.name)}"
            )
            yield Finding(part.value / box_drift.CLASS_ROOM, cause)
    elif distance.metric == "KL":
        kl = distance.value if distance.beyond_chance is None else distance.beyond_chance
        yield Finding(kl / kl_per_point(output.classes), f"has a KL divergence of {distance.value:.3g}")
        if part := distance.worst_class:
            points = part.value / kl_per_point(output.classes) / CLASS_ROOM
            yield Finding(points, f"has a KL divergence of {part.value:.3g} within {printable(part.name)}")
    elif distance.metric == "disagreement":
        yield Finding(distance.value / IDS_LIMIT, f"changes {distance.value:.1%} of the answers")
    else:
        whole = (distance.relative_error or 0.0) if distance.part else distance.value
        yield Finding(whole / error_limit(output), f"has a relative error of {whole:.1%}")
        if distance.part:
            cause = f"has a relative error of {distance.value:.1%} in {printable(distance.part)}"
            yield Finding(distance.value / error_limit(output) / channel_room(output), cause)


def _size(distance: Distance) -> Iterator[Finding]:
    if (off := abs(distance.size_ratio - 1)) > _SIZE_TOLERANCE:
        yield Finding(off / _SIZE_TOLERANCE, f"has outputs {distance.size_ratio:.2f} times as large")


def _sameness(distance: Distance) -> Iterator[Finding]:
    """A KL misses one answer to samples that look alike."""
    if distance.metric == "KL" and (error := distance.relative_error or 0.0) > _BLIND_ERROR:
        yield Finding(error / _BLIND_ERROR, f"has an error of {error:.0%} of its variation between samples")


def _untrained_findings(output: Output, distance: Distance) -> Iterator[Finding]:
    yield from _size(distance)
    whole = next(_distance_findings(output, distance))
    room = 1.0 if distance.metric == "KL" else _BLIND_ERROR / error_limit(output)
    yield replace(whole, points=whole.points / room)


def _estimate_findings(output: Output, estimate: Score) -> Iterator[Finding]:
    room = _estimate_room(output)
    yield Finding((estimate.least_loss or 0.0) / room, _estimated(estimate))
    if part := estimate.worst_class:
        slack = _ROUNDED_CLASS * room
        yield Finding(_beyond_slack(_share(part.least_loss, part), slack), _estimated(estimate, part))


def _estimate_room(output: Output) -> float:
    return _IDS_ROOM if output.ids else 1.0


def _score_findings(output: Output, score: Score, class_slack: float = 0.0) -> Iterator[Finding]:
    """What the truth shows to be lost, beyond chance."""
    if part := score.worst_class:
        slack = class_slack * part.original / 100 if score.is_percentage else channel_room(output) ** 2 - 1
        yield Finding(_beyond_slack(part.least_loss, slack), _change(score, part))
    yield Finding(score.least_loss or 0.0, _change(score))


def _share(loss: float, part: ClassScore) -> float:
    """In percent of the part's own figure."""
    return 100 * loss / max(part.original, LEAST_FIGURE)


def _beyond_slack(loss: float, slack: float) -> float:
    """One point allows `slack` more than itself, and each further point one more."""
    return max(loss / (1 + slack), loss - slack)


def _change(score: Score, part: ClassScore | None = None) -> str:
    figures, shown = part or score, "{:.1f}%" if score.is_percentage else "{:.4g}"
    name = f"{PART_FIGURES[score.task]} in {printable(part.name)}" if part else score.task
    return f"changes its {name} from {shown.format(figures.original)} to {shown.format(figures.value)}"


def _estimated(estimate: Score, part: ClassScore | None = None) -> str:
    return f"{_change(estimate, part)}, with the original's probabilities as the ground truth"


def _told(findings: Sequence[Finding], result: Verification, max_drop: float) -> Finding | None:
    """The worst one in full, if it is too much."""
    worst, check = max(zip(findings, result.outputs, strict=True), key=lambda pair: pair[0])
    if not worst.exceeds(max_drop):
        return None
    points = math.ceil(10 * min(worst.points, ALL_POINTS)) / 10  # so that it never seems to equal its limit
    return Finding(
        points,
        f"{worst}{_in_output(check, result)}, against the {result.against} on {result.images}. "
        f"That counts as {points:g} points, over --max-drop {max_drop:g}",
    )


def _in_output(check: OutputCheck, result: Verification) -> str:
    return f", in the output {printable(check.name)}" if result.outputs[1:] else ""
