"""Every other op goes through tf2onnx, on its own and in float."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import compose

from edgeproof.export.writers.onnx_values import OPSET, Form, Values
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.graph import FLOAT32, Graph, Op, Tensor
from edgeproof.support.child import in_child
from edgeproof.support.errors import EdgeproofError


def translate(ops: Sequence[Op]) -> dict[Op, onnx.GraphProto]:
    """One small ONNX graph for each op, which takes its distinct variable inputs in order."""
    if not ops:
        return {}
    models = [(op.kind, write_graph(_alone(op))) for op in ops]
    return dict(zip(ops, in_child("Writing ONNX", _convert, models), strict=True))


def splice(values: Values, op: Op, part: onnx.GraphProto) -> None:
    part = compose.add_prefix_graph(part, values.unique(values.scope) + "/")
    for entry, tensor in zip(part.input, dict.fromkeys(op.variables), strict=True):
        values.nodes.append(onnx.helper.make_node("Identity", [values.real(tensor, Form())], [entry.name]))
    values.nodes.extend(part.node)
    values.initializers.extend(part.initializer)
    for entry, tensor in zip(part.output, op.outputs, strict=True):
        values.define(tensor, values.quantized(entry.name, tensor), Form())


def _alone(op: Op) -> Graph:
    inputs = {x: _real(x, f"x{i}") for i, x in enumerate(dict.fromkeys(op.variables))}
    outputs = tuple(_real(y, f"y{i}") for i, y in enumerate(op.outputs))
    op = replace(op, inputs=tuple(inputs.get(x, x) for x in op.inputs), outputs=outputs)
    return Graph((op,), tuple(inputs.values()), outputs)


def _real(tensor: Tensor, name: str) -> Tensor:
    return Tensor(name, tensor.shape, FLOAT32 if tensor.quantization else tensor.dtype)


def _convert(models: list[tuple[str, bytes]]) -> list[onnx.GraphProto]:
    from tf2onnx.convert import from_tflite

    graphs = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "op.tflite")
        for kind, content in models:
            path.write_bytes(content)
            model, _ = from_tflite(str(path), opset=OPSET)
            if not all(onnx.defs.has(node.op_type) for node in model.graph.node):
                raise EdgeproofError(f"ONNX has no equivalent of the op {kind}. Build with --format tflite.")
            graphs.append(model.graph)
    return graphs
