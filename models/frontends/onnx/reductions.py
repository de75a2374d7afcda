"""Reductions, and the normalizations that are made of them."""

import math
from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof.graph.graph import constant
from edgeproof.models.frontends.onnx.elementwise import Translate
from edgeproof.models.frontends.onnx.importer import Importer, from_nhwc
from edgeproof.models.frontends.onnx.node import EVALUATION_FIX, Node, UnsupportedError
from edgeproof.models.frontends.onnx.views import View
from edgeproof.support.arrays import Array

_TINY = float(np.finfo(np.float32).tiny)  # so that a vector of zeros has a norm to divide by


def reduction(kind: str, before: str | None = None, after: str | None = None) -> Translate:
    """after(kind(before(x)))"""

    def translate(edit: Importer, node: Node) -> View:
        axes = node.axes() or ([] if node.get("noop_with_empty_axes") else list(range(node.x.rank)))
        x = edit.unary(before, node.x) if before else node.x
        y = edit.reshaped(reduced(edit, kind, x, axes), node.shape)
        return edit.unary(after, y) if after else y

    return translate


def global_pool(kind: str) -> Translate:
    return lambda edit, node: reduced(edit, kind, node.x, range(2, node.x.rank))


def position_of(kind: str, options: type) -> Translate:
    def translate(edit: Importer, node: Node) -> View:
        x, last = node.x, node.x.shape[node.axis] - 1
        if is_backwards := node.get("select_last_index"):
            x = edit.take(x, node.axis, np.arange(last, -1, -1))
        order = [axis for axis in x.order() if axis != node.axis]
        rows = edit.arranged(x, [*order, node.axis])
        rows = rows if order else edit.reshape(rows, (1, rows.size))
        inputs = rows, constant(len(rows.shape) - 1, np.int32)
        found = edit.typed(kind, inputs, rows.shape[:-1], np.int32, options=options(schema.TensorType.INT32))
        if is_backwards:
            found = edit.binary("SUB", constant(last, np.int32), found)
        kept = tuple(1 if axis == node.axis else side for axis, side in enumerate(x.shape))
        return edit.reshaped(View.of(found, kept, order), node.shape)

    return translate


def softmax(kind: str) -> Translate:
    def translate(edit: Importer, node: Node) -> View:
        x, axis = node.x, node.axis
        if node.opset < 13:  # then it was over all axes from that one on
            x = edit.reshaped(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
        order = [*(other for other in x.order([axis]) if other != axis), axis]
        options = schema.SoftmaxOptionsT(beta=1.0) if kind == "SOFTMAX" else None
        y = edit.emit(kind, [edit.arranged(x, order)], options=options)
        return edit.reshaped(View.of(y, x.shape, order), node.shape)

    return translate


def batch_norm(edit: Importer, node: Node) -> View:
    if node.get("training_mode") or node.shapes[1:]:
        raise UnsupportedError("is in training mode", EVALUATION_FIX)
    mean, variance = (
        node.get(name, node.get(f"input_{name}")).astype(np.float64) for name in ("mean", "var")
    )
    scale = node.get("scale") / np.sqrt(variance + node.get("epsilon"))
    return _per_channel(edit, node.x, scale, node.get("B") - mean * scale)


def instance_norm(edit: Importer, node: Node) -> View:
    y = _standardized(edit, node.x, 2, node.get("epsilon"))
    return _per_channel(edit, y, node.get("scale"), node.get("B"))


def group_norm(edit: Importer, node: Node) -> View:
    batch, channels, *sides = node.shape
    groups = node.get("num_groups")
    by_group = edit.reshaped(node.x, (batch, groups, channels // groups, *sides))
    y = edit.reshaped(_standardized(edit, by_group, 2, node.get("epsilon")), node.shape)
    # Opset 18 had a scale and a bias for each group.
    scale, bias = (np.repeat(one, channels // len(one)) for one in map(node.get, ("scale", "bias")))
    return _per_channel(edit, y, scale, bias)


def layer_norm(edit: Importer, node: Node) -> list[View]:
    centred, mean, inverse = _moments(edit, node.x, range(node.axis, node.x.rank), node.get("epsilon"))
    y = edit.affine_of(edit.combine("MUL", centred, inverse), node.get("Scale"), node.get("B", 0.0))
    return [view for view, name in zip((y, mean, inverse), node.proto.output, strict=False) if name]


def lp_norm(edit: Importer, node: Node) -> View:
    is_l2 = node.get("p") == 2
    total = reduced(edit, "SUM", edit.unary("SQUARE" if is_l2 else "ABS", node.x), [node.axis])
    norm = edit.combine("MAXIMUM", edit.unary("SQRT", total) if is_l2 else total, _TINY)
    return edit.combine("DIV", node.x, norm)


def response_norm(edit: Importer, node: Node) -> View:
    if (size := node.get("size")) % 2 == 0:
        raise UnsupportedError("spans an even number of channels")
    options = schema.LocalResponseNormalizationOptionsT(
        radius=size // 2, bias=node.get("bias"), alpha=node.get("alpha") / size, beta=node.get("beta")
    )
    y = edit.emit("LOCAL_RESPONSE_NORMALIZATION", [edit.nhwc(node.x)], options=options)
    return from_nhwc(y, node.shape)


def reduced(edit: Importer, kind: str, x: View, axes: Sequence[int]) -> View:
    """With those axes kept, at length 1."""
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    order = x.order(axes)
    shape = tuple(1 if axis in axes else side for axis, side in enumerate(x.shape))
    inputs = edit.arranged(x, order), constant(sorted(map(order.index, axes)), np.int32)
    options = schema.ReducerOptionsT(keepDims=True)
    return View.of(
        edit.emit(kind, inputs, tuple(shape[axis] for axis in order), options=options), shape, order
    )


def _moments(edit: Importer, x: View, axes: Sequence[int], epsilon: float) -> tuple[View, View, View]:
    """x - mean, the mean, and 1 / the standard deviation."""
    mean = reduced(edit, "MEAN", x, axes)
    centred = edit.combine("SUB", x, mean)
    variance = reduced(edit, "MEAN", edit.unary("SQUARE", centred), axes)
    return centred, mean, edit.unary("RSQRT", edit.combine("ADD", variance, epsilon))


def _standardized(edit: Importer, x: View, first: int, epsilon: float) -> View:
    """Over all axes from `first` on. Each of their runs becomes an axis, so that no value moves."""
    lengths = [run.length for run in x.runs(range(first, x.rank))]
    is_joined = any(len(runs) > 1 for runs in x.axes[first:]) or x.rank > 4
    opened = edit.reshaped(x, (*x.shape[:first], *lengths)) if is_joined else x
    centred, _, inverse = _moments(edit, opened, range(first, opened.rank), epsilon)
    return edit.reshaped(edit.combine("MUL", centred, inverse), x.shape)


def _per_channel(edit: Importer, x: View, scale: Array, shift: Array) -> View:
    shape = -1, *(1,) * (x.rank - 2)
    return edit.affine_of(x, scale.reshape(shape), shift.reshape(shape))
