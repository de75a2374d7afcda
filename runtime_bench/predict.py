"""Run a file on photos and arrays: the work behind `edgeproof predict`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import tee
from pathlib import Path

from PIL import Image

from edgeproof.data.arrays import ARRAY_SUFFIXES, Arrays
from edgeproof.data.images import orientation_of, read_image, read_pixels
from edgeproof.data.listing import Photo
from edgeproof.data.npy import arrays_in
from edgeproof.data.npz_writer import writing_npz
from edgeproof.data.photos import Photos
from edgeproof.data.samples import Sample
from edgeproof.runtime_bench.drawing import Drawings
from edgeproof.runtime_bench.model import Model, ModelFile, Outputs, with_decoders
from edgeproof.runtime_bench.prediction import Prediction
from edgeproof.runtime_bench.scoring import require_sound
from edgeproof.runtime_bench.targets import Target
from edgeproof.spec.boxes import CONFIDENT
from edgeproof.spec.decoding import Decoder
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import Size
from edgeproof.support.arrays import Array, without_batch
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import some_of


@dataclass(frozen=True)
class _Source:
    path: Path
    index: int | None  # in a file of arrays
    sample: Sample
    held: Image.Image | None = None  # the picture that an array is

    @property
    def size(self) -> Size:
        return self.held.size if self.held else orientation_of(self.path).size

    @property
    def name(self) -> Path:
        return self.path if self.index is None else Path(f"{self.path.stem}-{self.index}.png")

    def picture(self) -> Image.Image:
        return self.held or read_image(self.path)


def predict(
    target: Target,
    file: ModelFile,
    inputs: Sequence[Path],
    top: int = 5,
    save: Path | None = None,
    min_score: float = CONFIDENT,
    draw: Path | None = None,
) -> Iterator[Prediction]:
    """`inputs` are photos, folders of them, and .npy or .npz files. `save` is written after the last."""
    model = Model.open(file)
    for path in filter(_holds_arrays, inputs):
        model = model.for_arrays(Arrays.open(path))
    [model] = with_decoders([replace(model, photos=_loose_photos(inputs))])
    if save:
        _check_destination(save, model, inputs)
    spec = model.spec
    decoder = Decoder(spec) if spec.has_boxes else None
    drawings = Drawings(draw, spec, model.name, inputs) if draw else None
    for_running, for_naming = tee(source for path in inputs for source in _sources_in(path, spec, drawings))
    results = target.outputs([model], (source.sample for source in for_running))
    with writing_npz(save) if save else nullcontext() as append:
        for (values,), source in zip(results, for_naming, strict=True):
            rows = _by_name(model, values)
            if append:
                append(rows)
            found = Prediction(source.path, source.index, spec, rows, top, model.untrained, target.simulated)
            if decoder:
                found = found.with_boxes(decoder(values).detections, min_score, source.size)
            if drawings:
                found = replace(found, drawing=drawings.add(source.picture(), found, source.name))
            yield found


def _by_name(model: Model, values: Outputs) -> dict[str, Array]:
    rows = {}
    for output, array in zip(model.spec.outputs, values, strict=True):
        if output.kind != "values" or output not in model.spec.judged:
            require_sound(model, output, array)
        rows[output.name] = array.reshape(without_batch(array.shape))
    return rows


def _holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES and not path.is_dir()


def _loose_photos(inputs: Sequence[Path]) -> Photos | None:
    photos = tuple(Photo(path) for path in inputs if path.is_file() and not _holds_arrays(path))
    return Photos(Path(), photos) if photos else None


def _sources_in(path: Path, spec: ModelSpec, drawings: Drawings | None) -> Iterator[_Source]:
    if _holds_arrays(path):
        arrays = Arrays.open(path)
        pictures = arrays.pictures(spec.image) if spec.image and (spec.has_boxes or drawings) else None
        for index, (sample, _) in enumerate(arrays.examples(spec, with_truths=False)):
            yield _Source(path, index, sample, next(pictures) if pictures else None)
        return
    preprocess = Photos(path, ()).input_in(spec).preprocess
    if not path.is_dir():
        yield _Source(path, None, (read_pixels(preprocess, path),))
        return
    photos = Photos.unlabelled(path)
    if drawings:  # which may be inside this folder
        photos = photos.take([index for index, one in enumerate(photos.paths) if not drawings.holds(one)])
    for photo, sample, _ in photos.named_examples(spec, with_truths=False):
        yield _Source(photo, None, sample)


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
