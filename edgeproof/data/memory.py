"""Samples in a caller's memory, in the forms that Keras's `fit` and TensorFlow's converter take."""

import math
import os
import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from edgeproof.support.arrays import Array, Shape, squeezed
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable, some_of

Picture: TypeAlias = Image.Image | str | os.PathLike[str]
Row: TypeAlias = dict[
    str, Any
]  # one sample: an array or a picture under x, y, or an input's or output's name

_MOST_CHANNELS = 4  # of a picture
_ROWS_TO_LOOK_AT = 50
_FORMS = "Give a path, arrays, a dict of them by input name, PIL images, (x, y), or an iterable of these."


class Ends(NamedTuple):
    """A model's inputs, without their batch axis, and its outputs."""

    inputs: Mapping[str, Shape]
    outputs: Sequence[str] = ()


@dataclass(frozen=True)
class Reader:
    """Only the model tells a batch from a sample, and two inputs from an input and its truth."""

    title: str  # of the argument
    find_ends: Callable[[], Ends]
    is_slow: bool = False  # to ask, so whole arrays are taken by Keras's rule: (x, y), with samples first

    @cached_property
    def _ends(self) -> Ends:
        return self.find_ends()

    def rows(self, samples: Any, about: int | None = None, seed: int = 0) -> Iterator[Row]:
        """One at a time. Of many more than `about`, a seeded draw of batches, if their number shows."""
        samples = self._in_usual_form(samples() if callable(samples) else samples)
        is_whole = self._is_whole(samples)
        if not (is_whole or isinstance(samples, Iterable) or hasattr(samples, "__getitem__")):
            raise EdgeproofError(f"{self.title} is a {type(samples).__name__}. {_FORMS}")
        length = 1 if is_whole else _length(samples)
        # Some of Keras's loaders have a length, and yet start again at their end.
        items = islice([samples] if is_whole else samples, length)
        if (item := next(items, None)) is None:
            raise EdgeproofError(
                f"{self.title} is empty. If it is a generator, it may have been read before."
            )
        trusts_form = is_whole and self.is_slow
        first = self._columns(item, trusts_form)
        are_batches = self._is_batch(first, trusts_form)
        size = len(next(iter(first.values()))) if are_batches else 1
        stride = min(math.ceil(length * size / about), length) if length and size and about else 1
        drawn = _one_in(stride, chain([item], items), seed)
        for columns in (first if one is item else self._columns(one, trusts_form) for one in drawn):
            yield from self._unbatched(columns) if are_batches else [columns]

    def _in_usual_form(self, samples: Any) -> Any:
        if (column := picture_column(samples, self.title)) is not None:
            return list(samples[column])
        if isinstance(samples, np.ndarray) and samples.dtype.kind in "OU" and samples.shape[1:] == (2,):
            return list(map(tuple, samples))  # a path and a label in each row
        is_pair = isinstance(samples, list) and len(samples) == 2 and _are_x_and_y(*samples)
        return tuple(samples) if is_pair and not self._are_inputs(samples) else samples

    def _is_whole(self, samples: Any) -> bool:
        """Whether it is one sample or batch, and not an iterable of them."""
        if isinstance(samples, tuple) and len(samples) in (2, 3):
            is_pair = isinstance(samples[0], tuple) and not self._are_inputs(samples[0])
            return not (is_picture(samples[0]) or is_pair)
        if isinstance(samples, list | tuple):
            return bool(samples) and (isinstance(samples[0], Number) or self._are_inputs(samples))
        return isinstance(samples, Mapping) or is_picture(samples) or _is_array(samples)

    def _are_inputs(self, parts: Any) -> bool:
        are_arrays = isinstance(parts, list | tuple) and all(map(_is_array, parts))
        return are_arrays and 1 < len(parts) == len(self._ends.inputs)

    def _columns(self, item: Any, trusts_form: bool) -> Row:
        x, y = item, None
        has_parts = isinstance(item, list | tuple) and 0 < len(item) <= 3 and not isinstance(item[0], Number)
        is_nested_list = has_parts and isinstance(item, list) and _holds_numbers(item)
        is_pair = trusts_form and isinstance(item, tuple)
        if has_parts and not is_nested_list and (is_pair or not self._are_inputs(item)):
            x, y = [*item, None][:2]  # a third part is Keras's sample weights
        if self._are_inputs(x):
            x = dict(zip(self._ends.inputs, x, strict=True))
        if isinstance(y, list | tuple) and all(map(_is_array, y)) and len(y) == len(self._ends.outputs):
            y = dict(zip(self._ends.outputs, y, strict=True))
        columns = {**(x if isinstance(x, Mapping) else {"x": x})}
        columns |= y if isinstance(y, Mapping) else {} if y is None else {"y": y}
        if not columns:
            raise EdgeproofError(f"{self.title} is empty. {_FORMS}")
        return {str(name): self._converted(str(name), value) for name, value in columns.items()}

    def _converted(self, name: str, value: Any) -> Any:
        if isinstance(value, list | tuple) and value and all(map(is_picture, value)):
            return list(value)
        if is_picture(value):
            return value
        try:
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)  # PyTorch's
        except ValueError:
            array = np.array(None)
        if array.dtype.kind in "OU" and array.size and all(map(is_picture, array.flat)):
            return array.tolist()
        if array.dtype.kind not in "fiub":
            raise EdgeproofError(
                f"{printable(name)} in {self.title} is no array. Give numbers, in samples of one shape."
            )
        return array

    def _is_batch(self, columns: Row, trusts_form: bool) -> bool:
        name, first = next(iter(columns.items()))
        if not isinstance(first, np.ndarray) or not first.ndim:
            return isinstance(first, list)  # of pictures
        if trusts_form:
            return True
        inputs = self._ends.inputs
        name = next((one for one in (*inputs, "x") if isinstance(columns.get(one), np.ndarray)), name)
        return _has_batch_axis(columns[name], inputs.get(name, next(iter(inputs.values()))))

    def _unbatched(self, columns: Row) -> Iterator[Row]:
        # A batch of one may have a bare truth.
        batches = {name: value if _has_rows(value) else [value] for name, value in columns.items()}
        if len(set(map(len, batches.values()))) > 1:
            lengths = some_of([f"{name} has {len(value)}" for name, value in batches.items()])
            raise EdgeproofError(
                f"The arrays in {self.title} differ in length: {lengths}. Give each a row for every sample."
            )
        return (dict(zip(batches, row, strict=True)) for row in zip(*batches.values(), strict=True))


def is_picture(value: object) -> bool:
    return isinstance(value, Image.Image | str | os.PathLike)


def picture_column(table: Any, title: str) -> Hashable | None:
    """If it is a DataFrame with text in it, the header of its photos."""
    if not (hasattr(table, "columns") and hasattr(table, "iloc")):
        return None
    starts = {header: list(table[header].head(_ROWS_TO_LOOK_AT).dropna()) for header in table.columns}
    texts = [header for header, cells in starts.items() if any(map(is_picture, cells))]
    header: Hashable | None = next((one for one in texts if any(map(_is_photo, starts[one]))), None)
    if texts and header is None:
        raise EdgeproofError(
            f"No column of {title} names a photo that exists. Give paths that count from {Path.cwd()}, "
            "or only columns of numbers."
        )
    return header


def _is_photo(value: Any) -> bool:
    """And not just any text."""
    if isinstance(value, str | os.PathLike):
        return os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113 (Path raises on some texts)
    return isinstance(value, Image.Image)


def _one_in(stride: int, items: Iterator[Any], seed: int) -> Iterator[Any]:
    """One at random of each `stride` in turn, so that neither a sorted order nor a cycle hides a class."""
    draw, chosen = random.Random(seed), 0
    for index, item in enumerate(items):
        if index % stride == 0:
            chosen = index + draw.randrange(stride)
        if index == chosen:
            yield item


def _are_x_and_y(x: Any, y: Any) -> bool:
    """Whether they are samples and their truths. Two batches, or two samples, are of one form."""
    if isinstance(y, tuple) or (isinstance(y, list) and len(y) <= 3 and any(map(_is_array, y[:1]))):
        return False  # a second pair
    forms = _form_of_rows(x), _form_of_rows(y)
    return None not in forms and forms[0] != forms[1]


def _form_of_rows(batch: Any) -> Hashable | None:
    if isinstance(batch, Mapping):
        return frozenset(batch)
    if not ((isinstance(batch, list) or _is_array(batch)) and _length(batch)):
        return None
    first = batch.iloc[0] if hasattr(batch, "iloc") else batch[0]
    if is_picture(first):
        return "photos" if _is_photo(first) else "texts"
    return tuple(np.shape(first))


def _is_array(value: object) -> bool:
    """Of NumPy, TensorFlow, PyTorch, JAX or pandas."""
    return hasattr(value, "__array__")


def _has_rows(value: object) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _holds_numbers(value: object) -> bool:
    return isinstance(value, Number) or (isinstance(value, list) and all(map(_holds_numbers, value)))


def _has_batch_axis(array: Array, sample: Shape) -> bool:
    """Sides of 1 may be left out, and a picture may be of any size."""
    if array.shape != sample and squeezed(array.shape[1:]) == squeezed(sample):
        return True
    if array.ndim == len(sample) == 3 and sample[-1] in (1, 3):  # grey pictures, unless a side is of channels
        return bool(array.shape[-1] > _MOST_CHANNELS and len(array) != sample[-1])
    return array.ndim > len(sample) and squeezed(array.shape) != squeezed(sample)


def _length(items: Any) -> int | None:
    try:
        return len(items)
    except TypeError:  # a generator, or a tf.data.Dataset that does not know
        return None
