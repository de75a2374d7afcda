"""Where the labels lie, in formats that have a file for each photo."""

import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from edgeproof.data.annotations import Annotations
from edgeproof.data.listing import split_named
from edgeproof.spec.artifact import sha256_of

_CLASS_FILES = "classes.txt", "*.names", "_darknet.labels", "labels.txt"
_LISTS = "*.yaml", "*.yml", "*.txt", "*.names", "*.labels", "ImageSets/Main/*.txt"  # of classes, or of photos
_INNER = re.compile("labels|annotations|images|obj", re.IGNORECASE)  # folders that are no data set's root
_START_BYTES = 512  # of a file: enough to tell its kind


class LabelFiles(Annotations):
    """A file for each photo, of the photo's name: in a folder that mirrors the photos' own, or beside it."""

    suffix: ClassVar[str]

    def __init__(self, source: Path, photos: Sequence[Path]) -> None:
        super().__init__(source)
        self._photos = photos

    @staticmethod
    @abstractmethod
    def folder_names(photos: str) -> Sequence[str]:
        """What the folder of labels may be called that stands beside a folder of this name."""

    @staticmethod
    @abstractmethod
    def is_one(start: bytes) -> bool:
        """Whether a file that starts so holds labels."""

    def are_there(self) -> bool:
        """Files beside the photos may be anything. A folder of labels counts even if all are empty."""
        has_text = has_empty = False
        for photos, labels in self._folders.items():
            for file in self._files_in(labels):
                with file.open("rb") as opened:
                    start = opened.read(_START_BYTES).strip()
                if self.is_one(start):
                    return True
                has_text, has_empty = has_text or bool(start), has_empty or (labels != photos and not start)
        return has_empty and not has_text

    def covers(self, photo: Path) -> bool:
        """Where labels have a folder of their own, pictures outside images/ are no part of the data set."""
        return not self._have_own_folder or any(map(self.folder_names, _absolute(photo.parent).parts))

    def file_of(self, photo: Path) -> Path | None:
        file = self._folders[photo.parent] / (photo.stem + self.suffix)
        return file if file.is_file() else None

    def fingerprint(self, photo: Path) -> str:
        file = self.file_of(photo)
        return sha256_of(file) if file else ""

    def strays(self) -> Sequence[str]:
        return self._strays

    def files(self) -> Iterable[Path]:
        lists = (path for home in self.homes for pattern in _LISTS for path in home.glob(pattern))
        return *filter(None, map(self.file_of, self._photos)), *lists

    @cached_property
    def homes(self) -> list[Path]:
        """Where a list of the classes may be: with the labels, and above them up to the data set's root."""
        photos, labels = next(iter(self._folders.items()), (self.source, self.source))
        homes, root = [_absolute(labels)], _absolute(self.source)
        while root in homes[-1].parents or _INNER.fullmatch(homes[-1].name) or split_named(homes[-1].name):
            homes.append(homes[-1].parent)
        return [*homes, photos]

    @cached_property
    def _have_own_folder(self) -> bool:
        return any(photos != labels for photos, labels in self._folders.items())

    @cached_property
    def _strays(self) -> list[str]:
        strays = []
        for photos, labels in self._folders.items():
            stems = {path.stem for path in photos.glob("*") if path.suffix.lower() != self.suffix}
            strays += [str(file) for file in self._files_in(labels) if file.stem not in stems]
        return strays

    @cached_property
    def _folders(self) -> dict[Path, Path]:
        """Of the labels, for each folder of photos."""
        return {
            folder: self._folder_for(folder) for folder in dict.fromkeys(one.parent for one in self._photos)
        }

    def _folder_for(self, photos: Path) -> Path:
        for own in (photos, _absolute(photos)):
            for place, name in reversed(list(enumerate(own.parts))):
                for other in self.folder_names(name):
                    labels = Path(*own.parts[:place], other, *own.parts[place + 1 :])
                    if next(labels.glob(f"*{self.suffix}"), None):
                        return labels
        return photos

    def _files_in(self, folder: Path) -> Iterable[Path]:
        files = (path for path in sorted(folder.glob(f"[!.]*{self.suffix}")) if path.is_file())
        return (path for path in files if not (path.name in _CLASS_FILES or path.name.startswith("README")))


def class_file_in(folders: Iterable[Path]) -> Path | None:
    """The list of names that labelling tools write, from the first folder that has one."""
    return next(
        (path for folder in folders for name in _CLASS_FILES for path in sorted(folder.glob(name))), None
    )


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would follow a link out of the data set)
