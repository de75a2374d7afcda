"""Without any training, bring a pruned or resized net's inner values back towards its parent's."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import tensorflow as tf

from edgeproof.export.shrink.groups import Cut, period
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.teacher import Teacher
from edgeproof.export.training.executor import Run, execute_op, samples_that_fit
from edgeproof.graph.graph import Graph, Op
from edgeproof.graph.layers import filters_of, mixes_channels, reads_whole_pixels, scale_outputs, with_filters
from edgeproof.support.arrays import Array

_REGRESSION_SAMPLES, _MOMENT_SAMPLES = (16, 1024), (16, 256)  # the fewest and the most
_REGRESSION_ROWS, _MOMENT_ROWS = 10_000, 4000  # of a layer's pixels, at most
_WIDEST = 2048  # inputs. Beyond it, all the pixels of a flattened map share one fit.
_MOST_GAIN = 2.0  # a channel that the samples hardly show could get any


def reconstructed(cut: Cut, teacher: Teacher) -> Graph:
    """Least squares, layer by layer. Each sees the errors of all those before it, and makes up for them."""
    parent, (pruned, heirs) = cut.parent.graph, cut.applied
    inputs = teacher.plain(cut.parent.spec, samples_that_fit(parent, _REGRESSION_SAMPLES))
    theirs, ours = Run(parent, inputs), Run(pruned, inputs)
    ops = []
    for old in parent.ops:
        if op := heirs.get(old.output):
            if mixes_channels(op) and reads_whole_pixels(old):
                op = _reconstruct(
                    op, old, cut, theirs.values[old.input].numpy(), ours.values[op.input].numpy()
                )
            ours.step(op)
            ops.append(op)
        theirs.step(old)
    return replace(pruned, ops=tuple(ops))


def _reconstruct(op: Op, old: Op, cut: Cut, before: Array, now: Array) -> Op:
    """If before = now @ A + c at each pixel, the filters W A and the bias b + W c give the old outputs."""
    groups, writes = cut.groups.of[old.input], cut.kept[cut.groups.of[old.output]]
    reads = cut.kept[groups[: period(groups)] if len(groups) > _WIDEST and op.groups == 1 else groups]
    before, now = before.reshape(-1, len(reads)), now.reshape(-1, reads.sum())
    chosen = np.random.default_rng(0).permutation(len(now))[:_REGRESSION_ROWS]
    by_group = zip(
        np.split(filters_of(old)[writes], op.groups),
        *(np.split(x, op.groups, -1) for x in (before[chosen], now[chosen], reads)),
        strict=True,
    )
    filters, shifts = [], []
    for own, theirs, ours, kept in by_group:
        matrix, offset = _regression(theirs, ours, kept, centred=not op.reads_zeros)
        taps = own.reshape(-1, len(offset))
        filters.append((taps @ matrix.T).reshape(len(own), own.shape[1], -1))
        shifts.append((taps @ offset).reshape(len(own), -1).sum(1))
    return with_filters(op, np.concatenate(filters), old.bias[writes] + np.concatenate(shifts))


def damping(channels: int, rows: int) -> float:
    """The share of each variance that is added to it. It matters where rows are as few as channels."""
    return 0.002 + 0.1 * (channels / rows) ** 2


def _regression(before: Array, now: Array, kept: Array, centred: bool) -> tuple[Array, Array]:
    """A ridge draws it towards the plain selection, so a few samples cannot lead it astray."""
    means = [x.mean(0) * centred for x in (before, now)]
    errors, now = before - means[0], now - means[1]
    errors[:, kept] -= now
    gram = (now.T @ now).astype(np.float64)
    squares = np.diag(gram)
    # A channel that the samples hardly show may be large in others, so it is damped as a usual one.
    ridge = damping(len(gram), len(now)) * np.maximum(squares, 0.1 * np.median(squares))
    matrix = np.linalg.solve(gram + np.diag(ridge + 1e-6 * squares.mean() + 1e-20), now.T @ errors)
    matrix[:, kept] += np.eye(len(gram))
    return matrix.astype(np.float32), means[0] - means[1] @ matrix


class Rescaler:
    """A smaller picture shifts each layer's statistics. This moves them back, as batch normalization would.

    On MobileNetV2 at 144 pixels it gains about as much as training on 2,000 views.
    """

    def __init__(self, parent: Student, teacher: Teacher) -> None:
        self._parent, self._teacher = parent, teacher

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
        count = samples_that_fit(self._parent.graph, _MOMENT_SAMPLES)
        return Run(student.graph, self._teacher.plain(student.spec, count))


def _moments(op: Op, run: Run) -> tuple[Array, Array]:
    """Before the activation."""
    rows = tf.reshape(execute_op(replace(op, activation="NONE"), run.operands(op)), (-1, op.output.channels))
    some = tf.gather(rows, np.random.default_rng(0).permutation(len(rows))[:_MOMENT_ROWS]).numpy()
    return some.mean(0), some.std(0)
