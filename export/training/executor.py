"""Run a Graph in TensorFlow, on real values and for a whole batch, so that gradients flow through it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from edgeproof.export.rewrites import activations, affine, layout, selections, sequences, slices, upsampling
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.graph import BOUNDS, NO_PADS, Graph, Op, Tensor, Window
from edgeproof.graph.runner import Runner
from edgeproof.support.arrays import Array

_TOLERANCE = 1e-2  # of an output's largest value
_MOST_VALUES = 6 * 10**7  # in one tensor of a batch
# These undo what a converter made of a layer. None ties the Graph to its widths or its input's size.
_PLAIN = (
    upsampling.tiles_as_resize,
    sequences.sequence_as_row,
    affine.open_pointwise_depthwise,
    affine.repeated_as_channelwise,
    slices.split_as_slices,
    slices.open_strided_slice,
    slices.pack_as_concat,
    selections.shuffle_as_gather,
    layout.merge_reshapes,
    layout.merge_transposes,
    layout.fold_pad,
    activations.fuse_relu,
    affine.fold_into_previous_layer,
    affine.merge_affines,
)
# These have a gradient of one pass, where a clip's takes five.
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "NONE": lambda x: x,
    "RELU": tf.nn.relu,
    "RELU6": tf.nn.relu6,
    "RELU_N1_TO_1": lambda x: tf.clip_by_value(x, *BOUNDS["RELU_N1_TO_1"]),
}


def plain(graph: Graph) -> Graph:
    """With each layer as one op, and batch normalization folded into it."""
    before = None
    while graph is not before:
        before = graph
        for rule in _PLAIN:
            graph = apply_rule(graph, rule)
    return graph


class Run:
    """The values of one batch on their way through a Graph. Each is dropped after its last use."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self.values: dict[Tensor, Any] = dict(zip(graph.inputs, map(tf.identity, inputs), strict=True))
        self._reads_left = Counter([*(x for op in graph.ops for x in op.variables), *graph.outputs])

    def step(self, op: Op, operands: Sequence[Any] | None = None) -> None:
        """`operands` stand in for the op's own."""
        self.values[op.output] = execute_op(op, list(operands or self.operands(op)))
        self._reads_left.subtract(op.variables)
        for x in {x for x in op.variables if not self._reads_left[x]}:
            del self.values[x]

    def operands(self, op: Op) -> list[Any]:
        return [x.value if x.is_constant else self.values[x] for x in op.inputs]


def execute(
    graph: Graph, inputs: Sequence[Any], at_layer: Callable[[Op, list[Any]], list[Any]] | None = None
) -> list[Any]:
    """`at_layer` sees the operands of each op with weights, and gives those that it is to use."""
    run = Run(graph, inputs)
    for op in graph.ops:
        run.step(op, at_layer(op, run.operands(op)) if at_layer and op.has_weights else None)
    return [run.values[y] for y in graph.outputs]


def samples_that_fit(graph: Graph, bounds: tuple[int, int]) -> int:
    """In one batch. A small net affords more of them, and gains by it."""
    return int(np.clip(_MOST_VALUES // max(y.size for y in graph.producers), *bounds))


def runs_in_batches(graph: Graph, inputs: Sequence[Array]) -> bool:
    """Whether each sample of a batch gets what the Graph gives for it alone."""
    try:
        batched = execute(graph, inputs)
    except (tf.errors.InvalidArgumentError, ValueError):
        return False
    return all(
        np.size(ours) == theirs.size
        and np.abs(np.ravel(ours) - theirs.ravel()).max() <= _TOLERANCE * np.abs(theirs).max()
        for ours, theirs in zip(batched, Runner(graph)(*inputs), strict=True)
    )


def convolve(x: Any, kernel: Any, stride: tuple[int, int], padding: str, dilation: tuple[int, int]) -> Any:
    """Group by group: on a CPU, TensorFlow has no quick gradient for a grouped convolution."""
    if is_strided_pointwise(kernel.shape[:2], stride):
        x, stride = x[:, :: stride[0], :: stride[1]], (1, 1)
    groups = x.shape[-1] // kernel.shape[2]
    pairs = zip(tf.split(x, groups, 3), tf.split(kernel, groups, 3), strict=True)
    return tf.concat([tf.nn.conv2d(part, own, stride, padding, dilations=dilation) for part, own in pairs], 3)


def is_strided_pointwise(size: Sequence[int], stride: Sequence[int]) -> bool:
    """With AVX-512 and under 16 channels, oneDNN's gradient of such a convolution crashes the process."""
    return max(size) == 1 < max(stride)


def untrainable_op(graph: Graph) -> Op | None:
    """The first op that `execute_op` does not know."""
    return next((op for op in graph.ops if op.kind not in _OPS), None)


def execute_op(op: Op, inputs: list[Any]) -> Any:
    y = _ACTIVATIONS[op.activation](_OPS[op.kind](op, *inputs))
    # A dense layer works on rows, so that TensorFlow can fuse it with its bias and activation.
    return _reshape(op, y) if len(y.shape) != len(op.output.shape) and op.output.shape else y


def _reshape(op: Op, x: Any, *_: Any) -> Any:
    return tf.reshape(x, (-1, *op.output.shape[1:]))


def _padded(op: Op, x: Any) -> tuple[Any, str]:
    """A layer's input, and the padding that is left to the layer."""
    if op.window.pads == op.window.same_pads(op.input.shape):
        return x, "SAME"
    return x if op.window.pads == NO_PADS else tf.pad(x, [(0, 0), *op.window.pads, (0, 0)]), "VALID"


def _biased(y: Any, bias: Any) -> Any:
    return y if bias is None else tf.nn.bias_add(y, bias)


def _dense(op: Op, x: Any, weights: Any, bias: Any = None) -> Any:
    fan_in = op.inputs[1].channels
    rows, filters = tf.reshape(x, (-1, fan_in)), tf.reshape(weights, (-1, fan_in))
    return _biased(tf.matmul(rows, filters, transpose_b=True), bias)


def _convolution(op: Op, x: Any, weights: Any, bias: Any = None) -> Any:
    if op.window == Window() and op.groups == 1:
        return _dense(op, x, weights, bias)
    x, padding = _padded(op, x)
    kernel = tf.transpose(weights, (1, 2, 3, 0))
    return _biased(convolve(x, kernel, op.window.stride, padding, op.window.dilation), bias)


def _depthwise(op: Op, x: Any, weights: Any, bias: Any = None) -> Any:
    kernel, window = tf.reshape(weights, (*op.window.size, op.input.channels, -1)), op.window
    if window == Window() and kernel.shape[3] == 1:
        return _biased(x * weights, bias)
    x, padding = _padded(op, x)
    if window.stride[0] == window.stride[1]:
        y = tf.nn.depthwise_conv2d(x, kernel, (1, *window.stride, 1), padding, dilations=window.dilation)
        return _biased(y, bias)
    # TensorFlow's kernel takes only equal strides.
    x = tf.pad(x, [(0, 0), *window.pads, (0, 0)]) if padding == "SAME" else x
    y = tf.nn.depthwise_conv2d(x, kernel, (1, 1, 1, 1), "VALID", dilations=window.dilation)
    return _biased(y[:, :: window.stride[0], :: window.stride[1]], bias)


def _transposed(op: Op, x: Any, weights: Any, bias: Any = None) -> Any:
    shape, kernel = (tf.shape(x)[0], *op.output.shape[1:]), tf.transpose(weights, (1, 2, 0, 3))
    y = tf.nn.conv2d_transpose(x, kernel, shape, op.window.stride, _padding(op))
    return _biased(tf.ensure_shape(y, (None, *op.output.shape[1:])), bias)


def _padding(op: Op) -> str:
    return "VALID" if op.window.pads == NO_PADS else "SAME"


def _pool(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, x: function(x, op.window.size, op.window.stride, _padding(op))


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, x, axes: function(x, axes, keepdims=len(op.output.shape) == len(op.input.shape))


def _resize(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, x, size: function(
        images=x,
        size=size,
        align_corners=bool(op.options.alignCorners),
        half_pixel_centers=bool(op.options.halfPixelCenters),
    )


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, *operands: function(*operands)


def _concat(op: Op, *parts: Any) -> Any:
    """A constant part is repeated for each image."""
    batch = tf.shape(parts[op.inputs.index(op.input)])[0]
    pairs = zip(op.inputs, parts, strict=True)
    return tf.concat([tf.repeat(part, batch, 0) if x.is_constant else part for x, part in pairs], op.axis)


def _response_norm(op: Op, x: Any) -> Any:
    return tf.nn.local_response_normalization(
        x, op.options.radius, op.options.bias, op.options.alpha, op.options.beta
    )


# Each value of the result follows from the values in the same place.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "ABS": _plain(tf.abs),
    "ADD": _plain(tf.add),
    "DIV": _plain(tf.divide),
    "ELU": _plain(tf.nn.elu),
    "EXP": _plain(tf.exp),
    "GELU": lambda op, x: tf.nn.gelu(x, op.options.approximate),
    "HARD_SWISH": lambda op, x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "LEAKY_RELU": lambda op, x: tf.nn.leaky_relu(x, op.options.alpha),
    "LOG": _plain(tf.math.log),
    "LOGISTIC": _plain(tf.sigmoid),
    "MAXIMUM": _plain(tf.maximum),
    "MINIMUM": _plain(tf.minimum),
    "MUL": _plain(tf.multiply),
    "NEG": _plain(tf.negative),
    "POW": _plain(tf.pow),
    "PRELU": lambda op, x, slopes: tf.nn.relu(x) - slopes * tf.nn.relu(-x),
    "RSQRT": _plain(tf.math.rsqrt),
    "SQRT": _plain(tf.sqrt),
    "SQUARE": _plain(tf.square),
    "SQUARED_DIFFERENCE": _plain(tf.math.squared_difference),
    "SUB": _plain(tf.subtract),
    "TANH": _plain(tf.tanh),
    **{kind: _plain(function) for kind, function in _ACTIVATIONS.items() if kind != "NONE"},
}
_OPS: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), lambda op, x: x),
    "AVERAGE_POOL_2D": _pool(tf.nn.avg_pool2d),
    "BATCH_MATMUL": lambda op, a, b: tf.matmul(a, b, bool(op.options.adjX), bool(op.options.adjY)),
    "BATCH_TO_SPACE_ND": _plain(tf.batch_to_space),
    "CAST": lambda op, x: tf.cast(x, op.output.dtype),
    "CONCATENATION": _concat,
    "CONV_2D": _convolution,
    "DEPTH_TO_SPACE": lambda op, x: tf.nn.depth_to_space(x, op.options.blockSize),
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "GATHER": lambda op, x, indices: tf.gather(x, indices, axis=op.axis),
    "GREATER": _plain(tf.greater),
    "L2_NORMALIZATION": lambda op, x: tf.math.l2_normalize(x, -1),
    "LOCAL_RESPONSE_NORMALIZATION": _response_norm,
    "LOG_SOFTMAX": _plain(tf.nn.log_softmax),
    "MAX_POOL_2D": _pool(tf.nn.max_pool2d),
    "MEAN": _reduction(tf.reduce_mean),
    "MIRROR_PAD": lambda op, x, pads: tf.pad(x, pads, "SYMMETRIC" if op.options.mode else "REFLECT"),
    "PAD": _plain(tf.pad),
    "PADV2": lambda op, x, pads, value: tf.pad(x, pads, constant_values=value.item()),
    "REDUCE_MAX": _reduction(tf.reduce_max),
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": _resize(tf.raw_ops.ResizeBilinear),
    "RESIZE_NEAREST_NEIGHBOR": _resize(tf.raw_ops.ResizeNearestNeighbor),
    "SELECT": _plain(tf.where),
    "SELECT_V2": _plain(tf.where),
    "SLICE": lambda op, x, begin, _: tf.slice(x, begin, (-1, *op.output.shape[1:])),
    "SOFTMAX": _plain(tf.nn.softmax),
    "SPACE_TO_BATCH_ND": _plain(tf.space_to_batch),
    "SPACE_TO_DEPTH": lambda op, x: tf.nn.space_to_depth(x, op.options.blockSize),
    "SUM": _reduction(tf.reduce_sum),
    "TRANSPOSE": _plain(tf.transpose),
    "TRANSPOSE_CONV": _transposed,
}
