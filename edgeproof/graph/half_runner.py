"""Run a Graph in half arithmetic, on any host.

Of XNNPACK's ways (commit 75db3c0) and those of LiteRT's GPU delegate (f674577), it takes the harsher:

- Every input, weight and result is a float16, which overflows and has no subnormals.
- Layers and average pools add up in float16. Means, sums and the softmax add up in float32.
- An int8 graph is computed in floats too, with each tensor put back on its integers' grid.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeproof.graph.editor import Editor, apply_rule
from edgeproof.graph.graph import BOUNDS, COPIES, FLOAT32, NO_PADS, Graph, Op, Tensor, constant
from edgeproof.graph.half_floats import SMALLEST, to_half
from edgeproof.graph.half_sums import HalfLayer
from edgeproof.graph.runner import Runner
from edgeproof.support.arrays import Array

_Kernel = Callable[[Sequence[Array]], Sequence[Array]]


class HalfOverflowError(ArithmeticError):
    """`tensor` was the first to be infinite or NaN, and the outputs did not recover."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.name)
        self.tensor = tensor


class HalfRunner:
    """Its first samples measure the noise for later ones, and the same samples give the same outputs."""

    def __init__(self, graph: Graph, has_int8: bool = False) -> None:
        """A device that `has_int8`, as TensorRT does, keeps an int8 graph's integer ops as they are."""
        self._has_int8 = has_int8

        def open_float_pool(edit: Editor, op: Op) -> Tensor | None:
            return None if self._is_integer(op) else _open_average_pool(edit, op)

        self._graph = graph = apply_rule(apply_rule(graph, open_float_pool), _pad_before_max_pool)
        random, real = np.random.default_rng(0), cache(_real)
        self._kernels = [
            _on_litert(op) if self._is_integer(op) else _kernel(op, real, random) for op in graph.ops
        ]
        self._readers = Counter(x for op in graph.ops for x in op.variables) + Counter(graph.outputs)

    @np.errstate(over="ignore", invalid="ignore")
    def on_sample(self, sample: Sequence[Array]) -> list[Array]:
        """Raises HalfOverflowError for an infinite output, or a NaN anywhere: devices differ on those."""
        graph, readers = self._graph, self._readers.copy()
        values: dict[Tensor, Array] = {}
        infinite: list[Tensor] = []

        def store(tensor: Tensor, value: Array) -> None:
            values[tensor] = value
            if not np.isfinite(value).all():
                infinite.append(tensor)
                if np.isnan(value).any() or tensor in graph.outputs:
                    raise HalfOverflowError(infinite[0])

        for x, value in zip(graph.inputs, sample, strict=True):
            store(x, self._stored(x, np.reshape(value, x.shape)))
        for op, kernel in zip(graph.ops, self._kernels, strict=True):
            results = kernel([values[x] for x in dict.fromkeys(op.variables)])
            is_kept = op.kind in COPIES or (op.kind == "SOFTMAX" and _is_only_copied(graph, op.output))
            for y, result in zip(op.outputs, results, strict=True):
                store(y, result if is_kept else self._stored(y, result))
            readers.subtract(op.variables)
            for x in {x for x in op.variables if not readers[x]}:
                del values[x]
        return [y.value if y.is_constant else values[y] for y in graph.outputs]

    def _is_integer(self, op: Op) -> bool:
        return self._has_int8 and any(x.quantization for x in (*op.variables, *op.outputs))

    def _stored(self, tensor: Tensor, values: Array) -> Array:
        if tensor.quantization and not self._has_int8:
            return _on_grid(values, tensor, tensor.quantization.zero_point)
        return to_half(values) if tensor.dtype == FLOAT32 else values


def _is_only_copied(graph: Graph, y: Tensor) -> bool:
    """On its way to the app, which loses nothing if a probability under 0.00006 reads as zero."""
    return all(op.kind in COPIES and _is_only_copied(graph, op.output) for op in graph.consumers[y])


def _kernel(op: Op, real: Callable[[Tensor], Tensor], random: np.random.Generator) -> _Kernel:
    """From the op's variables, each once, to results that are not yet rounded."""
    if op.kind in ("QUANTIZE", "DEQUANTIZE") and op.variables:
        return lambda inputs: inputs
    op = replace(op, inputs=tuple(map(real, op.inputs)), outputs=tuple(map(real, op.outputs)))
    if op.has_weights and op.variables:
        layer = HalfLayer(op, random)
        return lambda inputs: [layer(*inputs).clip(*BOUNDS[op.activation])]
    return _on_litert(op)


def _on_litert(op: Op) -> _Kernel:
    return Runner(Graph((op,), tuple(dict.fromkeys(op.variables)), op.outputs)).on_sample


def _real(tensor: Tensor) -> Tensor:
    """In floats, and in halves if it is a constant."""
    grid, values = tensor.quantization, tensor.data
    if not (grid or tensor.dtype == FLOAT32):
        return tensor
    if values is not None and grid:
        shape = [-1 if axis == grid.axis else 1 for axis in range(values.ndim)]
        values = (values.astype(np.float64) - grid.zero_point) * grid.scale.reshape(shape)
    return Tensor(tensor.name, tensor.shape, FLOAT32, None if values is None else to_half(values))


def _on_grid(values: Array, tensor: Tensor, zero_point: int) -> Array:
    """The delegate's QuantizeAndDequantize, each step of which is in float16."""
    limits = np.iinfo(tensor.dtype)
    low, high = to_half((np.array([limits.min, limits.max]) - zero_point) * tensor.step)
    step = to_half(np.array(max(tensor.step, SMALLEST)))
    steps = np.rint(to_half(to_half(values).clip(low, high) - low) / step)
    return to_half(steps * step + low)


def _open_average_pool(edit: Editor, op: Op) -> Tensor | None:
    """pool(x) = depthwise(x, ones) / the pixels under each window, which is how it is computed."""
    if op.kind != "AVERAGE_POOL_2D":
        return None
    x, window = op.input, op.window
    inside = np.pad(np.ones(x.shape[1:3]), window.pads)
    counts = sliding_window_view(inside, window.size)[:: window.stride[0], :: window.stride[1]].sum((2, 3))
    sums = Tensor(op.output.name, op.output.shape)  # in floats, also between two int8 tensors
    ones, zeros = constant(np.ones((1, *window.size, x.channels))), constant(np.zeros(x.channels))
    edit.register(Op("DEPTHWISE_CONV_2D", (x, ones, zeros), (sums,), window=window))
    return edit.binary("MUL", sums, constant(1 / counts[None, ..., None]), op.activation)


def _pad_before_max_pool(edit: Editor, op: Op) -> Tensor | None:
    """An .onnx may have pads there that LiteRT lacks. They were zeros, around values of zero or more."""
    if op.kind != "MAX_POOL_2D" or op.window.pads in (NO_PADS, op.window.same_pads(op.input.shape)):
        return None
    padded = edit.pad(op.input, [(0, 0), *op.window.pads, (0, 0)])
    return edit.clone(op, padded, window=replace(op.window, pads=NO_PADS))
