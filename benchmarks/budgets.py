"""Train to a budget, as a user would type it, and score the int8 file on test photos that no step saw.

    python -m benchmarks.budgets TRAIN TEST --keep DIR [RUN...] [--seeds 0 1 2]

A RUN such as 4x12 means 4 times as fast as the stock converter's MobileNetV2 on the simulated A76, with
--minutes 12. Each finished run is kept, so the command can be stopped and run again.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.stock import TIMING_IMAGES, stock_files
from edgeproof.data import open_dataset
from edgeproof.data.photos import Photos
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.scoring import score
from edgeproof.runtime_bench.targets import open_target
from edgeproof.runtime_bench.timing import time_files
from edgeproof.spec.manifest import MANIFEST_NAME, Manifest
from edgeproof.spec.record import Document
from edgeproof.study.report.selections import method_of

ARM = "sim:cortex-a76"
HEADER = """\
| Run | `--max-ms` | Minutes | Faster | Top-1 | Each seed | The first seed's model |
|---|--:|--:|--:|--:|---|---|"""


class Row(Document):
    format: int = 1
    minutes: float
    ms: float
    top1: float
    method: str


def simulated_ms(file: Path) -> float:
    with open_target(ARM) as target:
        [timing] = time_files(target, [file], 1, 1)
    return timing.latency.typical


def top1(file: Path, test: Path) -> float:
    data = open_dataset(test)
    with open_target("cpu") as cpu:
        return score(cpu, Model.open(file).for_data(data), data).accuracy.top1.value


def stock_ms(photos: Path) -> float:
    source = resolve(ModelRequest("mobilenet_v2"))
    images = list(Photos.open(photos).sample(TIMING_IMAGES, seed=0).pixels(source.preprocess))
    return simulated_ms(stock_files(source, images, "timing")["int8.tflite"])


def row_of(train: Path, test: Path, out: Path, options: Sequence[object]) -> Row:
    if not (kept := out.with_name(f"{out.name}.json")).exists():
        command = "train", "--data", train, "--target", ARM, "--out", out, *options
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "edgeproof", *map(str, command)], stdout=sys.stderr, check=True)
        minutes, [file] = (time.monotonic() - began) / 60, out.glob("*.int8.tflite")
        method = method_of(Manifest.read(out / MANIFEST_NAME))
        Row(minutes=minutes, ms=simulated_ms(file), top1=top1(file, test), method=method).write(kept)
    return Row.read(kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("runs", nargs="*", metavar="RUN", default=["4x2", "4x12", "8x12"])
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_intermixed_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    stock = stock_ms(arguments.train)
    print(HEADER)
    for run in arguments.runs:
        faster, minutes = run.split("x")
        max_ms, rows = f"{stock / float(faster):.4g}", []
        for seed in arguments.seeds:
            options = "--max-ms", max_ms, "--minutes", minutes, "--seed", seed
            rows.append(row_of(arguments.train, arguments.test, arguments.keep / f"{run}.{seed}", options))
        cells = (
            *(run, max_ms, ", ".join(f"{row.minutes:.1f}" for row in rows)),
            f"{stock / max(row.ms for row in rows):.2f}",
            f"{fmean(row.top1 for row in rows):.1f}%",
            *(", ".join(f"{row.top1:.1f}" for row in rows), rows[0].method),
        )
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
