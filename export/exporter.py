"""The one way from a model to checked files, for `build`, `train` and `shrink`."""

from dataclasses import replace
from pathlib import Path

from edgeproof.export.cache_key import tool_versions
from edgeproof.export.checker import Checker
from edgeproof.export.compiler import Compiler, Draft
from edgeproof.export.firmware import write_sources
from edgeproof.export.half_check import range_samples
from edgeproof.export.options import Options
from edgeproof.export.reference import Outputs, Reference
from edgeproof.export.tuning import tune
from edgeproof.graph.graph import Graph
from edgeproof.models.cost import macs
from edgeproof.models.source import ZooNet
from edgeproof.quantize.settings import ANY_DROP
from edgeproof.runtime_bench.targets import Target
from edgeproof.spec.artifact import Card, sha256_of
from edgeproof.spec.manifest import File, Format, Manifest, Precision, Recipe, Verification
from edgeproof.support.errors import CheckFailedError
from edgeproof.support.progress import note


class Exporter:
    """The files wait in `staging` until their folder takes them."""

    def __init__(
        self,
        reference: Reference,
        options: Options,
        staging: Path,
        stored: tuple[Graph, Recipe] | None = None,
        teacher: Outputs | None = None,
        is_source: bool = False,
    ) -> None:
        """`teacher` has the outputs of the model that this one was distilled from, on the same samples."""
        self._reference, self._options, self._staging = reference, options, staging
        self._checker = Checker(reference, options.max_drop, staging, stored[0] if stored else None, teacher)
        self._compiler = compiler_for(reference, options, stored, is_source)

    def draft(self, format_: Format, precision: Precision, as_written: bool = False) -> Draft:
        """The first that passes against its own network, or else the last. The work on it is kept."""
        for draft in self._compiler.drafts(self._staging, format_, precision, as_written):
            if self._checker.passes(draft):
                break
            if precision == "int8" and draft.recipe.half_math and self._checker.passes_here(draft):
                note(
                    f"The float layers of {draft.path.name} do not bear half precision, and stay in float32."
                )
                self._compiler.give_up_half()
                return self.draft(format_, precision, as_written)
        return draft

    def passes(self, draft: Draft) -> bool:
        return self._checker.passes(draft)

    def int8_network(self) -> tuple[Graph, Recipe]:
        """For `train` to store. The files' own calibration serves."""
        return self._compiler.int8_network()

    def checked_files(self, inputs: str, tune_on: Target | None = None) -> Manifest:
        """`inputs` is the hash of all that decided them. Raises CheckFailedError if one falls short."""
        files = []
        for as_written, precision, format_ in self._options.files:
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
        is_firmware = profile.for_micro and (draft.format, draft.precision) == ("tflite", "int8")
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
            sources=write_sources(draft.path, self._options.ram.most_bytes) if is_firmware else (),
            ram=draft.ram,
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
        if options.tune:  # for which float layers may be the faster ones
            settings = replace(settings, mixed_precision=options.settings.mixed_precision, max_drop=ANY_DROP)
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
        options.ram,
    )
