"""edgeproof.train"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Unpack

from rich.console import RenderableType

from edgeproof.api.call import Call, calling, lists_keywords
from edgeproof.api.keywords import (
    Architecture,
    File,
    KerasModel,
    PathLike,
    Pictures,
    Samples,
    Seed,
    Weights,
    as_path,
    within,
)
from edgeproof.api.models import request_for
from edgeproof.api.samples import samples_path
from edgeproof.data.memory import Ends, Reader
from edgeproof.data.photos import Photos
from edgeproof.export import training
from edgeproof.export.training.job import TrainingOptions
from edgeproof.models.trained import training_of
from edgeproof.runtime_bench.signature import USUAL_SIZE
from edgeproof.runtime_bench.tables import plain
from edgeproof.support.display import Printable
from edgeproof.support.errors import EdgeproofError

_SPARSITY, _CLUSTERS = 0.75, 16
_PICTURES = Ends({"x": (USUAL_SIZE, USUAL_SIZE, 3)})


class TrainResult(Printable, training.Trained):
    """It stands for its file wherever a path is taken."""

    def __fspath__(self) -> str:
        return str(self.path)

    def parts(self) -> Iterable[RenderableType]:
        return map(plain, (f"Wrote {self.path}", *self.training.summary()))


class TrainKeywords(Architecture, Pictures, total=False):
    out: File | None
    epochs: Annotated[int, within(0, 10_000)] | None
    batch: Annotated[int, within(2, 4096)] | None
    learning_rate: float | None
    mirror: bool | None
    seed: Seed
    qat: bool
    all_int8: bool
    prune: bool
    sparsity: float | None
    cluster: bool
    clusters: Annotated[int, within(2, 256)] | None
    max_drop: float
    weights: Weights


@lists_keywords
def train(model: PathLike | KerasModel, data: Samples, **keywords: Unpack[TrainKeywords]) -> TrainResult:
    """Train or fine-tune a classifier on pictures and their classes, and write a .keras file for `build`.

    The keywords are the options of `edgeproof train`. A Keras model is copied, and left as it is.
    """
    with calling(TrainKeywords, keywords) as call:
        options = call.make(
            TrainingOptions,
            sparsity=call.get("sparsity", _SPARSITY if call.get("prune") else None),
            clusters=call.get("clusters", _CLUSTERS if call.get("cluster") else None),
        )
        remembers_classes = isinstance(model, str | os.PathLike) and training_of(as_path(model))
        photos = _photos(data, call, needs_labels=not (remembers_classes or "labels" in call))
        trained = training.train(request_for(model, call), photos, call.get("out"), options)
        return TrainResult(trained.path, trained.training)


def _photos(data: Samples, call: Call, needs_labels: bool) -> Path:
    call["data"] = data
    path = samples_path(call, "data", Reader("data=", lambda: _PICTURES), as_classes=True)
    if not path:
        raise EdgeproofError("data= is None. Give a folder of photos, or pictures and their classes.")
    if needs_labels and path.is_relative_to(call.folder_for("data")):
        if not (names := Photos.open(path).names):
            raise EdgeproofError(
                "data= has no classes. Give (pictures, classes), or an iterable of such pairs."
            )
        if all(map(str.isdecimal, names)):  # which would be sorted as text: 0, 1, 10, 2
            call.set_labels(getattr(data, "class_names", None) or range(max(map(int, names)) + 1))
    return path
