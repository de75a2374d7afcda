"""The integer form of a float Graph: the same ops on int8 tensors, with conversions around float ones."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgeproof.graph.graph import FLOAT32, Graph, Op, Quantization, Tensor, constant
from edgeproof.quantize.kinds import FIXED, MOVES
from edgeproof.quantize.scales import FEWEST_CONSTANT_STEPS, quantization_of
from edgeproof.support.arrays import Array

INT8 = np.dtype(np.int8)
RAW_PIXELS = Quantization(np.array([1.0], np.float32), 0)
SIGNED_PIXELS = replace(RAW_PIXELS, zero_point=-128)


@dataclass(frozen=True)
class IntegerGraph:
    graph: Graph  # its integer layers still have float weights
    originals: Mapping[Op, Op]  # the float op behind each op, conversions aside


def integer_graph(
    graph: Graph, scales: Mapping[Tensor, Quantization], integer_ops: Collection[Op]
) -> IntegerGraph:
    made = {
        x: replace(x, dtype=np.dtype(np.uint8), quantization=RAW_PIXELS) if x in graph.images else x
        for x in graph.inputs
    }
    ends = tuple(made.values())
    converted: dict[tuple[Tensor, bool], Tensor] = {}
    ops: list[Op] = []
    originals = {}

    def fetch(x: Tensor, integer: bool) -> Tensor:
        if x.is_constant:
            return x
        source = made[x]
        if x.dtype != FLOAT32 or source.dtype == (INT8 if integer else FLOAT32):
            return source
        if (x, integer) not in converted:
            wanted = replace(x, name=f"{x.name}/int8", dtype=INT8, quantization=scales[x]) if integer else x
            ops.append(Op("QUANTIZE" if integer else "DEQUANTIZE", (source,), (wanted,)))
            converted[x, integer] = wanted
        return converted[x, integer]

    integers = set(integer_ops)
    for op in graph.ops:
        integer = op in integers
        inputs = tuple(fetch(x, integer) for x in op.inputs)
        outputs = tuple(replace(y, dtype=INT8, quantization=scales[y]) if integer else y for y in op.outputs)
        made.update(zip(op.outputs, outputs, strict=True))
        converted_op = replace(op, inputs=inputs, outputs=outputs)
        first, *rest = _integer_form(converted_op) if integer else [converted_op]
        ops += [first, *rest]
        originals[first] = op
    outputs = tuple(fetch(y, integer=False) for y in graph.outputs)
    return IntegerGraph(Graph(tuple(ops), ends, outputs), originals)


def _integer_form(op: Op) -> Iterator[Op]:
    y = op.output
    assert y.quantization
    if op.has_weights:
        yield op
    elif op.kind in FIXED and (y.quantization.scale[0], y.quantization.zero_point) != FIXED[op.kind]:
        step, zero_point = FIXED[op.kind]
        own = replace(y, quantization=Quantization(np.array([step], np.float32), zero_point))
        yield from (replace(op, outputs=(own,)), Op("QUANTIZE", (own,), (y,)))
    else:
        shared = y.quantization if op.kind in MOVES else None
        inputs = (
            _quantized(x.value, shared or _least_error(x.value, op.kind == "ADD"))
            if x.is_constant and x.dtype == FLOAT32
            else x
            for x in op.inputs
        )
        yield replace(op, inputs=tuple(inputs))


def _least_error(values: Array, is_addend: bool) -> Quantization:
    """A few levels fewer may hit every value, as 252 does the 1, 1.5 and 2.25 at an average pool's border."""
    low, high, distinct = float(values.min()), float(values.max()), np.unique(values)
    counts = list(range(255, FEWEST_CONSTANT_STEPS - 1, -1))
    if is_addend and 0 < (gaps := len(distinct) - 1) <= 255:  # a detector's grid is evenly spaced
        counts.append(255 // gaps * gaps)
    candidates = (quantization_of(low * 255 / levels, high * 255 / levels) for levels in counts)
    return min(candidates, key=lambda candidate: _error(distinct, candidate))


def _quantized(values: Array, quantization: Quantization) -> Tensor:
    integers = np.rint(values / quantization.scale[0]) + quantization.zero_point
    return constant(np.clip(integers, -128, 127), INT8, quantization)


def _error(values: Array, quantization: Quantization) -> float:
    stored = _quantized(values, quantization)
    return float(np.square(real_values(stored, stored.value) - values).sum())


def real_values(tensor: Tensor, stored: Array) -> Array:
    if tensor.quantization is None:
        return stored
    real = stored.astype(np.float32)
    real -= tensor.quantization.zero_point
    real *= tensor.quantization.scale[0]
    return real
