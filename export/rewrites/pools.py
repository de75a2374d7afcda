"""Pools on the narrower side of a 1x1 convolution, and on kernels that exist in int8."""

from dataclasses import replace

import numpy as np

from edgeproof.export.rewrites.activations import is_never_negative
from edgeproof.export.rewrites.kernels import MAX_TAPS
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import NO_PADS, Graph, Op, Quantization, Tensor, Window, constant
from edgeproof.graph.layers import filters_of, is_pointwise, with_filters
from edgeproof.support.arrays import Array


def halving_as_pool(edit: Editor, op: Op) -> Tensor | None:
    """bilinear(x, 1/2) = average_pool(x, 2x2). Vela resizes only upwards."""
    if op.kind != "RESIZE_BILINEAR" or not op.options.halfPixelCenters or op.options.alignCorners:
        return None
    if op.input.shape[1:3] != tuple(2 * side for side in op.output.shape[1:3]):
        return None
    return edit.pool("AVERAGE_POOL_2D", op.input, Window((2, 2), (2, 2)))


def pool_before_convolution(edit: Editor, op: Op) -> Tensor | None:
    """average(conv1x1(x)) = conv1x1(average(x)), which leaves the convolution fewer pixels."""
    shrinks = op.kind == "AVERAGE_POOL_2D" and 2 * op.output.size <= op.input.size
    layer = edit.private_producer(op.input) if shrinks else None
    if not (layer and is_pointwise(layer) and layer.activation == "NONE"):
        return None
    pooled = edit.pool(op.kind, layer.input, op.window)
    return edit.clone(layer, pooled, shape=op.output.shape, activation=op.activation)


def pool_after_convolution(edit: Editor, op: Op) -> Tensor | None:
    """conv1x1(average(x), W, b) = average(conv1x1(x, W)) + b, which leaves the pool fewer channels."""
    narrows = is_pointwise(op) and 2 * op.output.size <= op.input.size
    pool = edit.private_producer(op.input, "AVERAGE_POOL_2D") if narrows else None
    if not pool or pool.activation != "NONE":
        return None
    pad = edit.producer(pool.input)
    x, pads = (pad.input, pad.spatial_pads) if pad and pad.spatial_pads else (pool.input, None)
    if x.shape != pool.output.shape:
        return None
    y = edit.clone(with_filters(op, filters_of(op), np.zeros_like(op.bias)), x, activation="NONE")
    y = edit.pool(pool.kind, edit.pad(y, [(0, 0), *pads, (0, 0)]) if pads else y, pool.window)
    return edit.binary("ADD", y, constant(op.bias), op.activation)


def leaky_after_max_pool(edit: Editor, op: Op) -> Tensor | None:
    """max_pool(leaky_relu(x)) = leaky_relu(max_pool(x)), which leaves the activation fewer pixels."""
    if op.kind != "MAX_POOL_2D" or op.activation != "NONE" or 2 * op.output.size > op.input.size:
        return None
    if not (leaky := _leaky_behind(edit, op.input)) or leaky.options.alpha < 0:
        return None
    steps = Graph.between(leaky.outputs, op.outputs, edit.producers).ops
    inner = [step.output for step in (leaky, *steps[:-1])]
    if any(x in edit.outputs or not set(edit.consumers(x)) <= set(steps) for x in inner):
        return None
    linear = {leaky.output: leaky.input}
    for step in steps:
        linear[step.output] = edit.clone(step, *(linear[x] for x in step.variables))
    return edit.clone(leaky, linear[op.output], shape=op.output.shape)


def _leaky_behind(edit: Editor, x: Tensor) -> Op | None:
    """The one that makes all values of `x`, whose edges may have been repeated as a pool's padding."""
    while (
        (frame := edit.producer(x, "CONCATENATION")) and frame.axis in (1, 2) and frame.activation == "NONE"
    ):
        x = max(frame.inputs, key=lambda part: part.size)
        edges = (edit.producer(part, "SLICE") for part in frame.inputs if part is not x)
        if not all(edge and edge.variables == (x,) for edge in edges):
            return None
    return edit.producer(x, "LEAKY_RELU")


def average_pool_as_depthwise(edit: Editor, op: Op) -> Tensor | None:
    """average(x) = depthwise(x, 1 / taps) * (taps / the taps inside the map)"""
    if op.kind != "AVERAGE_POOL_2D":
        return None
    x, window = op.input, op.window
    if op.output.size == op.output.channels and window.size == x.shape[1:3] and op.activation == "NONE":
        return edit.as_map(edit.mean(x))
    taps = np.prod(window.size)
    weights = np.full((1, *window.size, x.channels), 1 / taps)
    if window.pads == NO_PADS:
        return edit.depthwise(x, weights, 0.0, window.stride, activation=op.activation)
    inside = np.outer(*(_taps_inside(op, axis) for axis in (0, 1)))
    sums = edit.depthwise(x, weights, 0.0, window.stride, window.pads)
    return edit.binary("MUL", sums, constant((taps / inside)[None, :, :, None]), op.activation)


def integer_pool_as_depthwise(edit: Editor, op: Op) -> Tensor | None:
    """The same once it is in int8, for a pool without padding. XNNPACK has no int8 average pool."""
    if op.kind != "AVERAGE_POOL_2D" or not op.output.quantization or op.window.pads != NO_PADS:
        return None
    x, taps = op.input, np.prod(op.window.size)
    if taps > MAX_TAPS:
        return None
    scale = np.full(x.channels, 1 / taps, np.float32)
    ones = constant(np.ones((1, *op.window.size, x.channels)), np.int8, Quantization(scale, axis=3))
    bias = constant(np.zeros(x.channels), np.int32, Quantization(scale * np.float32(x.step)))
    return edit.clone(replace(op, kind="DEPTHWISE_CONV_2D", inputs=(x, ones, bias), options=None, version=1))


def fold_pad_into_max_pool(edit: Editor, op: Op) -> Tensor | None:
    """max_pool(pad(x, 0)) = max_pool(x) that ignores its pads, where x is never negative."""
    pad = edit.producer(op.input) if op.kind == "MAX_POOL_2D" and op.window.pads == NO_PADS else None
    if not (pad and (pads := pad.spatial_pads) and is_never_negative(edit, pad.input)):
        return None
    if any(max(pair) >= size for pair, size in zip(pads, op.window.size, strict=True)):
        return None
    return edit.clone(op, pad.input, window=replace(op.window, pads=pads))


def _taps_inside(op: Op, axis: int) -> Array:
    window = op.window
    starts = np.arange(op.output.shape[axis + 1]) * window.stride[axis] - window.pads[axis][0]
    return np.asarray(
        np.minimum(starts + window.size[axis], op.input.shape[axis + 1]) - np.maximum(starts, 0)
    )
