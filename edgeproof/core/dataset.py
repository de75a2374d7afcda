"""Folders of photos."""

import random
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path

from edgeproof.core.arrays import Pixels
from edgeproof.core.errors import EdgeproofError
from edgeproof.core.labels import Labels
from edgeproof.core.lazy import Lazy
from edgeproof.core.preprocess import Preprocess

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp"}


@dataclass(frozen=True)
class Dataset:
    """The images under a folder. They are decoded one at a time, when they are used."""

    root: Path
    paths: tuple[Path, ...]

    @classmethod
    def open(cls, root: Path) -> "Dataset":
        if not root.is_dir():
            raise EdgeproofError(f"{root} is not a folder. Name a folder of photos.")
        paths = tuple(_images_under(root))
        if not paths:
            raise EdgeproofError(f"{root} holds no JPEG, PNG, WebP or BMP images. Name a folder of photos.")
        return cls(root, paths)

    def __len__(self) -> int:
        return len(self.paths)

    def pixels(self, preprocess: Preprocess) -> Sequence[Pixels]:
        return Lazy(preprocess.load, self.paths)

    def classes(self, labels: Labels) -> list[int]:
        """Each image's class, told by its top folder: a name or an id from `labels`."""
        known: dict[str, set[int]] = defaultdict(set)
        for index, name in chain(enumerate(labels.names), enumerate(labels.ids)):
            known[_plain(name)].add(index)
        example = (labels.ids or labels.names)[0]
        classes: list[int] = []
        for path in self.paths:
            folder = self._folder(path)
            if not folder:
                raise EdgeproofError(
                    f"{path} has no class. Put it in a folder named after one, like {example}/."
                )
            matches = known[_plain(folder)]
            if len(matches) != 1:
                raise EdgeproofError(
                    f"{self.root / folder} names {len(matches) or 'none'} of the {len(labels)} classes. "
                    f"Name each folder after one class, like {example}/."
                )
            classes.extend(matches)
        return classes

    def sample(self, count: int, seed: int) -> "Dataset":
        """Up to `count` images in a seeded order, taken from each class folder in turn."""
        shuffled = random.Random(seed).sample(self.paths, len(self.paths))
        folders: dict[str, list[Path]] = defaultdict(list)
        for path in shuffled:
            folders[self._folder(path)].append(path)
        in_turn = [path for row in zip_longest(*folders.values()) for path in row if path]
        return replace(self, paths=tuple(in_turn[:count]))

    def without(self, paths: Iterable[Path]) -> "Dataset":
        unwanted = set(paths)
        return replace(self, paths=tuple(path for path in self.paths if path not in unwanted))

    def _folder(self, path: Path) -> str:
        top, *rest = path.relative_to(self.root).parts
        return top if rest else ""


def _images_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX")):
            continue
        if path.is_dir():
            yield from _images_under(path)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            yield path


def _plain(name: str) -> str:
    """File systems change the case and the Unicode form of a name, and people swap spaces for underscores."""
    return unicodedata.normalize("NFC", name).casefold().replace("_", " ")
