"""Many builds at once. A finished one is kept, so a run that was stopped goes on where it was."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from edgeproof.export.options import Options
from edgeproof.export.pipeline import Build, build, earlier_build
from edgeproof.models.source import Source
from edgeproof.support import child, progress
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.parallel import core_count

_BYTES_A_BUILD = 4 * 10**9


@dataclass(frozen=True)
class BuildJob:
    source: Source
    options: Options

    @property
    def folder(self) -> Path:
        return self.options.folder_for(self.source.name)


@dataclass(frozen=True)
class Outcome:
    job: BuildJob
    result: Build | EdgeproofError
    cached: bool = False


def build_all(
    jobs: Sequence[BuildJob], workers: int | None = None, ray: str | None = None
) -> Iterator[Outcome]:
    """Outcomes as they come. `ray` is the address of a cluster to build on."""
    waiting = []
    for job in jobs:
        try:
            earlier = earlier_build(job.source, job.options)
        except EdgeproofError as error:
            yield Outcome(job, error)
            continue
        if earlier:
            yield Outcome(job, earlier, cached=True)
        else:
            waiting.append(job)
    if not waiting:
        return
    tunes = any(job.options.tune for job in waiting)
    if ray and tunes:
        raise EdgeproofError(
            "--tune times files on a target, alone, which a cluster cannot. Leave --ray out."
        )
    if ray:
        from edgeproof.study.cluster import cluster

        with cluster(ray) as remote:
            yield from _run(waiting, remote, workers or len(waiting))
    else:
        yield from _run(waiting, build_here, 1 if tunes else workers or _room())


def build_here(job: BuildJob) -> Build:
    return child.in_child(f"Building {job.source.name}", _quietly, job)


def _run(jobs: Sequence[BuildJob], run: Callable[[BuildJob], Build], workers: int) -> Iterator[Outcome]:
    def attempt(job: BuildJob) -> Outcome:
        try:
            return Outcome(job, run(job))
        except EdgeproofError as error:
            return Outcome(job, error)

    pool = ThreadPoolExecutor(workers)
    try:
        for future in progress.track(
            as_completed([pool.submit(attempt, job) for job in jobs]), "Building", len(jobs)
        ):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        child.stop_all()


def _quietly(job: BuildJob) -> Build:
    progress.stderr.file = sys.stderr  # which is the log: several bars cannot share a terminal
    return build(job.source, job.options)


def _room() -> int:
    if not hasattr(os, "sysconf"):
        return 1
    return max(
        1, min(core_count(), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _BYTES_A_BUILD)
    )
