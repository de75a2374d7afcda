"""Convolutions reshaped to fit the runtimes' fast kernels. Added weights are zeros."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import NO_PADS, Op, Tensor, Window
from edgeproof.graph.layers import filters_of, is_dense_convolution, with_filters
from edgeproof.quantize.costs import CHANNEL_TILE

MAX_TAPS = 25  # of XNNPACK's depthwise kernels; beyond them it runs a convolution for each channel
_DOT_PRODUCT = 4  # bytes
_REQUANTIZING, _TAP = 32, 3  # what a tile and each of its taps cost beside their bytes, on a Cortex-A76
_MOST_COST = 0.8  # of the narrower fold's: x86 pays for the added zeros, so ARM must gain much
_TINY_LAYER = 2**15  # multiply-adds, which take less time than a pad, two reshapes and a slice around them


def grouped_as_depthwise(edit: Editor, op: Op) -> Tensor | None:
    """A convolution with a group for each channel is a depthwise one. Keras' ConvNeXt is written so."""
    if (
        op.kind != "CONV_2D"
        or not op.has_weights
        or not 1 < op.groups == op.input.channels == op.output.channels
    ):
        return None
    weights = op.weights.swapaxes(0, 3)
    return edit.weighted("DEPTHWISE_CONV_2D", op.input, weights, op.bias, op.window, op.activation)


def depthwise_in_strips(edit: Editor, op: Op) -> Tensor | None:
    """depthwise(x, W) = the sum of depthwise(x shifted up, some rows of W)"""
    window = op.window
    (height, width), x = window.size, op.inputs[0]
    if op.kind != "DEPTHWISE_CONV_2D" or not op.has_weights or not width <= MAX_TAPS < height * width:
        return None
    strips = []
    for row in range(0, height, MAX_TAPS // width):
        weights = op.weights[:, row : row + MAX_TAPS // width]
        strip = replace(window, size=(weights.shape[1], width))
        first = row * window.dilation[0] - window.pads[0][0]
        stop = first + (op.output.shape[1] - 1) * window.stride[0] + strip.span[0]
        if stop > 0 and first < x.shape[1]:  # or else it only ever sees padding
            strip = replace(strip, pads=((max(-first, 0), max(stop - x.shape[1], 0)), window.pads[1]))
            if x.shape[1] - stop < window.stride[0]:
                stop = x.shape[1]  # the stride skips those rows without a copy
            rows = edit.slice(x, max(first, 0), stop, axis=1)
            strips.append((rows, weights, strip))
    *others, last = (
        edit.weighted(
            op.kind,
            rows,
            weights,
            0.0 if i else op.bias,
            strip,
            op.activation if len(strips) == 1 else "NONE",
        )
        for i, (rows, weights, strip) in enumerate(strips)
    )
    if not others:
        return last
    return edit.binary("ADD", reduce(lambda a, b: edit.binary("ADD", a, b), others), last, op.activation)


def merge_groups_to_8(edit: Editor, op: Op) -> Tensor | None:
    """A convolution in 2g groups is one in g groups whose weights are block diagonal."""
    return _merge_groups(edit, op, 8)


def merge_groups_to_16(edit: Editor, op: Op) -> Tensor | None:
    """The same once more, which pays where vectors are wide."""
    return _merge_groups(edit, op, 16)


def _merge_groups(edit: Editor, op: Op, width: int) -> Tensor | None:
    if (
        op.kind != "CONV_2D"
        or not op.has_weights
        or op.groups % 2
        or 2 * op.output.channels > width * op.groups
    ):
        return None
    filters = filters_of(op)
    if 2 * filters.shape[2] > width:
        return None
    is_second = (np.arange(len(filters)) // (len(filters) // op.groups) % 2 == 1)[:, None, None]
    return edit.clone(
        with_filters(op, np.concatenate([filters * ~is_second, filters * is_second], 2), op.bias)
    )


def fold_two_columns(edit: Editor, op: Op) -> Tensor | None:
    """A convolution on grey or RGB is one on pixels side by side, whose bytes fill an int8 dot product."""
    return _fold_columns(edit, op, 2, _DOT_PRODUCT)


def fold_cheaper_columns(edit: Editor, op: Op) -> Tensor | None:
    """The same on four RGB pixels, where that fills XNNPACK's tiles better than two do, or has fewer taps."""
    if op.window.stride[1] != 2 or op.inputs[0].channels != 3:
        return None
    pays = _folded_cost(op, 4) <= _MOST_COST * _folded_cost(op, 2)
    return _fold_columns(edit, op, 4, _DOT_PRODUCT) if pays else None


def _folded_cost(op: Op, fold: int) -> float:
    """For each pixel of the output, in the time that a tile takes for a byte of its input."""
    (rows, columns), stride = op.window.size, op.window.stride[1]
    together, taps = fold // stride, rows * math.ceil((columns + fold - stride) / fold)
    depth = _DOT_PRODUCT * math.ceil(fold * op.inputs[0].channels / _DOT_PRODUCT)
    tiles = math.ceil(together * op.output.channels / CHANNEL_TILE)
    return tiles * (_REQUANTIZING + taps * (_TAP + depth)) / together


def fold_four_columns(edit: Editor, op: Op) -> Tensor | None:
    """The same for ONNX Runtime, whose fast kernel takes only multiples of four channels."""
    return _fold_columns(edit, op, 4, _DOT_PRODUCT)


def fold_strided_columns(edit: Editor, op: Op) -> Tensor | None:
    """The same on grey, as far as it repeats no filter: for a file that is too small to afford the others."""
    stride = op.window.stride[1]
    return _fold_columns(edit, op, stride, stride) if stride > 1 and op.inputs[0].channels == 1 else None


def _fold_columns(edit: Editor, op: Op, fold: int, least_channels: int) -> Tensor | None:
    window, x = op.window, op.inputs[0]
    if not (is_dense_convolution(op) and x.quantization and x.channels <= 3 and window.dilation == (1, 1)):
        return None
    if x.channels < 3 and op.macs < _TINY_LAYER:
        return None
    fold = max(fold, least_channels // x.channels)
    (rows, columns), stride = window.size, window.stride[1]
    if fold % stride or columns == 1 or x.shape[0] != 1:
        return None
    together, (_, height, width, filters) = fold // stride, op.output.shape
    span = math.ceil((columns + fold - stride) / fold)
    weights = np.zeros((together, filters, rows, span * fold, x.channels), op.weights.dtype)
    for i in range(together):
        weights[i, :, :, i * stride : i * stride + columns] = op.weights

    blocks, left = math.ceil(width / together), window.pads[1][0]
    spare = (blocks + span - 1) * fold - left - x.shape[2]
    x = edit.slice(x, 0, x.shape[2] + min(spare, 0), axis=2)
    if left or spare > 0:
        x = edit.pad(x, [(0, 0), (0, 0), (left, max(spare, 0)), (0, 0)])
    x = edit.reshape(x, (1, x.shape[1], x.shape[2] // fold, fold * x.channels))
    wide = replace(op, window=Window((rows, span), (window.stride[0], 1), (window.pads[0], NO_PADS[1])))
    origins = np.tile(np.arange(filters), together)
    wide = with_filters(wide, weights.reshape(len(origins), -1, x.channels), op.bias[origins], origins)
    y = edit.clone(wide, x, shape=(1, height, blocks, len(origins)))
    return edit.slice(edit.reshape(y, (1, height, blocks * together, filters)), 0, width, axis=2)


def fold_colours_into_columns(edit: Editor, op: Op) -> Tensor | None:
    """A convolution on RGB is one on a grey image thrice as wide, which needs no transpose to be NCHW."""
    window, x = op.window, op.inputs[0]
    if not (is_dense_convolution(op) and x.channels == 3 and window.dilation == (1, 1)):
        return None
    left, right = window.pads[1]
    wide = Window(
        (window.size[0], 3 * window.size[1]),
        (window.stride[0], 3 * window.stride[1]),
        (window.pads[0], (3 * left, 3 * right)),
    )
    layer = with_filters(replace(op, window=wide), op.weights.reshape(op.output.channels, -1, 1), op.bias)
    return edit.clone(layer, edit.reshape(x, (*x.shape[:2], 3 * x.shape[2], 1)))
