"""Measure the claims' files on one target, and judge each claim."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, TypeAlias

from edgeproof.export.compiler import file_name_of
from edgeproof.export.pipeline import Build
from edgeproof.models.description import Description
from edgeproof.runtime_bench.bench import Plan, bench
from edgeproof.runtime_bench.latency import Interval, margin_of, ratio_of
from edgeproof.runtime_bench.profiling.op_profile import Profile
from edgeproof.runtime_bench.profiling.profiler import profile_of
from edgeproof.runtime_bench.results import Measurement
from edgeproof.runtime_bench.targets import Target
from edgeproof.spec.manifest import Format, Precision
from edgeproof.study.claims.claim import COUNTED, SHARES, Claim, Verdict, headline
from edgeproof.study.claims.counting import counted, formula_bytes
from edgeproof.study.findings import (
    PRECISIONS,
    Best,
    Cell,
    Device,
    FileRow,
    Finding,
    Traffic,
    estimate_error_of,
)
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note, track

_PROFILES = 3


class Kind(NamedTuple):
    as_written: bool
    format: Format
    precision: Precision


File: TypeAlias = tuple[str, Kind]  # of a net


class Trial:
    def __init__(
        self,
        target: Target,
        plan: Plan,
        builds: Mapping[str, Build],
        nets: dict[str, Description],
        formats: Sequence[Format],
    ) -> None:
        self._target, self._plan, self._builds, self._nets = target, plan, builds, nets
        self._formats = formats
        self._kinds = [Kind(*kind) for kind in product((True, False), formats, PRECISIONS)]
        self._machine = target.machine()
        self._timed: dict[str, dict[File, Measurement]] = {}  # by topic
        self._profiles: dict[File, list[Profile]] = {}
        self._failures: list[str] = []

    def run(self, claims: Sequence[Claim], published: Mapping[str, float], scored: Sequence[Build]) -> Device:
        """`scored` are trained nets, which stand in the report beside the claims' own."""
        timed = [claim for claim in claims if claim.quantity in ("time", "int8 speed", *SHARES)]
        for topic in dict.fromkeys(claim.topic for claim in timed):
            note(f"{topic}, on {self._target.name} ...")
            nets = dict.fromkeys(net for claim in timed if claim.topic == topic for net in claim.nets)
            paths = {
                (net, kind): self._path(net, kind)
                for net in nets
                if net in self._builds
                for kind in self._kinds
            }
            found = self._time(list(paths.values()))
            self._timed[topic] = {key: found[path.name] for key, path in paths.items() if path.name in found}
        findings = tuple(map(self._judge, claims))
        measured = {key: one for topic in self._timed.values() for key, one in topic.items()}
        rows = [
            FileRow.of(
                one.model_copy(update={"profile": self._profiles.get((net, kind), [None])[0]})
            ).model_copy(
                update={"published_top1": published.get(net) if kind.precision == "float32" else None}
            )
            for (net, kind), one in measured.items()
        ]
        checks = {file.name: file.verification for build in scored for file in build.manifest.files}
        for name, one in self._time([path for build in scored for path in build.paths]).items():
            images = checks[name].images
            photos = f"{images.count:,} photos of {images.source}, on a build machine's CPU"
            rows.append(FileRow.of(one).model_copy(update={"top1": checks[name].top1, "photos": photos}))
        return Device(
            target=self._target.name,
            machine=self._machine,
            estimate_error=estimate_error_of(measured.values()),
            files=tuple(rows),
            findings=findings,
            failures=tuple(dict.fromkeys(self._failures)),
        )

    def _path(self, net: str, kind: Kind) -> Path:
        build = self._builds[net]
        return build.folder / file_name_of(build.manifest.name, kind.format, kind.precision, kind.as_written)

    def _time(self, paths: Sequence[Path]) -> dict[str, Measurement]:
        """Only files whose times are the device's own. Each format has its own processes."""
        found: dict[str, Measurement] = {}
        for format_ in self._formats if self._machine.has_times else ():
            try:
                [run] = bench([self._target], [p for p in paths if p.suffix[1:] == format_], self._plan).runs
            except EdgeproofError as error:
                self._failures.append(str(error))
            else:
                self._failures += run.failures
                found |= {one.file.name: one for one in run.measurements if one.device_latency}
        return found

    def _judge(self, claim: Claim) -> Finding:
        count = counted(claim, self._nets)
        if claim.quantity in COUNTED and count:
            return Finding(claim=claim, counted=count, verdict=claim.verdict(Interval.exactly(count)))
        measured = dict(self._measure(claim))
        if not measured:
            return Finding(claim=claim, counted=count, verdict="not measurable here")
        cells = tuple(
            Cell(**kind._asdict(), measured=value, verdict=self._verdict(claim, value, count))
            for kind, value in measured.items()
        )
        best = self._best(claim, count) if cells[0].as_written else None
        return Finding(
            claim=claim,
            counted=count,
            cells=cells,
            best=best,
            traffic=tuple(self._traffic(claim, next(iter(measured)))),
            verdict=headline(cells[0].verdict, best.verdict) if best else cells[0].verdict,
        )

    def _verdict(self, claim: Claim, measured: Interval, count: float | None) -> Verdict:
        if claim.turns_on_memory and self._machine.is_simulated_core:
            return "simulation cannot judge it"
        return claim.verdict(measured, count)

    def _measure(self, claim: Claim) -> Iterator[tuple[Kind, Interval]]:
        if not claim.needs_files or not set(claim.nets) <= self._builds.keys():
            return
        precisions = sorted(PRECISIONS, key=lambda precision: precision != claim.leading_precision)
        kinds = [Kind(*kind) for kind in product((True, False), self._formats, precisions)]  # the first leads
        for kind in track(kinds, f"Profiling {claim.of}") if claim.quantity in SHARES else kinds:
            above, below = (claim.of, kind), (claim.over or claim.of, kind)
            if claim.quantity.startswith("int8"):
                if kind.precision != "int8":
                    continue
                above = claim.of, kind._replace(precision="float32")
            if claim.quantity.endswith("size"):
                sizes = [self._path(*file).stat().st_size for file in (above, below)]
                yield kind, Interval.exactly(sizes[0] / sizes[1])
            elif figure := self._figure(claim, above, below):
                yield kind, figure

    def _best(self, claim: Claim, count: float | None) -> Best | None:
        """Sizes do not depend on any kernel, so they have none."""
        timed = self._timed.get(claim.topic, {})

        def fastest(net: str, *precisions: Precision) -> File | None:
            ours = [
                (net, kind) for kind in self._kinds if not kind.as_written and kind.precision in precisions
            ]
            times = {file: one.typical for file in ours if file in timed and (one := timed[file].latency)}
            return min(times, key=times.__getitem__, default=None)

        if claim.quantity == "int8 speed":
            above, below = fastest(claim.of, "float32"), fastest(claim.of, "int8")
        else:
            above, below = fastest(claim.of, *PRECISIONS), fastest(claim.over or claim.of, *PRECISIONS)
        if claim.quantity.endswith("size") or not (above and below):
            return None
        if not (measured := self._figure(claim, above, below)):
            return None
        files = tuple(dict.fromkeys(self._path(*file).name for file in (above, below)))
        return Best(files=files, measured=measured, verdict=self._verdict(claim, measured, count))

    def _figure(self, claim: Claim, above: File, below: File) -> Interval | None:
        """A ratio of times or a share of one, with all that is uncertain about it."""
        timed = self._timed.get(claim.topic, {})
        if above not in timed or below not in timed:
            return None
        if claim.quantity in SHARES:
            figure = self._share(claim, above[1])
        else:
            figure = ratio_of(timed[above].rounds, timed[below].rounds)
        error = timed[above].estimate_error
        return claim.allowing_for(error, figure.value) if figure and error else figure

    def _traffic(self, claim: Claim, kind: Kind) -> Iterator[Traffic]:
        timed = self._timed.get(claim.topic, {})
        for net in claim.nets if claim.turns_on_memory and kind.format == "tflite" else ():
            measured = timed[net, kind].memory_bytes if (net, kind) in timed else None
            yield Traffic(net=net, formula=formula_bytes(self._path(net, kind)), measured=measured)

    def _share(self, claim: Claim, kind: Kind) -> Interval | None:
        if (claim.of, kind) not in self._profiles:
            try:
                path, threads = self._path(claim.of, kind), self._plan.threads[0]
                repeats = 1 if self._timed[claim.topic][claim.of, kind].exact else _PROFILES
                profiles = [profile_of(self._target, path, threads, peaks=False) for _ in range(repeats)]
            except EdgeproofError as error:
                self._failures.append(str(error))
                return None
            self._profiles[claim.of, kind] = profiles
        profiles = self._profiles[claim.of, kind]
        if not any(op.taps for op in profiles[0].ops):  # a phone's profiler does not tell kernels apart
            return None
        wanted = 1 if claim.quantity == "1x1 share" else 0
        shares = [sum(op.ms for op in one.ops if op.taps == wanted) / one.ops_ms for one in profiles]
        mean, margin = fmean(shares), margin_of(shares, 0.95) if len(shares) > 1 else 0
        return Interval(value=mean, low=max(0, mean - margin), high=min(1, mean + margin))
