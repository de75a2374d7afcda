"""COCO's labels: one JSON file for a split. It may be large, so only what is asked for is built."""

import codecs
import mmap
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TypeVar

import msgspec

from edgeproof.data.annotations import Annotations, ClassId, LabelledBox
from edgeproof.data.listing import class_folders, split_named
from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.labels import Labels, coco_categories
from edgeproof.spec.preprocess import Size
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable

T = TypeVar("T")

MAX_BYTES = 2_000_000_000  # four times COCO's own train file
_PHOTOS_TRIED = 20  # in each folder that may hold them
_OTHER_TASKS = "captions", "person_keypoints", "stuff", "panoptic", "image_info"  # files in COCO's own folder


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str
    supercategory: str | None = None


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]  # left, top, width and height
    iscrowd: float | bool | None = False


class _Index(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]


class _Objects(msgspec.Struct):
    annotations: list[_Object]


class CocoLabels(Annotations):
    def __init__(self, source: Path, folder: Path | None = None) -> None:
        """`folder` is where to look for the photos first."""
        super().__init__(source)
        self._folder = folder

    @property
    def photos(self) -> list[Path]:
        return list(self._images)

    @cached_property
    def names(self) -> Mapping[ClassId, str]:
        """Without the dummy that Roboflow puts first, as the parent of all others, or a background class."""
        if not self._index.categories:
            raise EdgeproofError(
                f"{self.source} has no `categories`. Give it an id and a name for each class."
            )
        first, *others = sorted(self._index.categories, key=lambda category: category.id)
        is_parent = {category.supercategory for category in others} == {first.name} != {first.supercategory}
        is_dummy = is_parent or first.name.strip("_").lower() == "background"
        if is_dummy and any(one.category_id == first.id for one in self._objects):
            is_dummy = False
        return {one.id: " ".join(one.name.split()) for one in ([] if is_dummy else [first]) + others}

    def boxes_in(self, photo: Path) -> Sequence[LabelledBox]:
        return [self._box(place) for place in self._places_by_image.get(str(self._images[photo].id), ())]

    def size_of(self, photo: Path) -> Size | None:
        image = self._images[photo]
        return (round(image.width), round(image.height)) if image.width and image.height else None

    def fingerprint(self, photo: Path) -> str:
        return self._sha256

    def strays(self) -> Sequence[str]:
        unknown = self._places_by_image.keys() - {str(image.id) for image in self._index.images}
        return [f"In {self.source}, the image_id {one}" for one in sorted(unknown)]

    def files(self) -> Iterable[Path]:
        return [self.source]

    def _places_among(self, classes: int) -> Mapping[ClassId, int]:
        """A model may have a score for each id, gaps and dummy included: from 0, or from 1."""
        is_cocos = self.names.items() <= coco_categories().items()
        last = max(coco_categories() if is_cocos else map(int, self.names))
        if classes == last + 1 or (classes == last and 0 not in self.names):
            return {class_id: int(class_id) - (classes == last) for class_id in self.names}
        return super()._places_among(classes)

    def _unknown_class(self, box: LabelledBox, model: Labels) -> EdgeproofError:
        if box.class_id in self.names:
            return super()._unknown_class(box, model)
        return EdgeproofError(
            f"{box.where}: the category_id {box.class_id} is unknown. Add it to `categories`."
        )

    def _box(self, place: int) -> LabelledBox:
        one, where = self._objects[place], f"{self.source}, annotations[{place}]"
        left, top, width, height = one.bbox
        return LabelledBox((left, top, left + width, top + height), one.category_id, where, bool(one.iscrowd))

    @cached_property
    def _sha256(self) -> str:
        return sha256_of(self.source)

    @cached_property
    def _index(self) -> _Index:
        return _decoded(self.source, _Index)

    @cached_property
    def _objects(self) -> list[_Object]:
        return _decoded(self.source, _Objects).annotations

    @cached_property
    def _places_by_image(self) -> dict[str, list[int]]:
        images = self._index.images
        for key in ("id", "file_name"):  # as when two files were joined
            [(value, count)] = Counter(getattr(image, key) for image in images).most_common(1)
            if count > 1:
                raise EdgeproofError(
                    f"In {self.source}, {count} images have the {key} {printable(str(value))}. "
                    "Give each its own."
                )
        places = defaultdict(list)
        for place, one in enumerate(self._objects):
            places[str(one.image_id)].append(place)
        return places

    @cached_property
    def _images(self) -> dict[Path, _Image]:
        images = self._index.images
        names = [PurePosixPath(image.file_name.replace("\\", "/")) for image in images]
        if not names:
            raise EdgeproofError(f"{self.source} lists no photo. Name a file whose `images` do.")
        # A tool may write its own machine's folders into each name.
        bare = [PurePosixPath(name.name) for name in names]
        for own in (names, bare) if len(set(bare)) == len(set(names)) else (names,):
            tried = own[:: max(1, len(own) // _PHOTOS_TRIED)]
            for folder in self._likely_folders():
                if any((folder / name).is_file() for name in (own if folder == self._folder else tried)):
                    return {folder / name: image for name, image in zip(own, images, strict=True)}
        raise EdgeproofError(
            f"{self.source} names photos such as {printable(str(names[0]))}, which are not near it. "
            "Put them in its folder, or in images/ beside it."
        )

    def _likely_folders(self) -> Iterator[Path]:
        """Two splits may use the same file names, so this one's own folders come first, and no other's."""
        here, split = self.source.parent, split_named(self.source.stem)
        above = here.parent if here.name not in ("", "..") else here / ".."
        yield from filter(None, [self._folder])
        homes = [home for base in (here, above) for home in (base, base / "images") if _can_list(home)]
        folders = [home / name for home in homes for name in class_folders(home)]
        for folder in (one for one in folders if split and split_named(one.name) == split):
            yield from (folder, folder / "images")
        yield from homes
        yield from (
            one
            for one in folders
            if (one.parent == here or one.parent.name == "images") and not split_named(one.name)
        )
        yield from (above / name for name in ("JPEGImages", "data", "imgs"))


def coco_files_in(folder: Path) -> list[Path]:
    """There, or in its annotations/."""
    files = sorted([*folder.glob("[!.]*.json"), *folder.glob("[Aa]nnotations/[!.]*.json")])
    return [file for file in files if not file.name.startswith(_OTHER_TASKS) and _is_coco(file)]


def _is_coco(file: Path) -> bool:
    try:
        with _mapped(file) as content:
            return all(content.find(key) >= 0 for key in (b'"file_name"', b'"bbox"', b'"category_id"'))
    except (OSError, ValueError):  # it is empty, or no file
        return False


def _can_list(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and folder.is_dir()


def _mapped(file: Path) -> mmap.mmap:
    with file.open("rb") as opened:
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)


def _decoded(file: Path, part: type[T]) -> T:
    try:
        if not (size := file.stat().st_size):
            raise EdgeproofError(f"{file} is empty. Export it again.")
        if size > MAX_BYTES:
            raise EdgeproofError(f"{file} is over {MAX_BYTES // 10**9} GB. Name a smaller split.")
        with _mapped(file) as content:
            start = len(codecs.BOM_UTF8) * (content.find(codecs.BOM_UTF8, 0, 3) == 0)
            with memoryview(content)[start:] as text:
                return msgspec.json.decode(text, type=part, strict=False)
    except OSError as error:
        raise EdgeproofError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    except msgspec.ValidationError as error:
        raise EdgeproofError(
            f"{file} is not as COCO has it ({printable(str(error))}). "
            "Fix that, or export it again as COCO with boxes."
        ) from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise EdgeproofError(f"{file} is not UTF-8 JSON ({error}). Fix it, or export it again.") from None
