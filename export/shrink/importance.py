"""In which order a layer's channels can go, and what each costs once the others stand in for it.

This is Optimal Brain Surgeon on a layer's inputs. A channel's importance is the part of it that the others do
not predict, weighed by its effect on the task's loss: the Gauss-Newton matrix, in Kronecker factors.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from edgeproof.export.shrink.groups import period
from edgeproof.export.shrink.reconstruction import damping
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.teacher import BATCH, Teacher
from edgeproof.export.training.executor import execute, samples_that_fit
from edgeproof.graph.channel_groups import ChannelGroups
from edgeproof.graph.graph import Graph, Op
from edgeproof.graph.layers import mixes_channels
from edgeproof.support.arrays import Array

_SAMPLES = (96, 512)
_ROWS_A_BATCH = 1024  # of a large map's pixels, which are much alike
_UPDATES = 48  # of the inverse in one layer, so that a wide one loses several channels at each


@dataclass(frozen=True)
class Ranking:
    """Of the groups that one layer is the first to write."""

    groups: Array  # the least useful first
    importances: Array  # what removing each adds to the loss, once those before it are gone


def bundles(graph: Graph, groups: ChannelGroups) -> Iterator[Array]:
    """The groups that can go, by the layer that first writes them."""
    seen = np.array([ChannelGroups.PINNED])
    for op in filter(mixes_channels, graph.ops):
        if len(new := np.setdiff1d(groups.of[op.output], seen)):
            seen = np.concatenate([seen, new])
            yield new


def rank_channels(student: Student, groups: ChannelGroups, teacher: Teacher) -> list[Ranking]:
    readers = [one.settled() for one in _observed(student, groups, teacher)]
    return [_ranked(bundle, readers) for bundle in bundles(student.graph, groups)]


@dataclass(frozen=True)
class _Reader:
    """A layer's view of the channels that it reads."""

    groups: Array
    precision: Array  # the inverse of their covariance
    sensitivity: Array  # the covariance of the loss's gradients

    def only(self, chosen: Array) -> "_Reader":
        both = np.ix_(chosen, chosen)
        return _Reader(self.groups[chosen], self.precision[both], self.sensitivity[both])

    def importances(self) -> Array:
        return np.asarray(np.diag(self.sensitivity) / np.diag(self.precision))

    def without(self, groups: Array) -> tuple["_Reader", float]:
        """With the rest standing in for those, and by how much the loss grows."""
        gone = np.isin(self.groups, groups)
        lost, rest, across = self.only(gone), self.only(~gone), np.ix_(gone, ~gone)
        unexplained = np.linalg.inv(lost.precision)
        prediction = -unexplained @ self.precision[across]
        moved = prediction.T @ (self.sensitivity[across] + lost.sensitivity @ prediction / 2)
        precision = rest.precision + self.precision[across].T @ prediction
        added_loss = float(np.sum(unexplained * lost.sensitivity))
        return _Reader(rest.groups, precision, rest.sensitivity + moved + moved.T), added_loss


class _Sums:
    """Of one layer's inputs and their gradients. Where the groups repeat, each round counts as a pixel."""

    def __init__(self, groups: Array) -> None:
        width = period(groups)
        self._groups, self._samples, self._rows, self._effects = groups[:width], 0, 0, 0.0
        self._sum = np.zeros(width)
        self._squares, self._gradients = np.zeros((2, width, width))

    def add(self, x: Array, gradient: Array, random: np.random.Generator) -> None:
        x, gradient = (one.reshape(len(one), -1, len(self._groups)) for one in (x, gradient))
        self._samples += len(x)
        self._effects += np.square(
            np.einsum("npc,npc->nc", x, gradient) - x.mean((0, 1)) * gradient.sum(1)
        ).sum()
        chosen = random.permutation(x.shape[1])[: _ROWS_A_BATCH // len(x)]
        x, gradient = (one[:, chosen].reshape(-1, len(self._groups)) for one in (x, gradient))
        mean = x.mean(0)
        centred, mean = x - mean, mean.astype(np.float64)  # so that float32 is enough for the products
        self._rows += len(x)
        self._sum += len(x) * mean
        self._squares += centred.T @ centred + len(x) * np.outer(mean, mean)
        self._gradients += gradient.T @ gradient

    def settled(self) -> _Reader:
        mean = self._sum / self._rows
        covariance = self._squares / self._rows - np.outer(mean, mean)
        variances = np.maximum(np.diag(covariance), 0)
        floor = 1e-6 * variances.mean() + 1e-20  # under a dead channel
        ridge = variances * damping(len(mean), self._rows) + floor
        # The factors take pixels to err independently. They do not, so the sum is set to what was measured.
        scale = self._effects / self._samples / (variances @ np.diag(self._gradients) or 1.0)
        return _Reader(self._groups, np.linalg.inv(covariance + np.diag(ridge)), scale * self._gradients)


def _observed(student: Student, groups: ChannelGroups, teacher: Teacher) -> Iterator[_Sums]:
    # A map helps a student to learn, but its channels are worth only what the outputs make of them.
    student = replace(student, hints=tuple(hint for hint in student.hints if not hint.is_map))
    graph, random = student.taught, np.random.default_rng(0)
    distillation = teacher.distillation(student)
    sums = {
        op: _Sums(groups.of[op.input]) for op in graph.ops if mixes_channels(op) and groups.of[op.input].any()
    }
    count = samples_that_fit(graph, _SAMPLES) // BATCH * BATCH
    inputs = teacher.plain(student.spec, count)
    read: dict[Op, Any] = {}

    def watched(op: Op, operands: list[Any]) -> list[Any]:
        if op not in sums:
            return operands
        read[op] = tf.identity(operands[0])  # so that it has a gradient of its own
        tape.watch(read[op])
        return [read[op], *operands[1:]]

    for start in range(0, count if sums else 0, BATCH):
        with tf.GradientTape() as tape:
            ends = execute(graph, [x[start : start + BATCH] for x in inputs], watched)
            # A feature that goes is lost to the hint as it is to the last layer.
            as_read = {op.input: values for op, values in read.items()}
            ends = distillation.whitened(list(map(as_read.get, graph.outputs, ends)))
            probe = sum(tf.reduce_sum(end * random.choice([-1.0, 1.0], end.shape)) for end in ends)
        gradients = tape.gradient(probe, list(read.values()), unconnected_gradients="zero")
        for op, gradient in zip(read, gradients, strict=True):
            sums[op].add(read[op].numpy(), gradient.numpy(), random)
    return iter(sums.values())


def _ranked(bundle: Array, readers: Sequence[_Reader]) -> Ranking:
    readers = [one.only(own) for one in readers if (own := np.isin(one.groups, bundle)).any()]
    left, order, importances = bundle, list[int](), list[float]()
    while len(left):
        scores: dict[int, float] = defaultdict(float)
        for reader in readers:
            for group, importance in zip(reader.groups.tolist(), reader.importances(), strict=True):
                scores[group] += importance
        left = np.array(sorted(left.tolist(), key=scores.__getitem__))
        gone, left = np.split(left, [-(-len(bundle) // _UPDATES)])
        steps = [reader.without(gone) for reader in readers]
        readers = [reader for reader, _ in steps]
        order.extend(gone)
        importances.extend([sum(added_loss for _, added_loss in steps) / len(gone)] * len(gone))
    return Ranking(np.array(order), np.array(importances))
