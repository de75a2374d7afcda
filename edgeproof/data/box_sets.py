"""Finds the splits of a detection data set, and the labels of each. Only a split that is used is listed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

from edgeproof.data.annotations import Annotations
from edgeproof.data.coco import CocoLabels, coco_files_in
from edgeproof.data.listing import Photo, SplitName, class_folders, may_be_photo, photos_under, split_named
from edgeproof.data.voc import VocLabels
from edgeproof.data.yolo import YAML_SUFFIXES, DataYaml, YoloLabels
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import read_text, some_of

Lister: TypeAlias = Callable[[], Sequence[Photo]]


def box_splits(root: Path) -> dict[SplitName, Lister]:
    """Of a data.yaml, a COCO file, or a folder with splits in it. None, if it is no such thing."""
    if root.is_dir():
        return _of_own_yaml(root) or _of_coco_files(root) or _of_image_sets(root) or _of_folders(root)
    if root.suffix.lower() in YAML_SUFFIXES:
        config = DataYaml.read(root)
        return {split: partial(_named_in, config, split) for split in config.splits}
    return {"val": partial(_listed_in, root)} if root.suffix.lower() == ".json" else {}


def boxed_among(folder: Path, files: Iterable[Photo]) -> list[Photo]:
    """The photos among a folder's files, if they have labels."""
    photos = [file for file in files if may_be_photo(file.path)]
    if coco := _coco_file_for(folder):
        found = {photo.path: photo.label for photo in photos}
        listed = _listed_in(coco, folder)
        if any(photo.path in found for photo in listed):
            return [photo._replace(label=found.get(photo.path, "")) for photo in listed]
    paths = [photo.path for photo in photos]
    for labels in (YoloLabels(folder, paths), VocLabels(folder, paths)):
        if labels.are_there():
            return [photo._replace(annotations=labels) for photo in photos if labels.covers(photo.path)]
    return []


def joined(listers: Iterable[Lister]) -> list[Photo]:
    """Each photo once."""
    return list({photo.path: photo for lister in listers for photo in lister()}.values())


def _of_own_yaml(root: Path) -> dict[SplitName, Lister]:
    try:
        config = DataYaml.find(root)
    except EdgeproofError:  # the folders may still show the splits
        return {}
    if not (config and config.has_photos("val") and YoloLabels(root, config.photos("val")).are_there()):
        return {}
    return box_splits(config.path)


def _of_coco_files(root: Path) -> dict[SplitName, Lister]:
    return _by_split(coco_files_in(root), _listed_in)


def _of_image_sets(root: Path) -> dict[SplitName, Lister]:
    """Pascal VOC lists the photos of each split by their stems, and also those of each class, as cat_val."""
    if not all((root / name).is_dir() for name in ("JPEGImages", "Annotations")):
        return {}
    lists = (path for path in root.glob("ImageSets/Main/*.txt") if "_" not in path.stem)
    return _by_split(lists, partial(_with_stems, root / "JPEGImages"))


def _of_folders(root: Path) -> dict[SplitName, Lister]:
    """Such as valid/, or images/val/. They may as well hold a classifier's photos, so one is looked into."""
    for home in filter(Path.is_dir, (root / "images", root)):
        names = class_folders(home)
        folders = {split: home / name for name in names if (split := split_named(name))}
        if len(folders) < min(2, len(names)):  # one class among others may be called train
            continue
        scored = folders.get("val") or folders.get("test") or folders.get("train")
        if scored and boxed_among(scored, photos_under(scored)):
            return _by_split((home / name for name in names), _in_folder)
    return {}


def _by_split(paths: Iterable[Path], photos_of: Callable[[Path], list[Photo]]) -> dict[SplitName, Lister]:
    """A split may have several, such as val_day and val_night."""
    parts: dict[SplitName, list[Lister]] = defaultdict(list)
    for path in sorted(paths):
        if split := split_named(path.name):
            parts[split].append(partial(photos_of, path))
    return {split: partial(joined, listers) for split, listers in parts.items()}


def _coco_file_for(folder: Path) -> Path | None:
    """In the folder, above images/, or named after it as COCO's own instances_val2017.json is."""
    files, here = coco_files_in(folder), folder.absolute()
    if not files and here.name == "images":
        files = coco_files_in(here.parent)
    elif not files and (split := split_named(here.name)):
        home = here.parent.parent if here.parent.name == "images" else here.parent
        files = [file for file in coco_files_in(home) if split_named(file.stem) == split]
        files = [file for file in files if file.stem.endswith(here.name)] or files
    if files[1:]:
        note(f"{some_of(list(map(str, files)))} may each hold the boxes of {folder}. To score one, name it.")
    return files[0] if len(files) == 1 else None


def _named_in(config: DataYaml, split: SplitName) -> list[Photo]:
    paths = config.photos(split)
    return _labelled(paths, YoloLabels(config.path, paths, config))


def _listed_in(coco: Path, folder: Path | None = None) -> list[Photo]:
    labels = CocoLabels(coco, folder)
    return _labelled(labels.photos, labels)


def _with_stems(folder: Path, listing: Path) -> list[Photo]:
    stems = {line.strip() for line in read_text(listing).splitlines()}
    paths = [photo.path for photo in photos_under(folder) if photo.path.stem in stems]
    return _labelled(paths, VocLabels(folder.parent, paths))


def _in_folder(folder: Path) -> list[Photo]:
    """A split may have no labels, as a test split often has not."""
    photos = [Photo(file.path) for file in photos_under(folder) if may_be_photo(file.path)]
    paths = [photo.path for photo in photos]
    return boxed_among(folder, photos) or _labelled(paths, YoloLabels(folder, paths))


def _labelled(paths: Iterable[Path], annotations: Annotations) -> list[Photo]:
    return [Photo(path, annotations=annotations) for path in paths]
