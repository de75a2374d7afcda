"""ONNX Runtime runs the original, and one run of it shows every shape and constant.

ONNX's own shape inference stops at a computed reshape. This module belongs in a child: see NO_TELEMETRY.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from edgeproof.models.frontends.onnx.dataflow import live_nodes
from edgeproof.support.arrays import Array, Shape
from edgeproof.support.text import printable

_FATAL_ONLY = 4  # all else comes back as an exception
_IR_WITH_CONSTANTS = 4
_LONGEST_CAUSE = 200  # characters


@dataclass(frozen=True)
class Values:
    """Of a model, by name."""

    shapes: Mapping[str, Shape]  # of all that depend on the sample
    constants: Mapping[str, Array]  # those of the rest that these are computed from


def session_of(model: onnx.ModelProto) -> Any:
    """It runs the nodes as they are written, so that no fault of an optimizer passes for the original."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def set_input_shapes(graph: onnx.GraphProto, shapes: Sequence[Shape]) -> None:
    del graph.value_info[:]  # an exporter notes the shapes of its example
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")
    for value, shape in zip(graph.input, shapes, strict=True):
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))


def feeds_for(model: onnx.ModelProto, batches: Iterable[Array]) -> dict[str, Array]:
    return {
        value.name: np.asarray(batch, helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        for value, batch in zip(model.graph.input, batches, strict=True)
    }


def values_of(model: onnx.ModelProto) -> Values:
    graph, nodes = model.graph, live_nodes(model.graph)
    live = [name for node in nodes for name in node.output if name]
    read = {name for node in nodes for name in node.input if name} | {value.name for value in graph.output}
    stored = {one.name: numpy_helper.to_array(one) for one in graph.initializer if one.name in read}
    shapes = _input_shapes(graph)
    folded = sorted(read - {*live, *shapes, *stored})
    measures = [helper.make_node("Shape", [name], [f"shape of {name}"]) for name in live]
    found = computed(model, [*graph.node, *measures], [*folded, *(node.output[0] for node in measures)])
    shapes |= zip(live, (tuple(shape.tolist()) for shape in found[len(folded) :]), strict=True)
    return Values(shapes, stored | dict(zip(folded, found, strict=False)))


def computed(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], names: Sequence[str]) -> list[Array]:
    """These values, when `nodes` run on the model's weights and on inputs of zeros."""
    if not names:
        return []
    zeros = map(np.zeros, _input_shapes(model.graph).values())
    return list(probe_of(model, nodes, names).run(None, feeds_for(model, zeros)))


def probe_of(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], names: Sequence[str]) -> Any:
    """A session that runs `nodes` on the model's weights, and gives these values."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.node[:], probe.graph.output[:]
    probe.graph.node.extend(nodes)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return session_of(probe)


def cause_of(error: Exception) -> str | None:
    """Of a failure inside ONNX Runtime or onnx's converter, without the C++ that it came from."""
    if not re.search(r"ONNXRuntimeError|version_converter", text := str(error)):
        return None
    node = re.search(r"while running (\w+) node\. Name:'(.*?)'", text)
    last = re.split(r" : |Status Message: |was false\. |failed: |\.(?:cc|h):\d+ ", text.strip())[-1]
    return printable((f"{node[1]} at {node[2]}: " if node else "") + " ".join(last.split())[:_LONGEST_CAUSE])


def sides_of(value: onnx.ValueInfoProto) -> list[int | None]:
    """An open side has a name, no value, or -1."""
    sides = value.type.tensor_type.shape.dim
    return [side.dim_value if side.HasField("dim_value") and side.dim_value >= 0 else None for side in sides]


def run_alone(node: onnx.NodeProto, opset: int, x: Array, constants: Mapping[str, Array]) -> Array:
    """The result of one node, whose first input is `x`."""
    start = helper.make_tensor_value_info(node.input[0], TensorProto.FLOAT, x.shape)
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph([node], "alone", [start], [onnx.ValueInfoProto(name=node.output[0])], weights)
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version_for(opset))
    return np.asarray(session_of(model).run(None, feeds_for(model, [x]))[0])


def ir_version_for(opset: int) -> int:
    return max(_IR_WITH_CONSTANTS, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))


def _input_shapes(graph: onnx.GraphProto) -> dict[str, Shape]:
    return {value.name: tuple(side or 0 for side in sides_of(value)) for value in graph.input}
