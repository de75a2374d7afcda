"""What each photo's folder, mask, boxes or line of a table says that a model's outputs should be."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from PIL import Image

from edgeproof.data.images import read_mask
from edgeproof.data.listing import Photo
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.predictions import in_own_order
from edgeproof.spec.preprocess import BLACK, Preprocess
from edgeproof.spec.tasks import UNLABELLED, VOID
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import plain_name, printable, some_of

if TYPE_CHECKING:
    from edgeproof.data.photos import Photos

TruthOf: TypeAlias = Callable[[Photo], Array]

_TAG_SEPARATORS = re.compile(r"\s*[|;,]\s*")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_YES_AND_NO = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def truth_readers(photos: "Photos", spec: ModelSpec) -> list[TruthOf | None]:
    """One for each of `spec.judged` that the photos say something of."""
    assert spec.image
    outputs = [output for output in spec.judged if output.kind != "boxes"]
    if photos.has_boxes and spec.has_boxes:
        found = _by_boxes(photos, spec.judged[0], spec.image.preprocess)
    elif photos.has_boxes and not photos.names:  # `note_unscored` tells of these
        return [None] * len(spec.judged)
    elif photos.has_masks:
        found = _by_masks(photos, outputs, spec.image.preprocess)
    elif outputs:
        found = _by_headers(photos, outputs) or _by_position(photos, outputs)
    else:
        found = {}
    if not found:
        note(f"No output fits the labels of {photos.root}, so the photos are used without them.")
    return [found.get(output.name) for output in spec.judged]


def tags_in(cell: str, known: Labels | None = None) -> list[str]:
    """Several labels stand apart by |, ; or a comma, or by spaces where that does not split a known name."""
    parts = [part.strip("'\"") for part in _TAG_SEPARATORS.split(cell.strip("[]")) if part]
    return [tag for part in parts for tag in ([part] if not known or known.places_of(part) else part.split())]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_plain_number(cell)))


def _by_headers(photos: "Photos", outputs: Sequence[Output]) -> dict[str, TruthOf]:
    """A column that is headed by an output's name, or a column for each of its labels."""
    places = {plain_name(header): index for index, header in enumerate(photos.headers)}
    found = {}
    for output in outputs:
        names = [plain_name(name) for name in output.labels.names] if output.labels else []
        if (column := places.get(plain_name(output.name))) is not None:
            if reader := _of_one_cell(photos, output, _cell_at(column)):
                found[output.name] = reader
        elif len(names) == output.size and set(names) <= places.keys():
            found[output.name] = _of_numbers(photos, output, [_cell_at(places[name]) for name in names])
    return found


def _by_position(photos: "Photos", outputs: Sequence[Output]) -> dict[str, TruthOf]:
    """Columns of numbers fill the outputs in order. Or else the label goes to the first that it fits."""
    count, sizes = len(photos.headers), [output.size for output in outputs]
    ends = np.cumsum(sizes).tolist()
    if count > 1 and count in ends and all(map(is_number, photos.photos[0].cells)):
        return {
            output.name: _of_numbers(photos, output, [*map(_cell_at, range(end - output.size, end))])
            for output, end in zip(outputs, ends, strict=True)
            if end <= count
        }
    if count > 1 and not photos.names:
        raise EdgeproofError(
            f"{photos.root} has {count} columns beside the paths, and the model gives {sum(sizes)} values. "
            "Give a column for each, or head a column `label` or with its output's name: "
            f"{some_of([output.name for output in outputs])}."
        )
    for output in sorted(outputs, key=lambda output: output.kind == "values"):
        if reader := _of_one_cell(photos, output, lambda photo: photo.label):
            return {output.name: reader}
    return {}


def _cell_at(column: int) -> Callable[[Photo], str]:
    return lambda photo: photo.cells[column]


def _of_one_cell(photos: "Photos", output: Output, cell_of: Callable[[Photo], str]) -> TruthOf | None:
    cells = dict.fromkeys(map(cell_of, photos.photos))
    if output.kind == "values":
        is_measured = output.size == 1 and (photos.headers or all(map(is_number, cells)))
        return _of_numbers(photos, output, [cell_of]) if is_measured else None
    if not output.is_vector:
        return None
    labels = output.labels or Labels.numbered(output.classes)
    tags = {cell: [cell] if labels.places_of(cell) else tags_in(cell, labels) for cell in cells}
    if output.kind == "classes" or not photos.headers:
        places = photos.places(labels, cell_of)
        return lambda photo: np.array([places[cell_of(photo)]])
    if len({photo.path for photo in photos.photos}) < len(set(photos.photos)):
        raise EdgeproofError(
            f"{photos.root} lists a photo twice. Put its labels in one cell, like cat|indoor."
        )
    chosen = {cell: [photos.place_of(tag, labels) for tag in tags[cell]] for cell in cells}
    return lambda photo: np.isin(np.arange(output.width), chosen[cell_of(photo)]).astype(np.float32)


def _of_numbers(photos: "Photos", output: Output, columns: Sequence[Callable[[Photo], str]]) -> TruthOf:
    for column in columns:
        if wrong := next((photo for photo in photos.photos if not is_number(column(photo))), None):
            raise EdgeproofError(
                f"{photos.root} has {printable(column(wrong))!r} for {wrong.path.name}, and "
                f"{output.title} needs a number. Write it plainly, like 1234.5."
            )
        commas = [cell for cell in map(column, photos.photos) if "," in cell]
        if commas and all(map(_THOUSANDS_OR_DECIMALS.fullmatch, commas)):
            raise EdgeproofError(
                f"In {photos.root}, the comma of {commas[0]} may mark thousands or decimals. "
                "Write numbers plainly, like 1234.5."
            )

    def read(photo: Photo) -> Array:
        numbers = np.array([_plain_number(column(photo)).replace(",", ".") for column in columns], np.float32)
        if output.kind != "classes":
            return numbers
        return np.array([numbers.argmax() if output.width > 1 else round(numbers[0])])

    return read


def _plain_number(cell: str) -> str:
    return _YES_AND_NO.get(cell.lower(), cell.replace("\N{MINUS SIGN}", "-"))


def _by_boxes(photos: "Photos", output: Output, preprocess: Preprocess) -> dict[str, TruthOf]:
    assert output.labels
    places = {
        annotations: annotations.places_in(output.labels, paths)
        for annotations, paths in photos.by_annotations().items()
    }
    if not any(places.values()):
        raise EdgeproofError(
            f"No photo of {photos.root} has a box in its labels, so there is nothing to score. "
            "Check that the labels are filled in, and in their place. Or name these photos in --calibration."
        )

    def read(photo: Photo) -> Array:
        assert photo.annotations
        return photo.annotations.ground_truth(photo.path, places[photo.annotations], preprocess).packed()

    return {output.name: read}


def _by_masks(photos: "Photos", outputs: Sequence[Output], preprocess: Preprocess) -> dict[str, TruthOf]:
    if not (output := next((one for one in outputs if one.is_mask), None)):
        return {}
    height, width = output.sides
    as_the_photo = preprocess.model_copy(
        update={"height": height, "width": width, "channels": 1, "resample": "nearest", "pad_color": BLACK}
    )

    def read(photo: Photo) -> Array:
        assert photo.mask
        stored = read_mask(photo.mask)
        classes = as_the_photo.apply(Image.fromarray(stored)).astype(np.int64).ravel()
        holds_indices = np.any(stored == 1) and np.isin(stored, (0, 1, VOID)).all()
        if output.classes == 2 and not holds_indices:  # white on black
            classes = (classes > VOID // 2).astype(np.int64)
        classes[classes == VOID] = UNLABELLED
        if classes.max() >= output.classes:
            raise EdgeproofError(
                f"{photo.mask} has the class {classes.max()}, and {output.title} has "
                f"{output.classes}. Number them from 0 to {output.classes - 1}."
            )
        if output.kind == "classes":
            return classes
        return in_own_order(output, classes[:, None] == np.arange(output.classes)[-output.width :])

    return {output.name: read}
