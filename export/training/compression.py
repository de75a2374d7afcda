"""The phases of training that prune, cluster, or train in int8. Each distils the model as it was before."""

from typing import Any

import keras
import tensorflow as tf

from edgeproof.export.training.distillation import FEWEST_FEATURES, Distillation
from edgeproof.export.training.learner import Learner
from edgeproof.graph.graph import Graph
from edgeproof.quantize.optimization.clustering import WeightClusters
from edgeproof.quantize.optimization.pruning import PruningMasks
from edgeproof.quantize.optimization.qat import FakeQuantNetwork
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.tasks import UNLABELLED
from edgeproof.support.arrays import Array

_NORMS_MOMENTUM = 0.9  # at most. At Keras's 0.99, the statistics lag a hundred steps behind the pruning.


class DistillingLearner(Learner):
    def __init__(self, model: keras.Model, spec: ModelSpec, images: Array, frozen_norms: bool) -> None:
        """`images` show how much the model's features vary."""
        self._taught = _with_features(model)
        self._original = [weight.numpy() for weight in model.variables]
        super().__init__(model, frozen_norms)
        self._distillation = Distillation.of(spec.outputs, [end.numpy() for end in self._expected(images)])

    def ends(self, images: Any) -> list[Any]:
        return list(tf.nest.flatten(self._taught(images, training=True)))

    def loss(self, images: Any, classes: Any) -> Any:
        return self._distillation.loss(self._expected(images), self.ends(images), classes)

    def _expected(self, images: Any) -> list[Any]:
        with keras.StatelessScope(list(zip(self.model.variables, self._original, strict=True))):
            return list(map(tf.stop_gradient, tf.nest.flatten(self._taught(images, training=False))))


class PruningLearner(DistillingLearner):
    title = "Pruning"

    def __init__(
        self, model: keras.Model, spec: ModelSpec, images: Array, sparsity: float, steps: int
    ) -> None:
        super().__init__(model, spec, images, frozen_norms=False)
        self._pruning = PruningMasks(model, sparsity, steps)
        for layer in model._flatten_layers():
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = min(layer.momentum, _NORMS_MOMENTUM)

    @property
    def state(self) -> list[Any]:
        return [*super().state, *self._pruning.masks]

    def after_step(self, step: int) -> None:
        self._pruning.update(step)


class ClusteringLearner(DistillingLearner):
    title = "Clustering"

    def __init__(self, model: keras.Model, spec: ModelSpec, images: Array, clusters: int) -> None:
        super().__init__(model, spec, images, frozen_norms=True)
        self._clusters = WeightClusters(model, clusters)

    @property
    def trainable(self) -> list[Any]:
        return [*super().trainable, *self._clusters.centroids]

    @property
    def state(self) -> list[Any]:
        return [*super().state, *self._clusters.centroids]

    def ends(self, images: Any) -> list[Any]:
        """Without dropout, whose random state would not advance in a stateless scope."""
        with keras.StatelessScope(self._clusters.clustered()):
            return list(tf.nest.flatten(self._taught(images, training=False)))

    def forward(self, images: Any, training: bool) -> Any:
        with keras.StatelessScope(self._clusters.clustered()):
            return super().forward(images, training=False)

    def finish(self) -> None:
        super().finish()
        for kernel, values in self._clusters.clustered():
            kernel.assign(values)


class QatLearner(Learner):
    """Distils the float `model` into its own int8 network."""

    title = "Quantization-aware training"

    def __init__(
        self, model: keras.Model, spec: ModelSpec, images: Array, graph: Graph, keep_zeros: bool
    ) -> None:
        super().__init__(model)
        self._distillation = Distillation.of(spec.outputs, [model(images).numpy()])
        self.network = FakeQuantNetwork(graph, keep_zeros)

    @property
    def trainable(self) -> list[Any]:
        return self.network.trainable

    @property
    def state(self) -> list[Any]:
        return self.trainable

    def forward(self, images: Any, training: bool) -> Any:
        return self.network(images)

    def loss(self, images: Any, classes: Any) -> Any:
        """The labels are left out, since the int8 file is held to the float one's outputs."""
        expected = tf.stop_gradient(self.model(tf.round(images), training=False))
        return self._distillation.loss([expected], [self.network(images)], tf.fill(classes.shape, UNLABELLED))


def _with_features(model: keras.Model) -> keras.Model:
    """With what its last layer reads as a second output, where that is a vector."""
    last = next(layer for layer in reversed(model.layers) if layer.weights)
    x = last.input if isinstance(last, keras.layers.Dense) else None
    if x is None or len(x.shape) != 2 or x.shape[1] < FEWEST_FEATURES:
        return model
    return keras.Model(model.inputs[0], [model.outputs[0], x])
