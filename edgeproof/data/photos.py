"""A user's photos: a folder with classes or masks in it, a detection data set, or a CSV file."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from edgeproof.data.annotations import Annotations
from edgeproof.data.box_sets import Lister, box_splits, boxed_among, joined
from edgeproof.data.dataset import Dataset
from edgeproof.data.images import FORMAT_NAMES, SUFFIXES, UnreadableImageError, fault_of, read_pixels
from edgeproof.data.listing import (
    Photo,
    SplitName,
    augmented_copies,
    class_folders,
    photos_under,
    photos_with_masks,
    pictures_under,
    splits_in,
)
from edgeproof.data.near_copies import NearCopies, NoNearCopies
from edgeproof.data.samples import Sample, Truth
from edgeproof.data.tables import read_table
from edgeproof.data.thumbnails import PictureCopies, read_thumbnail
from edgeproof.data.truths import truth_readers
from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ImageInput, ModelSpec
from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.arrays import Pixels
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.lazy import Lazy
from edgeproof.support.parallel import prefetched
from edgeproof.support.progress import note, track
from edgeproof.support.text import plain_name, printable, some_of

_TABLES = (".csv", ".tsv", ".txt")
_FAULTS_SHOWN = 10


@dataclass(frozen=True)
class Photos(Dataset):
    kind = "photos"

    photos: tuple[Photo, ...]
    names: tuple[str, ...] = ()  # of the classes, sorted as Keras does. An empty folder counts.
    headers: tuple[str, ...] = ()  # of a table's columns beside the paths; empty texts if it has no header
    splits: tuple[str, ...] = ()  # the folders in it, if they are such as train and test, and not classes
    train: Lister | None = field(default=None, compare=False)  # of the data set whose other split these are
    # Those read so far. All parts of a set share them.
    thumbnails: dict[Path, Pixels] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def open(cls, root: Path, split: SplitName | None = "val") -> Self:
        """Decodes nothing. `readable` and `examples` leave out what is damaged."""
        if splits := box_splits(root):
            listed = cls._of_splits(root, splits, split)
        elif root.is_dir() and (pairs := photos_with_masks(root)):
            listed = cls(root, tuple(pairs))
        elif root.is_dir():
            listed = cls._of_folder(root)
        elif root.suffix.lower() in _TABLES:
            headers, photos = read_table(root)
            listed = cls(root, photos, tuple(sorted({photo.label for photo in photos} - {""})), headers)
        else:
            raise EdgeproofError(
                f"{root} is not a folder. Name a folder of photos, a CSV file of them, "
                "a data.yaml, a COCO .json, a .npy or an .npz."
            )
        return listed._without_other_files()

    @classmethod
    def unlabelled(cls, folder: Path) -> Self:
        """All that a folder holds, but for masks. No label is looked at."""
        photos = photos_with_masks(folder) or map(Photo, pictures_under(folder))
        return cls(folder, tuple(photos))._without_other_files()

    @classmethod
    def _of_splits(cls, root: Path, splits: dict[SplitName, Lister], wanted: SplitName | None) -> Self:
        if not wanted:
            return cls(root, tuple(joined(splits.values())))
        split = next(one for one in (wanted, "val", "test", "train") if one in splits)
        return cls(root, tuple(splits[split]()), train=None if split == "train" else splits.get("train"))

    @classmethod
    def _of_folder(cls, root: Path) -> Self:
        files = tuple(photos_under(root))
        boxed = tuple(boxed_among(root, files))
        photos = boxed or files
        splits = splits_in(root, photos)
        if boxed and (splits or len({photo.label for photo in boxed}) == 1):  # its folders are no classes
            return cls(root, tuple(photo._replace(label="") for photo in boxed))
        return cls(root, photos, tuple(class_folders(root)), splits=splits)

    def __len__(self) -> int:
        return len(self.photos)

    @property
    def paths(self) -> list[Path]:
        return [photo.path for photo in self.photos]

    @property
    def has_masks(self) -> bool:
        return any(photo.mask for photo in self.photos[:1])

    @property
    def has_boxes(self) -> bool:
        return any(photo.annotations for photo in self.photos[:1])

    @property
    def has_truths(self) -> bool:
        return bool(self.names or self.headers or self.has_masks or self.has_boxes)

    @property
    def box_labels(self) -> Labels | None:
        """The names that the data set gives the classes of its boxes, in its own order."""
        return next((annotations.labels for annotations in self.by_annotations()), None)

    def by_annotations(self) -> dict[Annotations, list[Path]]:
        """Each split may have labels of its own."""
        paths = defaultdict(list)
        for photo in self.photos:
            if photo.annotations:
                paths[photo.annotations].append(photo.path)
        return paths

    def train_split(self) -> Self | None:
        """With its labels, where these photos are another split of a data set that has one."""
        photos = tuple(self.train()) if self.train else ()
        return replace(self, photos=photos, train=None) if photos else None

    def for_calibration(self) -> Self | None:
        if not (train := self.train_split()):
            return None
        return replace(train, photos=tuple(map(Photo, train.paths)))._without_other_files()

    def take(self, indices: Sequence[int]) -> Self:
        return replace(self, photos=tuple(self.photos[index] for index in indices))

    def strata(self) -> Sequence[Hashable]:
        return [photo.label for photo in self.photos]

    def without(self, other: Dataset) -> Self:
        if not isinstance(other, Photos):
            return self
        sizes = {path: path.stat().st_size for path in (*self.paths, *other.paths)}
        shared = {sizes[path] for path in self.paths} & {sizes[path] for path in other.paths}
        taken = {sha256_of(path) for path in other.paths if sizes[path] in shared}
        kept = (
            one for one in self.photos if sizes[one.path] not in shared or sha256_of(one.path) not in taken
        )
        return replace(self, photos=tuple(kept))

    def near_copies(self, other: Dataset | None = None) -> NearCopies:
        if not isinstance(other, Photos | None):
            return NoNearCopies(len(self) + len(other))
        sets = [self, other] if other else [self]
        thumbnails = np.array([thumbnail for one in sets for thumbnail in one._thumbnails()])
        return PictureCopies(thumbnails, augmented_copies([photo for one in sets for photo in one.photos]))

    def _thumbnails(self) -> list[Pixels]:
        unread = [path for path in self.paths if path not in self.thumbnails]
        reading = track(prefetched(read_thumbnail, unread), f"Comparing {self.root}", len(unread))
        self.thumbnails.update(zip(unread, (one.result() for one in reading), strict=True))
        return [self.thumbnails[path] for path in self.paths]

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for path, label, cells, mask, annotations in self.photos:
            truth = sha256_of(mask) if mask else label or repr(cells) * any(cells)
            truth += annotations.fingerprint(path) if annotations else ""
            digest.update(f"{truth} {sha256_of(path)}\n".encode(errors="replace"))
        for annotations in self.by_annotations():
            digest.update(annotations.class_fingerprint().encode(errors="replace"))
        return digest.hexdigest()

    def examples(self, spec: ModelSpec, with_truths: bool = True) -> Iterator[tuple[Sample, Truth]]:
        return ((sample, truth) for _, sample, truth in self.named_examples(spec, with_truths))

    def named_examples(self, spec: ModelSpec, with_truths: bool) -> Iterator[tuple[Path, Sample, Truth]]:
        decoding = prefetched(partial(read_pixels, self.input_in(spec).preprocess), self.paths)
        readers = truth_readers(self, spec) if with_truths else [None] * len(spec.judged)
        faults = {}
        for photo, pixels in zip(self.photos, decoding, strict=True):
            try:
                yield photo.path, (pixels.result(),), tuple(read and read(photo) for read in readers)
            except UnreadableImageError as error:
                faults[photo.path] = error.cause if error.path == photo.path else f"its mask: {error.cause}"
        self._leaving_out(faults)

    def note_unscored(self, spec: ModelSpec) -> None:
        if self.has_boxes and not (spec.has_boxes or self.names):
            note(
                f"Only the photos of {self.root} are used. With --decode, a detector is scored on its boxes."
            )

    def pixels(self, preprocess: Preprocess) -> Sequence[Pixels]:
        return Lazy(partial(read_pixels, preprocess), self.paths)

    def readable(self) -> Self:
        """Those that decode."""
        found = zip(track(self.paths, f"Reading {self.root}"), prefetched(fault_of, self.paths), strict=True)
        return self._leaving_out({path: fault for path, check in found if (fault := check.result())})

    def column_of(self, header: str) -> int | None:
        headers = list(map(plain_name, self.headers))
        return headers.index(plain_name(header)) if plain_name(header) in headers else None

    def labelled_by(self, column: int) -> Self:
        photos = tuple(photo._replace(label=photo.cells[column]) for photo in self.photos)
        return replace(self, photos=photos, names=tuple(sorted({photo.label for photo in photos} - {""})))

    def class_names(self) -> Labels:
        """For a model that has no names of its own."""
        self._require_classes()
        if len(self.names) < 2:
            raise EdgeproofError(f"{self.root} has fewer than two classes. Give each class a folder in it.")
        spellings: dict[str, str] = {}
        for name in self.names:
            other = spellings.setdefault(plain_name(name), name)
            if other != name and len(name) > 1:  # the letters A and a may well be two classes
                raise EdgeproofError(
                    f"{self.root} has both {some_of([other, name])}. "
                    "Spell one class one way or, if they are two, list all with --labels FILE."
                )
        return Labels(names=tuple(" ".join(name.split()) for name in self.names))

    def classes(self, labels: Labels) -> list[int]:
        """Each photo's place in `labels`."""
        places = self.places(labels, lambda photo: photo.label)
        return [places[photo.label] for photo in self.photos]

    def places(self, labels: Labels, class_of: Callable[[Photo], str]) -> dict[str, int]:
        """The place in `labels` of each class that a photo has."""
        if not (self.names and all(map(labels.places_of, self.names))):
            self._require_classes()
        if stray := next((photo.path for photo in self.photos if not class_of(photo)), None):
            fix = "Give it one" if self.headers else "Put it in a folder named after one"
            raise EdgeproofError(f"{stray} has no class. {fix}, like {_example(labels)}.")
        return {name: self.place_of(name, labels) for name in dict.fromkeys(map(class_of, self.photos))}

    def place_of(self, name: str, labels: Labels) -> int:
        if len(found := labels.places_of(name)) != 1:
            raise EdgeproofError(
                f"In {self.root}, {printable(name)} names {len(found) or 'none'} of the "
                f"{len(labels)} classes. Use the model's names, like {_example(labels)}, "
                "or make a model of your own classes with `edgeproof train`."
            )
        return found[0]

    def _require_classes(self) -> None:
        if self.has_boxes and not self.names:
            raise EdgeproofError(
                f"{self.root} has boxes, and no classes of whole photos. Give a folder for each class. "
                "To build without an accuracy, name it in --calibration."
            )
        if self.splits:
            raise EdgeproofError(
                f"{self.root} holds {some_of(list(self.splits))}, which are not classes. "
                f"Name one of them, like {self.root / self.splits[-1]}."
            )
        if len(self.headers) > 1 and not self.names and not any(self.headers):
            raise EdgeproofError(
                f"{self.root} does not show which column holds the classes. Head that one `label`."
            )

    def input_in(self, spec: ModelSpec) -> ImageInput:
        if spec.image:
            return spec.image
        ends = some_of([f"{end.name} {list(end.shape)}" for end in spec.inputs])
        form = "an .npz with an array for each, by name" if spec.inputs[1:] else "a .npy, or an .npz with x"
        raise EdgeproofError(f"{self.root} holds photos, and the model takes {ends}. Give it {form}.")

    def _without_other_files(self) -> Self:
        doubtful = (path for path in self.paths if not (path.suffix.lower() in SUFFIXES and path.is_file()))
        return self._leaving_out(
            {path: fault for path in doubtful if (fault := fault_of(path, decode=False))}
        )

    def _leaving_out(self, faults: dict[Path, str]) -> Self:
        """Tells the user what is left out."""
        photos = tuple(photo for photo in self.photos if photo.path not in faults)
        if not photos:
            raise EdgeproofError(f"{self.root} holds no {FORMAT_NAMES} image that can be read. Name others.")
        if faults:
            note(f"Leaving out {len(faults)} of {len(self)} files in {self.root}:")
            for path, fault in list(faults.items())[:_FAULTS_SHOWN]:
                note(f"  {printable(str(path))}: {fault}")
            for fault, count in Counter(list(faults.values())[_FAULTS_SHOWN:]).items():
                note(f"  and {count} more: {fault}")
        return replace(self, photos=photos)


def _example(labels: Labels) -> str:
    return printable((labels.ids or labels.names)[0])
