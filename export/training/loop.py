"""The one training loop: AdamW over a Trainable, on a Schedule. Steps are counted, so a seed decides all."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from edgeproof.export.training.trainables import Trainable
from edgeproof.support.arrays import Array
from edgeproof.support.atomic import replacing
from edgeproof.support.parallel import prefetched
from edgeproof.support.progress import note

CHECKPOINT_SECONDS = 60
_PLATEAU = 0.25  # of the steps, before the rate falls. Until then their number is free to change.
_GRACE = 1.05  # times its seconds, at which a run stops with steps to go
_MOMENTUM, _SQUARES_MOMENTUM, _EPSILON = 0.9, 0.99, 1e-12


class Batch(NamedTuple):
    inputs: list[Array]
    targets: list[Array]  # a teacher's outputs, where they are known beforehand
    classes: Array


Loss: TypeAlias = Callable[[Batch, list[Any]], Any]  # of a batch and the network's outputs for it


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up, a plateau, and a cosine decay."""

    steps: int
    learning_rate: float
    warm_up: int  # steps

    def rate(self, step: int) -> float:
        return self.learning_rate * min(1, (step + 1) / self.warm_up) * decay(step / self.steps)


def decay(done: float) -> float:
    """The share of the learning rate that is left after this share of the steps."""
    return math.cos(math.pi / 2 * max(0, done - _PLATEAU) / (1 - _PLATEAU)) ** 2


class Loop:
    def __init__(self, trainable: Trainable, loss: Loss, schedule: Schedule) -> None:
        self._trainable, self._loss, self.schedule = trainable, loss, schedule
        self.step = 0  # how many are taken
        self._moments = [
            [tf.Variable(tf.zeros_like(one.variable)) for _ in range(2)] for one in trainable.parameters
        ]
        self._descend = tf.function(self._adamw_step, autograph=False)

    def run(self, batches: Iterable[Batch]) -> Iterator[float]:
        """A step on each batch, to the schedule's end. It gives each one's loss."""
        for batch in batches:
            if self.step >= self.schedule.steps:
                return
            rate = self.schedule.rate(self.step)
            self.step += 1
            scalars = np.array([rate, _MOMENTUM**self.step, _SQUARES_MOMENTUM**self.step], np.float32)
            loss = float(self._descend(batch, scalars))
            self._trainable.after_step(self.step)
            yield loss

    def run_until(self, deadline: float, batches: Iterable[Batch]) -> Iterator[float]:
        """With as many of the schedule's steps as end by then, on the clock of `time.monotonic`.

        The pace on the plateau settles their number, so the result is that of `run` with that number.
        """
        most, first, started = self.schedule.steps, self.step + 1, time.monotonic()
        for loss in self.run(batches if started < deadline else ()):
            yield loss
            now = time.monotonic()
            if self.step == first:
                traced = now  # which takes as long as many steps
            elif self.step <= _PLATEAU * self.schedule.steps:
                affordable = self.step + (deadline - now) * (self.step - first) / (now - traced)
                steps = min(most, max(affordable, self.step / _PLATEAU))
                self.schedule = replace(self.schedule, steps=math.ceil(steps))
            if now - started > _GRACE * (deadline - started) and self.step < self.schedule.steps:
                note(f"The time ran out, so training is cut short at step {self.step}.")
                return

    def restart(self, schedule: Schedule) -> None:
        """From the weights as they are."""
        self.schedule, self.step = schedule, 0
        for moment in tf.nest.flatten(self._moments):
            moment.assign(tf.zeros_like(moment))

    def save(self, path: Path, more: Sequence[tf.Variable] = ()) -> None:
        """A checkpoint. `more` is the caller's own state."""
        with replacing(path) as partial:
            np.savez(partial, self.step, *(variable.numpy() for variable in self._state(more)))

    def restore(self, path: Path, more: Sequence[tf.Variable] = ()) -> None:
        with np.load(path) as stored:
            step, *values = stored.values()
        self.step = int(step)
        for variable, value in zip(self._state(more), values, strict=True):
            variable.assign(value)

    def _state(self, more: Sequence[tf.Variable]) -> list[Any]:
        return [*self._trainable.state, *tf.nest.flatten(self._moments), *more]

    def _adamw_step(self, batch: Batch, scalars: Any) -> Any:
        """Adam is one fused op for each variable, where Keras's optimizer takes seconds to trace."""
        trainable, (rate, *powers) = self._trainable, tf.unstack(scalars)
        with tf.GradientTape() as tape:
            loss = self._loss(batch, trainable(batch.inputs, training=True))
        variables = [one.variable for one in trainable.parameters]
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        if trainable.max_gradient_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, trainable.max_gradient_norm)
        for one, gradient, (mean, squares) in zip(
            trainable.parameters, gradients, self._moments, strict=True
        ):
            before = tf.identity(one.variable) if one.unit is not None else None
            tf.raw_ops.ResourceApplyAdam(
                var=one.variable.handle,
                m=mean.handle,
                v=squares.handle,
                beta1_power=powers[0],
                beta2_power=powers[1],
                lr=rate,
                beta1=_MOMENTUM,
                beta2=_SQUARES_MOMENTUM,
                epsilon=_EPSILON,
                grad=tf.convert_to_tensor(gradient),
            )
            if before is not None:
                one.variable.assign(before + one.unit * (one.variable - before))
            if one.weight_decay:
                one.variable.assign(one.variable * (1 - rate * one.weight_decay))
        return loss


def in_background(batch_at: Callable[[int], Batch], steps: Iterable[int]) -> Iterator[Batch]:
    """Each is made while those before it train, so it must follow from its step alone."""
    return (batch.result() for batch in prefetched(batch_at, steps))


def note_gpu() -> None:
    for gpu in tf.config.list_physical_devices("GPU")[:1]:
        note(f"Using {tf.config.experimental.get_device_details(gpu).get('device_name', gpu.name)}.")
