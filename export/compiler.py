"""From the float Graph to the bytes of each file: rewrite, quantize, rewrite again, write."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from edgeproof.data.samples import Sample, Samples
from edgeproof.export.integer_outputs import IntegerOutputs
from edgeproof.export.naming import with_named_ends
from edgeproof.export.profiles import Profile
from edgeproof.export.resizing import smaller_inputs
from edgeproof.export.rewrites.dense import centre_logits
from edgeproof.export.rewrites.integer_ends import ends_of, with_integer_ends
from edgeproof.export.rewrites.layout import fold_pad
from edgeproof.export.rewrites.parts import Levelled
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.export.rewrites.response_norm import open_response_norm
from edgeproof.export.tiling.budget import RamBudget, fitted, too_large
from edgeproof.export.writers.onnx_file import OLDEST_RUNTIME, write_onnx
from edgeproof.export.writers.tflite_file import write_tflite
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.gpu_delegates import obstacles
from edgeproof.graph.graph import COPIES, Graph, Op
from edgeproof.graph.memory import in_leanest_order
from edgeproof.graph.op_versions import oldest_runtime
from edgeproof.quantize.assignment import ANY_RUNTIME, OTHER_RUNTIMES, PHONES, Devices
from edgeproof.quantize.costs import Core, float_share, half_saving, int8_cycles
from edgeproof.quantize.ends import float_only_ops
from edgeproof.quantize.half_range import in_half_range, keep_epsilon
from edgeproof.quantize.quantizer import Quantizer, with_images_marked
from edgeproof.quantize.settings import Settings
from edgeproof.spec.artifact import Card
from edgeproof.spec.manifest import Format, IntegerEnds, Part, Precision, Ram, Recipe
from edgeproof.support.errors import EdgeproofError

# The type that the 8-bit kernels of each format compute in.
_END_TYPES = {"tflite": np.dtype(np.int8), "onnx": np.dtype(np.uint8)}
_ANY_RAM = RamBudget()
_WORTH_HALF = 0.01  # of an int8 file's time, which half precision must save
_SOFTMAX_CYCLES, _SOFTMAX_SHARE = 15, 0.02  # for each value on LiteRT's kernel, and of the file's time


@dataclass(frozen=True)
class Draft:
    """A file that is written, and not yet checked."""

    path: Path
    format: Format
    precision: Precision
    oldest_runtime: str
    recipe: Recipe
    quantization: IntegerEnds | None = None
    on_gpu: bool = False
    half_graph: Graph | None = field(default=None, repr=False)  # its own, if a device may run it in float16
    ram: Ram | None = None


def file_name_of(model: str, format_: Format, precision: Precision, as_written: bool = False) -> str:
    return f"{model}{'.as_written' * as_written}.{precision}.{format_}"


class Compiler:
    def __init__(
        self,
        graph: Graph,
        card: Card,
        calibration: Samples | None,
        settings: Settings,
        profile: Profile,
        stored: tuple[Graph, Recipe] | None = None,
        half_math: bool | None = None,
        range_samples: Sequence[Sample] = (),
        ram: RamBudget = _ANY_RAM,
    ) -> None:
        """Without `calibration`, int8 files come from `stored`, the network that `train` kept. With
        `half_math`, the float16 .tflite asks to compute in half precision; the int8 one does unless that is
        False. Each file that may do so is brought into float16's range, as far as `range_samples` show it."""
        self._int8_may_use_half = half_math is not False and bool(range_samples)
        self._half_math, self._range_samples = bool(half_math), range_samples
        self._ram = ram
        self._exacter: set[Files] = set()  # kinds of file whose check asks for their recipe's exacter forms
        self._graph = with_images_marked(graph, card.spec)
        self._card, self._calibration, self._profile, self._stored = card, calibration, profile, stored
        self._settings = settings if profile.allows_float_ops else settings.without_float_layers()
        if profile.integer_ends:
            self._settings = settings.for_integer_ends()
        self._quantizers: dict[tuple[frozenset[str], Settings], Quantizer] = {}  # formats may share one
        self._integer_outputs = (
            IntegerOutputs(card.spec, calibration.inputs) if profile.integer_ends and calibration else None
        )

    def write(
        self,
        folder: Path,
        format_: Format,
        precision: Precision,
        flipped: Collection[str] = (),
        as_written: bool = False,
        rescales: bool = True,
        devices: Devices = PHONES,
    ) -> Draft:
        """Unless it `rescales`, a float file is not brought into float16's range. `devices` are those that
        an int8 .tflite for a CPU chooses its float layers for."""
        plan = self._plan(format_, precision, flipped, as_written)
        in_half, mixes_half = self._may_run_in_half(plan.files, precision), False
        parts: dict[str, tuple[Part, ...]] = {}
        if precision == "int8":
            devices = self._devices(plan, devices)
            graph, recipe, parts = self._in_int8(plan, devices)
            mixes_half = devices.has_half and _suits_half(graph) and half_saving(graph) >= _WORTH_HALF
            share = round(float_share(graph, Core.A76_HALF if mixes_half else Core.A76), 3)
            recipe = recipe.model_copy(update={"half_math": mixes_half, "float_share": share})
        else:
            graph, early = plan.before_quantizing(self._graph)
            recipe = Recipe(rewrites=early, half_math=plan.files is Files.TFLITE_HALF)
            if in_half and rescales:
                graph = self._fit_for_half(graph, precision)
        unlowered, ram = graph, None
        graph, late = plan.after_quantizing(graph, self._fit_float_ops if mixes_half else None)
        if precision == "int8":
            graph = self._finished(graph, format_)
        if self._profile.for_micro and plan.files is Files.TFLITE_INT8:
            graph, ram = self._in_ram(graph, unlowered, plan)
            late += ("tile",) * bool(ram.added_ops)
        recipe = recipe.model_copy(update={"rewrites": tuple(dict.fromkeys(recipe.rewrites + late))})

        has_integer_ends = precision == "int8" and self._profile.integer_ends
        ends = ends_of(graph, self._card.spec, parts) if has_integer_ends else None
        is_source = self._card.is_source and (format_, precision) == ("tflite", "float32")
        card = self._card.model_copy(
            update={"precision": precision, "quantization": ends, "is_source": is_source}
        )
        path = folder / file_name_of(card.name, format_, precision, as_written)
        path.write_bytes(self._encoded(graph, card, format_, recipe.half_math, plans_arena=bool(ram)))
        runtime = oldest_runtime(graph.ops) if format_ == "tflite" else OLDEST_RUNTIME
        half_graph = graph if in_half or mixes_half else None
        return Draft(path, format_, precision, runtime, recipe, ends, self._profile.on_gpu, half_graph, ram)

    def drafts(
        self, folder: Path, format_: Format, precision: Precision, as_written: bool = False
    ) -> Iterator[Draft]:
        """The file, and then in its place ever more precise ones, for a check that refuses it."""
        draft = self.write(folder, format_, precision, as_written=as_written)
        yield draft
        if precision == "float32" and draft.half_graph:  # fitting it for float16 may have raised an epsilon
            yield self.write(folder, format_, precision, as_written=as_written, rescales=False)
        if precision == "int8" and self._calibration:
            plan = self._plan(format_, precision, as_written=as_written)
            if self._integer_outputs and self._integer_outputs.rescale(plan):
                yield self.write(folder, format_, precision, as_written=as_written)
            devices = self._devices(plan, PHONES)
            ops = self._in_int8(plan, devices)[0].ops if plan.exacter else ()
            if any(op.kind == "FULLY_CONNECTED" for op in ops):
                self._exacter.add(plan.files)
                plan = self._plan(format_, precision, as_written=as_written)
                yield self.write(folder, format_, precision, as_written=as_written)
            quantizer = self._quantizer(plan, *self._for_quantizer(plan))
            while quantizer.keep_more_in_float(devices):
                yield self.write(folder, format_, precision, as_written=as_written)

    def int8_network(self) -> tuple[Graph, Recipe]:
        """As the quantizer leaves it, before the rewrites that suit one runtime's kernels."""
        return self._in_int8(self._plan("tflite", "int8"), ANY_RUNTIME)[:2]

    def give_up_half(self) -> None:
        """Later int8 files have their float layers in float32, and chosen for that."""
        self._int8_may_use_half = False

    def tunable(self, format_: Format, precision: Precision) -> list[str]:
        """The rewrites that are worth flipping for such a file."""
        return self._plan(format_, precision).tunable

    def _devices(self, plan: RewritePlan, wanted: Devices) -> Devices:
        if not (plan.files is Files.TFLITE_INT8 and self._profile.runs_int8_on_cpu) or plan.as_written:
            return OTHER_RUNTIMES
        may_use_half = self._int8_may_use_half and _suits_half(self._in_int8(plan, wanted)[0])
        return wanted if may_use_half else wanted.without_half()

    def _may_run_in_half(self, files: Files, precision: Precision) -> bool:
        """LiteRT's GPU delegate computes any file in float16, unless the app forbids it. An .onnx states its
        types, but TensorRT may choose float16 for whatever an int8 one leaves in float."""
        is_kept_in_float32 = files is Files.ONNX_FLOAT and precision == "float32"
        return files is Files.TFLITE_HALF or (self._profile.on_gpu and not is_kept_in_float32)

    def _fit_for_half(self, graph: Graph, precision: Precision) -> Graph:
        if not self._range_samples:
            return graph
        if precision != "int8":
            # No factor mends what all logits have in common, nor reaches the squares inside that op.
            graph = apply_rule(apply_rule(graph, centre_logits), open_response_norm)
        # The quantizer levels channels in its own way.
        graph = in_half_range(graph, self._range_samples, by_channel=precision != "int8")
        return apply_rule(graph, keep_epsilon)

    def _fit_float_ops(self, graph: Graph) -> Graph:
        """The same for those of an int8 graph."""
        return apply_rule(in_half_range(graph, self._range_samples), keep_epsilon)

    def _encoded(
        self, graph: Graph, card: Card, format_: Format, half_math: bool, plans_arena: bool
    ) -> bytes:
        if format_ == "onnx":
            return write_onnx(graph, card, symmetric=self._profile.on_gpu)
        if self._profile.on_gpu and (obstacle := next(obstacles(graph), None)):
            raise EdgeproofError(
                f"{obstacle}. Replace that layer, or build with --format onnx or without --for gpu."
            )
        return write_tflite(graph, card, half_math, plans_arena)

    def _finished(self, graph: Graph, format_: Format) -> Graph:
        if self._profile.integer_ends:
            graph = with_integer_ends(graph, _END_TYPES[format_])
            self._refuse([op for op in graph.ops if op.kind != "DEQUANTIZE" and not op.output.quantization])
        return in_leanest_order(graph) if self._profile.saves_memory and format_ == "tflite" else graph

    def _in_ram(self, graph: Graph, unlowered: Graph, plan: RewritePlan) -> tuple[Graph, Ram]:
        """`graph` is `unlowered` as the file would hold it without strips."""
        spec, budget = self._card.spec, RamBudget(tile=False) if plan.as_written else self._ram
        arena, ram = fitted(with_named_ends(graph, spec), budget)
        if budget.allows(arena.size) or not budget.is_strict:
            return arena.graph, ram

        def lowered(resized: Graph) -> Graph:
            return self._finished(plan.after_quantizing(resized)[0], "tflite")

        smaller = [(own, partial(lowered, resized)) for resized, own in smaller_inputs(unlowered, spec)]
        raise too_large(graph, spec, arena.size, budget, smaller)

    def _refuse(self, float_ops: Sequence[Op]) -> None:
        if float_ops:
            option = f"--for {self._profile.name}" if self._profile.integer_ends else "--all-int8"
            raise EdgeproofError(
                f"{float_ops[0].kind} at {float_ops[0].output.name} has no int8 kernel. "
                f"Replace that layer, or use --int8 in place of {option}."
            )

    def _plan(
        self, format_: Format, precision: Precision, flipped: Collection[str] = (), as_written: bool = False
    ) -> RewritePlan:
        files = Files.of(format_, precision, self._half_math)
        plan = RewritePlan(files, flipped, self._profile, as_written)
        return replace(plan, flipped=[*flipped, *plan.exacter]) if files in self._exacter else plan

    def _in_int8(
        self, plan: RewritePlan, devices: Devices
    ) -> tuple[Graph, Recipe, dict[str, tuple[Part, ...]]]:
        """With the parts of its outputs that it has divided."""
        network, rewrites = self._for_quantizer(plan)
        if not self._profile.allows_float_ops:
            self._refuse(float_only_ops(network.graph))
        if self._calibration is None:
            assert self._stored, "int8 needs calibration samples or a stored network"
            stored, recipe = self._stored
            return apply_rule(stored, fold_pad), recipe, {}
        quantized = self._quantizer(plan, network, rewrites).result(devices)
        recipe = Recipe(
            rewrites=rewrites,
            calibration=self._calibration.origin,
            passes=quantized.passes,
            float_layers=tuple(layer.name for layer in quantized.layers if layer.precision != "int8"),
            dynamic_layers=tuple(op.output.name for op in quantized.graph.ops if op.is_dynamic),
            layers=quantized.layers,
        )
        return quantized.graph, recipe, network.parts

    def _for_quantizer(self, plan: RewritePlan) -> tuple[Levelled, tuple[str, ...]]:
        """The float network, and the names of the rewrites that it has had."""
        graph, rewrites = plan.before_quantizing(self._graph)
        if not self._integer_outputs:
            return Levelled(graph), rewrites
        network, steps = self._integer_outputs.prepared(graph, plan)
        return network, rewrites + steps

    def _quantizer(self, plan: RewritePlan, network: Levelled, rewrites: Collection[str]) -> Quantizer:
        """`network` has had those rewrites."""
        assert self._calibration
        settings = replace(
            self._settings,
            symmetric=self._profile.on_gpu and plan.files in Files.ONNX,
            one_dense_scale=self._profile.for_micro,
            band_gates=self._settings.band_gates and self._profile.runs_int8_on_cpu,
        )
        if (key := (frozenset(rewrites), settings)) not in self._quantizers:
            graph, spec = network.graph, network.spec_from(self._card.spec)
            if self._may_run_in_half(plan.files, "int8"):
                graph = self._fit_for_half(graph, "int8")
            self._quantizers[key] = Quantizer(graph, spec, self._calibration.inputs, settings, network.ranges)
        return self._quantizers[key]


def _suits_half(graph: Graph) -> bool:
    """Whether an int8 network's float ops may. An array has no bounds, so none may read one. And a closing
    softmax then goes to LiteRT's own slow kernel, on every CPU, so it must be small."""
    arrays = {x for x in graph.inputs if not x.quantization}
    for op in graph.ops:
        if arrays.intersection(op.variables) and op.kind != "QUANTIZE":
            if op.kind not in COPIES:
                return False
            arrays.update(op.outputs)
    softmaxes = [op for op in graph.ops if op.kind == "SOFTMAX" and op.output in graph.outputs]
    return _SOFTMAX_CYCLES * sum(op.output.size for op in softmaxes) <= _SOFTMAX_SHARE * int8_cycles(
        graph.ops
    )
