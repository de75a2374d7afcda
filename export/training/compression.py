"""The phases of training that prune, cluster, or train in int8. Each distils the model as it was before."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from edgeproof.export.training.distillation import FEWEST_FEATURES, Distillation
from edgeproof.export.training.executor import execute_op, untrainable_op
from edgeproof.export.training.loop import Batch, Loss
from edgeproof.export.training.trainables import KerasTrainable, Parameter, Trainable
from edgeproof.graph.graph import Graph
from edgeproof.quantize.integer import real_values
from edgeproof.quantize.optimization.clustering import WeightClusters
from edgeproof.quantize.optimization.pruning import PruningMasks
from edgeproof.quantize.optimization.qat import Int8Layer, fake_quantized
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.tasks import UNLABELLED
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError

_NORMS_MOMENTUM = 0.9  # at most. At Keras's 0.99, the statistics lag a hundred steps behind the pruning.


class Pruned(KerasTrainable):
    def __init__(self, model: keras.Model, by_filter: bool, sparsity: float, steps: int) -> None:
        super().__init__(_with_features(model), by_filter=by_filter)
        self._pruning = PruningMasks(model, sparsity, steps)
        for layer in model._flatten_layers():
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = min(layer.momentum, _NORMS_MOMENTUM)

    @property
    def state(self) -> list[Any]:
        return [*super().state, *self._pruning.masks]

    def after_step(self, step: int) -> None:
        self._pruning.update(step)


class Clustered(KerasTrainable):
    def __init__(self, model: keras.Model, by_filter: bool, clusters: int) -> None:
        super().__init__(_with_features(model), frozen_norms=True, by_filter=by_filter, weight_decay=0.0)
        self._clusters = WeightClusters(model, clusters)
        self.parameters += [Parameter(centroids.value) for centroids in self._clusters.centroids]

    def __call__(self, inputs: Sequence[Any], training: bool) -> list[Any]:
        """Without dropout, whose random state would not advance in a stateless scope."""
        with keras.StatelessScope(self._clusters.clustered()):
            return super().__call__(inputs, training=False)

    @property
    def state(self) -> list[Any]:
        return [*super().state, *self._clusters.centroids]

    def finish(self) -> None:
        super().finish()
        for kernel, values in self._clusters.clustered():
            kernel.assign(values)


class FakeQuantized(Trainable):
    """An int8 Graph, with gradients that pass straight through its rounding."""

    max_gradient_norm = KerasTrainable.max_gradient_norm

    def __init__(self, graph: Graph, keep_zeros: bool) -> None:
        if op := untrainable_op(graph):
            raise EdgeproofError(
                f"--qat cannot train through {op.kind} at {op.output.name}. Leave --qat out."
            )
        self._graph = graph
        self._layers = {
            op: Int8Layer(op, keep_zeros) for op in graph.ops if op.has_weights and op.output.quantization
        }
        self.parameters = [
            Parameter(one.value) for layer in self._layers.values() for one in (layer.levels, layer.shift)
        ]

    def __call__(self, inputs: Sequence[Any], training: bool) -> list[Any]:
        values = dict(zip(self._graph.inputs, map(tf.round, inputs), strict=True))
        for op in self._graph.ops:
            if op in self._layers:
                operands = [values[op.input], *self._layers[op].real()]
            else:
                operands = [real_values(x, x.value) if x.is_constant else values[x] for x in op.inputs]
            values[op.output] = fake_quantized(op, execute_op(op, operands))
        return [values[y] for y in self._graph.outputs]

    def graph(self) -> Graph:
        ops = (self._layers[op].trained() if op in self._layers else op for op in self._graph.ops)
        return replace(self._graph, ops=tuple(ops))


def self_distillation(student: KerasTrainable, spec: ModelSpec, images: Array) -> Loss:
    """Its teacher is the student as it is now. `images` show how much its features vary."""
    original = [(weight, weight.numpy()) for weight in student.model.variables]

    def teacher(images: Any) -> list[Any]:
        with keras.StatelessScope(original):
            return list(map(tf.stop_gradient, tf.nest.flatten(student.model(images, training=False))))

    distillation = Distillation.of(spec.outputs, [values.numpy() for values in teacher(images)])
    return lambda batch, outputs: distillation.loss(teacher(*batch.inputs), outputs, batch.classes)


def float_distillation(teacher: KerasTrainable, spec: ModelSpec, images: Array) -> Loss:
    """For its int8 network. The labels are left out, since that is held to the float one's outputs."""
    distillation = Distillation.of(spec.outputs, [y.numpy() for y in teacher([images], training=False)])

    def loss(batch: Batch, outputs: list[Any]) -> Any:
        expected = list(map(tf.stop_gradient, teacher(batch.inputs, training=False)))
        return distillation.loss(expected, outputs, tf.fill(batch.classes.shape, UNLABELLED))

    return loss


def _with_features(model: keras.Model) -> keras.Model:
    """With what its last layer reads as a second output, where that is a vector."""
    last = next(layer for layer in reversed(model.layers) if layer.weights)
    x = last.input if isinstance(last, keras.layers.Dense) else None
    if x is None or len(x.shape) != 2 or x.shape[1] < FEWEST_FEATURES:
        return model
    return keras.Model(model.inputs[0], [model.outputs[0], x])
