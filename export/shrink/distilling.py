"""Train a student's Graph on its lessons, for as long as the clock allows."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import tensorflow as tf

from edgeproof.export.shrink.lessons import Batch, Lessons
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.tracing import outputs_of
from edgeproof.export.training.distillation import Distillation
from edgeproof.graph.graph import Graph, Op, constant
from edgeproof.graph.layers import filters_of, per_filter, stored_layout
from edgeproof.support.arrays import Array

BATCH = 8  # of a large net, whose activations then stay in a CPU's cache
_LARGEST_BATCH, _VALUES_A_BATCH = 32, 4 * 10**6  # a small net's steps would be mostly overhead
_RATE = 0.004  # of each filter's RMS, at the peak. It grows with the root of the batch.
_USUAL_FAN_IN = 128  # channels. Adam's steps add up along a filter, so a deeper one takes smaller steps.
_WARM_UP = 30  # steps
_MOMENTUM, _SQUARES_MOMENTUM, _EPSILON = 0.9, 0.99, 1e-12
_TEACHERS_SHARE = 0.25  # of the time, spent on answering new views
_DIVERGED = 3.0  # times the loss at the start
_SMOOTHING = 0.05  # the weight of a step's loss in the running mean


@dataclass(frozen=True)
class Course:
    """The learning rate falls with the time or with the views, whichever runs out first."""

    seconds: float
    views: int
    seed: int
    done: float = 0.0  # the share of it that an earlier run took. The limits are for the rest.
    frozen: float = 0.0  # the share of the weights, at the front, that stay as they are


def distil(
    student: Student,
    lessons: Lessons,
    course: Course,
    watch: Callable[[float, Callable[[], Student]], None] = lambda *_: None,
) -> Student:
    """`watch` gets the share that is done after each step, and a way to the student as it then is."""
    started, random = time.monotonic(), np.random.default_rng(course.seed)
    sample = lessons.batch(student, 4 * BATCH, random)
    distillation = lessons.distillation(student, random)
    weights = _Weights(student.taught, sample.inputs, course.frozen)
    descend = _Adam(weights, distillation)

    def so_far() -> Student:
        return replace(student, graph=replace(weights.graph(), outputs=student.graph.outputs))

    size = _batch_size(student.graph)
    first_loss = mean_loss = float(distillation.loss(sample.expected, weights.first_outputs, sample.classes))
    rate = _RATE * math.sqrt(size / BATCH)
    for step, batch in enumerate(_batches(student, lessons, size, random)):
        used = max((time.monotonic() - started) / course.seconds, step * size / course.views)
        if used >= 1:
            break
        done = course.done + (1 - course.done) * used
        warmth = min(1, (descend.steps + 1) / _WARM_UP)
        mean_loss += _SMOOTHING * (
            descend(batch, rate * warmth * math.cos(done * math.pi / 2) ** 2) - mean_loss
        )
        if not mean_loss <= _DIVERGED * first_loss:  # which is also true of a NaN
            rate, mean_loss = rate / _DIVERGED, first_loss
            descend.start_again()
        watch(done, so_far)
    return so_far()


def _batch_size(graph: Graph) -> int:
    if tf.config.list_physical_devices("GPU"):
        return _LARGEST_BATCH
    return int(np.clip(_VALUES_A_BATCH // sum(y.size for y in graph.producers), BATCH, _LARGEST_BATCH))


def _batches(student: Student, lessons: Lessons, size: int, random: np.random.Generator) -> Iterator[Batch]:
    """Each is made while the one before it trains."""
    started, answering = time.monotonic(), 0.0

    def make() -> Batch:
        nonlocal answering
        if answering <= _TEACHERS_SHARE * ((now := time.monotonic()) - started):
            lessons.add_views(size)
            answering += time.monotonic() - now
        return lessons.batch(student, size, random)

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(make)
        while True:
            batch, coming = coming.result(), thread.submit(make)
            yield batch


class _Weights:
    """All changes to a Graph's layers as one vector, in units that suit one learning rate.

    Batch normalization is folded away, so this does its work: a weight moves in proportion to its filter, and
    the bias follows so that the layer's mean output stays where it is.
    """

    def __init__(self, graph: Graph, inputs: list[Array], frozen: float) -> None:
        self.start = graph
        layers = [op for op in graph.ops if op.has_weights]
        so_far = np.cumsum([op.weights.size for op in layers])
        self._frozen = set(compress(layers, so_far < frozen * so_far[-1]))
        self._units: dict[Op, tuple[Array, Array, Array]] = {}
        self.first_outputs = outputs_of(graph, inputs, self._measure)
        self._sizes = [size for op in self._units for size in (op.weights.size, op.output.channels)]
        self.changes = tf.Variable(tf.zeros(sum(self._sizes)))

    def layers(self) -> dict[Op, list[Any]]:
        parts, layers = iter(tf.split(self.changes, self._sizes)), {}
        for op, (weight_unit, bias_unit, input_means) in self._units.items():
            change = tf.reshape(next(parts), op.weights.shape) * weight_unit
            axes = range(3) if op.kind == "DEPTHWISE_CONV_2D" else range(1, op.weights.ndim)
            shift = tf.reduce_sum(change * input_means, list(axes))
            layers[op] = [op.weights + change, op.bias + next(parts) * bias_unit - shift]
        return layers

    def graph(self) -> Graph:
        layers = self.layers()
        ops = (
            replace(op, inputs=(op.input, *(constant(one.numpy()) for one in layers[op])))
            if op in layers
            else op
            for op in self.start.ops
        )
        return replace(self.start, ops=tuple(ops))

    def _measure(self, op: Op, operands: list[Any]) -> list[Any]:
        if op in self._frozen:
            return operands
        rows, filters = operands[0].numpy().reshape(-1, op.input.channels), filters_of(op)
        rms = np.sqrt(np.square(filters).mean((1, 2), keepdims=True))
        weight_unit = rms * min(2.0, math.sqrt(_USUAL_FAN_IN / filters.shape[2]))
        variances = per_filter(op, rows.var(0))
        spread = np.sqrt((np.square(filters) * variances).sum((1, 2)))

        def stored(values: Array) -> Array:
            return stored_layout(op, np.broadcast_to(values, filters.shape)).astype(np.float32)

        self._units[op] = stored(weight_unit), spread.astype(np.float32), stored(per_filter(op, rows.mean(0)))
        return operands


class _Adam:
    """On one vector it is one op, where Keras's optimizer takes seconds to trace for each student."""

    def __init__(self, weights: _Weights, distillation: Distillation) -> None:
        self._weights, self._distillation, self.steps = weights, distillation, 0
        self._moments = [tf.Variable(tf.zeros_like(weights.changes)) for _ in range(2)]
        self._traced = tf.function(self._step, autograph=False)

    def __call__(self, batch: Batch, rate: float) -> float:
        self.steps += 1
        scalars = np.array([_MOMENTUM**self.steps, _SQUARES_MOMENTUM**self.steps, rate], np.float32)
        return float(self._traced(batch.inputs, batch.expected, batch.classes, scalars))

    def start_again(self) -> None:
        self.steps = 0
        for variable in (self._weights.changes, *self._moments):
            variable.assign(tf.zeros_like(variable))

    def _step(self, inputs: list[Any], expected: list[Any], classes: Any, scalars: Any) -> Any:
        weights = self._weights
        with tf.GradientTape() as tape:
            layers = weights.layers()
            actual = outputs_of(weights.start, inputs, lambda op, own: [own[0], *layers.get(op, own[1:])])
            loss = self._distillation.loss(expected, actual, classes)
        tf.raw_ops.ResourceApplyAdam(
            var=weights.changes.handle,
            m=self._moments[0].handle,
            v=self._moments[1].handle,
            beta1_power=scalars[0],
            beta2_power=scalars[1],
            lr=scalars[2],
            beta1=_MOMENTUM,
            beta2=_SQUARES_MOMENTUM,
            epsilon=_EPSILON,
            grad=tape.gradient(loss, weights.changes),
        )
        return loss
