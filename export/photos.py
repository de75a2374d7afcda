"""The photos that a build calibrates on, and the others that it is checked on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeproof.core.arrays import Pixels
from edgeproof.core.artifact import sha256_of
from edgeproof.core.dataset import Dataset
from edgeproof.core.errors import EdgeproofError
from edgeproof.core.manifest import Images
from edgeproof.core.progress import note
from edgeproof.export.options import Options
from edgeproof.models.source import Source
from edgeproof.quantize.stand_ins import CALIBRATION_PHOTOS, HELD_OUT_PHOTOS, stand_ins

_STAND_IN_SOURCE = "crops of the sample photos in scikit-image and scikit-learn"
_CALIBRATION_CROPS, _CHECKING_CROPS = 96, 48
_UNTRAINED_CROPS = 16, 6
_MAX_UNLABELLED_CHECKS = 200


@dataclass(frozen=True)
class Photos:
    pixels: Sequence[Pixels]
    origin: Images
    classes: Sequence[int] | None = None


def choose_photos(source: Source, options: Options) -> tuple[Photos | None, Photos]:
    """Those to calibrate on, if there is an int8 file, and those to check on. No photo is in both."""
    trained = source.weights.trained
    data, own = (Dataset.open(folder) if folder else None for folder in (options.data, options.calibration))
    calibrating_crops, checking_crops = (_CALIBRATION_CROPS, _CHECKING_CROPS) if trained else _UNTRAINED_CROPS

    def real(dataset: Dataset, labelled: bool = False) -> Photos:
        origin = Images(source=dataset.root.resolve().name, count=len(dataset), stand_in=False)
        classes = dataset.classes(source.labels) if labelled and trained else None
        return Photos(dataset.pixels(source.preprocess), origin, classes)

    def crops(photos: Sequence[str], count: int) -> Photos:
        origin = Images(source=_STAND_IN_SOURCE, count=count, stand_in=True)
        return Photos(stand_ins(photos, count, source.preprocess, source.seed), origin)

    int8 = "int8" in options.precisions
    if not int8 or (not own and (source.imagenet or not trained)):
        checking = real(data, labelled=True) if data else crops(HELD_OUT_PHOTOS, checking_crops)
        return crops(CALIBRATION_PHOTOS, calibrating_crops) if int8 else None, checking
    if own and data and (unseen := _apart_from(own, data)):
        return real(unseen.sample(options.calibration_images, source.seed)), real(data, labelled=True)
    if not (pool := data or own):
        raise EdgeproofError(
            f"int8 needs photos like those that {source.name} was trained on. "
            "Pass --calibration DIR, or --data DIR with a folder for each class."
        )
    calibrating, rest = _split(pool, options.calibration_images, 0.5 if data else 0.75, source.seed)
    if not data:
        rest = rest.sample(_MAX_UNLABELLED_CHECKS, source.seed)
    note(f"Calibrating on {len(calibrating)} photos from {pool.root}, and checking on {len(rest)} others.")
    return real(calibrating), real(rest, labelled=bool(data))


def _split(pool: Dataset, most: int, share: float, seed: int) -> tuple[Dataset, Dataset]:
    calibrating = pool.sample(min(most, int(share * len(pool))), seed)
    rest = _apart_from(pool, calibrating)
    if not (calibrating and rest):
        raise EdgeproofError(
            f"{pool.root} has too few different photos to calibrate on some and check on others. "
            "Give it 20 or more."
        )
    return calibrating, rest


def _apart_from(dataset: Dataset, other: Dataset) -> Dataset:
    """`dataset` without the files that are in `other` too, under whatever name."""
    sizes = set(map(_size, dataset.paths)) & set(map(_size, other.paths))
    taken = {sha256_of(path) for path in other.paths if _size(path) in sizes}
    return dataset.without(
        path for path in dataset.paths if _size(path) in sizes and sha256_of(path) in taken
    )


def _size(path: Path) -> int:
    return path.stat().st_size
