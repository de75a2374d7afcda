"""From an image file to the raw pixels that a model takes."""

from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps
from pydantic import Field

from edgeproof.core.arrays import Pixels, Shape
from edgeproof.core.errors import EdgeproofError
from edgeproof.core.record import Record

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")


class Normalization(Record):
    """What a network was trained on: (pixel - mean) / std, for pixels in 0..255. One value, or three."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


PIXEL_RANGES = {
    "0..255": Normalization(mean=(0.0,), std=(1.0,)),
    "0..1": Normalization(mean=(0.0,), std=(255.0,)),
    "-1..1": Normalization(mean=(127.5,), std=(127.5,)),
    "imagenet": Normalization(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375)),
}


class Preprocess(Record):
    """The resize and crop, which are all that an app has to do itself.

    `crop` keeps the central `fraction` of the short side, `stretch` ignores the aspect ratio, and `pad` fits
    the picture into the central `fraction` of a black frame.
    """

    height: int = Field(gt=0)
    width: int = Field(gt=0)
    channels: Literal[1, 3] = 3
    fit: Literal["crop", "stretch", "pad"] = "crop"
    fraction: float = Field(default=1.0, gt=0, le=1)
    resample: Literal["bilinear", "bicubic"] = "bilinear"

    @property
    def shape(self) -> Shape:
        return self.height, self.width, self.channels

    def load(self, path: Path) -> Pixels:
        return self.apply(read_image(path))

    def apply(self, image: Image.Image) -> Pixels:
        image = image.convert("RGB" if self.channels == 3 else "L")
        resample = Image.Resampling[self.resample.upper()]
        if self.fit == "stretch":
            image = image.resize((self.width, self.height), resample)
        elif self.fit == "crop":
            zoom = max(
                int(self.width / self.fraction) / image.width, int(self.height / self.fraction) / image.height
            )
            image = self._centre(image, zoom, resample)
        else:
            zoom = self.fraction * min(self.width / image.width, self.height / image.height)
            size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
            frame = Image.new(image.mode, (self.width, self.height))
            frame.paste(
                image.resize(size, resample), ((self.width - size[0]) // 2, (self.height - size[1]) // 2)
            )
            image = frame
        return np.asarray(image).reshape(self.shape)

    def _centre(self, image: Image.Image, zoom: float, resample: Image.Resampling) -> Image.Image:
        """Resize and crop in one step, so that a thin strip is never blown up whole."""
        width, height = (int(side * zoom + 1e-6) for side in image.size)
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + self.width) * image.width / width,
            (top + self.height) * image.height / height,
        )
        return image.resize((self.width, self.height), resample, box)


def read_image(path: Path) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit, and on white where it is transparent."""
    try:
        with Image.open(path, formats=IMAGE_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, too large, or not JPEG, PNG, WebP or BMP"
        raise EdgeproofError(f"Cannot read the image {path}: {cause}. Replace it or leave it out.") from None
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
