"""From a picture to the raw pixels that a model takes."""

from typing import Annotated, Literal, Self, TypeAlias, get_args

import numpy as np
from PIL import Image
from pydantic import Field

from edgeproof.spec.choices import Color, Filter, Fit
from edgeproof.spec.record import Record
from edgeproof.support.arrays import Array, Pixels, Shape
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable

Resample: TypeAlias = Literal["bilinear", "bicubic", "nearest"]
Size: TypeAlias = tuple[int, int]  # width and height, as Pillow has them
Corners: TypeAlias = tuple[float, float, float, float]  # left, top, right, bottom
_Level: TypeAlias = Annotated[int, Field(ge=0, le=255)]

IMAGENET_CROP = 0.875
BLACK = 0, 0, 0
YOLO_GREY = 114, 114, 114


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
    the picture into the central `fraction` of a frame of `pad_color`.
    """

    height: int = Field(gt=0)
    width: int = Field(gt=0)
    channels: Literal[1, 3] = 3
    fit: Fit = "crop"
    fraction: float = Field(default=1.0, gt=0, le=1)
    resample: Resample = "bilinear"
    antialias: bool = True  # as Pillow does. Without it, bilinear reads four pixels, as tf.image.resize does.
    pad_color: tuple[_Level, _Level, _Level] = BLACK  # red, green and blue

    @property
    def shape(self) -> Shape:
        return self.height, self.width, self.channels

    def overridden(
        self, fit: Fit | None, crop: float | None, filter_: Filter | None, pad_color: Color | None = None
    ) -> Self:
        """With what the user states. Plain bilinear antialiases only where the model's own way does."""
        changes: dict[str, object] = {"resample": filter_ or self.resample}
        if filter_ == "antialiased":
            changes = {"resample": "bilinear", "antialias": True}
        if pad_color is not None:
            fit, changes["pad_color"] = "pad", _rgb(pad_color)
        if fit or crop:
            changes |= {"fit": fit or "crop", "fraction": crop or 1.0}
        return self.model_copy(update=changes)

    def placement(self, photo: Size) -> tuple[int, int, int, int]:
        """The box that a photo of this size fills, in the input's pixels. A crop's goes past the input."""
        if self.fit == "stretch":
            return 0, 0, self.width, self.height
        if self.fit == "crop":
            zoom = max(
                int(self.width / self.fraction) / photo[0], int(self.height / self.fraction) / photo[1]
            )
            width, height = (int(side * zoom + 1e-6) for side in photo)
            left, top = round((self.width - width) / 2), round((self.height - height) / 2)
        else:
            zoom = self.fraction * min(self.width / photo[0], self.height / photo[1])
            width, height = (max(1, round(side * zoom)) for side in photo)
            left, top = (self.width - width) // 2, (self.height - height) // 2
        return left, top, left + width, top + height

    def to_input(self, boxes: Array, photo: Size) -> Array:
        """From the pixels of a photo of this size."""
        zoom, shift = self._zoom_and_shift(photo)
        return np.asarray(boxes * zoom + shift)

    def to_photo(self, boxes: Array, photo: Size) -> Array:
        """From the input's pixels, clipped to the photo."""
        zoom, shift = self._zoom_and_shift(photo)
        return np.asarray(np.clip((boxes - shift) / zoom, 0, np.tile(photo, 2)))

    def apply(self, image: Image.Image) -> Pixels:
        mode = "RGB" if self.channels == 3 else "L"
        image = image.convert(mode)
        if self.fit == "pad":
            left, top, right, bottom = self.placement(image.size)
            frame = Image.new("RGB", (self.width, self.height), self.pad_color).convert(mode)
            frame.paste(self._resized(image, (right - left, bottom - top)), (left, top))
        else:  # resized and cropped in one step, so that a thin strip is never blown up whole
            frame = self._resized(image, (self.width, self.height), self._seen(image.size))
        return np.asarray(frame).reshape(self.shape)

    def _seen(self, photo: Size) -> Corners:
        """The part of a photo that fills the input."""
        left, top, right, bottom = self.placement(photo)
        width, height = right - left, bottom - top
        return (
            -left * photo[0] / width,
            -top * photo[1] / height,
            (self.width - left) * photo[0] / width,
            (self.height - top) * photo[1] / height,
        )

    def _zoom_and_shift(self, photo: Size) -> tuple[Array, Array]:
        start, end = np.reshape(self.placement(photo), (2, 2))
        return np.tile((end - start) / photo, 2), np.tile(start, 2)

    def _resized(self, image: Image.Image, size: Size, box: Corners | None = None) -> Image.Image:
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


def check_resizing(fit: str | None, crop: float | None, filter_: str | None, pad_color: Color | None) -> None:
    for option, value, choices in (
        ("--resize", fit, get_args(Fit)),
        ("--resample", filter_, get_args(Filter)),
    ):
        if value not in (None, *choices):
            raise EdgeproofError(f"{option} {value} is unknown. Use one of {', '.join(choices)}.")
    if crop is not None and not 0.1 <= crop <= 1:
        raise EdgeproofError(f"--crop {crop:g} is out of range. Give a fraction from 0.1 to 1.")
    if crop and fit == "stretch":
        raise EdgeproofError("--resize stretch keeps the whole image. Leave --crop out.")
    if pad_color is not None and _rgb(pad_color) and fit not in (None, "pad"):
        raise EdgeproofError(f"--resize {fit} adds no padding. Use --resize pad, or leave --pad-color out.")


def _rgb(color: Color) -> tuple[int, ...]:
    text = color if isinstance(color, str) else ",".join(map(str, np.ravel(color)))
    levels = text.strip("()[] ").replace(",", " ").split()
    if len(levels) not in (1, 3) or not all(level.isdecimal() and float(level) <= 255 for level in levels):
        raise EdgeproofError(
            f"--pad-color {printable(text)} will not do. Give a grey level from 0 to 255, or three as R,G,B."
        )
    return tuple(map(int, levels)) * (3 // len(levels))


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
