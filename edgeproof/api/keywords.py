"""The keywords that several functions take. Each is a command's option, with its range."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, PlainValidator, SkipValidation
from typing_extensions import TypedDict  # before Python 3.12, pydantic reads no other

from edgeproof.spec.pixel_options import ChannelValues
from edgeproof.spec.preprocess import Color, Filter, Fit

PathLike: TypeAlias = str | os.PathLike[str]
Samples: TypeAlias = Any  # a path, arrays, pictures, or an iterable of these: see docs/python.md
KerasModel: TypeAlias = Any


def as_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("should be a path")
    return Path(value).expanduser()


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else str(as_path(value))


def _joined_ranges(value: object) -> str:
    """As one --pixels takes them."""
    if isinstance(value, Mapping):
        value = [f"{name}={own_range}" for name, own_range in value.items()]
    parts: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(part, str) for part in parts):
        raise ValueError("should be the name of a range, or a dict of them by input")
    return ",".join(parts)


def within(least: float, most: float | None = None) -> Any:
    return Field(ge=least, le=most)


File: TypeAlias = Annotated[PathLike, PlainValidator(as_path)]
Weights: TypeAlias = Annotated[PathLike | None, PlainValidator(_as_text)]  # random, hf:REPO or a file
Decode: TypeAlias = Annotated[PathLike | None, PlainValidator(_as_text)]  # a layout or a Python file
PixelRanges: TypeAlias = Annotated[str | list[str] | Mapping[str, str] | None, PlainValidator(_joined_ranges)]
Names: TypeAlias = Any  # a file of them, or the names themselves
Seed: TypeAlias = Annotated[int, within(0, 2**31 - 1)]
Threads: TypeAlias = Annotated[int, within(1, 256)]


class Common(TypedDict, total=False):
    verbose: bool


class Architecture(Common, total=False):
    width: float | None
    size: int | tuple[int, int] | None
    groups: int | None
    activation: str | None
    shuffle: bool


class OwnCode(TypedDict, total=False):
    trust_code: bool
    layers: File | None


class Pictures(TypedDict, total=False):
    pixels: PixelRanges
    mean: Annotated[ChannelValues | None, SkipValidation]
    std: Annotated[ChannelValues | None, SkipValidation]
    bgr: bool | None
    labels: Names
    resize: Fit | None
    crop: float | None
    resample: Filter | None
    pad_color: Annotated[Color | None, SkipValidation]


class Running(Common, Pictures, total=False):
    decode: Decode
    size: Annotated[int, within(1, 4096)]
    timeout: Annotated[float, within(1, 86_400)]
    python: str
    benchmark_binary: File | None


class Measuring(Running, total=False):
    target: str | list[str]
    data: Samples
    images: Annotated[int, within(1)] | None
    json: File | None
    ghz: Annotated[float, within(0.01, 10)] | None
    accelerator: Literal["cpu", "gpu", "nnapi", "npu"]
    onnx_binary: File | None
    libraries: File | None
