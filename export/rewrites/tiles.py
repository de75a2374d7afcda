"""Channel counts rounded up to what a kernel does at once. Added weights are zeros."""

import math

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import FLOAT32, Op, Tensor
from edgeproof.graph.layers import filters_of, is_dense_convolution, with_filters
from edgeproof.support.arrays import Array

_ADDED = -1  # in a list of channels
_LANES = 16  # int8 channels in a vector
_FLOAT_LANES = 4  # for ONNX Runtime's blocked layout on x86. More would only cost, on ARM.
_FLOAT_TILE, _NARROW_TILE = 8, 2  # filters in XNNPACK's kernels on ARM. The narrow one is half as fast.
_SLICE = 400  # multiply-adds that take as long as to copy a pixel's channels, twice over


def round_up_depthwise(edit: Editor, op: Op) -> Tensor | None:
    """conv(depthwise(conv(x))) is the same with more channels in the middle. ONNX Runtime's fast depthwise
    kernels take only whole vectors."""
    layers = _convolution_and_depthwise(edit, op.input) if is_dense_convolution(op) else None
    lanes = _LANES if op.output.quantization else _FLOAT_LANES
    if not layers or layers[0].groups > 1 or not (added := -op.input.channels % lanes):
        return None
    channels = np.r_[: op.input.channels, [_ADDED] * added]
    filters = np.pad(filters_of(op), ((0, 0), (0, 0), (0, added)))
    return edit.clone(with_filters(op, filters, op.bias), _with_channels(edit, layers, channels))


def round_up_filters(edit: Editor, op: Op) -> Tensor | None:
    """conv(x, W) = conv(x, [W 0])[..., :n]. XNNPACK runs all of a float layer on its narrow kernel to spare
    the wide one a few empty lanes."""
    if op.kind != "CONV_2D" or not op.has_weights or op.weights.dtype != FLOAT32:
        return None
    count = op.output.channels // op.groups
    narrow, wide = (math.ceil(count / tile) * tile for tile in (_NARROW_TILE, _FLOAT_TILE))
    runs_narrow = count < _FLOAT_TILE or (narrow < wide and 100 * (wide - count) > count)  # XNNPACK's rule
    saving = (2 * narrow - wide) * op.weights[0].size
    is_pruned = (
        2 * np.count_nonzero(op.weights) < op.weights.size
    )  # a slice would end the sparse kernels' run
    if not runs_narrow or saving < _SLICE or op.output.size == op.output.channels or is_pruned:
        return None
    channels = _padded(np.arange(op.output.channels).reshape(op.groups, count), wide)
    y = _with_channels(edit, [op], channels.ravel())
    if op.groups > 1:
        y = edit.reshape(y, (1, y.size // y.channels, op.groups, wide))
    return edit.reshape(edit.slice(y, 0, count), op.output.shape)


def _convolution_and_depthwise(edit: Editor, y: Tensor) -> list[Op] | None:
    """The two layers that make `y`, each with any leaky ReLU, if nothing else reads what they make."""
    chain: list[Op] = []
    for kind in ("DEPTHWISE_CONV_2D", "CONV_2D"):
        if leaky := edit.private_producer(y, "LEAKY_RELU"):
            chain, y = [leaky, *chain], leaky.input
        if not ((layer := edit.private_producer(y, kind)) and layer.has_weights):
            return None
        chain, y = [layer, *chain], layer.input
    return chain if chain[0].output.channels == chain[-1].output.channels else None


def _with_channels(edit: Editor, layers: list[Op], channels: Array) -> Tensor:
    """A convolution and any channelwise ops behind it, making these of their channels."""
    x, is_kept = layers[0].input, channels != _ADDED
    for layer in layers:
        if layer.has_weights:
            filters = filters_of(layer)[channels] * is_kept[:, None, None]
            layer = with_filters(layer, filters, layer.bias[channels] * is_kept, channels)
        x = edit.clone(layer, x, shape=(*layer.output.shape[:3], len(channels)))
    return x


def _padded(channels: Array, length: int) -> Array:
    pads = [(0, 0)] * (channels.ndim - 1) + [(0, length - channels.shape[-1])]
    return np.pad(channels, pads, constant_values=_ADDED)
