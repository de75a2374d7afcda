"""Matrix products: layers where the right side is weights, and BATCH_MATMUL where it is not."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ai_edge_litert.schema_py_generated import BatchMatMulOptionsT

from edgeproof.graph.graph import Tensor
from edgeproof.models.frontends.onnx.elementwise import scaled
from edgeproof.models.frontends.onnx.importer import Importer
from edgeproof.models.frontends.onnx.node import Node, Operand, UnsupportedError
from edgeproof.models.frontends.onnx.reductions import reduced
from edgeproof.models.frontends.onnx.views import View
from edgeproof.support.arrays import Array, Shape


class _Term(NamedTuple):
    """An operand of an Einsum, with a label for each axis. It has no axis of length 1."""

    x: Operand
    labels: list[str]

    def sides(self, labels: Sequence[str]) -> Shape:
        return tuple(self.x.shape[self.labels.index(label)] for label in labels)

    def in_order(self, labels: Sequence[str]) -> Operand:
        return _transposed(self.x, [self.labels.index(label) for label in labels])


def matmul(edit: Importer, node: Node) -> View:
    a, b = node.operands
    return product(edit, a, b, node.shape)


def gemm(edit: Importer, node: Node) -> View:
    a, b, *addends = node.operands
    a, b = (_transposed(x, [1, 0]) if node.get(name) else x for x, name in ((a, "transA"), (b, "transB")))
    y = edit.combine("MUL", product(edit, a, b, node.shape), node.get("alpha"))
    return edit.combine("ADD", y, scaled(edit, addends[0], node.get("beta"))) if addends else y


def einsum(edit: Importer, node: Node) -> Operand:
    """As matrix products, from left to right. So a product with weights is a layer."""
    labels, wanted = _labels_in(node.get("equation"), [len(x.shape) for x in node.operands])
    if any(len(set(own)) < len(own) for own in labels):
        raise UnsupportedError("takes a diagonal")
    terms = [_term(edit, x, own) for x, own in zip(node.operands, labels, strict=True)]
    result, *others = sorted(terms, key=lambda term: not isinstance(term.x, View))
    while others:
        other, *others = others
        result = _contracted(edit, result, other, {*wanted}.union(*(term.labels for term in others)))
    result = _summed(edit, result, {*wanted})
    return edit.reshaped(result.in_order([label for label in wanted if label in result.labels]), node.shape)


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
    return edit.arranged(edit.reshaped(x, shape))


def _transposed(x: Operand, order: Sequence[int]) -> Operand:
    return x.transposed(order) if isinstance(x, View) else x.transpose(order)


def _labels_in(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Of each operand's axes, and of the result's. Those of an ellipsis are numbered from its end."""

    def spelled(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *map(str, range(hidden if dots else 0, 0, -1)), *after]

    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    return list(map(spelled, terms, hidden)), spelled(right, max(hidden))


def _term(edit: Importer, x: Operand, labels: Sequence[str]) -> _Term:
    long = {label: side for label, side in zip(labels, x.shape, strict=True) if side > 1}
    return _Term(edit.reshaped(x, tuple(long.values())), list(long))


def _summed(edit: Importer, term: _Term, kept: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    x = term.x
    total = (
        reduced(edit, "SUM", x, axes)
        if isinstance(x, View)
        else np.asarray(x.sum(tuple(axes), keepdims=True))
    )
    return _term(edit, total, term.labels)


def _contracted(edit: Importer, a: _Term, b: _Term, kept: set[str]) -> _Term:
    a, b = _summed(edit, a, kept | {*b.labels}), _summed(edit, b, kept | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    count, depth, width = (math.prod(sides) for sides in (a.sides(batch), a.sides(inner), b.sides(columns)))
    front: Shape
    right_shape: Shape
    if batch or isinstance(b.x, View):
        front, right_shape = (count, math.prod(a.sides(rows))), (count, depth, width)
    else:  # a map stays a map
        front, right_shape = (1, *a.sides(rows)), (depth, width)
    left = edit.reshaped(a.in_order(batch + rows + inner), (*front, depth))
    right = edit.reshaped(b.in_order(batch + inner + columns), right_shape)
    y = product(edit, left, right, (*front, width))
    return _Term(edit.reshaped(y, a.sides(batch + rows) + b.sides(columns)), batch + rows + columns)
