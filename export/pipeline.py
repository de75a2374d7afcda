"""A build, from the request to the checked files."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from edgeproof import __version__
from edgeproof.core.arrays import Pixels
from edgeproof.core.artifact import sha256_of
from edgeproof.core.child import in_child
from edgeproof.core.labels import Labels
from edgeproof.core.manifest import File, Manifest, Verification, Weights
from edgeproof.core.runner import Runner
from edgeproof.export.compiler import Compiler, Draft
from edgeproof.export.folder import open_folder
from edgeproof.export.options import Options
from edgeproof.export.photos import choose_photos
from edgeproof.export.reference import Answers, Reference, reference_of
from edgeproof.export.rewrites.plan import Files, Plan
from edgeproof.export.tuning import require_real_times, tune
from edgeproof.export.verify import as_evidence, measure, require_pass, require_skill, shortfall
from edgeproof.models.request import ModelRequest, resolve
from edgeproof.models.source import Source
from edgeproof.models.trained import Training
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
    source = resolve(request, options.data) if isinstance(request, ModelRequest) else request
    return _build(source, options, partial(in_child, f"Converting {source.name}", reference_of, source))


def build_model(
    model: Any,
    name: str,
    options: Options = _FLOAT32_ONLY,
    pixels: str | None = None,
    labels: Sequence[str] | None = None,
    trained: bool = True,
    **image: Any,
) -> Build:
    """A Keras 2 or 3 model in memory, which is left as it is. If not `trained`, the files get random weights.

    `image` takes a ModelRequest's `size`, `resize`, `crop` and `resample`.
    """
    from edgeproof.models.saved.inference import source_of
    from edgeproof.models.saved.keras_model import KerasNetwork

    request = ModelRequest(name, None if trained else "random", pixels=pixels, **image)
    network = KerasNetwork(name, model, request.size)
    digest = hashlib.sha256(b"".join(weight.tobytes() for weight in model.get_weights())).hexdigest()
    weights = Weights(source="a Keras model in memory", trained=True, sha256=digest)
    source = source_of(
        network, name, weights, request, Labels(names=tuple(labels)) if labels else None, options.data
    )
    return _build(source, options, partial(reference_of, source, network=network))


def _build(
    source: Source, options: Options, run_original: Callable[[Sequence[Pixels], Path], Reference]
) -> Build:
    calibration, checking = choose_photos(source, options)
    with ExitStack() as stack:
        target = stack.enter_context(open_target(options.tune)) if options.tune else None
        if target:
            require_real_times(target)
        path = options.out or ARTIFACTS / source.name
        folder = stack.enter_context(open_folder(path, source.name, source.labels.to_text()))
        reference = run_original(checking.pixels, folder.staging)
        require_skill(source.name, reference.answers, checking)
        compiler, classes = Compiler(reference.graph, source, calibration, options), len(source.labels)
        # With none of the user's photos, the proof has two links: original to stored network, and that to file.
        training = source.training if "int8" in options.precisions and checking.origin.stand_in else None

        @cache
        def result_of(draft: Draft) -> Verification:
            if not (training and draft.precision == "int8"):
                return measure(draft, checking, reference.answers, options.max_drop)
            require_pass(draft, as_evidence(training.held_out, options.max_drop), classes)
            stored = Runner(compiler.in_int8(Plan(Files.TFLITE_INT8))[0])
            expected = Answers.write(folder.staging / "stored", stored(checking.pixels)[0])
            result = measure(draft, checking, expected, options.max_drop)
            return result.model_copy(update={"against": "stored int8 network"})

        files = []
        for precision, format_ in product(options.precisions, options.formats):
            draft = compiler.write(folder.staging, format_, precision)
            if target:
                draft = tune(
                    compiler, draft, target, lambda one: not shortfall(one.precision, result_of(one), classes)
                )
            require_pass(draft, result_of(draft), classes)
            files.append(_entry(draft, result_of(draft), training if precision == "int8" else None))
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


def _entry(draft: Draft, verification: Verification, training: Training | None) -> File:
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
        held_out=training.held_out if training else None,
    )
