"""What an output's numbers say. Any number of samples may lie in front of its axes."""

import math

import numpy as np

from edgeproof.spec.model import Head, Output
from edgeproof.support.arrays import Array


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
    rows = by_position(output, values)
    if output.ids:
        return np.asarray(np.rint(rows) == np.arange(output.ids), np.float64)
    if output.logits:
        rows = squashed(rows, "softmax" if output.kind == "classes" and output.width > 1 else "sigmoid")
    return class_scores(rows) if output.kind == "classes" else rows


def squashed(logits: Array, head: Head) -> Array:
    """In forms that cannot overflow."""
    if head == "sigmoid":
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(odds / odds.sum(-1, keepdims=True))


def decisions(output: Output, values: Array) -> Array:
    """By position: the best class, or which scores are over a half."""
    rows = probabilities(output, values)
    return np.asarray(rows.argmax(1) if output.kind == "classes" else rows > 0.5)


def class_scores(outputs: Array) -> Array:
    """A single output is the probability of the second of two classes."""
    return np.concatenate([1 - outputs, outputs], axis=-1) if outputs.shape[-1] == 1 else outputs


def within_rounding(output: Output, rounded: Array, other: Array, step: float) -> Array:
    """Probabilities that were stored in steps of `step`, read so that they compare with `other`.

    A 0 says only "under half a step", and the highest integer only "this or more". Taken at its word, each
    unlikely class would count as ruled out, which KL charges without bound.
    """
    if output.kind != "classes" or output.logits or not step:
        return rounded
    other = np.reshape(other, rounded.shape)
    lowest, highest = rounded == 0, rounded >= 1 - step
    readings = [np.minimum(other, step / 2), np.maximum(other, rounded)]
    return np.asarray(np.select([lowest, highest], readings, rounded))
