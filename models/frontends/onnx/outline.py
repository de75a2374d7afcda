"""A Graph of any ONNX model, quantized or with ops that a build refuses: one to count, and not to run."""

from collections.abc import Collection

import numpy as np
import onnx

from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.models.frontends.onnx.file import OWN_DOMAINS
from edgeproof.models.frontends.onnx.network import OnnxNetwork
from edgeproof.models.frontends.onnx.node import Node, Operand, UnsupportedError
from edgeproof.models.frontends.onnx.ops import OPS
from edgeproof.models.frontends.onnx.screening import require_plain_ends, require_straight
from edgeproof.models.frontends.onnx.translation import Translation
from edgeproof.models.frontends.onnx.views import View
from edgeproof.support.progress import note
from edgeproof.support.text import some_of

_CHANGES_OF_TYPE = ("Cast", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear")
# For each integer op, the float op that it stands for and the places of that one's inputs.
_IN_FLOAT = {
    "ConvInteger": ("Conv", (0, 1)),
    "MatMulInteger": ("MatMul", (0, 1)),
    "QLinearConv": ("Conv", (0, 3)),
    "QLinearMatMul": ("MatMul", (0, 3)),
}


class OnnxOutline(OnnxNetwork):
    def _screen(self, graph: onnx.GraphProto, known: Collection[str]) -> None:
        require_straight(self.name, graph)
        require_plain_ends(self.name, graph)

    def _translated(self) -> Graph:
        translation = _LenientTranslation(self.name, self._model)
        graph = translation.graph()
        if uncounted := sorted(translation.uncounted):
            note(f"Any weights and multiply-adds of {some_of(uncounted)} are not counted.")
        return _between_maps(graph)


def _between_maps(graph: Graph) -> Graph:
    """Without the ops that only change the layout of a map at an end. Stages are counted on NHWC."""

    def is_layout(op: Op) -> bool:
        return op.kind in ("RESHAPE", "TRANSPOSE") and len(op.input.shape) == len(op.output.shape) == 4

    inner = {op.input: op.output for op in graph.ops if is_layout(op) and len(graph.consumers[op.input]) == 1}
    before = {op.output: op.input for op in graph.ops if is_layout(op) and op.input not in graph.inputs}
    inputs = [x if x in graph.outputs else inner.get(x, x) for x in graph.inputs]
    return Graph.between(inputs, [before.get(y, y) for y in graph.outputs], graph.producers)


class _LenientTranslation(Translation):
    def __init__(self, name: str, model: onnx.ModelProto) -> None:
        super().__init__(name, model)
        self.uncounted: set[str] = set()

    def _results(self, proto: onnx.NodeProto) -> list[Operand]:
        node = self._node(proto)
        if proto.op_type in _CHANGES_OF_TYPE:  # a scale and a zero point may follow
            return [node.operands[0], *(np.ones(shape) for shape in node.shapes[1:])]
        if proto.op_type in _IN_FLOAT:
            kind, places = _IN_FLOAT[proto.op_type]
            node = self._node(onnx.helper.make_node(kind, [proto.input[i] for i in places], proto.output))
            node.proto.attribute.extend(proto.attribute)
        if not any(isinstance(x, View) for x in node.operands):
            return [np.ones(shape) for shape in node.shapes]
        if node.proto.op_type in OPS and proto.domain in OWN_DOMAINS:
            try:
                return self._by_table(node)
            except UnsupportedError:
                pass
        return self._opaque(node)

    def _opaque(self, node: Node) -> list[Operand]:
        """One op, whose results lie as its first input does."""
        self.uncounted.add(node.proto.op_type)
        inputs = [x for x in node.operands if isinstance(x, View)]
        results = []
        for shape in node.shapes:
            order = inputs[0].order(range(len(shape))) if len(shape) == inputs[0].rank else range(len(shape))
            results.append(View.of(Tensor("", tuple(shape[axis] for axis in order)), shape, order))
        read, written = (tuple(x.tensor for x in views) for views in (inputs, results))
        self._edit.register(Op(node.proto.op_type, read, written))
        return [*results]
