"""Labelled photos in batches, varied anew in each epoch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from edgeproof.data.photos import Photos
from edgeproof.spec.labels import Labels
from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.arrays import Array, Pixels
from edgeproof.support.progress import track

_MEMORY = 10**9  # bytes of decoded photos. Beyond it, they are decoded again in each epoch.
_EVEN = 1.5  # times the smallest class, up to which the largest needs no balancing
_ZOOM, _SHIFT, _TURN = 0.15, 0.08, math.radians(8)  # at most, either way


@dataclass(frozen=True)
class Examples:
    pixels: Sequence[Pixels]
    classes: Array

    @classmethod
    def of(cls, photos: Photos, preprocess: Preprocess, labels: Labels) -> "Examples":
        pixels = photos.pixels(preprocess)
        if len(photos) * math.prod(preprocess.shape) <= _MEMORY:
            pixels = list(track(pixels, "Decoding photos"))
        return cls(pixels, np.array(photos.classes(labels)))

    def __len__(self) -> int:
        return len(self.classes)

    def epoch_order(self, random: np.random.Generator) -> Array:
        """Each example once or, where the classes are uneven, each class equally often."""
        classes, sizes = np.unique(self.classes, return_counts=True)
        if sizes.max() <= _EVEN * sizes.min():
            return random.permutation(len(self))
        share = math.ceil(len(self) / len(classes))
        turns = [np.resize(random.permutation(np.flatnonzero(self.classes == one)), share) for one in classes]
        return random.permutation(np.concatenate(turns))

    def drawn(self, count: int) -> Array:
        """The indices of up to so many. A fixed stride could keep to a few classes."""
        return np.random.default_rng(0).permutation(len(self))[:count]

    def take(self, indices: Array) -> Array:
        return np.array([self.pixels[index] for index in indices], np.float32)

    def in_order(self, batch: int = 64) -> Iterator[Array]:
        return map(self.take, np.array_split(np.arange(len(self)), math.ceil(len(self) / batch)))


def varied(images: Array, mirror: bool, random: np.random.Generator) -> Any:
    """Each image zoomed, shifted and turned a little about its centre."""
    count, height, width, _ = images.shape
    zoom, turn, *shift = random.uniform(-1, 1, (4, count)) * np.array([[_ZOOM], [_TURN], [_SHIFT], [_SHIFT]])
    cos, sin = np.exp(zoom) * np.cos(turn), np.exp(zoom) * np.sin(turn)
    flip = random.choice([-1, 1] if mirror else [1], count)
    linear = np.array([[flip * cos, -sin], [flip * sin, cos]]).transpose(2, 0, 1)
    size = np.array([width, height])
    centre = (size - 1) / 2
    offset = centre + size * np.transpose(shift) - linear @ centre
    rows = np.concatenate([linear, offset[..., None]], axis=2).reshape(count, 6)
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=np.pad(rows, ((0, 0), (0, 2))).astype(np.float32),
        output_shape=(height, width),
        fill_value=0.0,
        interpolation="BILINEAR",
        fill_mode="NEAREST",
    )
