"""Ways to damage a file's answers, and what each truly costs. No figure here comes from the Evaluator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, softmax

from benchmarks.damage.boxes import COORDINATES, PICTURE
from benchmarks.damage.subjects import Subject
from edgeproof.support.arrays import Array

Damage = Callable[[Subject, float], Array]  # from nothing at a strength of 0, to all of it at 1

_STRENGTHS = np.geomspace(1e-3, 1, 13)
_BISECTIONS = 7
_LEAST_SHARE = 0.03  # one of 300 samples is then hit, all but once in 10,000 folders
_NEVER = -30.0  # the logit of a probability of zero


def zeroed(subject: Subject, strength: float) -> Array:
    values = subject.int8[:, subject.rare]
    return _with_rare(
        subject, values + strength * _NEVER if subject.output.logits else values * (1 - strength)
    )


def clipped(subject: Subject, strength: float) -> Array:
    values = subject.int8[:, subject.rare]
    return _with_rare(subject, np.minimum(values, values.max() - strength * np.ptp(values)))


def coarsened(subject: Subject, strength: float) -> Array:
    values = subject.int8[:, subject.rare]
    step = strength * np.ptp(values)
    return _with_rare(subject, np.rint((values - values.min()) / step) * step + values.min())


def swapped(subject: Subject, strength: float) -> Array:
    order = np.arange(subject.int8.shape[1])
    other = (subject.rare + 1) % len(order)
    order[[subject.rare, other]] = other, subject.rare
    return _towards(subject, subject.int8[:, order], strength)


def peaks_clipped(subject: Subject, strength: float) -> Array:
    """Each part's, down to its median."""
    highest, usual = subject.int8.max((0, 2)), np.median(subject.int8, (0, 2))
    return np.minimum(subject.int8, (highest - strength * (highest - usual))[:, None])


def shifted(subject: Subject, strength: float) -> Array:
    return _towards(subject, np.roll(subject.int8, 1, axis=2), strength)


def miscalibrated(subject: Subject, strength: float) -> Array:
    return _towards(subject, subject.dimmed, 8 * strength)  # the file itself may not lose enough


def memorized(subject: Subject, strength: float) -> Array:
    return _towards(subject, subject.student, 4 * strength)


def boxes_jittered(subject: Subject, strength: float) -> Array:
    boxes = subject.int8[:, :COORDINATES]
    sizes = np.tile(boxes[:, 2:], (1, 2, 1))
    return _with_boxes(subject, boxes + strength * sizes * np.random.default_rng(0).normal(size=boxes.shape))


def boxes_coarsened(subject: Subject, strength: float) -> Array:
    step = strength * PICTURE
    return _with_boxes(subject, np.rint(subject.int8[:, :COORDINATES] / step) * step)


def sizes_clipped(subject: Subject, strength: float) -> Array:
    """As when the calibration photos lack large objects."""
    most = (1 - strength) * subject.int8[:, 2:COORDINATES].max()
    return _with_boxes(
        subject, np.minimum(subject.int8[:, :COORDINATES], [[np.inf], [np.inf], [most], [most]])
    )


def now_and_then(damage: Damage) -> Damage:
    """All of it on a share of the samples, or some of it on the least share that a folder can show."""

    def on_some(subject: Subject, strength: float) -> Array:
        share = max(strength, _LEAST_SHARE)
        is_hit = np.random.default_rng(0).random((len(subject.int8), 1, 1)) < share
        return np.where(is_hit, damage(subject, strength / share), subject.int8)

    return on_some


DAMAGES: dict[str, Damage] = {
    "zeroed": zeroed,
    "zeroed in some samples": now_and_then(zeroed),
    "clipped": clipped,
    "coarsened": coarsened,
    "swapped": swapped,
    "swapped in some samples": now_and_then(swapped),
    "peaks clipped": peaks_clipped,
    "shifted": shifted,
    "shifted in some samples": now_and_then(shifted),
    "wrong range": miscalibrated,
    "memorized": memorized,
}
BOX_DAMAGES: dict[str, Damage] = {
    "boxes jittered": boxes_jittered,
    "boxes jittered in some samples": now_and_then(boxes_jittered),
    "boxes coarsened": boxes_coarsened,
    "sizes clipped": sizes_clipped,
}


@dataclass(frozen=True)
class Loss:
    """On the whole population."""

    overall: float = 0.0  # points of top-1, F1, mean IoU or mAP
    in_worst_class: float = 0.0  # points
    share_of_rare: float = 0.0  # of the rare class's own figure
    relative_error: float = 0.0  # of the worst quantity
    confidence: float = 0.0  # points by which a class's scores move on average, where it is said

    @property
    def is_damage(self) -> bool:
        return self.overall >= 3 or self.share_of_rare >= 1 / 5 or self.relative_error >= 0.3

    @property
    def is_negligible(self) -> bool:
        """A tenth of that. An app may set any threshold, so scores that all sink to 0.51 are a loss too."""
        keeps_classes = self.in_worst_class < 2 and self.confidence < 5
        return self.overall < 0.3 and keeps_classes and self.relative_error < 0.03


def loss_of(subject: Subject, answers: Array) -> Loss:
    is_wide = subject.kind == "pixels and scores"
    error = 0.0
    if subject.output.kind == "values":
        rows = slice(COORDINATES if is_wide else None)
        squares = np.square(answers[:, rows] - subject.original[:, rows]).mean((0, 2))
        error = float(np.sqrt(squares / subject.original[:, rows].var(0).mean(1)).max())
        if not is_wide:
            return Loss(relative_error=error)
    if subject.has_boxes:
        figures = [
            (one.mean, one.values) for one in (subject.original_precision, subject.precision_of(answers))
        ]
    else:
        figures = [_figures(subject, one) for one in (subject.original, answers)]
    (before, classes_before), (after, classes_after) = figures
    lost, rare = classes_before - classes_after, subject.rare - COORDINATES * (is_wide or subject.has_boxes)
    return Loss(
        before - after,
        lost.max(),
        lost[rare] / classes_before[rare],
        error,
        _confidence_lost(subject, answers),
    )


def scaled_files(subject: Subject) -> Iterator[tuple[str, Array | None, Array | None]]:
    """For each damage: the answers with the most of it that is negligible, and with the least that is not."""
    # An int8 file may be within the limits and still not leave room for any damage under a tenth of them.
    sound = (
        subject if loss_of(subject, subject.int8).is_negligible else replace(subject, int8=subject.original)
    )
    for name, damage in (DAMAGES | BOX_DAMAGES if subject.has_boxes else DAMAGES).items():
        if "shifted" in name and subject.int8.shape[2] == 1:
            continue
        good, _ = _edge(sound, damage, lambda loss: not loss.is_negligible)
        _, bad = _edge(subject, damage, lambda loss: loss.is_damage)
        yield name, damage(sound, good) if good else None, damage(subject, bad) if bad else None


def _edge(subject: Subject, damage: Damage, holds: Callable[[Loss], bool]) -> tuple[float, float]:
    """The strengths on both sides of where that first holds. 0 stands for none."""
    low = 0.0
    for high in _STRENGTHS:
        if holds(loss_of(subject, damage(subject, high))):
            break
        low = high
    else:
        return low, 0.0
    for _ in range(_BISECTIONS if low else 0):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(loss_of(subject, damage(subject, middle))) else (middle, high)
    return low, high


def _confidence_lost(subject: Subject, answers: Array) -> float:
    if not subject.output.logits:
        before, after = subject.original[:, COORDINATES:], answers[:, COORDINATES:]
    else:
        squash = partial(softmax, axis=1) if subject.output.kind == "classes" else expit
        before, after = squash(subject.original), squash(answers)
    is_said = before > 0.5
    return float(
        100 * np.max((np.abs(before - after) * is_said).sum((0, 2)) / np.maximum(is_said.sum((0, 2)), 1))
    )


def _figures(subject: Subject, answers: Array) -> tuple[float, Array]:
    """The task's own, and that of each class."""
    assert subject.truth is not None
    if subject.output.kind == "classes":
        count = answers.shape[1]
        pairs = np.bincount(count * subject.truth.ravel() + answers.argmax(1).ravel(), minlength=count**2)
        confusion = pairs.reshape(count, count)
        hits, real, said = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
        if subject.output.is_vector:
            return 100 * hits.sum() / real.sum(), 100 * hits / real
        overlaps = 100 * hits / (real + said - hits)
        return overlaps.mean(), overlaps
    truth = subject.truth.reshape(answers.shape) > 0.5
    is_said = answers > (0 if subject.output.logits else 0.5)
    first = 0 if subject.output.logits else COORDINATES
    hits, real, said = (one[:, first:].sum((0, 2)) for one in (is_said & truth, truth, is_said))
    return 200 * hits.sum() / (real + said).sum(), 200 * hits / np.maximum(real + said, 1)


def _with_rare(subject: Subject, values: Array) -> Array:
    answers = subject.int8.copy()
    answers[:, subject.rare] = values
    return answers


def _with_boxes(subject: Subject, boxes: Array) -> Array:
    return np.concatenate([boxes, subject.int8[:, COORDINATES:]], 1, dtype=np.float32)


def _towards(subject: Subject, damaged: Array, strength: float) -> Array:
    return subject.int8 + np.float32(strength) * (damaged - subject.int8)
