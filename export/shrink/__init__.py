"""`shrink`: from a model and samples of its task to the checked files of a smaller, faster one."""

import time
from pathlib import Path

from edgeproof.data import open_dataset
from edgeproof.export.folder import Folders, open_folder, with_checkpoints
from edgeproof.export.pipeline import Build, file_names
from edgeproof.export.shrink.options import ShrinkOptions
from edgeproof.export.training.job import FOR_TRAINING
from edgeproof.models.source import SavedNet, Source
from edgeproof.runtime_bench.targets import open_target
from edgeproof.spec.manifest import Manifest
from edgeproof.support.child import in_child
from edgeproof.support.environment import environment
from edgeproof.support.errors import EdgeproofError


def shrink(source: Source, options: ShrinkOptions) -> Build:
    """If it is stopped, the same call goes on from its last candidate."""
    started, path = time.time(), options.folder_for(source.name)
    open_target(options.target)  # these two tell of a slip before TensorFlow is imported
    open_dataset(options.data)
    if isinstance(source.net, SavedNet) and source.net.path.resolve().parent == path.resolve():
        _require_no_build_in(path, source.net.path)
    with open_folder(path, source.name) as folder:
        folder.require_room_for_files(file_names(source.name, options.build))
        with with_checkpoints(folder) as folders, environment(**FOR_TRAINING):
            manifest = in_child(f"Shrinking {source.name}", _run, source, options, folders, started)
            folder.publish(manifest)
    return Build(path, manifest)


def _require_no_build_in(folder: Path, model: Path) -> None:
    """A build removes the files of the one before it."""
    if model.suffix in (".tflite", ".onnx"):
        raise EdgeproofError(f"Writing to {folder} could replace {model.name}. Choose another --out.")


def _run(source: Source, options: ShrinkOptions, folders: Folders, started: float) -> Manifest:
    from edgeproof.export.shrink.run import run

    return run(source, options, folders, started)
