"""Set some samples aside, each class in proportion and each with all its near copies."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeproof.data.near_copies import NearCopies


@dataclass
class Aside:
    """By their places in the set."""

    distinct: list[int] = field(default_factory=list)  # one of each group
    copies: list[int] = field(default_factory=list)  # the others of those groups
    divided: set[Hashable] = field(default_factory=set)  # the classes in which a group had to be cut


class Splitter:
    """Takes groups in the `order` of their first samples, so a set without copies gives `order[:most]`.

    A class has given its share when it has given as many samples as it has in `order[:count]`, or as many
    groups as it has in `order[:most]`.
    """

    def __init__(
        self, strata: Sequence[Hashable], order: Sequence[int], near: NearCopies, count: int, most: int
    ) -> None:
        self._strata, self._order, self._near = strata, order, near
        self._sizes = Counter(strata)
        self._samples_due, self._groups_due = self._by_class(order[:count]), self._by_class(order[:most])
        self._samples_given: Counter[Hashable] = Counter()
        self._groups_given: Counter[Hashable] = Counter()
        self._is_left = np.ones(len(strata), bool)
        self._aside = Aside()

    def set_aside(self) -> Aside:
        """Each step serves only the classes that those before it have left short."""
        # One long video would be all of its class's share, and yet only one piece of evidence.
        self._take(self._near.chain, set(self._sizes), only_small=True)
        self._take(self._near.chain, self._short())
        # A chain that holds most of a class cannot leave: it is one video, or a dense set of look-alikes.
        self._aside.divided = self._short()
        self._take(lambda index: self._near.direct(index, self._is_left), self._aside.divided)
        self._take_singly(self._short())
        place = {index: place for place, index in enumerate(self._order)}
        self._aside.distinct.sort(key=place.__getitem__)
        self._aside.copies.sort(key=place.__getitem__)
        return self._aside

    def _take(
        self, group_of: Callable[[int], list[int]], classes: set[Hashable], only_small: bool = False
    ) -> None:
        is_untried = self._is_left.copy()
        for index in self._order:
            name = self._strata[index]
            if name not in classes or not is_untried[index] or self._has_given(name, share=1):
                continue
            group = [index, *(other for other in group_of(index) if other != index and self._is_left[other])]
            is_untried[group] = False
            if self._can_spare(group) and not (only_small and len(group) > 2 * self._samples_due[name]):
                self._give(group)
                self._groups_given[name] += 1
                self._aside.distinct.append(index)
                self._aside.copies += group[1:]

    def _take_singly(self, classes: set[Hashable]) -> None:
        """All that are left of these are alike, so only one of each class counts as distinct."""
        for name in classes:
            left = [index for index in self._order if self._is_left[index] and self._strata[index] == name]
            due = min(self._samples_due[name], self._groups_due[name]) - self._samples_given[name]
            self._give(taken := left[: max(due, 0)])
            self._aside.distinct += taken[:1]
            self._aside.copies += taken[1:]

    def _give(self, group: list[int]) -> None:
        self._is_left[group] = False
        self._samples_given += self._by_class(group)

    def _can_spare(self, group: list[int]) -> bool:
        """Whether each class keeps at least half of what it is meant to keep."""
        return all(
            self._sizes[name] - self._samples_given[name] - count
            >= (self._sizes[name] - self._samples_due[name]) / 2
            for name, count in self._by_class(group).items()
        )

    def _has_given(self, name: Hashable, share: float) -> bool:
        return (
            self._samples_given[name] >= share * self._samples_due[name]
            or self._groups_given[name] >= share * self._groups_due[name]
        )

    def _short(self) -> set[Hashable]:
        return {name for name in self._sizes if not self._has_given(name, share=0.5)}

    def _by_class(self, indices: Sequence[int]) -> Counter[Hashable]:
        return Counter(self._strata[index] for index in indices)
