"""YOLO's labels: a text file for each photo, and a data.yaml that names the splits and the classes."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml  # type: ignore[import-untyped]

from edgeproof.data.annotations import OVERSHOOT, ClassId, LabelledBox
from edgeproof.data.label_files import LabelFiles, class_file_in
from edgeproof.data.listing import SplitName, pictures_under
from edgeproof.spec.labels import Labels
from edgeproof.spec.preprocess import Corners, Size
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable, read_text, some_of

YAML_SUFFIXES = (".yaml", ".yml")
_KEYS: dict[SplitName, tuple[str, ...]] = {
    "train": ("train",),
    "val": ("val", "validation", "valid"),
    "test": ("test",),
}
_BOX = re.compile(rb"\S+(?:[ \t,;]+[-+\d.eE]+){4}")  # a class and four numbers; a polygon has more
_VISIBILITIES = {0, 1, 2}  # of a keypoint: not labelled, hidden, and visible
_LINE = "Write the class's number, and the centre's x and y, the width and the height as shares of the photo"


@dataclass(frozen=True)
class DataYaml:
    path: Path
    settings: Mapping[str, Any]  # all as text, so that the class `no` is no boolean

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            settings = yaml.load(read_text(path), yaml.BaseLoader)
        except yaml.YAMLError as error:
            line = f", line {mark.line + 1}," if (mark := getattr(error, "problem_mark", None)) else ""
            raise EdgeproofError(f"{path}{line} is not YAML. Check its indents and quotes.") from None
        config = cls(path, settings if isinstance(settings, dict) else {})
        if not ("names" in config.settings or any(map(config._entries, _KEYS))):
            raise EdgeproofError(f"{path} is not a YOLO data.yaml. Give it a line like `val: images/val`.")
        return config

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """data.yaml, or else the only one there. Other YAML files are no fault."""
        if (usual := folder / "data.yaml").is_file():
            return cls.read(usual)
        found = []
        for path in (path for suffix in YAML_SUFFIXES for path in folder.glob(f"*{suffix}")):
            try:
                found.append(cls.read(path))
            except EdgeproofError:
                continue
        return found[0] if len(found) == 1 else None

    @property
    def splits(self) -> list[SplitName]:
        """Roboflow names a test split whether or not there is one."""
        if not (named := [split for split in _KEYS if self._entries(split)]):
            raise EdgeproofError(f"{self.path} names no photos. Give it a line like `val: images/val`.")
        return [split for split in named if split == "val" or self.has_photos(split)] or named

    def has_photos(self, split: SplitName) -> bool:
        return any(map(self._place, self._entries(split)))

    def photos(self, split: SplitName) -> list[Path]:
        paths: list[Path] = []
        for entry in self._entries(split):
            if not (place := self._place(entry)):
                raise EdgeproofError(
                    f"{self.path} names {printable(entry)}, which is not in {self._root}. "
                    "Fix its `path`, or name the folder."
                )
            paths += pictures_under(place) if place.is_dir() else self._listed_in(place)
        return list(dict.fromkeys(paths))

    @property
    def names(self) -> dict[ClassId, str]:
        names = self.settings.get("names") or []
        if isinstance(names, str) and (file := self._place(names)):
            names = list(Labels.read(file).names)
        pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
        are_names = all(str(key).isdecimal() and isinstance(name, str) for key, name in pairs)
        if isinstance(names, str) or not are_names:
            raise EdgeproofError(f"{self.path} has no list of `names`. Write it like `names: [cat, dog]`.")
        if pairs and self.class_count not in (0, len(pairs)):
            raise EdgeproofError(f"{self.path} has {len(pairs)} `names`, and another `nc`. Make them agree.")
        return dict(sorted((int(key), " ".join(name.split())) for key, name in pairs))

    @property
    def class_count(self) -> int:
        """0 if it is not stated."""
        return int(count) if re.fullmatch(r"\d{1,5}", count := self._text("nc")) else 0

    @property
    def _root(self) -> Path:
        return self.path.parent / _slashed(self._text("path"))

    def _text(self, key: str) -> str:
        return text if isinstance(text := self.settings.get(key), str) else ""

    def _entries(self, split: SplitName) -> list[str]:
        entry: object = next(filter(None, map(self.settings.get, _KEYS[split])), [])
        entries = entry if isinstance(entry, list) else [entry]
        return [_slashed(one) for one in entries if isinstance(one, str) and one not in ("", "null", "~")]

    def _place(self, entry: str) -> Path | None:
        """`path` is often another machine's, and Roboflow writes ../train/images for one beside the file."""
        beside, parts = self.path.parent, Path(entry).parts
        stated = [beside / entry.removeprefix("../")] * entry.startswith("../") + [self._root / entry]
        # The entry may be another machine's too. Its last part alone, such as images, could be any split's.
        moved = [beside.joinpath(*parts[start:]) for start in range(max(1, len(parts) - 1))]
        from_here = Path(_slashed(self._text("path")), entry)
        return next(filter(os.path.exists, [*stated, *moved, from_here]), None)

    def _listed_in(self, text: Path) -> list[Path]:
        """Ultralytics counts ./ from the list's folder, and other paths from the working directory."""
        lines = [_slashed(line.strip()) for line in read_text(text).splitlines() if line.strip()]
        bases = text.parent, self._root, text.parent.parent, Path()
        base = next((one for one in bases for line in lines[:1] if os.path.exists(one / line)), text.parent)  # noqa: PTH110
        return [base / line for line in lines]


class YoloLabels(LabelFiles):
    """In labels/ where the photo is in images/, or beside it. A photo with none has no object."""

    suffix, in_pixels = ".txt", False

    def __init__(self, source: Path, photos: Sequence[Path], config: DataYaml | None = None) -> None:
        super().__init__(source, photos)
        self._stated_config = config

    @staticmethod
    def folder_names(photos: str) -> Sequence[str]:
        return ("labels", "Labels") if photos.lower() in ("images", "jpegimages") else ()

    @staticmethod
    def is_one(start: bytes) -> bool:
        return bool(_BOX.search(start))

    @cached_property
    def names(self) -> Mapping[ClassId, str]:
        if self._config and (names := self._config.names):
            return names
        if file := class_file_in(self.homes):
            return dict(enumerate(Labels.read(file).names))
        return dict(enumerate(Labels.numbered(self._config.class_count if self._config else 0).names))

    def class_fingerprint(self) -> str:
        return repr(self.names)

    def size_of(self, photo: Path) -> Size:
        return 1, 1

    def boxes_in(self, photo: Path) -> Sequence[LabelledBox]:
        file = self.file_of(photo)
        # Ultralytics too counts a line that stands twice as one.
        return list({box[:2]: box for box in self._boxes(file)}.values()) if file else []

    @cached_property
    def _config(self) -> DataYaml | None:
        return self._stated_config or next(filter(None, map(DataYaml.find, self.homes)), None)

    def _boxes(self, file: Path) -> Iterator[LabelledBox]:
        has_keypoints = bool(self._config and "kpt_shape" in self._config.settings)
        for number, line in enumerate(read_text(file).splitlines(), 1):
            if not (words := line.partition("#")[0].split()):
                continue
            where = f"{printable(str(file))}, line {number}"
            try:
                class_id, *values = map(float, words)
            except ValueError:
                class_id, values = math.nan, []
            if not class_id.is_integer() or len(values) < 4:
                raise EdgeproofError(f"{where}, is not a box. {_LINE}, like 0 0.5 0.5 0.2 0.3.")
            yield LabelledBox(_corners(values, has_keypoints, where), int(class_id), where)


def _corners(values: list[float], has_keypoints: bool, where: str) -> Corners:
    """Of a box or a polygon. Either may end in a confidence, and a box may be followed by keypoints."""
    count = len(values)
    may_be_keypoints = (count - 4) % 3 == 0
    if may_be_keypoints and set(flags := values[6::3]) <= _VISIBILITIES:
        has_keypoints |= count % 2 == 1 or 2 in flags or not any(values[4:])
    is_box = count <= 5 or has_keypoints
    if not is_box and may_be_keypoints and count % 2:
        raise EdgeproofError(
            f"{where}, may be a box with keypoints, or a polygon with a confidence. "
            "State `kpt_shape` in data.yaml, or remove the confidence."
        )
    shares = values[:4] if is_box else values[: count - count % 2]
    if wrong := [f"{one:g}" for one in shares if not -OVERSHOOT <= one <= 1 + OVERSHOOT]:
        raise EdgeproofError(
            f"{where}, has {some_of(wrong, 4)}, and YOLO's coordinates run from 0 to 1. "
            "Fix the box or, if they are pixels, divide them by the photo's width and height."
        )
    if is_box:
        x, y, width, height = shares
        left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        left, top, right, bottom = min(shares[::2]), min(shares[1::2]), max(shares[::2]), max(shares[1::2])
    return _clipped(left), _clipped(top), _clipped(right), _clipped(bottom)


def _clipped(share: float) -> float:
    return min(max(share, 0.0), 1.0)


def _slashed(path: str) -> str:
    return path.replace("\\", "/")
