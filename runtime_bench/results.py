"""results.json: what `bench` measured, on what, with every raw sample."""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from edgeproof import __version__
from edgeproof.runtime_bench.accuracy import Accuracy, MeanApScore, TaskScore
from edgeproof.runtime_bench.footprint import Footprint
from edgeproof.runtime_bench.latency import Cost, EstimateError, Latency, Round
from edgeproof.runtime_bench.machine import Machine, State
from edgeproof.runtime_bench.placement import Placement
from edgeproof.runtime_bench.profiling.op_profile import Profile
from edgeproof.runtime_bench.signature import declared_needs
from edgeproof.spec.artifact import Artifact
from edgeproof.spec.manifest import Format, Precision
from edgeproof.spec.record import Document, Extended, Record
from edgeproof.support.errors import EdgeproofError

HARNESS = 1  # goes up with any change to how runs are timed: times from different harnesses do not compare


class FileFacts(Record):
    """What is None here is known only of files that edgeproof built."""

    name: str  # with as many folders as it takes to tell the files of one run apart
    format: Format
    size: int
    sha256: str
    precision: Precision | None
    trained: bool | None
    macs: int | None = None
    needs: dict[str, str]  # the versions that a runtime must have, as far as they are declared

    @classmethod
    def of(cls, artifact: Artifact, name: str | None = None) -> Self:
        card, listed = artifact.card, artifact.listed
        return cls(
            name=name or artifact.path.name,
            format=artifact.format,
            size=artifact.path.stat().st_size,
            sha256=artifact.sha256,
            precision=card.precision if card else None,
            trained=card.trained if card else None,
            macs=card.macs if card else None,
            needs=({"runtime": listed.oldest_runtime} if listed else {}) | declared_needs(artifact),
        )


class Measurement(Extended):
    """One file at one thread count."""

    newer = ("upgrade", "memory_bytes", "memory_share", "estimate_error")

    file: FileFacts
    threads: int
    runtime: str
    upgrade: str | None = None  # how to get LiteRT, where the old tflite-runtime stood in for it
    placement: Placement | None
    pinned_to: tuple[int, ...] = ()
    program_sha256: str | None = None
    # The next three are None on an emulator, and `latency` also where the timing was cut short.
    load_ms: float | None = None
    peak_memory_mb: float | None = None
    latency: Latency | None = None
    # These two are of one inference on a simulated core, and `cycles` also on an estimated NPU.
    # There `latency` is the cycles at the stated clock.
    instructions: int | None = None
    cycles: int | None = None
    # On a simulated board: what one inference moves past the last cache, and the part of its time for which
    # the core waits for caches and memory.
    memory_bytes: int | None = None
    memory_share: float | None = None
    estimate_error: EstimateError | None = None
    footprint: Footprint | None = None  # on a microcontroller or an NPU
    accuracy: Accuracy | None = None  # of the first output that chooses one class
    scores: tuple[TaskScore | MeanApScore, ...] = ()  # of the other outputs that have truths
    profile: Profile | None = None
    rounds: tuple[Round, ...] = ()  # the same round of two measurements of a run was taken together

    @property
    def device_latency(self) -> Latency | None:
        """For a reader that cannot mark a figure: None if the CPU did part of an accelerator's work."""
        return None if self.placement and self.placement.fell_back else self.latency

    @property
    def mean_ap(self) -> MeanApScore | None:
        return next((score for score in self.scores if isinstance(score, MeanApScore)), None)

    @property
    def cost(self) -> Cost | None:
        if self.cycles is not None:
            return Cost(value=self.cycles, unit="cycles", exact=True)
        return Cost(value=self.latency.typical, unit="ms", exact=False) if self.latency else None

    @property
    def exact(self) -> bool:
        return self.cost is not None and self.cost.exact


class Run(Record):
    """All that was measured on one target."""

    target: str
    machine: Machine
    before: State
    after: State | None = None
    measurements: tuple[Measurement, ...] = ()
    failures: tuple[str, ...] = ()


class Results(Document):
    format: int = 1
    harness: int
    edgeproof: str
    created: str  # ISO 8601
    rule: Literal["interleaved", "mlperf"]
    seed: int
    runs: tuple[Run, ...]
    checksum: str = ""  # of all the rest, to catch an edit by hand

    @classmethod
    def of(
        cls, runs: Sequence[Run], seed: int = 0, rule: Literal["interleaved", "mlperf"] = "interleaved"
    ) -> Self:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(
            harness=HARNESS, edgeproof=__version__, created=now, rule=rule, seed=seed, runs=tuple(runs)
        )

    @classmethod
    def parse(cls, text: str | bytes, origin: Path) -> Self:
        results = super().parse(text, origin)
        if results.checksum != results._digest():
            raise EdgeproofError(f"{origin} was edited: its checksum is wrong. Run `edgeproof bench` again.")
        return results

    def to_json(self) -> str:
        return self.model_copy(update={"checksum": self._digest()}).model_dump_json(indent=1) + "\n"

    def _digest(self) -> str:
        # Without defaults, so that it survives a new optional field.
        body = self.model_dump(mode="json", exclude={"checksum"}, exclude_defaults=True)
        return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def holds_results(path: Path) -> bool:
    """A quick look, to tell what may be overwritten."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"harness"' in file.read(200)
