"""What the loop trains: a Keras model or a Graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from edgeproof.export.training.executor import convolve, execute, is_strided_pointwise
from edgeproof.graph.graph import Graph, Op, constant
from edgeproof.graph.layers import filters_of, per_filter, stored_layout
from edgeproof.support.arrays import Array

USUAL_WEIGHT = 0.05  # the RMS of a filter that learns at the plain rate
_WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class Parameter:
    variable: tf.Variable
    unit: Array | None = None  # multiplies the learning rate, and broadcasts to the variable
    weight_decay: float = 0.0


class Trainable(ABC):
    parameters: list[Parameter]
    max_gradient_norm: float | None = None

    @abstractmethod
    def __call__(self, inputs: Sequence[Any], training: bool) -> list[Any]:
        """The outputs for a batch."""

    @property
    def state(self) -> list[Any]:
        """The variables that a checkpoint must hold."""
        return [one.variable for one in self.parameters]

    def after_step(self, step: int) -> None:  # noqa: B027
        """For a constraint on the weights."""

    def finish(self) -> None:  # noqa: B027
        """Leave the network as it is to be stored."""


class KerasTrainable(Trainable):
    """A model of one input, which is trained in place."""

    max_gradient_norm = 5.0

    def __init__(
        self,
        model: keras.Model,
        frozen_norms: bool = False,
        by_filter: bool = False,
        weight_decay: float = _WEIGHT_DECAY,
    ) -> None:
        """A few photos would spoil the statistics of pretrained batch normalization, hence `frozen_norms`.

        That magnifies a nearly dead filter hundreds of times, so steps `by_filter` follow each one's size.
        """
        self.model, layers = model, model._flatten_layers()
        norms = (one for one in layers if isinstance(one, keras.layers.BatchNormalization))
        self._frozen = [layer for layer in norms if frozen_norms and layer.trainable]
        for layer in self._frozen:
            layer.trainable = False
        on_cpu = not tf.config.list_physical_devices("GPU")
        self._rerouted = [layer for layer in layers if on_cpu and _trains_badly(layer)]
        for layer in self._rerouted:
            layer.call = partial(_call_convolve, layer)
        units = _filter_sizes(model) if by_filter else {}
        self.parameters = [
            Parameter(weight.value, units.get(id(weight)), weight_decay if weight.ndim > 1 else 0.0)
            for weight in model.trainable_variables
        ]

    def __call__(self, inputs: Sequence[Any], training: bool) -> list[Any]:
        return list(tf.nest.flatten(self.model(*inputs, training=training)))

    @property
    def state(self) -> list[Any]:
        return list(self.model.variables)

    def finish(self) -> None:
        for layer in self._frozen:
            layer.trainable = True
        for layer in self._rerouted:
            del layer.call


def _trains_badly(layer: keras.Layer) -> bool:
    """On a CPU, by TensorFlow's own kernel."""
    if type(layer) is not keras.layers.Conv2D or layer.data_format != "channels_last":
        return False
    return bool(layer.groups > 1) or is_strided_pointwise(layer.kernel_size, layer.strides)


def _call_convolve(layer: keras.layers.Conv2D, x: Any) -> Any:
    kernel = keras.ops.convert_to_tensor(layer.kernel)
    y = convolve(x, kernel, layer.strides, layer.padding.upper(), layer.dilation_rate)
    return layer.activation(y + layer.bias if layer.use_bias else y)


def _filter_sizes(model: keras.Model) -> dict[int, Array]:
    """By the id of each kernel. Small filters take smaller steps, and none takes larger ones."""
    sizes = {}
    for layer in model._flatten_layers():
        for weight in (own for own in layer._trainable_variables if own.name.endswith("kernel")):
            depthwise = isinstance(layer, keras.layers.DepthwiseConv2D) or "depthwise" in weight.name
            axes = (0, 1) if depthwise else tuple(range(weight.ndim - 1))
            size = np.sqrt(np.square(weight.numpy()).mean(axes, keepdims=True)) / USUAL_WEIGHT
            sizes[id(weight)] = np.minimum(size, 1)
    return sizes


class GraphTrainable(Trainable):
    """All changes to some of a Graph's layers as one vector, in units that suit one learning rate.

    Batch normalization is folded away, so this does its work: a weight moves in proportion to its filter, and
    the bias follows so that the layer's mean output stays where it is.
    """

    def __init__(self, graph: Graph, rates: Mapping[Op, float], inputs: Sequence[Array]) -> None:
        """`rates` has the layers to train, each with a factor for its weights' learning rate.

        `inputs` are a batch that shows what each one reads.
        """
        self._start = graph
        self._units: dict[Op, tuple[Array, Array, Array]] = {}

        def measure(op: Op, operands: list[Any]) -> list[Any]:
            if op in rates:
                self._units[op] = _units_of(op, rates[op], operands[0].numpy())
            return operands

        self.first_outputs = execute(graph, inputs, measure)
        self._sizes = [size for op in self._units for size in (op.weights.size, op.output.channels)]
        self._changes = tf.Variable(tf.zeros(sum(self._sizes)))
        self.parameters = [Parameter(self._changes)]

    def __call__(self, inputs: Sequence[Any], training: bool) -> list[Any]:
        layers = self._layers()
        return execute(self._start, inputs, lambda op, own: [own[0], *layers.get(op, own[1:])])

    def graph(self) -> Graph:
        """As it now is. The ops keep their order."""
        trained = {
            op: replace(op, inputs=(op.input, constant(weights.numpy()), constant(bias.numpy())))
            for op, (weights, bias) in self._layers().items()
        }
        return replace(self._start, ops=tuple(trained.get(op, op) for op in self._start.ops))

    def keep(self, share: float) -> None:
        """Of the changes so far. With none, even a NaN goes."""
        self._changes.assign(tf.math.multiply_no_nan(self._changes, share))

    def _layers(self) -> dict[Op, list[Any]]:
        """Each one's weights and bias."""
        parts, layers = iter(tf.split(self._changes, self._sizes)), {}
        for op, (weight_unit, bias_unit, input_means) in self._units.items():
            change = tf.reshape(next(parts), op.weights.shape) * weight_unit
            shift = tf.reduce_sum(change * input_means, _filter_axes(op))
            layers[op] = [op.weights + change, op.bias + next(parts) * bias_unit - shift]
        return layers


def _units_of(op: Op, rate: float, x: Array) -> tuple[Array, Array, Array]:
    """Of a step in the weights and of one in the bias, and the mean of what each weight meets in `x`."""
    rows, filters = x.reshape(-1, op.input.channels), filters_of(op)
    weight_unit = rate * np.sqrt(np.square(op.weights).mean(_filter_axes(op), keepdims=True))
    output_spread = np.sqrt((np.square(filters) * per_filter(op, rows.var(0))).sum((1, 2)))
    input_means = stored_layout(op, np.broadcast_to(per_filter(op, rows.mean(0)), filters.shape))
    return weight_unit, output_spread, input_means


def _filter_axes(op: Op) -> tuple[int, ...]:
    """Those of its weights that lie within one filter."""
    return (0, 1, 2) if op.kind == "DEPTHWISE_CONV_2D" else tuple(range(1, op.weights.ndim))
