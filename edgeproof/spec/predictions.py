"""What an output's numbers say. Any number of samples may lie in front of its axes."""

import math
from functools import cached_property

import numpy as np

from edgeproof.spec.model import Head, Output
from edgeproof.support.arrays import Array, squeezed

_FEW = 100  # values in a column, up to which each may be a quantity of its own
_LARGEST_EXPONENT = 80.0  # that float32 bears
_LEAST_PROBABILITY = 1e-12  # so that a zero has a large logit, and not an infinite one


class Answers:
    """One output for one sample or several. Each array's axes are the samples, the parts and the positions.

    A part is what an app reads on its own: a class, a tag, a quantity, or a channel of a map.
    """

    def __init__(self, output: Output, values: Array) -> None:
        self.output, self.values = output, by_part(output, values)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def as_read(self) -> Array:
        """An app reads a class or a score as a probability, in which all background is alike."""
        return self.values if self.output.kind == "values" else self.probabilities

    @cached_property
    def probabilities(self) -> Array:
        return _probabilities(self.output, self.values)

    @cached_property
    def logits(self) -> Array:
        logs = np.log(np.maximum(self.probabilities, _LEAST_PROBABILITY))
        if self.output.kind == "classes":
            return np.asarray(logs)
        return np.asarray(logs - np.log(np.maximum(1 - self.probabilities, _LEAST_PROBABILITY)))

    @cached_property
    def best(self) -> Array:
        """1 for the likeliest part at each position. A tie goes to the first, as with an app's argmax."""
        return one_hot(self.probabilities.argmax(1, keepdims=True), self.probabilities.shape[1])

    @cached_property
    def decisions(self) -> Array:
        """1 for the best class, or for each score over a half."""
        return self.best if self.output.kind == "classes" else (self.probabilities > 0.5).astype(np.float64)


def by_part(output: Output, values: Array) -> Array:
    """With the axes of `Answers`.

    A table's parts lie along its shorter side, whatever its layout: detectors give theirs both ways round.
    """
    table = squeezed(output.shape)
    if output.kind != "classes" and len(table) == 2 and len(output.shape) <= 3:
        parts, are_first = min(table), table[0] < table[1] or (table[0] == table[1] and output.channels_first)
    elif output.kind == "values" and output.shape[2:] == (1,) and output.size > _FEW:
        parts, are_first = 1, True  # one logit for each of a detector's boxes
    else:
        parts, are_first = output.width, output.channels_first
    if are_first:
        return np.asarray(values, np.float64).reshape(-1, parts, output.size // parts)
    rows = np.reshape(values, (-1, output.size // parts, parts))
    return np.ascontiguousarray(rows.swapaxes(1, 2), np.float64)


def one_hot(indices: Array, count: int) -> Array:
    """Along the axis of the parts, where `indices` has one entry."""
    return np.asarray(indices == np.arange(count)[:, None], np.float64)


def by_position(output: Output, values: Array) -> Array:
    """A row for each pixel of a mask or box of a detector, and just one for a vector."""
    values = np.asarray(values, np.float64)
    if output.channels_first and not output.ids:
        values = values.reshape(-1, output.width, math.prod(output.sides)).swapaxes(1, 2)
    return np.reshape(values, (-1, output.width))


def in_own_order(output: Output, rows: Array) -> Array:
    """The inverse of `by_position`, for one sample and up to a reshape."""
    return np.asarray(rows.T if output.channels_first else rows, np.float32)


def probabilities(output: Output, values: Array) -> Array:
    """By position: of each class, or of each score."""
    return _probabilities(output, by_position(output, values)[..., None])[..., 0]


def _probabilities(output: Output, values: Array) -> Array:
    """With the axes of `Answers`."""
    if output.ids:
        return one_hot(np.rint(values), output.ids)
    if output.logits:
        has_one_class = output.kind == "classes" and output.width > 1
        values = squashed(values, "softmax" if has_one_class else "sigmoid", axis=1)
    return class_scores(values, axis=1) if output.kind == "classes" else values


def squashed(logits: Array, head: Head, axis: int = -1) -> Array:
    """In forms that cannot overflow."""
    if head == "sigmoid":
        return np.asarray(1 / (1 + np.exp(np.minimum(-logits, _LARGEST_EXPONENT))))
    odds = np.exp(logits - logits.max(axis, keepdims=True))
    return np.asarray(odds / odds.sum(axis, keepdims=True))


def decisions(output: Output, values: Array) -> Array:
    """By position: the best class, or which scores are over a half."""
    rows = probabilities(output, values)
    return np.asarray(rows.argmax(1) if output.kind == "classes" else rows > 0.5)


def class_scores(outputs: Array, axis: int = -1) -> Array:
    """A single output is the probability of the second of two classes."""
    return np.concatenate([1 - outputs, outputs], axis) if outputs.shape[axis] == 1 else outputs


def within_rounding(output: Output, rounded: Array, other: Array, step: float) -> Array:
    """Probabilities that were stored in steps of `step`, read so that they compare with `other`.

    A 0 says only "under half a step", and the highest integer only "this or more". Taken at its word, each
    unlikely class would count as ruled out, which KL charges without bound.
    """
    if output.kind != "classes" or output.logits or output.ids or not step:
        return rounded
    other = np.reshape(other, rounded.shape)
    lowest, highest = rounded == 0, rounded >= 1 - step
    readings = [np.minimum(other, step / 2), np.maximum(other, rounded)]
    return np.asarray(np.select([lowest, highest], readings, rounded))
