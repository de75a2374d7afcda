"""Files that an accelerator is known not to take, and the build that it needs."""

from edgeproof.graph.flatbuffer import op_versions_in
from edgeproof.spec.artifact import Artifact

_NNAPI_CONVOLUTIONS = 5  # the last version that its delegate takes: 6 brought groups
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
# What a file of the first release did to bytes without a scale, which QNN and NNAPI need one for.
_MOVES = {"Clip", "Concat", "Gather", "MaxPool", "Pad", "Reshape", "Slice", "Tile", "Transpose"}


def by_nnapi(artifact: Artifact) -> str | None:
    if artifact.format == "onnx":
        return for_bare_bytes(artifact, "NNAPI")
    versions = op_versions_in(artifact.path.read_bytes())
    if any(kind == "CONV_2D" and version > _NNAPI_CONVOLUTIONS for kind, version in versions):
        return (
            f"NNAPI takes no grouped convolution, and {artifact.path.name} has one. Build it with --for gpu."
        )
    return None


def for_bare_bytes(artifact: Artifact, engine: str) -> str | None:
    import onnx

    if artifact.format != "onnx" or not artifact.card:
        return None
    graph = onnx.load(artifact.path, load_external_data=False).graph
    quantized = {node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    quantized |= {x.name for x in graph.input if x.type.tensor_type.elem_type == onnx.TensorProto.UINT8}
    if any(node.op_type in _MOVES and quantized.intersection(node.input) for node in graph.node):
        return f"{artifact.path.name} has ops without the scale that {engine} needs. Build it with --for npu."
    return None


def by_tensorrt(artifact: Artifact) -> str | None:
    import onnx
    from onnx import numpy_helper

    if artifact.format != "onnx":
        return None
    graph = onnx.load(artifact.path, load_external_data=False).graph
    names = {name for node in graph.node if node.op_type in _CONVERSIONS for name in node.input[2:]}
    inline = (
        tensor for tensor in graph.initializer if not onnx.external_data_helper.uses_external_data(tensor)
    )
    zero_points = [numpy_helper.to_array(tensor) for tensor in inline if tensor.name in names]
    if any(zero.dtype.name == "uint8" or zero.any() for zero in zero_points):
        return (
            f"TensorRT takes only signed int8 with zero points of 0, and {artifact.path.name} has others. "
            "Build it with --for gpu."
        )
    return None
