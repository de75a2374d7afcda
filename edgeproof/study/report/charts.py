"""Charts as inline SVG, which take the page's text colour."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from edgeproof.core.text import printable
from edgeproof.study.findings import FileRow
from edgeproof.study.report.views import Point, pareto_front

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


def accuracy_chart(points: Sequence[Point]) -> str:
    with _chart("ms", "top-1, %") as (axes, svg):
        _scatter(axes, [(point.file, point.ms, point.top1) for point in points])
        front = pareto_front(points)
        axes.step(
            [one.ms for one in front], [one.top1 for one in front], where="post", color=_INK, linewidth=0.7
        )
    return svg.getvalue()


def macs_chart(files: Sequence[FileRow]) -> str:
    with _chart("million MACs", "ms") as (axes, svg):
        _scatter(axes, [(file, file.macs / 1e6, file.ms) for file in files if file.macs and file.ms])
        axes.set_yscale("log")
        _plain_ticks(axes.yaxis)
    return svg.getvalue()


def series_chart(series: Mapping[str, Sequence[float]]) -> str:
    with _chart("layer", "standard deviation") as (axes, svg):
        for (name, values), colour in zip(series.items(), cycle(COLOURS)):
            axes.plot(range(1, len(values) + 1), values, color=colour, linewidth=1, label=printable(name))
        axes.legend()
    return svg.getvalue()


@contextmanager
def _chart(x: str, y: str) -> Iterator[tuple[Axes, io.StringIO]]:
    svg, whole = io.StringIO(), io.StringIO()
    with rc_context(_STYLE):
        figure = Figure(figsize=(4.6, 3.3), layout="constrained")
        yield figure.add_subplot(xlabel=x, ylabel=y), svg
        figure.savefig(
            whole,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")),
        )
    svg.write(whole.getvalue()[whole.getvalue().index("<svg") :].replace(_INK, "currentColor"))


def _scatter(axes: Axes, points: Sequence[tuple[FileRow, float, float]]) -> None:
    def series_of(file: FileRow) -> str:
        return printable(f"{file.runtime} {file.precision or ''}")

    for series, colour in zip(sorted({series_of(file) for file, _, _ in points}), cycle(COLOURS)):
        own = [(x, y, ".as_written." in file.name) for file, x, y in points if series_of(file) == series]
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
