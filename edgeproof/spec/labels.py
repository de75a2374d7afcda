"""Class names, in the order of a model's outputs."""

import re
from collections import defaultdict
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from edgeproof.spec.record import Record
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import plain_name, read_text

IMAGENET_SIZES = (1000, 1001)
_BACKGROUND = "background"  # class 0 of TensorFlow's 1001-class models
_NUMBERED = re.compile(r"([0-9]{1,9})[\s:,;]+(\S.*)")


class Labels(Record):
    """A model with a single output has two classes, and gives the probability of the second."""

    names: tuple[str, ...]
    ids: tuple[str, ...] = ()  # a second name that a folder may go by, such as ImageNet's WordNet id

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def imagenet(cls, classes: int = 1000) -> "Labels":
        ids, names = _ids_and_names("imagenet.tsv")
        extra = (_BACKGROUND,) * (classes - len(names))
        return cls(names=extra + names, ids=extra + ids)

    @classmethod
    def coco(cls) -> "Labels":
        return cls(names=tuple(coco_categories().values()))

    @classmethod
    def numbered(cls, count: int) -> "Labels":
        return cls(names=tuple(map(str, range(count))))

    @classmethod
    def read(cls, path: Path) -> "Labels":
        """One name a line, alone or after its number from 0, as in Teachable Machine's `0 cherries`."""
        lines = tuple(filter(None, map(str.strip, read_text(path).splitlines())))
        if not lines:
            raise EdgeproofError(f"{path} is empty. Write one class name a line.")
        numbered = {int(match[1]): match[2] for match in map(_NUMBERED.fullmatch, lines) if match}
        if sorted(numbered) == list(range(len(lines))) and len(set(numbered.values())) > 1:
            return cls(names=tuple(name for _, name in sorted(numbered.items())))
        return cls(names=lines)

    def for_outputs(self, outputs: int, model: str) -> "Labels":
        """Checked against the model, and with WordNet ids if they are ImageNet's in any spelling."""
        names = (_BACKGROUND, *self.names) if (len(self), outputs) == IMAGENET_SIZES else self.names
        if (outputs, len(self)) == IMAGENET_SIZES and names[0].casefold() in (_BACKGROUND, "dummy"):
            names = names[1:]
        if len(names) != (classes := max(2, outputs)):
            raise EdgeproofError(
                f"There are {len(self)} labels, and {model} has {classes} classes. Give each class one line."
            )
        if outputs in IMAGENET_SIZES:
            known = Labels.imagenet(outputs)
            pairs = zip(known.names, names, strict=True)
            if sum(plain_name(ours) in plain_name(theirs) for ours, theirs in pairs) > outputs / 2:
                return Labels(names=names, ids=known.ids)
        if len(names) != len(self):
            raise EdgeproofError(
                f"There are {len(self)} labels, and {model} has {outputs} classes. "
                "Add or remove the line of its background class."
            )
        return self

    def places_of(self, name: str) -> list[int]:
        """The classes that go by this name: as it is spelt, or else loosely, or else by number."""
        exact, loose = self._places
        by_number = [int(name)] if self._takes_numbers and name.isdecimal() and int(name) < len(self) else []
        return exact.get(name) or loose.get(plain_name(name)) or by_number

    @cached_property
    def _takes_numbers(self) -> bool:
        return not any(name.isdecimal() for name in self.names)

    @cached_property
    def _places(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact, loose = defaultdict(list), defaultdict(list)
        for index, name in enumerate(self.names):
            own = {name, *self.ids[index : index + 1]}
            for key in own:
                exact[key].append(index)
            for key in set(map(plain_name, own)):
                loose[key].append(index)
        return exact, loose

    def to_text(self, outputs: int | None = None) -> str:
        """A line for each class, or for each of so many outputs."""
        return "".join(f"{name}\n" for name in self.names[-(outputs or 0) :])


def coco_categories() -> dict[int, str]:
    """By their ids, which run to 90 with gaps."""
    ids, names = _ids_and_names("coco.tsv")
    return dict(zip(map(int, ids), names, strict=True))


def _ids_and_names(table: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    lines = files("edgeproof.spec").joinpath(table).read_text(encoding="utf-8").splitlines()
    ids, names = zip(*(line.split("\t") for line in lines if not line.startswith("#")), strict=True)
    return ids, names
