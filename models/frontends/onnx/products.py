"""Matrix products: layers where the right side is weights, and BATCH_MATMUL where it is not."""

import numpy as np
from ai_edge_litert.schema_py_generated import BatchMatMulOptionsT

from edgeproof.graph.graph import Tensor, constant
from edgeproof.models.frontends.onnx.elementwise import scaled
from edgeproof.models.frontends.onnx.importer import Importer
from edgeproof.models.frontends.onnx.node import Node, Operand
from edgeproof.models.frontends.onnx.views import View
from edgeproof.support.arrays import Array, Shape


def matmul(edit: Importer, node: Node) -> View:
    a, b = node.operands
    return product(edit, a, b, node.shape)


def gemm(edit: Importer, node: Node) -> View:
    a, b, *addends = node.operands
    a, b = (_flipped(x) if node.get(name) else x for x, name in ((a, "transA"), (b, "transB")))
    y = edit.combine("MUL", product(edit, a, b, node.shape), node.get("alpha"))
    return edit.combine("ADD", y, scaled(edit, addends[0], node.get("beta"))) if addends else y


def product(edit: Importer, a: Operand, b: Operand, shape: Shape) -> View:
    """numpy's `a @ b`, whose result has `shape`."""
    if isinstance(a, View) and not isinstance(b, View) and b.ndim == 2:
        return _layer(edit, a, b.T, shape)
    left = _matrices(edit, a, a.shape if len(a.shape) > 1 else (1, *a.shape))
    right = _matrices(edit, b, b.shape if len(b.shape) > 1 else (*b.shape, 1))
    stored = *np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.channels
    return View.of(edit.emit("BATCH_MATMUL", [left, right], stored, options=BatchMatMulOptionsT()), shape)


def _layer(edit: Importer, x: View, weights: Array, shape: Shape) -> View:
    """The weights take up the order of the features, so that a flattened map need not be transposed."""
    last = x.rank - 1
    x, picks = x.sorted_along(last)
    if np.any(np.diff(picks) < 0):
        weights = weights[:, np.argsort(picks)]
    order = [*(axis for axis in x.order() if axis != last), last]
    rows = edit.arranged(x, order)
    if x.rank == 2:
        return View.of(edit.dense(rows, weights), shape, order)
    return View.of(edit.conv(edit.as_map(rows), weights[:, None, None]), shape, order)


def _matrices(edit: Importer, x: Operand, shape: Shape) -> Tensor:
    return edit.arranged(edit.reshaped(x, shape)) if isinstance(x, View) else constant(x.reshape(shape))


def _flipped(x: Operand) -> Operand:
    return x.transposed([1, 0]) if isinstance(x, View) else x.T
