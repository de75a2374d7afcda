"""Convolutions, plain and transposed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeproof.graph.graph import Tensor, Window, constant
from edgeproof.models.frontends.onnx.importer import Importer, from_nhwc
from edgeproof.models.frontends.onnx.node import Node, UnsupportedError
from edgeproof.models.frontends.onnx.views import View
from edgeproof.models.frontends.onnx.windows import (
    Sweep,
    halves,
    is_native,
    padded,
    pair,
    sweeps_of,
    window_of,
)
from edgeproof.support.arrays import Array, channels_last

_SWAPPED_SIDES = [0, 3, 2, 1]


def conv(edit: Importer, node: Node) -> View:
    weights, order = node.get("W"), node.x.order()
    sweeps = sweeps_of(node, weights.shape[2:], node.x.shape, node.shape)
    # A 1x1 convolution does not mind the order of the pixels, which YOLO's box decoder swaps.
    if order == _SWAPPED_SIDES and window_of(sweeps) == Window():
        x = edit.arranged(node.x, order)
    else:
        x, order = edit.nhwc(node.x), channels_last(node.x.rank)
    needed = window_of([sweep.trimmed() for sweep in sweeps])
    window = needed if is_native(needed, x) else window_of(sweeps)
    y = _grouped(edit, x, _filters(weights), node.get("B", 0.0), window, node.get("group"))
    return View.of(y, node.shape, order)


def conv_transpose(edit: Importer, node: Node) -> View:
    x, weights, groups = edit.nhwc(node.x), node.get("W"), node.get("group")
    by_group = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    filters, bias = _filters(by_group.reshape(-1, *by_group.shape[2:])), node.get("B", 0.0)
    sweeps = pair(_backward_sweeps(node), Sweep())
    window = window_of(sweeps)
    if groups == 1 and window.dilation == (1, 1):
        return from_nhwc(_transposed(edit, x, filters, bias, sweeps), node.shape)
    # TFLite's op has neither. This is the definition: a plain convolution over pixels set apart by zeros.
    before = [span - 1 - sweep.pads[0] for span, sweep in zip(window.span, sweeps, strict=True)]
    after = [sweep.side + sweep.pads[0] - sweep.stops * sweep.stride for sweep in sweeps]
    x = padded(edit, _spread(edit, x, window.stride), list(zip(before, after, strict=True)))
    plain = Window(window.size, dilation=window.dilation)
    return from_nhwc(_grouped(edit, x, filters[:, ::-1, ::-1], bias, plain, groups), node.shape)


def stft(edit: Importer, node: Node) -> View:
    """A strided convolution, with a tapered cosine and sine for each frequency."""
    if node.x.shape[2:] not in ((), (1,)):
        raise UnsupportedError("takes a complex signal")
    taper = node.get("window", np.ones(node.integers("frame_length", node.x.shape[1])))
    angles = 2 * np.pi * np.outer(np.arange(node.shape[2]), np.arange(len(taper))) / len(taper)
    filters = (np.stack([np.cos(angles), -np.sin(angles)], 1) * taper).reshape(-1, 1, len(taper), 1)
    signal = edit.reshape(edit.arranged(node.x), (node.shape[0], 1, node.x.shape[1], 1))
    return View.of(edit.conv(signal, filters, stride=(1, node.integers("frame_step")[0])), node.shape)


def _filters(weights: Array) -> Array:
    """From (out, in, sides...) to (out, height, width, in)."""
    return np.moveaxis(weights, 1, -1).reshape(len(weights), *pair(weights.shape[2:], 1), -1)


def _grouped(
    edit: Importer, x: Tensor, filters: Array, bias: Array | float, window: Window, groups: int
) -> Tensor:
    if 1 < groups == x.channels:
        return edit.weighted("DEPTHWISE_CONV_2D", x, filters.transpose(3, 1, 2, 0), bias, window, "NONE")
    return edit.weighted("CONV_2D", x, filters, bias, window, "NONE")


def _backward_sweeps(node: Node) -> list[Sweep]:
    """Of the convolution that leads from a transposed one's output to its input."""
    sweeps, mode = sweeps_of(node, node.get("W").shape[2:], node.shape, node.x.shape), node.get("auto_pad")
    if not (node.get("output_shape") or mode.startswith("SAME")):
        return sweeps
    extras = node.integers("output_padding", [0] * len(sweeps))
    return [
        replace(sweep, pads=halves(sweep.reach + extra - sweep.side, mode))
        for sweep, extra in zip(sweeps, extras, strict=True)
    ]


def _transposed(
    edit: Importer, x: Tensor, filters: Array, bias: Array | float, sweeps: Sequence[Sweep]
) -> Tensor:
    """TFLite's op gives "same" padding or the whole result. Any other is cropped from that."""
    shape = x.shape[0], *(sweep.side for sweep in sweeps), len(filters)
    window = window_of([sweep.trimmed() for sweep in sweeps])
    whole, skipped = shape, [0, 0]
    if window.pads != window.same_pads(shape) or window.output_size(shape) != x.shape[1:3]:
        # Beyond the kernel's reach, a pixel gets only the bias.
        down, across = (max(sweep.pads[0] + sweep.side - sweep.reach, 0) for sweep in sweeps)
        filters = np.pad(filters, [(0, 0), (0, down), (0, across), (0, 0)])
        window = Window(filters.shape[1:3], window.stride)
        whole = shape[0], sweeps[0].reach + down, sweeps[1].reach + across, shape[3]
        skipped = [sweep.pads[0] for sweep in sweeps]
    inputs = x, constant(filters), constant(np.broadcast_to(bias, len(filters)))
    return edit.crop(edit.emit("TRANSPOSE_CONV", inputs, whole, window=window), (0, *skipped, 0), shape)


def _spread(edit: Importer, x: Tensor, stride: tuple[int, int]) -> Tensor:
    """Each pixel as the first of a block of zeros."""
    (batch, height, width, channels), (down, across) = x.shape, stride
    if stride == (1, 1):
        return x
    rows = edit.reshape(x, (batch * height, 1, width, channels))
    blocks = edit.pad(rows, [(0, 0), (0, down - 1), (0, 0), (0, (across - 1) * channels)])
    return edit.reshape(blocks, (batch, height * down, width * across, channels))
