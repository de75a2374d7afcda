"""The original as a teacher: its answers to varied views of the samples, and a student's training on them."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress, count
from typing import Any

import numpy as np
import tensorflow as tf

from edgeproof.data.samples import Sample, Samples
from edgeproof.export.shrink.student import Hint, Student, centres, resampled
from edgeproof.export.training.augmentation import Augmentation, Draw, resized, rolled
from edgeproof.export.training.distillation import Distillation
from edgeproof.export.training.loop import Batch, Loop, Schedule, in_background
from edgeproof.export.training.trainables import GraphTrainable
from edgeproof.graph.graph import Graph, Op
from edgeproof.graph.layers import filters_of
from edgeproof.graph.runner import Runner
from edgeproof.models.cost import macs
from edgeproof.spec.model import ImageInput, Input, ModelSpec
from edgeproof.spec.predictions import decisions
from edgeproof.spec.tasks import UNLABELLED
from edgeproof.support.arrays import Array

_SOME = 32  # views, which show how the teacher's answers and a layer's inputs vary
_MOST_BYTES = 10**9  # of answers that are kept
_MIXUP = 1 / 3  # of the views. It leads between the samples, where few of them leave the student unsure.
_CROPS = Augmentation(reach=0.0625, zoom=(-0.4, 0.1), stretch=0.1)
_SHIFTS, _SMALLEST_TO_ZOOM = Augmentation(reach=0.125), 64  # pixels. A smaller picture would blur.
_MIRROR_AGREEMENT = 0.8
_SCARCE = 200  # weights for each sample, from which a student could learn the samples by heart

BATCH = 8  # of a large net, whose activations then stay in a CPU's cache
_LARGEST_BATCH, _VALUES_A_BATCH = 32, 4 * 10**6  # a small net's steps would be mostly overhead
_RATE = 0.004  # of each filter's RMS, at the peak. It grows with the root of the batch.
_USUAL_FAN_IN = 128  # channels. Adam's steps add up along a filter, so a deeper one takes smaller steps.
_WARM_UP = 30  # steps
_TEACHERS_MACS = 2.0  # times the student's, for each view that it learns: about a quarter of the time
_DIVERGED = 3.0  # times the loss at the start
_SMOOTHING = 0.05  # the weight of a step's loss in the running mean


class Teacher:
    """A view follows from the seed and its number, so only the answers are kept. Threads may share it."""

    def __init__(self, original: Student, samples: Samples, seed: int) -> None:
        self.original, self._seed = original, seed
        order = np.random.default_rng(seed).permutation(len(samples)).tolist()
        self._samples = [samples.inputs[index] for index in order]
        truths = [samples.truths[index][0] if samples.truths else None for index in order]
        self._classes = [one.item() if is_class(one) and one is not None else UNLABELLED for one in truths]
        self._most_kept = max(1, _MOST_BYTES // (4 * sum(y.size for y in original.taught.outputs)))
        self.views = _SOME  # that students have been shown
        self.__setstate__({})
        self._mirrors = self._mirror_keeps_answers()

    def __getstate__(self) -> dict[str, Any]:
        return {name: one for name, one in vars(self).items() if name not in ("_lock", "_runner", "_answer")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock, self._runner = threading.Lock(), Runner(self.original.taught)
        self._answer = lru_cache(self._most_kept)(self._answer_anew)

    def __len__(self) -> int:
        return len(self._samples)

    def batch(self, student: Student, numbers: Sequence[int] = range(_SOME)) -> Batch:
        views, classes = zip(*(self._view(number, student.spec) for number in numbers), strict=True)
        ends, outputs = _stacked(list(map(self._answer, numbers))), len(student.spec.outputs)
        hints = (self._as_taught(ends[outputs + hint.number], student, hint) for hint in student.hints)
        return Batch(_stacked(views), [*ends[:outputs], *hints], np.array(classes))

    def topped_up(self, new: range, size: int, random: np.random.Generator) -> list[int]:
        """A batch of the numbers of views: the new ones, and earlier ones whose answers are still kept."""
        earlier = random.integers(max(0, new.start - self._most_kept), new.start, size - len(new))
        return [*new, *earlier.tolist()]

    def distillation(self, student: Student) -> Distillation:
        weights = sum(op.weights.size for op in student.graph.ops if op.has_weights)
        scarcity = min(1.0, weights / len(self) / _SCARCE)
        return Distillation.of(student.spec.outputs, self.batch(student).targets, scarcity)

    def plain(self, spec: ModelSpec, count: int) -> list[Array]:
        """So many samples as they are, and views where there are too few. There is a batch for each input."""
        whole = [list(map(_sized, spec.inputs, sample)) for sample in self._samples[:count]]
        return _stacked([*whole, *(self._view(number, spec)[0] for number in range(count - len(whole)))])

    def _answer_anew(self, number: int) -> list[Array]:
        view, _ = self._view(number, self.original.spec)
        with self._lock:
            return self._runner.on_sample(view)

    def _as_taught(self, values: Array, student: Student, hint: Hint) -> Array:
        """The original's hint, in the channels and on the grid that the student has."""
        values, original = values[..., hint.channels], self.original
        if student.spec.inputs == original.spec.inputs or not (theirs := original.hints[hint.number]).is_map:
            return values
        return resampled(values, centres(original.graph, theirs.tensor), centres(student.graph, hint.tensor))

    def _view(self, number: int, spec: ModelSpec) -> tuple[list[Array], int]:
        """With its class, if it has one."""
        random, index = np.random.default_rng([self._seed, number]), number % len(self)
        view = self._varied(self._samples[index], spec, random)
        if random.random() > _MIXUP:
            return view, self._classes[index]
        other, share = self._varied(self._samples[random.integers(len(self))], spec, random), random.random()
        return [a + (b - a) * (share / 2) for a, b in zip(view, other, strict=True)], UNLABELLED

    def _varied(self, sample: Sample, spec: ModelSpec, random: np.random.Generator) -> list[Array]:
        draw = Draw.of(random)
        return [self._augmented(end, values, draw) for end, values in zip(spec.inputs, sample, strict=True)]

    def _augmented(self, end: Input, values: Array, draw: Draw) -> Array:
        if not isinstance(end, ImageInput):
            return rolled(_sized(end, values), draw)
        augmentation = _CROPS if min(values.shape[-3:-1]) >= _SMALLEST_TO_ZOOM else _SHIFTS
        return replace(augmentation, mirror=self._mirrors).picture(values, end.preprocess, draw)[None]

    def _mirror_keeps_answers(self) -> bool:
        """Any view teaches the truth, since the original answers it. But mirrored text is a waste."""
        spec = self.original.spec
        if not spec.image:
            return False
        if not ((output := spec.outputs[0]).kind == "classes" and output.is_vector):
            return True
        [images] = self.plain(spec, min(len(self), _SOME))
        plain, mirrored = (decisions(output, self._runner(x)[0]) for x in (images, images[:, :, ::-1]))
        return bool(np.mean(plain == mirrored) >= _MIRROR_AGREEMENT)


def is_class(truth: Array | None) -> bool:
    return truth is not None and truth.size == 1 and truth.dtype.kind == "i"


def _stacked(rows: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def _sized(end: Input, values: Array) -> Array:
    """As the input takes it."""
    values = resized(values, end.preprocess) if isinstance(end, ImageInput) else values
    return np.asarray(values, np.float32).reshape(end.shape)


@dataclass(frozen=True)
class DistilSettings:
    views: int  # at most
    seed: int
    seconds: float = math.inf  # which may allow fewer
    rate: float = 1.0  # times the usual learning rate
    frozen: float = 0.0  # the share of the weights, at the front, that stay as they are


def distil(
    student: Student,
    teacher: Teacher,
    settings: DistilSettings,
    watch: Callable[[float, Callable[[], Student]], None] = lambda *_: None,
) -> Student:
    """`watch` gets the share that is done after each step, and a way to the student as it then is."""
    deadline, first_view = time.monotonic() + settings.seconds, teacher.views
    size, sample, distillation = (
        _batch_size(student.graph),
        teacher.batch(student),
        teacher.distillation(student),
    )
    trainable = GraphTrainable(student.taught, _layer_rates(student.graph, settings.frozen), sample.inputs)
    new_views = size * min(1, _TEACHERS_MACS * macs(student.graph) / macs(teacher.original.graph))  # a step

    def views_before(step: int) -> int:
        return first_view + int(step * new_views)

    def batch_at(step: int) -> Batch:
        new, random = (
            range(views_before(step), views_before(step + 1)),
            np.random.default_rng([settings.seed, step]),
        )
        return teacher.batch(student, teacher.topped_up(new, size, random))

    def loss(batch: Batch, outputs: list[Any]) -> Any:
        return distillation.loss(batch.targets, outputs, batch.classes)

    def so_far() -> Student:
        return replace(student, graph=replace(trainable.graph(), outputs=student.graph.outputs))

    schedule = Schedule(
        math.ceil(settings.views / size), settings.rate * _RATE * math.sqrt(size / BATCH), _WARM_UP
    )
    loop, first_loss = Loop(trainable, loss, schedule), float(loss(sample, trainable.first_outputs))
    while True:
        mean_loss = first_loss
        for value in loop.run_until(deadline, in_background(batch_at, count())):
            mean_loss += _SMOOTHING * (value - mean_loss)
            if not mean_loss <= _DIVERGED * first_loss:  # which is also true of a NaN
                break
            watch(loop.step / loop.schedule.steps, so_far)
        else:
            teacher.views = max(teacher.views, views_before(loop.step))
            return so_far()
        trainable.keep(0.0)
        too_high = max(map(loop.schedule.rate, range(loop.step)))
        schedule = Schedule(schedule.steps - loop.step, too_high / _DIVERGED, _WARM_UP)
        loop.restart(schedule)


def _layer_rates(graph: Graph, frozen: float) -> dict[Op, float]:
    layers = [op for op in graph.ops if op.has_weights]
    so_far = np.cumsum([op.weights.size for op in layers])
    trained = compress(layers, so_far >= frozen * so_far[-1])
    return {op: min(2.0, math.sqrt(_USUAL_FAN_IN / filters_of(op).shape[2])) for op in trained}


def _batch_size(graph: Graph) -> int:
    if tf.config.list_physical_devices("GPU"):
        return _LARGEST_BATCH
    return int(np.clip(_VALUES_A_BATCH // sum(y.size for y in graph.producers), BATCH, _LARGEST_BATCH))
