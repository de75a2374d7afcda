"""Run a file on photos and arrays: the work behind `edgeproof predict`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import tee
from pathlib import Path

from edgeproof.data.arrays import ARRAY_SUFFIXES, Arrays
from edgeproof.data.images import read_pixels
from edgeproof.data.listing import Photo
from edgeproof.data.npy import arrays_in
from edgeproof.data.npz_writer import writing_npz
from edgeproof.data.photos import Photos
from edgeproof.data.samples import Sample
from edgeproof.runtime_bench.model import Model, ModelFile, with_decoders
from edgeproof.runtime_bench.prediction import Prediction
from edgeproof.runtime_bench.scoring import require_sound
from edgeproof.runtime_bench.targets import Target
from edgeproof.support.arrays import without_batch
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import some_of


def predict(
    target: Target, file: ModelFile, inputs: Sequence[Path], top: int = 5, save: Path | None = None
) -> Iterator[Prediction]:
    """`inputs` are photos, folders of them, and .npy or .npz files. `save` is written after the last."""
    model = Model.open(file)
    for path in filter(_holds_arrays, inputs):
        model = model.for_arrays(Arrays.open(path))
    [model] = with_decoders([replace(model, photos=_loose_photos(inputs))])
    if save:
        _check_destination(save, model, inputs)
    for_running, for_naming = tee(sample for path in inputs for sample in _samples_in(path, model))
    results = target.outputs([model], (sample for *_, sample in for_running))
    with writing_npz(save) if save else nullcontext() as append:
        for (values,), (path, index, _) in zip(results, for_naming, strict=True):
            rows = {}
            for output, array in zip(model.spec.outputs, values, strict=True):
                if output.kind != "values":
                    require_sound(model, output, array)
                rows[output.name] = array.reshape(without_batch(array.shape))
            if append:
                append(rows)
            yield Prediction(path, index, model.spec, rows, top, model.untrained, target.simulated)


def _holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES and not path.is_dir()


def _loose_photos(inputs: Sequence[Path]) -> Photos | None:
    photos = tuple(Photo(path) for path in inputs if path.is_file() and not _holds_arrays(path))
    return Photos(Path(), photos) if photos else None


def _samples_in(path: Path, model: Model) -> Iterator[tuple[Path, int | None, Sample]]:
    """Each with its file, and its place there if that is a file of arrays."""
    if _holds_arrays(path):
        for index, (sample, _) in enumerate(Arrays.open(path).examples(model.spec, with_truths=False)):
            yield path, index, sample
        return
    preprocess = Photos(path, ()).input_in(model.spec).preprocess
    if not path.is_dir():
        yield path, None, (read_pixels(preprocess, path),)
        return
    for photo, sample, _ in Photos.open(path, split=None).named_examples(model.spec, with_truths=False):
        yield photo, None, sample


def _check_destination(path: Path, model: Model, inputs: Sequence[Path]) -> None:
    if path.suffix.lower() != ".npz" or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise EdgeproofError(f"Cannot write {path}. Name an .npz file in a folder that is writable.")
    if not path.exists():
        return
    # `--save data.npz more.npz` is an easy slip.
    others = arrays_in(path).keys() - {output.name for output in model.spec.outputs}
    if others or path.resolve() in map(Path.resolve, inputs):
        held = some_of(sorted(others)) or "the samples"
        raise EdgeproofError(f"{path} holds {held}, so it is left alone. Name another file.")
