"""A build, from the request to the checked files."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from edgeproof.data import open_dataset
from edgeproof.data.arrays import ARRAY_SUFFIXES
from edgeproof.export.cache_key import inputs_sha256, tool_versions
from edgeproof.export.checker import Checker
from edgeproof.export.compiler import Compiler, Draft, file_name_of
from edgeproof.export.firmware import write_sources
from edgeproof.export.folder import has_sha256, open_folder
from edgeproof.export.half_check import range_samples
from edgeproof.export.profiles import PROFILES, Profile, profile_for
from edgeproof.export.reference import Outputs, Reference, reference_of
from edgeproof.export.sampling import Sampling
from edgeproof.export.tuning import require_real_times, tune
from edgeproof.export.writers.c_sources import source_names
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.graph import Graph
from edgeproof.models.cost import macs
from edgeproof.models.frontends.resolving import resolve_held
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import HeldNet, SavedNet, Source, ZooNet
from edgeproof.models.trained import stored_int8
from edgeproof.quantize.settings import Settings
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.spec.artifact import FORMATS, LABELS_NAME, Card, is_manifest, sha256_of
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import (
    MANIFEST_NAME,
    Device,
    File,
    Format,
    Manifest,
    Precision,
    Recipe,
    Verification,
)
from edgeproof.support.child import deep_recursion, in_child
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from edgeproof.support.progress import note


@dataclass(frozen=True)
class Options:
    """What to make of a model."""

    int8: bool = False
    float16: bool = False
    formats: tuple[Format, ...] = FORMATS
    out: Path | None = None  # by default artifacts/<name>
    calibration: Path | None = None
    calibration_images: int = 200  # at most
    data: Path | None = None
    max_drop: float = 1.0
    all_int8: bool = False  # implies int8
    as_written: bool = False  # also write each file without our rewrites, to compare
    tune: str | None = None  # the target on which candidates are timed
    settings: Settings = Settings()  # noqa: RUF009 (it is frozen)
    for_: Device = "cpu"  # "npu" and "mcu" imply int8
    half_math: bool = False  # implies float16

    def __post_init__(self) -> None:
        if not (math.isfinite(self.max_drop) and 0 <= self.max_drop <= 100):
            raise EdgeproofError(f"--max-drop {self.max_drop:g} is out of range. Give points, from 0 to 100.")
        if self.calibration_images < 1:
            raise EdgeproofError(f"--calibration-images {self.calibration_images} is too few. Use 1 or more.")
        if not self.formats or not set(self.formats) <= set(FORMATS):
            raise EdgeproofError(f"--format {', '.join(self.formats)} is unknown. Use tflite or onnx.")
        if self.for_ not in PROFILES:
            raise EdgeproofError(f"--for {self.for_} is unknown. Use one of {', '.join(PROFILES)}.")
        if self.half_math and ("tflite" not in self.formats or self.for_ not in ("cpu", "gpu")):
            raise EdgeproofError(
                "--half-math is for a .tflite on a CPU or a GPU. Leave it out, or --format and --for."
            )
        # Arrays also say what the inputs are, which a float file needs to know too.
        has_photos = self.calibration and self.calibration.suffix.lower() not in ARRAY_SUFFIXES
        if has_photos and "int8" not in self.precisions:
            raise EdgeproofError("--calibration is only for int8 files. Add --int8, or leave it out.")

    def folder_for(self, name: str) -> Path:
        return self.out or Path("artifacts", name)

    @property
    def precisions(self) -> tuple[Precision, ...]:
        wanted: dict[Precision, bool] = {
            "float32": True,
            "float16": self.float16 or self.half_math,
            "int8": self.int8 or not self.profile.allows_float_ops,
        }
        return tuple(precision for precision, is_wanted in wanted.items() if is_wanted)

    @property
    def profile(self) -> Profile:
        return profile_for(self.for_, self.all_int8)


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
        folder.require_room_for(reference.spec)
        exporter = Exporter(reference, options, folder.staging, _stored_network(source, options))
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
    is_whole = len(files) == len(_kinds(options)) and (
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
    data, calibration = (open_dataset(path) if path else None for path in (options.data, options.calibration))
    calibrates = "int8" in options.precisions and not _uses_stored_int8(source, options)
    return Sampling(data, calibration, calibrates, options.calibration_images, source.seed)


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


def _stored_network(source: Source, options: Options) -> tuple[Graph, Recipe] | None:
    if not _uses_stored_int8(source, options):
        return None
    assert isinstance(source.net, SavedNet) and source.training
    return read_graph(stored_int8(source.net.path)), source.training.recipe


def compiler_for(
    reference: Reference,
    options: Options,
    stored: tuple[Graph, Recipe] | None = None,
    is_source: bool = False,
) -> Compiler:
    """A network that `is_source` exists nowhere else, so later builds take its float .tflite."""
    source, graph = reference.source, reference.graph
    settings = replace(options.settings, max_drop=options.max_drop)
    if not source.weights.trained:
        settings = settings.for_random_weights(graph)
    elif reference.calibration and reference.calibration.origin.stand_in:
        settings = settings.for_stand_ins(is_proven=isinstance(source.net, ZooNet))
    if source.training and (source.training.sparsity or source.training.clusters):
        settings = settings.for_compressed_weights()
    card = Card(
        name=source.name,
        precision="float32",
        trained=source.weights.trained,
        spec=reference.spec,
        macs=macs(graph),
        weights_sha256=reference.weights_sha256,
        is_source=is_source,
    )
    return Compiler(
        graph,
        card,
        reference.calibration,
        settings,
        options.profile,
        stored,
        options.half_math,
        range_samples(reference),
    )


def file_names(model: str, options: Options) -> list[str]:
    """Of what a build writes beside its labels and its manifest."""
    files = [
        file_name_of(model, format_, precision, as_written)
        for as_written, precision, format_ in _kinds(options)
    ]
    has_firmware = options.profile.writes_c and "tflite" in options.formats
    return [*files, *source_names(model)] if has_firmware else files


def _kinds(options: Options) -> list[tuple[bool, Precision, Format]]:
    return list(product(sorted({False, options.as_written}), options.precisions, options.formats))


class Exporter:
    """The one way from a Reference to checked files. They wait in `staging` until their folder takes them."""

    def __init__(
        self,
        reference: Reference,
        options: Options,
        staging: Path,
        stored: tuple[Graph, Recipe] | None = None,
        teacher: Outputs | None = None,
    ) -> None:
        """`teacher` has the outputs of the model that this one was distilled from, on the same samples."""
        self._reference, self._options, self._staging, self._teacher = reference, options, staging, teacher
        self._checker = Checker(reference, options.max_drop, staging, stored[0] if stored else None, teacher)
        self._compiler = compiler_for(reference, options, stored, is_source=teacher is not None)

    def draft(self, format_: Format, precision: Precision, as_written: bool = False) -> Draft:
        """The first that passes against its own network, or else the last. The work on it is kept."""
        for draft in self._compiler.drafts(self._staging, format_, precision, as_written):
            if self._checker.passes(draft):
                break
        return draft

    def checked_files(self, inputs: str, tune_on: Target | None = None) -> Manifest:
        """`inputs` is the hash of all that decided them. Raises CheckFailedError if one falls short."""
        files = []
        for as_written, precision, format_ in _kinds(self._options):
            draft = self.draft(format_, precision, as_written)
            if tune_on and not as_written:
                draft = tune(self._compiler, draft, tune_on, self._checker.passes)
            files.append(self._entry(draft, inputs))
        source, spec = self._reference.source, self._reference.spec
        return Manifest(
            name=source.name, weights=source.weights, seed=source.seed, files=tuple(files), spec=spec
        )

    def _entry(self, draft: Draft, inputs: str) -> File:
        checker, profile = self._checker, self._options.profile
        verification = checker.require_pass(draft)
        is_firmware = profile.writes_c and (draft.format, draft.precision) == ("tflite", "int8")
        return File(
            name=draft.path.name,
            format=draft.format,
            precision=draft.precision,
            sha256=sha256_of(draft.path),
            size=draft.path.stat().st_size,
            oldest_runtime=draft.oldest_runtime,
            profile=profile.name,
            tools=tool_versions(),
            inputs_sha256=inputs,
            recipe=draft.recipe,
            verification=verification,
            in_half_math=self._in_half_math(draft),
            held_out=checker.held_out(draft),
            quantization=draft.quantization,
            sources=write_sources(draft.path) if is_firmware else (),
        )

    def _in_half_math(self, draft: Draft) -> Verification | None:
        """A float32 file that falls short there is written without this figure. It is the way out for a
        model that float16 cannot hold, and every GPU can be told to run it in float32."""
        try:
            return self._checker.in_half_math(draft)
        except CheckFailedError:
            if draft.precision != "float32":
                raise
        note(
            f"{draft.path.name} is right only in float32, and LiteRT's GPU delegate computes in float16 "
            "unless told not to. Set precisionLossAllowed to false, or the GPU's precision to FP32."
        )
        return None
