"""A file that is ready to run, whoever built it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.arrays import Arrays
from edgeproof.data.image_inputs import require_pixels, spans_in
from edgeproof.data.samples import Sample
from edgeproof.runtime_bench import foreign
from edgeproof.runtime_bench.detection import LayoutProbe, MisfitError
from edgeproof.runtime_bench.foreign import Hints
from edgeproof.runtime_bench.signature import TensorSpec, signature_of
from edgeproof.spec.artifact import Artifact
from edgeproof.spec.labels import Labels
from edgeproof.spec.layouts import NO_DECODING, by_shapes, named
from edgeproof.spec.model import ImageInput, ModelSpec, Output
from edgeproof.spec.preprocess import PIXEL_RANGES, Normalization
from edgeproof.spec.yolo_metadata import YoloMetadata
from edgeproof.support.arrays import Array, Pixels, Shape, is_channels_first
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import printable

__all__ = ["NO_HINTS", "Hints", "Model", "ModelFile", "Outputs", "with_decoders"]

Outputs: TypeAlias = tuple[Array, ...]  # of one file on one sample: float32, in the file's order and shapes

NO_HINTS = Hints()


@dataclass(frozen=True, eq=False)
class Model:
    artifact: Artifact
    inputs: tuple[TensorSpec, ...]  # with no side left open
    outputs: tuple[TensorSpec, ...]  # as the file declares them
    hints: Hints = NO_HINTS
    photos: Dataset | None = None  # on which its outputs show their layout, if it is a detector

    @classmethod
    def open(cls, source: "ModelFile", hints: Hints = NO_HINTS) -> "Model":
        if isinstance(source, Model):
            return source
        artifact = source if isinstance(source, Artifact) else Artifact.open(Path(source))
        inputs, outputs = signature_of(artifact)
        settled = tuple(replace(tensor, shape=_settled(tensor.shape, hints.size)) for tensor in inputs)
        return cls(artifact, settled, outputs, hints)

    def with_hints(self, **changes: Any) -> "Model":
        return self if self.artifact.card else replace(self, hints=replace(self.hints, **changes))

    def for_data(self, data: Dataset | None) -> "Model":
        """With what the samples tell of a foreign file's inputs and outputs."""
        if not data:
            return self
        model = (
            self if self.artifact.card else self.with_hints(arrays=False, classes=foreign.classes_in(data))
        )
        return model.for_arrays(data) if isinstance(data, Arrays) else replace(model, photos=data)

    def for_arrays(self, arrays: Arrays) -> "Model":
        model = self.with_hints(arrays=True, spans=spans_in(arrays) if self.inputs[1:] else {})
        require_pixels(model.ends, arrays, self.name)
        return model

    @property
    def name(self) -> str:
        return self.artifact.path.name

    @property
    def untrained(self) -> bool:
        return self.artifact.card is not None and not self.artifact.card.trained

    @property
    def allows_float16(self) -> bool:
        """Whether an accelerator may compute in float16. A file that does not say so gets float32."""
        return self.artifact.card is not None and self.artifact.card.precision != "float32"

    @cached_property
    def spec(self) -> ModelSpec:
        """A detector whose card does not say how to read it first runs on this machine, on a few photos."""
        probe = LayoutProbe(self.artifact, self.ends, self.hints, self._yolo, self.photos, self._run_here)
        return self.ends.model_copy(update={"detector": probe.detector()})

    @cached_property
    def ends(self) -> ModelSpec:
        """The spec, with no detector but the card's."""
        shapes = [*map(self._for_one_sample, self.output_shapes)]
        if not self.artifact.card:
            outputs = [replace(one, shape=shape) for one, shape in zip(self.outputs, shapes, strict=True)]
            return foreign.spec_of(self.artifact, self.inputs, outputs, self.hints, bool(self._yolo))
        told = self.artifact.card.spec
        if (len(told.inputs), len(told.outputs)) != (len(self.inputs), len(self.outputs)):
            raise EdgeproofError(
                f"{self.name} was edited: its edgeproof metadata does not fit its graph. Build it again."
            )
        stored = told.image.preprocess if told.image else None
        if stored and self.hints.resized(stored) != stored:
            note(f"{self.name} keeps the resize that it was built with. To change that, build it again.")
        shaped = (
            one.model_copy(update={"shape": shape}) for one, shape in zip(told.outputs, shapes, strict=True)
        )
        return told.model_copy(update={"outputs": tuple(shaped)})

    @property
    def labels(self) -> Labels | None:
        """Those of its spec, as far as they show without a run. A detector's need only fit some layout."""
        if self.artifact.card:
            return self.ends.labels
        if not self.hints.labels:
            return self._yolo.labels if self._yolo else self.ends.labels
        given = Labels.read(self.hints.labels)
        return given if any(named(one, given) for one in by_shapes(self.raw_outputs)) else self.ends.labels

    @property
    def raw_outputs(self) -> list[Output]:
        """Their names and shapes alone."""
        shapes = zip(self.outputs, self.output_shapes, strict=True)
        return [Output(name=tensor.name, shape=shape) for tensor, shape in shapes]

    @cached_property
    def output_shapes(self) -> tuple[Shape, ...]:
        """Where the file leaves more than the batch open, one run on this machine shows them."""
        if all(tensor.shape and -1 not in tensor.shape[1:] for tensor in self.outputs):
            return tuple((abs(tensor.shape[0]), *tensor.shape[1:]) for tensor in self.outputs)
        from edgeproof.runtime_bench.targets.local import LocalTarget

        return LocalTarget("cpu").output_shapes(self)

    @cached_property
    def normalizations(self) -> tuple[Normalization | None, ...]:
        """What each input takes, if it is an image. None where nothing says."""
        if self.artifact.card:
            return (PIXEL_RANGES["0..255"],) * len(self.inputs)
        return foreign.normalizations_of(self.artifact, self.inputs, self.hints, bool(self._yolo))

    def encode(self, sample: Sample) -> list[Array]:
        """The input tensors, as the file stores them."""
        parts = zip(self.ends.inputs, self.inputs, self.normalizations, sample, strict=True)
        return [
            self._encode_image(tensor, normalization, array.reshape(end.preprocess.shape))
            if isinstance(end, ImageInput)
            else tensor.encode(array).reshape(tensor.shape)
            for end, tensor, normalization, array in parts
        ]

    def decode(self, stored: Sequence[Array]) -> Outputs:
        decoded = [tensor.decode(array) for tensor, array in zip(self.outputs, stored, strict=True)]
        if (card := self.artifact.card) and card.quantization:
            decoded = [end.restored(one) for end, one in zip(card.quantization.outputs, decoded, strict=True)]
        return tuple(one if one.shape == self._for_one_sample(one.shape) else one[:1] for one in decoded)

    def example(self) -> list[Array]:
        """Noise to time the model on."""
        random, tensors = np.random.default_rng(0), []
        for tensor in self.inputs:
            noise = random.integers(0, 256, tensor.shape, np.uint8)
            takes_pixels = tensor.dtype.itemsize == 1 or (
                self.artifact.card and self.artifact.card.spec.image
            )
            # Wider integers may be indices, which these zeros keep in range.
            tensors.append(np.asarray(noise if takes_pixels else noise / 256, tensor.dtype))
        return tensors

    @cached_property
    def _yolo(self) -> YoloMetadata | None:
        """Of a foreign file, if it tells of boxes."""
        if self.artifact.card or self.hints.decode == NO_DECODING:
            return None
        metadata = YoloMetadata.in_file(self.artifact.path.read_bytes())
        return metadata if metadata and metadata.layouts(self.raw_outputs) else None

    def _run_here(self, samples: Iterable[Sample]) -> list[Outputs]:
        from edgeproof.runtime_bench.targets.local import LocalTarget

        return [outputs for (outputs,) in LocalTarget("cpu").outputs([self], samples)]

    def _encode_image(self, tensor: TensorSpec, normalization: Normalization | None, pixels: Pixels) -> Array:
        """A file with a fixed batch gets the image in every place."""
        if not normalization:
            raise EdgeproofError(
                f"{self.name} does not say what pixel values it takes. "
                f"Add --pixels {'|'.join(PIXEL_RANGES)}, or --mean and --std."
            )
        if len(normalization.mean) > pixels.shape[-1]:
            raise EdgeproofError(f"{self.name} takes grey images. Use --pixels 0..255, 0..1 or -1..1.")
        if self.artifact.card and tensor.dtype != np.int8:
            stored = pixels.astype(tensor.dtype, copy=False)
        else:
            stored = tensor.encode(normalization.apply(pixels))
        if is_channels_first(tensor.shape[1:]) and not self.artifact.card:
            stored = stored.transpose(2, 0, 1)
        return np.broadcast_to(stored.reshape(tensor.shape[1:]), tensor.shape)

    def _for_one_sample(self, shape: Shape) -> Shape:
        """Of the answers to a fixed batch of copies of one image, the first is enough."""
        first = self.inputs[0].shape
        is_batch = len(first) == 4 and not self.hints.arrays and not self.artifact.card
        return (1, *shape[1:]) if is_batch and shape[:1] == first[:1] else shape


ModelFile: TypeAlias = str | Path | Artifact | Model


def with_decoders(models: Sequence[Model]) -> list[Model]:
    """One command may measure many files, so --decode passes by those that it does not fit, but not all."""
    misfits = {model: misfit for model in models if (misfit := _misfit_of(model))}
    if misfits and len(misfits) == len(models):
        raise misfits[models[0]]
    for model, misfit in misfits.items():
        note(f"--decode is not applied to {model.name}. {misfit}")
    settled = [
        replace(one, hints=replace(one.hints, decode=None)) if one in misfits else one for one in models
    ]
    unasked = (one.ends.detector for one in settled if one.artifact.card and not one.hints.decode)
    for file in dict.fromkeys(printable(one.file) for one in unasked if one and one.file):
        note(
            f"Files that were built with {file} give only raw outputs here, since code runs only when you "
            f"name it. For their boxes, pass --decode {file}."
        )
    return settled


def _misfit_of(model: Model) -> MisfitError | None:
    try:
        _ = model.hints.decode and model.spec
    except MisfitError as error:
        return error
    return None


def _settled(shape: Shape, size: int) -> Shape:
    """An open batch is 1, and any other open side is `size`."""
    batch = [abs(side) for side in shape[:1]]
    return *batch, *(size if side < 0 else side for side in shape[1:])
