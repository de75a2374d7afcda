"""manifest.json: what a build made, from what, and how well it did."""

from typing import Literal, TypeAlias

from edgeproof.core.preprocess import Preprocess
from edgeproof.core.record import Document, Record

MANIFEST_NAME = "manifest.json"

Format: TypeAlias = Literal["tflite", "onnx"]
Precision: TypeAlias = Literal["float32", "float16", "int8"]


class Weights(Record):
    source: str  # "hf:REPO", a file's name, or "random"
    trained: bool
    licence: str | None = None
    sha256: str | None = None


class Images(Record):
    source: str  # a folder's name, or where the stand-ins come from
    count: int
    stand_in: bool


class Verification(Record):
    """One file against Keras, on identical tensors."""

    max_difference: float  # between probabilities
    agreement: float  # percent of images with the same best class
    kl: float
    top1: float | None = None  # percent; only for trained weights on labelled photos


class LayerError(Record):
    name: str
    kind: str
    precision: Precision
    snr_db: float  # the layer's output against the float network's, all earlier error included


class Recipe(Record):
    rewrites: tuple[str, ...]
    passes: tuple[str, ...] = ()
    float_layers: tuple[str, ...] = ()
    layers: tuple[LayerError, ...] = ()
    tuning: tuple[str, ...] = ()  # what `--tune` timed and chose


class File(Record):
    name: str
    format: Format
    precision: Precision
    sha256: str
    size: int
    oldest_runtime: str
    recipe: Recipe
    verification: Verification


class Manifest(Document):
    format: int = 1
    name: str
    preprocess: Preprocess
    weights: Weights
    seed: int
    calibration: Images | None
    verified_on: Images
    keras_top1: float | None
    max_drop: float
    tools: dict[str, str]
    files: tuple[File, ...]
