"""What a predict.py may need. It gets the definitions that it uses, and no others."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

Array = np.ndarray[Any, Any]
Size = tuple[int, int]  # width and height
Corners = tuple[float, float, float, float]  # left, top, right and bottom
Resize = Callable[[Image.Image, Size, Corners], Image.Image]  # of the part within the corners

HERE = Path(__file__).parent
LEAST_SCORE = 0.001  # below which no box counts
MOST_CANDIDATES = 3000  # that NMS looks at
MOST_BOXES = 100  # in one photo


class LiteRT:
    def __init__(self, path: Path, threads: int) -> None:
        self.interpreter = Interpreter(str(path), num_threads=threads)
        self.interpreter.allocate_tensors()
        self.inputs = [tensor["index"] for tensor in self.interpreter.get_input_details()]
        self.outputs = [tensor["index"] for tensor in self.interpreter.get_output_details()]

    def run(self, *tensors: Array) -> list[Array]:
        for index, tensor in zip(self.inputs, tensors, strict=True):
            self.interpreter.set_tensor(index, tensor)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self.outputs]


class OnnxRuntime:
    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs = [tensor.name for tensor in self.session.get_inputs()]

    def run(self, *tensors: Array) -> list[Array]:
        return list(self.session.run(None, dict(zip(self.inputs, tensors, strict=True))))


def shaped(values: Array, shape: tuple[int, ...]) -> Array:
    """Only axes of length 1 may differ, since any other reshape would scramble the values."""
    if np.squeeze(values).shape != tuple(side for side in shape if side != 1):
        raise ValueError(f"the model takes the shape {shape}, and not {np.shape(values)}")
    return np.reshape(values, shape)


def quantize(values: Array, scale: float, zero_point: int, dtype: type[np.integer[Any]]) -> Array:
    steps = np.rint(values.astype(np.float32) / scale) + zero_point
    return np.asarray(steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def dequantize(stored: Array, scale: float, zero_point: int) -> Array:
    return (stored.astype(np.float32) - zero_point) * np.float32(scale)


class Fitted(NamedTuple):
    """A photo as the model takes it."""

    pixels: Array
    place: Corners  # of the whole photo, in the input's pixels
    photo_size: Size


def upright(photo: Image.Image) -> Image.Image:
    """As a viewer shows it: turned as its EXIF says, in 8 bits, and on white where it is transparent."""
    photo = ImageOps.exif_transpose(photo)
    if photo.mode.startswith("I"):
        return Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo


def crop(photo: Image.Image, size: Size, fraction: float, resize: Resize) -> Fitted:
    """Keeps the central `fraction` of the short side."""
    zoom = max(int(size[0] / fraction) / photo.width, int(size[1] / fraction) / photo.height)
    width, height = (int(side * zoom + 1e-6) for side in photo.size)
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    seen = (
        -left * photo.width / width,
        -top * photo.height / height,
        (size[0] - left) * photo.width / width,
        (size[1] - top) * photo.height / height,
    )
    return Fitted(np.asarray(resize(photo, size, seen)), (left, top, left + width, top + height), photo.size)


def letterbox(
    photo: Image.Image, size: Size, fraction: float, color: int | tuple[int, int, int], resize: Resize
) -> Fitted:
    """Fits the whole photo into the central `fraction` of a frame of that colour."""
    zoom = fraction * min(size[0] / photo.width, size[1] / photo.height)
    width, height = (max(1, round(side * zoom)) for side in photo.size)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    frame = Image.new(photo.mode, size, color)
    frame.paste(resize(photo, (width, height), (0, 0, *photo.size)), (left, top))
    return Fitted(np.asarray(frame), (left, top, left + width, top + height), photo.size)


def stretch(photo: Image.Image, size: Size, resize: Resize) -> Fitted:
    """Keeps the whole photo, and not its aspect ratio."""
    return Fitted(np.asarray(resize(photo, size, (0, 0, *photo.size))), (0, 0, *size), photo.size)


def bicubic(photo: Image.Image, size: Size, seen: Corners) -> Image.Image:
    return photo.resize(size, Image.Resampling.BICUBIC, seen)


def antialiased(photo: Image.Image, size: Size, seen: Corners) -> Image.Image:
    return photo.resize(size, Image.Resampling.BILINEAR, seen)


def nearest(photo: Image.Image, size: Size, seen: Corners) -> Image.Image:
    return photo.resize(size, Image.Resampling.NEAREST, seen)


def bilinear(photo: Image.Image, size: Size, seen: Corners) -> Image.Image:
    """Reads four pixels for each, as tf.image.resize does. Pillow's own would antialias."""

    def along(axis: int, pixels: Array, start: float, stop: float, count: int) -> Array:
        centres = start + (np.arange(count) + 0.5) * (stop - start) / count - 0.5
        centres = centres.clip(0, pixels.shape[axis] - 1)
        before = pixels.take(np.floor(centres).astype(int), axis).astype(np.float32)
        after = pixels.take(np.ceil(centres).astype(int), axis).astype(np.float32)
        weights = (centres % 1).astype(np.float32).reshape(-1, *[1] * (pixels.ndim - axis - 1))
        return np.asarray(before + (after - before) * weights)

    left, top, right, bottom = seen
    rows = along(0, np.asarray(photo), top, bottom, size[1])
    return Image.fromarray(np.rint(along(1, rows, left, right, size[0])).astype(np.uint8))


def sigmoid(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(np.minimum(-logits, 80))))  # more would overflow float32


def softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(odds / odds.sum(-1, keepdims=True))


def both_classes(second: Array) -> Array:
    """A single output is the probability of the second of two classes."""
    return np.concatenate([1 - second, second])


def best(probabilities: Array, labels: list[str], top: int) -> list[dict[str, Any]]:
    return [
        {"index": index, "label": labels[index], "probability": float(probabilities[index])}
        for index in np.argsort(-probabilities, kind="stable")[:top].tolist()
    ]


def shares(classes: Array, labels: list[str], top: int) -> list[dict[str, Any]]:
    """The commonest classes, each with its share of the positions."""
    guesses = best(np.bincount(classes.ravel()) / classes.size, labels, top)
    return [guess for guess in guesses if guess["probability"]]


def over_photo(classes: Array, size: Size, fitted: Fitted) -> Array:
    """From a mask over an input of that size, to one over the photo. What the model did not see is -1."""
    extent = tuple(np.multiply(fitted.place, np.tile(np.divide(classes.shape[::-1], size), 2)))
    mask = Image.fromarray(classes.astype(np.int32))
    return np.asarray(mask.transform(fitted.photo_size, Image.Transform.EXTENT, extent, fillcolor=-1))


def described(kind: str, output: Array, **reading: Any) -> dict[str, Any]:
    values = output.reshape(output.shape[1:]) if output.shape[:1] == (1,) else output  # without its batch
    return {"kind": kind, "shape": values.shape, **reading, "values": values}


def from_centres(boxes: Array) -> Array:
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


def candidates(boxes: Array, scores: Array, min_score: float) -> Array:
    """Each box with its best class, best first: left, top, right, bottom, score and class."""
    rows = np.column_stack([boxes, np.max(scores, 1), np.argmax(scores, 1)]).astype(np.float32)
    rows = rows[rows[:, 4] >= max(min_score, LEAST_SCORE)]
    return rows[np.argsort(-rows[:, 4], kind="stable")[:MOST_CANDIDATES]]


def suppress(rows: Array, most_iou: float) -> Array:
    """NMS: drops each box that a better one of its class overlaps by more than that."""

    def area(starts: Array, ends: Array) -> Array:
        return np.asarray(np.maximum(ends - starts, 0).prod(-1))

    kept: list[Array] = []
    while len(rows) and len(kept) < MOST_BOXES:
        box, rows = rows[0], rows[1:]
        kept.append(box)
        shared = area(np.maximum(box[:2], rows[:, :2]), np.minimum(box[2:4], rows[:, 2:4]))
        either = area(box[:2], box[2:4]) + area(rows[:, :2], rows[:, 2:4]) - shared
        is_duplicate = (shared / np.maximum(either, 1e-9) > most_iou) & (rows[:, 5] == box[5])
        rows = rows[~is_duplicate]
    return np.reshape(kept, (-1, 6))


def in_photo(rows: Array, fitted: Fitted, labels: list[str]) -> list[dict[str, Any]]:
    """The boxes in the pixels of the upright photo. One that lies wholly outside it is dropped."""
    start, end = np.reshape(fitted.place, (2, 2))
    zoom = (end - start) / fitted.photo_size
    found = []
    for row in rows[:MOST_BOXES]:
        (left, top), (right, bottom) = np.clip((row[:4].reshape(2, 2) - start) / zoom, 0, fitted.photo_size)
        if left < right and top < bottom:
            box = {"index": int(row[5]), "label": labels[int(row[5])], "score": float(row[4])}
            found.append(box | {"left": left, "top": top, "right": right, "bottom": bottom})
    return found


def photos_in(path: Path) -> list[Path]:
    """The file itself, or the pictures under a folder."""
    if not path.is_dir():
        return [path]
    suffixes = ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif"
    return sorted(one for one in path.rglob("[!.]*") if one.suffix.lower() in suffixes)


def samples_in(path: Path, names: list[str]) -> Iterator[tuple[Array, ...]]:
    """Along the first axis of a .npy, or of an .npz with an array for each input. A lone input may be `x`."""
    stored = np.load(path)
    arrays = {"x": stored} if isinstance(stored, np.ndarray) else dict(stored)
    if len(names) == 1 and names[0] not in arrays:
        names = list(arrays) if len(arrays) == 1 else ["x"]
    if missing := [name for name in names if name not in arrays]:
        raise ValueError(f"it has no array named {' or '.join(missing)}")
    return zip(*(arrays[name] for name in names), strict=True)


def as_picture(pixels: Array) -> Image.Image:
    """From an array of 0 to 255, with its channels last or first."""
    if not 0 <= pixels.min() <= pixels.max() <= 255 or (pixels.max() <= 1 and np.any(pixels % 1)):
        raise ValueError("an image input takes pixels from 0 to 255")
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3):
        pixels = np.moveaxis(pixels, 0, 2)
    return Image.fromarray(np.rint(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).astype(np.uint8))


def as_lists(values: Array) -> Any:
    """For JSON, which has no arrays and no NaN."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
