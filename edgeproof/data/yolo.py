"""The photos of a detection data set in YOLO's layout. Its boxes are not read."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml  # type: ignore[import-untyped]

from edgeproof.data.images import SUFFIXES
from edgeproof.data.listing import Photo, photos_under
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable, read_text

YAML_SUFFIXES = (".yaml", ".yml")
_SPLITS = "train", "val", "test"
_BOX = re.compile(rb"\s*\d+(?:[ \t]+[-+\d.eE]+){4}")  # a class and four numbers; a polygon has more
_NOT_PHOTOS = (".txt", ".cache", ".json", ".names", *YAML_SUFFIXES)  # labels, and what tools keep beside them


def photos_with_boxes(files: Sequence[Photo]) -> list[Photo]:
    """Those among a folder's files, if any has boxes: in labels/ beside images/, or next to the photo."""
    texts = {file.path for file in files if file.path.suffix == ".txt"}
    photos = [file for file in files if file.path.suffix.lower() not in _NOT_PHOTOS] if texts else []
    pictures = [photo.path for photo in photos if photo.path.suffix.lower() in SUFFIXES]
    if any(_holds_boxes(text) for path in pictures if (text := _in_labels(path)) in texts):
        return [Photo(photo.path) for photo in photos if _in_labels(photo.path)]
    if any(_holds_boxes(text) for path in pictures if (text := path.with_suffix(".txt")) in texts):
        return photos
    return []


def photos_named_in(config: Path) -> list[Photo]:
    """Of all the splits of a data.yaml."""
    try:
        settings = yaml.safe_load(read_text(config))
    except yaml.YAMLError:
        settings = None
    if not (isinstance(settings, dict) and any(map(settings.get, _SPLITS))):
        raise EdgeproofError(f"{config} is not a YOLO data.yaml. Give it a line like `val: images/val`.")
    entries = [settings[split] for split in _SPLITS if settings.get(split)]
    names = [str(name) for entry in entries for name in (entry if isinstance(entry, list) else [entry])]
    root = config.parent / str(settings.get("path") or "")
    # `path` is often another machine's, and Roboflow writes ../train/images for a folder beside the file.
    places = (
        next(filter(Path.exists, (root / name, config.parent / name.removeprefix("../"))), None)
        for name in names
    )
    if not (found := list(filter(None, places))):
        raise EdgeproofError(
            f"{config} names {printable(names[0])}, which is not in {root}. "
            "Mend its `path`, or name the folder."
        )
    return list(dict.fromkeys(Photo(path) for place in found for path in _paths_in(place)))


def _paths_in(place: Path) -> Iterator[Path]:
    """A folder, or a text file of paths."""
    if place.is_dir():
        return (file.path for file in photos_under(place) if file.path.suffix.lower() not in _NOT_PHOTOS)
    return (place.parent / line.strip() for line in read_text(place).splitlines() if line.strip())


def _in_labels(photo: Path) -> Path | None:
    """Where its boxes would be."""
    before, images, after = f"/{photo.as_posix()}".rpartition("/images/")
    return Path(f"{before}/labels/{after}"[1:]).with_suffix(".txt") if images else None


def _holds_boxes(text: Path) -> bool:
    if not text.is_file():
        return False
    with text.open("rb") as file:
        return bool(_BOX.match(file.read(256)))
