"""Samples in memory, written as the files that `open_dataset` reads, so that any process can read them."""

import csv
import shutil
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from edgeproof.data.arrays import picture_of
from edgeproof.data.images import read_image
from edgeproof.data.memory import Picture, Row, is_picture
from edgeproof.data.npz_writer import writing_npz
from edgeproof.spec.tasks import UNLABELLED, VOID
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable, some_of

NAME = "in-memory"  # which a manifest gives as the samples' source
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
_BOX_COLUMNS = 4, 5, 6  # its sides, and perhaps a class and a score


def write_rows(rows: Iterator[Row], folder: Path, as_classes: bool = False) -> Path:
    """An .npz, or photos. `as_classes` takes arrays for pictures, and each truth for one class."""
    if (first := next(rows, None)) is None:
        raise EdgeproofError(f"{folder} holds no samples.")
    rows = chain([first], rows)
    if as_classes or is_picture(next(iter(first.values()))):
        return _write_photos(rows, folder, as_classes)
    with writing_npz(path := folder / f"{NAME}.npz", str(folder)) as append:
        for row in rows:
            append({name: _numbers(value, name, folder) for name, value in row.items()})
    return path


def write_picture(picture: Picture, folder: Path, index: int) -> Path:
    path = folder / f"{index:06}.png"  # a photo's format is told by its content
    if isinstance(picture, Image.Image):
        upright = ImageOps.exif_transpose(picture)
        (upright if upright.mode in _PNG_MODES else upright.convert("RGB")).save(path, compress_level=1)
    elif (source := Path(picture).expanduser()).is_file():
        shutil.copyfile(source, path)
    else:
        raise EdgeproofError(f"{printable(str(source))} in {folder} is not a file. Check the path.")
    return path


def _numbers(value: Any, name: str, folder: Path) -> Any:
    if is_picture(value):
        raise EdgeproofError(
            f"{printable(name)} in {folder} holds text or images beside arrays. "
            "Give arrays throughout, and classes by their number."
        )
    return np.asarray(value)


def _write_photos(rows: Iterable[Row], folder: Path, as_classes: bool) -> Path:
    """A plain folder, one with masks, or a table of truths."""
    root, table = folder / NAME, []
    (images := root / "images").mkdir(parents=True)
    for index, row in enumerate(rows):
        picture, *truths = row.values()
        if truths[1:]:
            raise EdgeproofError(f"{folder} has {some_of([*row])}. Give each image one ground truth at most.")
        if not is_picture(picture):
            picture = picture_of(np.asarray(picture), str(folder), "the model")
        path = write_picture(picture, images, index)
        for truth in truths:
            if not as_classes and (isinstance(truth, Image.Image) or np.squeeze(truth).ndim == 2):
                (root / "masks").mkdir(exist_ok=True)
                write_picture(_mask(truth, path, folder), root / "masks", index)
            else:
                cells = _class_of(truth, folder) if as_classes else np.ravel(truth).tolist()
                table.append([path.relative_to(folder), *cells])
    has_masks = (root / "masks").exists()
    if not table:
        return root if has_masks else images.rename(images.with_name(NAME))
    if has_masks or len(set(map(len, table))) > 1:
        raise EdgeproofError(
            f"The ground truth in {folder} differs in shape between images. Give it one shape."
        )
    count = len(table[0]) - 1
    return _write_table(["label"] if count == 1 else [f"y{place}" for place in range(count)], table, folder)


def write_frame(frame: Any, pictures: Hashable, folder: Path) -> Path:
    """A DataFrame as a CSV file, so that its headers mean what they do there."""
    truths = frame.drop(columns=pictures)
    cells = truths.astype(object).where(truths.notna(), "").to_numpy().tolist()
    paths = (
        write_picture(one, folder, index).absolute()
        if isinstance(one, Image.Image)
        else Path(str(one)).expanduser().absolute()
        for index, one in enumerate(frame[pictures])
    )
    return _write_table(
        truths.columns, ([path, *row] for path, row in zip(paths, cells, strict=True)), folder
    )


def _write_table(headers: Iterable[object], rows: Iterable[list[Any]], folder: Path) -> Path:
    with (path := folder / f"{NAME}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(chain([["path", *headers]], rows))
    return path


def _mask(truth: Any, photo: Path, folder: Path) -> Image.Image:
    """A picture holds a class for each pixel, and would garble anything else."""
    if isinstance(truth, Image.Image) and truth.mode[0] not in "FI":
        return truth
    values = np.squeeze(truth)
    if values.shape[1] in _BOX_COLUMNS and values.shape[::-1] != read_image(photo).size:
        raise EdgeproofError(
            f"A ground truth in {folder} has the shape {values.shape}, as boxes do. For those, name a "
            "data.yaml or a COCO file. "
            "Or give the images alone or, for a fixed number of values, flatten each."
        )
    if values.dtype.kind not in "fiub" or not np.isin(values, range(UNLABELLED, VOID + 1)).all():
        raise EdgeproofError(
            f"A ground truth in {folder} is not a mask of classes from 0 to {VOID}. Round it to those or, to "
            "keep its values, give the images as one array of pixels, with --pixels."
        )
    classes = values.astype(np.int16)
    return Image.fromarray(np.where(classes == UNLABELLED, VOID, classes).astype(np.uint8))


def _class_of(truth: Any, folder: Path) -> list[str | int]:
    if isinstance(truth, str):
        return [truth]
    values = np.ravel(truth)
    if values.size == 1 and values[0] >= 0 and not values[0] % 1:
        return [int(values[0])]
    if values.size > 1 and np.count_nonzero(values) == 1 == values.max():
        return [int(values.argmax())]
    raise EdgeproofError(
        f"A ground truth in {folder} is not one class. Give names, whole numbers or one-hot rows."
    )
