"""The cells and sentences that the terminal and Markdown share."""

from collections.abc import Callable, Iterator
from functools import partial

from edgeproof.runtime_bench.compare.comparison import Change, Comparison, OutputsChange, Reason
from edgeproof.runtime_bench.footprint import kib_cells
from edgeproof.runtime_bench.results import Measurement
from edgeproof.runtime_bench.tables import number, short_op_name
from edgeproof.spec.figures import Distance
from edgeproof.spec.tasks import TASKS

_REASONS_SHOWN = 8


def worst_first(comparison: Comparison) -> list[tuple[str, Change]]:
    return sorted(
        comparison.named(),
        key=lambda item: (not item[1].regressions, not item[1].findings, item[1].verdict == "same"),
    )


def cells_of(change: Change) -> dict[str, str]:
    def both(show: Callable[[Measurement], str]) -> str:
        shown = (show(one) for one in (change.old, change.new) if one)
        return " -> ".join(dict.fromkeys(filter(None, shown)))

    ratio, exact = change.ratio, change.latest.exact
    fell_back = change.latest.placement and change.latest.placement.fell_back
    return {
        "verdict": change.verdict,
        "change": f"{ratio.value - 1:+.1%}" if ratio else "",
        "interval": f"{ratio.low - 1:+.1%} to {ratio.high - 1:+.1%}" if ratio and not exact else "",
        "ms": both(lambda one: number(one.latency.typical) if one.latency and not exact else ""),
        "Mcycles": both(lambda one: number(one.cycles / 1e6) if one.cycles else ""),
        "traffic MB": both(lambda one: "" if one.memory_bytes is None else number(one.memory_bytes / 1e6)),
        "MB": both(lambda one: number(one.file.size / 1e6)),
        **{title: both(partial(_kib, title=title)) for title in kib_cells(None)},
        "top-1": both(lambda one: f"{one.accuracy.top1.value:.1f}" if one.accuracy else ""),
        "mAP50-95": both(partial(_figures, task="mAP")),
        "mAP50": both(lambda one: f"{one.mean_ap.at_50:.1f}" if one.mean_ap else ""),
        **{task: both(partial(_figures, task=task)) for task in TASKS if task != "top-1"},
        "outputs": _distance_cell(change.outputs) if change.outputs else "",
        "failed": ", ".join(dict.fromkeys(finding.check for finding in change.regressions)),
        "note": "partly on CPU" if fell_back else "",
    }


def details_of(change: Change, quote: Callable[[str], str] = str) -> Iterator[str]:
    """Its findings, its outputs, then the ops to blame. `quote` guards what may hold a user's text."""
    for finding in change.findings:
        yield f"{'FAILED' if finding.fails else 'note'}, {finding.check}: {quote(finding.message)}"
    for line in _on_outputs(change.outputs) if change.outputs else ():
        yield f"outputs: {quote(line)}"
    ghz = change.machine.ghz
    unit, per_ms, digits = ("cycles", ghz * 1e6, ",.0f") if ghz else ("ms", 1, ".3f")
    for reason in change.reasons[:_REASONS_SHOWN]:
        costs = " -> ".join(f"{ms * per_ms:{digits}}" for ms in _times(reason))
        yield f"{reason.change}: {quote(f'{reason.kind} {short_op_name(reason.name)}')}, {costs} {unit}"
    if rest := change.reasons[_REASONS_SHOWN:]:
        more_ms = sum(one.new_ms - one.old_ms for one in rest)
        yield f"and {len(rest)} more ops, {more_ms * per_ms:+{digits}} {unit}"


def footnotes_of(comparison: Comparison) -> Iterator[str]:
    yield from comparison.remarks
    limits = comparison.limits
    judged = {change.latest.exact: change.latest for change in comparison.changes if change.ratio}
    if timed := judged.get(False):
        yield (
            f"The threshold is {limits.threshold_for(timed):g}%. "
            "The intervals have a joint confidence of 95%."
        )
    if counted := judged.get(True):
        yield f"The threshold for cycles is {limits.threshold_for(counted):g}%. They have no noise."
    yield from filter(None, dict.fromkeys(change.machine.caveat for change in comparison.changes))
    runtimes = ", ".join(dict.fromkeys(change.latest.runtime for change in comparison.changes))
    for target, machine in dict.fromkeys((change.target, change.machine) for change in comparison.changes):
        yield f"{target}: {machine}; {runtimes}"


def _kib(one: Measurement, title: str) -> str:
    return kib_cells(one.footprint)[title]


def _figures(one: Measurement, task: str) -> str:
    return ", ".join(score.shown(score.figure.value) for score in one.scores if score.task == task)


def _distance_cell(outputs: OutputsChange) -> str:
    if not outputs.farthest:
        return "identical" if outputs.identical else "not compared"
    return str(outputs.farthest)


def _on_outputs(outputs: OutputsChange) -> Iterator[str]:
    for one in outputs.distances:
        yield _on_distance(one.name, one.distance, is_only=not outputs.distances[1:])
    if samples := outputs.samples:
        what = (
            f"{samples.count} samples of random noise"
            if samples.stand_in and samples.kind == "arrays"
            else samples
        )
        weights = (
            "the same weights"
            if outputs.same_weights
            else "other or unknown weights, so any difference passes"
        )
        yield f"measured on {what}; built from {weights}"
    yield from outputs.remarks


def _on_distance(output: str, distance: Distance, is_only: bool) -> str:
    share = distance.agreement
    if distance.metric != "box drift":
        title = "the output" if is_only else f"the output {output}"
        return f"{title} differs by {distance}" + ("" if share is None else f", agreeing on {share:.1f}%")
    line = f"the {output} differ by {distance}, an estimate in points of mAP"
    if share is None:
        return line
    return f"{line}; the new file keeps {share:.1f}% of the old one's {distance.detections} confident ones"


def _times(reason: Reason) -> tuple[float, ...]:
    """An op that only one of the files has shows one figure."""
    alone = {"added": (reason.new_ms,), "removed": (reason.old_ms,)}
    return alone.get(reason.change, (reason.old_ms, reason.new_ms))
