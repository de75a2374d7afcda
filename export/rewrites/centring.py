"""Raw pixels into a padded convolution on an NPU or a microcontroller, where a frame would be a copy.

A convolution pads with zeros, so the pixels must be centred first. An Ethos-U stores a map in blocks of 16
channels, and so spends five times the SRAM on the output of a depthwise layer over RGB.
"""

import math
from dataclasses import replace

import numpy as np

from edgeproof.export.rewrites.pixels import reach_of
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import CONVOLUTIONS, NO_PADS, Op, Tensor, Window, constant
from edgeproof.graph.layers import filters_of, scale_inputs, shift_inputs, take_filters, with_filters
from edgeproof.quantize.integer import real_values
from edgeproof.support.arrays import Array

_INT8_MAX = 127
_NEAR_GREY = 13  # levels by which a channel's mean may be off the grey: ImageNet's blue is 10 to 12 under
_FOLD, _STRIDE = 4, 2  # four RGB pixels are 12 of a block's 16 channels, and give two columns of output


def centre_on_grey(edit: Editor, op: Op) -> Tensor | None:
    """conv(x * s + t) = conv'(x - g), but that its padding is the grey g nearest to the mean colour -t / s.

    One number for all channels is subtracted in place.
    """
    normalize = _normalization(edit, op)
    if not normalize or _is_narrow(op) or not (scale := normalize.weights.ravel()).all():
        return None
    if (grey := _grey_near(-normalize.bias / scale)) is None:
        return None
    layer = scale_inputs(shift_inputs(op, normalize.bias + grey * scale), scale)
    return edit.clone(layer, edit.binary("ADD", normalize.input, constant(-grey)))


def centre_four_columns(edit: Editor, op: Op) -> Tensor | None:
    """conv(depthwise(x)) is the same on four pixels side by side, which is thrice as fast as a subtraction.

    The reshape behind it makes the NPU hold the whole output, so this is only for a layer of few filters.
    """
    normalize = _normalization(edit, op)
    if not (normalize and _is_narrow(op)):
        return None
    (_, height, width, colours), filters = op.input.shape, op.output.channels
    wide = edit.reshape(normalize.input, (1, height, width // _FOLD, _FOLD * colours))
    centred = edit.clone(take_filters(normalize, np.tile(np.arange(colours), _FOLD)), wide, shape=wide.shape)

    (rows, columns), left = op.window.size, op.window.pads[1][0]
    blocks_left, together = math.ceil(left / _FOLD), _FOLD // _STRIDE
    starts = _FOLD * blocks_left - left + _STRIDE * np.arange(together)
    span = math.ceil((starts[-1] + columns) / _FOLD)
    weights = np.zeros((together, filters, rows, span * _FOLD, colours), op.weights.dtype)
    for own, start in zip(weights, starts, strict=True):
        own[:, :, start : start + columns] = op.weights
    pads = op.window.pads[0], (blocks_left, span - 1 - blocks_left)
    layer = replace(op, window=Window((rows, span), (op.window.stride[0], 1), pads))
    origins = np.tile(np.arange(filters), together)
    layer = with_filters(layer, weights.reshape(len(origins), -1, wide.channels), op.bias[origins], origins)
    y = edit.clone(layer, centred, shape=(1, op.output.shape[1], width // _FOLD, len(origins)))
    return edit.reshape(y, op.output.shape)


def convert_pixels_in_rows(edit: Editor, op: Op) -> Tensor | None:
    """int8(uint8 pixels) = the same with each row as one vector, which fills its blocks."""
    if op.kind != "QUANTIZE" or op.input.dtype != np.uint8 or op.input.shape[2] == 1:
        return None
    batch, height, width, colours = op.input.shape
    rows = edit.reshape(op.input, (batch, height, 1, width * colours))
    return edit.reshape(edit.clone(op, rows, shape=rows.shape), op.output.shape)


def unframe_pixels(edit: Editor, op: Op) -> Tensor | None:
    """conv(x in a frame, W, b) = conv(x - g, W, b + W · g), padded, in an int8 network stored for a CPU."""
    if op.kind not in CONVOLUTIONS or not op.has_weights or op.window.pads != NO_PADS:
        return None
    x, pads = op.input, [(0, 0), (0, 0)]
    strips: list[Tensor] = []
    while (frame := edit.producer(x, "CONCATENATION")) and len(frame.variables) == 1 and frame.axis in (1, 2):
        x, strips = frame.input, [*strips, *(part for part in frame.inputs if part.is_constant)]
        before = sum(part.shape[frame.axis] for part in frame.inputs[: frame.inputs.index(x)])
        pads[frame.axis - 1] = before, max(0, reach_of(op, frame.axis) - x.shape[frame.axis] - before)
    if not (strips and x.quantization and _is_pixels(edit, x)):
        return None
    if (grey := _grey_near(real_values(strips[0], strips[0].value[0, 0, 0]))) is None:
        return None
    shifted = replace(x.quantization, zero_point=x.quantization.zero_point + grey)
    centred = replace(x, name=f"{x.name}/centred", quantization=shifted)
    minus_grey = constant(_INT8_MAX - grey, x.dtype, replace(x.quantization, zero_point=_INT8_MAX))
    edit.register(Op("ADD", (x, minus_grey), (centred,)))
    filters = filters_of(op)
    layer = with_filters(op, filters, op.bias + grey * filters.sum((1, 2), dtype=np.int64))
    return edit.clone(layer, centred, window=replace(op.window, pads=(pads[0], pads[1])))


def _grey_near(colour: Array) -> int | None:
    grey = round(float(colour.mean()))
    return grey if 0 <= grey <= 255 and np.abs(colour - grey).max() <= _NEAR_GREY else None


def _is_pixels(edit: Editor, x: Tensor) -> bool:
    """In an int8 network, they come from uint8 and keep their step of 1."""
    conversion = edit.producer(x, "QUANTIZE")
    return (conversion.input.dtype == np.uint8 and x.step == 1) if conversion else x in edit.images


def _normalization(edit: Editor, op: Op) -> Op | None:
    """The scale and shift between the pixels and a padded convolution, once they are a depthwise layer."""
    if op.kind not in CONVOLUTIONS or not op.has_weights or op.window.pads == NO_PADS:
        return None
    layer = edit.producer(op.input, "DEPTHWISE_CONV_2D")
    if not layer or layer.is_layer or layer.activation != "NONE" or layer.input.shape != layer.output.shape:
        return None
    return layer if _is_pixels(edit, layer.input) else None


def _is_narrow(op: Op) -> bool:
    """Whether it gives no more values than it reads, and its columns can be folded."""
    x, y, window = op.input, op.output, op.window
    is_plain = op.kind == "CONV_2D" and op.groups == 1 and window.dilation == (1, 1) and x.channels == 3
    halves = window.stride[1] == _STRIDE and x.shape[2] == _STRIDE * y.shape[2]
    return is_plain and halves and x.shape[2] % _FOLD == 0 and x.shape[0] == 1 and y.size <= x.size
