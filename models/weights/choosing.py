"""Which file `--weights` means, and how to read it."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from edgeproof.models.variant import Variant
from edgeproof.models.weights.checkpoint import Checkpoint
from edgeproof.models.weights.download import fetch, from_hub
from edgeproof.models.weights.published import PUBLISHED
from edgeproof.models.weights.readers import SUFFIXES, damaged
from edgeproof.spec.manifest import Weights
from edgeproof.spec.preprocess import Normalization
from edgeproof.support.errors import EdgeproofError

_INSTEAD = "Pass --weights random to measure size and speed, or make weights with `edgeproof train`."


@dataclass(frozen=True)
class Choice:
    path: Path
    checkpoint: Checkpoint  # the file's own record, or that of its nearest published relative
    weights: Weights
    assumed: bool = False  # the preprocessing is the relative's


class _Pretrained(BaseModel):
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    crop_pct: float = Field(gt=0, le=1)
    interpolation: Literal["bilinear", "bicubic"]
    license: str | None = None


class _TimmConfig(BaseModel):
    architecture: str
    pretrained_cfg: _Pretrained


def choose(variant: Variant, weights: str | None, width: float, size: int) -> Choice:
    if not variant.checkpoints:
        cause = (
            "has no published weights" if weights is None else "has no published layout to read weights in"
        )
        raise EdgeproofError(f"{variant.name} {cause}. {_INSTEAD}")
    fitting = [each for each in variant.checkpoints if each.width == width and each.size in (None, size)]
    if published := next((each for each in fitting if weights in (None, each.source)), None):
        path = fetch(published.source)
        return Choice(path, published, _record(path, published.source, published.licence))
    if weights is None:
        raise EdgeproofError(_unpublished(variant, width, size))
    if weights.startswith("hf:"):
        path = fetch(weights)
        return _configured(
            variant, width, path, from_hub(weights.removeprefix("hf:"), "config.json"), weights
        )

    path = Path(weights).expanduser().absolute()
    if not path.is_file() or path.suffix not in SUFFIXES:
        raise EdgeproofError(
            f"--weights {weights} is not a {', '.join(SUFFIXES)} file. Name one, or hf:REPO, or random."
        )
    if path.suffix == ".safetensors" and path.with_name("config.json").is_file():
        return _configured(variant, width, path, path.with_name("config.json"), path.name)
    for relative in (*fitting, *variant.checkpoints):
        if (relative.publisher == "keras") == (path.suffix == ".h5"):
            return Choice(path, relative, _record(path, path.name, None), assumed=True)
    raise EdgeproofError(
        f"{variant.name} does not read {path.suffix} weights. "
        f"Use a file like {variant.checkpoints[0].source}."
    )


def _configured(variant: Variant, width: float, path: Path, config_path: Path, source: str) -> Choice:
    """timm's config.json names the architecture and the preprocessing."""
    try:
        config = _TimmConfig.model_validate_json(config_path.read_bytes())
    except (OSError, ValidationError):
        raise EdgeproofError(
            f"{config_path} is not a timm model's configuration. Use weights in timm's format, "
            f"like {variant.checkpoints[0].source}."
        ) from None
    owners = {
        (name, checkpoint.width): checkpoint
        for name, checkpoints in PUBLISHED.items()
        for checkpoint in checkpoints
        if checkpoint.architecture == config.architecture
    }
    if (variant.name, width) not in owners:
        fits = [name if scale == 1 else f"{name} --width {scale:g}" for name, scale in owners]
        fix = (
            f"Ask for {fits[0]}."
            if fits
            else "The zoo has no such model; `edgeproof list` shows what it has."
        )
        raise EdgeproofError(
            f"{source} holds weights of {config.architecture}, not of this {variant.name}. {fix}"
        )
    pretrained = config.pretrained_cfg
    mean, std = (tuple(255 * value for value in values) for values in (pretrained.mean, pretrained.std))
    checkpoint = replace(
        owners[variant.name, width],
        normalization=Normalization(mean=mean, std=std),
        fraction=pretrained.crop_pct,
        resample=pretrained.interpolation,
    )
    return Choice(path, checkpoint, _record(path, source, pretrained.license))


def _record(path: Path, source: str, licence: str | None) -> Weights:
    """Bytes that rot inside a checkpoint still load, so a hash in the file's name is checked."""
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise EdgeproofError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    # The hub's cache names a file by its SHA-256, and torchvision ends a name with the start of it.
    stated = re.fullmatch(r"([0-9a-f]{64})", path.resolve().name)
    if source.startswith("https://"):
        stated = re.fullmatch(r".*-([0-9a-f]{8,})\.pth", path.name)
    if stated and not sha256.startswith(stated[1]):
        raise damaged(path, "its SHA-256 is not the published one")
    return Weights(source=source, trained=True, licence=licence, sha256=sha256)


def _unpublished(variant: Variant, width: float, size: int) -> str:
    widths = sorted({each.width for each in variant.checkpoints})
    if width in widths:
        asked, offer = f"--size {size}", f"--size {variant.checkpoints[0].size}"
    else:
        asked, offer = f"--width {width:g}", f"--width {', '.join(f'{each:g}' for each in widths)}"
    return f"{variant.name} has no published weights at {asked}, only at {offer}. {_INSTEAD}"
