"""A Builder for views: it lays their values out as each op needs them."""

import math
from collections.abc import Collection, Sequence
from typing import Any, overload

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof.graph.builder import Builder
from edgeproof.graph.graph import Op, Tensor, constant
from edgeproof.models.frontends.onnx.node import Operand, UnsupportedError
from edgeproof.models.frontends.onnx.views import View, by_stride
from edgeproof.support.arrays import Array, Shape, channels_last

_LONGEST_GATHER = 2**16  # its indices are stored in the file, and a transpose has none
MOST_SLICES = 8  # XNNPACK has slices and no gather, but each slice is a pass of its own
_NEUTRAL = {"ADD": 0, "MUL": 1}


class Importer(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._arranged: dict[tuple[View, tuple[int, ...]], Tensor] = {}
        self.unexpanded: dict[View, View] = {}  # what each Expand read, which an op that broadcasts can take

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        before = self.producers.get(x)
        is_reshaped = before and before.kind == "RESHAPE" and shape != x.shape
        return super().reshape(before.input if before and is_reshaped else x, shape)

    def typed(self, kind: str, inputs: Sequence[Tensor], shape: Shape, dtype: Any, **fields: Any) -> Tensor:
        """`emit`, for a result of another type than its input."""
        output = Tensor(f"{self.scope}/{kind.lower()}", shape, np.dtype(dtype))
        self.register(Op(kind, tuple(inputs), (output,), **fields))
        return output

    def arranged(self, x: Operand, order: Sequence[int] | None = None) -> Tensor:
        """A tensor with the axes of `x` in `order`, which may leave out those of length 1."""
        order = tuple(range(len(x.shape)) if order is None else order)
        if not isinstance(x, View):
            rest = [axis for axis in range(x.ndim) if axis not in order]
            values = x.transpose(*rest, *order).reshape([x.shape[axis] for axis in order])
            return _stored(values)
        if (x, order) not in self._arranged:
            self._arranged[x, order] = self._moved(x, order)
        return self._arranged[x, order]

    def nhwc(self, x: View) -> Tensor:
        """Of NCHW, or of a sequence as a map one row high."""
        if x.rank not in (3, 4):
            raise UnsupportedError(f"works along {x.rank - 2} spatial axes, and TFLite along one or two")
        batch, channels, *sides = x.shape
        return self.reshape(self.arranged(x, channels_last(x.rank)), (batch, *[1, *sides][-2:], channels))

    @overload
    def reshaped(self, x: View, shape: Shape) -> View: ...
    @overload
    def reshaped(self, x: Array, shape: Shape) -> Array: ...
    def reshaped(self, x: Operand, shape: Shape) -> Operand:
        if not isinstance(x, View):
            return x.reshape(shape)
        return x.reshaped(shape) or View.of(self.arranged(x), shape)

    def unary(self, kind: str, x: View, **fields: Any) -> View:
        return x.on(self.emit(kind, [x.tensor], **fields))

    def combine(self, kind: str, *operands: Operand | float, dtype: Any = None) -> View:
        """An elementwise op that broadcasts, in the layout of its largest operand."""
        like = next(x.tensor.dtype for x in reversed(operands) if isinstance(x, View))
        arrays = [x if isinstance(x, View | np.ndarray) else np.array(x, like) for x in operands]
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        first, last = arrays[0], arrays[-1]
        is_neutral = kind in _NEUTRAL and not isinstance(last, View) and np.all(last == _NEUTRAL[kind])
        if isinstance(first, View) and first.shape == shape and is_neutral:
            return first
        for index, x in enumerate(arrays):
            if isinstance(x, View) and x in self.unexpanded:
                others = [other.shape for other in (*arrays[:index], *arrays[index + 1 :])]
                arrays[index] = self.unexpanded[x] if shape in others else x
        ranked = [self.reshaped(x, (1,) * (len(shape) - len(x.shape)) + x.shape) for x in arrays]
        order = shared_order(ranked, [axis for axis, side in enumerate(shape) if side > 1])
        tensors = [_as_vector(self.arranged(x, order)) for x in ranked]
        stored = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        return View.of(self.typed(kind, tensors, stored, dtype or tensors[-1].dtype), shape, order)

    def affine_of(self, x: View, scale: Array | float, shift: Array | float = 0.0) -> View:
        return self.combine("ADD", self.combine("MUL", x, scale), shift)

    def join(self, parts: Sequence[Operand], axis: int) -> View:
        order = shared_order(parts, [axis])
        joined = self.concat([self.arranged(part, order) for part in parts], order.index(axis))
        return View.of(joined, with_side(parts[0].shape, axis, joined.shape[order.index(axis)]), order)

    def take(self, x: View, axis: int, picks: Array) -> View:
        """numpy's `take`, by the cheapest op that does it."""
        if np.array_equal(picks, np.arange(x.shape[axis])):
            return x
        order = x.order([axis])
        taken = self._taken(self.arranged(x, order), order.index(axis), picks)
        return View.of(taken, with_side(x.shape, axis, len(picks)), order)

    def _taken(self, x: Tensor, axis: int, picks: Array) -> Tensor:
        steps, shape = np.diff(picks), with_side(x.shape, axis, len(picks))
        stretches = np.split(picks, np.flatnonzero(steps != 1) + 1)
        if len(x.shape) == 4 and axis in (1, 2) and len(stretches) > 1 and steps.min() == steps.max() > 1:
            bounds = with_side((0,) * 4, axis, picks[0]), with_side(x.shape, axis, picks[-1] + 1)
            settings = [constant(one, np.int32) for one in (*bounds, with_side((1,) * 4, axis, steps[0]))]
            return self.emit("STRIDED_SLICE", [x, *settings], shape, options=schema.StridedSliceOptionsT())
        is_channels = axis == len(x.shape) - 1  # which the rewrites fold into weights
        if len(stretches) > (1 if is_channels else MOST_SLICES):
            return self.emit("GATHER", [x, constant(picks, np.int32)], shape, axis=axis)
        return self.concat([self.slice(x, one[0], one[-1] + 1, axis) for one in stretches], axis)

    def _moved(self, x: View, order: tuple[int, ...]) -> Tensor:
        shape, runs = tuple(x.shape[axis] for axis in order) or (1,), x.runs(order)
        if len(runs) <= 1:
            return self.reshape(x.tensor, shape)
        if shape[-1] <= _LONGEST_GATHER:
            unshuffled, picks = x.sorted_along(order[-1])
            if len(unshuffled.runs(order)) == 1:
                return self.gather(self.reshape(x.tensor, shape), picks)
        own = x.order(order)
        if len(x.runs(own)) == 1 and sorted(own) == sorted(order):  # whole axes change places
            return self.transpose(self.arranged(x, own), [own.index(axis) for axis in order])
        stored = by_stride(runs)
        split = self.reshape(x.tensor, (1,) * (len(runs) < 4) + tuple(run.length for run in stored))
        front = len(split.shape) - len(runs)
        moved = self.transpose(split, [*range(front), *(front + stored.index(run) for run in runs)])
        return self.reshape(moved, shape)


def from_nhwc(tensor: Tensor, shape: Shape) -> View:
    """The inverse of `Importer.nhwc`."""
    return View.of(tensor, shape, channels_last(len(shape)))


def shared_order(operands: Sequence[Operand], keep: Collection[int]) -> list[int]:
    """That of the largest view. Between equals, a model's input gives way to a layer's result."""
    views = [x for x in operands if isinstance(x, View)]
    lead = max(views, key=lambda x: (math.prod(x.shape), x.order(keep) != sorted(x.order(keep))))
    return lead.order(keep)


def with_side(shape: Shape, axis: int, side: int) -> Shape:
    return *shape[:axis], int(side), *shape[axis + 1 :]


def narrowed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A Graph computes in 32 bits, since TFLite has few kernels for 64."""
    return np.dtype({"float64": "float32", "int64": "int32"}.get(dtype.name, dtype))


def _stored(values: Array) -> Tensor:
    stored = constant(values, np.float32 if values.dtype.kind == "f" else narrowed(values.dtype))
    if values.dtype.kind == "i" and not np.array_equal(stored.value, values):
        raise UnsupportedError("has an integer of over 32 bits")
    return stored


def _as_vector(x: Tensor) -> Tensor:
    """A constant with a value for each channel has one axis, as the converter writes it."""
    return constant(x.value.ravel(), x.dtype) if x.is_constant and x.size == x.channels else x
