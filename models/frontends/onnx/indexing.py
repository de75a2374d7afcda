"""Values picked, or replaced, by an array of indices. Constant indices become slices wherever they can."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from edgeproof.graph.graph import Op, Tensor, constant
from edgeproof.models.frontends.onnx.importer import MOST_SLICES, Importer, with_side
from edgeproof.models.frontends.onnx.node import Node, Operand, UnsupportedError
from edgeproof.models.frontends.onnx.views import View
from edgeproof.support.arrays import Array


def gather(edit: Importer, node: Node) -> Operand:
    x, indices = node.operands
    picks = _flat_index(edit, [indices], [x.shape[node.axis]])
    return edit.reshaped(_picked(edit, x, node.axis, picks), node.shape)


def gather_elements(edit: Importer, node: Node) -> Operand:
    """Indices that were only repeated along the other axes pick whole rows, as behind a top-k."""
    (x, indices), axis = node.operands, node.axis
    for other, side in enumerate(indices.shape):
        x = x if other == axis else _picked(edit, x, other, np.arange(side))
    rows = edit.unexpanded.get(indices, indices) if isinstance(indices, View) else indices
    if rows.shape == with_side((1,) * len(node.shape), axis, node.shape[axis]):
        return _picked(edit, x, axis, _flat_index(edit, [rows], [x.shape[axis]]))
    coordinates: list[Operand] = [*np.indices(node.shape, sparse=True)]
    coordinates[axis] = indices
    return edit.reshaped(_at(edit, x, coordinates), node.shape)


def gather_nd(edit: Importer, node: Node) -> Operand:
    x, indices = node.operands
    batches = np.indices(indices.shape, sparse=True)[: node.get("batch_dims", 0)]
    last = len(indices.shape) - 1
    columns = (_picked(edit, indices, last, np.array([column])) for column in range(indices.shape[last]))
    return edit.reshaped(_at(edit, x, [*batches, *columns]), node.shape)


def scatter_nd(edit: Importer, node: Node) -> Operand:
    return _assigned(edit, node, tuple(np.moveaxis(node.get("indices"), -1, 0)))


def scatter_elements(edit: Importer, node: Node) -> Operand:
    indices = node.get("indices")
    coordinates = [*np.indices(indices.shape, sparse=True)]
    coordinates[node.axis] = indices
    return _assigned(edit, node, tuple(coordinates))


def top_k(edit: Importer, node: Node) -> list[View]:
    """TFLite's has only the largest, along the last axis. Both put the first of equal values first."""
    node.get("K")  # must be constant
    sign = 1.0 if node.get("largest", 1) else -1.0
    x = edit.combine("MUL", node.x, sign)
    order = [*(axis for axis in x.order([node.axis]) if axis != node.axis), node.axis]
    shape = tuple(node.shape[axis] for axis in order)
    values = Tensor(f"{edit.scope}/values", shape)
    indices = Tensor(f"{edit.scope}/indices", shape, np.dtype(np.int32))
    edit.register(Op("TOPK_V2", (edit.arranged(x, order), constant(shape[-1], np.int32)), (values, indices)))
    best, places = (View.of(y, node.shape, order) for y in (values, indices))
    return [edit.combine("MUL", best, sign), places]


def _at(edit: Importer, x: Operand, coordinates: Sequence[Operand]) -> Operand:
    """x[*coordinates], with one axis for all that they pick."""
    sides, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    rows = edit.reshaped(x, (math.prod(sides), *rest))
    return _picked(edit, rows, 0, _flat_index(edit, coordinates, sides))


def _flat_index(edit: Importer, coordinates: Sequence[Operand], sides: Sequence[int]) -> Operand:
    """numpy's `ravel_multi_index`, as a vector. A negative index counts from the end, but not in TFLite."""
    shape = np.broadcast_shapes(*(one.shape for one in coordinates))
    offset, terms = np.zeros((), int), []
    for axis, (one, side) in enumerate(zip(coordinates, sides, strict=True)):
        stride = math.prod(sides[axis + 1 :])
        if isinstance(one, View):
            terms.append(edit.combine("MUL", edit.combine("FLOOR_MOD", one, side), stride))
        else:
            offset = offset + one % side * stride
    if not terms:
        return np.broadcast_to(offset, shape).ravel()
    flat = edit.combine("ADD", reduce(partial(edit.combine, "ADD"), terms), offset)
    return edit.reshaped(flat, (math.prod(shape),))


def _picked(edit: Importer, x: Operand, axis: int, picks: Operand) -> Operand:
    """numpy's `take`, of a vector of indices."""
    if not isinstance(picks, View):
        return edit.take(x, axis, picks) if isinstance(x, View) else x.take(picks, axis)
    shape = with_side(x.shape, axis, picks.shape[0])
    order = x.order([axis]) if isinstance(x, View) else list(range(x.ndim))
    table, stored = edit.arranged(x, order), tuple(shape[one] for one in order)
    y = edit.typed("GATHER", [table, edit.arranged(picks)], stored, table.dtype, axis=order.index(axis))
    return View.of(y, shape, order)


def _assigned(edit: Importer, node: Node, coordinates: tuple[Array, ...]) -> Operand:
    """x[coordinates] = updates"""
    if node.get("reduction", "none") != "none":
        raise UnsupportedError("combines its updates with the values that are there")
    x, _, updates = node.operands
    places = np.arange(math.prod(x.shape)).reshape(x.shape)[coordinates].ravel()
    block = [_distinct(one) for one in np.unravel_index(places, x.shape)]
    is_block = math.prod(map(len, block)) == len(places)
    if not (is_block and np.array_equal(np.ravel_multi_index(np.ix_(*block), x.shape).ravel(), places)):
        x, block = edit.reshaped(x, (math.prod(x.shape),)), [places]
    updates = edit.reshaped(updates, tuple(map(len, block)))
    return edit.reshaped(_with_block(edit, x, block, updates), node.shape)


def _with_block(edit: Importer, x: Operand, block: Sequence[Array], new: Operand, axis: int = 0) -> Operand:
    """x[np.ix_(*block)] = new, from `axis` on."""
    if axis == len(block):
        return new
    picks, side = block[axis], x.shape[axis]
    new = _with_block(edit, _picked(edit, x, axis, picks), block, new, axis + 1)
    sources = np.arange(side)  # in x, and then in `new` behind it
    sources[picks] = side + np.arange(len(picks))
    stretches = np.split(sources, np.flatnonzero(np.diff(sources >= side)) + 1)
    if len(stretches) > MOST_SLICES:
        return _picked(edit, _joined(edit, [x, new], axis), axis, sources)
    parts = [
        _picked(edit, new, axis, one - side) if one[0] >= side else _picked(edit, x, axis, one)
        for one in stretches
    ]
    return _joined(edit, parts, axis)


def _distinct(values: Array) -> Array:
    """In the order in which they first occur."""
    return np.asarray(values[np.sort(np.unique(values, return_index=True)[1])])


def _joined(edit: Importer, parts: Sequence[Operand], axis: int) -> Operand:
    if len(parts) == 1:
        return parts[0]
    constants = [part for part in parts if not isinstance(part, View)]
    return np.concatenate(constants, axis) if len(constants) == len(parts) else edit.join(parts, axis)
