"""A model that is found and ready to load: all that is known of it without Keras."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from edgeproof.models.request import ModelRequest
from edgeproof.models.trained import Training
from edgeproof.models.variant import Variant
from edgeproof.models.weights.layouts import Layout
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import Weights
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import Normalization, Preprocess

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
class SavedNet:
    path: Path
    trust_code: bool = False
    layers: Path | None = None


@dataclass(frozen=True)
class HeldNet:
    """A Keras model in the caller's memory."""

    model: Any


@dataclass(frozen=True)
class Source:
    name: str  # fit for a file's name
    net: ZooNet | SavedNet | HeldNet
    weights: Weights
    request: ModelRequest
    spec: ModelSpec | None = None  # the zoo and `train` know it; any other model's shows when it is loaded
    imagenet: bool = False  # trained on ImageNet, so that stand-in photos suit it
    stated_labels: Labels | None = None  # by the user
    nearby_labels: Labels | None = None  # in a file beside the model, which may be another's
    calibration_has_classes: bool = False  # its folders turned out to be the model's classes
    training: Training | None = None  # of a file that `train` wrote

    @property
    def seed(self) -> int:
        return self.request.seed

    # The rest is for an image classifier whose spec is known.

    @property
    def preprocess(self) -> Preprocess:
        assert self.spec and self.spec.image
        return self.spec.image.preprocess

    @property
    def normalization(self) -> Normalization:
        assert self.spec and self.spec.image and self.spec.image.normalization
        return self.spec.image.normalization

    @property
    def labels(self) -> Labels:
        assert self.spec and self.spec.labels
        return self.spec.labels

    def as_classifier(
        self,
        preprocess: Preprocess | None = None,
        normalization: Normalization | None = None,
        labels: Labels | None = None,
    ) -> Self:
        parts = preprocess or self.preprocess, normalization or self.normalization, labels or self.labels
        return replace(self, spec=ModelSpec.classifier(*parts))


def file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip(".-") or "model"
