"""`train` to a budget: from a folder of photos to the checked files of the best classifier that fits."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from edgeproof.data.photos import Photos
from edgeproof.export.budget import Budget, require_minutes
from edgeproof.export.folder import Folders, open_folder, with_checkpoints
from edgeproof.export.options import Options
from edgeproof.export.pipeline import Build, file_names
from edgeproof.export.training import check_out
from edgeproof.export.training.job import (
    FOR_TRAINING,
    TrainingOptions,
    new_labels,
    open_photos,
    split_for_training,
)
from edgeproof.models.limits import MAX_SIZE
from edgeproof.models.request import ModelRequest
from edgeproof.models.source import file_name
from edgeproof.runtime_bench.targets import open_target
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import Device, Manifest
from edgeproof.spec.tradeoff import Ranking
from edgeproof.support.child import in_child
from edgeproof.support.environment import environment
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import some_of

SMALLEST_SIZE = 32  # at which a backbone's last map is one pixel
ANY_MODEL = ""  # as a request's model
_FEWEST_A_CLASS = 20
_SPLIT_NAMES = ("train", "training")


@dataclass(frozen=True)
class SelectionOptions:
    data: Path
    budget: Budget
    training: TrainingOptions
    minutes: float = 12.0
    target: str = "cpu"
    for_: Device = "cpu"
    out: Path | None = None  # by default artifacts/<name>

    def __post_init__(self) -> None:
        require_minutes(self.minutes)
        _ = self.build  # which checks the rest
        if flags := self.training.compression:
            raise EdgeproofError(
                f"{flags} cannot go with {self.budget}. Leave that out, and then give `edgeproof train` "
                "the .keras file that this writes."
            )
        if self.out and self.out.suffix == ".keras":
            raise EdgeproofError(f"With {self.budget}, --out names a folder. Give one without .keras.")

    @property
    def build(self) -> Options:
        options = self.budget.build_options(self.for_, self.training.max_drop)
        return replace(options, all_int8=self.training.all_int8)

    @property
    def name(self) -> str:
        """The photos' own, so that a later run can replace the files whichever backbone it chooses."""
        data = self.data.resolve()
        return file_name(data.parent.name if data.stem.lower() in _SPLIT_NAMES else data.stem)

    @property
    def folder(self) -> Path:
        return self.out or self.build.folder_for(self.name)

    @property
    def model_file(self) -> Path:
        return self.folder / f"{self.name}.keras"


@dataclass(frozen=True)
class TrainingData:
    labels: Labels
    photos: Photos  # to rank and to train on
    held_out: Photos  # for the final figure and the files' check alone

    @classmethod
    def of(cls, data: Path, request: ModelRequest) -> Self:
        photos = open_photos(data)
        labels = new_labels(request, photos)
        sizes = Counter(photos.classes(labels))
        if rare := [name for place, name in enumerate(labels.names) if sizes[place] < _FEWEST_A_CLASS]:
            raise EdgeproofError(
                f"{data} has under {_FEWEST_A_CLASS} photos of {some_of(rare)}, too few to compare networks "
                "on. Add some, or name a model and leave the budget out."
            )
        held_out, rest = split_for_training(photos, labels, request.seed)
        note(f"Choosing and training on {len(rest)} photos, with {len(held_out)} more held out.")
        return cls(labels, rest, held_out)


def train_to_budget(
    request: ModelRequest, options: SelectionOptions, show: Callable[[Ranking], None]
) -> Build:
    """If it is stopped, the same call goes on from its last checkpoint. A child process calls `show`."""
    started, path, model_file = time.time(), options.folder, options.model_file
    _require_backbone(request, options.budget)
    open_target(options.target)  # tells of a slip before TensorFlow is imported
    with open_folder(path, options.name) as folder:
        folder.require_room_for_files(file_names(options.name, options.build))
        check_out(model_file, request)
        with with_checkpoints(folder) as folders, environment(**FOR_TRAINING):
            manifest = in_child("Training", _run, request, options, folders, started, show)
            check_out(model_file, request)  # again, since training took long
            folder.publish(manifest)
            (folder.staging / model_file.name).replace(model_file)
    return Build(path, manifest)


def _require_backbone(request: ModelRequest, budget: Budget) -> None:
    if isinstance(request.size, tuple) or not SMALLEST_SIZE <= (request.size or MAX_SIZE) <= MAX_SIZE:
        raise EdgeproofError(f"With {budget}, --size is one number from {SMALLEST_SIZE} to {MAX_SIZE}.")
    if request.model == ANY_MODEL:
        of_one_net = (request.weights, request.width, request.activation, request.groups, not request.shuffle)
        if any(of_one_net) or request.pixel_options.flags:
            raise EdgeproofError(
                "--weights, --width, --activation, --groups and the pixel options describe one network. "
                "Name it, or leave them out."
            )
    elif request.names_a_file:
        raise EdgeproofError(
            f"With {budget}, `edgeproof train` starts from the zoo. Leave the model out, "
            "or bring a trained one within the budget with `edgeproof shrink`."
        )


def _run(
    request: ModelRequest,
    options: SelectionOptions,
    folders: Folders,
    started: float,
    show: Callable[[Ranking], None],
) -> Manifest:
    data = TrainingData.of(options.data, request)
    folders.out.require_room_for_labels(data.labels)
    with open_target(options.target) as target:
        target.machine()  # a device that is missing shows before TensorFlow is imported
        from edgeproof.export.training.selection.run import BudgetRun

        return BudgetRun(request, options, data, target, folders).finish(started, show)
