"""The manual's charts."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgeproof.runtime_bench.latency import Interval

_COLOURS = ("#0b5cad", "#8dbbe8", "#b4500a")


def draw_speedups(machines: Mapping[str, Mapping[str, Interval]], path: Path) -> None:
    """A group of bars for each network, with one for each machine. A star marks an untrained network."""
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(machines)
    for index, ((machine, ratios), colour) in enumerate(zip(machines.items(), cycle(_COLOURS))):
        values = [ratio.value for ratio in ratios.values()]
        errors = np.array([(one.value - one.low, one.high - one.value) for one in ratios.values()]).T
        places = np.arange(len(values)) + (index - (len(machines) - 1) / 2) * width
        bars = axes.bar(
            places, values, width, yerr=errors if errors.any() else None, label=machine, color=colour
        )
        axes.bar_label(bars, fmt="%.2f", fontsize=8, padding=1)
    axes.axhline(1, color="#444444", linewidth=0.8, linestyle="--")
    axes.set_xticks(range(len(ratios)), [name.replace("*", "\n(untrained)") for name in ratios], fontsize=9)
    axes.set_ylabel("times as fast as the stock file")
    save_chart(axes, "TFLite int8 on one thread", "upper left", path)


def save_chart(axes: Axes, title: str, legend_at: str, path: Path) -> None:
    """The same figures give the same bytes."""
    axes.set_title(title, fontsize=9, color="#444444")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc=legend_at)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        axes.figure.savefig(path, metadata={"Date": None})
