"""Charts as inline SVG, which take the page's text colour."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from textwrap import shorten
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from edgeproof.spec.manifest import Manifest
from edgeproof.spec.tradeoff import TradeOff
from edgeproof.study.findings import Device, FileRow
from edgeproof.study.report import selections, tradeoffs
from edgeproof.study.report.views import RUNTIMES, Point, headlines, ms_title, pareto_front
from edgeproof.support.text import printable

COLOURS = ("#2f86d0", "#e08214", "#1aa079", "#c85ca8", "#8c7ae0", "#8a8a8a")  # for light and dark pages
_INK = "#010203"  # stands for the page's own colour
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "font.size": 8,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}


def accuracy_chart(points: Sequence[Point], device: Device, figure: str) -> str:
    with _chart(ms_title(device), f"{figure}, %") as (axes, svg):
        _scatter(axes, [(point.file, point.ms, point.accuracy) for point in points], device.files)
        front = pareto_front(points)
        axes.step(
            [one.ms for one in front],
            [one.accuracy for one in front],
            where="post",
            color=_INK,
            linewidth=0.7,
        )
    return svg.getvalue()


def macs_chart(device: Device) -> str:
    files = device.files
    with _chart("million MACs", ms_title(device)) as (axes, svg):
        _scatter(axes, [(file, file.macs / 1e6, file.ms) for file in files if file.macs and file.ms], files)
        axes.set_yscale("log")
        _plain_ticks(axes.yaxis)
    return svg.getvalue()


def claims_chart(device: Device) -> str:
    """A row for each claim on speed, with the kind of file that leads its verdict."""
    findings = headlines(device)
    runtimes = " or ".join(sorted({RUNTIMES[finding.cells[0].format] for finding in findings}))
    what = f"times on {runtimes}, with its 95% interval"
    if device.machine.caveat:
        what = (
            f"cycles on {runtimes}, on a simulated {printable(device.machine.device or device.machine.cpu)}"
        )
    title = f"ratio of {what}; the nets are untrained"
    with _chart(title, "", height=0.9 + 0.36 * len(findings)) as (axes, svg):
        for row, finding in enumerate(findings):
            claim = finding.claim
            says = shorten(printable(claim.says), 75, placeholder=" ...")
            axes.text(0, row - 0.25, says, transform=axes.get_yaxis_transform(), fontsize=7.5)
            axes.axhline(row, color=COLOURS[-1], alpha=0.3, linewidth=0.5)
            axes.plot(claim.paper, row, "|", color=_INK, markersize=8, markeredgewidth=1.5, label="the paper")
            if finding.counted:
                axes.plot(finding.counted, row, "x", color=COLOURS[-1], markersize=4, label="counted MACs")
            for cell in finding.as_written_and_rewritten(finding.cells[0].format):
                label, colour = ("as written", COLOURS[0]) if cell.as_written else ("rewritten", COLOURS[1])
                axes.plot((cell.measured.low, cell.measured.high), (row, row), color=colour)
                size = 6 if cell.as_written else 3.5  # so that both show where they agree
                axes.plot(cell.measured.value, row, "o", color=colour, markersize=size, label=label)
            if finding.best:
                axes.plot(finding.best.measured.value, row, "+", color=COLOURS[2], label="our best file")
        axes.set(xscale="log", yticks=(), ylim=(len(findings) - 0.6, -0.7))
        axes.spines["left"].set_visible(False)
        _plain_ticks(axes.xaxis)
        marks = {line.get_label(): line for line in axes.get_legend_handles_labels()[0]}
        axes.legend(handles=marks.values(), loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    return svg.getvalue()


def tradeoff_chart(found: TradeOff) -> str:
    with _chart(tradeoffs.ms_title(found), "points lost, estimated") as (axes, svg):
        for stage, colour in zip(("original", "pruned", "distilled"), (COLOURS[-1], *COLOURS), strict=False):
            if own := [
                (one.costs.ms, one.loss.points, one.loss.error) for one in found.tried if one.stage == stage
            ]:
                times, points, errors = zip(*own, strict=True)
                axes.errorbar(times, points, errors, fmt="o", color=colour, markersize=4, label=stage)
        chosen = found.tried[found.chosen]
        axes.scatter(chosen.costs.ms, chosen.loss.points, 120, "none", edgecolors=_INK, label="written")
        axes.axhline(found.max_drop, color=_INK, linewidth=0.7, linestyle="--", label="--max-drop")
        axes.set_xlim(left=0)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    return svg.getvalue()


def selection_chart(manifest: Manifest) -> str:
    """Each backbone's linear probes, and the trained file with its interval."""
    assert manifest.selection
    ranking, (top1, low, high) = manifest.selection.ranking, selections.top1_of(manifest)
    with _chart(tradeoffs.ms_title(ranking), "top-1, %") as (axes, svg):
        for name, colour in zip(dict.fromkeys(map(str, ranking.probed)), cycle(COLOURS)):
            own = [one for one in ranking.probed if str(one) == name]
            points = [(one.costs.ms, one.accuracy) for one in own]
            axes.plot(*zip(*points, strict=True), "o-", color=colour, markersize=4, linewidth=0.7, label=name)
            for one, point in zip(own, points, strict=True):
                axes.annotate(f"{one.size} px", point, (3, -8), textcoords="offset points", fontsize=6)
        ms, errors = manifest.selection.costs.ms, [[max(0, top1 - low)], [max(0, high - top1)]]
        axes.errorbar(
            ms, top1, errors, fmt="*", color=_INK, linewidth=0.7, label="trained, on held-out photos"
        )
        if ranking.max_ms:
            axes.axvline(ranking.max_ms, color=_INK, linewidth=0.7, linestyle="--", label="--max-ms")
        axes.set_xlim(left=0)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return svg.getvalue()


def series_chart(series: Mapping[str, Sequence[float]]) -> str:
    with _chart("layer", "standard deviation") as (axes, svg):
        for (name, values), colour in zip(series.items(), cycle(COLOURS)):
            axes.plot(range(1, len(values) + 1), values, color=colour, linewidth=1, label=printable(name))
        axes.legend()
    return svg.getvalue()


@contextmanager
def _chart(x: str, y: str, height: float = 3.3) -> Iterator[tuple[Axes, io.StringIO]]:
    svg, whole = io.StringIO(), io.StringIO()
    with rc_context(_STYLE):
        figure = Figure(figsize=(4.6, height), layout="constrained")
        yield figure.add_subplot(xlabel=x, ylabel=y), svg
        figure.savefig(
            whole,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")),
        )
    svg.write(whole.getvalue()[whole.getvalue().index("<svg") :].replace(_INK, "currentColor"))


def _scatter(axes: Axes, points: Sequence[tuple[FileRow, float, float]], files: Sequence[FileRow]) -> None:
    """Colours are dealt among all of a device's `files`, so that a series has the same in each chart."""

    def series_of(file: FileRow) -> str:
        return printable(f"{file.runtime} {file.precision or ''}")

    for series, colour in zip(sorted(set(map(series_of, files))), cycle(COLOURS)):
        own = [(x, y, ".as_written." in file.name) for file, x, y in points if series_of(file) == series]
        if not own:
            continue
        xs, ys, hollow = zip(*sorted(own, key=lambda point: point[2]), strict=True)
        axes.scatter(
            xs, ys, 14, ["none" if one else colour for one in hollow], edgecolors=colour, label=series
        )
    axes.set_xscale("log")
    _plain_ticks(axes.xaxis)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)


def _plain_ticks(axis: Any) -> None:
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
