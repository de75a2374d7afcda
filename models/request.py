"""From what the user asked for to a Source. Nothing here imports Keras."""

from dataclasses import dataclass
from pathlib import Path

from edgeproof.core.labels import Labels
from edgeproof.core.manifest import Weights
from edgeproof.core.progress import note
from edgeproof.models import catalog
from edgeproof.models.source import Source, WeightsFile, ZooNet
from edgeproof.models.weights.download import fetch


@dataclass(frozen=True)
class ModelRequest:
    model: str
    weights: str | None = None
    width: float | None = None
    size: int | None = None
    groups: int | None = None
    classes: int | None = None
    pixels: str | None = None
    labels: Path | None = None
    seed: int = 0
    activation: str | None = None
    shuffle: bool = True


def resolve(request: ModelRequest) -> Source:
    import hashlib

    variant = catalog.find(request.model)
    if variant.name != request.model:
        note(f"{request.model} stands for {variant.name}.")
    c = variant.checkpoints[0]
    path = fetch(c.source)
    return Source(
        variant.name,
        variant.preprocess.model_copy(update={"fraction": c.fraction, "resample": c.resample}),
        c.normalization,
        Labels.imagenet(),
        Weights(
            source=c.source,
            trained=True,
            licence=c.licence,
            sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
        ),
        True,
        request.seed,
        ZooNet(variant, {**variant.arguments, **c.arguments}, WeightsFile(path, c.layout)),
    )
