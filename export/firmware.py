"""What a build for a microcontroller writes beside its int8 .tflite."""

import math
from pathlib import Path

from edgeproof.export.writers.c_sources import ArenaSizes, c_sources
from edgeproof.graph.arena import Arena
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.targets import micro
from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.manifest import SourceFile
from edgeproof.support.errors import EdgeproofError


def write_sources(path: Path, most_bytes: float = math.inf) -> tuple[SourceFile, ...]:
    """Into the folder of the .tflite at `path`. The arena has room to spare, up to `most_bytes`."""
    model, content = Model.open(path), path.read_bytes()
    assert model.artifact.card
    arena = Arena(read_graph(content))
    if micro.is_installed() and (refusal := micro.MicroTarget(arena=arena.size).refusal(model)):
        raise EdgeproofError(refusal)
    reference = int(max(arena.size, min(arena.size + arena.spare, most_bytes)))
    sizes = ArenaSizes(reference, arena.with_cmsis_nn, arena.with_esp_nn, has_run=micro.is_installed())
    sources = c_sources(content, model.artifact.card, sizes)
    for name, text in sources.items():
        path.with_name(name).write_bytes(text.encode())
    return tuple(SourceFile(name=name, sha256=sha256_of(path.with_name(name))) for name in sources)
