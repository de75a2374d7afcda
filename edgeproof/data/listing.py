"""Which photos a folder holds, and what its layout says of them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from edgeproof.data.images import SUFFIXES
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import plain_name

if TYPE_CHECKING:
    from edgeproof.data.annotations import Annotations

SplitName: TypeAlias = Literal["train", "val", "test"]

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"}
_PHOTO_FOLDERS = {"image", "images", "img", "imgs", "inputs", "jpegimages", "photos"}
_MASK_FOLDERS = {"annotations", "labels", "mask", "masks", "segmentationclass", "targets", "trimaps"}
_PAIRED_FOLDERS = _PHOTO_FOLDERS, _MASK_FOLDERS
_MASK_ENDING = re.compile(r"[_.-](mask|label|seg|gt)$", re.IGNORECASE)
_SPLIT_OF: dict[str, SplitName] = {
    "train": "train", "training": "train", "trainval": "train", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validation": "val", "dev": "val", "eval": "val",
}  # fmt: skip
_SPLIT_WORDS = set(_SPLIT_OF)
# Labels, and what tools keep beside them.
_NOT_PHOTOS = (".txt", ".xml", ".json", ".cache", ".npy", ".names", ".labels", ".yaml", ".yml", ".csv", ".md")
_MOST_SPLITS = 10  # as for cross-validation; more folders with the same ones inside are classes
_MOST_AUGMENTED = 50  # copies of one photo; more are different uploads of one name, like image.jpg


class Photo(NamedTuple):
    path: Path
    label: str = ""  # its class folder, or its cell in a table's column of labels
    cells: tuple[str, ...] = ()  # the rest of its line in a table
    mask: Path | None = None
    annotations: "Annotations | None" = None  # where its boxes are


def class_folders(root: Path) -> list[str]:
    return [path.name for path in _visible(root) if path.is_dir()]


def photos_under(root: Path) -> Iterator[Photo]:
    """Every visible file, with its top folder for a label."""
    for top in _visible(root):
        label = top.name if top.is_dir() else ""
        yield from (Photo(path, label) for path in _files(top, (root.resolve(),)))


def pictures_under(root: Path) -> list[Path]:
    """The files of a folder that may hold labels too."""
    return [path for path in _files(root, ()) if may_be_photo(path)]


def may_be_photo(path: Path) -> bool:
    return path.suffix.lower() not in _NOT_PHOTOS


def split_named(name: str) -> SplitName | None:
    """Which one a folder or file is, by a name such as valid or instances_val2017."""
    return next(filter(None, map(_SPLIT_OF.get, re.findall("[a-z]+", name.lower()))), None)


def splits_in(root: Path, photos: Sequence[Photo]) -> tuple[str, ...]:
    """The top folders, if they are parts of one data set: named so, or holding the same class folders."""
    inner: dict[str, set[str]] = defaultdict(set)
    for photo in photos:
        top, *rest = photo.path.relative_to(root).parts
        if rest:
            inner[top].update(map(plain_name, rest[:-1][:1]))
    named_as_splits = all(map(split_named, inner))
    # cat/train and dog/train are classes outside and splits inside.
    classes_inside = [names for names in inner.values() if not names <= _SPLIT_WORDS]
    share_classes = any(len(one & other) > 1 for one, other in combinations(classes_inside[:_MOST_SPLITS], 2))
    is_split = named_as_splits or (share_classes and len(inner) <= _MOST_SPLITS)
    return tuple(inner) if is_split else ()


def photos_with_masks(root: Path) -> list[Photo]:
    """Those of a folder like images/, if one like masks/ stands beside it, with a file of each one's name."""
    folders = {plain_name(name): root / name for name in class_folders(root)}
    photos, masks = (next((folders[n] for n in folders if n in names), None) for names in _PAIRED_FOLDERS)
    if not (photos and masks):
        return []

    def key(path: Path, folder: Path) -> str:
        return _MASK_ENDING.sub("", str(path.relative_to(folder).with_suffix("")))

    mask_of = {key(path, masks): path for path in _files(masks, ()) if path.suffix.lower() in SUFFIXES}
    paths = [path for path in _files(photos, ()) if path.suffix.lower() in SUFFIXES]
    if not mask_of:  # the labels may be a detector's text files
        return []
    if lone := next((path for path in paths if key(path, photos) not in mask_of), None):
        raise EdgeproofError(f"{lone} has no mask. Put one of the same name in {masks}, or remove the photo.")
    return [Photo(path, mask=mask_of[key(path, photos)]) for path in paths]


def augmented_copies(photos: Sequence[Photo]) -> list[list[int]]:
    """The places of those that Roboflow made of one photo, which it names NAME_jpg.rf.HASH.jpg."""
    by_source = defaultdict(list)
    for index, photo in enumerate(photos):
        source, is_exported, _ = photo.path.name.partition(".rf.")
        if is_exported:
            by_source[photo.label, source].append(index)
    return [group for group in by_source.values() if len(group) <= _MOST_AUGMENTED]


def _files(path: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    if not path.is_dir():
        if path.is_file() or not path.exists():  # a broken link is reported; a pipe would hang
            yield path
    elif (real := path.resolve()) not in ancestors:
        for entry in _visible(path):
            yield from _files(entry, (*ancestors, real))


def _visible(folder: Path) -> list[Path]:
    names = sorted(entry.name for entry in folder.iterdir())
    return [folder / name for name in names if name[0] != "." and name.lower() not in _SYSTEM_NAMES]
