"""manifest.json: what a build made, from what, and how well it did."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import SerializerFunctionWrapHandler, computed_field, model_serializer

from edgeproof.spec.choices import Device as Device
from edgeproof.spec.choices import Format as Format
from edgeproof.spec.figures import OutputCheck, Score
from edgeproof.spec.migrations import manifest_to_2, with_new_defaults
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import Normalization, Preprocess
from edgeproof.spec.record import Document, Record, Summarized
from edgeproof.spec.tradeoff import Selection, TradeOff
from edgeproof.support.arrays import Array, Shape

MANIFEST_NAME = "manifest.json"

Precision: TypeAlias = Literal["float32", "float16", "int8"]


class Weights(Record):
    source: str  # "hf:REPO", a file's name, or "random"
    trained: bool
    licence: str | None = None
    sha256: str | None = None


class Origin(Record):
    """Of a set of samples."""

    source: str  # the name of a folder or a file, or where the stand-ins come from
    count: int
    stand_in: bool
    kind: Literal["photos", "arrays"] = "photos"

    def __str__(self) -> str:
        if self.stand_in:
            return f"{self.count} synthetic {'images' if self.kind == 'photos' else 'arrays'}"
        return f"{self.count} {self.kind}"


class Verification(Summarized):
    """One file against the model that it was made from, on identical tensors.

    `agreement`, `kl` and the two top-1 figures are those of the first output that has them, or None.
    """

    against: Literal["original", "stored int8 network"] = "original"
    images: Origin
    max_drop: float  # the points that it was allowed to lose
    outputs: tuple[OutputCheck, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def max_difference(self) -> float:
        return max(output.distance.max_difference for output in self.outputs)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def agreement(self) -> float | None:
        agreements = (output.distance.agreement for output in self.outputs)
        return next((agreement for agreement in agreements if agreement is not None), None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kl(self) -> float | None:
        return next((one.distance.value for one in self.outputs if one.distance.metric == "KL"), None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def top1(self) -> float | None:
        return self._top1.value if self._top1 else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def original_top1(self) -> float | None:
        return self._top1.original if self._top1 else None

    @property
    def _top1(self) -> Score | None:
        return next((one.score for one in self.outputs if one.score and one.score.task == "top-1"), None)


class LayerError(Record):
    name: str
    kind: str
    precision: Precision
    snr_db: float  # the layer's output against the float network's, all earlier error included


class Recipe(Record):
    rewrites: tuple[str, ...]
    calibration: Origin | None = None
    passes: tuple[str, ...] = ()
    float_layers: tuple[str, ...] = ()
    dynamic_layers: tuple[str, ...] = ()  # with int8 weights, between float tensors
    float_share: float = 0.0  # of an int8 file's time on a phone, by the table of costs
    layers: tuple[LayerError, ...] = ()
    half_math: bool = False  # it asks an ARMv8.2 CPU to compute in float16
    tuning: tuple[str, ...] = ()  # what `--tune` timed and chose


class Part(Record):
    """Fields of an output that have a scale of their own: those from `start` up to `stop` along `axis`."""

    axis: int
    start: int
    stop: int
    scale: float

    def __str__(self) -> str:
        return f"[{':, ' * self.axis}{self.start}:{self.stop}] by {self.scale:.6g}"


def part_scales(parts: Sequence[Part], shape: Shape) -> Array:
    """The scale of each value of an output. It is 1 where no part says."""
    scales = np.ones(shape, np.float32)
    for part in parts:
        np.moveaxis(scales, part.axis, 0)[part.start : part.stop] = part.scale
    return scales


class Encoding(Record):
    """An integer input or output, which stands for (integer - zero_point) * scale.

    Where an output has `parts`, the scale of each takes the place of this one, which is the tensor's own.
    """

    name: str
    dtype: Literal["int8", "uint8"]
    scale: float
    zero_point: int
    parts: tuple[Part, ...] = ()

    def restored(self, values: Array) -> Array:
        """The original's values, from those that the tensor's own scale gives."""
        return values * (part_scales(self.parts, values.shape) / self.scale) if self.parts else values

    @model_serializer(mode="wrap")
    def _without_empty_parts(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if name != "parts" or self.parts}

    def __str__(self) -> str:
        return f"'{self.name}' as {self.dtype} (scale {self.scale:.6g}, zero point {self.zero_point})"


class IntegerEnds(Record):
    """Of a file that is integer from input to output, in the order of its spec."""

    inputs: tuple[Encoding, ...]
    outputs: tuple[Encoding, ...]


class SourceFile(Record):
    name: str
    sha256: str


class Ram(Record):
    """TFLite Micro's arena for a file, as worked out, and the work that its strips add."""

    arena_bytes: int  # with the reference kernels
    untiled_arena_bytes: int
    cmsis_nn_arena_bytes: int
    esp_nn_arena_bytes: int
    added_macs: int
    added_ops: int


class File(Record):
    name: str
    format: Format
    precision: Precision
    sha256: str
    size: int
    oldest_runtime: str
    profile: str | None = None  # of its build: a Device, or "all-int8"
    tools: dict[str, str]
    inputs_sha256: str = ""  # of all that decided its bytes
    recipe: Recipe
    verification: Verification
    held_out: Verification | None = None  # what `train` measured of the stored int8 network
    in_half_math: Verification | None = None  # in emulated float16 arithmetic
    quantization: IntegerEnds | None = None
    sources: tuple[SourceFile, ...] = ()  # the C++ beside it, for a microcontroller
    ram: Ram | None = None  # of an int8 .tflite for a microcontroller

    @property
    def hashes(self) -> dict[str, str]:
        """Its own and those of its sources, by name."""
        return {self.name: self.sha256} | {source.name: source.sha256 for source in self.sources}


class Manifest(Document, Summarized):
    """The last two fields are those of a model that takes one image, or None."""

    migrations = (manifest_to_2, with_new_defaults)

    format: int = 3
    name: str
    weights: Weights
    seed: int
    files: tuple[File, ...]
    spec: ModelSpec
    tradeoff: TradeOff | None = None  # that `shrink` found
    selection: Selection | None = None  # by which `train` met a budget

    @computed_field  # type: ignore[prop-decorator]
    @property
    def preprocess(self) -> Preprocess | None:
        return self.spec.image.preprocess if self.spec.image else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def normalization(self) -> Normalization | None:
        return self.spec.image.normalization if self.spec.image else None
