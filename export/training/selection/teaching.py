"""Training for as long as the clock allows: on the labels, or on teachers' answers to bolder views."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import softmax

from edgeproof.export.training.augmentation import Augmentation, resized
from edgeproof.export.training.classification import (
    AUGMENTATION,
    Examples,
    Hyperparameters,
    cross_entropy,
    require_finite,
)
from edgeproof.export.training.distillation import Distillation
from edgeproof.export.training.loop import CHECKPOINT_SECONDS, Batch, Loop, Schedule, in_background
from edgeproof.export.training.trainables import Trainable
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
_TINY = 1e-30


class Teacher(NamedTuple):
    graph: Graph  # from raw pixels to probabilities
    preprocess: Preprocess


class Batches:
    """Of labelled views. Each follows from the seed and its step."""

    def __init__(self, examples: Examples, preprocess: Preprocess, settings: Hyperparameters) -> None:
        """`preprocess` is that of the network that learns. `examples` may have more pixels."""
        self._examples, self._preprocess, self._settings = examples, preprocess, settings
        self.an_epoch = replace(settings, epochs=1).steps(len(examples))
        self._order = lru_cache(2)(lambda epoch: examples.epoch_order(self._random(epoch)))

    def at(self, step: int) -> Batch:
        views, classes, _ = self._views(step, AUGMENTATION, self._preprocess)
        return Batch([views], [], classes)

    def loss(self, batch: Batch, outputs: list[Any]) -> Any:
        return cross_entropy(batch, outputs)

    def _views(
        self, step: int, augmentation: Augmentation, preprocess: Preprocess
    ) -> tuple[Array, Array, np.random.Generator]:
        """With their classes, and the step's own source of chance."""
        (epoch, turn), size = divmod(step, self.an_epoch), self._settings.batch
        chosen, random = self._order(epoch)[turn * size :][:size], self._random(epoch, step)
        augmentation = replace(augmentation, mirror=bool(self._settings.mirror))
        batch = replace(self._examples, preprocess=preprocess).augmented(chosen, augmentation, random)
        return batch.inputs[0], batch.classes, random

    def _random(self, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([self._settings.seed, *numbers])


class TaughtBatches(Batches):
    """With the mean of some teachers' logits for each view."""

    def __init__(
        self,
        examples: Examples,
        preprocess: Preprocess,
        settings: Hyperparameters,
        teachers: Sequence[Teacher],
    ) -> None:
        super().__init__(examples, preprocess, settings)
        self._teachers, self._threads = teachers, threading.local()
        output = Output(name="probabilities", shape=teachers[0].graph.outputs[0].shape, kind="classes")
        self._distillation = Distillation([output], variances=[], scarcity=1.0)

    def at(self, step: int) -> Batch:
        views, classes, random = self._views(step, _BOLD, self._examples.preprocess)
        is_mixed = random.random(len(views)) < _MIXUP
        shares = (is_mixed * random.random(len(views)) / 2).astype(np.float32)
        views = np.rint(views + shares[:, None, None, None] * (np.roll(views, 1, 0) - views)).astype(np.uint8)
        inputs = np.array([resized(view, self._preprocess) for view in views])
        return Batch([inputs], [self._answers(views)], np.where(is_mixed, UNLABELLED, classes))

    def loss(self, batch: Batch, outputs: list[Any]) -> Any:
        return self._distillation.loss(batch.targets, outputs, batch.classes)

    def _answers(self, views: Array) -> Array:
        if not hasattr(self._threads, "runners"):  # a Runner serves one thread
            self._threads.runners = [Runner(teacher.graph) for teacher in self._teachers]
        answers = [
            runner([resized(view, teacher.preprocess) for view in views])[0][:, 0]
            for runner, teacher in zip(self._threads.runners, self._teachers, strict=True)
        ]
        return np.asarray(softmax(np.log(np.maximum(answers, _TINY)).mean(0), 1))


def fit_within(
    seconds: float,
    title: str,
    trainable: Trainable,
    batches: Batches,
    settings: Hyperparameters,
    checkpoint: Path,
    on_saving: Callable[[], None],
) -> float:
    """For `settings.epochs` at most. It gives how many it made. A resumed run gets the time that was left."""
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
