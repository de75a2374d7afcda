"""What a build for a microcontroller writes beside its int8 .tflite."""

import math
from pathlib import Path

from edgeproof.export.writers.c_sources import Arena, c_sources
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.graph import Graph
from edgeproof.graph.memory import peak_bytes
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.targets import Case, micro
from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.manifest import SourceFile
from edgeproof.support.progress import note

_KIB = 1024
# What the estimate allows: twice the peak, for the greedy planner's gaps and the kernels' scratch space, and
# records of a multiplier and a shift for each channel, of each op, and of the interpreter.
_PEAKS, _CHANNEL_BYTES, _OP_BYTES, _FIXED_BYTES = 2, 8, 512, 4 * _KIB


def write_sources(path: Path) -> tuple[SourceFile, ...]:
    """Into the folder of the .tflite at `path`."""
    model, content = Model.open(path), path.read_bytes()
    assert model.artifact.card
    sources = c_sources(content, model.artifact.card, _arena(model, content))
    for name, text in sources.items():
        path.with_name(name).write_bytes(text.encode())
    return tuple(SourceFile(name=name, sha256=sha256_of(path.with_name(name))) for name in sources)


def estimated_arena(graph: Graph) -> int:
    channels = sum(op.output.channels for op in graph.ops if op.has_weights)
    return _PEAKS * peak_bytes(graph) + _CHANNEL_BYTES * channels + _OP_BYTES * len(graph.ops) + _FIXED_BYTES


def _arena(model: Model, content: bytes) -> Arena:
    if not micro.is_installed():
        note(f"The arena's size is an estimate. {micro.NOT_INSTALLED}")
        return Arena(_whole_kib(estimated_arena(read_graph(content))), is_measured=False)
    footprint = micro.MicroTarget().survey(Case(model)).footprint
    assert footprint and footprint.arena_bytes
    size = _whole_kib(footprint.arena_bytes)
    while micro.MicroTarget(arena=size).refusal(model):  # planning takes room too, which shows in a tiny one
        size += _whole_kib(size // 16)
    return Arena(size, is_measured=True)


def _whole_kib(size: int) -> int:
    return _KIB * math.ceil(size / _KIB)
