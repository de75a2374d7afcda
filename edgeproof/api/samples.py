"""`data=` and `calibration=`: a path as it is, and anything else through a file."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from PIL import Image

from edgeproof.api.call import Call
from edgeproof.api.declarations import as_path
from edgeproof.data.memory import Ends, Reader, Row, picture_column
from edgeproof.data.memory_files import write_frame, write_rows
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import without_batch
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note

# An endless iterable must not fill the disk. ImageNet's validation set, as bytes, is within both.
_MOST_SAMPLES, _MOST_BYTES = 1_000_000, 8 * 10**9
_ENDLESS = -1  # tf.data.INFINITE_CARDINALITY


def ends_of(spec: ModelSpec) -> Ends:
    inputs = {end.name: without_batch(end.shape) for end in spec.inputs}
    return Ends(inputs, [output.name for output in spec.outputs])


def samples_path(
    call: Call, keyword: str, reader: Reader, enough: int | None = None, as_classes: bool = False
) -> Path | None:
    """All of them, or `enough` to choose from."""
    samples = call.get(keyword)
    if samples is None or isinstance(samples, str | os.PathLike):
        return None if samples is None else as_path(samples)
    if not enough and hasattr(samples, "cardinality") and samples.cardinality() == _ENDLESS:
        raise EdgeproofError(f"{reader.title} repeats for ever. Give it without its repeat().")
    if (pictures := picture_column(samples, reader.title)) is not None and len(samples.columns) > 1:
        return write_frame(samples, pictures, call.folder_for(keyword))
    rows = reader.rows(samples, enough, call.get("seed", 0))
    rows = _first(rows, enough, reader.title) if enough else all_of(rows, reader.title)
    return write_rows(rows, call.folder_for(keyword), as_classes)


def all_of(rows: Iterator[Row], title: str) -> Iterator[Row]:
    size = 0
    for count, row in enumerate(rows, 1):
        size += sum(map(_size, row.values()))
        if count > _MOST_SAMPLES or size > _MOST_BYTES:
            raise EdgeproofError(f"{title} goes on after {count:,} samples. Give fewer, or a path.")
        yield row


def _first(rows: Iterator[Row], count: int, title: str) -> Iterator[Row]:
    """Twice as many leaves room for the last of the batches that were spread over the whole."""
    yield from islice(rows, 2 * count)
    if next(rows, None):
        note(f"Choosing from the first {2 * count:,} samples of {title}. If they are sorted, shuffle them.")


def _size(value: object) -> int:
    return 3 * value.width * value.height if isinstance(value, Image.Image) else getattr(value, "nbytes", 0)
