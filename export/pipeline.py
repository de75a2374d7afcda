"""A build, from the request to the checked files."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from edgeproof import __version__
from edgeproof.core.arrays import Pixels
from edgeproof.core.artifact import sha256_of
from edgeproof.core.child import in_child
from edgeproof.core.labels import Labels
from edgeproof.core.logs import quiet
from edgeproof.core.manifest import File, Manifest, Verification
from edgeproof.core.progress import step
from edgeproof.export.compiler import Compiler, Draft
from edgeproof.export.folder import open_folder
from edgeproof.export.options import Options
from edgeproof.export.photos import choose_photos
from edgeproof.export.reference import Reference, reference_of
from edgeproof.export.tuning import require_real_times, tune
from edgeproof.export.verify import measure, require_pass, require_skill, shortfall
from edgeproof.models.request import ModelRequest, resolve
from edgeproof.models.source import Source
from edgeproof.runtime_bench.targets import open_target

ARTIFACTS = Path("artifacts")
_TOOLS = ("tensorflow", "keras", "numpy", "ai-edge-litert", "onnx", "onnxruntime")
_FLOAT32_ONLY = Options()


@dataclass(frozen=True)
class Build:
    folder: Path
    manifest: Manifest  # of the files that this build wrote

    @property
    def paths(self) -> list[Path]:
        return [self.folder / file.name for file in self.manifest.files]


def build(model: str | ModelRequest | Source, options: Options = _FLOAT32_ONLY) -> Build:
    """A model of the zoo or a saved one. If a file falls short, raises CheckFailedError and writes none."""
    request = ModelRequest(model) if isinstance(model, str) else model
    source = resolve(request) if isinstance(request, ModelRequest) else request
    return _build(
        source, options, lambda images: in_child(f"Converting {source.name}", reference_of, source, images)
    )


def build_model(
    model: Any,
    name: str,
    options: Options = _FLOAT32_ONLY,
    pixels: str | None = None,
    labels: Sequence[str] | None = None,
    trained: bool = True,
) -> Build:
    """A Keras model in memory, which is left as it is. If not `trained`, the files get random weights."""
    from edgeproof.models.saved import source_of

    source = source_of(model, name, pixels, Labels(names=tuple(labels)) if labels else None, trained)
    if trained:
        digest = hashlib.sha256(b"".join(weight.tobytes() for weight in model.get_weights())).hexdigest()
        source = replace(source, weights=source.weights.model_copy(update={"sha256": digest}))
    return _build(source, options, quiet()(lambda images: reference_of(source, images, model)))


def _build(source: Source, options: Options, run_keras: Callable[[Sequence[Pixels]], Reference]) -> Build:
    calibration, checking = choose_photos(source, options)
    with ExitStack() as stack:
        target = stack.enter_context(open_target(options.tune)) if options.tune else None
        if target:
            require_real_times(target)
        path = options.out or ARTIFACTS / source.name
        folder = stack.enter_context(open_folder(path, source.name, source.labels.to_text()))
        with step(f"Converting {source.name}, and running it in Keras"):
            reference = run_keras(checking.pixels)
        require_skill(source.name, reference.outputs, checking)
        compiler, classes = Compiler(reference.graph, source, calibration, options), len(source.labels)

        @cache
        def result_of(draft: Draft) -> Verification:
            return measure(draft, checking, reference.outputs, options.max_drop)

        files = []
        for precision, format_ in product(options.precisions, options.formats):
            draft = compiler.write(folder.staging, format_, precision)
            if target:
                draft = tune(compiler, draft, target, lambda one: not shortfall(one, result_of(one), classes))
            require_pass(draft, result_of(draft), classes)
            files.append(_entry(draft, result_of(draft)))
        manifest = Manifest(
            name=source.name,
            preprocess=source.preprocess,
            normalization=source.normalization,
            weights=source.weights,
            seed=source.seed,
            files=tuple(files),
        )
        folder.publish(manifest)
    return Build(path, manifest)


def _entry(draft: Draft, verification: Verification) -> File:
    return File(
        name=draft.path.name,
        format=draft.format,
        precision=draft.precision,
        sha256=sha256_of(draft.path),
        size=draft.path.stat().st_size,
        oldest_runtime=draft.oldest_runtime,
        tools={"edgeproof": __version__} | {tool: version(tool) for tool in _TOOLS},
        recipe=draft.recipe,
        verification=verification,
    )
