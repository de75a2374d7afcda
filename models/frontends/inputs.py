"""What each input of a user's model is: an array, or an image with a pixel range, which is never assumed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from edgeproof.data import Dataset
from edgeproof.data.arrays import Arrays
from edgeproof.data.image_inputs import spans_in, stated_images
from edgeproof.data.photos import Photos
from edgeproof.models.frontends.network import Network
from edgeproof.models.request import PIXELS_FIX, ModelRequest
from edgeproof.spec.model import ArrayInput, ImageInput, Input
from edgeproof.spec.pixel_options import PixelOptions
from edgeproof.spec.preprocess import PIXEL_RANGES, Normalization, default_preprocess
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import printable


@dataclass(frozen=True)
class PixelRanges:
    """Those that a model may have been trained on, by name."""

    model: str
    candidates: Mapping[str, Normalization]
    presumed: str | None = None  # the one that holds unless labelled photos speak against it
    is_order_open: bool = False  # whether nothing says if it takes RGB or BGR

    @property
    def likely(self) -> Mapping[str, Normalization]:
        return {self.presumed: self.candidates[self.presumed]} if self.presumed else self.candidates

    def in_order(self, bgr: bool) -> Self:
        candidates = {name: one.in_order(bgr) for name, one in self.candidates.items()}
        return replace(self, candidates=candidates, is_order_open=False)

    def undecided(self, photos: int, scores: str) -> EdgeproofError:
        return EdgeproofError(
            f"{self.model} does not say which pixel range it expects, and none clearly wins on {photos} "
            f"photos ({scores}). Pass the one that it was trained on with --pixels, or its --mean and --std."
        )

    def without_photos(self) -> Normalization:
        if not self.presumed:
            raise EdgeproofError(
                f"{self.model} does not say which pixel range it expects. {PIXELS_FIX}, or give a classifier "
                "or a detector labelled photos to try them on with --data. "
                "If it takes no images, pass --calibration X.npy."
            )
        if len(self.candidates) > 1:
            note(f"{self.model} scales pixels by itself, so it gets 0..255.")
        return self.candidates[self.presumed]


def inputs_of(
    network: Network, request: ModelRequest, samples: Dataset | None, imagenet: bool
) -> list[Input]:
    """Their normalizations are left open."""
    images, inputs = _image_names(network, request.pixel_options, samples), list[Input]()
    for own in network.inputs:
        if own.image_shape and own.name in images:
            height, width, channels = own.image_shape
            preprocess = request.resized(default_preprocess(height, width, channels, imagenet))
            inputs.append(ImageInput(name=own.name, preprocess=preprocess, normalization=None))
            continue
        if own.image_shape and images:
            note(f"The input {printable(own.name)} stays an array, as the original takes it.")
        inputs.append(ArrayInput(name=own.name, shape=own.shape))
    return inputs


def _image_names(network: Network, options: PixelOptions, samples: Dataset | None) -> list[str]:
    """An input without an axis of channels is more often a window of sensor readings."""
    shapes = {own.name: own.image_shape for own in network.inputs if own.image_shape}
    likely = [
        own.name
        for own in network.inputs
        if own.name in shapes
        and (len(own.shape) == 4 or len(network.inputs) == 1 or own.name in options.ranges)
    ]
    if options.flags:
        spans = spans_in(samples) if likely[1:] else {}
        return stated_images(options, network.name, {name: shapes[name][2] for name in likely}, spans)
    if isinstance(samples, Photos | Arrays):
        return likely if isinstance(samples, Photos) else []
    return [
        own.name
        for index, own in enumerate(network.inputs)
        if own.name in shapes
        if len(own.shape) == 4 or (own.shape[1] == own.shape[2] and network.takes_raw_pixels(index))
    ]


def pixel_ranges(network: Network, index: int, image: ImageInput, options: PixelOptions) -> PixelRanges:
    channels = image.preprocess.channels
    is_order_open = channels == 3 and options.bgr is None
    if stated := options.normalization(image.name, channels):
        if stated.in_order(False) != PIXEL_RANGES["0..255"] and network.takes_raw_pixels(index):
            note(
                f"{network.name} seems to scale 0..255 by itself, and the stated range comes on top of that."
            )
        name = options.range_of(image.name) or "of --mean and --std"
        return PixelRanges(network.name, {name: stated}, name, is_order_open and not stated.bgr)
    if (
        network.normalization and index == 0
    ):  # TFLite's metadata knows only RGB, so it does not tell the order
        candidates, presumed = {"of its metadata": network.normalization}, "of its metadata"
    else:
        candidates, presumed = possible_ranges(channels), "0..255" if network.takes_raw_pixels(index) else ""
    ordered = {name: options.in_order(one, channels) for name, one in candidates.items()}
    return PixelRanges(network.name, ordered, presumed or None, is_order_open)


def possible_ranges(channels: int) -> dict[str, Normalization]:
    return {name: one for name, one in PIXEL_RANGES.items() if len(one.mean) <= channels}


def tell_rgb(model: str, normalization: Normalization) -> None:
    """Where nothing has settled the order."""
    if not normalization.bgr:
        note(
            f"Assuming that {model} expects RGB. If it was trained on BGR, as OpenCV reads photos, add --bgr."
        )


def other_resizings(request: ModelRequest) -> Iterator[dict[str, dict[str, Any]]]:
    """For the filter and then the fit, where the user left them open: each other way, by its option."""
    if not request.resample:
        yield {
            "--resample nearest": {"resample": "nearest"},
            "--resample antialiased": {"resample": "bilinear", "antialias": True},
        }
    if not (request.resize or request.crop):
        yield {f"--resize {fit}": {"fit": fit, "fraction": 1.0} for fit in ("stretch", "crop", "pad")}
