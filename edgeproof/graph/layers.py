"""The weights of a convolution or a dense layer, seen the same way whatever its kind."""

from dataclasses import replace

import numpy as np

from edgeproof.graph.graph import POOLS, Op, Tensor, Window, constant
from edgeproof.support.arrays import Array

_POINTWISE = POOLS | {"RELU", "RELU6", "LEAKY_RELU", "ELU", "HARD_SWISH", "LOGISTIC", "TANH"}


def filters_of(op: Op) -> Array:
    """The weights as (output channel, tap, input channel within the group)."""
    weights = op.weights
    if op.kind == "DEPTHWISE_CONV_2D":
        return weights.reshape(-1, weights.shape[3], 1).transpose(1, 0, 2)
    return weights.reshape(len(weights), -1, weights.shape[-1])


def stored_layout(op: Op, filters: Array) -> Array:
    """The inverse of `filters_of`."""
    if op.kind == "DEPTHWISE_CONV_2D":
        return filters.transpose(2, 1, 0).reshape(1, *op.window.size, len(filters))
    taps = () if op.kind == "FULLY_CONNECTED" else op.window.size
    return filters.reshape(len(filters), *taps, filters.shape[2])


def with_filters(op: Op, filters: Array, bias: Array, origins: Array | None = None) -> Op:
    """In an int8 layer they are integers, and filter i keeps the scale of the old filter `origins[i]`."""

    def like(old: Tensor, values: Array) -> Tensor:
        quantization = old.quantization
        if quantization and origins is not None:
            quantization = replace(quantization, scale=quantization.scale[origins])
        return constant(values, old.dtype, quantization)

    weights, old_bias = op.inputs[1], op.inputs[-1]  # a float layer may have no bias yet
    return replace(op, inputs=(op.inputs[0], like(weights, stored_layout(op, filters)), like(old_bias, bias)))


def take_filters(op: Op, order: Array) -> Op:
    return with_filters(op, filters_of(op)[order], op.bias[order], order)


def per_filter(op: Op, values: Array) -> Array:
    """A value for each input channel, laid out to broadcast against `filters_of(op)`."""
    fan_in = op.inputs[1].channels if op.kind != "DEPTHWISE_CONV_2D" else 1
    # A dense layer flattens its input, so its channels may come round several times.
    by_group = np.resize(values, op.groups * fan_in).reshape(op.groups, 1, fan_in)
    return np.repeat(by_group, op.output.channels // op.groups, axis=0)


def is_pointwise(op: Op) -> bool:
    return op.kind == "CONV_2D" and op.has_weights and op.window == Window()


def is_dense_convolution(op: Op) -> bool:
    return op.kind == "CONV_2D" and op.has_weights and op.groups == 1


def mixes_channels(op: Op) -> bool:
    return op.has_weights and bool(op.variables) and op.kind != "DEPTHWISE_CONV_2D"


def is_channelwise(op: Op) -> bool:
    """Whether each channel of its one input makes the same channel of its output."""
    if op.kind == "DEPTHWISE_CONV_2D":
        return op.has_weights and op.input.channels == op.output.channels
    return op.kind in _POINTWISE or op.is_spatial_mean or op.spatial_pads is not None


def reads_whole_pixels(op: Op) -> bool:
    """Whether each weight meets one input channel only. A dense layer may cut rows of any length."""
    return op.kind != "FULLY_CONNECTED" or op.inputs[1].channels % op.input.channels == 0


def scale_inputs(op: Op, scale: Array) -> Op:
    """The layer that gives for x what `op` gives for x * scale."""
    return with_filters(op, filters_of(op) * per_filter(op, scale), op.bias)


def shift_inputs(op: Op, shift: Array) -> Op:
    """The layer that gives for x what `op` gives for x + shift, wherever it reads no padding."""
    filters = filters_of(op)
    return with_filters(
        op, filters, op.bias + (filters * per_filter(op, shift)).sum((1, 2), dtype=np.float64)
    )


def scale_outputs(op: Op, scale: Array, shift: Array | float = 0.0) -> Op:
    """The layer that gives y * scale + shift where `op` gives y, before the activation."""
    if steps := op.inputs[1].quantization:  # a dynamic-range layer's, which take only a positive scale
        weights = replace(
            op.inputs[1], quantization=replace(steps, scale=(steps.scale * scale).astype(np.float32))
        )
        return replace(op, inputs=(op.inputs[0], weights, constant(op.bias * scale + shift)))
    return with_filters(op, filters_of(op) * np.reshape(scale, (-1, 1, 1)), op.bias * scale + shift)
