"""Dense layers as convolutions."""

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Op, Tensor
from edgeproof.graph.layers import filters_of, is_pointwise, with_filters

_MANY_WEIGHTS = 2**18  # from which that shows in the whole


def dense_as_convolution(edit: Editor, op: Op) -> Tensor | None:
    """dense(x) = conv1x1(x). NNAPI and TFLite Micro mishandle a dense layer with a scale for each output."""
    if op.kind != "FULLY_CONNECTED" or not op.has_weights:
        return None
    filters, fan_in = op.weights.shape
    x = edit.reshape(op.input, (1, 1, op.input.size // fan_in, fan_in))
    y = edit.conv(x, op.weights.reshape(filters, 1, 1, fan_in), op.bias, activation=op.activation)
    return edit.reshape(y, op.output.shape)


def dense_in_cnn_as_convolution(edit: Editor, op: Op) -> Tensor | None:
    """The same, but for a plain perceptron, which is so fast on a CPU that the reshapes would show."""
    if op.kind != "FULLY_CONNECTED":
        return None
    is_perceptron = all(len(tensor.shape) <= 2 for tensor in edit.producers)
    return None if is_perceptron else dense_as_convolution(edit, op)


def convolution_as_dense(edit: Editor, op: Op) -> Tensor | None:
    """The reverse, on one pixel. There ONNX Runtime's convolution does under one MAC a cycle on ARM."""
    return _as_dense(edit, op) if _is_on_a_vector(op) and op.weights.size >= _MANY_WEIGHTS else None


def head_as_dense(edit: Editor, op: Op) -> Tensor | None:
    """The same behind the last map. ESP-NN copies all of a convolution's weights into the arena."""
    if not _is_on_a_vector(op):
        return None
    later = {op.output}
    while later:
        if any(y.size > y.channels for y in later):
            return None
        later = {y for x in later for reader in edit.consumers(x) for y in reader.outputs}
    return _as_dense(edit, op)


def _is_on_a_vector(op: Op) -> bool:
    return is_pointwise(op) and op.groups == 1 and op.input.size == op.input.channels


def _as_dense(edit: Editor, op: Op) -> Tensor:
    y = edit.dense(edit.reshape(op.input, (1, op.input.size)), filters_of(op)[:, 0], op.bias, op.activation)
    return edit.reshape(y, op.output.shape)


def centre_logits(edit: Editor, op: Op) -> Tensor | None:
    """softmax(z) = softmax(z - mean(z)), so no int8 level is spent on what all classes have in common."""
    layer = edit.private_producer(op.input) if op.kind == "SOFTMAX" else None
    if not (layer and layer.kind == "FULLY_CONNECTED" and layer.has_weights and layer.activation == "NONE"):
        return None
    filters, bias = filters_of(layer), layer.bias
    common = filters.mean(0)
    if np.abs(common).max() <= 1e-4 * np.abs(filters).max():
        return None
    return edit.clone(op, edit.clone(with_filters(layer, filters - common, bias - bias.mean())))
