"""A float .tflite, which LiteRT runs."""

import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgeproof.graph.flatbuffer import graph_of, kind_of
from edgeproof.graph.graph import Graph
from edgeproof.models.frontends.network import Network, OpenSides, distinct
from edgeproof.models.limits import LOOP_FIX
from edgeproof.spec.model import Output
from edgeproof.spec.tflite_metadata import packed_labels, stated_normalization
from edgeproof.spec.yolo_metadata import YoloMetadata
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable

_EIGHT_BITS = (schema.TensorType.INT8, schema.TensorType.UINT8)


class TfliteNetwork(Network):
    def __init__(self, name: str, content: bytes, sides: OpenSides, float_only: bool = True) -> None:
        self.name, self._content = name, content
        try:
            self._model = schema.ModelT.InitFromPackedBuf(content, 0)
        except (struct.error, TypeError, ValueError):  # an offset that leads out of the file
            raise EdgeproofError(f"{name} is damaged, perhaps cut off. Copy or convert it again.") from None
        subgraph = self._model.subgraphs[0]
        if float_only and any(tensor.type in _EIGHT_BITS for tensor in subgraph.tensors):
            raise EdgeproofError(
                f"{name} is quantized already. Build the float model, or `edgeproof bench` this one."
            )
        for operator in subgraph.operators:
            kind = kind_of(operator, self._model)  # refuses a custom op
            if kind == "WHILE" or any(subgraph.tensors[i].isVariable for i in operator.inputs if i >= 0):
                place = printable((subgraph.tensors[operator.outputs[0]].name or b"").decode())
                raise EdgeproofError(f"{name} has a loop in {place} ({kind}). {LOOP_FIX}")
        self._input_indices, self._output_indices = list(subgraph.inputs), list(subgraph.outputs)
        signature = (self._model.signatureDefs or [None])[0]
        input_names = self._names(self._input_indices, signature and signature.inputs)
        self.output_names = distinct(
            self._names(self._output_indices, signature and signature.outputs), input_names
        )
        shapes = (_open_shape(subgraph.tensors[index]) for index in self._input_indices)
        self.inputs = tuple(sides.settle(name, *end) for end in zip(input_names, shapes, strict=True))
        self._interpreter = self._load()
        width = Output(name="", shape=self.outputs[0].shape).width
        self.labels = packed_labels(content, width) if width > 1 else None
        self.normalization = stated_normalization(content)
        self.yolo = YoloMetadata.in_tflite(content)

    def run(self, batches: Sequence[Array]) -> list[Array]:
        self._invoke(self._interpreter, batches)
        return [self._interpreter.get_tensor(index).astype(np.float32) for index in self._output_indices]

    @cached_property
    def graph(self) -> Graph:
        """One run shows every shape, and the value of all that no input reaches, like 16-bit weights."""
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        probe = self._load(experimental_preserve_all_tensors=True, experimental_op_resolver_type=plain)
        model = self._model
        self._invoke(probe, [np.zeros(end.shape) for end in self.inputs])
        subgraph, live, kept = model.subgraphs[0], set(self._input_indices), []
        for index, end in zip(self._input_indices, self.inputs, strict=True):
            subgraph.tensors[index].shape = end.shape
        for operator in subgraph.operators:
            if kind_of(operator, model) != "SHAPE" and live.intersection(operator.inputs):
                live.update(operator.outputs)
                kept.append(operator)
            for index in operator.outputs:
                tensor, value = subgraph.tensors[index], probe.get_tensor(index)
                tensor.shape = value.shape
                if index not in live:
                    tensor.buffer = len(model.buffers)
                    model.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        subgraph.operators = kept
        for tensor in subgraph.tensors:
            if tensor.sparsity:  # only its DENSIFY read it
                tensor.buffer = 0
        return graph_of(model)

    def _names(self, indices: Sequence[int], signature: Sequence[Any] | None) -> tuple[str, ...]:
        """The signature's names are the model's own. A tensor's may be the converter's."""
        own = {entry.tensorIndex: entry.name for entry in signature or ()}
        tensors = self._model.subgraphs[0].tensors
        return distinct([(own.get(index) or tensors[index].name or b"tensor").decode() for index in indices])

    def _load(self, **options: Any) -> Any:
        interpreter = Interpreter(model_content=self._content, **options)
        for index, end in zip(self._input_indices, self.inputs, strict=True):
            interpreter.resize_tensor_input(index, end.shape)
        interpreter.allocate_tensors()
        return interpreter

    def _invoke(self, interpreter: Any, batches: Sequence[Array]) -> None:
        for index, batch in zip(self._input_indices, batches, strict=True):
            interpreter.tensor(index)()[...] = batch
        interpreter.invoke()


def _open_shape(tensor: Any) -> list[int | None]:
    sides = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    return [None if side < 0 else int(side) for side in (() if sides is None else sides)]
