"""Top-1 against a simulated board's milliseconds, for trained nets at several sizes, in float and int8.

    python -m benchmarks.frontier CALIBRATION DATA [--target sim:raspberry-pi-5] [--chart FILE]

The .tflite files are calibrated on CALIBRATION, and scored on DATA by this machine's CPU. Builds and scores
are kept in the cache, so that another board takes only its counts.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from benchmarks.chart import save_chart
from benchmarks.in_process import in_this_process
from edgeproof.data import Dataset, open_dataset
from edgeproof.export.pipeline import Options, build, earlier_build
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.accuracy import Accuracy
from edgeproof.runtime_bench.bench import Plan, bench
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.results import Measurement
from edgeproof.runtime_bench.scoring import score
from edgeproof.runtime_bench.tables import number
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.study.findings import PRECISIONS
from edgeproof.study.report.charts import COLOURS
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import cache_folder

NETS = {
    "mobilenet_v3_small": "MobileNetV3-Small",
    "mobilenet_v3_large": "MobileNetV3-Large",
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v4_small": "MobileNetV4-Small",
    "efficientnet_b0": "EfficientNet-B0",
    "resnet18": "ResNet-18",
}
SIZES = (128, 160, 224)


@dataclass(frozen=True)
class Point:
    net: str
    size: int
    top1: float
    counted: Measurement

    @property
    def ms(self) -> float:
        return self.counted.latency.typical


def top1_of(model: Model, data: Dataset) -> float:
    kept = cache_folder() / "frontier" / f"{model.artifact.sha256[:16]}-{data.sha256()[:16]}.json"
    if not kept.exists():
        with open_target("cpu") as cpu:
            kept.write_text(score(cpu, model.for_data(data), data).accuracy.model_dump_json())
    return Accuracy.model_validate_json(kept.read_bytes()).top1.value


def points_of(net: str, size: int, calibration: Path, data: Dataset, board: Target) -> Iterator[Point]:
    source, out = resolve(ModelRequest(net, size=size)), cache_folder() / "frontier" / f"{net}-{size}"
    options = Options(int8=True, formats=("tflite",), calibration=calibration, out=out)
    built = earlier_build(source, options) or build(source, options)
    (run,) = bench([board], built.paths, Plan()).runs
    if run.failures:
        raise EdgeproofError(run.failures[0])
    for counted in run.measurements:
        yield Point(net, size, top1_of(Model.open(out / counted.file.name), data), counted)


def draw(points: Sequence[Point], board: str, photos: int, path: Path) -> None:
    axes = Figure(figsize=(7.5, 4.4), layout="constrained").subplots()
    for (net, colour), precision in product(zip(NETS, COLOURS, strict=False), PRECISIONS):
        own = [point for point in points if (point.net, point.counted.file.precision) == (net, precision)]
        look = {"label": NETS[net]} if precision == "int8" else {"linestyle": ":", "markerfacecolor": "white"}
        axes.plot([one.ms for one in own], [one.top1 for one in own], marker="o", color=colour, **look)
        for one in own if precision == "int8" else ():
            place = {"xytext": (-5, 2), "textcoords": "offset points", "ha": "right"}
            axes.annotate(one.size, (one.ms, one.top1), fontsize=7, color=colour, **place)
    error = points[0].counted.estimate_error
    allowance = f", ±{error.mean:.0%}" if error else ""
    axes.set(xscale="log", xlabel=f"ms on one core of a simulated {board}{allowance}")
    axes.set_ylabel(f"top-1 on {photos:,} ImageNet photos, %")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    title = "LiteRT at three sizes of input. Solid lines are int8, and dotted ones float32"
    save_chart(axes, title, "lower right", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--target", default="sim:raspberry-pi-5")
    parser.add_argument("--chart", type=Path, help="draw the table to this .svg")
    arguments = parser.parse_args()
    data, points = open_dataset(arguments.data), []
    print("| Net | Side | float32: top-1 | ms | int8: top-1 | ms |", "|---|--:|--:|--:|--:|--:|", sep="\n")
    with in_this_process(), open_target(arguments.target) as board:
        machine = board.machine()
        for net, size in product(NETS, SIZES):
            points += (pair := list(points_of(net, size, arguments.calibration, data, board)))
            figures = " | ".join(f"{one.top1:.1f} | {number(one.ms)}" for one in pair)
            print(f"| {NETS[net]} | {size} | {figures} |", flush=True)
    if arguments.chart:
        draw(points, machine.device or machine.cpu, len(data), arguments.chart)


if __name__ == "__main__":
    main()
