"""Limits on an int8 .tflite's time, size and RAM, and what a file costs on the target that they are for."""

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeproof.data.samples import Samples
from edgeproof.export.compiler import Compiler, Draft
from edgeproof.export.exporter import Exporter
from edgeproof.export.options import Options
from edgeproof.export.tiling.budget import RamBudget
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.graph import Graph
from edgeproof.graph.memory import peak_bytes
from edgeproof.quantize.settings import Settings
from edgeproof.runtime_bench.targets import Target
from edgeproof.runtime_bench.timing import time_files
from edgeproof.spec.artifact import Card
from edgeproof.spec.manifest import Device, Origin
from edgeproof.spec.model import ImageInput, ModelSpec
from edgeproof.spec.tradeoff import Costs
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError

# These passes change no op of the file, or none but a few that would stay in float.
_ROUGH = Settings().without(
    "leave_room", "equalize", "clip_ranges", "refit", "gptq", "correct_bias", "mixed_precision"
)
_ROUGH_SAMPLES = 2
_ONE_BYTE = 0.001  # kB
_SECONDS, _ROUNDS = 0.6, 2
_CARE = 3  # times as many rounds for a real file
# The real file has a longer card than a rough one, and a timed one must meet its limit when timed again.
_EXACT_MARGIN, _TIMED_MARGIN = 0.995, 0.97


@dataclass(frozen=True)
class Budget:
    faster: float | None = None
    max_ms: float | None = None
    max_kb: float | None = None
    max_ram_kb: float | None = None

    def __post_init__(self) -> None:
        if self.faster is not None and not 1 < self.faster < math.inf:
            raise EdgeproofError(f"--faster {self.faster:g} is out of range. Give a factor over 1, like 3.")
        for flag, value in self._flags().items():
            if not 0 < value < math.inf:
                raise EdgeproofError(f"{flag} {value:g} is out of range. Give a number over 0.")
        if self.faster and self.max_ms:
            raise EdgeproofError("--faster and --max-ms both limit the time. Leave one out.")

    def __bool__(self) -> bool:
        return bool(self._flags())

    def __str__(self) -> str:
        return " ".join(f"{flag} {value:g}" for flag, value in self._flags().items())

    def limits(self, original: Costs | None = None) -> Array:
        """As Costs.vector, with infinity for what is free. `faster` counts from the `original`."""
        ms = original.ms / self.faster if self.faster and original else self.max_ms
        return np.array([limit or math.inf for limit in (ms, self.max_kb, self.max_ram_kb)])

    def met_by(self, costs: Costs, original: Costs | None = None) -> "Budget":
        """The nearest budget that such a file meets."""
        faster = math.floor(100 * (original or costs).ms / costs.ms) / 100
        return Budget(
            self.faster and max(1.01, min(self.faster, faster)),
            self.max_ms and max(self.max_ms, float(f"{1.005 * costs.ms:.3g}")),
            self.max_kb and max(self.max_kb, math.ceil(costs.kb)),
            self.max_ram_kb and max(self.max_ram_kb, math.ceil(costs.ram_kb)),
        )

    def build_options(self, for_: Device, max_drop: float, tile: bool = True) -> Options:
        ram = RamBudget(self.max_ram_kb if for_ == "mcu" else None, tile, is_strict=False)
        return Options(int8=True, max_drop=max_drop, for_=for_, ram=ram)

    def _flags(self) -> dict[str, float]:
        return {f"--{name.replace('_', '-')}": one for name, one in vars(self).items() if one is not None}


def require_minutes(minutes: float) -> None:
    if not 0 < minutes < math.inf:
        raise EdgeproofError(f"--minutes {minutes:g} is out of range. Give a number over 0.")


class Meter:
    """Each file is timed beside the first, so that a drifting device cancels."""

    def __init__(self, samples: Samples, target: Target, options: Options, folder: Path) -> None:
        if not (machine := target.machine()).has_times:
            raise EdgeproofError(
                f"{target.name} is {machine.emulation}, so its times mean nothing. "
                "Give --target a device or a simulated board."
            )
        self._target, self._options, self._folder, self._samples = target, options, folder, samples
        self._first: tuple[Path, float] | None = None  # and its ms

    def with_margins(self, limits: Array) -> Array:
        """For a rough file."""
        time_margin = _EXACT_MARGIN if self._target.simulated else _TIMED_MARGIN
        return np.asarray(limits * [time_margin, _EXACT_MARGIN, 1])

    def rough_costs(self, graph: Graph, spec: ModelSpec) -> Costs:
        """Of a file that is quickly made: its ops are those of the real one, and its ranges are guesses."""
        rows = [
            tuple(
                np.resize(x, end.shape) if isinstance(end, ImageInput) else x
                for end, x in zip(spec.inputs, sample, strict=True)
            )
            for sample in self._samples.inputs[:_ROUGH_SAMPLES]
        ]
        samples = Samples(rows, Origin(source="rough", count=len(rows), stand_in=True))
        card, ram = Card(name="rough", precision="int8", trained=True, spec=spec), self._options.ram
        # What counts here is the least arena that it can have. The real file is tiled just enough.
        least = replace(ram, max_ram_kb=ram.max_ram_kb and _ONE_BYTE)
        compiler = Compiler(graph, card, samples, _ROUGH, self._options.profile, ram=least)
        return self._costs(compiler.write(self._folder, "tflite", "int8"), care=1)

    def real_costs(self, exporter: Exporter) -> Costs:
        return self._costs(exporter.draft("tflite", "int8"), _CARE)

    def within(self, limits: Array, exporter_for: Callable[[Options], Exporter]) -> tuple[Exporter, Costs]:
        """Float layers give way to the limits, unless the check needs them. The costs may still be over."""
        usual = exporter_for(self._options)
        costs = self.real_costs(usual)
        if costs.fits(limits) or not usual.draft("tflite", "int8").recipe.float_layers:
            return usual, costs
        settings = self._options.settings.without("mixed_precision", "float_ends")
        plain = exporter_for(replace(self._options, settings=settings))
        return (
            (plain, self.real_costs(plain)) if plain.passes(plain.draft("tflite", "int8")) else (usual, costs)
        )

    def _costs(self, draft: Draft, care: int) -> Costs:
        content = draft.path.read_bytes()
        ram = draft.ram.arena_bytes if draft.ram else peak_bytes(read_graph(content))
        return Costs(ms=self._ms(draft.path, care), kb=len(content) / 1000, ram_kb=ram / 1000)

    def _ms(self, path: Path, care: int) -> float:
        if not self._first:
            [timing] = time_files(self._target, [path], care * _SECONDS, care * _ROUNDS)
            self._first = shutil.copyfile(path, self._folder / "first-timed.tflite"), timing.latency.typical
            return timing.latency.typical
        first, ms = self._first
        theirs, own = time_files(self._target, [first, path], care * _SECONDS, care * _ROUNDS)
        return ms * own.over(theirs).value
