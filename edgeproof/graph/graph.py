"""A small typed view of a TFLite model: ops, tensors and numpy weights.

Op kinds, operand order and layouts are TFLite's: activations are NHWC, CONV_2D weights are (out, h, w, in),
DEPTHWISE_CONV_2D weights (1, h, w, out) and FULLY_CONNECTED weights (out, in). Tensors and ops are immutable
and compare by identity. TRANSPOSE_CONV alone differs from the file: it has CONV_2D's operands, in that order.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from edgeproof.support.arrays import Array, Shape

Activation: TypeAlias = Literal["NONE", "RELU", "RELU_N1_TO_1", "RELU6"]
Pads: TypeAlias = tuple[tuple[int, int], tuple[int, int]]  # (top, bottom), (left, right)

FLOAT32 = np.dtype(np.float32)
NO_PADS: Pads = ((0, 0), (0, 0))
CONVOLUTIONS = frozenset({"CONV_2D", "DEPTHWISE_CONV_2D"})
WEIGHTED = CONVOLUTIONS | {"FULLY_CONNECTED", "TRANSPOSE_CONV"}
POOLS = frozenset({"AVERAGE_POOL_2D", "MAX_POOL_2D"})
RESIZES = frozenset({"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"})
COPIES = frozenset({"CONCATENATION", "GATHER", "PAD", "RESHAPE", "SLICE", "STRIDED_SLICE", "TRANSPOSE"})
REDUCTIONS = frozenset({"MEAN", "REDUCE_MAX", "SUM"})
ELEMENTWISE = frozenset(
    {"ADD", "DIV", "MAXIMUM", "MINIMUM", "MUL", "POW", "SQUARED_DIFFERENCE", "SUB"}
    | {"ABS", "DEQUANTIZE", "EXP", "LOG", "NEG", "QUANTIZE", "RSQRT", "SQRT", "SQUARE"}
    | {"ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "PRELU", "TANH"}
    | {"RELU", "RELU6", "RELU_N1_TO_1"}
)
BOUNDS: dict[str, tuple[float, float]] = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = (integer - zero_point) * scale, with one scale, or one for each index along `axis`."""

    scale: Array
    zero_point: int = 0
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: np.dtype[Any] = FLOAT32
    data: Array | None = None
    quantization: Quantization | None = None

    def __repr__(self) -> str:
        return f"{self.name}:{self.dtype}{list(self.shape)}"

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def value(self) -> Array:
        assert self.data is not None, f"{self} is not a constant"
        return self.data

    @property
    def step(self) -> float:
        """The real distance between two neighbouring integers of a quantized activation."""
        assert self.quantization, f"{self} is not quantized"
        return float(self.quantization.scale[0])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @cached_property
    def row_axis(self) -> int:
        """The first that is longer than 1: a run of indices along it is one stretch of bytes."""
        return next((axis for axis, side in enumerate(self.shape) if side > 1), len(self.shape) - 1)

    @property
    def channels(self) -> int:
        return self.shape[-1] if self.shape else 1


def constant(value: Any, dtype: Any = FLOAT32, quantization: Quantization | None = None) -> Tensor:
    data = np.array(value, dtype, copy=None, order="C")
    return Tensor("", data.shape, data.dtype, data, quantization)


@dataclass(frozen=True)
class Window:
    """Where a convolution or a pool looks. A convolution's pads are zeros; a pool ignores its pads.

    A transposed convolution has the window of the convolution that leads from its output to its input.
    """

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    pads: Pads = NO_PADS
    dilation: tuple[int, int] = (1, 1)

    @property
    def span(self) -> tuple[int, int]:
        height, width = ((size - 1) * step + 1 for size, step in zip(self.size, self.dilation, strict=True))
        return height, width

    def output_size(self, shape: Shape) -> tuple[int, int]:
        height, width = (
            (side + sum(pads) - span) // stride + 1
            for side, pads, span, stride in zip(shape[1:3], self.pads, self.span, self.stride, strict=True)
        )
        return height, width

    def same_pads(self, shape: Shape) -> Pads:
        """TensorFlow's "same" padding, which puts the odd pixel last."""
        rows, columns = (
            max((math.ceil(side / stride) - 1) * stride + span - side, 0)
            for side, span, stride in zip(shape[1:3], self.span, self.stride, strict=True)
        )
        return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)


@dataclass(frozen=True, eq=False)
class Op:
    kind: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    activation: Activation = "NONE"
    window: Window = Window()
    axis: int = 0  # of a CONCATENATION or a GATHER
    options: Any = None  # the schema's own record, for all that the fields above do not hold
    version: int = 1

    def __repr__(self) -> str:
        return f"{self.kind}{list(self.inputs)} -> {list(self.outputs)}"

    @property
    def input(self) -> Tensor:
        return self.variables[0]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def variables(self) -> tuple[Tensor, ...]:
        """The inputs that depend on the sample."""
        return tuple(tensor for tensor in self.inputs if not tensor.is_constant)

    @property
    def has_weights(self) -> bool:
        return self.kind in WEIGHTED and all(tensor.is_constant for tensor in self.inputs[1:])

    @property
    def is_layer(self) -> bool:
        """Whether it has weights, and more than a scale for each channel."""
        return self.has_weights and self.weights.size > self.output.channels

    @property
    def is_dynamic(self) -> bool:
        """Whether it has int8 weights between float tensors, and so quantizes each input row as it comes."""
        return self.has_weights and bool(self.inputs[1].quantization) and not self.output.quantization

    @property
    def weights(self) -> Array:
        return self.inputs[1].value

    @property
    def bias(self) -> Array:
        return self.inputs[2].value if len(self.inputs) > 2 else np.zeros(self.output.channels, np.float32)

    @property
    def groups(self) -> int:
        channels = self.inputs[0].channels
        return channels if self.kind == "DEPTHWISE_CONV_2D" else max(1, channels // self.inputs[1].channels)

    @property
    def is_spatial_mean(self) -> bool:
        if self.kind != "MEAN" or len(self.variables) != 1 or len(self.input.shape) != 4:
            return False
        return self.reduced_axes == [1, 2]

    @property
    def reduced_axes(self) -> list[int]:
        """Of a MEAN, a SUM or the like."""
        return sorted({int(axis) % len(self.input.shape) for axis in self.inputs[1].value.ravel()})

    @property
    def reads_zeros(self) -> bool:
        """Whether a layer sees zeros that are not in its input: around the pixels, or between them."""
        return self.window.pads != NO_PADS or self.kind == "TRANSPOSE_CONV"

    @property
    def spatial_pads(self) -> Pads | None:
        """Those of a PAD that adds only rows and columns."""
        if self.kind != "PAD" or len(self.variables) != 1 or len(self.input.shape) != 4:
            return None
        batch, (top, bottom), (left, right), channels = self.inputs[1].value.tolist()
        return None if any(batch + channels) else ((top, bottom), (left, right))

    @property
    def macs(self) -> int:
        if self.kind not in WEIGHTED:
            return 0
        swept = self.inputs[0] if self.kind == "TRANSPOSE_CONV" else self.output
        return swept.size // swept.channels * self.inputs[1].size


def with_operands(op: Op, *integers: object) -> Op:
    """`op` with other indices, pads or shapes behind its first input."""
    return replace(op, inputs=(op.inputs[0], *(constant(one, np.int32) for one in integers)))


@dataclass(frozen=True, eq=False)
class Graph:
    """Ops in an order that runs."""

    ops: tuple[Op, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]  # any tensors: an output may be an input or a constant, or stand twice
    images: frozenset[Tensor] = frozenset()  # the inputs that are known to hold raw pixels

    @classmethod
    def between(
        cls, inputs: Iterable[Tensor], outputs: Iterable[Tensor], producers: Mapping[Tensor, Op]
    ) -> "Graph":
        """Just the ops that compute `outputs` from `inputs`. No recursion: a net may be 1,202 layers deep."""
        inputs, outputs = tuple(inputs), tuple(outputs)
        ready = set(inputs)
        ops = []
        wanted = list(reversed(outputs))
        while wanted:
            if wanted[-1] in ready or wanted[-1].is_constant:
                wanted.pop()
                continue
            op = producers[wanted[-1]]
            if missing := [tensor for tensor in op.variables if tensor not in ready]:
                wanted.extend(reversed(missing))
            else:
                ops.append(op)
                ready.update(op.outputs)
        return cls(tuple(ops), inputs, outputs)

    @cached_property
    def producers(self) -> Mapping[Tensor, Op]:
        return {tensor: op for op in self.ops for tensor in op.outputs}

    @cached_property
    def consumers(self) -> Mapping[Tensor, Sequence[Op]]:
        consumers: dict[Tensor, list[Op]] = defaultdict(list)
        for op in self.ops:
            for tensor in dict.fromkeys(op.variables):
                consumers[tensor].append(op)
        return consumers
