"""What a comparison found. Every report is a view of this."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self, TypeAlias

from pydantic import Field

from edgeproof.runtime_bench.compare.statistics import Verdict
from edgeproof.runtime_bench.latency import Interval
from edgeproof.runtime_bench.machine import Machine
from edgeproof.runtime_bench.results import Measurement
from edgeproof.spec.figures import Distance, OutputCheck
from edgeproof.spec.manifest import Origin
from edgeproof.spec.metrics import FLOAT32_TOLERANCE
from edgeproof.spec.migrations import with_new_defaults
from edgeproof.spec.record import Document, Record

Check: TypeAlias = Literal[
    "latency", "budget", "accuracy", "outputs", "size", "memory", "delegation", "runtime", "presence"
]
OpChange: TypeAlias = Literal[
    "added", "removed", "changed", "left the delegate", "fell to float", "slower", "faster"
]

_TIMED_THRESHOLD = 3.0  # percent: what a shared machine can resolve within the time for a verdict
_EXACT_THRESHOLD = 1.0


class Limits(Record):
    threshold: float | None = Field(default=None, gt=0)  # percent of latency; see `threshold_for`
    max_growth: float = 1.0  # percent of size, and of the memory that a microcontroller or an NPU needs
    max_drop: float = 0.0  # points of top-1, mAP, F1 or IoU; percent of an error
    max_ms: float | None = None
    gate_latency: bool = True  # if not, a slower file is reported and passes
    gate_timed: bool = True  # the same, but only where the cost is not exact

    def threshold_for(self, one: Measurement) -> float:
        return self.threshold or (_EXACT_THRESHOLD if one.exact else _TIMED_THRESHOLD)

    def gates(self, one: Measurement) -> bool:
        return self.gate_latency and (one.exact or self.gate_timed)


class CheckResult(Record):
    check: Check
    message: str
    fails: bool = True


class Reason(Record):
    """One op whose cost changed."""

    change: OpChange
    kind: str
    name: str
    old_ms: float
    new_ms: float


class OutputsChange(Record):
    """How far the new file's outputs are from the old one's. Where that is unknown, `remarks` says why."""

    identical: bool = False  # the two files have the same bytes
    same_weights: bool = False  # as far as is known
    samples: Origin | None = None
    distances: tuple[OutputCheck, ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def farthest(self) -> Distance | None:
        return max((one.distance for one in self.distances), key=lambda one: one.value, default=None)


class Change(Record):
    """One file at one thread count on one machine. It lacks `old` if it is new, and `new` if it vanished."""

    target: str
    machine: Machine
    old: Measurement | None
    new: Measurement | None
    ratio: Interval | None = None  # new time over old
    verdict: Verdict | Literal["new", "vanished", "not timed"]
    outputs: OutputsChange | None = None  # given both files
    findings: tuple[CheckResult, ...] = ()
    reasons: tuple[Reason, ...] = ()

    @property
    def measured_on(self) -> str:
        """For a series over time, which must not join the cycles of two versions of the simulator."""
        version = self.latest.program_sha256 if self.machine.emulation == "simulated" else None
        return f"{self.machine}, simulator {version[:8]}" if version else str(self.machine)

    @property
    def latest(self) -> Measurement:
        latest = self.new or self.old
        assert latest
        return latest

    @property
    def needs_reasons(self) -> bool:
        """A timed profile is too noisy to be worth its time for a file that got faster."""
        return self.verdict == "slower" or (self.verdict == "faster" and self.latest.exact)

    @property
    def regressions(self) -> list[CheckResult]:
        return [finding for finding in self.findings if finding.fails]


class Comparison(Document):
    migrations = (with_new_defaults,)

    format: int = 2
    limits: Limits
    changes: tuple[Change, ...]
    remarks: tuple[str, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of the same files, under the same limits, on several targets."""
        changes = tuple(change for part in parts for change in part.changes)
        remarks = dict.fromkeys(remark for part in parts for remark in part.remarks)
        return cls(limits=parts[0].limits, changes=changes, remarks=tuple(remarks))

    @property
    def regressed(self) -> bool:
        return any(change.regressions for change in self.changes)

    @property
    def has_baseline(self) -> bool:
        return any(change.old for change in self.changes)

    @property
    def headline(self) -> str:
        total = len(self.changes)
        if failed := sum(bool(change.regressions) for change in self.changes):
            return f"Regression in {failed} of {total} file{'s' * (total != 1)}"
        if not self.has_baseline:
            return "No baseline yet, so there is nothing to compare with"
        verdicts = [change.verdict for change in self.changes]
        tally = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts))
        headline = f"No {'failed check' if 'slower' in verdicts else 'regression found'}: {tally}"
        distances = [one.outputs.farthest for one in self.changes if one.outputs and one.outputs.farthest]
        farthest = max(distances, key=lambda one: one.value, default=None)
        if farthest and farthest.max_difference > FLOAT32_TOLERANCE:
            return f"{headline}. The outputs differ: {farthest}"
        return headline

    def named(self) -> Iterator[tuple[str, Change]]:
        """Each change under a name that stays the same from one commit to the next."""
        for change in self.changes:
            one = change.latest
            accelerator = change.machine.accelerator if change.target.startswith("adb") else None
            details = (
                change.target != "cpu" and change.target,
                accelerator,
                one.threads > 1 and f"{one.threads} threads",
                one.file.trained is False and "untrained",
                change.machine.emulation,
            )
            brackets = ", ".join(detail for detail in details if detail)
            yield one.file.name + (f" ({brackets})" if brackets else ""), change
