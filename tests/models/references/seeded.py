"""Weights and pixels that the references and the tests each draw for themselves, so neither is stored."""

import json
import lzma
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

FOLDER = Path(__file__).parent
KEPT_LOGITS = slice(None, None, 10)
PHOTOS = ("chelsea.png", "coffee.png", "astronaut.png")  # in scikit-image


def tensor(name, shape, gain):
    draw = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) - np.float32(0.5)
    if len(shape) > 1:
        return draw * np.float32(gain)
    is_scale = name.endswith(("weight", "running_var", "gamma", "moving_variance"))
    return np.asarray(1 + draw if is_scale else 0.4 * draw, np.float32)


def pixels(size):
    return np.random.default_rng(size).integers(0, 256, (size, size, 3), np.uint8)


def photo(name):
    return Path(find_spec("skimage").origin).parent / "data" / name


def corners(size):
    """Parts of the photos that no resampling has touched."""
    return np.stack([np.asarray(Image.open(photo(name)))[:size, :size] for name in PHOTOS])


def read(name):
    return json.loads(lzma.decompress((FOLDER / f"{name}.json.xz").read_bytes()))


def write(name, records):
    (FOLDER / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(records).encode()))
