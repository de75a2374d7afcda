"""Which inputs the pixel options are for. A depth map has the shape of a grey image, and is none."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from edgeproof.data.arrays import Arrays
from edgeproof.data.dataset import Dataset
from edgeproof.data.npy import StoredArray
from edgeproof.spec.model import ImageInput, ModelSpec
from edgeproof.spec.pixel_options import EVERY_IMAGE, PixelOptions
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import printable, some_of

_ROWS_TO_LOOK_AT = 200
_DIMMEST_PEAK = 32  # of so many photos. Depth in metres and normalized pixels stay below it.


class Span(NamedTuple):
    """Of the values in an array."""

    low: float
    high: float
    is_whole: bool

    @property
    def may_be_pixels(self) -> bool:
        """Resizing leaves fractions in a photo. Nothing but 0 and 1 is a mask."""
        return self.low >= 0 and (1 if self.is_whole else _DIMMEST_PEAK) < self.high <= 255


def spans_in(samples: Dataset | None) -> dict[str, Span]:
    """Of each array that has the axes of pictures, by its name."""
    arrays = samples.arrays if isinstance(samples, Arrays) else {}
    return {name: span for name, array in arrays.items() if (span := _span_of(array))}


def stated_images(
    options: PixelOptions, model: str, channels: Mapping[str, int], spans: Mapping[str, Span]
) -> list[str]:
    """Those that `options` are for, of the inputs that have an image's shape and so many `channels`."""
    if not options.flags:
        return []
    if not channels:
        raise EdgeproofError(f"{model} takes no image. Leave {options.flags} out.")
    named = [name for name in options.ranges if name != EVERY_IMAGE]
    if unknown := [name for name in named if name not in channels]:
        raise EdgeproofError(
            f"{model} has no image input {some_of(unknown)}. Give --pixels one of {some_of(list(channels))}."
        )
    others = {name: count for name, count in channels.items() if options.covers(name) and name not in named}
    images = [*named, *_alike(options, model, others, spans)]
    if all(channels[name] == 1 for name in images):
        options.require_colour(model)
    return images


def require_pixels(spec: ModelSpec, samples: Dataset | None, model: str) -> None:
    """An image input takes bytes. Rounding to them harms no photo, and would ruin any other array."""
    if not isinstance(samples, Arrays):
        return
    for image in (end for end in spec.inputs if isinstance(end, ImageInput)):
        array = samples.arrays.get(image.name) or samples.arrays.get("x")
        if not (span := array and _span_of(array)) or span.is_whole:
            continue
        if not span.may_be_pixels:
            raise EdgeproofError(
                f"{array} runs from {span.low:.3g} to {span.high:.3g}, and the image input "
                f"{printable(image.name)} takes pixels. Give them as 0 to 255. "
                "For an input of arrays as they are, leave --pixels out."
            )
        note(f"Rounding {array} to whole pixel values, which {model} takes.")


def _alike(
    options: PixelOptions, model: str, channels: Mapping[str, int], spans: Mapping[str, Span]
) -> list[str]:
    """Options that name no input are for all that hold pixels, if those are of one kind, as in stereo."""
    images = [name for name in channels if name not in spans or spans[name].may_be_pixels] or list(channels)
    kinds = {(channels[name], name in spans and spans[name].is_whole) for name in images}
    if len(kinds) > 1:
        first = max(images, key=channels.__getitem__)
        raise EdgeproofError(
            f"{model} takes {some_of(images)}, which may not all be images. Name each that is, as in "
            f"--pixels {printable(first)}={options.range_of(first) or 'RANGE'}. The others stay arrays."
        )
    return images


def _span_of(array: StoredArray) -> Span | None:
    """None if it holds no pictures of any kind, which whoever reads it will tell."""
    if array.dtype.kind not in "fiub" or len(array.shape) not in (3, 4) or not all(array.shape):
        return None
    rows = islice(array.rows(), _ROWS_TO_LOOK_AT)
    found = np.array([(row.min(), row.max(), np.array_equal(row, np.rint(row))) for row in rows], np.float64)
    lows, highs, are_whole = found.T
    return Span(lows.min(), highs.max(), bool(are_whole.all())) if np.isfinite(found).all() else None
