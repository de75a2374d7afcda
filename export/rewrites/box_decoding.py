"""A detector's box decoding, written anew so that 8 bits round it seldom and finely.

As exported, it joins all levels and then subtracts from the grid, halves, and multiplies by the strides. Each
of those steps rounds to a share of the whole image. Here each value of an output is traced back to the layer
that it comes from, and each level is decoded on its own map. All arithmetic between two nonlinear ops becomes
one 1x1 layer, and the grid is added last. Fields that are decoded differently get layers of their own, so
that the scores' logits share no scale with the boxes'.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from edgeproof.export.rewrites.parts import pieces_of
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import COPIES, FLOAT32, Graph, Op, Tensor, Window, constant
from edgeproof.graph.layers import filters_of, is_dense_convolution, with_filters
from edgeproof.graph.runner import Runner
from edgeproof.support.arrays import Array

_MOVES = COPIES - {"PAD"} | {"SPLIT", "SPLIT_V"}
_SQUASHES = frozenset({"LOGISTIC", "SOFTMAX", "TANH"})
_MOST_VALUES = 2**24  # that float32 can number
_NOISE = 1e-5  # of a weight or a constant, which float32 explains


class _IrregularError(Exception):
    """The values are not one formula of each pixel of a map."""


def adds_grid(graph: Graph) -> bool:
    """Whether a constant that varies from place to place is added behind the last layers."""
    behind = set(graph.outputs)
    for op in reversed(graph.ops):
        if behind.intersection(op.outputs) and _is_linear(graph, op):
            if op.kind in ("ADD", "SUB") and any(x.is_constant and x.size > x.channels for x in op.inputs):
                return True
            behind.update(op.variables)
    return False


def decode_by_level(graph: Graph) -> Graph:
    """Exact. An output that is no table of boxes stays as it is."""
    edit, outputs = _Levels(graph), list(graph.outputs)
    for place, y in enumerate(graph.outputs):
        edit.scope = y.name
        for axis in reversed([axis for axis, side in enumerate(y.shape) if side > 1]):
            with suppress(_IrregularError):
                outputs[place] = edit.named(edit.table(y, axis), y.name)
                break
    edit.outputs = tuple(outputs)
    return graph if edit.outputs == graph.outputs else edit.finish()


def _is_linear(graph: Graph, op: Op) -> bool:
    """Of the layers, only those that are a step of a formula: a scale, or the mean of a distribution."""
    if op.activation != "NONE" or any(x.dtype != FLOAT32 or x.size >= _MOST_VALUES for x in op.variables):
        return False
    if op.kind in _MOVES:
        return not any(x.is_constant and x.dtype == FLOAT32 for x in op.inputs)
    if op.has_weights and op.window == Window() and op.output.size <= op.input.size:
        if op.kind == "DEPTHWISE_CONV_2D":
            return True
        maker = graph.producers.get(op.input)
        while maker and maker.kind in _MOVES:
            maker = graph.producers.get(maker.input)
        return maker is not None and maker.kind == "SOFTMAX" and op.groups == 1
    if op.kind in ("DIV", "SUM"):
        return op.inputs[1].is_constant
    return op.kind in ("ADD", "SUB") or (op.kind == "MUL" and len(op.variables) == 1)


def _is_nonlinear_step(op: Op) -> bool:
    is_product = op.kind == "MUL" and len(op.variables) == 2 and op.activation == "NONE"
    return op.kind in _SQUASHES or is_product or _is_square(op)


def _is_square(op: Op) -> bool:
    exponent = op.inputs[-1]
    return op.kind == "SQUARE" or (
        op.kind == "POW" and exponent.is_constant and bool((exponent.value == 2).all())
    )


def _broadcast_from(x: Tensor, y: Tensor, elements: Array) -> Array:
    """The elements of the operand `x` that meet in these of `y`."""
    if x.size == y.size:
        return elements
    return np.asarray(np.broadcast_to(np.arange(x.size).reshape(x.shape), y.shape).ravel()[elements])


@dataclass(frozen=True)
class _Formula:
    """values = the sum of matrix @ source.ravel(), plus the offset"""

    matrices: dict[Tensor, csr_array]
    offset: Array


class _Tracer:
    """Follows values back through linear ops. An element is an index into a tensor that is laid out flat."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._origins = graph, cache(self._moved_from)

    def formula(self, y: Tensor, elements: Array) -> _Formula:
        count, terms = elements.size, defaultdict(list)
        offset = np.zeros(count)
        for x, rows, columns, weights in self._terms(y, np.arange(count), elements.ravel(), np.ones(count)):
            if x.is_constant:
                offset += np.bincount(rows, weights * x.value.ravel()[columns], count)
            else:
                terms[x].append(csr_array((weights, (rows, columns)), (count, x.size)))
        matrices = {x: sum(others, first) for x, (first, *others) in terms.items()}
        return _Formula(matrices, offset.reshape(elements.shape))

    def homes(self, y: Tensor, elements: Array) -> Array:
        """For each, the pixel that it is computed from, and the height and the width of that map."""
        homes = np.zeros((len(elements), 3), int)
        for x, matrix in self.formula(y, elements).matrices.items():
            rows, columns = matrix.nonzero()
            if (op := self._graph.producers.get(x)) and _is_nonlinear_step(op):
                homes[rows] = self.homes(op.input, _broadcast_from(op.input, x, columns))
            elif len(x.shape) == 4:
                homes[rows, 0], homes[rows, 1:] = columns // x.channels, x.shape[1:3]
        return homes

    def _terms(
        self, y: Tensor, rows: Array, elements: Array, weights: Array
    ) -> Iterator[tuple[Tensor, Array, Array, Array]]:
        op = self._graph.producers.get(y)
        if not (op and _is_linear(self._graph, op)):
            yield y, rows, elements, weights
            return
        for x, taken, theirs, factors in self._operands(op, y, elements):
            if theirs.size:
                yield from self._terms(x, rows[taken], theirs, weights[taken] * factors)

    def _operands(
        self, op: Op, y: Tensor, elements: Array
    ) -> Iterator[tuple[Tensor, Array | slice, Array, Array | float]]:
        """Each with which of `elements` it goes into, by which of its own, and times what."""
        every = slice(None)
        if op.kind == "RESHAPE":
            yield op.input, every, elements, 1
        elif op.kind in _MOVES:
            origins = self._origins(op)[op.outputs.index(y)][elements]
            for x in dict.fromkeys(op.variables):
                is_own = (origins >= 0) & (origins < x.size)
                yield x, is_own, origins[is_own], 1
                origins = origins - x.size
        elif op.has_weights:
            filters = filters_of(op)[:, 0]
            pixels, channels = np.divmod(elements, len(filters))
            starts = elements if op.kind == "DEPTHWISE_CONV_2D" else pixels * filters.shape[1]
            yield constant(op.bias), every, channels, 1
            for tap, column in enumerate(filters.T):
                yield op.input, every, starts + tap, column[channels]
        elif op.kind == "SUM":
            numbers, axes = np.arange(op.input.size).reshape(op.input.shape), op.reduced_axes
            for addends in np.moveaxis(numbers, axes, range(len(axes))).reshape(-1, y.size):
                yield op.input, every, addends[elements], 1
        elif op.kind in ("MUL", "DIV"):
            factor = op.inputs[op.inputs[0] is op.input]
            values = factor.value.ravel()[_broadcast_from(factor, y, elements)]
            factors = values if op.kind == "MUL" else 1 / values
            yield op.input, every, _broadcast_from(op.input, y, elements), factors
        else:
            for x, sign in zip(op.inputs, (1, -1 if op.kind == "SUB" else 1), strict=True):
                yield x, every, _broadcast_from(x, y, elements), sign

    def _moved_from(self, op: Op) -> list[Array]:
        """Where each element of each output was, among those of all inputs."""
        inputs = tuple(dict.fromkeys(op.variables))
        ends = np.cumsum([x.size for x in inputs])
        numbers = np.split(np.arange(ends[-1], dtype=np.float32), ends[:-1])
        moved = Runner(Graph((op,), inputs, op.outputs)).on_sample(numbers)
        return [values.ravel().astype(np.int32) for values in moved]


class _Levels(Editor):
    """Computes elements of the old graph as maps. `elements` then have that map's height, width and depth."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._graph, self._tracer = graph, _Tracer(graph)
        self._steps: dict[tuple[Tensor, bytes], Tensor] = {}

    def table(self, y: Tensor, axis: int) -> Tensor:
        """`y` anew, if the fields of each box lie along this axis.

        Boxes that come anchor by anchor, and not pixel by pixel, make a level for each anchor.
        """
        pieces = np.moveaxis(pieces_of(self._graph, y), axis, -1).reshape(-1, y.shape[axis])
        elements = np.moveaxis(np.arange(y.size).reshape(y.shape), axis, -1).reshape(pieces.shape)
        homes, levels, start = self._tracer.homes(y, elements[:, 0]), [], 0
        while start < len(elements):
            _, height, width = homes[start]
            anchors = np.cumprod((homes[start:] == homes[start]).all(1)).sum()  # that follow one another
            boxes = elements[start : start + height * width * anchors]
            if not 0 < len(boxes) == height * width * anchors:
                raise _IrregularError
            levels.append(self._level(y, boxes.reshape(height, width, anchors, -1), pieces[start]))
            start += len(boxes)
        rows, behind = self.concat(levels, axis=1), math.prod(y.shape[axis + 1 :])
        if behind > 1:
            rows = self.reshape(rows, (len(elements) // behind, behind, y.shape[axis]))
            rows = self.transpose(rows, (0, 2, 1))
        return self.reshape(rows, y.shape)

    def named(self, y: Tensor, name: str) -> Tensor:
        self.register(replace(self.producers[y], outputs=(output := replace(y, name=name),)))
        return output

    def _level(self, y: Tensor, elements: Array, pieces: Array) -> Tensor:
        """As (1, boxes, fields), from `elements` by row, column, anchor and field."""
        height, width, anchors, fields = elements.shape
        # A grid shows between two opposite corners.
        corners = self._tracer.formula(y, elements[[0, -1], [0, -1], 0])
        has_grid = ~np.isclose(corners.offset[0], corners.offset[1], _NOISE, 0)
        sources = [np.diff(matrix.indptr)[:fields] > 0 for matrix in corners.matrices.values()]
        kinds = np.column_stack([pieces, has_grid, *sources])
        runs = np.split(elements, np.flatnonzero(np.diff(kinds, axis=0).any(1)) + 1, axis=3)
        maps = [(self._map(y, run.reshape(height, width, -1)), run.shape[3]) for run in runs]
        return self.concat([self.reshape(x, (1, height * width * anchors, n)) for x, n in maps], axis=2)

    def _map(self, y: Tensor, elements: Array) -> Tensor:
        """One layer on what they are made from, or in the place of the layer that makes it. Then any grid."""
        formula = self._tracer.formula(y, elements)
        if len(formula.matrices) != 1:
            raise _IrregularError
        [(source, matrix)] = formula.matrices.items()
        op = self._graph.producers.get(source)
        is_step = op is not None and _is_nonlinear_step(op)
        is_elementwise = op is not None and is_step and op.kind != "SOFTMAX"
        weights, read = _by_pixel(matrix, elements.shape, 1 if is_elementwise else source.channels)
        bias = formula.offset.min((0, 1))
        if op and is_step:
            x = self._mixed(self._step(op, read), weights, bias)
        elif source.shape != (1, *read.shape) or (read.ravel() != np.arange(source.size)).any():
            raise _IrregularError
        elif op and is_dense_convolution(op) and op.activation == "NONE":
            layer = with_filters(op, np.tensordot(weights, filters_of(op), 1), weights @ op.bias + bias)
            x = self.clone(layer, shape=(1, *elements.shape))
        else:
            x = self._mixed(source, weights, bias)
        if np.allclose(formula.offset, bias, _NOISE, 0):
            return x
        return self.binary("ADD", x, constant((formula.offset - bias)[None]))

    def _step(self, op: Op, elements: Array) -> Tensor:
        """Once for all that read it, as the centres and the sizes do a softmax."""
        if (key := (op.output, elements.tobytes())) not in self._steps:
            inputs = dict.fromkeys(op.variables)
            operands = {x: self._map(x, _broadcast_from(x, op.output, elements)) for x in inputs}
            first = operands[op.input]
            if op.kind == "SOFTMAX":
                bins = op.output.channels
                shape = (1, first.size // first.channels, first.channels // bins, bins)
                y = self.reshape(self.clone(op, self.reshape(first, shape), shape=shape), first.shape)
            elif _is_square(op):  # only a product has an int8 kernel everywhere
                y = self.binary("MUL", first, first)
            else:
                y = self.clone(op, *map(operands.__getitem__, op.variables), shape=first.shape)
            self._steps[key] = y
        return self._steps[key]

    def _mixed(self, x: Tensor, weights: Array, bias: Array) -> Tensor:
        scale = np.diagonal(weights)
        if not np.array_equal(weights, np.diag(scale)):
            return self.conv(x, weights[:, None, None], bias)
        return self.affine(x, scale, bias) if bias.any() or (scale != 1).any() else x


def _by_pixel(matrix: csr_array, shape: tuple[int, ...], together: int) -> tuple[Array, Array]:
    """The weights that `matrix` has at every pixel of a map, and the elements that they read at each.

    Those come in whole vectors of `together`, even where some have no weight.
    """
    height, width, depth = shape
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    counts = np.diff(matrix.indptr).reshape(-1, depth)
    if not matrix.nnz or (counts != counts[0]).any():
        raise _IrregularError
    columns, values = (one.reshape(height * width, -1) for one in (matrix.indices, matrix.data))
    _, firsts = np.unique(columns[0] // together, return_index=True)
    read = (columns[:, firsts, None] // together * together + np.arange(together)).reshape(len(columns), -1)
    places = np.searchsorted(read[0], columns[0])
    if (read[:, places] != columns).any() or not np.allclose(values, values[0], _NOISE, 0):
        raise _IrregularError
    return matrix[:depth][:, read[0]].toarray(), read.reshape(height, width, -1)
