"""Quantization-aware training: the int8 network itself learns to answer as the float model does.

It starts from the post-training result, and keeps that one's ranges, so the ties and ratios of scales that
the runtimes need still hold.
"""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow_model_optimization.python.core.quantization.keras.quant_ops import FixedQuantize

from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.graph.layers import filters_of, with_filters
from edgeproof.quantize.integer import INT8, real_values
from edgeproof.quantize.kinds import MOVES
from edgeproof.quantize.optimization.simulation import simulate, untrainable_op
from edgeproof.quantize.rounding import LIMIT, pair_stride, round_to_nearest
from edgeproof.quantize.scales import MAX_BIAS
from edgeproof.support.errors import EdgeproofError

LEARNING_RATE = 0.03  # int8 levels a step


class Int8Layer(keras.layers.Layer):  # type: ignore[misc]
    """One layer's weights, counted in their own int8 levels, and its bias in those of its output."""

    def __init__(self, op: Op, keep_zeros: bool) -> None:
        super().__init__()
        weights, bias = op.inputs[1:]
        assert weights.quantization and bias.quantization
        self._op = op
        shape = [1] * len(weights.shape)
        shape[weights.quantization.axis] = -1
        self._steps = weights.quantization.scale.reshape(shape)
        self._bias_levels = bias.quantization.scale / np.float32(op.output.step)
        self._free = (op.weights != 0 if keep_zeros else np.ones(())).astype(np.float32)
        self.levels = keras.Variable(op.weights.astype(np.float32))
        self.shift = keras.Variable((op.bias * self._bias_levels).astype(np.float32))

    def real(self) -> list[Any]:
        rounded = FixedQuantize(self.levels * self._free, -LIMIT, LIMIT, narrow_range=True)
        return [rounded * self._steps, self.shift * self._op.output.step]

    def trained(self) -> Op:
        op = self._op
        levels = replace(op.inputs[1], data=self.levels.numpy() * self._free)
        filters = filters_of(replace(op, inputs=(op.inputs[0], levels, op.inputs[2])))
        by_input = filters.reshape(1, len(filters), -1).transpose(0, 2, 1)
        integers = round_to_nearest(by_input, np.ones((1, len(filters))), pair_stride(op))
        bias = np.clip(np.rint(self.shift.numpy() / self._bias_levels), -MAX_BIAS, MAX_BIAS)
        return with_filters(op, integers[0].T.reshape(filters.shape), bias)


class FakeQuantNetwork:
    """An int8 Graph in TensorFlow, with gradients that pass straight through its rounding."""

    def __init__(self, graph: Graph, keep_zeros: bool) -> None:
        if op := untrainable_op(graph):
            raise EdgeproofError(
                f"--qat cannot train through {op.kind} at {op.output.name}. Leave --qat out."
            )
        self._graph = graph
        self._layers = {
            op: Int8Layer(op, keep_zeros) for op in graph.ops if op.has_weights and op.output.quantization
        }

    @property
    def trainable(self) -> list[Any]:
        return [variable for layer in self._layers.values() for variable in (layer.levels, layer.shift)]

    def __call__(self, images: Any) -> Any:
        values = {self._graph.inputs[0]: tf.round(images)}
        for op in self._graph.ops:
            if op in self._layers:
                inputs = [values[op.input], *self._layers[op].real()]
            else:
                inputs = [real_values(x, x.value) if x.is_constant else values[x] for x in op.inputs]
            y = simulate(op, inputs)
            exact = op.output.dtype != INT8 or op.kind in MOVES - {"AVERAGE_POOL_2D"}
            values[op.output] = y if exact else FixedQuantize(y, *_range_of(op.output))
        return values[self._graph.outputs[0]]

    def graph(self) -> Graph:
        ops = (self._layers[op].trained() if op in self._layers else op for op in self._graph.ops)
        return replace(self._graph, ops=tuple(ops))


def _range_of(tensor: Tensor) -> list[float]:
    return list(map(float, real_values(tensor, np.array([-128, 127]))))
