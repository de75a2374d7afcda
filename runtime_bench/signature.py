"""What a model file takes and gives, read without running it."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from edgeproof.spec.artifact import Artifact
from edgeproof.spec.tflite_metadata import metadata_entry
from edgeproof.support.arrays import Array, Shape
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.file_kinds import ONNX, TFLITE, unreadable

Activation: TypeAlias = Literal["softmax", "log softmax", "sigmoid", "division"]

USUAL_SIZE = 224  # ImageNet's
_NUMBER_TYPES = ("float32", "float16", "float64", "uint8", "int8", "int16", "int32", "int64", "bool")
# By TFLite's names and by ONNX's. A softmax that is written out ends in a division.
_ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(("SOFTMAX", "Softmax", "QLinearSoftmax"), "softmax"),
    **dict.fromkeys(("LOG_SOFTMAX", "LogSoftmax"), "log softmax"),
    **dict.fromkeys(("LOGISTIC", "Sigmoid", "QLinearSigmoid"), "sigmoid"),
    **dict.fromkeys(("DIV", "Div"), "division"),
}
_ARGMAXES = ("ARG_MAX", "ARG_MIN", "ArgMax", "ArgMin")
_KEEP_VALUES = {
    *("QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS"),
    *("QuantizeLinear", "DequantizeLinear", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity"),
}


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: Shape  # -1 stands for a side that the file leaves open
    dtype: np.dtype[Any]
    scale: float = 0.0  # 0 where the numbers are not quantized
    zero_point: int = 0
    activation: Activation | None = None  # that an output ends in
    ids: int | None = None  # the number of classes, if it ends in an ArgMax

    def encode(self, real: Array) -> Array:
        if self.dtype.kind in "fb":
            return real.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        steps = np.rint(real.astype(np.float32) / (self.scale or 1.0)) + self.zero_point
        return np.asarray(steps.clip(limits.min, limits.max), self.dtype)

    def decode(self, stored: Array) -> Array:
        return np.asarray((stored.astype(np.float32) - self.zero_point) * np.float32(self.scale or 1.0))


Signature: TypeAlias = tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]  # inputs and outputs


def signature_of(artifact: Artifact) -> Signature:
    """In the graph's order. A .tflite's SignatureDef gives only the names: it is sorted by them."""
    try:
        inputs, outputs = (_tflite_signature if artifact.format == "tflite" else _onnx_signature)(artifact)
    except KeyError:  # no numpy type stands for it
        raise EdgeproofError(
            f"{artifact.path} takes or gives text, a list or a map. Export one that keeps to plain numbers."
        ) from None
    except (struct.error, IndexError, TypeError, ValueError):
        inputs = outputs = ()
    if not (inputs or outputs):
        kind = TFLITE if artifact.format == "tflite" else ONNX
        raise unreadable(artifact.path, kind, [kind], "Name a model with the suffix of its format.")
    if not (inputs and outputs):
        raise EdgeproofError(f"{artifact.path} lacks an input or an output. Export one that has both.")
    return _named_apart(inputs, "input"), _named_apart(outputs, "output")


def tflite_op_count(artifact: Artifact) -> int:
    from ai_edge_litert import schema_py_generated as schema

    return int(schema.Model.GetRootAs(artifact.path.read_bytes()).Subgraphs(0).OperatorsLength())


def declared_needs(artifact: Artifact) -> dict[str, str]:
    if artifact.format == "tflite":
        entry = metadata_entry(artifact.path.read_bytes(), "min_runtime_version")
        version = entry.rstrip(b"\0").decode(errors="replace")
        return {"runtime": version} if version else {}
    import onnx

    model = onnx.load(artifact.path, load_external_data=False)
    opsets = {f"{opset.domain} opset".strip(): str(opset.version) for opset in model.opset_import}
    return {"IR version": str(model.ir_version), **opsets}


def _named_apart(tensors: Sequence[TensorSpec], role: str) -> tuple[TensorSpec, ...]:
    """A file that was stripped has no names."""
    if len({tensor.name for tensor in tensors} - {""}) == len(tensors):
        return tuple(tensors)
    return tuple(replace(tensor, name=f"{role}_{index}") for index, tensor in enumerate(tensors))


def _last_op(output: Any, producers: dict[Any, tuple[str, Any]]) -> tuple[str, Any]:
    """The kind and first input of the last op that changes its values. `producers` has these by tensor."""
    for _ in producers:  # no more steps than ops, even in a damaged file
        kind, output = producers.get(output, ("", None))
        if kind not in _KEEP_VALUES:
            return kind, output
    return "", None


def _tflite_signature(artifact: Artifact) -> Signature:
    from ai_edge_litert import schema_py_generated as schema

    dtypes = {getattr(schema.TensorType, name.upper()): np.dtype(name) for name in _NUMBER_TYPES}
    kinds = {code: kind for kind, code in vars(schema.BuiltinOperator).items() if kind.isupper()}
    content = artifact.path.read_bytes()
    if not schema.Model.ModelBufferHasIdentifier(content, 0):
        raise ValueError
    model = schema.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    producers: dict[int, tuple[str, int]] = {}
    for op in _vector(graph, "Operators"):
        code = model.OperatorCodes(op.OpcodeIndex())
        kind = kinds.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "")
        producers |= dict.fromkeys(_vector(op, "Outputs"), (kind, op.Inputs(0)))
    signatures = [one for one in _vector(model, "SignatureDefs") if one.SubgraphIndex() == 0][:1]

    def size_of(index: int) -> int:
        return math.prod(_vector(graph.Tensors(index), "Shape")) or 1

    def described(side: str, index: int) -> TensorSpec:
        tensor = graph.Tensors(index)
        aliases = (entry for one in signatures for entry in _vector(one, side))
        name = next((entry.Name() for entry in aliases if entry.TensorIndex() == index), tensor.Name())
        shape = tuple(_vector(tensor, "ShapeSignature") or _vector(tensor, "Shape"))
        steps = tensor.Quantization()
        scale, zero_point = (steps.Scale(0), steps.ZeroPoint(0)) if steps and steps.ScaleLength() else (0, 0)
        kind, operand = _last_op(index, producers)
        ids = size_of(operand) // size_of(index) if kind in _ARGMAXES else None
        dtype, activation = dtypes[tensor.Type()], _ACTIVATIONS.get(kind)
        return TensorSpec((name or b"").decode(), shape, dtype, scale, zero_point, activation, ids)

    return (
        tuple(described("Inputs", index) for index in _vector(graph, "Inputs")),
        tuple(described("Outputs", index) for index in _vector(graph, "Outputs")),
    )


def _vector(table: Any, field: str) -> list[Any]:
    return [*map(getattr(table, field), range(getattr(table, f"{field}Length")()))]


def _onnx_signature(artifact: Artifact) -> Signature:
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load(artifact.path, load_external_data=False)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    producers = {node.output[0]: (node.op_type, node.input[0]) for node in graph.node if node.input}

    def described(value: onnx.ValueInfoProto) -> TensorSpec:
        kind = value.type.tensor_type
        shape = tuple(side.dim_value if side.dim_value > 0 else -1 for side in kind.shape.dim)
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        last, operand = _last_op(value.name, producers)
        ids = _onnx_classes(model, operand) if last in _ARGMAXES else None
        plain = TensorSpec(value.name, shape, dtype, activation=_ACTIVATIONS.get(last), ids=ids)
        # An integer tensor's scale is on the node that leads from or to real numbers.
        for node in graph.node:
            reads = node.op_type in ("DequantizeLinear", "QLinearConv") and node.input[0] == value.name
            writes = node.op_type == "QuantizeLinear" and node.output[0] == value.name
            if (reads or writes) and all(name in constants for name in node.input[1:3]):
                scale, *zero = (numpy_helper.to_array(constants[name]).item(0) for name in node.input[1:3])
                return replace(plain, scale=scale, zero_point=zero[0] if zero else 0)
        return plain

    inputs = (value for value in graph.input if value.name not in constants)
    return tuple(map(described, inputs)), tuple(map(described, graph.output))


def _onnx_classes(model: Any, scores: str) -> int | None:
    """The length of the axis along which an ArgMax reads `scores`, if the file shows it."""
    from onnx.shape_inference import infer_shapes

    graph = infer_shapes(model, data_prop=True).graph
    argmax = next(node for node in graph.node if node.op_type in _ARGMAXES and node.input[0] == scores)
    axis = next((attribute.i for attribute in argmax.attribute if attribute.name == "axis"), 0)
    known = (value for value in (*graph.input, *graph.value_info, *graph.output) if value.name == scores)
    sides = next((value.type.tensor_type.shape.dim for value in known), None)
    return sides[axis].dim_value or None if sides else None
