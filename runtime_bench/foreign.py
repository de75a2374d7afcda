"""Labels and pixel range of a file that edgeproof did not build, as far as the file tells them."""

import math
import struct
import zipfile
from pathlib import Path

import numpy as np
from flatbuffers.table import Table

from edgeproof.core.artifact import Artifact
from edgeproof.core.errors import EdgeproofError
from edgeproof.core.labels import Labels
from edgeproof.core.preprocess import PIXEL_RANGES, Normalization
from edgeproof.core.progress import note
from edgeproof.runtime_bench.signature import Port, tflite_metadata

IMAGENET_CROP = 0.875
_BACKGROUND = "background"  # class 0 of TensorFlow's 1001-class models
_NORMALIZATION_OPTIONS = 1  # in the ProcessUnitOptions union of TFLite's metadata schema


def labels_of(artifact: Artifact, classes: int, path: Path | None) -> Labels:
    names = Labels.read(path).names if path else _packed_names(artifact, classes)
    if classes == 1001 and len(names) == 1000:
        names = (_BACKGROUND, *names)
    if names and len(names) != classes:
        raise EdgeproofError(
            f"{path} has {len(names)} names, and {artifact.path.name} has {classes} classes. "
            "Give one name for each."
        )
    if classes in (1000, 1001):
        known, extra = Labels.imagenet(), (_BACKGROUND,) * (classes - 1000)
        imagenet = Labels(names=extra + known.names, ids=extra + known.ids)
        if not names:
            note(f"{artifact.path.name} has no labels: taking ImageNet's. Name others with --labels.")
            return imagenet
        # Lists of ImageNet's names differ in spelling. With the ids, folders named by WordNet id still match.
        alike = sum(
            ours.casefold() in theirs.casefold() for ours, theirs in zip(imagenet.names, names, strict=True)
        )
        if alike > classes / 2:
            return Labels(names=names, ids=imagenet.ids)
    return Labels(names=names) if names else Labels.numbered(classes)


def normalization_of(artifact: Artifact, port: Port) -> Normalization:
    """A wrong guess would give wrong answers without a sign, so if the file does not say, the user must."""
    if found := _spanning_pixels(port) or _from_metadata(artifact):
        return found
    raise EdgeproofError(
        f"{artifact.path.name} does not say what pixel values it takes. "
        f"Add --pixels {'|'.join(PIXEL_RANGES)}."
    )


def _spanning_pixels(port: Port) -> Normalization | None:
    """An 8-bit input whose 256 steps cover a usual range takes one step for each pixel value."""
    if port.dtype.itemsize != 1:
        return None
    scale = port.scale or 1.0
    lowest = (np.iinfo(port.dtype).min - port.zero_point) * scale
    for low, high in ((0, 255), (0, 1), (-1, 1)):
        if math.isclose(255 * scale, high - low, rel_tol=0.01) and abs(lowest - low) <= scale:
            return Normalization(mean=(-lowest / scale,), std=(1 / scale,))
    return None


def _packed_names(artifact: Artifact, classes: int) -> tuple[str, ...]:
    """TFLite metadata keeps label files in a ZIP at the end of the model."""
    if not zipfile.is_zipfile(artifact.path):
        return ()
    with zipfile.ZipFile(artifact.path) as archive:
        for entry in archive.infolist():
            if entry.file_size <= 1000 * classes:
                names = archive.read(entry).decode("utf-8-sig", "replace").strip().splitlines()
                if len(names) == classes:
                    return tuple(map(str.strip, names))
    return ()


def _from_metadata(artifact: Artifact) -> Normalization | None:
    if artifact.format != "tflite":
        return None
    try:
        return _input_normalization(tflite_metadata(artifact, "TFLITE_METADATA"))
    except (struct.error, TypeError, ValueError):  # none, or damaged
        return None


def _input_normalization(metadata: bytes) -> Normalization | None:
    """ModelMetadata.subgraph_metadata[0].input_tensor_metadata[0].process_units, by field number."""
    root = Table(metadata, int.from_bytes(metadata[:4], "little"))
    for subgraph in _tables(root, 3)[:1]:
        for tensor in _tables(subgraph, 2)[:1]:
            for unit in _tables(tensor, 4):
                if _slot(unit, 0) and metadata[unit.Pos + _slot(unit, 0)] == _NORMALIZATION_OPTIONS:
                    options = Table(metadata, unit.Indirect(unit.Pos + _slot(unit, 1)))
                    return Normalization(mean=_floats(options, 0), std=_floats(options, 1))
    return None


def _slot(table: Table, field: int) -> int:
    return int(table.Offset(4 + 2 * field))


def _tables(table: Table, field: int) -> list[Table]:
    slot = _slot(table, field)
    count = table.VectorLen(slot) if slot else 0
    return [Table(table.Bytes, table.Indirect(table.Vector(slot) + 4 * i)) for i in range(count)]


def _floats(table: Table, field: int) -> tuple[float, ...]:
    slot = _slot(table, field)
    return struct.unpack_from(f"<{table.VectorLen(slot)}f", table.Bytes, table.Vector(slot))
