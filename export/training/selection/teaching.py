"""Training for as long as the clock allows: on the labels, or on a teacher's answers to bolder views."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from edgeproof.export.training.augmentation import Augmentation, resized
from edgeproof.export.training.classification import (
    AUGMENTATION,
    Examples,
    Hyperparameters,
    cross_entropy,
    require_finite,
)
from edgeproof.export.training.distillation import Distillation
from edgeproof.export.training.fine_tuning import KEPT, for_fine_tuning
from edgeproof.export.training.loop import CHECKPOINT_SECONDS, Batch, Loop, Schedule, in_background
from edgeproof.graph.graph import Graph
from edgeproof.graph.runner import Runner
from edgeproof.spec.model import Output
from edgeproof.spec.preprocess import Preprocess
from edgeproof.spec.tasks import UNLABELLED
from edgeproof.support.arrays import Array
from edgeproof.support.progress import note, share_done

# A teacher answers what a view shows, so a crop may lose the object, and two photos may be mixed.
_BOLD = replace(AUGMENTATION, zoom=(-0.5, 0.15))
_MIXUP = 0.5  # of the views
_WARM_UP = 30  # steps


class Teacher(NamedTuple):
    graph: Graph  # from raw pixels to probabilities
    preprocess: Preprocess


class Batches:
    """Of labelled views. Each follows from the seed and its step."""

    title, kept, share_of_time = "Fine-tuning", KEPT, 1.0

    def __init__(self, examples: Examples, preprocess: Preprocess, settings: Hyperparameters) -> None:
        """`preprocess` is that of the network that learns. `examples` may have more pixels."""
        self._examples, self.preprocess, self.settings = examples, preprocess, settings
        self.an_epoch = replace(settings, epochs=1).steps(len(examples))
        self._order = lru_cache(2)(lambda epoch: examples.epoch_order(self._random(epoch)))

    def some_images(self) -> Array:
        images = self._examples.some_images().astype(np.uint8)
        return np.array([resized(image, self.preprocess) for image in images])

    def at(self, step: int) -> Batch:
        views, classes, _ = self._views(step, AUGMENTATION, self.preprocess)
        return Batch([views], [], classes)

    def loss(self, batch: Batch, outputs: list[Any]) -> Any:
        return cross_entropy(batch, outputs)

    def _views(
        self, step: int, augmentation: Augmentation, preprocess: Preprocess
    ) -> tuple[Array, Array, np.random.Generator]:
        """With their classes, and the step's own source of chance."""
        (epoch, turn), size = divmod(step, self.an_epoch), self.settings.batch
        chosen, random = self._order(epoch)[turn * size :][:size], self._random(epoch, step)
        augmentation = replace(augmentation, mirror=bool(self.settings.mirror))
        batch = replace(self._examples, preprocess=preprocess).augmented(chosen, augmentation, random)
        return batch.inputs[0], batch.classes, random

    def _random(self, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, *numbers])


class TeachersBatches(Batches):
    """Smoothed labels would erase which classes look alike, and a student learns from that (Müller, 2019)."""

    title, share_of_time = "Fine-tuning a teacher", 0.25

    def loss(self, batch: Batch, outputs: list[Any]) -> Any:
        return cross_entropy(batch, outputs, smoothing=0.0)


class StudentsBatches(Batches):
    """With a teacher's answer to each view."""

    title, kept = "Distilling", 1.0  # the teacher keeps it general, so it needs no step back

    def __init__(
        self, examples: Examples, preprocess: Preprocess, settings: Hyperparameters, teacher: Teacher
    ) -> None:
        super().__init__(examples, preprocess, settings)
        self._teacher, self._threads = teacher, threading.local()
        output = Output(name="probabilities", shape=teacher.graph.outputs[0].shape, kind="classes")
        self._distillation = Distillation([output], variances=[], scarcity=1.0)

    def at(self, step: int) -> Batch:
        views, classes, random = self._views(step, _BOLD, self._examples.preprocess)
        is_mixed = random.random(len(views)) < _MIXUP
        shares = (is_mixed * random.random(len(views)) / 2).astype(np.float32)
        views = np.rint(views + shares[:, None, None, None] * (np.roll(views, 1, 0) - views)).astype(np.uint8)
        inputs = np.array([resized(view, self.preprocess) for view in views])
        return Batch([inputs], [self._answers(views)], np.where(is_mixed, UNLABELLED, classes))

    def loss(self, batch: Batch, outputs: list[Any]) -> Any:
        return self._distillation.loss(batch.targets, outputs, batch.classes)

    def _answers(self, views: Array) -> Array:
        if not hasattr(self._threads, "runner"):  # a Runner serves one thread
            self._threads.runner = Runner(self._teacher.graph)
        [answers] = self._threads.runner([resized(view, self._teacher.preprocess) for view in views])
        return np.asarray(answers[:, 0])


def fit_within(
    seconds: float, model: keras.Model, batches: Batches, checkpoint: Path, on_saving: Callable[[], None]
) -> float:
    """It gives the number of epochs that it made. A resumed run gets the time that was left."""
    trainable, settings = for_fine_tuning(model, batches.some_images(), batches.settings, batches.kept)
    title = batches.title
    schedule = Schedule(settings.epochs * batches.an_epoch, settings.learning_rate, _WARM_UP)
    loop, plan = Loop(trainable, batches.loss, schedule), tf.Variable([0.0, 0.0], dtype=tf.float64)
    if checkpoint.exists():
        loop.restore(checkpoint, [plan])
        steps, seconds = plan.numpy()
        loop.schedule = replace(schedule, steps=int(steps))
        note(f"{title}: resuming from step {loop.step} of {loop.schedule.steps}.")
    saved = time.monotonic()
    deadline = saved + seconds

    def save(steps: int) -> None:
        plan.assign([steps, deadline - time.monotonic()])
        loop.save(checkpoint, [plan])
        on_saving()

    with share_done(title) as show:
        for loss in loop.run_until(deadline, in_background(batches.at, count(loop.step))):
            require_finite(loss)
            show(loop.step / loop.schedule.steps)
            if time.monotonic() > saved + CHECKPOINT_SECONDS:
                save(loop.schedule.steps)
                saved = time.monotonic()
                note(f"{title}: step {loop.step} of {loop.schedule.steps}, with a loss of {loss:.3f}.")
    save(loop.step)
    trainable.finish()
    return loop.step / batches.an_epoch
