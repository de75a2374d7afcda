"""The scratch buffers that each library of kernels for TensorFlow Lite Micro asks for while an op runs.

The rules are those of tflite-micro 90b983c, of CMSIS-NN 4ab83cc, which it names, and of ESP-NN d45b843.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from edgeproof.graph.graph import CONVOLUTIONS, NO_PADS, Op

Scratch: TypeAlias = Callable[[Op], Sequence[int]]

_INT16, _INT32 = 2, 4
_KIB = 1024
_HELIUM_CHANNELS = 124  # that CMSIS-NN's depthwise kernel takes at once
_FEW_CHANNELS = 16  # above which CMSIS-NN turns a transposed convolution into a plain one


def reference(op: Op) -> Sequence[int]:
    if op.kind == "TRANSPOSE_CONV":
        return [_INT32 * op.output.size]
    if op.kind not in ("MEAN", "REDUCE_MAX"):
        return []
    indices = [_INT32 * len(op.input.shape), _INT32 * op.inputs[1].size]
    return [_INT32 * op.output.size, *indices] if op.kind == "MEAN" else indices


def cmsis_nn(op: Op) -> Sequence[int]:
    """The most of any Cortex-M: plain, with the DSP extension, or with Helium, by GCC or Arm's compiler."""
    x, y, window = op.inputs[0], op.output, op.window
    taps = window.size[0] * window.size[1]
    columns = 4 * _up(taps * x.channels, 16)  # four patches in int8, or two in int16
    match op.kind:
        case "CONV_2D":
            return [columns]
        case "DEPTHWISE_CONV_2D" if x.channels == 1 < y.channels:
            return [columns + op.inputs[1].size]
        case "DEPTHWISE_CONV_2D" if x.channels == y.channels and window.dilation == (1, 1):
            with_dsp = 0 if window.size == (3, 3) else _INT16 * taps * x.channels
            return [max(with_dsp, 4 * _HELIUM_CHANNELS * taps)]
        case "FULLY_CONNECTED" if len(y.shape) > 2:
            return [2 * _INT32 * y.channels, 2 * _INT16 * x.channels]
        case "FULLY_CONNECTED":
            return [_INT32 * y.channels]
        case "AVERAGE_POOL_2D":
            return [_INT32 * x.channels]
        case "TRANSPOSE_CONV" if max(window.stride) <= 2 and x.channels > _FEW_CHANNELS:
            return [columns, op.inputs[1].size]
        case "TRANSPOSE_CONV":
            width = (x.shape[2] - 1) * window.stride[1] + max(window.size[1], window.stride[0])
            return [_INT32 * width * y.channels * max(window.size[0], window.stride[0])]
    return reference(op)


def esp_nn(op: Op) -> Sequence[int]:
    """On an ESP32-S3."""
    if op.kind in CONVOLUTIONS:
        return [_esp_convolution(op) if op.kind == "CONV_2D" else _esp_depthwise(op)]
    if op.kind == "SOFTMAX":
        return [_INT32 * max(op.input.shape[1:], default=0)]
    return reference(op)


def _esp_convolution(op: Op) -> int:
    (_, height, width, depth), filters, window = op.input.shape, op.output.channels, op.window
    (rows, columns), (top, left), margin = window.size, _leading_pads(op), 64
    if window.size == window.stride == (1, 1) and window.pads == NO_PADS:
        wide = _up(depth, 8)
        aligned_input = height * width * wide if wide > depth else 0
        transposed = _INT16 * 8 * wide if height * width >= 8 else 0
        return aligned_input + wide * filters + transposed + margin
    sums = _INT32 * filters
    if columns * depth < 16 <= rows * columns * depth:
        return sums + (filters + 1) * _up(rows * columns * depth, 16) + 32 + margin
    below, right = (max(rest, 0) for rest in _overhang(op))
    padded = (height + 2 * top) * (width + 2 * left) * depth if top or left else 0
    extended = (height + below) * (width + right) * depth if below or right else 0
    weights = rows * filters * (columns * _up(depth, 16) + _up(columns * depth, 16))
    return padded + extended + weights + sums + margin


def _esp_depthwise(op: Op) -> int:
    x, (_, height, width, depth), weights = op.input, op.input.shape, op.inputs[1].size
    multiplier, in_int16 = op.output.channels // depth, _INT16 * (weights + x.size)
    if multiplier > 1 or depth <= 3:
        return 32 + (in_int16 if multiplier % 4 == 0 else 0)
    if depth % 8:
        wide = _up(depth, 8)
        parts = _INT16 * weights, _INT16 * x.size, op.output.size
        return sum(_up(part // depth * wide, 16) for part in parts) + 3 * _INT32 * wide + 16
    if op.window.size != (3, 3):
        by_rows = _INT16 * (weights + op.window.size[0] * width * depth)
        return 32 + (in_int16 if in_int16 <= 48 * _KIB else by_rows)
    if depth == 8:
        return 32 + in_int16
    (top, left), (below, right) = _leading_pads(op), _overhang(op)
    if depth % 16:
        padded = (height + 2 * top + max(below, 0)) * (width + 2 * left + max(right, 0))
        return (9 + padded + op.output.size // depth) * _up(depth, 16) + 64
    rows, columns = (2 * top, 2 * left) if top or left else (below, right)
    padded = (height + rows) * (width + columns) * depth if rows or columns else 0
    return weights + 16 + (padded if padded <= 40 * _KIB else 3 * (width + columns) * depth)


def _leading_pads(op: Op) -> tuple[int, int]:
    return op.window.pads[0][0], op.window.pads[1][0]


def _overhang(op: Op) -> tuple[int, int]:
    """The rows and columns by which ESP-NN takes the windows to pass the input's end."""
    below, right = (
        op.output.shape[axis + 1] * op.window.stride[axis]
        + op.window.size[axis]
        - 1
        - op.input.shape[axis + 1]
        for axis in (0, 1)
    )
    return below, right


def _up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
