"""What every place that runs models can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from edgeproof.data.samples import Sample
from edgeproof.runtime_bench.footprint import Footprint
from edgeproof.runtime_bench.latency import EstimateError, Round
from edgeproof.runtime_bench.machine import Machine, State
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.placement import Placement
from edgeproof.runtime_bench.profiling.op_profile import Arithmetic, OpTime
from edgeproof.spec.choices import Accelerator, Device
from edgeproof.spec.record import Record
from edgeproof.support.errors import EdgeproofError


class TargetLostError(EdgeproofError):
    """The target hangs or is gone, so there is no point in trying the next file."""


class NoOutputsError(EdgeproofError):
    """The target can time this file, but cannot tell what it gives."""


@dataclass(frozen=True)
class TargetOptions:
    timeout: float = 120.0  # seconds by which a step may overrun before it counts as hung
    python: str = "python3"  # on a board
    accelerator: Accelerator = "cpu"  # this and the rest: on a phone
    benchmark_binary: Path | None = None
    onnx_binary: Path | None = None
    libraries: Path | None = None  # a folder of .so files that those programs need
    ghz: float | None = None  # of a simulated core, in place of its usual clock


DEFAULT_OPTIONS = TargetOptions()


@dataclass(frozen=True)
class Case:
    model: Model
    threads: int = 1


@dataclass(frozen=True)
class Pace:
    """A round ends when it has both `seconds` and `turns`, or reaches either of the two limits."""

    seconds: float  # for all its cases together
    turns: int = 3
    max_seconds: float = 600.0
    max_turns: int = 200
    max_burst: int = 10


class Survey(Record):
    """One file, loaded and run once, alone in a fresh process."""

    runtime: str
    upgrade: str | None = None  # how to get LiteRT, where the old tflite-runtime stood in for it
    load_ms: float | None
    peak_memory_mb: float | None  # of the whole process
    placement: Placement | None  # None where the device does not tell
    pinned_to: tuple[int, ...] = ()
    program_sha256: str | None = None  # of the benchmark program on a phone, or of the simulator
    instructions: int | None = None  # this and `cycles`: of one inference, on a simulated core
    cycles: int | None = None
    memory_bytes: int | None = None  # this and the next two: on a simulated board
    memory_share: float | None = None
    estimate_error: EstimateError | None = None
    footprint: Footprint | None = None


class Target(ABC):
    """Use it in a `with` block, which removes whatever was copied to the device."""

    simulated = False  # known without starting it, unlike its `machine`
    estimate_error: EstimateError | None = None  # of a simulated board's times
    runs_files = True  # or else it only compiles them, and gives no outputs
    built_for: Device = "cpu"  # the `--for` whose files it takes whole

    def __init__(self, name: str, options: TargetOptions = DEFAULT_OPTIONS) -> None:
        self.name = name
        self.options = options
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @abstractmethod
    def machine(self) -> Machine: ...

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def survey(self, case: Case) -> Survey: ...

    @abstractmethod
    def round(self, cases: Sequence[Case], pace: Pace, seed: int) -> list[Round]:
        """Time all cases, warmed up and interleaved in seeded random order, in a fresh process."""

    @abstractmethod
    def outputs(self, models: Sequence[Model], samples: Iterable[Sample]) -> Iterator[tuple[Outputs, ...]]:
        """For each sample, every model's outputs. Only a few samples are held at a time."""

    @abstractmethod
    def trace(self, case: Case) -> list[OpTime] | None:
        """Each op's time by the runtime's own profiler, or None if it has none."""

    def refusal(self, model: Model) -> str | None:
        """Why files of this kind cannot run here, and the fix."""
        return None

    def check_threads(self, threads: int) -> None:  # noqa: B027
        """Raises if no file can run on so many here."""

    def peak_gmacs(self) -> dict[Arithmetic, float]:
        """What the hardware can do at best, where that is known without measuring."""
        return {}

    def placements(self, models: Sequence[Model]) -> list[Placement | None]:
        return [self.survey(Case(model)).placement for model in models]
