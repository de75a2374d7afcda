"""Convolutions that stand side by side on the channels of one map, as in LeNet-5's third layer."""

import numpy as np

from edgeproof.export.rewrites.selections import gathered
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Op, Tensor
from edgeproof.graph.layers import is_dense_convolution
from edgeproof.support.arrays import Array

_MOST_ADDED_WORK = 2  # times as much, which costs less than copying channels a byte at a time


def merge_sibling_convolutions(edit: Editor, op: Op) -> Tensor | None:
    """concat(conv(x[..., a], A), conv(x[..., b], B)) = conv(x, W), where W is A and B among zeros."""
    if op.kind != "CONCATENATION" or op.axis != 3 or op.activation != "NONE":
        return None
    found = (edit.private_producer(part, "CONV_2D") for part in op.inputs)
    layers = [layer for layer in found if layer and is_dense_convolution(layer)]
    if len(layers) < len(op.inputs):
        return None
    picks = [_picked(edit, layer.input) for layer in layers]
    alike = {(x, layer.window, layer.activation) for layer, (x, _) in zip(layers, picks, strict=True)}
    if len(alike) > 1:
        return None
    [(x, window, activation)] = alike
    weights = np.concatenate(
        [
            layer.weights @ np.eye(x.channels)[channels]
            for layer, (_, channels) in zip(layers, picks, strict=True)
        ]
    )
    if weights.size > _MOST_ADDED_WORK * sum(layer.weights.size for layer in layers):
        return None
    bias = np.concatenate([layer.bias for layer in layers])
    return edit.weighted("CONV_2D", x, weights, bias, window, activation)


def _picked(edit: Editor, y: Tensor) -> tuple[Tensor, Array]:
    """x and channels, such that y = x[..., channels]."""
    maker = edit.producer(y)
    if maker and (channels := gathered(maker)) is not None:
        return maker.input, channels
    if maker and maker.kind == "CONCATENATION" and maker.axis == 3 and maker.activation == "NONE":
        sources, picks = zip(*(_picked(edit, part) for part in maker.inputs), strict=True)
        if len(set(sources)) == 1:
            return sources[0], np.concatenate(picks)
    return y, np.arange(y.channels)
