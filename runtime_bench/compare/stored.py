"""Compare two results.json files, from a device where old and new cannot be run together."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgeproof.runtime_bench.compare.checks import checked, judged
from edgeproof.runtime_bench.compare.comparison import Change, CheckResult, Comparison, Limits, OutputsChange
from edgeproof.runtime_bench.compare.statistics import unpaired_ratio
from edgeproof.runtime_bench.latency import ratio_of
from edgeproof.runtime_bench.results import Measurement, Results, Run
from edgeproof.support.errors import EdgeproofError

_BLOCKS = 8  # that an MLPerf-style test, which is one long round, is cut into
_APART = (
    "Old and new were timed separately, so the intervals leave out any change in the device between them."
)


def compare_results(old: Path, new: Path, limits: Limits) -> Comparison:
    """With no file at `old`, there is no baseline."""
    after = _read(new, limits)
    before = _read(old) if old.exists() else None
    try:
        pairs = [(run, *pair) for base, run in _runs(before, after) for pair in _measurements(base, run)]
    except _NotComparableError as error:
        raise EdgeproofError(f"{old} and {new} are not comparable: {error}. {error.fix}") from None
    files = sum(bool(one and other) for _, one, other in pairs)
    changes = tuple(_change(*pair, limits, files, after.rule == "mlperf") for pair in pairs)
    return Comparison(limits=limits, changes=changes, remarks=tuple(dict.fromkeys(_remarks(changes))))


class _NotComparableError(Exception):
    def __init__(self, cause: str, fix: str = "Measure both in the same way on one device.") -> None:
        super().__init__(cause)
        self.fix = fix


def _read(path: Path, limits: Limits | None = None) -> Results:
    results = Results.read(path)
    for run in results.runs:
        if run.failures:
            raise EdgeproofError(
                f"{path} is of a run that failed ({run.failures[0]}) Run `edgeproof bench` again."
            )
        if limits and limits.max_ms is not None and not run.machine.has_times:
            raise EdgeproofError(
                f"{path} is {run.machine.emulation}, so --max-ms means nothing. Use real hardware."
            )
    return results


def _require_same(what: str, old: object, new: object) -> None:
    if old != new:
        raise _NotComparableError(f"the {what} was {old}, and is now {new}")


def _runs(old: Results | None, new: Results) -> Iterator[tuple[Run | None, Run]]:
    """Runs go by their hardware, since a phone's serial or a board's address may change."""
    if not old:
        yield from ((None, run) for run in new.runs)
        return
    _require_same("harness", old.harness, new.harness)
    _require_same("timing rule", old.rule, new.rule)
    _require_same("number of targets", len(old.runs), len(new.runs))
    olds, news = (sorted(one.runs, key=lambda run: (repr(run.machine), run.target)) for one in (old, new))
    for before, after in zip(olds, news, strict=True):
        _require_same("kind of machine", *(run.machine.emulation or "real" for run in (before, after)))
        for field, value in before.machine:
            _require_same(f"hardware's {field}", value, getattr(after.machine, field))
        threads = (sorted({one.threads for one in run.measurements}) for run in (before, after))
        _require_same("number of threads", *threads)
        yield before, after


def _measurements(old: Run | None, new: Run) -> Iterator[tuple[Measurement | None, Measurement | None]]:
    runs = (old.measurements if old else (), new.measurements)
    lone_files = all(len({one.file.name for one in run}) == 1 for run in runs)  # a pair, whatever their names
    olds, news = ({("" if lone_files else one.file.name, one.threads): one for one in run} for run in runs)
    for key in sorted(olds | news):
        before, after = olds.get(key), news.get(key)
        if before and after:
            if new.machine.emulation == "simulated" and before.program_sha256 != after.program_sha256:
                raise _NotComparableError(
                    "two versions of the simulator counted them, whose cycles differ for the very same file",
                    "Bench the old file again, or compare the two model files.",
                )
            _require_same("benchmark program", before.program_sha256, after.program_sha256)
            _require_same("set of cores", before.pinned_to, after.pinned_to)
        yield before, after


def _change(
    run: Run, old: Measurement | None, new: Measurement | None, limits: Limits, files: int, mlperf: bool
) -> Change:
    change = Change(target=run.target, machine=run.machine, old=old, new=new, verdict="not timed")
    if not (old and new):
        return checked(change.model_copy(update={"verdict": "new" if new else "vanished"}), limits, files)
    change = change.model_copy(update={"outputs": _outputs(old, new)})
    if not (old.latency and new.latency):
        return checked(change, limits, files)
    if new.exact:
        return checked(judged(change, ratio_of(new.rounds, old.rounds), limits), limits, files)
    cpu_clock = all(one.cpu_ms for one in (*old.rounds, *new.rounds))
    before, after = (_log_times(one, cpu_clock, mlperf) for one in (old, new))
    if min(len(before), len(after)) < 2:
        return _undecided(change, limits, files, "one round gives no interval. Bench with --rounds 5")
    change = judged(change, unpaired_ratio(after, before, files), limits)
    if change.verdict in ("faster", "slower") and (old.file.sha256, old.runtime) == (
        new.file.sha256,
        new.runtime,
    ):
        return _undecided(
            change, limits, files, "the file and the runtime are the same, so the device drifted"
        )
    return checked(change, limits, files)


def _outputs(old: Measurement, new: Measurement) -> OutputsChange:
    if old.file.sha256 == new.file.sha256:
        return OutputsChange(identical=True, same_weights=bool(new.file.trained))
    remarks = ["not compared: results hold no outputs. Compare the model files to see how far they differ"]
    before, after = old.accuracy, new.accuracy
    if before and after and before.images_sha256 == after.images_sha256:
        moved = sum(one != other for one, other in zip(before.ranks, after.ranks, strict=True))
        remarks.append(f"the true class has another rank in {moved} of {len(after.ranks)} samples")
    return OutputsChange(remarks=tuple(remarks))


def _undecided(change: Change, limits: Limits, files: int, why: str) -> Change:
    change = checked(change.model_copy(update={"verdict": "inconclusive"}), limits, files)
    findings = (CheckResult(check="latency", message=why, fails=False), *change.findings)
    return change.model_copy(update={"findings": findings})


def _log_times(one: Measurement, cpu_clock: bool, mlperf: bool) -> list[float]:
    blocks = [taken.turns(cpu_clock) for taken in one.rounds]
    if mlperf and len(blocks[0]) >= _BLOCKS:
        blocks = [block.tolist() for block in np.array_split(blocks[0], _BLOCKS)]
    return [math.log(np.median(block)) for block in blocks]


def _remarks(changes: tuple[Change, ...]) -> Iterator[str]:
    for change in changes:
        if not change.machine.has_times:
            yield f"{change.target} is {change.machine.emulation}, so its times are not compared."
        elif change.old and change.new:
            if not change.new.exact:
                yield _APART
            if change.old.runtime != change.new.runtime:
                yield f"The runtime changed too, from {change.old.runtime} to {change.new.runtime}."
            if change.verdict == "slower" and not (change.old.profile and change.new.profile):
                yield "To see which ops are to blame, bench both with --profile."
