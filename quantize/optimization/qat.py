"""Quantization-aware training: the int8 network itself learns to answer as the float model does.

It starts from the post-training result, and keeps that one's ranges, so the ties and ratios of scales that
the runtimes need still hold.
"""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from tensorflow_model_optimization.python.core.quantization.keras.quant_ops import FixedQuantize

from edgeproof.graph.graph import Op
from edgeproof.graph.layers import filters_of, with_filters
from edgeproof.quantize.integer import INT8, real_values
from edgeproof.quantize.kinds import MOVES
from edgeproof.quantize.rounding import LIMIT, pair_stride, round_to_nearest
from edgeproof.quantize.scales import MAX_BIAS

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


def fake_quantized(op: Op, y: Any) -> Any:
    """Its real output, rounded as the runtime rounds it. Gradients pass straight through."""
    if op.output.dtype != INT8 or op.kind in MOVES - {"AVERAGE_POOL_2D"}:
        return y
    return FixedQuantize(y, *map(float, real_values(op.output, np.array([-128, 127]))))
