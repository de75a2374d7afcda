"""A model that is ready to load: all that a build needs to know of it without Keras."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edgeproof.core.labels import Labels
from edgeproof.core.manifest import Weights
from edgeproof.core.preprocess import Normalization, Preprocess
from edgeproof.models.variant import Variant
from edgeproof.models.weights.layouts import Layout

RANDOM = Weights(source="random", trained=False)


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    layout: Layout


@dataclass(frozen=True)
class ZooNet:
    variant: Variant
    arguments: Mapping[str, object]
    file: WeightsFile | None = None


@dataclass(frozen=True)
class Source:
    name: str  # fit for a file's name
    preprocess: Preprocess
    normalization: Normalization
    labels: Labels
    weights: Weights
    imagenet: bool  # trained on ImageNet, so that stand-in photos suit it
    seed: int
    net: ZooNet | Path | None  # a path is a saved model; None, a model that the caller holds
