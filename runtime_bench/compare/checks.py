"""The gates. All but the first two are free of noise, and on a simulated core those are too."""

import re
from collections import Counter
from collections.abc import Iterator

from edgeproof.runtime_bench.accuracy import TaskScore
from edgeproof.runtime_bench.compare.comparison import Change, CheckResult, Limits
from edgeproof.runtime_bench.compare.reasons import reasons_for
from edgeproof.runtime_bench.compare.statistics import is_real_fall, is_real_loss, verdict_of
from edgeproof.runtime_bench.latency import Interval
from edgeproof.runtime_bench.placement import OpName, Placement, tally
from edgeproof.runtime_bench.results import FileFacts, Measurement
from edgeproof.spec.metrics import FLOAT32_TOLERANCE

_CHANCE = ", which may be chance. More samples would tell"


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
        flips = Counter(zip(before.correct, after.correct, strict=True))
        lost, gained = flips[True, False], flips[False, True]
        if 100 * (lost - gained) / len(before.ranks) > limits.max_drop:
            real = is_real_loss(lost, gained, files)
            message = (
                f"top-1 fell from {before.top1.value:.1f} to {after.top1.value:.1f}: "
                f"of {len(before.ranks)} samples, {lost} turned wrong and {gained} right"
            )
            message += "" if real else _CHANCE
            yield CheckResult(check="accuracy", message=message, fails=real)
    elif before or after:
        message = "accuracy is not compared: the two were not scored on the same samples"
        yield CheckResult(check="accuracy", message=message, fails=False)


def _scores(old: Measurement, new: Measurement, limits: Limits, files: int) -> Iterator[CheckResult]:
    """Outputs go by name, unless each file has just one that is scored."""
    olds = {score.output: score for score in old.scores}
    for after in new.scores:
        before = old.scores[0] if len(olds) == len(new.scores) == 1 else olds.get(after.output)
        if not (before and before.pairs_with(after)):
            message = f"{after.output} is not compared: the two were not scored alike on the same samples"
            yield CheckResult(check="accuracy", message=message, fails=False)
        elif _is_worse(before, after, limits.max_drop):
            real = is_real_fall(before, after, files * len(new.scores))
            figures = " to ".join(one.shown(one.figure.value) for one in (before, after))
            verb = "fell" if after.is_percentage else "rose"
            message = f"the {after.task} of {after.output} {verb} from {figures} on {after.samples} samples"
            yield CheckResult(check="accuracy", message=message + ("" if real else _CHANCE), fails=real)


def _is_worse(before: TaskScore, after: TaskScore, max_drop: float) -> bool:
    old, new = before.figure.value, after.figure.value
    if after.is_percentage:
        return old - new > max_drop
    return new > old * (1 + max_drop / 100 + FLOAT32_TOLERANCE)  # which two runtimes' rounding may make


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
