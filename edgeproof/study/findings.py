"""findings.json: all that a report shows."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from pydantic import Field

from edgeproof.runtime_bench.accuracy import MeanApScore
from edgeproof.runtime_bench.latency import EstimateError, Interval
from edgeproof.runtime_bench.machine import Machine
from edgeproof.runtime_bench.results import Measurement, Results, holds_results
from edgeproof.spec.manifest import MANIFEST_NAME, Format, Manifest, Precision
from edgeproof.spec.record import Document, Extended, Record
from edgeproof.study.claims.claim import Claim, Verdict
from edgeproof.support.errors import EdgeproofError

PRECISIONS: tuple[Precision, ...] = ("float32", "int8")  # in which a claim is measured


class FileRow(Record):
    name: str
    runtime: str
    precision: Precision | None
    untrained: bool
    threads: int
    size: int
    macs: int | None
    ms: float | None  # None where the time is not the device's own
    interval: tuple[float, float] | None
    memory_bytes: int | None = None  # on a simulated board
    top1: float | None = None
    photos: str | None = None  # that `top1` was measured on
    published_top1: float | None = None  # of the architecture, by its authors
    ms_by_kind: dict[str, float] = Field(default_factory=dict)
    mean_ap: MeanApScore | None = None

    @classmethod
    def of(cls, one: Measurement) -> Self:
        latency, accuracy, by_kind = one.device_latency, one.accuracy, dict[str, float]()
        for op in one.profile.by_kind() if one.profile else ():
            by_kind[op.kind] = by_kind.get(op.kind, 0) + op.ms
        return cls(
            name=one.file.name,
            runtime=one.runtime,
            precision=one.file.precision,
            untrained=one.file.trained is False,
            threads=one.threads,
            size=one.file.size,
            macs=one.file.macs,
            ms=latency.typical if latency else None,
            interval=latency.interval if latency else None,
            memory_bytes=one.memory_bytes,
            top1=accuracy.top1.value if accuracy else None,
            photos=f"{len(accuracy.ranks):,} photos of {accuracy.source}" if accuracy else None,
            ms_by_kind=by_kind,
            mean_ap=one.mean_ap,
        )


class Cell(Record):
    as_written: bool
    format: Format
    precision: Precision
    measured: Interval
    verdict: Verdict


class Best(Record):
    """A claim on the fastest of our own files, which need not be of one kind for both of its nets."""

    files: tuple[str, ...]
    measured: Interval
    verdict: Verdict


class Traffic(Record):
    """The bytes that one inference moves, in the file that leads a verdict."""

    net: str
    formula: int  # ShuffleNet v2's: each layer's input, output and weights, as if there were no cache
    measured: int | None  # past the last cache of a simulated board


class Finding(Record):
    claim: Claim
    counted: float | None
    cells: tuple[Cell, ...] = ()
    best: Best | None = None
    traffic: tuple[Traffic, ...] = ()
    verdict: Verdict

    def as_written_and_rewritten(self, format_: Format) -> list[Cell]:
        """As written and rewritten, in the precision that gives the verdict."""
        return [
            one for one in self.cells if (one.format, one.precision) == (format_, self.cells[0].precision)
        ]


class Experiment(Record):
    says: str
    source: str
    published: str
    method: str
    figures: dict[str, float]
    series: dict[str, tuple[float, ...]] = Field(default_factory=dict)  # by layer
    verdict: Verdict


class Device(Record):
    target: str
    machine: Machine
    estimate_error: EstimateError | None = None  # of a simulated board
    files: tuple[FileRow, ...]
    findings: tuple[Finding, ...] = ()
    failures: tuple[str, ...] = ()


class Findings(Document, Extended):
    newer = ("trained",)

    format: int = 1
    devices: tuple[Device, ...]
    experiments: tuple[Experiment, ...] = ()
    shrunk: tuple[Manifest, ...] = ()  # each with its trade-off
    trained: tuple[Manifest, ...] | None = None  # each with its selection
    failures: tuple[str, ...] = ()

    @classmethod
    def of(cls, results: Results) -> Self:
        devices = (
            Device(
                target=run.target,
                machine=run.machine,
                estimate_error=estimate_error_of(run.measurements),
                files=tuple(map(FileRow.of, run.measurements)),
                failures=run.failures,
            )
            for run in results.runs
        )
        return cls(devices=tuple(devices))

    @classmethod
    def of_search(cls, manifest: Manifest) -> Self:
        if manifest.selection:
            return cls(devices=(), trained=(manifest,))
        if not manifest.tradeoff:
            raise EdgeproofError(
                f"The manifest of {manifest.name} is not from `edgeproof shrink`, or from `edgeproof train` "
                "with a budget, so it has no trade-off. Name the results of `edgeproof bench`."
            )
        return cls(devices=(), shrunk=(manifest,))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        if path.name == MANIFEST_NAME:
            return cls.of_search(Manifest.read(path))
        return cls.of(Results.read(path)) if holds_results(path) else cls.read(path)

    @classmethod
    def merged(cls, paths: Sequence[Path]) -> Self:
        """From findings.json and results.json files. Runs on one target of one machine become one device."""
        parts = list(map(cls.from_file, paths))
        devices: dict[tuple[str, Machine], Device] = {}
        for new in (device for part in parts for device in part.devices):
            old = devices.get((new.target, new.machine), new)
            devices[new.target, new.machine] = new.model_copy(
                update={
                    "files": tuple({(row.name, row.threads): row for row in old.files + new.files}.values()),
                    "findings": tuple({one.claim: one for one in old.findings + new.findings}.values()),
                    "failures": _once(old.failures + new.failures),
                }
            )
        experiments = {one.says: one for part in parts for one in part.experiments}
        failures = _once(failure for part in parts for failure in part.failures)
        return cls(
            devices=tuple(devices.values()),
            experiments=tuple(experiments.values()),
            shrunk=tuple(one for part in parts for one in part.shrunk),
            trained=tuple(one for part in parts for one in part.trained or ()) or None,
            failures=failures,
        )


def estimate_error_of(measurements: Iterable[Measurement]) -> EstimateError | None:
    """All of one target's have the same."""
    return next((one.estimate_error for one in measurements), None)


def _once(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))
