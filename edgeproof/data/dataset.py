"""What every set of a user's samples can do: be sampled, split, and read for a model."""

import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

from edgeproof.data.near_copies import NearCopies
from edgeproof.data.samples import Sample, Samples, Truth, spooled
from edgeproof.data.splitting import Splitter
from edgeproof.spec.manifest import Origin
from edgeproof.spec.model import ModelSpec
from edgeproof.support.lazy import Lazy
from edgeproof.support.progress import note, track
from edgeproof.support.text import some_of

D = TypeVar("D", bound="Dataset")


@dataclass(frozen=True)
class Split(Generic[D]):
    """Groups of near copies that are set aside, and the rest."""

    distinct: D  # one sample of each group: to judge on, since eight frames of a scene show no more than one
    filled: D  # with others of those groups, up to the number that was asked for
    rest: D


@dataclass(frozen=True)
class Dataset(ABC):
    """Samples are read one at a time, when they are used."""

    kind: ClassVar[Literal["photos", "arrays"]]

    root: Path

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: Sequence[int]) -> Self: ...

    @abstractmethod
    def strata(self) -> Sequence[Hashable]:
        """Each sample's class, as far as that shows without a model."""

    @abstractmethod
    def without(self, other: "Dataset") -> Self:
        """Without the samples that are in `other` too, under whatever name. `apart_from` goes further."""

    @abstractmethod
    def near_copies(self, other: "Dataset | None" = None) -> NearCopies:
        """Among these samples, followed by those of `other`."""

    @abstractmethod
    def sha256(self) -> str:
        """Of the samples and their truths."""

    @abstractmethod
    def examples(self, spec: ModelSpec, with_truths: bool = True) -> Iterator[tuple[Sample, Truth]]:
        """Always in the same order. Raises before the first if the samples or truths do not fit `spec`."""

    def for_calibration(self) -> "Dataset | None":
        """The train split, where these samples are another split of a data set that has one."""
        return None

    def note_unscored(self, spec: ModelSpec) -> None:  # noqa: B027 (most sets have none)
        """Tells the user of truths that no output is scored on. A command calls this once."""

    def origin(self, count: int | None = None) -> Origin:
        return Origin(
            source=self.root.resolve().name, count=count or len(self), stand_in=False, kind=self.kind
        )

    def decoded(self, spec: ModelSpec, path: Path, with_truths: bool = False) -> Samples:
        """Read once into the file `path`, from which each later reading is a copy."""
        examples = track(self.examples(spec, with_truths), f"Reading {self.root}", len(self))
        rows = spooled(((*sample, *truth) for sample, truth in examples), path)
        inputs = Lazy(_Columns(rows, slice(len(spec.inputs))), range(len(rows)))
        truths = Lazy(_Columns(rows, slice(len(spec.inputs), None)), range(len(rows)))
        has_truths = any(truth is not None for truth in truths[0])
        return Samples(inputs, self.origin(len(rows)), truths if has_truths else None)

    def sample(self, count: int, seed: int, evenly: bool = False) -> Self:
        """Up to `count`, in a seeded order: one of each class, then the classes in proportion or `evenly`."""
        return self.take(self._stratified_order(seed, evenly=evenly)[:count])

    def split(self, count: int, seed: int, most: int | None = None) -> Split[Self]:
        """Sets aside about `count` samples with their near copies, in at most `most` groups."""
        most = min(count, most or count)
        order = self._stratified_order(seed, spare_one=True)
        aside = Splitter(self._classes(), order, self.near_copies(), count, most).set_aside()
        self._note_divided(aside.divided)
        taken = aside.distinct + aside.copies
        rest = self.take(sorted(set(order).difference(taken))).without(self.take(taken))
        return Split(self.take(aside.distinct), self.take(taken[:most]), rest)

    def first_of_split(self, count: int, seed: int) -> Self:
        """What `split` would set aside if no sample had a copy."""
        return self.take(self._stratified_order(seed, spare_one=True)[:count])

    def apart_from(self, other: "Dataset", spare_classes: bool = False) -> Self:
        """Without those that are in `other` too, or are near copies of any there.

        `spare_classes` keeps a group that holds most of a class, as `split` does.
        """
        own = self.without(other)
        if not (own and other):
            return own
        near, size = own.near_copies(other), len(own)
        fewer = range(size) if size <= len(other) else range(size, size + len(other))
        chains = {chain[0]: chain for chain in map(near.chain, fewer)}.values()
        shared = [[index for index in chain if index < size] for chain in chains if max(chain) >= size]
        if spare_classes:
            shared = own._minor(shared)
        return own.take(sorted(set(range(size)).difference(*shared)))

    def _minor(self, groups: list[list[int]]) -> list[list[int]]:
        """Those that hold no more than half of any class."""
        classes = self._classes()
        sizes = Counter(classes)

        def held_by(group: list[int]) -> set[Hashable]:
            counts = Counter(classes[index] for index in group)
            return {name for name, count in counts.items() if 2 * count > sizes[name]}

        self._note_divided(set().union(*map(held_by, groups)))
        return [group for group in groups if not held_by(group)]

    def _note_divided(self, classes: set[Hashable]) -> None:
        if classes:
            names = sorted(str(name) for name in classes if name not in (None, ""))
            note(
                f"Most {self.kind}{f' of {some_of(names)}' * bool(names)} in {self.root} are "
                "near-duplicates, so the held-out ones resemble the rest. Add others for a reliable figure."
            )

    def _classes(self) -> Sequence[Hashable]:
        """One for all, where the strata are measurements, or too thinly spread to keep in proportion."""
        strata = self.strata()
        return [None] * len(self) if 2 * len(set(strata)) > len(self) else strata

    def _stratified_order(self, seed: int, spare_one: bool = False, evenly: bool = False) -> list[int]:
        """`spare_one` puts each class's last sample after all others."""
        strata, order = self._classes(), random.Random(seed).sample(range(len(self)), len(self))
        sizes = Counter(strata)
        taken: Counter[Hashable] = Counter()

        def turn(index: int) -> float:
            """How far through its class this sample is."""
            rank, size = taken[strata[index]], sizes[strata[index]]
            taken[strata[index]] += 1
            if spare_one and rank == size - 1:
                return 1.0
            if evenly:
                return rank
            return (rank + 0.5) / size if rank else 0.0

        return sorted(order, key=turn)


@dataclass(frozen=True)
class _Columns:
    rows: Sequence[Any]
    columns: slice

    def __call__(self, index: int) -> Any:
        return self.rows[index][self.columns]
