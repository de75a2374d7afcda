"""`claims`: count, build, measure and judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgeproof.export.options import Options
from edgeproof.export.pipeline import Build
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.bench import Plan
from edgeproof.runtime_bench.targets import Target
from edgeproof.spec.artifact import FORMATS
from edgeproof.spec.manifest import Device as Profile
from edgeproof.spec.manifest import Format
from edgeproof.study.claims.claim import Catalog, Claim
from edgeproof.study.claims.counting import describe_all
from edgeproof.study.claims.judging import Trial
from edgeproof.study.claims.nets import source_of
from edgeproof.study.findings import Device, Findings
from edgeproof.study.jobs import BuildJob, build_all
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import cache_folder
from edgeproof.support.progress import note

SCORED = ("mobilenet_v2", "mobilenet_v3_small", "resnet18", "resnet50", "densenet121", "inception_v3")
ROUNDS = 5
_SCORED_WHEN_QUICK = 2
_ONLY_TIMED = 100.0  # the --max-drop of a file whose weights are random


def timing_job(net: str, for_: Profile = "cpu", formats: tuple[Format, ...] = FORMATS) -> BuildJob:
    """Builds a claim's net in every kind of file, into the cache."""
    source = source_of(net)
    out = _folder(for_) / source.name
    options = Options(int8=True, formats=formats, for_=for_, as_written=True, max_drop=_ONLY_TIMED, out=out)
    return BuildJob(source, options)


def _folder(for_: Profile = "cpu") -> Path:
    return cache_folder() / "claims" / ("" if for_ == "cpu" else f"for-{for_}")


class _Built(NamedTuple):
    timed: dict[str, Build]  # by net
    scored: list[Build]
    failures: list[str]


@dataclass(frozen=True)
class Study:
    catalog: Catalog
    quick: bool = False
    threads: int = 1
    data: Path | None = None  # ImageNet photos, to score trained nets on
    workers: int | None = None
    ray: str | None = None
    formats: tuple[Format, ...] = FORMATS

    def run(self, targets: Sequence[Target]) -> Findings:
        """Each target gets the files of its own profile. All building ends before any timing starts."""
        claims = [claim for claim in self.catalog.claims if claim.quick or not self.quick]
        if not claims:
            raise EdgeproofError("No claim is marked quick. Leave --quick out.")
        for target in targets:
            target.check_threads(self.threads)
            target.machine()  # one that does not answer shows now, and not after the builds
        names = dict.fromkeys(net for claim in claims for net in claim.nets)
        nets = describe_all(names, _folder() / "counts")
        profiles = dict.fromkeys(target.built_for for target in targets)
        built = {for_: self._build_for(for_, claims) for for_ in profiles}
        plan = Plan(threads=(self.threads,), seconds=0.3 if self.quick else 0.6, rounds=ROUNDS)

        def judged_on(target: Target) -> Device:
            timed, scored, _ = built[target.built_for]
            trial = Trial(target, plan, timed, nets, self.formats)
            return trial.run(claims, self.catalog.published_top1, scored)

        failures = (failure for one in built.values() for failure in one.failures)
        return Findings(devices=tuple(map(judged_on, targets)), failures=tuple(failures))

    def _build_for(self, for_: Profile, claims: Sequence[Claim]) -> _Built:
        needed = (net for claim in claims if claim.needs_files for net in claim.nets)
        wanted = {net: timing_job(net, for_, self.formats) for net in needed}
        jobs = list({job.source.name: job for job in wanted.values()}.values())
        for name in SCORED[: _SCORED_WHEN_QUICK if self.quick else None] if self.data else ():
            out = _folder(for_) / "trained" / name
            options = Options(int8=True, formats=self.formats, for_=for_, data=self.data, out=out)
            jobs.append(BuildJob(resolve(ModelRequest(name)), options))
        built, failures = self._build(jobs)
        untrained = {build.manifest.name: build for build in built if not build.manifest.weights.trained}
        return _Built(
            timed={
                net: untrained[job.source.name] for net, job in wanted.items() if job.source.name in untrained
            },
            scored=[build for build in built if build.manifest.weights.trained],
            failures=failures,
        )

    def _build(self, jobs: Sequence[BuildJob]) -> tuple[list[Build], list[str]]:
        built, failures = [], []
        for outcome in build_all(jobs, self.workers, self.ray):
            if isinstance(outcome.result, Build):
                built.append(outcome.result)
            else:
                failures.append(f"{outcome.job.source.name}: {outcome.result}")
                note(failures[-1])
        return sorted(built, key=lambda build: build.manifest.name), failures
