"""From a picture to the raw pixels that a model takes."""

from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from PIL import Image
from pydantic import Field

from edgeproof.spec.record import Record
from edgeproof.support.arrays import Array, Pixels, Shape
from edgeproof.support.errors import EdgeproofError

Fit: TypeAlias = Literal["crop", "stretch", "pad"]
Resample: TypeAlias = Literal["bilinear", "bicubic", "nearest"]
Filter: TypeAlias = Literal["bilinear", "antialiased", "bicubic", "nearest"]  # as --resample names them
IMAGENET_CROP = 0.875
_Box: TypeAlias = tuple[float, float, float, float]  # left, top, right, bottom


class Normalization(Record):
    """What a network was trained on: (pixel - mean) / std, for pixels in 0..255. One value, or R, G and B."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False  # the colours are then put in reverse order

    def apply(self, pixels: Array) -> Array:
        mean, std = (np.array(values, np.float32) for values in (self.mean, self.std))
        return np.asarray((pixels - mean) / std)[..., :: -1 if self.bgr else 1]

    def in_order(self, bgr: bool) -> Self:
        return self.model_copy(update={"bgr": bgr})


PIXEL_RANGES = {
    "0..255": Normalization(mean=(0.0,), std=(1.0,)),
    "0..1": Normalization(mean=(0.0,), std=(255.0,)),
    "-1..1": Normalization(mean=(127.5,), std=(127.5,)),
    "imagenet": Normalization(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375)),
    "caffe": Normalization(mean=(123.68, 116.779, 103.939), std=(1.0,), bgr=True),  # Keras's ResNet and VGG
}


class Preprocess(Record):
    """The resize and crop, which are all that an app has to do itself.

    `crop` keeps the central `fraction` of the short side, `stretch` ignores the aspect ratio, and `pad` fits
    the picture into the central `fraction` of a black frame.
    """

    height: int = Field(gt=0)
    width: int = Field(gt=0)
    channels: Literal[1, 3] = 3
    fit: Fit = "crop"
    fraction: float = Field(default=1.0, gt=0, le=1)
    resample: Resample = "bilinear"
    antialias: bool = True  # as Pillow does. Without it, bilinear reads four pixels, as tf.image.resize does.

    @property
    def shape(self) -> Shape:
        return self.height, self.width, self.channels

    def overridden(self, fit: Fit | None, crop: float | None, filter_: Filter | None) -> Self:
        """With what the user states. Plain bilinear antialiases only where the model's own way does."""
        changes: dict[str, object] = {"resample": filter_ or self.resample}
        if filter_ == "antialiased":
            changes = {"resample": "bilinear", "antialias": True}
        if fit or crop:
            changes |= {"fit": fit or "crop", "fraction": crop or 1.0}
        return self.model_copy(update=changes)

    def apply(self, image: Image.Image) -> Pixels:
        image = image.convert("RGB" if self.channels == 3 else "L")
        if self.fit == "stretch":
            image = self._resized(image, (self.width, self.height))
        elif self.fit == "crop":
            zoom = max(
                int(self.width / self.fraction) / image.width, int(self.height / self.fraction) / image.height
            )
            image = self._centre(image, zoom)
        else:
            zoom = self.fraction * min(self.width / image.width, self.height / image.height)
            size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
            frame = Image.new(image.mode, (self.width, self.height))
            frame.paste(
                self._resized(image, size), ((self.width - size[0]) // 2, (self.height - size[1]) // 2)
            )
            image = frame
        return np.asarray(image).reshape(self.shape)

    def _centre(self, image: Image.Image, zoom: float) -> Image.Image:
        """Resize and crop in one step, so that a thin strip is never blown up whole."""
        width, height = (int(side * zoom + 1e-6) for side in image.size)
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + self.width) * image.width / width,
            (top + self.height) * image.height / height,
        )
        return self._resized(image, (self.width, self.height), box)

    def _resized(self, image: Image.Image, size: tuple[int, int], box: _Box | None = None) -> Image.Image:
        if self.antialias or self.resample != "bilinear":
            return image.resize(size, Image.Resampling[self.resample.upper()], box)
        left, top, right, bottom = box or (0, 0, *image.size)
        rows = _interpolated(np.asarray(image), 0, top, bottom, size[1])
        return Image.fromarray(np.rint(_interpolated(rows, 1, left, right, size[0])).astype(np.uint8))


def default_preprocess(height: int, width: int, channels: int, imagenet: bool) -> Preprocess:
    """For a model that does not say: as ImageNet's are scored, or else as Keras's loader resizes."""
    sized = Preprocess(height=height, width=width, channels=3 if channels == 3 else 1)
    usual = {"fraction": IMAGENET_CROP} if imagenet else {"fit": "stretch", "antialias": False}
    return sized.model_copy(update=usual)


def check_resizing(fit: str | None, crop: float | None, filter_: str | None) -> None:
    for option, value, choices in (
        ("--resize", fit, get_args(Fit)),
        ("--resample", filter_, get_args(Filter)),
    ):
        if value not in (None, *choices):
            raise EdgeproofError(f"{option} {value} is unknown. Use one of {', '.join(choices)}.")
    if crop is not None and not 0.1 <= crop <= 1:
        raise EdgeproofError(f"--crop {crop:g} is out of range. Give a fraction from 0.1 to 1.")
    if crop and fit == "stretch":
        raise EdgeproofError("--resize stretch keeps the whole picture. Leave --crop out.")


def _interpolated(pixels: Array, axis: int, start: float, stop: float, count: int) -> Array:
    """`count` evenly spread centres along one axis, each between its two neighbours."""
    centres = np.clip(
        start + (np.arange(count) + 0.5) * (stop - start) / count - 0.5, 0, pixels.shape[axis] - 1
    )
    before, after = (
        pixels.take(side(centres).astype(np.intp), axis).astype(np.float32) for side in (np.floor, np.ceil)
    )
    shares = (centres % 1).astype(np.float32).reshape(-1, *[1] * (pixels.ndim - axis - 1))
    return np.asarray(before + (after - before) * shares)
