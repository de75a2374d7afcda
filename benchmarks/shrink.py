"""Shrink models, and score the files on test samples that no step of that saw.

    python -m benchmarks.shrink DATA --keep DIR [RUN...] [--seeds 0 1 2] [--chart FILE]

DATA holds flowers/ and cifar10/, each with train/ and test/, and models/resnet8_cifar10.h5. Each trained
model and each finished row is kept, so the command can be stopped and run again. Runs that share the
machine take --no-table. --table then times and scores their files while it is quiet, and shrinks nothing.
"""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import edgeproof
from benchmarks.chart import save_chart
from benchmarks.stock import stock_files_of_saved
from edgeproof.data.photos import Photos
from edgeproof.export.budget import Budget
from edgeproof.export.shrink import shrink
from edgeproof.export.shrink.options import ShrinkOptions
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import Source
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import open_target
from edgeproof.runtime_bench.timing import time_until_precise
from edgeproof.spec.manifest import Manifest
from edgeproof.spec.record import Document

ARM = "sim:cortex-a76"
SMALLER_INPUT, MAGNITUDE, NARROWER_NET = "a smaller input alone", "pruning by magnitude", "a narrower net"
COMPARED = {
    "shrink": "shrink",
    "smaller-input": SMALLER_INPUT,
    "magnitude": MAGNITUDE,
    "narrower": NARROWER_NET,
}
_SPENT = "spent.json"
HEADER = """\
| Run | Seeds | CPU minutes | Input | Faster, A76 | Faster, x86 | Unshrunk | Shrunk | Lost | Estimate |
|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"""


@dataclass(frozen=True)
class Run:
    model: str  # a net of the zoo, which `train` fine-tunes, or a file in DATA
    faster: float | None
    minutes: float = 15
    data: str = "flowers"
    method: str = "shrink"
    pixels: str | None = None
    training: dict[str, Any] = field(default_factory=dict)  # keywords of `train`


# --faster counts from our own int8 file, which for MobileNetV2 is about 1.15 times as fast as the stock one.
RUNS = {
    "mobilenet_v2": Run("mobilenet_v2", 2.7),
    "mobilenet_v2-no-budget": Run("mobilenet_v2", None),
    "mobilenet_v3_small": Run("mobilenet_v3_small", 1.8, minutes=5),
    "resnet18": Run("resnet18", 4.0, training={"epochs": 2}),
    "resnet8": Run("models/resnet8_cifar10.h5", 1.3, minutes=7, data="cifar10", pixels="0..255"),
    "shufflenet_v2": Run("shufflenet_v2", 1.5, minutes=2, training={"weights": "random", "size": 64}),
    "densenet121": Run("densenet121", 2.0, minutes=3, training={"size": 96, "epochs": 0}),
    **{name: Run("mobilenet_v2", 2.7, minutes=7, method=method) for name, method in COMPARED.items()},
}
NARROWER = "mobilenet_v3_small"  # a net of the zoo with ImageNet weights that is about as fast as the others


class Spent(Document):
    format: int = 1
    minutes: float
    cpu_minutes: float


class Row(Document):
    format: int = 1
    spent: Spent
    size: int
    arm: float  # times as fast as the stock converter's int8 file of the unshrunk model
    x86: float
    original: float  # top-1 of the unshrunk model in float32
    top1: float
    estimate: float | None  # of the points lost, by the search


def no_channels(*_: object) -> list[Any]:
    return []


def by_magnitude(student: Any, groups: Any, _teacher: object) -> list[Any]:
    """A filter's squared norm over its layer's mean. All else, the refit included, is as in `shrink`."""
    from edgeproof.export.shrink.importance import Ranking, bundles
    from edgeproof.graph.layers import mixes_channels

    norms = np.zeros(groups.count)
    for op in filter(mixes_channels, student.graph.ops):
        squares = np.square(op.weights).reshape(op.output.channels, -1).sum(1)
        np.add.at(norms, groups.of[op.output], squares / squares.sum())
    orders = (bundle[np.argsort(norms[bundle])] for bundle in bundles(student.graph, groups))
    return [Ranking(order, norms[order]) for order in orders]


_RANKERS = {SMALLER_INPUT: no_channels, MAGNITUDE: by_magnitude}


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path

    def make(self, name: str, seed: int) -> None:
        run, out = RUNS[name], self.folder / f"{name}.{seed}"
        if (out / _SPENT).exists():
            return
        source, started, cpu_before = self._source(run, seed), time.monotonic(), _cpu_seconds()
        photos = self.data / run.data / "train"
        if run.method == NARROWER_NET:
            trained = edgeproof.train(NARROWER, photos, out=self.folder / f"{name}.{seed}.keras", seed=seed)
            edgeproof.build(trained.path, int8=True, out=out, max_drop=100)
        else:
            # The test photos judge the files here, so with a budget the command's own check is lifted.
            limits = Budget(faster=run.faster), 100 if run.faster else 1, run.minutes
            options = ShrinkOptions(photos, *limits, target=ARM, out=out)
            shrink(source, replace(options, keep_size=run.method == MAGNITUDE), _RANKERS.get(run.method))
        minutes, cpu_minutes = (time.monotonic() - started) / 60, (_cpu_seconds() - cpu_before) / 60
        Spent(minutes=minutes, cpu_minutes=cpu_minutes).write(out / _SPENT)

    def rows(self) -> Iterator[tuple[str, list[Row]]]:
        """Of all that is made."""
        for name in RUNS:
            if made := sorted(self.folder.glob(f"{name}.[0-9]*/{_SPENT}")):
                yield name, [self._row(RUNS[name], path.parent) for path in made]

    def _row(self, run: Run, out: Path) -> Row:
        if not (kept := out / "row.json").exists():
            manifest, [file] = Manifest.read(out / "manifest.json"), out.glob("*.int8.tflite")
            stock, found = stock_files_of_saved(self._source(run, 0), None)["int8.tflite"], manifest.tradeoff
            Row(
                spent=Spent.read(out / _SPENT),
                size=manifest.preprocess.height,
                arm=_speedup(ARM, stock, file),
                x86=_speedup("cpu", stock, file),
                original=self._original_top1(run, self._model(run)),
                top1=_top1(file, self.data / run.data / "test"),
                estimate=found.tried[found.chosen].loss.points if found else None,
            ).write(kept)
        return Row.read(kept)

    def _source(self, run: Run, seed: int) -> Source:
        return resolve(ModelRequest(str(self._model(run)), pixels=run.pixels, seed=seed))

    def _model(self, run: Run) -> Path:
        if (self.data / run.model).is_file():
            return self.data / run.model
        if not (path := self.folder / f"{run.model}.keras").exists():
            edgeproof.train(run.model, self.data / run.data / "train", out=path, **run.training)
        return path

    def _original_top1(self, run: Run, model: Path) -> float:
        if not (kept := self.folder / f"{model.stem}.top1").exists():
            test, out = self.data / run.data / "test", self.folder / f"{model.stem}.float"
            labels = Photos.open(test).names
            built = edgeproof.build(model, format="tflite", pixels=run.pixels, labels=labels, out=out)
            kept.write_text(str(_top1(built.file(), test)))
        return float(kept.read_text())


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def _speedup(target_name: str, stock: Path, file: Path) -> float:
    with open_target(target_name) as target:
        theirs, ours = time_until_precise(target, [stock, file], within=0.02, max_seconds=10)
    return theirs.over(ours).value


def _top1(file: Path, test: Path) -> float:
    spec, photos = Model.open(file).spec, Photos.open(test)
    with open_target("cpu") as cpu:
        guesses = [
            row[0][0].argmax() for row in outputs(cpu, [file], zip(photos.pixels(spec.image.preprocess)))
        ]
    return 100 * float(np.mean(np.equal(guesses, photos.classes(spec.labels))))


def line_of(name: str, rows: Sequence[Row]) -> str:
    def mean(figure: str) -> float:
        return fmean(getattr(row, figure) for row in rows)

    sizes = ", ".join(map(str, sorted({row.size for row in rows})))
    each = f" ({', '.join(f'{row.top1:.1f}' for row in rows)})" * bool(rows[1:])
    cells = (
        *(
            f"`{name}`",
            len(rows),
            f"{fmean(row.spent.cpu_minutes for row in rows):.0f}",
            sizes,
            f"{mean('arm'):.2f}",
            f"{mean('x86'):.2f}",
        ),
        *(f"{mean('original'):.1f}", f"{mean('top1'):.1f}{each}", f"{mean('original') - mean('top1'):.1f}"),
        "" if rows[0].estimate is None else f"{mean('estimate'):.1f}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def draw(found: Sequence[tuple[str, list[Row]]], path: Path) -> None:
    """MobileNetV2 on the flowers. A point is one seed."""
    points: dict[str, list[Row]] = {}
    for name, rows in found:
        if (run := RUNS[name]).model == "mobilenet_v2":
            points[f"{run.method}{', no budget' * (not run.faster)}, {run.minutes:g} minutes"] = rows
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes, original = figure.subplots(), next(iter(points.values()))[0].original
    axes.axhspan(original - 1, original, color="#e8eef4", label="within a point")
    axes.plot(1, original, "o", color="#444444", label="unshrunk")
    styles = (
        ("o", "#0b5cad"),
        ("*", "#0b5cad"),
        ("o", "#8dbbe8"),
        ("s", "#b4500a"),
        ("^", "#1aa079"),
        ("D", "#c85ca8"),
    )
    for (method, rows), (marker, colour) in zip(points.items(), styles, strict=False):
        axes.plot([row.arm for row in rows], [row.top1 for row in rows], marker, color=colour, label=method)
    axes.set_xlabel("times as fast as the stock int8 file, on a simulated Cortex-A76")
    axes.set_ylabel("top-1 on the test photos, %")
    save_chart(axes, "MobileNetV2 on five kinds of flower", "lower left", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"by default, all: {', '.join(RUNS)}")
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--table", action="store_true")
    parser.add_argument("--no-table", action="store_true")
    arguments = parser.parse_intermixed_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.data, arguments.keep)
    for seed in () if arguments.table else arguments.seeds:
        for name in arguments.runs or RUNS:
            bench.make(name, seed)
    if arguments.no_table:
        return
    found = list(bench.rows())
    print(HEADER, *(line_of(*one) for one in found), sep="\n")
    if arguments.chart:
        draw(found, arguments.chart)


if __name__ == "__main__":
    from benchmarks import shrink as module  # a child can find the rankers only under this name

    module.main()
