"""The original model's part in a build: its spec, its Graph, and the outputs that every file is held to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeproof.data.samples import Sample, Samples, spooled
from edgeproof.export.naming import with_plain_names
from edgeproof.export.sampling import Sampling
from edgeproof.graph.graph import Graph
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.source import Source
from edgeproof.spec.decoding import as_judged
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import step, track

Outputs = Sequence[tuple[Array, ...]]  # those of a spec's `judged`, for each sample


@dataclass(frozen=True)
class Reference:
    source: Source
    spec: ModelSpec
    graph: Graph
    weights_sha256: str | None  # None if they are not trained
    calibration: Samples | None
    checking: Samples
    expected: Outputs


def reference_of(source: Source, sampling: Sampling, folder: Path) -> Reference:
    """All from one load. That imports TensorFlow, so it runs in a child unless the caller holds the model."""
    with step(f"Converting {source.name}"):
        loaded = load_model(source, sampling.data, sampling.calibration)
        source, adapter = loaded.source, loaded.adapter
        calibration, checking = sampling.choose(source, folder)
        graph = with_plain_names(adapter.graph())
    expected = outputs_of(source.name, loaded.spec, adapter.run, checking, folder / "original")
    digest = adapter.network.weights_sha256() if source.weights.trained else None
    return Reference(source, loaded.spec, graph, digest, calibration, checking, expected)


def outputs_of(
    name: str, spec: ModelSpec, run: Callable[[Sample], Sequence[Array]], samples: Samples, path: Path
) -> Outputs:
    def finite() -> Iterator[Sequence[Array]]:
        for outputs in map(run, track(samples.inputs, f"Running {name}")):
            if not all(np.isfinite(values).all() for values in outputs):
                what = (
                    "--pixels" if samples.origin.kind == "photos" else "give it real samples as --calibration"
                )
                raise EdgeproofError(f"{name} gives NaN or infinity. Check its weights, and {what}.")
            yield outputs

    return spooled(map(as_judged(spec), finite()), path)
