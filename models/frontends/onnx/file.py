"""Read an .onnx and the files that hold its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, inliner

from edgeproof.models.frontends.onnx.dataflow import replace_nodes
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.file_kinds import ONNX, unreadable
from edgeproof.support.text import first_line, printable

OWN_DOMAINS = ("", "ai.onnx")


def read_onnx(path: Path) -> onnx.ModelProto:
    """With its weights, no functions, and just the nodes that its outputs need, in an order that runs."""
    model = _parsed(path)
    with _reading_weights(path):
        _require_weights(path, model)
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    if model.functions:
        model = inliner.inline_local_functions(model, convert_version=True)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    # Up to IR version 3, each weight was an input too.
    inputs = [value for value in graph.input if value.name not in weights]
    del graph.input[:]
    graph.input.extend(inputs)
    try:
        replace_nodes(graph, graph.node)
    except CycleError:
        raise EdgeproofError(f"{path} is damaged: a node reads its own result. Export it again.") from None
    return model


def weight_files(path: Path) -> list[Path]:
    """Those that the model's external data is in."""
    model = _parsed(path)
    with _reading_weights(path):
        return sorted(_require_weights(path, model))


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in OWN_DOMAINS), default=0)


def _parsed(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):  # a file that is cut between two fields still parses
        raise unreadable(path, ONNX, [ONNX], "Export it again.")
    return model


@contextmanager
def _reading_weights(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, onnx.checker.ValidationError) as error:  # onnx follows no link
        raise EdgeproofError(
            f"The external data of {path} does not load ({first_line(error)}). "
            "Put a plain copy of it beside the model, or export both again."
        ) from None


def _require_weights(path: Path, model: onnx.ModelProto) -> set[Path]:
    """The files of external data, each of them whole and inside the model's folder."""
    files = set()
    for tensor in filter(external_data_helper.uses_external_data, _tensors_in(model)):
        stored = external_data_helper.ExternalDataInfo(tensor)
        file, title = path.parent / stored.location, f"{path} keeps weights in {printable(stored.location)}"
        if not file.resolve().is_relative_to(path.parent.resolve()):
            raise EdgeproofError(f"{title}, which is outside its folder. Save it with its weights beside it.")
        if not file.is_file():
            raise EdgeproofError(f"{title}, which is missing. Copy that file beside it.")
        if file.stat().st_size < (stored.offset or 0) + (stored.length or 0):
            raise EdgeproofError(f"{title}, which is cut off. Copy that file again.")
        files.add(file)
    return files


def _tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for node in (*model.graph.node, *(node for function in model.functions for node in function.node)):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
