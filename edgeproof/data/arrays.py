"""A user's arrays: a .npy of samples, or an .npz of `x` and `y` or of an array for each input and output."""

import hashlib
import math
import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from edgeproof.data.dataset import Dataset
from edgeproof.data.near_copies import ArrayCopies, NearCopies, NoNearCopies, sketch_of
from edgeproof.data.npy import StoredArray, arrays_in
from edgeproof.data.samples import Sample, Samples, Truth
from edgeproof.data.thumbnails import PictureCopies, thumbnail_of
from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.model import ArrayInput, ImageInput, ModelSpec, Output
from edgeproof.spec.predictions import by_position, in_own_order
from edgeproof.spec.tasks import UNLABELLED, VOID
from edgeproof.support.arrays import Array, Pixels, Shape, is_channels_first, squeezed, without_batch
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.lazy import Lazy
from edgeproof.support.progress import note
from edgeproof.support.text import printable, some_of

ARRAY_SUFFIXES = (".npy", ".npz")
_LEAST_PICTURE_SIDE = 24  # smaller ones have too little detail to be aligned
_FEWEST_VALUES = 16  # with fewer, different samples lie as near to each other as noisy copies do

Reader = Callable[[Array], Array]  # from one stored row to what the model or the task takes


@dataclass(frozen=True)
class Arrays(Dataset):
    kind = "arrays"

    arrays: Mapping[str, StoredArray]
    rows: Sequence[int]  # ascending, since the file is read from front to back

    @classmethod
    def open(cls, path: Path) -> Self:
        arrays = arrays_in(path)
        if not (count := max((array.shape[0] for array in arrays.values() if array.shape), default=0)):
            raise EdgeproofError(f"{path} holds no samples. Stack them along the first axis of one array.")
        if len(arrays) == 1:
            arrays = {**arrays, "x": next(iter(arrays.values()))}
        return cls(path, arrays, range(count))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Sequence[int]) -> Self:
        return replace(self, rows=sorted(self.rows[index] for index in indices))

    def strata(self) -> Sequence[Hashable]:
        y = self.arrays.get("y")
        if not y or y.dtype.kind not in "iub" or math.prod(y.shape[1:]) != 1:
            return [None] * len(self)
        return [value.item() for (value,) in self._read([y])]

    def without(self, other: Dataset) -> Self:
        if not (isinstance(other, Arrays) and (names := self._shared_inputs(other))):
            return self
        taken = set(other._fingerprints(names))
        return self.take([index for index, own in enumerate(self._fingerprints(names)) if own not in taken])

    def near_copies(self, other: Dataset | None = None) -> NearCopies:
        """By the first input that is large enough to tell."""
        sets = [self, other] if other else [self]
        alike = [one for one in sets if isinstance(one, Arrays)]
        for name in self._shared_inputs(alike[-1]) if len(alike) == len(sets) else ():
            shapes = {one.arrays[name].shape[1:] for one in alike}
            rows = (row for one in alike for (row,) in one._read([one.arrays[name]]))
            if all(_is_picture(shape) and min(sorted(shape)[-2:]) >= _LEAST_PICTURE_SIDE for shape in shapes):
                return PictureCopies(np.array([_thumbnail(row) for row in rows]))
            if len(sizes := set(map(math.prod, shapes))) == 1 and sizes.pop() >= _FEWEST_VALUES:
                return ArrayCopies(np.array([sketch_of(row) for row in rows]))
        return NoNearCopies(sum(map(len, sets)))

    def sha256(self) -> str:
        return hashlib.sha256(sha256_of(self.root).encode() + np.asarray(self.rows).tobytes()).hexdigest()

    def decoded(self, spec: ModelSpec, path: Path, with_truths: bool = False) -> Samples:
        """In a fixed random order, since files are often sorted by class."""
        samples = super().decoded(spec, path, with_truths)
        order = random.Random(0).sample(range(len(samples)), len(samples))
        truths = samples.truths and Lazy(samples.truths.__getitem__, order)
        return Samples(Lazy(samples.inputs.__getitem__, order), samples.origin, truths)

    def examples(self, spec: ModelSpec, with_truths: bool = True) -> Iterator[tuple[Sample, Truth]]:
        columns: dict[int, tuple[StoredArray, Reader]] = {}
        for index, end in enumerate(spec.inputs):
            array = self.for_input(end.name, [other.name for other in spec.inputs])
            reader = _pixel_reader(array, end) if isinstance(end, ImageInput) else _array_reader(array, end)
            columns[index] = array, reader
        for index, output in enumerate(spec.judged if with_truths else (), len(spec.inputs)):
            truth = None if output.kind == "boxes" else self.for_output(output.name, spec.judged[0].name)
            if truth and (truth_reader := _truth_reader(truth, output)):
                columns[index] = truth, truth_reader
        arrays, readers = zip(*columns.values(), strict=True)
        for row in self._read(arrays):
            found = {index: read(value) for index, read, value in zip(columns, readers, row, strict=True)}
            sample = tuple(found[index] for index in range(len(spec.inputs)))
            yield sample, tuple(found.get(len(sample) + index) for index in range(len(spec.judged)))

    def pictures(self, end: ImageInput) -> Iterator[Image.Image]:
        """At their own size, for a model that takes nothing else."""
        array = self.for_input(end.name, [end.name])
        return (picture_of(row, str(array), printable(end.name)) for (row,) in self._read([array]))

    def for_input(self, name: str, all_names: Sequence[str]) -> StoredArray:
        if array := self.arrays.get(name) or (self.arrays.get("x") if len(all_names) == 1 else None):
            return array
        keys = ", ".join(f"{printable(other)}=..." for other in all_names) if all_names[1:] else "x=..."
        held = f"only {some_of(list(self.arrays))}" if len(set(self.arrays.values())) > 1 else "one array"
        raise EdgeproofError(
            f"{self.root} has nothing for the input {printable(name)}: it holds {held}. "
            f"Give an array for each input, as in numpy.savez(FILE, {keys})."
        )

    def for_output(self, name: str, first_name: str) -> StoredArray | None:
        return self.arrays.get(name) or (self.arrays.get("y") if name == first_name else None)

    def _shared_inputs(self, other: "Arrays") -> list[str]:
        if not (self and other):
            return []
        names = [name for name in self.arrays if name in other.arrays and name != "y"]
        return [name for name in names if self._is_samples(self.arrays[name])]

    def _is_samples(self, array: StoredArray) -> bool:
        return array.dtype.kind in "fiub" and bool(array.shape) and array.shape[0] > self.rows[-1]

    def _fingerprints(self, names: Sequence[str]) -> Iterator[bytes]:
        for row in self._read([self.arrays[name] for name in names]):
            yield hashlib.sha256(b"".join(value.astype(np.float32).tobytes() for value in row)).digest()

    def _read(self, arrays: Sequence[StoredArray]) -> Iterator[tuple[Array, ...]]:
        """The chosen rows. The others are checked too, so that a fault does not come and go with the seed."""
        for array in arrays:
            if array.shape[:1] != arrays[0].shape[:1] or not array.shape or array.shape[0] <= self.rows[-1]:
                lengths = (f"{name} has {one.shape[0]}" for name, one in self.arrays.items() if one.shape)
                raise EdgeproofError(
                    f"The arrays in {self.root} differ in length: {some_of(list(lengths))}. "
                    "Give each one a row for every sample."
                )
        wanted = iter(self.rows)
        upcoming = next(wanted, None)
        for index, row in enumerate(zip(*(array.rows() for array in arrays), strict=True)):
            for array, value in zip(arrays, row, strict=True):
                if array.dtype.kind == "f" and not np.abs(value).max(initial=0) <= np.finfo(np.float32).max:
                    raise EdgeproofError(
                        f"{array} has NaN or infinity in sample {index}. Fix that sample, or leave it out."
                    )
            if index == upcoming:
                upcoming = next(wanted, None)
                yield row


def _require_numbers(array: StoredArray, end: str) -> None:
    if array.dtype.kind not in "fiub":
        held = "pickled objects, which are never loaded" if array.dtype.hasobject else f"{array.dtype.name}"
        raise EdgeproofError(
            f"{array} holds {held}, and {end} needs real numbers. Save one float32 array of equal samples."
        )


def _wrong_shape(array: StoredArray, end: str, shape: Shape) -> EdgeproofError:
    sides = ", ".join(map(str, without_batch(shape)))
    return EdgeproofError(
        f"{array} has the shape {array.shape}, and {end} needs (N, {sides}), for N samples. Reshape it."
    )


def _array_reader(array: StoredArray, end: ArrayInput) -> Reader:
    title = f"the input {printable(end.name)}"
    _require_numbers(array, title)
    if squeezed(array.shape[1:]) != squeezed(end.shape):
        raise _wrong_shape(array, title, end.shape)
    return lambda row: row.astype(np.float32).reshape(end.shape)


def _pixel_reader(array: StoredArray, end: ImageInput) -> Reader:
    """Pictures of any one size."""
    title = f"the image input {printable(end.name)}"
    _require_numbers(array, title)
    if not _is_picture(array.shape[1:]):
        raise _wrong_shape(array, title, end.shape)
    fix = " For an input of arrays as they are, leave --pixels out."
    return lambda row: end.preprocess.apply(picture_of(row, str(array), title, fix))


def _is_picture(shape: Shape) -> bool:
    return len(shape) == 2 or is_channels_first(shape) or (len(shape) == 3 and shape[2] in (1, 3))


def _thumbnail(row: Array) -> Pixels:
    """Of a picture in any units."""
    planes = row if is_channels_first(row.shape) else np.moveaxis(np.atleast_3d(row), 2, 0)
    grey = planes.mean(0, np.float64)
    pixels = (grey - grey.min()) * (255 / (np.ptp(grey) or 1))
    return thumbnail_of(Image.fromarray(np.rint(pixels).astype(np.uint8)))


def picture_of(row: Array, source: str, taker: str, fix: str = "") -> Image.Image:
    """Its channels are last or first."""
    if not (row.size and _is_picture(row.shape)):
        raise EdgeproofError(f"{source} has a sample of the shape {row.shape}, and {taker} takes images.")
    is_normalized = row.dtype.kind == "f" and 0 < row.max() <= 1 and np.any(row % 1)
    if is_normalized or not 0 <= row.min() <= row.max() <= 255:
        raise EdgeproofError(
            f"{source} has a sample from {row.min():.3g} to {row.max():.3g}, and {taker} takes pixels. "
            f"Give them as 0 to 255.{fix}"
        )
    pixels = np.rint(np.moveaxis(row, 0, 2) if is_channels_first(row.shape) else row).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _truth_reader(array: StoredArray, output: Output) -> Reader | None:
    """A truth has the output's own shape, or the index of a class for each position."""
    title, size = f"the ground truth of {output.title}", math.prod(array.shape[1:])
    _require_numbers(array, title)
    has_own_shape = squeezed(array.shape[1:]) == squeezed(output.shape)
    if has_own_shape and output.kind != "classes":
        return lambda row: row.astype(np.float32).ravel()
    if has_own_shape and output.width > 1:
        return lambda row: by_position(output, row).argmax(1)
    if output.ids and size == output.size * output.ids and output.ids in (array.shape[1], array.shape[-1]):
        axis = -1 if array.shape[-1] == output.ids else 0  # of one-hot rows
        return lambda row: row.argmax(axis).ravel()
    if size != output.size // output.width:
        raise _wrong_shape(array, title, output.shape)
    if output.kind == "values":
        note(f"The classes in {array} do not fit {output.title}, so it is not scored.")
        return None

    def read(row: Array) -> Array:
        classes = row.astype(np.int64).ravel()
        if not output.is_vector and output.classes <= VOID:
            classes[classes == VOID] = UNLABELLED
        lowest = 0 if output.is_vector else UNLABELLED
        if np.any(row % 1) or classes.min() < lowest or classes.max() >= output.classes:
            raise EdgeproofError(
                f"{array} has the class {row.max() if row.min() >= 0 else row.min():g}, and "
                f"{output.title} has {output.classes}. Number them from 0 to {output.classes - 1}."
            )
        if output.kind == "scores" and not output.is_vector:
            return in_own_order(output, classes[:, None] == np.arange(output.width))
        return classes

    return read
