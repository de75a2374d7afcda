"""Bring a model to a version that ONNX Runtime runs. Within those, `Node` reads each opset as it is."""

from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from edgeproof.models.frontends.onnx.dataflow import replace_nodes
from edgeproof.models.frontends.onnx.file import opset_of
from edgeproof.models.frontends.onnx.runtime import ir_version_for, run_alone

_OLDEST_OPSET = 7
_GEMM_OF_ANY_RANK = 29


def in_known_version(model: onnx.ModelProto) -> onnx.ModelProto:
    opset, newest = opset_of(model), _newest_opset()
    if newest < _GEMM_OF_ANY_RANK <= opset:
        _spell_out_gemms(model.graph)
    if not _OLDEST_OPSET <= opset <= newest:
        model = version_converter.convert_version(model, min(max(opset, _OLDEST_OPSET), newest))
    model.ir_version = ir_version_for(newest)
    return model


@cache
def _newest_opset() -> int:
    """ONNX Runtime lags behind the onnx package, and tells how far only by refusing a model."""
    opset = onnx.defs.onnx_opset_version()
    while True:
        try:
            run_alone(helper.make_node("Relu", ["x"], ["y"]), opset, np.zeros(1), {})
        except (Fail, InvalidArgument):
            opset -= 1
        else:
            return opset


def _spell_out_gemms(graph: onnx.GraphProto) -> None:
    """The converter takes a Gemm back only where it can infer that the input is a matrix."""
    nodes = [part for node in graph.node for part in (_as_matmul(node) if node.op_type == "Gemm" else [node])]
    replace_nodes(graph, nodes)


def _as_matmul(gemm: onnx.NodeProto) -> list[onnx.NodeProto]:
    stated = {one.name: helper.get_attribute_value(one) for one in gemm.attribute}
    if stated.get("transA"):
        return [gemm]
    nodes: list[onnx.NodeProto] = []

    def add(kind: str, *inputs: str, **attributes: onnx.TensorProto) -> str:
        name = f"{gemm.output[0]}/{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], name, None, None, None, **attributes))
        return name

    def times(x: str, factor: str) -> str:
        value = numpy_helper.from_array(np.array(stated.get(factor, 1), np.float32))
        return add("Mul", x, add("Constant", value=value))

    a, b, *addends = filter(None, gemm.input)
    y = times(add("MatMul", a, add("Transpose", b) if stated.get("transB") else b), "alpha")
    if addends:
        add("Add", y, times(addends[0], "beta"))
    nodes[-1].output[0] = gemm.output[0]
    return nodes
