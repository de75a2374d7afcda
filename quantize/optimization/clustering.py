"""Weight clustering: each layer keeps a few distinct values, so that its file compresses well."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow_model_optimization.python.core.clustering.keras.cluster_config import GradientAggregation
from tensorflow_model_optimization.python.core.clustering.keras.clustering_algorithm import (
    ClusteringAlgorithm,
)
from tensorflow_model_optimization.python.core.clustering.keras.clustering_centroids import (
    KmeansPlusPlusCentroidsInitialisation,
)

from edgeproof.models.training.learner import Learner

_FEWEST_WEIGHTS = 2048  # a smaller layer, like a depthwise one, would lose much and save little


class Clusterer(Learner):
    """The centroids learn, and so do the weights behind them, which may then change clusters."""

    title = "Clustering"

    def __init__(self, model: keras.Model, clusters: int) -> None:
        super().__init__(model, frozen_norms=True)
        self._kernels = [
            layer.kernel
            for layer in model._flatten_layers()
            if isinstance(layer, keras.layers.Conv2D | keras.layers.Dense)
            and layer.trainable
            and tf.size(layer.kernel) >= _FEWEST_WEIGHTS
        ]
        self._centroids = [
            keras.Variable(
                KmeansPlusPlusCentroidsInitialisation(kernel.value, clusters).get_cluster_centroids()
            )
            for kernel in self._kernels
        ]

    @property
    def trainable(self) -> list[Any]:
        return [*super().trainable, *self._centroids]

    @property
    def state(self) -> list[Any]:
        return [*super().state, *self._centroids]

    def forward(self, images: Any, training: bool) -> Any:
        """Without dropout, whose random state would not advance in a stateless scope."""
        with keras.StatelessScope(self._clustered()):
            return super().forward(images, training=False)

    def finish(self) -> None:
        super().finish()
        for kernel, values in self._clustered():
            kernel.assign(values)

    def _clustered(self) -> list[tuple[Any, Any]]:
        pairs = []
        for kernel, centroids in zip(self._kernels, self._centroids, strict=True):
            lookup = ClusteringAlgorithm(centroids.value, GradientAggregation.AVG)
            pairs.append(
                (kernel, lookup.get_clustered_weight(lookup.get_pulling_indices(kernel.value), kernel.value))
            )
        return pairs
