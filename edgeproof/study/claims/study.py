"""`claims`: count, build, measure and judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeproof.export.options import Options
from edgeproof.export.pipeline import Build
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.bench import Plan
from edgeproof.runtime_bench.targets import Target
from edgeproof.study.claims.claim import Catalog
from edgeproof.study.claims.counting import describe_all
from edgeproof.study.claims.judging import Trial
from edgeproof.study.claims.nets import source_of
from edgeproof.study.findings import Findings
from edgeproof.study.jobs import BuildJob, build_all
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import cache_folder
from edgeproof.support.progress import note

SCORED = ("mobilenet_v2", "mobilenet_v3_small", "resnet18", "resnet50", "densenet121", "inception_v3")
ROUNDS = 5
_SCORED_WHEN_QUICK = 2
_ONLY_TIMED = 100.0  # the --max-drop of a file whose weights are random


def timing_job(net: str) -> BuildJob:
    """Builds a claim's net in every kind of file, into the cache."""
    source = source_of(net)
    folder = cache_folder() / "claims" / source.name
    return BuildJob(source, Options(int8=True, as_written=True, max_drop=_ONLY_TIMED, out=folder))


@dataclass(frozen=True)
class Study:
    catalog: Catalog
    quick: bool = False
    threads: int = 1
    data: Path | None = None  # ImageNet photos, to score trained nets on
    workers: int | None = None
    ray: str | None = None

    def run(self, targets: Sequence[Target]) -> Findings:
        """All building ends before any timing starts."""
        claims = [claim for claim in self.catalog.claims if claim.quick or not self.quick]
        if not claims:
            raise EdgeproofError("No claim is marked quick. Leave --quick out.")
        for target in targets:
            target.check_threads(self.threads)
            target.machine()  # one that does not answer shows now, and not after the builds
        folder = cache_folder() / "claims"
        nets = describe_all(dict.fromkeys(net for claim in claims for net in claim.nets), folder / "counts")
        wanted = {net: timing_job(net) for claim in claims if claim.needs_files for net in claim.nets}
        sources = {net: job.source for net, job in wanted.items()}
        jobs = list({job.source.name: job for job in wanted.values()}.values())
        for name in SCORED[: _SCORED_WHEN_QUICK if self.quick else None] if self.data else ():
            options = Options(int8=True, data=self.data, out=folder / "trained" / name)
            jobs.append(BuildJob(resolve(ModelRequest(name)), options))
        built, failures = self._build(jobs)

        timed = {build.manifest.name: build for build in built if not build.manifest.weights.trained}
        builds = {net: timed[source.name] for net, source in sources.items() if source.name in timed}
        scored = [build for build in built if build.manifest.weights.trained]
        plan = Plan(threads=(self.threads,), seconds=0.3 if self.quick else 0.6, rounds=ROUNDS)
        devices = (
            Trial(target, plan, builds, nets).run(claims, self.catalog.published_top1, scored)
            for target in targets
        )
        return Findings(devices=tuple(devices), failures=tuple(failures))

    def _build(self, jobs: Sequence[BuildJob]) -> tuple[list[Build], list[str]]:
        built, failures = [], []
        for outcome in build_all(jobs, self.workers, self.ray):
            if isinstance(outcome.result, Build):
                built.append(outcome.result)
            else:
                failures.append(f"{outcome.job.source.name}: {outcome.result}")
                note(failures[-1])
        return sorted(built, key=lambda build: build.manifest.name), failures
