"""Results as terminal tables."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from edgeproof.runtime_bench.accuracy import Accuracy, MeanApScore, TaskScore
from edgeproof.runtime_bench.advice import remarks_on
from edgeproof.runtime_bench.footprint import kib_cells
from edgeproof.runtime_bench.latency import Interval
from edgeproof.runtime_bench.profiling.op_profile import OpTime, Profile
from edgeproof.runtime_bench.results import Measurement, Results, Run
from edgeproof.support.text import printable

_SLOWEST_OPS = 15
_OP_NAME_WIDTH = 40  # leaves a terminal room for the figures
_WORDS = {
    "backbone",
    "candidate",
    "claim",
    "file",
    "target",
    "placement",
    "kind",
    "net",
    "op",
    "note",
    "status",
    "detail",
    "output",
    "task",
    "verdict",
}  # flush left


def plain(text: str) -> Text:
    """A name from a user or a file is never markup, and sends the terminal no codes."""
    return Text(printable(text))


def table_of(rows: Sequence[dict[str, str]]) -> Table:
    """A column that is empty in every row is left out."""
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for header in headers:
        is_text = header in _WORDS
        table.add_column(header, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in rows:
        table.add_row(*(plain(row[header]) for header in headers))
    return table


def render(results: Results) -> Iterator[RenderableType]:
    """A file's rows from all targets stand together."""
    runs = [run for run in results.runs if run.measurements]
    pairs = sorted(
        ((run, one) for run in runs for one in run.measurements), key=lambda pair: pair[1].file.name
    )
    if not pairs:
        return
    for run in runs:
        runtimes = ", ".join(dict.fromkeys(one.runtime for one in run.measurements))
        yield plain(f"{run.target}: {run.machine}; {runtimes}")
    if results.rule == "mlperf":
        yield plain("MLPerf-style single stream, without LoadGen: the result is p90.")
    keys = [_key(run, one, len(runs) > 1) for run, one in pairs]
    sections = [map(_timing, *zip(*pairs, strict=True)), (_footprint(one) for _, one in pairs)]
    for section in sections:
        yield ""
        yield table_of([key | cells for key, cells in zip(keys, section, strict=True)])
    # The number of threads changes no output.
    scored = {
        (one.file.name, run.target): (key | {"threads": ""}, one)
        for key, (run, one) in zip(keys, pairs, strict=True)
    }
    for rows in (
        [key | _accuracy(one.accuracy) for key, one in scored.values() if one.accuracy],
        [key | _mean_ap(one.mean_ap) for key, one in scored.values() if one.mean_ap],
        [
            key | _score(score)
            for key, one in scored.values()
            for score in one.scores
            if isinstance(score, TaskScore)
        ],
    ):
        yield from ("", table_of(rows)) if rows else ()
    for key, one in scored.values():
        if one.mean_ap:
            yield from ("", plain(_class_aps(" on ".join(filter(None, key.values())), one.mean_ap)))
    for run, one in pairs:
        if one.profile:
            yield from _profile(
                f"{_name(one)} on {run.target}, {one.threads} thread(s)", one.profile, run.machine.emulation
            )
    remarks = [f"{run.target}: {text}" for run in runs for text in remarks_on(run, results.rule == "mlperf")]
    yield from map(plain, ["", *dict.fromkeys(remarks)] if remarks else [])


def _name(one: Measurement) -> str:
    return one.file.name + (" (untrained)" if one.file.trained is False else "")


def _key(run: Run, one: Measurement, several_targets: bool) -> dict[str, str]:
    return {"file": _name(one), "target": run.target if several_targets else "", "threads": str(one.threads)}


def _timing(run: Run, one: Measurement) -> dict[str, str]:
    timed = ("p50 ms", "mean ms", "95% CI", "p90", "p95", "p99", "runs")
    cells = dict.fromkeys((*timed, "instructions", "cycles", "est. ms", "est. error", "note"), "")
    if not (latency := one.latency):
        return cells | {"note": run.machine.emulation or "not finished"}
    if one.exact:
        counts = {"instructions": one.instructions, "cycles": one.cycles}
        cells |= {title: f"{count:,}" for title, count in counts.items() if count is not None}
        if error := one.estimate_error:
            cells["est. error"] = f"±{error.mean:.0%}, at worst {error.worst:.0%}"
        return cells | {"est. ms": number(latency.typical), "note": run.machine.emulation or ""}
    return cells | {
        "p50 ms": number(latency.p50),
        "mean ms": "" if latency.p50 else number(latency.mean),
        "95% CI": "-".join(map(number, latency.interval or ())),
        "p90": number(latency.p90),
        "p95": "" if latency.p90 else number(latency.p95),
        "p99": number(latency.p99),
        "runs": str(latency.runs),
        "note": "partly on CPU" if one.placement and one.placement.fell_back else "",
    }


def _footprint(one: Measurement) -> dict[str, str]:
    return {
        "size MB": number(one.file.size / 1e6),
        "load ms": number(one.load_ms),
        "peak MB": number(one.peak_memory_mb),
        **_traffic(one),
        **kib_cells(one.footprint),
        "placement": str(one.placement or ""),
    }


def _traffic(one: Measurement | OpTime) -> dict[str, str]:
    return {
        "traffic MB": "" if one.memory_bytes is None else number(one.memory_bytes / 1e6),
        "memory stalls": "" if one.memory_share is None else f"{one.memory_share:.0%}",
    }


def _accuracy(accuracy: Accuracy) -> dict[str, str]:
    top1, top5, count = accuracy.top1, accuracy.top5, len(accuracy.ranks)
    return {"top-1 % (95% CI)": _percent(top1), "top-5 % (95% CI)": _percent(top5), "samples": str(count)}


def _mean_ap(score: MeanApScore) -> dict[str, str]:
    figures = {"mAP50-95 (95% CI)": _percent(score.figure), "mAP50": score.shown(score.at_50)}
    return figures | {"classes": str(len(score.classes)), "samples": str(score.samples)}


def _class_aps(title: str, score: MeanApScore) -> str:
    commonest_first = sorted(score.classes, key=lambda one: -one.photos)
    figures = ", ".join(f"{one.name} {one.value:.1f}" for one in commonest_first)
    return f"AP50-95 of {title}, the commonest class first: {figures}"


def _percent(share: Interval) -> str:
    return f"{share.value:.1f} ({share.low:.1f}-{share.high:.1f})"


def _score(score: TaskScore) -> dict[str, str]:
    value, low, high = map(score.shown, (score.figure.value, score.figure.low, score.figure.high))
    return {
        "output": score.output,
        "task": f"{score.task} %" if score.is_percentage else "RMS error",
        "value (95% CI)": f"{value} ({low}-{high})",
        "samples": str(score.samples),
    }


def _profile(title: str, profile: Profile, emulation: str | None) -> Iterator[RenderableType]:
    def rows(ops: Iterable[OpTime]) -> list[dict[str, str]]:
        return [
            {
                "op": short_op_name(op.name),
                "kind": op.kind,
                "count": "" if op.name else str(op.count),
                "ms": "" if profile.cycles else f"{op.ms:.3f}",
                "cycles": f"{op.cycles or 0:,}" if profile.cycles else "",
                "share": f"{op.ms / (profile.ops_ms or 1):.1%}",
                "GMAC/s": "" if profile.cycles else number(op.gmacs or None),
                "MACs/cycle": number(op.macs / op.cycles) if op.macs and op.cycles else "",
                "of peak": f"{share:.0%}" if (share := profile.share_of_peak_in(op)) else "",
                **_traffic(op),
                "note": op.remark,
            }
            for op in ops
        ]

    yield ""
    yield from map(plain, _totals(title, profile, emulation))
    yield ""
    yield table_of(rows(profile.by_kind()))
    yield ""
    yield table_of(rows(sorted(profile.ops, key=lambda op: -op.ms)[:_SLOWEST_OPS]))


def _totals(title: str, profile: Profile, emulation: str | None) -> Iterator[str]:
    if profile.cycles:
        whole, parts = (
            f"{profile.cycles:,} {emulation} cycles",
            f"{sum(op.cycles or 0 for op in profile.ops):,}",
        )
        ghz = profile.cycles / profile.ms / 1e6
        rates = (f"{rate / ghz:.0f} MACs a cycle in {kind}" for kind, rate in profile.peak_gmacs.items())
    else:
        whole, parts = f"{number(profile.ms)} ms", number(profile.ops_ms)
        rates = (f"{number(rate)} GMAC/s in {kind}" for kind, rate in profile.peak_gmacs.items())
    yield f"{title}: {whole}; its {len(profile.ops)} ops add up to {parts}"
    if profile.share_of_peak:
        whose = "core's" if profile.cycles else "measured"
        yield f"It reaches {profile.share_of_peak:.0%} of the {whose} peak: {', '.join(rates)}"


def short_op_name(name: str) -> str:
    """The converter joins the names of all that it fused. The first one's end tells most."""
    name = name.partition(";")[0]
    return name if len(name) <= _OP_NAME_WIDTH else f"...{name[3 - _OP_NAME_WIDTH :]}"


def number(value: float | None) -> str:
    """Three digits, and never an exponent."""
    if value is None:
        return ""
    decimals = sum(value < bound for bound in (100, 10, 1))
    return f"{value:.{decimals}f}"
