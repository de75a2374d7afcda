"""From an ONNX model to a Graph, node by node."""

import numpy as np
import onnx

from edgeproof.graph.graph import FLOAT32, Graph, Tensor, constant
from edgeproof.models.frontends.network import Signature
from edgeproof.models.frontends.onnx.dataflow import live_nodes
from edgeproof.models.frontends.onnx.file import opset_of
from edgeproof.models.frontends.onnx.fusions import fused
from edgeproof.models.frontends.onnx.importer import Importer, from_nhwc
from edgeproof.models.frontends.onnx.node import Node, Operand, UnsupportedError
from edgeproof.models.frontends.onnx.ops import CASTS, MOVES, ON_INDICES, OPS
from edgeproof.models.frontends.onnx.runtime import values_of
from edgeproof.models.frontends.onnx.screening import name_of, refusal
from edgeproof.models.frontends.onnx.views import View
from edgeproof.support.arrays import squeezed


class Translation:
    def __init__(self, name: str, model: onnx.ModelProto) -> None:
        """`model` is screened, and runnable."""
        values = values_of(model)
        self._name, self._model, self._shapes = name, model, values.shapes
        self._edit = Importer()
        self._known: dict[str, Operand] = dict(values.constants)
        # A Graph holds raw pixels in float32, where the model may hold them in uint8 until it casts them.
        self._pixels = {
            value.name
            for value in model.graph.input
            if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8
        }

    def graph(self) -> Graph:
        graph = self._model.graph
        inputs = [self._input(value.name) for value in graph.input]
        for proto in live_nodes(graph):
            self._edit.scope = f"model/{name_of(proto).strip('/')}"
            try:
                self._known |= zip(filter(None, proto.output), self._results(proto), strict=True)
            except UnsupportedError as error:
                raise refusal(self._name, proto, *error.args) from None
        outputs = [self._output(value.name) for value in graph.output]
        return fused(Graph.between(inputs, outputs, self._edit.producers))

    def channels_first_outputs(self) -> list[int]:
        """Once there is a `graph`: the maps and sequences whose second axis is the last layer's channels."""
        results = (self._known[value.name] for value in self._model.graph.output)
        return [
            index
            for index, y in enumerate(results)
            if isinstance(y, View) and y.rank > 2 and y.shape[0] == 1 and len(squeezed(y.shape)) > 1
            if y.order([1])[-1] == 1
        ]

    def _results(self, proto: onnx.NodeProto) -> list[Operand]:
        node = self._node(proto)
        self._require_known_types(node)
        return self._by_table(node)

    def _node(self, proto: onnx.NodeProto) -> Node:
        return Node(proto, opset_of(self._model), self._known, self._shapes)

    def _by_table(self, node: Node) -> list[Operand]:
        if any(0 in shape for shape in node.shapes):
            raise UnsupportedError("gives an empty array")
        result = OPS[node.proto.op_type](self._edit, node)
        results: list[Operand] = [result] if isinstance(result, View | np.ndarray) else [*result]
        assert [one.shape for one in results] == node.shapes, f"{name_of(node.proto)} has other shapes"
        return results

    def _require_known_types(self, node: Node) -> None:
        kind, has_pixels = node.proto.op_type, self._pixels.intersection(node.proto.input)
        if has_pixels and kind in MOVES:
            self._pixels.update(node.proto.output)
        if kind in MOVES | CASTS:
            return
        taken = (FLOAT32, np.int32, np.bool_) if kind in ON_INDICES else (FLOAT32,)
        dtypes = [x.tensor.dtype for x in node.operands if isinstance(x, View)]
        if other := "uint8" if has_pixels else next((str(one) for one in dtypes if one not in taken), None):
            raise UnsupportedError(f"computes in {other}")

    def _input(self, name: str) -> Tensor:
        """An image becomes NHWC at once, so that the transpose that the adapter puts in front cancels."""
        x = Tensor(name, self._shapes[name])
        self._edit.scope, self._known[name] = "model/input", View.of(x, x.shape)
        if Signature(name, x.shape).channels_first:
            self._known[name] = from_nhwc(self._edit.transpose(x, (0, 2, 3, 1)), x.shape)
        return x

    def _output(self, name: str) -> Tensor:
        self._edit.scope = f"model/{name}"
        if not isinstance(y := self._known[name], View):
            return constant(y)
        return self._edit.reshape(self._edit.arranged(y), y.shape)
