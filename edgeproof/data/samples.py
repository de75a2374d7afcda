"""A sample is one array for each of a model's inputs. Its truth has one for each output that is known."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from edgeproof.spec.manifest import Origin
from edgeproof.support.arrays import Array
from edgeproof.support.lazy import Lazy

# An image is uint8 and an array float32. Each has its input's size, with or without the batch axis.
Sample: TypeAlias = tuple[Array, ...]
Truth: TypeAlias = tuple[Array | None, ...]  # in the forms that spec/tasks.py names

_START_BYTES = 8


@dataclass(frozen=True)
class Samples:
    """They can be read any number of times, and passed between processes."""

    inputs: Sequence[Sample]
    origin: Origin
    truths: Sequence[Truth] | None = None

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True)
class _Spool:
    """Each row is a line of JSON with its arrays' types and shapes, and then their bytes."""

    path: Path

    @property
    def starts(self) -> Path:
        """A file of where each row starts."""
        return self.path.with_name(f"{self.path.name}.starts")

    def write(self, rows: Iterable[Sequence[Array | None]]) -> int:
        with self.path.open("wb") as file, self.starts.open("wb") as starts:
            for row in rows:
                starts.write(file.tell().to_bytes(_START_BYTES))
                layout = [None if array is None else (array.dtype.str, array.shape) for array in row]
                file.write(f"{json.dumps(layout)}\n".encode())
                file.writelines(array.tobytes() for array in row if array is not None)
            return starts.tell() // _START_BYTES

    def read(self, index: int) -> Truth:
        with self.path.open("rb") as file, self.starts.open("rb") as starts:
            starts.seek(index * _START_BYTES)
            file.seek(int.from_bytes(starts.read(_START_BYTES)))
            return tuple(entry and _read_array(file, *entry) for entry in json.loads(file.readline()))


def _read_array(file: BinaryIO, dtype: str, shape: list[int]) -> Array:
    return np.fromfile(file, dtype, math.prod(shape)).reshape(shape)


def spooled(rows: Iterable[Sequence[Array | None]], path: Path) -> Sequence[Any]:
    """Tuples of arrays of any shapes and types, kept in a file so that memory does not grow with them."""
    spool = _Spool(path)
    return Lazy(spool.read, range(spool.write(rows)))
