"""What `train` adds to the .keras file that it writes. Keras itself passes over both entries."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from edgeproof.models.limits import require_size
from edgeproof.spec.figures import ClassScore, Score
from edgeproof.spec.manifest import Origin, Recipe, Verification, Weights
from edgeproof.spec.migrations import training_to_2, with_new_defaults
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.record import Document
from edgeproof.support.atomic import replacing
from edgeproof.support.errors import EdgeproofError

_RECORD, _INT8, _WEIGHTS = "edgeproof/training.json", "edgeproof/int8.tflite", "model.weights.h5"
_CLASSES_SHOWN = 30


class Training(Document):
    migrations = (training_to_2, with_new_defaults)

    format: int = 3
    start: Weights  # that it was trained from
    spec: ModelSpec
    photos: Origin
    seed: int = 0  # by which some of the photos were held out
    epochs: int
    sparsity: float | None = None
    clusters: int | None = None
    recipe: Recipe  # of the int8 network that is stored
    held_out: Verification  # of that network against the float one, on photos that neither was fitted to
    recalls: tuple[ClassScore, ...] = ()  # of each class, on those photos
    compressed: Score | None = None  # against the model before it was pruned, clustered or trained in int8
    sha256: str = ""  # of the float weights and the int8 network, which belong together

    def summary(self) -> Iterator[str]:
        """The held-out figures, in which each class counts alike."""
        recalls = sorted(self.recalls, key=lambda one: one.original)
        exact, rounded = fmean(one.original for one in recalls), fmean(one.value for one in recalls)
        yield (
            f"On {self.held_out.images.count} held-out photos it scores {exact:.1f}% in float "
            f"and {rounded:.1f}% in int8 (KL {self.held_out.kl:.4f}), as the mean of its classes' recalls:"
        )
        for one in recalls[:_CLASSES_SHOWN]:
            photos = f"{one.count} photo{'s' * (one.count != 1)}"
            yield f"  {one.original:5.1f}%  {one.name}, of {photos}{'' if one.original else ' (not learned)'}"
        if rest := recalls[_CLASSES_SHOWN:]:
            yield f"  and {len(rest)} more classes, at {rest[0].original:.1f}% or better"
        if score := self.compressed:
            yield (
                f"Its top-1 was {score.original:.1f}% before it was compressed, and is {score.value:.1f}%: "
                f"it loses from {score.least_loss:.1f} to {score.most_loss:.1f} points, with 99% confidence."
            )


def training_of(path: Path) -> Training | None:
    """None for any file that `train` did not write."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if _RECORD not in archive.namelist():
                return None
            require_size(path, sum(entry.file_size for entry in archive.infolist()))
            training = Training.parse(archive.read(_RECORD), path)
            if training.sha256 == _digest(archive.read(_WEIGHTS), archive.read(_INT8)):
                return training
    except (zipfile.BadZipFile, KeyError, zlib.error):
        pass
    raise EdgeproofError(f"{path} was changed or damaged after training. Copy it again, or train again.")


def stored_int8(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return archive.read(_INT8)


def write_trained(path: Path, plain: Path, training: Training, int8: bytes) -> None:
    """`plain` is the model as Keras saved it."""
    with (
        replacing(path) as partial,
        zipfile.ZipFile(plain) as saved,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name in saved.namelist():
            archive.writestr(name, saved.read(name))
        training = training.model_copy(update={"sha256": _digest(saved.read(_WEIGHTS), int8)})
        archive.writestr(_RECORD, training.to_json())
        archive.writestr(_INT8, int8)


def _digest(weights: bytes, int8: bytes) -> str:
    return hashlib.sha256(weights + int8).hexdigest()
