"""Run a Graph in half arithmetic, on any host.

Of XNNPACK's ways (commit 75db3c0) and those of LiteRT's GPU delegate (f674577), it takes the harsher:

- Every input, weight and result is a float16, which overflows and has no subnormals.
- Layers and average pools add up in float16. Means, sums and the softmax add up in float32.
- Without int8 kernels, an int8 graph is computed in floats too, with each tensor put back on its grid.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeproof.graph.editor import Editor, apply_rule
from edgeproof.graph.graph import BOUNDS, COPIES, FLOAT32, NO_PADS, Graph, Op, Tensor, constant
from edgeproof.graph.half_floats import SMALLEST, to_half
from edgeproof.graph.half_sums import HalfLayer
from edgeproof.graph.runner import Runner
from edgeproof.support.arrays import Array

Int8Kernels: TypeAlias = Literal["XNNPACK", "TensorRT"]
_Kernel = Callable[[Sequence[Array]], Sequence[Array]]


class HalfOverflowError(ArithmeticError):
    """`tensor` was the first to be infinite or NaN, and the outputs did not recover."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.name)
        self.tensor = tensor


@dataclass(frozen=True)
class _Step:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    kernel: _Kernel
    rounds: bool = True  # its results


class HalfRunner:
    """Its first samples measure the noise for later ones, and the same samples give the same outputs."""

    def __init__(self, graph: Graph, int8: Int8Kernels | None = None) -> None:
        """With `int8` kernels, an int8 graph's integer ops stay as they are."""
        self._int8 = int8

        def open_float_pool(edit: Editor, op: Op) -> Tensor | None:
            return None if self._is_integer(op) else _open_average_pool(edit, op)

        self._graph = graph = apply_rule(apply_rule(graph, open_float_pool), _pad_before_max_pool)
        self._steps = list(self._steps_of(graph))
        self._readers = Counter(x for step in self._steps for x in step.inputs) + Counter(graph.outputs)

    @np.errstate(over="ignore", invalid="ignore")
    def on_sample(self, sample: Sequence[Array]) -> list[Array]:
        """Raises HalfOverflowError for an infinite output, or a NaN anywhere: devices differ on those.

        Among XNNPACK's int8 ops any infinity counts, since the next conversion would hide it.
        """
        graph, readers = self._graph, self._readers.copy()
        values: dict[Tensor, Array] = {}
        infinite: list[Tensor] = []

        def store(tensor: Tensor, value: Array) -> None:
            values[tensor] = value
            if not np.isfinite(value).all():
                infinite.append(tensor)
                if np.isnan(value).any() or tensor in graph.outputs or self._int8 == "XNNPACK":
                    raise HalfOverflowError(infinite[0])

        for x, value in zip(graph.inputs, sample, strict=True):
            store(x, self._stored(x, np.reshape(value, x.shape)))
        for step in self._steps:
            for y, result in zip(step.outputs, step.kernel([values[x] for x in step.inputs]), strict=True):
                store(y, self._stored(y, result) if step.rounds else result)
            readers.subtract(step.inputs)
            for x in (x for x in step.inputs if not readers[x]):
                del values[x]
        return [y.value if y.is_constant else values[y] for y in graph.outputs]

    def _steps_of(self, graph: Graph) -> Iterator[_Step]:
        """One for each op, or for each run of them that has only integers."""
        random, real = np.random.default_rng(0), cache(_real)
        for has_only_integers, run in groupby(graph.ops, self._has_only_integers):
            if has_only_integers:
                yield _on_litert_together(graph, tuple(run))
                continue
            for op in run:
                if self._int8 == "XNNPACK" and op.kind in ("QUANTIZE", "DEQUANTIZE"):
                    kernel = _conversion(op)
                elif self._is_integer(op) or (self._int8 and op.is_dynamic):
                    kernel = _on_litert(op)
                else:
                    kernel = _kernel(op, real, random)
                is_kept = op.kind in COPIES or (op.kind == "SOFTMAX" and _is_only_copied(graph, op.output))
                yield _Step(tuple(dict.fromkeys(op.variables)), op.outputs, kernel, rounds=not is_kept)

    def _is_integer(self, op: Op) -> bool:
        return bool(self._int8) and any(x.quantization for x in (*op.variables, *op.outputs))

    def _has_only_integers(self, op: Op) -> bool:
        return bool(self._int8) and all(x.quantization for x in (*op.variables, *op.outputs))

    def _stored(self, tensor: Tensor, values: Array) -> Array:
        if tensor.quantization and not self._int8:
            return _on_grid(values, tensor, tensor.quantization.zero_point)
        return to_half(values) if tensor.dtype == FLOAT32 else values


def _on_litert_together(graph: Graph, ops: tuple[Op, ...]) -> _Step:
    made, own = {y: op for op in ops for y in op.outputs}, set(ops)
    inputs = tuple(dict.fromkeys(x for op in ops for x in op.variables if x not in made))
    outputs = tuple(y for y in made if y in graph.outputs or not own.issuperset(graph.consumers[y]))
    return _Step(inputs, outputs, Runner(Graph(ops, inputs, outputs)).on_sample)


def _conversion(op: Op) -> _Kernel:
    """XNNPACK's, whose scale is a half too."""
    integers = op.output if op.kind == "QUANTIZE" else op.input
    assert integers.quantization
    zero_point, limits = np.float32(integers.quantization.zero_point), np.iinfo(integers.dtype)
    step, steps_in_one = to_half(np.array([integers.step, 1 / integers.step]))

    def quantized(inputs: Sequence[Array]) -> list[Array]:
        steps = np.rint(to_half(inputs[0] * steps_in_one)) + zero_point
        return [steps.clip(limits.min, limits.max).astype(integers.dtype)]

    return quantized if op.kind == "QUANTIZE" else lambda inputs: [(inputs[0] - zero_point) * step]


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
