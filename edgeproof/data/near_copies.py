"""Near copies: the frames of a video, a burst, or one sample resized, augmented or with noise added.

A sample is compared by a small fingerprint, and only with the few that are roughly nearest to it. Nothing is
compared until a split asks, so the work grows with the samples that it sets aside.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cache

import numpy as np

from edgeproof.support.arrays import Array

_FIRST_SUSPECTS, _MOST_SUSPECTS = 4, 256  # compared closely at a time: twice as many after each find

# What all samples share, like a fixed camera's background, shows no copy. So a copy must be much nearer than
# the usual distance: that within which a fifth of the set lies, by a seeded draw from it.
_DRAWN, _USUAL_QUANTILE = 64, 0.2

_SKETCH_VALUES = 256
_ARRAY_RATIO = 0.25  # of the usual distance


class NearCopies(ABC):
    """Among samples that are known by their places in a list of fingerprints."""

    def __init__(self, count: int, known: Iterable[list[int]] = ()) -> None:
        """`known` are groups that need no comparing."""
        self._known = {index: group for group in known for index in group}
        self._drawn = np.random.default_rng(0).permutation(count)[:_DRAWN]
        self._chains: dict[int, list[int]] = {}
        self._is_unchained = np.ones(count, bool)

    @abstractmethod
    def _copies_among_nearest(self, index: int, among: Array, count: int) -> Array:
        """Those of the `count` nearest in the mask `among` that are near copies."""

    def direct(self, index: int, among: Array) -> list[int]:
        """The sample first, and then its own near copies."""
        found = [index, *(other for other in self._known.get(index, ()) if other != index and among[other])]
        among, count = among.copy(), _FIRST_SUSPECTS
        among[found] = False
        while among.any() and len(copies := self._copies_among_nearest(index, among, count)):
            among[copies] = False
            found += copies.tolist()
            count = min(2 * count, _MOST_SUSPECTS)
        return found

    def chain(self, index: int) -> list[int]:
        """With their near copies too, and so on: a video's last frame may be nothing like its first."""
        if index not in self._chains:
            found = [index]
            for member in found:  # which grows meanwhile
                linked = self.direct(member, self._is_unchained)
                self._is_unchained[linked] = False
                found += linked[1:]
            self._chains |= dict.fromkeys(found, found)
        return self._chains[index]

    def has_groups(self, count: int, chained: bool) -> bool:
        """Whether there are so many chains, or so many samples of which none is a near copy of another."""
        is_left = np.ones(len(self._is_unchained), bool)
        for _ in range(count):
            if not is_left.any():
                return False
            index = int(is_left.argmax())
            is_left[self.chain(index) if chained else self.direct(index, is_left)] = False
        return True

    def _usual_distance(self, index: int, to_drawn: Array) -> float:
        return float(np.quantile(to_drawn[self._drawn != index], _USUAL_QUANTILE))


class NoNearCopies(NearCopies):
    """For samples of which nothing can be told."""

    def _copies_among_nearest(self, index: int, among: Array, count: int) -> Array:
        return np.empty(0, np.intp)


class ArrayCopies(NearCopies):
    """Arrays that differ by a little noise."""

    def __init__(self, sketches: Array) -> None:
        super().__init__(len(sketches))
        # A loud feature, like the energy among cepstra, is turned down so that it does not decide alone.
        spreads = sketches.std(0)
        loudness = np.maximum(spreads, np.median(spreads))
        self._points = (sketches - sketches.mean(0)) / np.where(loudness, loudness, 1)
        self._squares = np.square(self._points).sum(1)

    def _copies_among_nearest(self, index: int, among: Array, count: int) -> Array:
        squares = self._squares - 2 * (self._points @ self._points[index]) + self._squares[index]
        distances = np.sqrt(np.maximum(squares, 0))
        suspects = lowest(distances, among, count)
        limit = _ARRAY_RATIO * self._usual_distance(index, distances[self._drawn])
        return np.asarray(suspects[distances[suspects] < limit])


def sketch_of(row: Array) -> Array:
    """A count sketch, which keeps distances: the values get random signs, and are summed into a few."""
    buckets, signs = _hashes(row.size)
    return np.bincount(buckets, row.ravel() * signs).astype(np.float32)


@cache
def _hashes(size: int) -> tuple[Array, Array]:
    random = np.random.default_rng(0)
    return random.permutation(size) % _SKETCH_VALUES, random.choice([-1.0, 1.0], size)


def lowest(values: Array, among: Array, count: int) -> Array:
    """The places of the `count` lowest values in the mask `among`, in no order."""
    count = min(count, int(np.count_nonzero(among)))
    return np.argpartition(np.where(among, values, math.inf), count - 1)[:count]
