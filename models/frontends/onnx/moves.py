"""Ops that only move values. Reshapes and transposes change the view, and add no op."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof.graph.graph import constant
from edgeproof.models.frontends.onnx.importer import Importer, from_nhwc, with_side
from edgeproof.models.frontends.onnx.node import EVALUATION_FIX, Node, Operand, UnsupportedError
from edgeproof.models.frontends.onnx.views import View
from edgeproof.support.arrays import Array, Shape


def reshape(edit: Importer, node: Node) -> View:
    """And Flatten, Squeeze, Unsqueeze and Identity."""
    if any(isinstance(setting, View) for setting in node.operands[1:]):
        raise UnsupportedError("computes its shape from the sample")
    return edit.reshaped(node.x, node.shape)


def dropout(edit: Importer, node: Node) -> list[Operand]:
    if node.get("training_mode") and node.get("ratio", 0.5):
        raise UnsupportedError("is in training mode", EVALUATION_FIX)
    return [node.x, *(np.broadcast_to(True, mask) for mask in node.shapes[1:])]


def transpose(edit: Importer, node: Node) -> View:
    return node.x.transposed(node.axes("perm", range(node.x.rank)[::-1]))


def concat(edit: Importer, node: Node) -> View:
    return edit.join([part for part in node.operands if math.prod(part.shape)], node.axis)


def split(edit: Importer, node: Node) -> list[View]:
    node.get("split")  # must be constant
    ends = np.cumsum([shape[node.axis] for shape in node.shapes])
    return [edit.take(node.x, node.axis, picks) for picks in np.split(np.arange(ends[-1]), ends[:-1])]


def slice_(edit: Importer, node: Node) -> View:
    x, starts, ends = node.x, node.integers("starts"), node.integers("ends")
    axes, steps = node.axes(default=range(len(starts))), node.integers("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        side = x.shape[axis]
        x = edit.take(x, axis, np.arange(side)[max(start, -side) : end : step])
    return x


def pad(edit: Importer, node: Node) -> View:
    x, mode = node.x, node.get("mode")
    pads = np.zeros((x.rank, 2), int)
    pads[node.axes(default=range(x.rank))] = np.reshape(node.integers("pads"), (2, -1)).T
    value = np.ravel(node.get("constant_value", node.get("value", 0)))[:1].sum()  # it may be empty
    for axis, (before, after) in enumerate(pads):
        picks = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))
        added = np.maximum(pads[axis], 0)
        x = edit.take(x, axis, picks if mode == "constant" else np.pad(picks, added, mode))
        if mode == "constant" and value and added.any():
            first, last = (np.full(with_side(x.shape, axis, count), value, x.tensor.dtype) for count in added)
            parts: list[Operand] = [first, x, last]
            x = edit.join([part for part in parts if part.shape[axis]], axis)
    if x.shape == node.shape:
        return x
    order = x.order(np.flatnonzero(pads.any(1)).tolist())
    return View.of(edit.pad(edit.arranged(x, order), np.maximum(pads, 0)[order].tolist()), node.shape, order)


def tile(edit: Importer, node: Node) -> View:
    node.get("repeats")  # must be constant
    return _tiled(edit, node.x, node.shape)


def expand(edit: Importer, node: Node) -> View:
    node.get("shape")  # must be constant
    x = edit.reshaped(node.x, (1,) * (len(node.shape) - node.x.rank) + node.x.shape)
    return _tiled(edit, x, node.shape)


def depth_to_space(edit: Importer, node: Node) -> View:
    x, block = edit.nhwc(node.x), node.get("blocksize")
    if node.get("mode") == "CRD":
        x = edit.gather(x, _transposed_channels(x.channels // block**2, block**2))
    batch, channels, height, width = node.shape
    options = schema.DepthToSpaceOptionsT(block)
    return from_nhwc(
        edit.emit("DEPTH_TO_SPACE", [x], (batch, height, width, channels), options=options), node.shape
    )


def space_to_depth(edit: Importer, node: Node) -> View:
    x, block = edit.nhwc(node.x), node.get("blocksize")
    batch, channels, height, width = node.shape
    options = schema.SpaceToDepthOptionsT(block)
    y = edit.emit("SPACE_TO_DEPTH", [x], (batch, height, width, channels), options=options)
    if node.get("mode") == "CRD":
        y = edit.gather(y, _transposed_channels(block**2, x.channels))
    return from_nhwc(y, node.shape)


def _transposed_channels(rows: int, columns: int) -> Array:
    return np.arange(rows * columns).reshape(rows, columns).T.ravel()


def _tiled(edit: Importer, x: View, shape: Shape) -> View:
    if x.shape == shape:
        return x
    order = x.order([axis for axis, side in enumerate(shape) if side > 1])
    repeats = constant(np.floor_divide(shape, x.shape)[order], np.int32)
    tiled = edit.emit("TILE", [edit.arranged(x, order), repeats], tuple(shape[axis] for axis in order))
    y = View.of(tiled, shape, order)
    if all(old in (1, new) for old, new in zip(x.shape, shape, strict=True)):
        edit.unexpanded[y] = x
    return y
