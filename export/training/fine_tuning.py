"""From ImageNet's weights to a classifier of new photos: a linear probe, then the layers before it too."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np

from edgeproof.export.training.classification import Examples, Hyperparameters
from edgeproof.export.training.executor import plain, runs_in_batches, untrainable_op
from edgeproof.export.training.probe import LinearProbe, features_of
from edgeproof.export.training.trainables import USUAL_WEIGHT, GraphTrainable, KerasTrainable, Trainable
from edgeproof.graph.graph import Graph, Op
from edgeproof.graph.layers import filters_of
from edgeproof.models.lowering import lower
from edgeproof.support.arrays import Array
from edgeproof.support.progress import note, step

_PROBE_PHOTOS = 5000  # at most, beyond one for each class
_LARGEST_MAP = 64 * 64  # pixels. The first layers, which read more, cost much to train and stay as they are.
KEPT = 0.75  # of the change. A step back towards the start generalizes better (WiSE-FT).
_SHARES_KEPT = (1.0, 0.75, 0.5, 0.25, 0.0)  # of a change that did harm
_TOLERANCE = 1e-4  # of a layer's largest weight


def with_linear_probe(pretrained: keras.Model, examples: Examples) -> keras.Model:
    """Its new last layer is the best one for the features as they are, so no wild gradient spoils them."""
    features = next(layer for layer in reversed(pretrained.layers) if layer.weights).input
    if len(features.shape) > 2:
        features = keras.layers.Flatten(name="features")(features)
    firsts = np.unique(examples.classes, return_index=True)[1]
    chosen = examples.subset(np.union1d(firsts, examples.drawn(_PROBE_PHOTOS)))
    with step("Fitting a new last layer"):
        values = features_of(lower(keras.Model(pretrained.input, features)), chosen.pixels)
        return classifier_on(pretrained.input, features, LinearProbe.fit(values, chosen.classes))


def classifier_on(pixels: keras.KerasTensor, features: keras.KerasTensor, probe: LinearProbe) -> keras.Model:
    head = keras.layers.Dense(len(probe.bias), name="classes")
    model = keras.Model(pixels, keras.layers.Softmax(name="probabilities")(head(features)), name="model")
    head.set_weights([probe.kernel, probe.bias])
    return model


def for_fine_tuning(
    model: keras.Model, images: Array, settings: Hyperparameters, kept: float = KEPT
) -> tuple[Trainable, Hyperparameters]:
    """Of a net of the zoo, with the learning rate in the units that it trains in."""
    if folded := FoldedModel.of(model, images, kept):
        return folded, replace(settings, learning_rate=settings.learning_rate / USUAL_WEIGHT)
    return KerasTrainable(model, frozen_norms=True, by_filter=True), settings


def step_back(
    model: keras.Model, start: Sequence[Array], accuracy: Callable[[], float], least: float
) -> None:
    """Towards the weights that it had at the `start`, until its accuracy is `least`."""
    end = model.get_weights()
    for share in _SHARES_KEPT:
        model.set_weights([(1 - share) * a + share * b for a, b in zip(start, end, strict=True)])
        if not share or accuracy() >= least:
            break
    if share < 1:
        note(f"Training scored under its start's {least:.1%}, so {share:.0%} of its change is kept.")


class FoldedModel(GraphTrainable):
    """A Keras model that trains as its Graph, and takes the new weights back at the end.

    Under frozen batch normalization, the steps of a filter's weights add up to a shift of its output that
    nothing takes out, and the first epoch wrecks the features. A GraphTrainable holds each layer's mean.
    """

    def __init__(self, graph: Graph, origins: dict[Op, "_KerasLayer"], images: Array, kept: float) -> None:
        self._origins, self._kept = origins, kept
        super().__init__(graph, dict.fromkeys(origins, 1.0), [images])

    @classmethod
    def of(cls, model: keras.Model, images: Array, kept: float = KEPT) -> Self | None:
        """None for a net with no batch normalization to fold, or with an op that cannot train this way."""
        if not any(isinstance(layer, keras.layers.BatchNormalization) for layer in model.layers):
            return None
        graph, layers, origins = plain(lower(model)), list(_keras_layers(model)), {}
        for op in graph.ops:
            if op.is_layer and op.input.size // op.input.channels <= _LARGEST_MAP:
                if not (origin := next((layer for layer in layers if layer.folds_to(op)), None)):
                    return None
                origins[op] = origin
        is_executable = not untrainable_op(graph) and runs_in_batches(graph, [images[:2]])
        return cls(graph, origins, images, kept) if is_executable else None

    def finish(self) -> None:
        self.keep(self._kept)
        for before, after in zip(self._start.ops, self.graph().ops, strict=True):
            if before in self._origins:
                self._origins[before].follow(before, after)


@dataclass(frozen=True)
class _KerasLayer:
    """With all that follows it folded in, it is an op whose filters are its own, each times a gain."""

    kernel: Any
    offset: Any  # its bias, or the mean that its batch normalization takes away
    sign: int  # with which the offset adds to its output

    def folds_to(self, op: Op) -> bool:
        if self.kernel.shape.num_elements() != op.weights.size or self.offset.shape != op.bias.shape:
            return False
        error = _as_kernel(op) - self._own(op) * self._gains(op)
        return bool(np.abs(error).max() <= _TOLERANCE * np.abs(op.weights).max())

    def follow(self, before: Op, after: Op) -> None:
        """Change as the op did. A filter with no gain has no say, and has learnt nothing."""
        gains = self._gains(before)
        inverse = np.divide(1, gains, out=np.zeros_like(gains), where=gains != 0)
        change = (_as_kernel(after) - _as_kernel(before)) * inverse
        self.kernel.assign_add(change.reshape(self.kernel.shape).astype(np.float32))
        self.offset.assign_add((self.sign * (after.bias - before.bias) * inverse).astype(np.float32))

    def _own(self, op: Op) -> Array:
        return np.asarray(self.kernel.numpy(), np.float64).reshape(-1, op.output.channels)

    def _gains(self, op: Op) -> Array:
        own = self._own(op)
        squares = np.square(own).sum(0)
        return np.asarray((own * _as_kernel(op)).sum(0) / np.where(squares > 0, squares, 1))


def _as_kernel(op: Op) -> Array:
    """Its weights in Keras's order, with a column for each filter."""
    return filters_of(op).reshape(op.output.channels, -1).T


def _keras_layers(model: keras.Model) -> Iterator[_KerasLayer]:
    """Those that have a place for a change of bias."""
    for layer in model.layers:
        if not hasattr(layer, "kernel"):
            continue
        readers = [node.operation for node in layer._outbound_nodes]
        if layer.use_bias:
            yield _KerasLayer(layer.kernel.value, layer.bias.value, 1)
        elif len(readers) == 1 and isinstance(readers[0], keras.layers.BatchNormalization):
            yield _KerasLayer(layer.kernel.value, readers[0].moving_mean.value, -1)
