"""Write a Graph op by op. Each method adds one op and returns its output."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ResizeNearestNeighborOptionsT

from edgeproof.graph.graph import (
    NO_PADS,
    Activation,
    Graph,
    Op,
    Pads,
    Quantization,
    Tensor,
    Window,
    constant,
)
from edgeproof.support.arrays import Array, Shape


class Builder:
    """An output starts with the type and the quantization of the op's first variable input."""

    def __init__(self) -> None:
        self.producers: dict[Tensor, Op] = {}
        self.scope = ""  # what the next outputs are named after

    def graph(self, x: Tensor, y: Tensor) -> Graph:
        return Graph.between([x], [y], self.producers)

    def register(self, op: Op) -> None:
        self.producers.update(dict.fromkeys(op.outputs, op))

    def emit(self, kind: str, inputs: Sequence[Tensor], shape: Shape | None = None, **fields: Any) -> Tensor:
        like = next(tensor for tensor in inputs if not tensor.is_constant)
        name = f"{self.scope}/{kind.lower()}"
        output = replace(like, name=name, shape=like.shape if shape is None else tuple(map(int, shape)))
        self.register(Op(kind, tuple(inputs), (output,), **fields))
        return output

    def conv(
        self,
        x: Tensor,
        weights: Array,
        bias: Array | float = 0.0,
        stride: tuple[int, int] = (1, 1),
        pads: Pads = NO_PADS,
        activation: Activation = "NONE",
    ) -> Tensor:
        window = Window((weights.shape[1], weights.shape[2]), stride, pads)
        return self.weighted("CONV_2D", x, weights, bias, window, activation)

    def depthwise(
        self,
        x: Tensor,
        weights: Array,
        bias: Array | float = 0.0,
        stride: tuple[int, int] = (1, 1),
        pads: Pads = NO_PADS,
        activation: Activation = "NONE",
    ) -> Tensor:
        window = Window((weights.shape[1], weights.shape[2]), stride, pads)
        return self.weighted("DEPTHWISE_CONV_2D", x, weights, bias, window, activation)

    def affine(
        self, x: Tensor, scale: Array | float, shift: Array | float, activation: Activation = "NONE"
    ) -> Tensor:
        """scale * x + shift for each channel, as a 1x1 depthwise convolution."""
        return self.depthwise(x, np.broadcast_to(scale, (1, 1, 1, x.channels)), shift, activation=activation)

    def dense(
        self, x: Tensor, weights: Array, bias: Array | float = 0.0, activation: Activation = "NONE"
    ) -> Tensor:
        return self.weighted("FULLY_CONNECTED", x, weights, bias, Window(), activation)

    def weighted(
        self,
        kind: str,
        x: Tensor,
        weights: Array,
        bias: Array | float,
        window: Window,
        activation: Activation,
    ) -> Tensor:
        channels = weights.shape[3 if kind == "DEPTHWISE_CONV_2D" else 0]
        middle = () if kind == "FULLY_CONNECTED" else window.output_size(x.shape)
        inputs = x, constant(weights), constant(np.broadcast_to(bias, channels))
        return self.emit(kind, inputs, (x.shape[0], *middle, channels), window=window, activation=activation)

    def pool(self, kind: str, x: Tensor, window: Window) -> Tensor:
        return self.emit(kind, [x], (x.shape[0], *window.output_size(x.shape), x.channels), window=window)

    def mean(self, x: Tensor) -> Tensor:
        """Over height and width."""
        return self.emit("MEAN", [x, constant([1, 2], np.int32)], (x.shape[0], x.channels))

    def binary(self, kind: str, a: Tensor, b: Tensor, activation: Activation = "NONE") -> Tensor:
        return self.emit(kind, [a, b], np.broadcast_shapes(a.shape, b.shape), activation=activation)

    def concat(self, parts: Sequence[Tensor], axis: int = 3) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.emit("CONCATENATION", parts, tuple(shape), axis=axis)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if shape == x.shape else self.emit("RESHAPE", [x, constant(shape, np.int32)], shape)

    def as_map(self, x: Tensor) -> Tensor:
        """`x` with rank 4, as a convolution takes it."""
        return x if len(x.shape) == 4 else self.reshape(x, (1, 1, x.size // x.channels, x.channels))

    def repeat_pixels(self, x: Tensor, rows: int, columns: int) -> Tensor:
        """Each pixel as a block of so many."""
        batch, height, width, channels = x.shape
        size = height * rows, width * columns
        options = ResizeNearestNeighborOptionsT(halfPixelCenters=True)
        return self.emit(
            "RESIZE_NEAREST_NEIGHBOR",
            [x, constant(size, np.int32)],
            (batch, *size, channels),
            options=options,
        )

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return self.emit("TRANSPOSE", [x, constant(order, np.int32)], tuple(x.shape[axis] for axis in order))

    def pad(self, x: Tensor, pads: Sequence[Sequence[int]]) -> Tensor:
        shape = tuple(side + sum(pair) for side, pair in zip(x.shape, pads, strict=True))
        return self.emit("PAD", [x, constant(pads, np.int32)], shape)

    def slice(self, x: Tensor, start: int, stop: int, axis: int = 3) -> Tensor:
        begin, shape = [0] * len(x.shape), list(x.shape)
        begin[axis], shape[axis] = start, stop - start
        return self.crop(x, begin, tuple(shape))

    def crop(self, x: Tensor, begin: Sequence[int], shape: Shape) -> Tensor:
        if shape == x.shape:
            return x
        return self.emit("SLICE", [x, constant(begin, np.int32), constant(shape, np.int32)], shape)

    def gather(self, x: Tensor, channels: Array) -> Tensor:
        """The given channels, in the given order."""
        if np.array_equal(channels, np.arange(x.channels)):
            return x
        shape = (*x.shape[:-1], len(channels))
        return self.emit("GATHER", [x, constant(channels, np.int32)], shape, axis=len(shape) - 1)

    def on_scale(self, y: Tensor, quantization: Quantization | None) -> Tensor:
        """The op that made `y` once more, with an output on this scale."""
        output = replace(y, quantization=quantization)
        self.register(replace(self.producers[y], outputs=(output,)))
        return output

    def clone(self, op: Op, *variables: Tensor, shape: Shape | None = None, **changes: Any) -> Tensor:
        """`op` once more, on other variable inputs if any are given."""
        swap = dict(zip(op.variables, variables, strict=False))
        output = replace(op.output, shape=op.output.shape if shape is None else shape)
        inputs = tuple(swap.get(tensor, tensor) for tensor in op.inputs)
        self.register(replace(op, inputs=inputs, outputs=(output,), **changes))
        return output
