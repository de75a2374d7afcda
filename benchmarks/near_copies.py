"""Both errors of the search for near copies, and its cost: python -m benchmarks.near_copies DATA...

Each DATA is a folder of different photos, or an .npz of different arrays as `x`.
"""

import argparse
import io
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from edgeproof.data import Dataset, open_dataset
from edgeproof.data.images import read_image
from edgeproof.data.photos import Photos

_COPIED, _SET_ASIDE = 100, 200
_NOISES = 0.1, 0.2  # of each value's deviation over the set

Change = Callable[[Image.Image, random.Random], Image.Image]


def resaved(image: Image.Image, _: random.Random) -> Image.Image:
    image.resize((image.width * 3 // 4, image.height * 3 // 4)).save(file := io.BytesIO(), "JPEG", quality=50)
    return Image.open(file)


def brightened(image: Image.Image, draw: random.Random) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(draw.uniform(0.75, 1.25))


def mirrored(image: Image.Image, _: random.Random) -> Image.Image:
    return ImageOps.mirror(image)


def cropped(image: Image.Image, draw: random.Random) -> Image.Image:
    cut = draw.uniform(0.05, 0.2)
    left, top = draw.uniform(0, cut), draw.uniform(0, cut)
    box = np.multiply([left, top, left + 1 - cut, top + 1 - cut], image.size * 2)
    return image.resize(image.size, Image.Resampling.BILINEAR, tuple(box))


def turned(image: Image.Image, draw: random.Random) -> Image.Image:
    return image.rotate(draw.uniform(-15, 15), Image.Resampling.BILINEAR)


def shifted(image: Image.Image, draw: random.Random) -> Image.Image:
    return image.rotate(0, translate=[round(draw.uniform(-0.1, 0.1) * side) for side in image.size])


def mixed(image: Image.Image, draw: random.Random) -> Image.Image:
    for change in (mirrored, cropped, turned, brightened):
        image = change(image, draw)
    return image


CHANGES: tuple[Change, ...] = (resaved, brightened, mirrored, cropped, turned, shifted, mixed)


def copies_of(data: Dataset, folder: Path) -> Iterator[tuple[str, Dataset]]:
    if isinstance(data, Photos):
        draw, paths = random.Random(1), data.sample(_COPIED, seed=1).paths
        for change in CHANGES:
            (own := folder / change.__name__).mkdir()
            for index, path in enumerate(paths):
                change(read_image(path).convert("RGB"), draw).save(own / f"{index}.png", compress_level=1)
            yield change.__name__, open_dataset(own)
    else:
        x = np.load(data.root)["x"]
        for noise in _NOISES:
            added = np.random.default_rng(1).normal(0, noise * x.std(0), x[:_COPIED].shape)
            np.save(path := folder / f"{noise}.npy", x[:_COPIED] + added)
            yield f"noise {noise}", open_dataset(path)


def measure(path: Path) -> None:
    data, started = open_dataset(path), time.process_time()
    split = data.split(min(4 * _SET_ASIDE, len(data) // 2), seed=1, most=_SET_ASIDE)
    seconds, taken_along = time.process_time() - started, len(data) - len(split.rest) - len(split.distinct)
    print(f"{path}: {len(split.distinct)} of {len(data)} take {taken_along} along, in {seconds:.1f} CPU s")
    with tempfile.TemporaryDirectory() as folder:
        for name, copies in copies_of(data, Path(folder)):
            print(f"  {name}: {len(copies.apart_from(data))} of {len(copies)} missed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    for path in parser.parse_args().data:
        measure(path)
