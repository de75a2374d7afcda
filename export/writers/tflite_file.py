"""A Graph as a .tflite, with its metadata and labels."""

import io
import zipfile

from edgeproof.export.naming import with_named_ends
from edgeproof.export.writers.attachments import attachments_of
from edgeproof.export.writers.half import with_half_weights
from edgeproof.export.writers.sparse import is_pruned, with_sparse_weights
from edgeproof.export.writers.tflite_metadata import metadata_of
from edgeproof.graph.arena import Arena
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.graph import Graph
from edgeproof.graph.op_versions import UNKNOWN, oldest_runtime
from edgeproof.spec.artifact import Card

HALF_MATH = {"reduced_precision_support": b"fp16accfp16"}  # to multiply in float16, and to accumulate


def write_tflite(graph: Graph, card: Card, half_math: bool = False, plans_arena: bool = False) -> bytes:
    graph, offsets = with_named_ends(graph, card.spec), None
    if plans_arena:
        arena = Arena.of(graph)
        graph, offsets = arena.graph, arena.placement.offsets
    metadata = {"TFLITE_METADATA": metadata_of(card)}
    if (runtime := oldest_runtime(graph.ops)) != UNKNOWN:
        metadata["min_runtime_version"] = runtime.encode().ljust(16, b"\0")  # as wide as the converter's
    if half_math:
        metadata |= HALF_MATH
    if card.precision == "float16":
        graph = with_half_weights(graph)
    elif card.precision == "float32" and is_pruned(graph):
        graph = with_sparse_weights(graph)
    file = io.BytesIO(write_graph(graph, metadata, offsets))
    # Associated files are a ZIP after the flatbuffer: uncompressed for MediaPipe, undated to be reproducible.
    with zipfile.ZipFile(file, "a") as archive:
        for name, text in attachments_of(card).items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return file.getvalue()
