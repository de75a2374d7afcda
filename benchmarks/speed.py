"""Stock latency over ours: the same network on the same runtime and one thread, counted or interleaved.

    python -m benchmarks.speed [MODEL...] [--target T]... [--chart FILE] [--data DIR]

Ours are default builds. A net with a star has random weights. DIR is that of benchmarks.any_model.
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from benchmarks.chart import draw_speedups
from benchmarks.networks import MOBILE, NAMES, Network, network_named
from benchmarks.stock import FILES
from edgeproof.export.pipeline import Options, build, earlier_build
from edgeproof.runtime_bench.latency import Interval
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.targets.base import Case
from edgeproof.runtime_bench.timing import time_until_precise

TARGETS = ("sim:cortex-a76", "sim:cortex-a55", "cpu")
TITLES = dict(zip(FILES, ("TFLite float", "ONNX float", "TFLite int8", "ONNX int8"), strict=True))
_HEADLINE = "int8.tflite"
_PRECISION = 0.02


@dataclass(frozen=True)
class Row:
    label: str
    speedups: Mapping[str, Mapping[str, Interval]]  # by target, and by file if the stock tools make one
    size: float  # of our int8 .tflite, over stock's
    cycles: Sequence[int]  # of ours, on each simulated target

    def __str__(self) -> str:
        cells = (" / ".join(_text(ratios.get(file)) for ratios in self.speedups.values()) for file in FILES)
        cycles = " / ".join(f"{count / 1e6:.2f}" for count in self.cycles)
        return f"| {self.label} | {' | '.join(cells)} | {self.size:.2f} | {cycles} |"


def _text(ratio: Interval | None) -> str:
    if not ratio:
        return "-"
    return f"{ratio.value:.2f}" + (f" ±{ratio.high - ratio.value:.2f}" if ratio.high > ratio.low else "")


def measure(network: Network, targets: Sequence[Target], folder: Path, seconds: float) -> Row:
    options = Options(int8=True, calibration=network.calibration, out=folder)
    built = earlier_build(network.source, options) or build(network.source, options)
    ours, stock = dict(zip(FILES, built.paths, strict=True)), network.stock_files()

    def speedup(target: Target, file: str) -> Interval:
        files = [ours[file], Model.open(stock[file], Hints(arrays=True))]
        mine, theirs = time_until_precise(target, files, _PRECISION, seconds)
        return theirs.over(mine)

    speedups = {target.name: {file: speedup(target, file) for file in stock} for target in targets}
    size = ours[_HEADLINE].stat().st_size / stock[_HEADLINE].stat().st_size
    counted = (target.survey(Case(Model.open(ours[_HEADLINE]))) for target in targets if target.simulated)
    return Row(network.label, speedups, size, [survey.cycles or 0 for survey in counted])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(NAMES))
    parser.add_argument("--target", action="append", metavar="T", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=6, help="to narrow each interval to 2%%, at most")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the mobile networks to this .svg")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), metavar="DIR")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for our files, which a later run reuses")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        targets = [stack.enter_context(open_target(name)) for name in arguments.target or TARGETS]
        folder = arguments.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        machines = {target.name: target.machine() for target in targets}
        print(f"Each cell: {' / '.join(map(str, machines.values()))}\n")
        print(f"| Network | {' | '.join(TITLES.values())} | Size | Mcycles |\n|---|--:|--:|--:|--:|--:|--:|")
        rows = {}
        for name in arguments.models or NAMES:
            rows[name] = measure(
                network_named(name, arguments.data), targets, folder / name, arguments.seconds
            )
            print(rows[name], flush=True)
    if rows.keys() >= set(MOBILE):
        headline = {
            f"{machine.cpu} ({machine.emulation or 'timed'})": {
                rows[name].label: rows[name].speedups[target][_HEADLINE] for name in MOBILE
            }
            for target, machine in machines.items()
        }
        print("\nGeometric means of the six mobile networks in TFLite int8:")
        for machine, ratios in headline.items():
            print(f"  {geometric_mean(ratio.value for ratio in ratios.values()):.2f} on {machine}")
        if arguments.chart:
            draw_speedups(headline, arguments.chart)


if __name__ == "__main__":
    main()
