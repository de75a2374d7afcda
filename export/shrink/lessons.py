"""What a student trains on: varied views of the samples, with the original's answer to each."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from edgeproof.data.samples import Sample, Samples
from edgeproof.export.shrink.hints import Hint, centres, resampled
from edgeproof.export.shrink.student import Student
from edgeproof.export.training.distillation import Distillation
from edgeproof.graph.runner import Runner
from edgeproof.spec.model import ImageInput, Input, ModelSpec
from edgeproof.spec.predictions import decisions
from edgeproof.spec.tasks import UNLABELLED
from edgeproof.support.arrays import Array

_FIRST_VIEWS = 128
_MOST_BYTES = 10**9  # of answers. Beyond it, the oldest are forgotten.
_BLENDED = 1 / 3  # of the views. Mixup leads between the samples, where few of them leave the student unsure.
_ZOOM = (-0.4, 0.1)  # the log of a view's side over the picture's
_STRETCH = 0.1  # the log of its aspect ratio, either way
_MARGIN = 0.125  # of a side, by which a view may reach over the edge
_SMALLEST_TO_ZOOM = 64  # pixels. A smaller picture would blur.
_MIRROR_AGREEMENT = 0.8
_SCARCE = 200  # weights for each sample, from which a student could learn the samples by heart


@dataclass(frozen=True)
class Batch:
    inputs: list[Array]
    expected: list[Array]
    classes: Array


class Lessons:
    """A view follows from the seed and its number, so only the answers are kept. Threads may share it."""

    def __init__(self, teacher: Student, samples: Samples, seed: int) -> None:
        self.teacher, self._seed = teacher, seed
        order = np.random.default_rng(seed).permutation(len(samples)).tolist()
        self._samples = [samples.inputs[index] for index in order]
        truths = [samples.truths[index][0] if samples.truths else None for index in order]
        self._classes = [one.item() if is_class(one) and one is not None else UNLABELLED for one in truths]
        answer_bytes = 4 * sum(y.size for y in teacher.taught.outputs)
        self._answers: deque[tuple[int, list[Array]]] = deque(maxlen=_MOST_BYTES // answer_bytes)
        self.views = 0  # that the original has answered
        self.__setstate__({})
        self._mirrors = self._mirror_keeps_answers()
        self.add_views(_FIRST_VIEWS)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_runner")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock, self._runner = threading.Lock(), Runner(self.teacher.taught)

    def __len__(self) -> int:
        return len(self._samples)

    def add_views(self, count: int) -> None:
        with self._lock:
            for number in range(self.views, self.views + count):
                view, _ = self._view(number, self.teacher.spec)
                self._answers.append((number, self._runner.on_sample(view)))
            self.views += count

    def batch(self, student: Student, size: int, random: np.random.Generator) -> Batch:
        chosen = random.integers(len(self._answers), size=size)
        numbers, answers = zip(*(self._answers[place] for place in chosen), strict=True)
        views, classes = zip(*(self._view(number, student.spec) for number in numbers), strict=True)
        ends, count = _stacked(answers), len(student.spec.outputs)
        hints = (self._as_taught(ends[count + hint.number], student, hint) for hint in student.hints)
        return Batch(_stacked(views), [*ends[:count], *hints], np.array(classes))

    def distillation(self, student: Student, random: np.random.Generator) -> Distillation:
        weights = sum(op.weights.size for op in student.graph.ops if op.has_weights)
        expected = self.batch(student, _FIRST_VIEWS // 4, random).expected
        return Distillation.of(student.spec.outputs, expected, min(1.0, weights / len(self) / _SCARCE))

    def plain(self, spec: ModelSpec, count: int) -> list[Array]:
        """So many samples as they are, and views where there are too few. There is a batch for each input."""
        whole = [list(map(_sized, spec.inputs, sample)) for sample in self._samples[:count]]
        return _stacked([*whole, *(self._view(number, spec)[0] for number in range(count - len(whole)))])

    def _as_taught(self, values: Array, student: Student, hint: Hint) -> Array:
        """The original's hint, in the channels and on the grid that the student has."""
        values, teacher = values[..., hint.channels], self.teacher
        if student.spec.inputs == teacher.spec.inputs or not (theirs := teacher.hints[hint.number]).is_map:
            return values
        return resampled(values, centres(teacher.graph, theirs.tensor), centres(student.graph, hint.tensor))

    def _view(self, number: int, spec: ModelSpec) -> tuple[list[Array], int]:
        """With its class, if it has one."""
        random, index = np.random.default_rng([self._seed, number]), number % len(self)
        view = self._varied(self._samples[index], spec, random)
        if random.random() > _BLENDED:
            return view, self._classes[index]
        other, share = self._varied(self._samples[random.integers(len(self))], spec, random), random.random()
        return [a + (b - a) * (share / 2) for a, b in zip(view, other, strict=True)], UNLABELLED

    def _varied(self, sample: Sample, spec: ModelSpec, random: np.random.Generator) -> list[Array]:
        """All the inputs of a sample move alike."""
        chances, mirrored = random.random(4), self._mirrors and random.random() < 0.5
        return [
            _sized(end, _part_of(values, chances)[:, :: -1 if mirrored else 1])
            if isinstance(end, ImageInput)
            else _rolled(_sized(end, values), chances[0])
            for end, values in zip(spec.inputs, sample, strict=True)
        ]

    def _mirror_keeps_answers(self) -> bool:
        """Any view teaches the truth, since the original answers it. But mirrored text is a waste."""
        spec = self.teacher.spec
        if not spec.image:
            return False
        if not ((output := spec.outputs[0]).kind == "classes" and output.is_vector):
            return True
        [images] = self.plain(spec, min(len(self), _FIRST_VIEWS // 4))
        plain, mirrored = (decisions(output, self._runner(x)[0]) for x in (images, images[:, :, ::-1]))
        return bool(np.mean(plain == mirrored) >= _MIRROR_AGREEMENT)


def is_class(truth: Array | None) -> bool:
    return truth is not None and truth.size == 1 and truth.dtype.kind == "i"


def _stacked(rows: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def _sized(end: Input, values: Array) -> Array:
    """As the input takes it. A picture is stretched by the filter that the app will use."""
    if isinstance(end, ImageInput) and values.shape[-3:] != end.preprocess.shape:
        picture = Image.fromarray(values.reshape(values.shape[-3:]).squeeze())
        values = end.preprocess.model_copy(update={"fit": "stretch"}).apply(picture)
    return values.astype(np.float32).reshape(end.shape)


def _part_of(pixels: Array, chances: Array) -> Array:
    """A box of about its size, with the picture reflected at its edges."""
    pixels = pixels.reshape(pixels.shape[-3:])
    zoom, stretch, *place = chances
    sides = size = np.array(pixels.shape[:2])
    margins = (_MARGIN * sides).astype(int)
    if sides.min() >= _SMALLEST_TO_ZOOM:
        logs = np.interp(zoom, (0, 1), _ZOOM) + _STRETCH * (stretch - 0.5) * np.array([1, -1])
        size = np.rint(sides * np.exp(logs)).astype(int)
        margins = np.maximum(0, (size - sides + 1) // 2 + margins // 2)
    top, left = (place * (sides + 2 * margins - size + 1)).astype(int)
    framed = np.pad(pixels, [(margin, margin) for margin in (*margins, 0)], "reflect")
    return framed[top : top + size[0], left : left + size[1]]


def _rolled(values: Array, chance: float) -> Array:
    """A signal or a spectrogram a little earlier or later. A plain vector has no such axis."""
    if values.ndim < 3:
        return values
    axis = 1 + int(np.argmax(values.shape[1:-1]))
    return np.roll(values, round((2 * chance - 1) * _MARGIN * values.shape[axis]), axis)
