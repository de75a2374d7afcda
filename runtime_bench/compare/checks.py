"""The gates. All but the first two are free of noise, and on a simulated core those are too."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from edgeproof.runtime_bench.accuracy import Accuracy, MeanApScore, TaskScore
from edgeproof.runtime_bench.compare.comparison import Change, CheckResult, Limits
from edgeproof.runtime_bench.compare.reasons import reasons_for
from edgeproof.runtime_bench.compare.statistics import RISK, is_real_fall, is_real_loss, verdict_of
from edgeproof.runtime_bench.latency import Interval
from edgeproof.runtime_bench.placement import OpName, Placement, tally
from edgeproof.runtime_bench.results import FileFacts, Measurement
from edgeproof.spec.figures import Score
from edgeproof.spec.losses import FEWEST
from edgeproof.spec.metrics import FLOAT32_TOLERANCE
from edgeproof.spec.tasks import TASKS, Task
from edgeproof.support.arrays import Array
from edgeproof.support.text import printable

_CHANCE = ", which may be chance. More samples would tell"
_PARTS_TESTED = 20  # of those that lose most, since each takes a permutation test
_NOTICED_AP = 0.05  # points. A smaller fall does not show in the figure's one decimal.


def checked(change: Change, limits: Limits, files: int) -> Change:
    """The change with these findings added, and with the reasons if it is slower."""
    old, new = change.old, change.new
    findings = [*change.findings, *_latency(change, limits)]
    if new:
        findings += _budget(new, limits)
    else:
        findings.append(CheckResult(check="presence", message="the file vanished"))
    if old and new:
        findings += _accuracy(old, new, limits, files)
        findings += _scores(old, new, limits, files)
        findings += _size(old.file, new.file, limits)
        findings += _memory(old, new, limits)
        findings += _runtime(old.file, new.file)
        if old.placement and new.placement:
            findings += _delegation(old.placement, new.placement)
    return change.model_copy(update={"findings": tuple(findings), "reasons": reasons_for(change)})


def judged(change: Change, ratio: Interval, limits: Limits) -> Change:
    """The change with the ratio of its costs, and the verdict on that."""
    verdict = verdict_of(ratio, limits.threshold_for(change.latest))
    return change.model_copy(update={"ratio": ratio, "verdict": verdict})


def _latency(change: Change, limits: Limits) -> Iterator[CheckResult]:
    if change.verdict == "slower" and change.ratio:
        threshold = limits.threshold_for(change.latest)
        message = f"{change.ratio.value - 1:.1%} slower, and the threshold is {threshold:g}%"
        yield CheckResult(check="latency", message=message, fails=limits.gates(change.latest))


def _budget(new: Measurement, limits: Limits) -> Iterator[CheckResult]:
    if limits.max_ms is not None and new.latency and new.latency.typical > limits.max_ms:
        message = f"takes {new.latency.typical:.4g} ms, and the budget is {limits.max_ms:g}"
        yield CheckResult(check="budget", message=message)


def _accuracy(old: Measurement, new: Measurement, limits: Limits, files: int) -> Iterator[CheckResult]:
    before, after = old.accuracy, new.accuracy
    if (before or old.scores) and new.file.trained is False:
        yield CheckResult(check="accuracy", message="it had an accuracy, and is now untrained")
    elif before and after and before.images_sha256 == after.images_sha256:
        yield from _recalls(before, after, limits.max_drop, files)
    elif before or after:
        message = "accuracy is not compared: the two were not scored on the same samples"
        yield CheckResult(check="accuracy", message=message, fails=False)


def _recalls(before: Accuracy, after: Accuracy, max_drop: float, files: int) -> Iterator[CheckResult]:
    """Top-1, and then the class that loses most beyond chance. Results need not hold the classes."""
    was_right, is_right = np.array([before.correct, after.correct])

    def fall(figure: str, members: Array, tests: int) -> CheckResult | None:
        old, new = was_right[members], is_right[members]
        lost, gained = int(np.sum(old & ~new)), int(np.sum(new & ~old))
        if 100 * (lost - gained) / len(old) <= max_drop:
            return None
        real = is_real_loss(lost, gained, tests)
        message = (
            f"{figure} fell from {100 * old.mean():.1f} to {100 * new.mean():.1f}: "
            f"of {len(old)} samples, {lost} turned wrong and {gained} right"
        )
        return CheckResult(check="accuracy", message=message + ("" if real else _CHANCE), fails=real)

    labelled = after if after.classes else before
    members = {name: np.equal(labelled.classes, index) for index, name in labelled.names.items()}
    tested = {name: own for name, own in members.items() if own.sum() >= FEWEST and not own.all()}
    in_classes = (
        fall(f"the recall of {printable(name)}", tested[name], files * len(tested))
        for name in sorted(
            tested, key=lambda name: is_right[tested[name]].mean() - was_right[tested[name]].mean()
        )
    )
    yield from _with_worst_part(fall("top-1", np.ones_like(is_right), files), in_classes)


def _scores(old: Measurement, new: Measurement, limits: Limits, files: int) -> Iterator[CheckResult]:
    """Outputs go by name, unless each file has just one that is scored."""
    olds = {score.output: score for score in old.scores}
    for after in new.scores:
        before = old.scores[0] if len(olds) == len(new.scores) == 1 else olds.get(after.output)
        if (findings := _paired(before, after, limits.max_drop, files * len(new.scores))) is None:
            message = (
                f"the output {after.output} is not compared: the two were not scored alike on the same "
                "samples"
            )
            findings = [CheckResult(check="accuracy", message=message, fails=False)]
        yield from findings
    if old.mean_ap and new.file.trained is not False and not new.mean_ap:
        message = "it had an mAP, and has none now. It needs the same --data, and perhaps --decode"
        yield CheckResult(check="accuracy", message=message, fails=False)


def _paired(
    before: TaskScore | MeanApScore | None, after: TaskScore | MeanApScore, max_drop: float, tests: int
) -> Iterable[CheckResult] | None:
    """None if they are no pair."""
    if isinstance(before, MeanApScore) and isinstance(after, MeanApScore):
        paired = after.against(before, RISK / tests)
        return _average_precisions(paired, after.samples, max_drop) if paired else None
    if isinstance(before, TaskScore) and isinstance(after, TaskScore):
        counts = before.paired_counts(after)
        return None if counts is None else _figures(after, counts, max_drop, tests)
    return None


def _average_precisions(score: Score, photos: int, max_drop: float) -> Iterator[CheckResult]:
    """The mean, the class that loses most beyond chance, and then all that lose most."""
    least = max_drop + _NOTICED_AP
    has_fallen = score.original - score.value > least
    if has_fallen:
        real = (score.least_loss or 0) > 0
        message = f"mAP50-95 fell from {score.original:.1f} to {score.value:.1f} on {photos} photos"
        yield CheckResult(check="accuracy", message=message + ("" if real else _CHANCE), fails=real)
    losing = score.losing_classes
    if worst := next(
        (one for one in losing if one.original - one.value > least and one.least_loss > 0), None
    ):
        figures = f"from {worst.original:.1f} to {worst.value:.1f} on {worst.count} photos"
        yield CheckResult(check="accuracy", message=f"the AP of {printable(worst.name)} fell {figures}")
    if has_fallen:
        yield CheckResult(check="accuracy", message=f"AP fell most in {score.losses}", fails=False)


def _figures(score: TaskScore, counts: Array, max_drop: float, tests: int) -> Iterator[CheckResult]:
    """The whole output's, and then that of the class, tag or quantity that loses most beyond chance."""
    task = TASKS[score.task]

    def fall(figure: str, counts: Array, tests: int) -> CheckResult | None:
        if _loss(counts, task) <= max_drop + (0 if task.is_percentage else 100 * FLOAT32_TOLERANCE):
            return None
        real, verb = is_real_fall(counts, task, tests), "fell" if task.is_percentage else "rose"
        figures = " to ".join(map(score.shown, task.figure(counts.sum(1))))
        message = f"{figure} {verb} from {figures} on {score.samples} samples"
        return CheckResult(check="accuracy", message=message + ("" if real else _CHANCE), fails=real)

    count = counts.shape[-1]
    names = score.names if len(score.names) == count else [f"part {index}" for index in range(count)]
    worst = sorted(range(count), key=lambda index: -_loss(counts[..., [index]], task))[:_PARTS_TESTED]
    in_parts = (
        fall(
            f"the {task.part_figure} of {printable(names[index])} in the output {score.output}",
            counts[..., [index]],
            tests * count,
        )
        for index in (worst if count > 1 else ())
    )
    return _with_worst_part(fall(f"the {task.name} of the output {score.output}", counts, tests), in_parts)


def _loss(counts: Array, task: Task) -> float:
    """In points or, for an error, in percent of the old one."""
    old, new = task.figure(counts.sum(1))
    return float(old - new if task.is_percentage else 100 * (new - old) / max(old, np.finfo(np.float32).tiny))


def _with_worst_part(whole: CheckResult | None, parts: Iterable[CheckResult | None]) -> Iterator[CheckResult]:
    """Some part of any new model falls by chance, so only one that fails is worth a line."""
    return filter(None, (whole, next((part for part in parts if part and part.fails), None)))


def _size(old: FileFacts, new: FileFacts, limits: Limits) -> Iterator[CheckResult]:
    if growth := _growth(old.size, new.size, limits):
        yield CheckResult(check="size", message=growth)


def _memory(old: Measurement, new: Measurement, limits: Limits) -> Iterator[CheckResult]:
    before, after = (one.footprint.figures() if one.footprint else {} for one in (old, new))
    for title, size in after.items():
        if before.get(title) and (growth := _growth(before[title], size, limits)):
            yield CheckResult(check="memory", message=f"its {title} {growth}")


def _growth(old: int, new: int, limits: Limits) -> str | None:
    is_beyond = 100 * (new - old) > limits.max_growth * old
    return f"grew by {new / old - 1:.1%}, from {old:,} to {new:,} bytes" if is_beyond else None


def _runtime(old: FileFacts, new: FileFacts) -> Iterator[CheckResult]:
    def numbers(version: str) -> list[int]:
        return [*map(int, re.findall(r"\d+", version)), 0, 0, 0][:3]

    for what, version in new.needs.items():
        if what in old.needs and numbers(version) > numbers(old.needs[what]):
            yield CheckResult(check="runtime", message=f"needs {what} {version}, up from {old.needs[what]}")


def _delegation(old: Placement, new: Placement) -> Iterator[CheckResult]:
    """Ops go by their kind, since names shift from build to build. Fewer strays are always a gain."""
    if old.engine != new.engine:
        yield CheckResult(
            check="delegation", message=f"runs on {new.engine}, and ran on {old.engine}", fails=False
        )
        return
    before, after = old.ops - old.delegated, new.ops - new.delegated
    left = Counter(op.kind for op in new.outside) - Counter(op.kind for op in old.outside)
    if after > before or (left and after == before):
        which = tally(OpName(kind=kind) for kind in left.elements()) or f"{after - before} op(s)"
        yield CheckResult(check="delegation", message=f"{which} left {new.engine}")
