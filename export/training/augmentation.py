"""Varied views of a sample: crops, turns and mirror images of a picture, and shifts of a signal."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.arrays import Array

_ROLL = 0.125  # of a signal's length, either way


class Draw(NamedTuple):
    """The chances of one view, each from 0 to 1. The inputs of a sample share them, so they move alike."""

    zoom: float
    stretch: float
    top: float
    left: float
    turn: float
    mirror: float

    @classmethod
    def of(cls, random: np.random.Generator) -> Self:
        return cls(*random.random(len(cls._fields)))


@dataclass(frozen=True)
class Augmentation:
    reach: float  # the share of a side by which a view may go over the edge, where the picture is reflected
    zoom: tuple[float, float] = (0.0, 0.0)  # the log of a view's side over the picture's
    stretch: float = 0.0  # the log of its aspect ratio, either way
    degrees: float = 0.0  # that it turns, either way
    mirror: bool = False

    def picture(self, pixels: Array, preprocess: Preprocess, draw: Draw) -> Array:
        """A view at the size of `preprocess`. It shows the same at any size."""
        pixels = pixels.reshape(pixels.shape[-3:])
        sides = np.array(pixels.shape[:2])
        logs = np.interp(draw.zoom, (0, 1), self.zoom) + self.stretch * (draw.stretch - 0.5) * np.array(
            [1, -1]
        )
        size = np.rint(sides * np.exp(logs)).astype(int)
        margins = np.maximum(0, (size - sides + 1) // 2 + (self.reach * sides).astype(int))
        top, left = ((draw.top, draw.left) * (sides + 2 * margins - size + 1)).astype(int)
        framed = np.pad(pixels, [(margin, margin) for margin in (*margins, 0)], "reflect")
        if self.degrees:
            turned = _as_image(framed).rotate(self.degrees * (2 * draw.turn - 1), Image.Resampling.BILINEAR)
            framed = np.asarray(turned).reshape(framed.shape)
        view = framed[top : top + size[0], left : left + size[1]]
        return resized(view[:, ::-1] if self.mirror and draw.mirror < 0.5 else view, preprocess)


def resized(pixels: Array, preprocess: Preprocess) -> Array:
    """Stretched by the filter that the app will use."""
    if pixels.shape[-3:] != preprocess.shape:
        pixels = preprocess.model_copy(update={"fit": "stretch"}).apply(_as_image(pixels))
    return pixels.astype(np.float32)


def rolled(values: Array, draw: Draw) -> Array:
    """A signal or a spectrogram a little earlier or later. A plain vector has no such axis."""
    if values.ndim < 3:
        return values
    axis = 1 + int(np.argmax(values.shape[1:-1]))
    return np.roll(values, round((2 * draw.left - 1) * _ROLL * values.shape[axis]), axis)


def _as_image(pixels: Array) -> Image.Image:
    height, width, channels = pixels.shape[-3:]
    return Image.fromarray(pixels.reshape((height, width) if channels == 1 else (height, width, channels)))
