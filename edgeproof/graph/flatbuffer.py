"""Graph to and from the bytes of a .tflite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof.graph.graph import (
    CONVOLUTIONS,
    NO_PADS,
    Graph,
    Op,
    Quantization,
    Tensor,
    constant,
)
from edgeproof.graph.op_options import options_of, same_pads, with_options_read
from edgeproof.graph.op_versions import version_of
from edgeproof.graph.sparse import compress, expand
from edgeproof.support.errors import EdgeproofError

_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {
    getattr(schema.TensorType, name.upper()): np.dtype(name)
    for name in (
        "float16",
        "float32",
        "float64",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint32",
        "bool",
    )
}
_TYPE_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_LAST_SHORT_CODE = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES  # the old field is one byte
_ALIGNMENT = 16  # of weights, which a runtime maps straight from the file
_OFFLINE_PLAN = "OfflineMemoryAllocation"

ABSENT = constant([])  # an optional input that is left out


def read_graph(content: bytes) -> Graph:
    return graph_of(schema.ModelT.InitFromPackedBuf(content, 0))


def graph_of(model: Any) -> Graph:
    subgraph = model.subgraphs[0]
    tensors = [*(_read_tensor(tensor, model) for tensor in subgraph.tensors), ABSENT]  # index -1 means absent
    ops = [_read_op(operator, model, tensors) for operator in subgraph.operators or ()]
    if len(model.subgraphs) > 1:
        raise EdgeproofError("The model has a loop or a branch. Export a network without them.")
    return Graph(
        tuple(ops), tuple(tensors[i] for i in subgraph.inputs), tuple(tensors[i] for i in subgraph.outputs)
    )


def _read_tensor(tensor: Any, model: Any) -> Tensor:
    name = (tensor.name or b"").decode()
    if tensor.type not in _DTYPES:
        raise EdgeproofError(f"The tensor {name} is not of a plain number type. Export a float32 model.")
    shape = () if tensor.shape is None else tuple(map(int, tensor.shape))
    raw = model.buffers[tensor.buffer].data
    data = None if raw is None else np.frombuffer(raw, _DTYPES[tensor.type]).copy()
    if data is not None:
        data = expand(data, tensor.sparsity, shape) if tensor.sparsity else data.reshape(shape)
    if 0 in shape:
        data = np.zeros(shape, _DTYPES[tensor.type])
    stored, quantization = tensor.quantization, None
    if stored is not None and stored.scale is not None and len(stored.scale):
        quantization = Quantization(
            np.array(stored.scale), int(stored.zeroPoint[0]), stored.quantizedDimension
        )
    return Tensor(name, shape, _DTYPES[tensor.type], data, quantization)


def kind_of(operator: Any, model: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    kind = _KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)]
    if kind == "CUSTOM":
        raise EdgeproofError(f"{code.customCode.decode()} has no builtin TFLite kernel. Replace its layer.")
    return str(kind)


def op_versions_in(content: bytes) -> set[tuple[str, int]]:
    """Each kind and version of op that a file declares, even one that `read_graph` refuses."""
    model = schema.Model.GetRootAs(content)
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    return {
        (_KINDS.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), ""), code.Version())
        for code in codes
    }


def has_arena_plan(content: bytes) -> bool:
    model = schema.Model.GetRootAs(content)
    return any(model.Metadata(i).Name() == _OFFLINE_PLAN.encode() for i in range(model.MetadataLength()))


def _read_op(operator: Any, model: Any, tensors: list[Tensor]) -> Op:
    kind = kind_of(operator, model)
    inputs = [tensors[i] for i in operator.inputs]
    while inputs and inputs[-1] is ABSENT:
        inputs.pop()
    if kind == "TRANSPOSE_CONV":
        _output_shape, weights, x, *bias = inputs
        inputs = [x, weights, *bias]
    options = operator.builtinOptions or operator.builtinOptions2
    op = Op(
        kind,
        tuple(inputs),
        tuple(tensors[i] for i in operator.outputs),
        options=options,
        version=model.operatorCodes[operator.opcodeIndex].version,
    )
    return with_options_read(op)


def write_graph(
    graph: Graph, metadata: dict[str, bytes] | None = None, offsets: Mapping[Tensor, int] | None = None
) -> bytes:
    """`offsets` are those of the activations in TensorFlow Lite Micro's arena."""
    writer = _Writer(ends=(*graph.inputs, *graph.outputs))
    subgraph = schema.SubGraphT(name="main")
    subgraph.inputs = [writer.index(tensor) for tensor in graph.inputs]
    subgraph.operators = [writer.operator(op) for op in stored_ops(graph)]
    subgraph.outputs = [writer.index(tensor) for tensor in graph.outputs]
    subgraph.tensors = writer.tensors

    if offsets:
        metadata = {**(metadata or {}), _OFFLINE_PLAN: writer.offline_plan(offsets)}

    model = schema.ModelT(version=3, description="edgeproof", subgraphs=[subgraph])
    model.operatorCodes = [
        schema.OperatorCodeT(
            builtinCode=code, deprecatedBuiltinCode=min(code, _LAST_SHORT_CODE), version=version
        )
        for code, version in writer.codes
    ]
    model.metadata = [
        schema.MetadataT(name=name, buffer=writer.buffer(data)) for name, data in (metadata or {}).items()
    ]
    model.signatureDefs = [
        schema.SignatureDefT(
            signatureKey="serving_default",
            inputs=[schema.TensorMapT(name=writer.tensors[i].name, tensorIndex=i) for i in subgraph.inputs],
            outputs=[schema.TensorMapT(name=writer.tensors[i].name, tensorIndex=i) for i in subgraph.outputs],
        )
    ]
    model.buffers = writer.buffers
    builder = flatbuffers.Builder(
        sum(len(buffer.data) for buffer in writer.buffers) + 1024 * len(writer.tensors)
    )
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


def stored_ops(graph: Graph) -> list[Op]:
    """The ops as the file holds them: pads other than "same" need a PAD in front of their convolution."""
    ops = []
    for op in graph.ops:
        window = op.window
        if window.pads != NO_PADS and window.pads != same_pads(op, window):
            assert op.kind in CONVOLUTIONS, f"TFLite cannot pad {op}"
            x, pads = op.inputs[0], [(0, 0), *window.pads, (0, 0)]
            shape = tuple(side + sum(pair) for side, pair in zip(x.shape, pads, strict=True))
            padded = replace(x, name=f"{op.output.name}/pad", shape=shape)
            ops.append(Op("PAD", (x, constant(pads, np.int32)), (padded,)))
            op = replace(op, inputs=(padded, *op.inputs[1:]), window=replace(window, pads=NO_PADS))
        ops.append(op)
    return ops


class _Buffer:
    """The schema's own BufferT does not align its data."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        vector = None
        if self.data:
            builder.Prep(_ALIGNMENT, len(self.data))
            vector = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        if vector:
            schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


@dataclass
class _Scales:
    """Zero points take 8 bytes a channel and are nearly all alike, so tensors share their vectors."""

    quantization: Quantization
    shared: dict[tuple[int, int], int]

    def Pack(self, builder: Any) -> Any:
        key = len(self.quantization.scale), self.quantization.zero_point
        if key not in self.shared:
            self.shared[key] = builder.CreateNumpyVector(np.full(*key, np.int64))
        scales = builder.CreateNumpyVector(self.quantization.scale.astype(np.float32))
        schema.QuantizationParametersStart(builder)
        schema.QuantizationParametersAddScale(builder, scales)
        schema.QuantizationParametersAddZeroPoint(builder, self.shared[key])
        schema.QuantizationParametersAddQuantizedDimension(builder, self.quantization.axis)
        return schema.QuantizationParametersEnd(builder)


class _Writer:
    def __init__(self, ends: Sequence[Tensor]) -> None:
        self.tensors: list[Any] = []
        self.buffers = [_Buffer(b"")]
        self.codes: dict[tuple[int, int], int] = {}
        self._indices = {ABSENT: -1}
        self._ends = set(ends)
        self._names = {tensor.name for tensor in ends}  # an inner tensor gives way to these
        self._zero_points: dict[tuple[int, int], int] = {}

    def buffer(self, data: bytes) -> int:
        self.buffers.append(_Buffer(data))
        return len(self.buffers) - 1

    def index(self, tensor: Tensor, sparse: bool = False) -> int:
        if tensor not in self._indices:
            index = self._indices[tensor] = len(self.tensors)
            is_free = tensor in self._ends or tensor.name not in self._names
            name = tensor.name if tensor.name and is_free else f"{tensor.name}#{index}"
            self._names.add(name)
            stored = schema.TensorT(
                name=name, shape=list(tensor.shape), type=_TYPE_CODES[tensor.dtype], hasRank=True
            )
            if tensor.is_constant:
                values, stored.sparsity = compress(tensor.value) if sparse else (tensor.value, None)
                stored.buffer = self.buffer(values.tobytes())
            if quantization := tensor.quantization:
                stored.quantization = _Scales(quantization, self._zero_points)
            self.tensors.append(stored)
        return self._indices[tensor]

    def offline_plan(self, offsets: Mapping[Tensor, int]) -> bytes:
        """Its version, the subgraphs, the tensors, and the offset of each, or -1 for a constant."""
        places = [offsets.get(tensor, -1) for tensor in self._indices if tensor is not ABSENT]
        return np.array([0, 1, len(places), *places], "<i4").tobytes()

    def operator(self, op: Op) -> Any:
        code = getattr(schema.BuiltinOperator, op.kind), version_of(op)
        operator = schema.OperatorT(
            opcodeIndex=self.codes.setdefault(code, len(self.codes)),
            inputs=[self.index(tensor, sparse=op.kind == "DENSIFY") for tensor in _operands(op)],
            outputs=[self.index(tensor) for tensor in op.outputs],
        )
        if (options := options_of(op)) is not None:
            name = type(options).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, name):
                operator.builtinOptionsType, operator.builtinOptions = (
                    getattr(schema.BuiltinOptions, name),
                    options,
                )
            else:
                operator.builtinOptions2Type, operator.builtinOptions2 = (
                    getattr(schema.BuiltinOptions2, name),
                    options,
                )
        return operator


def _operands(op: Op) -> tuple[Tensor, ...]:
    if op.kind != "TRANSPOSE_CONV":
        return op.inputs
    x, weights, *bias = op.inputs
    return constant(op.output.shape, np.int32), weights, x, *bias
