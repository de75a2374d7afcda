"""Linear layers that one layer can replace. Each output that is not written saves its rounding too."""

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Op, Tensor
from edgeproof.graph.layers import filters_of, is_dense_convolution, is_pointwise, with_filters

_MOST_INPUTS = 8  # for each output: copying more into a concat costs what a sum and its two inputs did


def merge_convolutions(edit: Editor, op: Op) -> Tensor | None:
    """conv1x1(conv(x, W, b), V, c) = conv(x, V · W, V · b + c), unless that is larger."""
    first = edit.private_producer(op.input) if is_pointwise(op) and op.groups == 1 else None
    if not (first and is_dense_convolution(first) and first.activation == "NONE"):
        return None
    inner, outer = filters_of(first), filters_of(op)[:, 0].astype(np.float64)
    if len(outer) * inner[0].size > inner.size + outer.size:
        return None
    merged = with_filters(first, np.tensordot(outer, inner, 1), outer @ first.bias + op.bias)
    return edit.clone(merged, shape=op.output.shape, activation=op.activation)


def sum_as_one_convolution(edit: Editor, op: Op) -> Tensor | None:
    """conv1x1(a, W) + conv1x1(b, V) = conv1x1(concat(a, b), [W V])"""
    if op.kind != "ADD" or len(set(op.variables)) != 2 or op.inputs[0].shape != op.inputs[1].shape:
        return None
    layers = [layer for x in op.inputs if (layer := edit.private_producer(x)) and _is_plain(layer)]
    if len(layers) < 2 or sum(layer.input.channels for layer in layers) > _MOST_INPUTS * op.output.channels:
        return None
    filters = np.concatenate([filters_of(layer) for layer in layers], axis=2)
    both = with_filters(layers[0], filters, layers[0].bias + layers[1].bias)
    return edit.clone(both, edit.concat([layer.input for layer in layers]), activation=op.activation)


def _is_plain(op: Op) -> bool:
    return is_pointwise(op) and op.groups == 1 and op.activation == "NONE"
