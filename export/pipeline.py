"""A build, from the request to the checked files."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeproof.export.cache_key import inputs_sha256
from edgeproof.export.compiler import file_name_of
from edgeproof.export.exporter import Exporter
from edgeproof.export.folder import has_sha256, open_folder
from edgeproof.export.options import Options
from edgeproof.export.reference import Reference, reference_of
from edgeproof.export.sampling import Sampling
from edgeproof.export.tuning import require_real_times
from edgeproof.export.writers.c_sources import source_names
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.graph import Graph
from edgeproof.models.frontends.resolving import resolve_held
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import HeldNet, SavedNet, Source
from edgeproof.models.trained import stored_int8
from edgeproof.runtime_bench.targets import open_target
from edgeproof.spec.artifact import LABELS_NAME, is_manifest
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import (
    MANIFEST_NAME,
    Manifest,
    Recipe,
)
from edgeproof.support.child import deep_recursion, in_child

__all__ = ["Build", "Options", "build", "build_model", "cache_key", "earlier_build", "file_names"]


@dataclass(frozen=True)
class Build:
    folder: Path
    manifest: Manifest  # of the files that this build wrote

    @property
    def paths(self) -> list[Path]:
        return [self.folder / file.name for file in self.manifest.files]


_FLOAT32_ONLY = Options()


def build(model: str | ModelRequest | Source, options: Options = _FLOAT32_ONLY) -> Build:
    """A model of the zoo or a saved one. If a file falls short, raises CheckFailedError and writes none."""
    request = ModelRequest(model) if isinstance(model, str) else model
    source = resolve(request) if isinstance(request, ModelRequest) else request
    sampling, path = _sampling(source, options), options.folder_for(source.name)
    with ExitStack() as stack:
        target = stack.enter_context(open_target(options.tune)) if options.tune else None
        if target:
            require_real_times(target)
        inputs = _cache_key(source, options, sampling)
        folder = stack.enter_context(open_folder(path, source.name))
        folder.require_room_for_files(file_names(source.name, options))
        reference = _reference(source, sampling, folder.staging)
        folder.require_room_for_labels(reference.spec.labels)
        exporter = Exporter(reference, options, folder.staging, stored_network(source, options))
        manifest = exporter.checked_files(inputs, tune_on=target)
        folder.publish(manifest)
    return Build(path, manifest)


def build_model(
    model: Any,
    name: str,
    options: Options = _FLOAT32_ONLY,
    pixels: str | None = None,
    labels: Sequence[str] | None = None,
    trained: bool = True,
    **request: Any,
) -> Build:
    """A Keras 2 or 3 model in memory, which is left as it is. If not `trained`, the files get random weights.

    `request` takes a ModelRequest's `head`, `size`, `resize`, `crop`, `resample` and `seed`.
    """
    asked = ModelRequest(name, None if trained else "random", pixels=pixels, **request)
    return build(resolve_held(model, asked, Labels(names=tuple(labels)) if labels else None), options)


def earlier_build(source: Source, options: Options) -> Build | None:
    """The files of a build from the same inputs and versions, if they are all still there."""
    folder, inputs = options.folder_for(source.name), cache_key(source, options)
    if not is_manifest(folder / MANIFEST_NAME):
        return None
    manifest = Manifest.read(folder / MANIFEST_NAME)
    files = [
        file
        for file in manifest.files
        if file.inputs_sha256 == inputs
        and all(has_sha256(folder / name, sha256) for name, sha256 in file.hashes.items())
    ]
    is_whole = len(files) == len(options.files) and (
        not manifest.spec.labels or (folder / LABELS_NAME).is_file()
    )
    return Build(folder, manifest.model_copy(update={"files": tuple(files)})) if is_whole else None


def cache_key(source: Source, options: Options) -> str:
    return _cache_key(source, options, _sampling(source, options))


def _cache_key(source: Source, options: Options, sampling: Sampling) -> str:
    return inputs_sha256(
        source, replace(options, out=None, data=None, calibration=None), sampling.candidates()
    )


def _sampling(source: Source, options: Options) -> Sampling:
    calibrates = "int8" in options.precisions and not _uses_stored_int8(source, options)
    return Sampling.of(options.data, options.calibration, calibrates, options.calibration_images, source.seed)


def _reference(source: Source, sampling: Sampling, scratch: Path) -> Reference:
    if isinstance(source.net, HeldNet):
        with deep_recursion():
            return reference_of(source, sampling, scratch)
    return in_child(f"Converting {source.name}", reference_of, source, sampling, scratch)


def _uses_stored_int8(source: Source, options: Options) -> bool:
    """Whether the calibration that `train` did serves this build."""
    if not source.training or options.calibration or "int8" not in options.precisions:
        return False
    if options.profile.on_gpu:  # its graph and its scales are others
        return False
    return options.profile.allows_float_ops or not source.training.recipe.float_layers


def stored_network(source: Source, options: Options) -> tuple[Graph, Recipe] | None:
    """The int8 network that `train` kept, where it serves."""
    if not _uses_stored_int8(source, options):
        return None
    assert isinstance(source.net, SavedNet) and source.training
    return read_graph(stored_int8(source.net.path)), source.training.recipe


def file_names(model: str, options: Options) -> list[str]:
    """Of what a build writes beside its labels and its manifest."""
    files = [
        file_name_of(model, format_, precision, as_written)
        for as_written, precision, format_ in options.files
    ]
    has_firmware = options.profile.for_micro and "tflite" in options.formats
    return [*files, *source_names(model)] if has_firmware else files
