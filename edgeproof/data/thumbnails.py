"""Near copies of a picture, told from grey thumbnails.

The outlines of all pictures give a few suspects. Each is then aligned with the picture, and is a near copy if
its detail matches. Different photos often share an outline, and seldom their detail.
"""

import math
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import scipy  # which imports ndimage on first use, and so not in a command that splits nothing
from PIL import Image

from edgeproof.data.images import UnreadableImageError, read_image
from edgeproof.data.near_copies import NearCopies, lowest
from edgeproof.support.arrays import Array, Pixels

SIDE = 32
_OUTLINE_SIDE, _DETAIL_SIDE = 8, 24
_WINDOW = 0.75  # of each side is compared: a crop takes the border, and a turn blackens the corners
_SHORTLIST = 1024  # outlines that are tried in every pose, and not only flipped
_ZOOMS, _TURNS, _SHIFTS = (0.87, 1, 1.15), (-0.17, 0, 0.17), (-0.16, 0, 0.16)  # in radians, and in half sides
_ALIGNING_STEPS = 5
_FLAT = 1.0  # grey levels of deviation, under which a picture shows nothing to go by

# Distances are between vectors of length 1, so unrelated pictures are 1.41 apart.
_SUSPECT = 0.8  # between outlines
_COPY = 0.6  # between aligned details: a correlation of 0.82
_RATIO = 0.5  # of the usual distance in the set
# A simple shape on a plain ground, like a digit, aligns well with many. So its copy must also be much nearer
# than its look-alikes among the drawn pictures.
_PLAIN_SHARE, _LOOK_ALIKES, _PLAIN_RATIO = 0.5, 3, 0.25
_ONLY_NOISE = 0.15  # of the picture's deviation: if no pixel differs by more, it is a copy in any set


def thumbnail_of(image: Image.Image) -> Pixels:
    return np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3))


def read_thumbnail(path: Path) -> Pixels:
    """Blank if the file is damaged, which is told when it is read for a model."""
    try:
        return thumbnail_of(read_image(path, least_side=2 * SIDE))
    except UnreadableImageError:
        return np.zeros((SIDE, SIDE), np.uint8)


class PictureCopies(NearCopies):
    def __init__(self, thumbnails: Pixels, known: Iterable[list[int]] = ()) -> None:
        super().__init__(len(thumbnails), known)
        self._thumbnails = thumbnails
        blocks = np.array_split(thumbnails, len(thumbnails) // 1000 + 1)  # as floats, all would be large
        self._outlines = np.concatenate([_outlines(block) for block in blocks])
        self._drawn_details = _windows(_details(thumbnails[self._drawn]))

    def _copies_among_nearest(self, index: int, among: Array, count: int) -> Array:
        thumbnail = self._thumbnails[index]
        if thumbnail.std() < _FLAT:
            return np.empty(0, np.intp)
        suspects, poses = self._nearest(index, among, count, within=_SUSPECT)
        if not len(suspects):
            return suspects
        distances = self._distances(index, suspects, poses)
        is_copy = _differ_by_noise(thumbnail, self._thumbnails[suspects])
        if distances.min() < _COPY:
            is_copy |= distances < self._limit(index)
        return np.asarray(suspects[is_copy])

    def _nearest(self, index: int, among: Array, count: int, within: float = math.inf) -> tuple[Array, Array]:
        """The pictures of the most similar outlines, and the pose in which each shows this one."""
        likeness = (_flipped(self._outlines[[index]]) @ self._outlines.T).max(0)
        shortlist = lowest(-likeness, among, _SHORTLIST)
        by_pose = self._outlines[shortlist] @ _posed_outlines(self._thumbnails[index]).T
        distances = np.sqrt(np.maximum(2 - 2 * by_pose.max(1), 0))
        best = lowest(distances, distances < within, count)
        return shortlist[best], _poses()[by_pose[best].argmax(1)]

    def _distances(self, index: int, others: Array, poses: Array) -> Array:
        return _aligned_distances(
            _details(self._thumbnails[[index]]), _details(self._thumbnails[others]), poses
        )

    def _limit(self, index: int) -> float:
        to_drawn = self._drawn_details - _windows(_details(self._thumbnails[[index]]))
        limit = min(_COPY, _RATIO * self._usual_distance(index, np.linalg.norm(to_drawn, axis=1)))
        if not _is_plain(self._thumbnails[index]):
            return limit
        is_drawn = np.zeros(len(self._thumbnails), bool)
        is_drawn[self._drawn] = True
        to_alike = self._distances(index, *self._nearest(index, is_drawn, _LOOK_ALIKES))
        return min(limit, _PLAIN_RATIO * float(np.median(to_alike)))


def _is_plain(thumbnail: Pixels) -> bool:
    """Whether most of it is a background of one grey, give or take a JPEG's ringing."""
    counts = np.convolve(np.bincount(thumbnail.ravel()), np.ones(5))
    return bool(counts.max() > _PLAIN_SHARE * thumbnail.size)


def _differ_by_noise(thumbnail: Pixels, others: Pixels) -> Array:
    differences = _unit(others.reshape(len(others), -1)) - _unit(thumbnail.reshape(1, -1))
    return np.asarray(np.abs(differences).max(1) * SIDE < _ONLY_NOISE)


def _unit(rows: Array) -> Array:
    """Without brightness and contrast."""
    centred = rows - rows.mean(1, np.float32, keepdims=True)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6))


def _band(thumbnails: Array, finest: float, coarsest: float) -> Array:
    """A difference of Gaussians, of so many pixels."""
    fine, coarse = _blur(finest), _blur(coarsest)
    return np.asarray(fine @ thumbnails @ fine.T - coarse @ thumbnails @ coarse.T)


@cache
def _blur(sigma: float) -> Array:
    return np.asarray(scipy.ndimage.gaussian_filter1d(np.eye(SIDE, dtype=np.float32), sigma, axis=0))


def _details(thumbnails: Pixels) -> Array:
    """At one strength all over, so that no single edge decides, like that of a black border."""
    band, around = _band(thumbnails, 0.7, 2.0), _blur(2.0)
    return np.asarray(band / np.sqrt(around @ np.square(band) @ around.T + 2 * _FLAT))


def _outlines(thumbnails: Pixels) -> Array:
    return _windows(_band(thumbnails, 1.5, 5.0), side=_OUTLINE_SIDE)


def _posed_outlines(thumbnail: Pixels) -> Array:
    return _flipped(_windows(_band(thumbnail[None], 1.5, 5.0), _moves(), _OUTLINE_SIDE))


def _flipped(outlines: Array) -> Array:
    """All of them in the first of `_flips`, then in the second, and so on."""
    return np.asarray(outlines[:, _flip_orders()].swapaxes(0, 1).reshape(-1, outlines.shape[1]))


@cache
def _flip_orders() -> Array:
    places = (_flips() @ _grid(_OUTLINE_SIDE))[:, :2] / _WINDOW
    rows, columns = np.rint((places + 1) * (_OUTLINE_SIDE - 1) / 2).astype(np.intp).swapaxes(0, 1)
    return np.asarray(rows * _OUTLINE_SIDE + columns)


# A warp is an affine 3x3 matrix over (row, column, 1), where a picture spans -1 to 1.


@cache
def _flips() -> Array:
    """The eight ways to mirror a picture and turn it by quarters."""
    axes = np.eye(3), np.eye(3)[[1, 0, 2]]
    return np.array([one * [down, across, 1] for one, down, across in product(axes, (1, -1), (1, -1))])


@cache
def _moves() -> Array:
    def move(zoom: float, turn: float, down: float, across: float) -> list[list[float]]:
        cos, sin = zoom * np.cos(turn), zoom * np.sin(turn)
        return [[cos, -sin, down], [sin, cos, across], [0, 0, 1]]

    return np.array([move(*one) for one in product(_ZOOMS, _TURNS, _SHIFTS, _SHIFTS)])


@cache
def _poses() -> Array:
    """For each of `_posed_outlines`, the warp that brings a picture of that outline back."""
    return np.linalg.inv(_moves()[None] @ _flips()[:, None]).reshape(-1, 3, 3)


@cache
def _grid(side: int) -> Array:
    rows, columns = np.meshgrid(*[np.linspace(-_WINDOW, _WINDOW, side)] * 2, indexing="ij")
    return np.stack([rows.ravel(), columns.ravel(), np.ones(side * side)])


def _sampled(pictures: Array, warps: Array | None, side: int) -> Array:
    """The middle of each picture, through its warp. One picture may serve many warps."""
    points = _grid(side)[None] if warps is None else warps @ _grid(side)
    rows, columns = np.clip((points[:, :2] + 1) * SIDE / 2 - 0.5, 0, SIDE - 1).swapaxes(0, 1)
    stacked_rows = rows + SIDE * np.arange(len(pictures))[:, None]
    places = np.broadcast_arrays(stacked_rows, columns)
    return np.asarray(scipy.ndimage.map_coordinates(pictures.reshape(-1, SIDE), places, order=1))


def _windows(pictures: Array, warps: Array | None = None, side: int = _DETAIL_SIDE) -> Array:
    return _unit(_sampled(pictures, warps, side))


def _aligned_distances(detail: Array, others: Array, warps: Array) -> Array:
    """Refines the warp of each of the `others` by inverse compositional Lucas-Kanade."""
    [target] = _windows(detail)
    slopes = np.gradient(target.reshape(_DETAIL_SIDE, -1), 2 * _WINDOW / (_DETAIL_SIDE - 1))
    jacobian = (np.reshape(slopes, (2, 1, -1)) * _grid(_DETAIL_SIDE)).reshape(6, -1)
    solver = np.linalg.pinv(jacobian @ jacobian.T, hermitian=True) @ jacobian
    for _ in range(_ALIGNING_STEPS):
        steps = np.zeros_like(warps)
        steps[:, :2] = ((_windows(others, warps) - target) @ solver.T).reshape(-1, 2, 3)
        warps = warps @ (np.eye(3) - steps)
    return np.asarray(np.linalg.norm(_windows(others, warps) - target, axis=1))
