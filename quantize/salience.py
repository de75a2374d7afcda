"""Where in each photo a detector finds something. Nearly all else is background, which no app reads."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self

import numpy as np

from edgeproof.graph.graph import Tensor
from edgeproof.spec.boxes import Detections, sizes
from edgeproof.spec.decoding import Decoder
from edgeproof.spec.metrics import BACKGROUND
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array

_ELSEWHERE = 0.2  # of the weight, which is spread evenly: the background must stay background
_REACH = 0.3  # of a box's size: the standard deviation of its weight around its centre
_UNLIKE_SIDES = 0.1  # the share by which padding may take a map from the photo's proportions


class Salience:
    """Show it the outputs for each sample. A detection weighs by the square of its score, however small."""

    def __init__(self, spec: ModelSpec) -> None:
        assert spec.image
        self._decode, (self._height, self._width, _) = Decoder(spec), spec.image.preprocess.shape
        self._found: list[Detections] = []
        self._maps: dict[tuple[int, int, int], Array] = {}

    def add(self, outputs: Sequence[Array]) -> None:
        self._found.append(self._decode(outputs).detections.at_least(BACKGROUND))

    def take(self, indices: Iterable[int]) -> Self:
        """Of those samples."""
        part = copy(self)
        part._found, part._maps = [self._found[index] for index in indices], {}
        return part

    @property
    def by_sample(self) -> Array:
        return _with_background(np.array([one.scores @ one.scores for one in self._found]))

    def by_pixel(self, x: Tensor, count: int) -> Array | None:
        """A row for each of the first so many samples. None if `x` is no map of the photo."""
        if len(x.shape) != 4 or x.shape[0] != 1:
            return None
        _, rows, columns, _ = x.shape
        if abs(rows * self._width / self._height - columns) > _UNLIKE_SIDES * columns + 1:
            return None
        if (key := (count, rows, columns)) not in self._maps:
            maps = [self._map(one, rows, columns).ravel() for one in self._found[:count]]
            self._maps[key] = _with_background(np.array(maps, np.float32))
        return self._maps[key]

    def _map(self, found: Detections, rows: int, columns: int) -> Array:
        in_cells = found.boxes * np.tile([columns / self._width, rows / self._height], 2)
        centres, reaches = (in_cells[:, :2] + in_cells[:, 2:]) / 2, np.maximum(_REACH * sizes(in_cells), 1)

        def bells(axis: int, count: int) -> Array:
            distances = (np.arange(count) + 0.5 - centres[:, axis, None]) / reaches[:, axis, None]
            return np.asarray(np.exp(-np.square(distances) / 2) / reaches[:, axis, None])

        return np.asarray((bells(1, rows).T * np.square(found.scores)) @ bells(0, columns))


def _with_background(weights: Array) -> Array:
    """Their mean is 1, unless they are all background."""
    return np.asarray((1 - _ELSEWHERE) * weights / (weights.mean() or 1) + _ELSEWHERE)
