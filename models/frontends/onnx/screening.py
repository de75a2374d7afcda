"""What is refused before anything of an ONNX model runs."""

import re
from collections.abc import Collection

import onnx
from onnx import TensorProto

from edgeproof.models.frontends.onnx.file import OWN_DOMAINS
from edgeproof.models.frontends.onnx.settling import shape_branches
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable

_QUANTIZED = "(?i)quantizelinear|^QLinear|Integer$"
_RANDOM = ("Bernoulli", "Multinomial", "Random")
_CUT = "Export the model without that step, and do the step in the app."
_FIXES = dict.fromkeys(("LSTM", "GRU", "RNN"), "Replace the recurrent layer with convolutions.") | {
    "NonMaxSuppression": "Export the model without it, and suppress the boxes in the app."
}


def refusal(model: str, node: onnx.NodeProto, cause: str, fix: str = _CUT) -> EdgeproofError:
    kind = node.op_type if node.domain in OWN_DOMAINS else f"{node.domain}.{node.op_type}"
    return EdgeproofError(f"{printable(kind)} at {printable(name_of(node))} of {model} {cause}. {fix}")


def name_of(node: onnx.NodeProto) -> str:
    return node.name or node.output[0]


def require_plain_ends(name: str, graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.STRING or _is_container(value.type):
            raise EdgeproofError(
                f"{printable(value.name)} of {name} is not an array of numbers. Export the network alone."
            )


def require_float_inputs(name: str, graph: onnx.GraphProto) -> None:
    for value in graph.input:
        if (code := value.type.tensor_type.elem_type) not in (TensorProto.FLOAT, TensorProto.UINT8):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
            raise EdgeproofError(
                f"The input {printable(value.name)} of {name} is {dtype}. Export the model in float32."
            )


def require_straight(name: str, graph: onnx.GraphProto) -> None:
    settled = shape_branches(graph)
    for node in graph.node:
        if any(attribute.HasField("g") for attribute in node.attribute) and node not in settled:
            raise refusal(name, node, "is control flow", "Export a network without loops or branches.")


def require_float_network(name: str, graph: onnx.GraphProto) -> None:
    if quantizing := next((node for node in graph.node if re.search(_QUANTIZED, node.op_type)), None):
        fix = "Build the float model, or `edgeproof bench` this one."
        raise refusal(name, quantizing, "shows that it is quantized already", fix)
    for node in graph.node:
        if node.domain not in OWN_DOMAINS:
            fix = "Export the model with ONNX's own ops, before any runtime optimizes it."
            raise refusal(name, node, "is of a custom domain", fix)
        if node.op_type.startswith(_RANDOM):
            raise refusal(name, node, "is random", "Export the model in evaluation mode, with no sampling.")


def require_known(name: str, nodes: Collection[onnx.NodeProto], known: Collection[str]) -> None:
    """A model that lacks several kinds of op is told of them all at once."""
    if unknown := [node for node in nodes if node.op_type not in known]:
        first = next((node for node in unknown if node.op_type in _FIXES), unknown[0])
        others = sorted({printable(node.op_type) for node in unknown if node.op_type != first.op_type})
        cause = "cannot be converted" + (f", nor can {', '.join(others)}" if others else "")
        raise refusal(name, first, cause, _FIXES.get(first.op_type, _CUT))


def _is_container(type_: onnx.TypeProto) -> bool:
    return type_.WhichOneof("value") not in (None, "tensor_type")
