"""Ops that TensorFlow's converter gets wrong, respelled in its input as ops that it gets right."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_TRANSPOSING = ("Transpose", "Einsum")
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805  # Klambauer et al. 2017


def respell(definition: Any, graph: Any, inputs: Sequence[Any]) -> None:
    """Changes `definition`, the GraphDef of `graph` or of a part of it."""
    nodes = {node.name: node for node in definition.node}
    for op in graph.get_operations():
        if op.name in nodes and op.type == "BiasAdd" and op.get_attr("data_format") == b"NCHW":
            _bias_as_sum(definition, nodes[op.name], op.outputs[0].shape.rank)
        elif op.name in nodes and op.type == "Selu":
            _selu_as_leaky_elu(definition, nodes[op.name])
        elif op.name in nodes and op.type in ("ArgMax", "ArgMin"):
            _without_signed_zeros(nodes[op.name], op.inputs[0].op)
    for op in _with_transposed_last_operand(graph, inputs):
        if op.name not in nodes or op.outputs[0].dtype != tf.float32:
            continue
        if op.type == "Sub":  # c - x = x * -1 + c
            _in_two_steps(definition, nodes[op.name], "Mul", "AddV2")
        elif op.type in ("RealDiv", "Reciprocal"):  # c / x = x ** -1 * c
            _in_two_steps(definition, nodes[op.name], "Pow", "Mul")


def _bias_as_sum(definition: Any, node: Any, rank: int) -> None:
    """Keras adds any (1, n, 1) as a channels-first bias, and the converter takes that for an image's."""
    if rank not in (3, 5):
        return
    shape = _constant(definition, node, np.array([-1, *[1] * (rank - 2)], np.int32))
    bias = _step(definition, node, "Reshape", node.input[1], shape)
    node.op, node.input[1] = "AddV2", bias.name
    del node.attr["data_format"]


def _selu_as_leaky_elu(definition: Any, node: Any) -> None:
    """The converter's own form takes exp(x) of positive x too, which overflows float16 and swamps int8."""
    elu = _step(definition, node, "Elu", node.input[0])
    leaky = _step(definition, node, "LeakyRelu", elu.name)
    leaky.attr["alpha"].f = _SELU_ALPHA
    node.op, node.input[:] = "Mul", [leaky.name, _constant(definition, node, np.float32(_SELU_SCALE))]


def _without_signed_zeros(node: Any, before: Any) -> None:
    """Keras 3 ranks -0 below 0 by ops that TFLite lacks: where(x == 0 and signbit(x), -tiny, x)."""
    condition = before.inputs[0].op if before.type == "SelectV2" else None
    if condition and condition.type == "LogicalAnd":
        is_zero, is_signed = (x.op for x in condition.inputs)
        reads_bits = any(x.op.type == "BitwiseAnd" for x in is_signed.inputs)
        if is_zero.type == "Equal" and reads_bits:
            node.input[0] = before.inputs[2].name.removesuffix(":0")


def _with_transposed_last_operand(graph: Any, inputs: Sequence[Any]) -> Iterator[Any]:
    """The converter moves a transpose past such an op, and swaps its operands: 1 - x becomes x - 1."""
    live, transposed = {x.name for x in inputs}, set()
    for op in graph.get_operations():
        if not (variables := [x for x in op.inputs if x.name in live]) or op.type == "Shape":
            continue
        live.update(y.name for y in op.outputs)
        passes_it_on = op.outputs and all(
            x.name in transposed and x.shape == op.outputs[0].shape for x in variables
        )
        if passes_it_on or op.type in _TRANSPOSING:
            transposed.add(op.outputs[0].name)
        if passes_it_on and len(variables) == 1 and variables[0] is op.inputs[-1]:
            yield op


def _in_two_steps(definition: Any, node: Any, first: str, second: str) -> None:
    """f(c, x) as second(first(x, -1), c)."""
    *constants, x = (name for name in node.input if not name.startswith("^"))
    inverse = _step(definition, node, first, x, _constant(definition, node, np.float32(-1)))
    node.op, node.input[:] = second if constants else "Identity", [inverse.name, *constants]


def _step(definition: Any, owner: Any, op: str, *inputs: str) -> Any:
    node = definition.node.add(name=f"{owner.name}.{op}", op=op, input=inputs)
    node.attr["T"].CopyFrom(owner.attr["T"])
    return node


def _constant(definition: Any, owner: Any, value: Any) -> str:
    node = definition.node.add(name=f"{owner.name}.Const", op="Const")
    node.attr["value"].tensor.CopyFrom(proto := tf.make_tensor_proto(value))
    node.attr["dtype"].type = proto.dtype
    return str(node.name)
