"""The loss by which a smaller network learns from the original: its outputs, its features, and the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from edgeproof.spec.metrics import Spread
from edgeproof.spec.model import Output
from edgeproof.spec.predictions import by_position
from edgeproof.spec.relative_error import NAMED_VALUES
from edgeproof.spec.tasks import UNLABELLED
from edgeproof.support.arrays import Array, channels_last

FEWEST_FEATURES = NAMED_VALUES + 1
_TEMPERATURE = 2.0
_KL_WEIGHT, _LABEL_WEIGHT = 2.0, 1.0
_SQUARES_WEIGHT = 4.0  # of a squared error over its variance. A thousand features teach more than a class.
_MAP_WEIGHT = 8.0  # and an inner map, which has them for each place, teaches more still
_TINY = 1e-20


@dataclass(frozen=True)
class Distillation:
    """Both networks give their outputs and then any inner values, such as the last layer's features."""

    outputs: Sequence[Output]
    variances: Sequence[Array]  # between samples, of those ends in the original
    # From 0 to 1. With few samples a student must hold on to all that the original knows. With many it does
    # better to spend its weights on the outputs, and to trust the labels.
    scarcity: float

    @classmethod
    def of(
        cls, outputs: Sequence[Output], expected: Sequence[Array], scarcity: float = 1.0
    ) -> "Distillation":
        """`expected` has each of the original's ends for some samples."""
        variances = []
        for index, values in enumerate(expected):
            features = Output(name="features", shape=(1, values[0].size))
            variances.append(_variances(outputs[index] if index < len(outputs) else features, values))
        return cls(outputs, variances, scarcity)

    def loss(self, expected: Sequence[Any], actual: Sequence[Any], classes: Any) -> Any:
        """`classes` has each sample's label in the first output, or UNLABELLED."""
        terms = []
        for index, (theirs, ours) in enumerate(zip(expected, actual, strict=True)):
            if output := self._chooses_a_class(index):
                theirs, ours = _logits(output, theirs), _logits(output, ours)
                terms.append(_KL_WEIGHT * _softened_kl(theirs, ours))
                if index == 0 and output.is_vector:
                    terms.append(_LABEL_WEIGHT * self._label_loss(theirs, ours, classes))
            else:
                errors = self._in_spreads(index, ours) - self._in_spreads(index, theirs)
                terms.append(self._weight(index, ours) * tf.reduce_mean(tf.square(errors)))
        return tf.add_n(terms)

    def whitened(self, ends: Sequence[Any]) -> list[Any]:
        """The ends in units in which a sample's loss is the sum of its squared errors, for small errors."""
        scaled = []
        for index, values in enumerate(ends):
            if output := self._chooses_a_class(index):  # KL is twice the squared Hellinger distance
                roots = tf.exp(tf.nn.log_softmax(_logits(output, values) / _TEMPERATURE) / 2)
                scaled.append(roots * np.sqrt(2 * _KL_WEIGHT * output.width / output.size))
            else:
                size = np.prod(values.shape[1:])
                scaled.append(self._in_spreads(index, values) * np.sqrt(self._weight(index, values) / size))
        return scaled

    def _weight(self, index: int, values: Any) -> float:
        if index < len(self.outputs):
            return _SQUARES_WEIGHT
        is_map = np.prod(values.shape[1:-1]) > 1
        return self.scarcity * (_MAP_WEIGHT if is_map else _SQUARES_WEIGHT)

    def _label_loss(self, theirs: Any, ours: Any, classes: Any) -> Any:
        """The cross-entropy. Where the original is right, a few labels only make its student too sure."""
        classes = tf.cast(classes, tf.int64)
        entropies = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(classes, 0), ours)
        weights = tf.where(classes == tf.argmax(theirs, 1), 1.0 - self.scarcity, 1.0)
        return tf.reduce_mean(tf.where(classes == UNLABELLED, 0.0, weights * entropies))

    def _chooses_a_class(self, index: int) -> Output | None:
        is_output = index < len(self.outputs)
        return self.outputs[index] if is_output and self.outputs[index].kind == "classes" else None

    def _in_spreads(self, index: int, values: Any) -> Any:
        variances = self.variances[index]
        values = _channels_last(self.outputs[index], values) if index < len(self.outputs) else values
        return tf.reshape(values, (-1, len(variances))) / np.sqrt(variances)


def _variances(output: Output, values: Array) -> Array:
    """Each quantity's own, or one for all the channels. A ReLU that is mostly off is no quantity."""
    rows, spread = by_position(output, values), Spread()
    spread.add(rows.reshape(len(values), -1, output.width).swapaxes(1, 2))
    pooled = spread.variances.mean(keepdims=True)
    is_live = np.mean(rows != 0, axis=0) > 0.5
    variances = np.where(is_live, spread.variances, pooled) if output.width <= NAMED_VALUES else pooled
    return np.asarray(variances, np.float32)


def _channels_last(output: Output, values: Any) -> Any:
    return tf.transpose(values, channels_last(len(values.shape))) if output.channels_first else values


def _logits(output: Output, values: Any) -> Any:
    """A row for each position of each sample."""
    rows = tf.reshape(_channels_last(output, values), (-1, output.width))
    if output.width == 1:
        rows = tf.concat([tf.zeros_like(rows) if output.logits else 1 - rows, rows], 1)
    return rows if output.logits else tf.math.log(tf.maximum(rows, 0.0) + _TINY)


def _softened_kl(theirs: Any, ours: Any) -> Any:
    p, q = (tf.nn.log_softmax(logits / _TEMPERATURE) for logits in (theirs, ours))
    return tf.reduce_mean(tf.reduce_sum(tf.exp(p) * (p - q), 1))
