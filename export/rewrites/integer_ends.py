"""An int8 network that takes and gives integers, for a device that has no floats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from edgeproof.graph.editor import Editor, apply_rule
from edgeproof.graph.graph import FLOAT32, Graph, Op, Quantization, Tensor
from edgeproof.quantize.integer import INT8
from edgeproof.quantize.kinds import FIXED, MOVES
from edgeproof.spec.manifest import Encoding, IntegerEnds, Part
from edgeproof.spec.model import Input, ModelSpec, Output
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable

# The step and zero point that the specification gives the output of each.
_HEADS = FIXED | {"L2_NORMALIZATION": (1 / 128, 0)}
_SIGN_BIT = 128  # by which a uint8 is larger than the int8 that stands for the same value


def with_integer_ends(graph: Graph, dtype: np.dtype[Any] = INT8) -> Graph:
    """The app takes over the conversions at both ends. A float op that has no integer form stays."""
    edit = Editor(apply_rule(graph, delay_dequantize))
    inputs = []
    for x in graph.inputs:
        entries = [op.output for op in edit.consumers(x) if op.kind == "QUANTIZE"]
        if not (like := x if x.quantization else next(iter(entries), None)):
            inputs.append(x)
            continue
        inputs.append(end := _stored_as(like, dtype, x.name))
        edit.redirect(x, end)
        for entry in entries:
            if entry.dtype == dtype and _grid(entry) == _grid(end):
                edit.redirect(entry, end)
    outputs = [_integers_behind(edit, y, dtype) for y in edit.outputs]
    return Graph.between(inputs, outputs, edit.producers)


def ends_of(graph: Graph, spec: ModelSpec, divided: Mapping[str, Sequence[Part]]) -> IntegerEnds:
    """`divided` has the parts of some outputs, by name, with what each was divided by for its scale."""

    def encoding(x: Tensor, end: Input | Output, parts: Sequence[Part] = ()) -> Encoding:
        if not x.quantization:
            raise EdgeproofError(
                f"The tensor {printable(end.name)} passes through no layer, so it cannot be made int8. "
                "Take it out of the model, or leave --for out."
            )
        dtype: Literal["int8", "uint8"] = "int8" if x.dtype == INT8 else "uint8"
        scaled = tuple(part.model_copy(update={"scale": part.scale * x.step}) for part in parts)
        zero_point = x.quantization.zero_point
        return Encoding(name=end.name, dtype=dtype, scale=x.step, zero_point=zero_point, parts=scaled)

    return IntegerEnds(
        inputs=tuple(map(encoding, graph.inputs, spec.inputs)),
        outputs=tuple(
            encoding(y, end, divided.get(end.name, ()))
            for y, end in zip(graph.outputs, spec.outputs, strict=True)
        ),
    )


def delay_dequantize(edit: Editor, op: Op) -> Tensor | None:
    """f(dequantize(x)) = dequantize(f(x)), for a head or a move."""
    source = edit.producer(op.input, "DEQUANTIZE") if len(op.variables) == 1 else None
    if not source or source.input.dtype != INT8:
        return None
    if op.kind == "QUANTIZE":
        return edit.clone(op, source.input)
    if op.kind in _HEADS:
        step, zero_point = _HEADS[op.kind]
        quantization: Quantization | None = Quantization(np.array([step], np.float32), zero_point)
    elif op.kind in MOVES and all(x.dtype != FLOAT32 for x in op.inputs if x.is_constant):
        quantization = source.input.quantization
    else:
        return None
    integers = replace(op.output, name=f"{op.output.name}/int8", dtype=INT8, quantization=quantization)
    result = edit.clone(replace(op, outputs=(integers,)), source.input)
    return edit.clone(replace(source, outputs=(op.output,)), result)


def _integers_behind(edit: Editor, y: Tensor, dtype: np.dtype[Any]) -> Tensor:
    if not (conversion := edit.producer(y, "DEQUANTIZE")):
        return y
    if conversion.input.dtype == dtype:
        return conversion.input
    end = _stored_as(conversion.input, dtype, y.name)
    edit.register(Op("QUANTIZE", (conversion.input,), (end,)))
    return end


def _stored_as(x: Tensor, dtype: np.dtype[Any], name: str) -> Tensor:
    """The same values, signed or unsigned."""
    assert x.quantization
    shift = _SIGN_BIT * (int(x.dtype == INT8) - int(dtype == INT8))
    quantization = replace(x.quantization, zero_point=x.quantization.zero_point + shift)
    return replace(x, name=name, dtype=dtype, quantization=quantization)


def _grid(x: Tensor) -> tuple[float, int]:
    assert x.quantization
    return x.step, x.quantization.zero_point
