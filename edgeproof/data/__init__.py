"""The samples that a model is run on: photos and arrays, with their truths."""

from pathlib import Path

from edgeproof.data.arrays import ARRAY_SUFFIXES, Arrays
from edgeproof.data.dataset import Dataset
from edgeproof.data.listing import SplitName
from edgeproof.data.photos import Photos

__all__ = ["Dataset", "open_dataset"]


def open_dataset(path: Path, split: SplitName | None = "val") -> Dataset:
    """What `--data PATH` and `--calibration PATH` mean. No sample is read yet.

    `split` chooses among those of a detection data set, and None takes them all.
    """
    return Arrays.open(path) if path.suffix.lower() in ARRAY_SUFFIXES else Photos.open(path, split)
