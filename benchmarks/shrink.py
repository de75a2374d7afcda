"""Shrink models, and score the files on test samples that no step of that saw.

    python -m benchmarks.shrink DATA --keep DIR [RUN...] [--seeds 3] [--minutes 15] [--chart docs/shrink.svg]

DATA holds flowers/ and cifar10/, each with train/ and test/, and models/resnet8_cifar10.h5. Each trained
model and each finished row is kept, so the command can be stopped and run again. --table runs nothing.
"""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import edgeproof
from benchmarks.chart import save_chart
from benchmarks.stock import stock_files_of_saved
from edgeproof.data.photos import Photos
from edgeproof.export.shrink import shrink
from edgeproof.export.shrink.options import Budget, ShrinkOptions
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import open_target
from edgeproof.runtime_bench.timing import time_until_precise
from edgeproof.spec.record import Document

ARM = "sim:cortex-a76"
HEADER = """\
| Run | Seeds | CPU minutes | Input | Faster, simulated A76 | Faster, x86 | Unshrunk | Shrunk | Lost |
|---|--:|--:|--:|--:|--:|--:|--:|--:|"""


@dataclass(frozen=True)
class Run:
    model: str  # a net of the zoo, which `train` fine-tunes, or a file in DATA
    faster: float | None
    data: str = "flowers"
    method: str = "shrink"
    pixels: str | None = None


# --faster counts from our own int8 file, which for MobileNetV2 is about 1.15 times as fast as the stock one.
RUNS = {
    "mobilenet_v2": Run("mobilenet_v2", 2.7),
    "mobilenet_v2-4x": Run("mobilenet_v2", 3.5),
    "mobilenet_v2-no-budget": Run("mobilenet_v2", None),
    "smaller-input": Run("mobilenet_v2", 2.7, method="a smaller input alone"),
    "magnitude": Run("mobilenet_v2", 2.7, method="pruning by magnitude"),
    "narrower": Run("mobilenet_v2", 2.7, method="a narrower net"),
    "mobilenet_v3_small": Run("mobilenet_v3_small", 1.8),
    "resnet18": Run("resnet18", 4.0),
    "resnet8": Run("models/resnet8_cifar10.h5", 1.3, data="cifar10", pixels="0..255"),
}
# The zoo's narrowest MobileNetV2 with ImageNet weights, at the size that makes it as fast as the others.
NARROWER: dict[str, Any] = {"width": 0.5, "size": 192}


class Row(Document):
    format: int = 1
    cpu_minutes: float
    minutes: float
    size: int
    arm: float  # times as fast as the stock converter's int8 file of the unshrunk model
    x86: float
    original: float  # top-1 of the unshrunk model in float32
    top1: float


def no_channels(*_: object) -> list[Any]:
    return []


def by_magnitude(student: Any, ties: Any, _lessons: object) -> list[Any]:
    """A filter's squared norm over its layer's mean. All else, the refit included, is as in `shrink`."""
    from edgeproof.export.shrink.ranking import Ranking, bundles
    from edgeproof.graph.layers import mixes_channels

    norms = np.zeros(ties.count)
    for op in filter(mixes_channels, student.graph.ops):
        squares = np.square(op.weights).reshape(op.output.channels, -1).sum(1)
        np.add.at(norms, ties.of[op.output], squares / squares.sum())
    orders = (bundle[np.argsort(norms[bundle])] for bundle in bundles(student.graph, ties))
    return [Ranking(order, norms[order]) for order in orders]


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path
    minutes: float

    def row_file(self, name: str, seed: int) -> Path:
        return self.folder / f"{name}.{seed}.json"

    def measure(self, name: str, seed: int) -> None:
        run, out = RUNS[name], self.folder / f"{name}.{seed}"
        photos, model = self.data / run.data / "train", self._model(run)
        source = resolve(ModelRequest(str(model), pixels=run.pixels, seed=seed))
        started, cpu_before = time.monotonic(), _cpu_seconds()
        if run.method == "a narrower net":
            built = edgeproof.build(self._narrower(run, seed), int8=True, out=out, max_drop=100)
        else:
            # The test photos judge the files here, so with a budget the command's own check is lifted.
            limits = Budget(faster=run.faster), 100 if run.faster else 1, self.minutes
            options = ShrinkOptions(photos, *limits, target=ARM, out=out)
            rank = {"a smaller input alone": no_channels, "pruning by magnitude": by_magnitude}.get(
                run.method
            )
            built = shrink(source, replace(options, keep_size=rank is by_magnitude), rank)
        spent = {
            "minutes": (time.monotonic() - started) / 60,
            "cpu_minutes": (_cpu_seconds() - cpu_before) / 60,
        }
        [file] = (path for path in built.paths if path.name.endswith(".int8.tflite"))
        stock = stock_files_of_saved(source, None)["int8.tflite"]
        Row(
            **spent,
            size=built.manifest.preprocess.height,
            arm=_speedup(ARM, stock, file),
            x86=_speedup("cpu", stock, file),
            original=self._original_top1(run, model),
            top1=_top1(file, self.data / run.data / "test"),
        ).write(self.row_file(name, seed))

    def _model(self, run: Run) -> Path:
        if (self.data / run.model).is_file():
            return self.data / run.model
        if not (path := self.folder / f"{run.model}.keras").exists():
            edgeproof.train(run.model, self.data / run.data / "train", out=path)
        return path

    def _narrower(self, run: Run, seed: int) -> Path:
        """As `train` makes it, and again with more epochs if that leaves much of the time."""
        path, started = self.folder / f"narrower.{seed}.keras", time.monotonic()
        arguments = {"data": self.data / run.data / "train", "out": path, "seed": seed, **NARROWER}
        epochs = edgeproof.train(run.model, **arguments).training.epochs
        if (room := 60 * self.minutes / (time.monotonic() - started)) > 2:
            edgeproof.train(run.model, epochs=int(epochs * room), **arguments)
        return path

    def _original_top1(self, run: Run, model: Path) -> float:
        if not (kept := self.folder / f"{model.stem}.top1").exists():
            test, out = self.data / run.data / "test", self.folder / f"{model.stem}.float"
            labels = Photos.open(test).names
            built = edgeproof.build(model, format="tflite", pixels=run.pixels, labels=labels, out=out)
            kept.write_text(str(_top1(built.file(), test)))
        return float(kept.read_text())

    def rows(self) -> Iterator[tuple[str, list[Row]]]:
        for name in RUNS:
            if files := sorted(self.folder.glob(f"{name}.[0-9]*.json")):
                yield name, list(map(Row.read, files))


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
    def mean(field: str) -> float:
        return fmean(getattr(row, field) for row in rows)

    sizes = ", ".join(map(str, sorted({row.size for row in rows})))
    each = f" ({', '.join(f'{row.top1:.1f}' for row in rows)})" * bool(rows[1:])
    cells = (
        *(
            f"`{name}`",
            len(rows),
            f"{mean('cpu_minutes'):.1f}",
            sizes,
            f"{mean('arm'):.2f}",
            f"{mean('x86'):.2f}",
        ),
        *(f"{mean('original'):.1f}", f"{mean('top1'):.1f}{each}", f"{mean('original') - mean('top1'):.1f}"),
    )
    return f"| {' | '.join(map(str, cells))} |"


def draw(found: Sequence[tuple[str, list[Row]]], path: Path) -> None:
    """MobileNetV2 on the flowers. A point is one seed."""
    points: dict[str, list[Row]] = {}
    for name, rows in found:
        if RUNS[name].model == "mobilenet_v2":
            points.setdefault(RUNS[name].method, []).extend(rows)
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes, original = figure.subplots(), next(iter(points.values()))[0].original
    axes.axhspan(original - 1, original, color="#e8eef4", label="within a point")
    axes.plot(1, original, "o", color="#444444", label="unshrunk")
    styles = ("o", "#0b5cad"), ("s", "#b4500a"), ("^", "#1aa079"), ("D", "#c85ca8")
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
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--table", action="store_true")
    arguments = parser.parse_intermixed_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.data, arguments.keep, arguments.minutes)
    for seed in range(0 if arguments.table else arguments.seeds):
        for name in arguments.runs or RUNS:
            if not bench.row_file(name, seed).exists():
                bench.measure(name, seed)
    found = list(bench.rows())
    print(HEADER, *(line_of(*one) for one in found), sep="\n")
    if arguments.chart:
        draw(found, arguments.chart)


if __name__ == "__main__":
    from benchmarks import shrink as module  # a child can find the rankers only under this name

    module.main()
