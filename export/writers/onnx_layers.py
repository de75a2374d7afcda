"""The emitters of the ops that look across pixels: layers, pools, reductions and resizes."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from edgeproof.export.writers.onnx_values import TO_NCHW, TO_NHWC, Form, Values
from edgeproof.graph.graph import Op, Window

Emit: TypeAlias = Callable[[Values, Op, Form], str]

_OPENCV_BLOCK = 8  # channels that it computes together


def axis_in(axis: int, form: Form) -> int:
    return TO_NHWC[axis] if form.channels_first else axis


def by_axis(values: Any, form: Form) -> Any:
    return np.asarray(values)[list(TO_NCHW)] if form.channels_first else np.asarray(values)


def _window(window: Window) -> dict[str, Any]:
    (top, bottom), (left, right) = window.pads
    return {"kernel_shape": window.size, "strides": window.stride, "pads": (top, left, bottom, right)}


def convolution(values: Values, op: Op, form: Form) -> str:
    x, window, filters = values.real(op.input, form), op.window, op.output.channels // op.groups
    weights = op.weights.transpose((3, 0, 1, 2) if op.kind == "DEPTHWISE_CONV_2D" else TO_NCHW)
    is_int8 = values.holds_integers(op.input)
    if is_int8 and op.groups > 1 and filters > 1 and filters % _OPENCV_BLOCK:
        x = values.node("Identity", x)  # keeps OpenCV 5 off an int8 kernel that gets such groups wrong
    if is_int8 and op.input.step == 1 and window.size == (1, 1) != window.stride:
        # OpenVINO loses the stride of a 1x1 layer on raw pixels, so it gets a second column, of zeros.
        rows, (left, right) = window.pads
        window = Window((1, 2), window.stride, (rows, (left, right + 1)))
        weights = np.concatenate([weights, np.zeros_like(weights)], axis=3)
    inputs = [x, values.weights(op.inputs[1], weights, form)]
    inputs += [values.weights(bias, bias.value, form) for bias in op.inputs[2:]]
    return values.node("Conv", *inputs, group=op.groups, dilations=window.dilation, **_window(window))


def transposed_convolution(values: Values, op: Op, form: Form) -> str:
    weights = values.weights(op.inputs[1], op.weights.transpose(3, 0, 1, 2), form, filter_axis=1)
    biases = [values.weights(bias, bias.value, form) for bias in op.inputs[2:]]
    window = op.window
    reach = (np.array(op.input.shape[1:3]) - 1) * window.stride + window.size - np.sum(window.pads, axis=1)
    beyond = np.subtract(op.output.shape[1:3], reach).tolist()
    x = values.real(op.input, form)
    return values.node("ConvTranspose", x, weights, *biases, output_padding=beyond, **_window(window))


def dense(values: Values, op: Op, form: Form) -> str:
    x = values.real(op.input, form)
    rows = op.input.size // op.weights.shape[1]
    if op.input.shape != (rows, op.weights.shape[1]):
        x = values.node("Reshape", x, values.constant([rows, -1]))
    y = values.node("Gemm", x, *(values.weights(w, w.value, form) for w in op.inputs[1:]), transB=1)
    return y if len(op.output.shape) == 2 else values.node("Reshape", y, values.constant(op.output.shape))


def average_pool(values: Values, op: Op, form: Form) -> str:
    return values.node("AveragePool", values.real(op.input, form), **_window(op.window))


def max_pool(values: Values, op: Op, form: Form) -> str:
    return values.node("MaxPool", values.real(op.input, form), **_window(op.window))


def mean(values: Values, op: Op, form: Form) -> str:
    if not (form.channels_first and op.is_spatial_mean):
        return reduction("ReduceMean")(values, op, form)
    pooled = values.node("GlobalAveragePool", values.real(op.input, form))
    return pooled if len(op.output.shape) == 4 else values.node("Flatten", values.rounded(pooled, op.output))


def reduction(kind: str) -> Emit:
    def emit(values: Values, op: Op, form: Form) -> str:
        keeps_rank = len(op.output.shape) == len(op.input.shape)
        form = Form(form.channels_first and keeps_rank, form.floats)
        x, axes = values.real(op.input, form), [axis_in(axis, form) for axis in op.reduced_axes]
        if kind == "ReduceSum":  # the only one whose axes are an input in this opset
            return values.node(kind, x, values.constant(axes), keepdims=keeps_rank)
        return values.node(kind, x, axes=axes, keepdims=keeps_rank)

    return emit


def position_of(kind: str) -> Emit:
    def emit(values: Values, op: Op, form: Form) -> str:
        positions = values.node(kind, values.real(op.input, form), axis=op.reduced_axes[0], keepdims=0)
        return values.node("Cast", positions, to=np_dtype_to_tensor_dtype(op.output.dtype))

    return emit


def resize(values: Values, op: Op, form: Form) -> str:
    options, is_nearest = op.options, op.kind == "RESIZE_NEAREST_NEIGHBOR"
    grid = "half_pixel" if options.halfPixelCenters else "asymmetric"
    if options.alignCorners:
        grid = "align_corners"
    return values.node(
        "Resize",
        values.real(op.input, form),
        "",
        "",
        values.constant(by_axis(op.output.shape, form)),
        mode="nearest" if is_nearest else "linear",
        coordinate_transformation_mode=grid,
        nearest_mode="floor" if grid == "asymmetric" else "round_prefer_ceil",
    )


def blocks(kind: str) -> Emit:
    return lambda values, op, form: values.node(
        kind, values.real(op.input, form), blocksize=op.options.blockSize
    )
