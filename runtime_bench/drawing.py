"""`predict --draw`: each photo with its boxes or its mask, in a folder where no photo is overwritten."""

import colorsys
import math
import os
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from edgeproof.data.images import comment_of
from edgeproof.runtime_bench.prediction import Box, Prediction
from edgeproof.spec.metrics import part_name
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.predictions import class_scores, probabilities
from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.arrays import Array
from edgeproof.support.atomic import replacing
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.overwriting import is_plain_file, is_taken
from edgeproof.support.text import printable

_MARK = "Drawn by edgeproof"  # in each file's comment, so that a later run knows which files it may replace
_JPEG_QUALITY = 90
_LEAST_SIDE = 256  # a smaller photo is enlarged, since a label would hide it
_TEXT_SHARE, _LEAST_TEXT = 1 / 40, 11  # of the photo's longer side, and in pixels
_LONGEST_LABEL = 40  # characters
_HUE_STEP = 0.618  # the golden ratio's, so that neighbouring classes differ most
_TINT = 0.5  # how much of a mask's colour covers the photo
_NOTHING = -1  # in a mask


class Drawings:
    def __init__(self, folder: Path, spec: ModelSpec, name: str, inputs: Sequence[Path]) -> None:
        """Raises if the model `name` has nothing to draw, or the folder cannot be made."""
        self._folder, self._mask = folder, next((one for one in spec.judged if one.is_mask), None)
        if not (spec.image and (spec.has_boxes or self._mask)):
            code = printable(spec.detector.file or "FILE.py") if spec.detector else "LAYOUT"
            raise EdgeproofError(
                f"{name} gives no boxes and no mask to draw. "
                f"Leave --draw out or, for a detector, add --decode {code}."
            )
        self._preprocess = spec.image.preprocess
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise EdgeproofError(f"Cannot make {folder}: {error.strerror}. Name another folder.") from None
        self._spoken_for = set(map(_key, inputs))
        self._next_numbers: dict[str, count[int]] = {}

    def holds(self, path: Path) -> bool:
        """Whether that is a drawing in this folder, of any run."""
        is_here = path.parent.resolve() == self._folder.resolve()
        return is_here and is_plain_file(path) and comment_of(path) == _MARK

    def add(self, photo: Image.Image, prediction: Prediction, name: Path) -> Path:
        """Saved under that name, as a JPEG unless it is a PNG's."""
        zoom = math.ceil(_LEAST_SIDE / max(photo.size))
        picture = photo.convert("RGB").resize((photo.width * zoom, photo.height * zoom))
        if self._mask:
            classes = _classes_of(self._mask, prediction.outputs[self._mask.name])
            _draw_mask(picture, _onto_photo(classes, self._preprocess, photo, picture), self._mask)
        _draw_boxes(picture, prediction.boxes, zoom)
        path, texts = self._free_path(name), PngImagePlugin.PngInfo()
        texts.add_text("comment", _MARK)
        try:
            with replacing(path) as partial:
                picture.save(partial, quality=_JPEG_QUALITY, comment=_MARK, pnginfo=texts, compress_level=1)
        except OSError as error:
            raise EdgeproofError(f"Cannot write {path}: {error.strerror or error}. Check --draw.") from None
        return path

    def _free_path(self, name: Path) -> Path:
        """cat.jpg, or else cat-2.jpg."""
        suffix = name.suffix if name.suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
        numbers = self._next_numbers.setdefault(name.stem + suffix, count(1))
        paths = (self._folder / f"{name.stem}{f'-{number}' * (number > 1)}{suffix}" for number in numbers)
        free = (path for path in paths if not is_taken(path) or self.holds(path))
        path = next(path for path in free if _key(path) not in self._spoken_for)
        self._spoken_for.add(_key(path))
        return path


def _key(path: Path) -> str:
    """Two names that differ only in case are one file on macOS."""
    return os.path.realpath(path).casefold()


def _classes_of(output: Output, values: Array) -> Array:
    """At each position of a mask."""
    shares = class_scores(probabilities(output, values))
    classes = shares.argmax(1)
    if output.kind == "scores" and output.width > 1:
        classes[shares.max(1) <= 0.5] = _NOTHING
    elif output.has_background:
        classes[classes == 0] = _NOTHING
    return np.asarray(classes.reshape(output.sides), np.int32)


def _onto_photo(classes: Array, preprocess: Preprocess, photo: Image.Image, picture: Image.Image) -> Array:
    """A mask covers the model's input. What a crop left out has no class."""
    height, width = classes.shape
    scale = np.tile([width / preprocess.width, height / preprocess.height], 2)
    extent = tuple(preprocess.placement(photo.size) * scale)
    mask = Image.fromarray(classes).transform(
        picture.size, Image.Transform.EXTENT, extent, fillcolor=_NOTHING
    )
    return np.asarray(mask)


def _draw_mask(picture: Image.Image, classes: Array, output: Output) -> None:
    present = [int(index) for index in np.unique(classes) if index != _NOTHING]
    for index in present:
        picture.paste(_colour(index), mask=Image.fromarray((classes == index) * np.uint8(255 * _TINT)))
    top = 0.0
    for index in present:  # the legend
        top = _draw_tag(picture, part_name(output, index, output.classes), 0, top, index)


def _draw_boxes(picture: Image.Image, best_first: Iterable[Box], zoom: int) -> None:
    """All frames go under all labels, and the best box's label on top."""
    boxes, size = list(best_first)[::-1], _text_size(picture)
    for box in boxes:
        corners = [zoom * side for side in (box.left, box.top, box.right, box.bottom)]
        ImageDraw.Draw(picture).rectangle(corners, outline=_colour(box.index), width=max(2, size // 6))
    for box in boxes:
        text = f"{box.label[:_LONGEST_LABEL]} {box.score:.0%}"
        _draw_tag(picture, text, zoom * box.left, zoom * box.top - _tag_height(size), box.index)


def _draw_tag(picture: Image.Image, text: str, left: float, top: float, index: int) -> float:
    """Moved into the picture if it would stick out. Gives its lower edge."""
    size, text = _text_size(picture), printable(text)
    font, margin, height = _font(size), size / 4, _tag_height(size)
    width = font.getlength(text) + 2 * margin
    left, top = max(0, min(left, picture.width - width)), max(0, top)
    pen = ImageDraw.Draw(picture)
    pen.rectangle((left, top, left + width, top + height), fill=_colour(index))
    pen.text((left + margin, top + height / 2), text, "black", font, anchor="lm")
    return top + height


def _text_size(picture: Image.Image) -> int:
    return max(_LEAST_TEXT, round(_TEXT_SHARE * max(picture.size)))


def _tag_height(text_size: int) -> float:
    return 1.4 * text_size


def _colour(index: int) -> tuple[int, ...]:
    """Light enough for black text."""
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb((index + 2) * _HUE_STEP % 1, 0.6, 1))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own has few letters beyond ASCII."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
