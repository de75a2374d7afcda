"""A smaller picture shifts the statistics of every layer. This moves them back, as batch normalization would.

On MobileNetV2 at 144 pixels it gains about as much as training on 2,000 views.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import tensorflow as tf

from edgeproof.export.shrink.lessons import Lessons
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.tracing import Run, samples_that_fit
from edgeproof.graph.graph import Op
from edgeproof.graph.layers import scale_outputs
from edgeproof.quantize.optimization.simulation import simulate
from edgeproof.support.arrays import Array

_SAMPLES = (16, 256)
_MOST_ROWS = 4000  # of a layer's pixels
_MOST_GAIN = 2.0  # a channel that the samples hardly show could get any


class Rescaler:
    def __init__(self, parent: Student, lessons: Lessons) -> None:
        self._parent, self._lessons = parent, lessons

    def matched(self, resized: Student) -> Student:
        """Front to back, each channel gets the mean and the spread that it has in the parent."""
        if resized is self._parent:
            return resized
        run, ops = self._run(resized), []
        for op, wanted in zip(resized.graph.ops, self._parents_moments, strict=True):
            if wanted:
                (mean, spread), (own_mean, own_spread) = wanted, _moments(op, run)
                gain = np.clip((spread + 1e-20) / (own_spread + 1e-20), 1 / _MOST_GAIN, _MOST_GAIN)
                op = scale_outputs(op, gain, mean - own_mean * gain)
            run.step(op)
            ops.append(op)
        return replace(resized, graph=replace(resized.graph, ops=tuple(ops)))

    @cached_property
    def _parents_moments(self) -> list[tuple[Array, Array] | None]:
        run, moments = self._run(self._parent), []
        for op in self._parent.graph.ops:
            moments.append(_moments(op, run) if op.has_weights else None)
            run.step(op)
        return moments

    def _run(self, student: Student) -> Run:
        count = samples_that_fit(self._parent.graph, _SAMPLES)
        return Run(student.graph, self._lessons.plain(student.spec, count))


def _moments(op: Op, run: Run) -> tuple[Array, Array]:
    """Before the activation."""
    rows = tf.reshape(simulate(replace(op, activation="NONE"), run.operands(op)), (-1, op.output.channels))
    some = tf.gather(rows, np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]).numpy()
    return some.mean(0), some.std(0)
