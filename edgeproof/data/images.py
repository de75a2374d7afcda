"""Image files, whatever they are named."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edgeproof.spec.preprocess import Preprocess, Size
from edgeproof.support.arrays import Array, Pixels
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import first_line

FORMAT_NAMES = "JPEG, PNG, WebP, BMP, GIF or HEIC"
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".heic", ".heif")
_STARTS = {  # by Pillow's names
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM",
    "GIF": rb"GIF8",
    "HEIF": rb"....ftyp(he[iv].|m[is]f1)",
}
MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
# EXIF's orientations that swap x and y, and whether each of the two is then mirrored.
_QUARTER_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
_PILLOW_LIMIT_LOCK = threading.Lock()


class UnreadableImageError(EdgeproofError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"Cannot read the image {self.path}: {self.cause}. Replace it or leave it out."


class Orientation(NamedTuple):
    """How a viewer turns the stored picture."""

    size: Size  # upright
    exif: int

    @property
    def swaps_sides(self) -> bool:
        return self.exif in _QUARTER_TURNS

    def upright(self, shares: Array) -> Array:
        """Boxes in a picture that is stored on its side, as shares of its sides."""
        points = shares.reshape(-1, 2, 2)[..., ::-1]
        return np.sort(np.where(_QUARTER_TURNS[self.exif], 1 - points, points), axis=1).reshape(-1, 4)


def orientation_of(path: Path) -> Orientation:
    with _opened(path) as stored:
        exif = stored.getexif().get(ExifTags.Base.Orientation, 1)
        return Orientation(stored.size[::-1] if exif in _QUARTER_TURNS else stored.size, exif)


def read_image(path: Path, least_side: int | None = None) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit, and on white where it is transparent.

    With `least_side`, a JPEG may come smaller, in a fraction of the time.
    """
    with _opened(path) as stored:
        if least_side:
            stored.draft(None, (least_side, least_side))
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def read_pixels(preprocess: Preprocess, path: Path) -> Pixels:
    return preprocess.apply(read_image(path))


def read_mask(path: Path) -> Array:
    """Each pixel's grey level, or its index in a palette."""
    with _opened(path) as stored:
        mask = ImageOps.exif_transpose(stored)
    if mask.mode in ("RGB", "RGBA") and np.ptp(np.asarray(mask)[..., :3], axis=2).any():
        raise EdgeproofError(
            f"{path} is in colour. Save masks with a palette, or with each class as a grey level."
        )
    return np.asarray(mask if mask.mode[0] in "PI" else mask.convert("L")).astype(np.uint8)


def comment_of(path: Path) -> str:
    """Of a JPEG or a PNG. Empty if there is none, or it is no picture."""
    try:
        with _opened(path) as stored:
            comment = stored.info.get("comment", "")
    except UnreadableImageError:
        return ""
    return comment.decode(errors="replace") if isinstance(comment, bytes) else str(comment)


def fault_of(path: Path, decode: bool = True) -> str | None:
    """Why the file cannot be read, if it cannot. Only decoding shows that one is cut off."""
    try:
        with _opened(path) as stored:
            if decode:
                stored.draft(None, (1, 1))  # a JPEG is then read to its end in a fraction of the time
                stored.load()
    except UnreadableImageError as error:
        return error.cause
    return None


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with _open_at_any_size(path) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise UnreadableImageError(path, f"it has over {MAX_PIXELS // 10**6} million pixels")
            yield stored
    except EdgeproofError:
        raise
    except Exception as error:  # each decoder has errors of its own
        raise UnreadableImageError(path, _cause_of(error)) from None


def _cause_of(error: Exception) -> str:
    """A decoder also fails on rare but valid kinds of its format, so only some failures show damage."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, EOFError) or re.search("truncated|broken|end of file", str(error), re.IGNORECASE):
        return "it is damaged"
    if isinstance(error, UnidentifiedImageError):
        return "its header is incomplete, or of a rare kind"
    return f"it does not decode ({first_line(error)})"


def _format_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(12)
    for name, pattern in _STARTS.items():
        if re.match(pattern, start, re.DOTALL):
            return name
    raise UnreadableImageError(path, f"it is not {FORMAT_NAMES}" if start else "it is empty")


def _open_at_any_size(path: Path) -> Image.Image:
    """Pillow's own limit would refuse a phone's largest photos. It is global, so it is put back."""
    if (format_ := _format_of(path)) == "HEIF":
        from pi_heif import HeifImageFile

        return cast(Image.Image, HeifImageFile(path))  # registering it would change Pillow for the caller
    with _PILLOW_LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=[format_])
        finally:
            Image.MAX_IMAGE_PIXELS = limit
