"""What the catalog knows of a net."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from edgeproof.core.preprocess import PIXEL_RANGES, Normalization, Preprocess
from edgeproof.models.weights.checkpoint import Checkpoint


@dataclass(frozen=True)
class Family:
    default: str


@dataclass(frozen=True)
class Variant:
    name: str
    family: str
    function: str  # "file.function" under families/
    paper: str
    arguments: Mapping[str, object] = field(default_factory=dict)
    options: tuple[Literal["width", "groups", "shuffle"], ...] = ()
    classes: int = 1000
    preprocess: Preprocess = Preprocess(height=224, width=224, fraction=0.875)
    normalization: Normalization = PIXEL_RANGES["imagenet"]
    smallest: int = 32  # input size
    checkpoints: tuple[Checkpoint, ...] = ()
