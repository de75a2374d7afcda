"""A .tflite or .onnx file, and what it says about itself."""

import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from edgeproof.spec.manifest import MANIFEST_NAME, File, Format, IntegerEnds, Manifest, Precision
from edgeproof.spec.migrations import card_to_2, with_new_defaults
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.record import Document
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.file_kinds import ONNX, unreadable

CARD_NAME = "edgeproof.json"  # an associated file of a .tflite; a metadata key of an .onnx
LABELS_NAME = "labels.txt"
FORMATS: tuple[Format, ...] = get_args(Format)


class Card(Document):
    """Embedded in every file, so that a copy without its manifest can still be used."""

    migrations = (card_to_2, with_new_defaults)

    format: int = 3
    name: str
    precision: Precision
    trained: bool
    spec: ModelSpec
    macs: int | None = None  # of the network as it was written
    weights_sha256: str | None = None  # equal in two files that were built from the same trained weights
    quantization: IntegerEnds | None = None
    is_source: bool = False  # a float file of `shrink`, which builds take with this spec


@dataclass(frozen=True)
class Artifact:
    path: Path
    format: Format
    sha256: str
    card: Card | None  # None in a file that edgeproof did not build
    manifest: Manifest | None = None  # beside the file, if it lists it

    @classmethod
    def open(cls, path: Path) -> "Artifact":
        """Refuses a file that differs from its manifest: a runtime would run it without complaint."""
        if not path.exists():
            raise EdgeproofError(f"{path} does not exist. Check the path, or make it with `edgeproof build`.")
        if not path.is_file():
            raise EdgeproofError(f"{path} is not a file. Name a .tflite or .onnx file.")
        format_ = cast(Format, path.suffix.lower().removeprefix("."))
        if format_ not in FORMATS:
            raise EdgeproofError(f"{path} is neither .tflite nor .onnx. Export it with `edgeproof build`.")
        digest = sha256_of(path)
        beside = path.with_name(MANIFEST_NAME)
        text = tflite_card(path) if format_ == "tflite" else _onnx_card(path)
        manifest = Manifest.read(beside) if is_manifest(beside) else None
        files = manifest.files if manifest else ()
        if any(file.name == path.name and file.sha256 != digest for file in files):
            raise EdgeproofError(
                f"{path} does not have the SHA-256 in its manifest: it has changed since. "
                "Copy it again, or delete it and build it again."
            )
        is_listed = any(file.sha256 == digest for file in files)
        return cls(
            path, format_, digest, Card.parse(text, path) if text else None, manifest if is_listed else None
        )

    @property
    def listed(self) -> File | None:
        """Its entry in the manifest."""
        files = self.manifest.files if self.manifest else ()
        return next((file for file in files if file.sha256 == self.sha256), None)


def artifacts_in(path: Path) -> list[Artifact]:
    """The file itself, or every model file under a folder."""
    if not path.is_dir():
        return [Artifact.open(path)]
    found = sorted(
        file
        for format_ in FORMATS
        for file in path.rglob(f"*.{format_}")
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not found:
        raise EdgeproofError(f"{path} holds no .tflite or .onnx file. Write some with `edgeproof build`.")
    return [Artifact.open(file) for file in found]


def is_manifest(path: Path) -> bool:
    """Web apps and other tools keep a manifest.json too."""
    return path.is_file() and b'"oldest_runtime"' in path.read_bytes()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tflite_card(path: Path) -> bytes | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(CARD_NAME)
    except (zipfile.BadZipFile, KeyError):
        return None


def _onnx_card(path: Path) -> str | None:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        raise unreadable(path, ONNX, [ONNX], "Name a model with the suffix of its format.") from None
    return next((entry.value for entry in model.metadata_props if entry.key == CARD_NAME), None)
