"""The spec of a file that edgeproof did not build, as far as the file and the user tell it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgeproof.data import Dataset, open_dataset
from edgeproof.data.image_inputs import Span, stated_images
from edgeproof.data.photos import Photos
from edgeproof.runtime_bench.signature import USUAL_SIZE, TensorSpec
from edgeproof.spec.artifact import Artifact
from edgeproof.spec.choices import ChannelValues, Color, Filter, Fit
from edgeproof.spec.detector import Detector
from edgeproof.spec.labels import IMAGENET_SIZES, Labels
from edgeproof.spec.layouts import Decode, parse_decode, usual_preprocess
from edgeproof.spec.model import ArrayInput, ImageInput, Input, ModelSpec, Output
from edgeproof.spec.pixel_options import PixelOptions
from edgeproof.spec.preprocess import (
    PIXEL_RANGES,
    Normalization,
    Preprocess,
    check_resizing,
    default_preprocess,
)
from edgeproof.spec.tflite_metadata import packed_labels, stated_normalization
from edgeproof.support.arrays import Shape, is_channels_first
from edgeproof.support.progress import note
from edgeproof.support.text import some_of


@dataclass(frozen=True)
class Hints:
    """What the user says of files that edgeproof did not build. Of these, our own take only `decode`."""

    pixels: str | None = None  # a key of PIXEL_RANGES; for several inputs, as in "left=0..1,right=0..1"
    labels: Path | None = None
    size: int = USUAL_SIZE  # where the file leaves its height and width open
    resize: Fit | None = None
    crop: float | None = None
    resample: Filter | None = None
    arrays: bool = False  # the samples are arrays, so an input is an image only if its pixel range is known
    classes: Labels | None = None  # of the samples, where each has one
    mean: ChannelValues | None = None
    std: ChannelValues | None = None
    bgr: bool | None = None
    pad_color: Color | None = None
    spans: Mapping[str, Span] = field(default_factory=dict)  # of the samples' arrays, by name
    decode: str | None = None  # a detector's layout, the path of a Python file, or NO_DECODING
    like: Detector | None = None  # that of the file which it is compared with, for its own outputs

    def __post_init__(self) -> None:
        _ = self.pixel_options, self.decoding  # each raises if it is wrong
        check_resizing(self.resize, self.crop, self.resample, self.pad_color)

    @property
    def pixel_options(self) -> PixelOptions:
        return PixelOptions.parse(self.pixels, self.mean, self.std, self.bgr)

    @property
    def decoding(self) -> Decode | None:
        return parse_decode(self.decode)

    def resized(self, default: Preprocess) -> Preprocess:
        return default.overridden(self.resize, self.crop, self.resample, self.pad_color)


def spec_of(
    artifact: Artifact,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    hints: Hints,
    is_yolo: bool,
) -> ModelSpec:
    """With no detector yet. A file `is_yolo` if its metadata says so."""
    if is_yolo or hints.decoding or hints.like:
        described = [Output(name=tensor.name, shape=tensor.shape) for tensor in outputs]
    else:
        channels_first = any(is_channels_first(tensor.shape[1:]) for tensor in inputs)
        labels = _labels_of(artifact, outputs, hints)
        described = [_output(*pair, channels_first) for pair in zip(outputs, labels, strict=True)]
    imagenet = len(described) == 1 and described[0].is_vector and described[0].classes in IMAGENET_SIZES
    takes_photos = len(inputs) == 1 and not hints.arrays

    stated = _stated_images(artifact, inputs, hints)

    def input_of(tensor: TensorSpec, normalization: Normalization | None) -> Input:
        # An 8-bit window of readings may well span -1..1, so without channels only the user's word counts.
        is_known = tensor.name in stated or (normalization and len(tensor.shape) == 4)
        if _is_image(tensor.shape) and (takes_photos or is_known):
            return _image_input(tensor, hints, imagenet, is_yolo)
        return ArrayInput(name=tensor.name, shape=tensor.shape)

    normalizations = normalizations_of(artifact, inputs, hints, is_yolo)
    return ModelSpec(inputs=tuple(map(input_of, inputs, normalizations)), outputs=tuple(described))


def classes_in(data: Dataset) -> Labels | None:
    """If each sample has one: numbers in their own order, and names sorted as Keras does."""
    if isinstance(data, Photos):
        names = () if data.splits else data.names
        if not all(name.isdecimal() for name in names):
            return Labels(names=names)
        numbers = {int(name) for name in names}
    else:  # of the whole file, since a sample of it may lack a class
        numbers = {one for one in open_dataset(data.root).strata() if isinstance(one, int)}
    return Labels.numbered(len(numbers)) if numbers and numbers == set(range(len(numbers))) else None


def normalizations_of(
    artifact: Artifact, inputs: Sequence[TensorSpec], hints: Hints, is_yolo: bool
) -> tuple[Normalization | None, ...]:
    """What each image input takes, if the user or the file says. A guess could be wrong without a sign."""
    options, stated = hints.pixel_options, _stated_images(artifact, inputs, hints)
    in_metadata = stated_normalization(artifact.path.read_bytes()) if artifact.format == "tflite" else None
    in_metadata = PIXEL_RANGES["0..1"] if is_yolo else in_metadata

    def of(tensor: TensorSpec) -> Normalization | None:
        own = _spanning_pixels(tensor) or (in_metadata if tensor is inputs[0] else None)
        if tensor.name not in stated:
            return None if options.states_range else own
        channels = _image_shape(tensor.shape)[2]
        return options.normalization(tensor.name, channels) or (own and options.in_order(own, channels))

    return tuple(map(of, inputs))


def _stated_images(artifact: Artifact, inputs: Sequence[TensorSpec], hints: Hints) -> list[str]:
    """One command may measure many files, so the options pass by one that takes no image."""
    channels = {one.name: _image_shape(one.shape)[2] for one in inputs if _is_image(one.shape)}
    return stated_images(hints.pixel_options, artifact.path.name, channels, hints.spans) if channels else []


def _is_image(shape: Shape) -> bool:
    """A grey one may have no axis of channels."""
    return len(shape) == 3 or (len(shape) == 4 and bool({shape[1], shape[3]} & {1, 3}))


def _image_shape(shape: Shape) -> Shape:
    """Height, width and channels."""
    return (*shape[2:], shape[1]) if is_channels_first(shape[1:]) else (*shape[1:], 1)[:3]


def _image_input(tensor: TensorSpec, hints: Hints, imagenet: bool, is_yolo: bool) -> ImageInput:
    height, width, channels = _image_shape(tensor.shape)
    usual = default_preprocess(height, width, channels, imagenet)
    if layout := "yolov8" if is_yolo else hints.decoding:  # all YOLOs are letterboxed alike
        usual = usual_preprocess("file" if isinstance(layout, Path) else layout, usual)
    return ImageInput(name=tensor.name, preprocess=hints.resized(usual), normalization=None)


def _output(tensor: TensorSpec, labels: Labels | None, channels_first: bool) -> Output:
    """Plain values, unless there is evidence of classes or scores."""
    values = Output(name=tensor.name, shape=tensor.shape, ids=tensor.ids)
    if tensor.ids:
        return values.model_copy(update={"kind": "classes", "labels": labels})
    if channels_first and not values.is_vector:  # its classes do not lie along the last axis
        return values
    if tensor.activation == "sigmoid":
        return values.model_copy(
            update={"kind": "classes" if values.size == 1 else "scores", "labels": labels}
        )
    if labels or tensor.activation in ("softmax", "log softmax"):
        logits = tensor.activation not in ("softmax", "division")
        return values.model_copy(update={"kind": "classes", "labels": labels, "logits": logits})
    return values


def _labels_of(artifact: Artifact, tensors: Sequence[TensorSpec], hints: Hints) -> list[Labels | None]:
    """For each output: the user's where they fit, or the file's own, or ImageNet's, or the samples'."""
    name, outputs = (
        artifact.path.name,
        [Output(name=one.name, shape=one.shape, ids=one.ids) for one in tensors],
    )
    if hints.labels:
        given = Labels.read(hints.labels)
        nearest = min(outputs, key=lambda output: (abs(output.classes - len(given)), -output.width))
        return [given.for_outputs(output.classes, name) if output is nearest else None for output in outputs]
    content, classes = artifact.path.read_bytes(), hints.classes
    fitting = (one for one in outputs if one.is_vector and classes and one.classes == len(classes))
    classifier = next(fitting, None)

    def found_for(output: Output) -> Labels | None:
        if packed := packed_labels(content, output.classes):
            return packed.for_outputs(output.classes, name)
        if len(outputs) == 1 and output.is_vector and output.classes in IMAGENET_SIZES:
            note(f"{name} has no labels: assuming ImageNet's. If that is wrong, pass --labels FILE.")
            return Labels.imagenet(output.classes)
        if classes and output is classifier:
            note(
                f"{name} has no labels: assuming {some_of([*classes.names])}. "
                "If that is wrong, pass --labels FILE."
            )
            return classes
        return None

    return [*map(found_for, outputs)]


def _spanning_pixels(tensor: TensorSpec) -> Normalization | None:
    """An 8-bit input whose 256 steps cover a usual range takes one step for each pixel value."""
    if tensor.dtype not in (np.uint8, np.int8):
        return None
    scale = tensor.scale or 1.0
    lowest = (np.iinfo(tensor.dtype).min - tensor.zero_point) * scale
    for low, high in ((0, 255), (0, 1), (-1, 1)):
        # The tolerance lets in a step of 1/128, which is usual for -1..1.
        if math.isclose(255 * scale, high - low, rel_tol=0.01) and abs(lowest - low) <= scale:
            return Normalization(mean=(-lowest / scale,), std=(1 / scale,))
    return None
