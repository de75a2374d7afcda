"""The work of edgeproof.train, and its result."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from edgeproof.api import functions
from edgeproof.api.call import Call, calling
from edgeproof.api.declarations import as_path
from edgeproof.api.models import request_for
from edgeproof.api.options import CLUSTERS, SPARSITY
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

_PICTURES = Ends({"x": (USUAL_SIZE, USUAL_SIZE, 3)})


class TrainResult(Printable, training.Trained):
    """It stands for its file wherever a path is taken."""

    def __fspath__(self) -> str:
        return str(self.path)

    def parts(self) -> Iterable[RenderableType]:
        return map(plain, (f"Wrote {self.path}", *self.training.summary()))


def run(arguments: Mapping[str, Any]) -> TrainResult:
    model = arguments["model"]
    with calling(functions.train, arguments) as call:
        options = call.make(
            TrainingOptions,
            sparsity=call.get("sparsity", SPARSITY if call["prune"] else None),
            clusters=call.get("clusters", CLUSTERS if call["cluster"] else None),
        )
        remembers_classes = isinstance(model, str | os.PathLike) and training_of(as_path(model))
        photos = _photos(call, needs_labels=not (remembers_classes or "labels" in call))
        trained = training.train(request_for(model, call), photos, call.get("out"), options)
        return TrainResult(trained.path, trained.training)


def _photos(call: Call, needs_labels: bool) -> Path:
    path = samples_path(call, "data", Reader("data=", lambda: _PICTURES), as_classes=True)
    if not path:
        raise EdgeproofError("data= is None. Give a folder of photos, or images and their classes.")
    if needs_labels and path.is_relative_to(call.folder_for("data")):
        if not (names := Photos.open(path).names):
            raise EdgeproofError(
                "data= has no classes. Give (images, classes), or an iterable of such pairs."
            )
        if all(map(str.isdecimal, names)):  # which would be sorted as text: 0, 1, 10, 2
            call.set_labels(getattr(call["data"], "class_names", None) or range(max(map(int, names)) + 1))
    return path
