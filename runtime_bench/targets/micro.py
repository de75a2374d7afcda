"""`--target micro`: TensorFlow Lite Micro's interpreter and reference kernels, on this machine."""

import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from edgeproof.data.samples import Sample
from edgeproof.runtime_bench.footprint import Footprint
from edgeproof.runtime_bench.machine import Machine, State
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.placement import Placement
from edgeproof.runtime_bench.targets.base import DEFAULT_OPTIONS, Case, Survey, TargetLostError, TargetOptions
from edgeproof.runtime_bench.targets.channel import Channel
from edgeproof.runtime_bench.targets.local import LocalTarget
from edgeproof.support.errors import EdgeproofError

NOT_INSTALLED = 'TensorFlow Lite Micro is not installed. Run: pip install ".[micro]"'
_AMPLE = 2**30  # bytes of arena, of which only those that a file needs are touched
_ARENA = re.compile(r"Arena allocation total (\d+) bytes")


def is_installed() -> bool:
    return find_spec("tflite_micro") is not None


class MicroTarget(LocalTarget):
    """Its outputs and its arena are a microcontroller's. Its times are not."""

    built_for = "mcu"

    def __init__(self, options: TargetOptions = DEFAULT_OPTIONS, arena: int = _AMPLE) -> None:
        super().__init__("micro", options)
        self._arena = arena
        self._surveys: dict[str, Survey | str] = {}  # or why the file is refused, by its hash

    def check_threads(self, threads: int) -> None:
        if threads != 1:
            raise EdgeproofError("TensorFlow Lite Micro runs on one thread. Leave --threads out.")

    def machine(self) -> Machine:
        if not is_installed():
            raise EdgeproofError(NOT_INSTALLED)
        cpu = "TensorFlow Lite Micro's reference kernels"
        return Machine(system="none", arch=platform.machine(), cpu=cpu, cores=1, emulation="emulated")

    def state(self) -> State:
        return State()

    def engine(self, model: Model) -> dict[str, Any]:
        return {"kind": "micro", "arena": self._arena}

    def refusal(self, model: Model) -> str | None:
        found = self._surveyed(model)
        return found if isinstance(found, str) else None

    def survey(self, case: Case) -> Survey:
        if isinstance(found := self._surveyed(case.model), str):
            raise EdgeproofError(found)
        return found

    def outputs(self, models: Sequence[Model], samples: Iterable[Sample]) -> Iterator[tuple[Outputs, ...]]:
        for model in models:
            self.survey(Case(model))
        return super().outputs(models, samples)

    def placements(self, models: Sequence[Model]) -> list[Placement | None]:
        return [None] * len(models)

    def _surveyed(self, model: Model) -> Survey | str:
        if model.artifact.format != "tflite":
            return "TensorFlow Lite Micro runs no .onnx file. Use the .tflite of a build with --for mcu."
        if model.artifact.sha256 not in self._surveys:
            self.machine()
            with self.start() as worker:
                self._surveys[model.artifact.sha256] = self._try(worker, model)
        return self._surveys[model.artifact.sha256]

    def _try(self, worker: Channel, model: Model) -> Survey | str:
        """The interpreter tells its arena, and what it cannot do, only on stderr."""
        try:
            loaded = self.load(worker, Case(model))
        except TargetLostError:
            raise
        except EdgeproofError as error:
            cause = _complaint(worker.log()) or str(error).rstrip(".")
            return f"TensorFlow Lite Micro cannot run {model.name}: {cause}. Build it with --for mcu."
        if not (arena := _ARENA.search(worker.log())):
            raise worker.failure(
                "it reported no arena size. Install the tflite-micro that constraints.txt names."
            )
        footprint = Footprint(arena_bytes=int(arena[1]))
        return Survey(
            runtime=loaded["runtime"], load_ms=None, peak_memory_mb=None, placement=None, footprint=footprint
        )


def _complaint(log: str) -> str:
    """Its own lines come before the worker's traceback."""
    return "; ".join(line.strip(" .\r") for line in log.partition("Traceback")[0].strip().splitlines()[:2])
