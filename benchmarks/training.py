"""Train, build, and score the files on test photos that training never saw.

    python -m benchmarks.training MNIST CIFAR FLOWERS [RUN...] [--keep DIR]

Each data set holds train/ and test/, with a folder for each class. The CIFAR models train on the first
100 photos of each class. Every run is the two commands that a user would type.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.divergence import mean_kl
from edgeproof.data.photos import Photos
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.timing import time_files

DATASETS = "mnist", "cifar", "flowers"
PHOTOS_A_CLASS = 100
BACKBONES = "mobilenet_v2", "mobilenet_v3_small", "mobilenet_v4_small", "resnet18"
# For each run: the dataset, the model or the run that it starts from, and its options.
RUNS = {
    "lenet5": ("mnist", "lenet5", ("--epochs", "14")),
    "fine-tune": ("cifar", "mobilenet_v2", ()),
    "dense": ("cifar", "mobilenet_v2", ("--size", "64")),
    "prune": ("cifar", "dense", ("--prune", "--epochs", "16", "--max-drop", "100")),
    "cluster": ("cifar", "dense", ("--cluster", "--epochs", "0", "--max-drop", "100")),
    "post-training": ("cifar", "mobilenet_v3_small", ("--size", "96", "--all-int8")),
    "qat": ("cifar", "post-training", ("--all-int8", "--qat", "--epochs", "0", "--max-drop", "100")),
    **{f"{net}-flowers": ("flowers", net, ()) for net in BACKBONES},
    **{f"{net}-linear": ("flowers", net, ("--epochs", "0")) for net in BACKBONES},
}
HEADER = """\
| Run | `train` | Minutes | Float | int8, TFLite | int8, ONNX | KL | Float MB | int8 gzip MB | Float time |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|"""


@dataclass
class Bench:
    folder: Path
    train: dict[str, Path]
    test: dict[str, Path]
    cpu: Target

    def rows(self, name: str) -> Iterator[str]:
        """A run's row, after that of the run that it starts from."""
        dataset, start, options = RUNS[name]
        row = self.folder / f"{name}.md"
        if start in RUNS and start != name and not (self.folder / f"{start}.md").exists():
            yield from self.rows(start)
        if not row.exists():
            row.write_text(self._run(name, dataset, start, options))
        yield row.read_text()

    def _run(self, name: str, dataset: str, start: str, options: tuple[str, ...]) -> str:
        follows = start in RUNS and start != name
        model, began = f"{start}.keras" if follows else start, time.monotonic()
        self._edgeproof("train", model, "--data", self.train[dataset], "--out", f"{name}.keras", *options)
        # The test photos judge the files here, so the build's own check is lifted.
        precision = "--all-int8" if "--all-int8" in options else "--int8"
        self._edgeproof("build", f"{name}.keras", precision, "--max-drop", "100")
        minutes = (time.monotonic() - began) / 60

        files = [self._file(name, kind) for kind in ("float32.tflite", "int8.tflite", "int8.onnx")]
        about, photos = Model.open(files[0]).spec, Photos.open(self.test[dataset])
        samples = zip(photos.pixels(about.image.preprocess))
        answers = np.array(list(outputs(self.cpu, files, samples)))[:, :, 0, 0].swapaxes(0, 1)
        scores = (f"{np.mean(one.argmax(1) == photos.classes(about.labels)):.2%}" for one in answers)
        ratio = ""
        if follows:
            ours, before = time_files(self.cpu, [files[0], self._file(start, "float32.tflite")], 3, rounds=5)
            ratio = f"{ours.over(before).value:.2f}"
        sizes = files[0].stat().st_size, len(gzip.compress(files[1].read_bytes()))
        cells = (
            *(name, f"`{' '.join([model, *options])}`", f"{minutes:.1f}", *scores),
            *(f"{mean_kl(answers[0], answers[1]):.4f}", *(f"{size / 1e6:.2f}" for size in sizes), ratio),
        )
        return f"| {' | '.join(cells)} |"

    def _file(self, name: str, kind: str) -> Path:
        return self.folder / "artifacts" / name / f"{name}.{kind}"

    def _edgeproof(self, *arguments: object) -> None:
        command = [sys.executable, "-m", "edgeproof", *map(str, arguments)]
        subprocess.run(command, cwd=self.folder, stdout=sys.stderr, check=True)


def first_photos(root: Path, table: Path) -> Path:
    folders = sorted(root.iterdir())
    rows = (f"{path},{one.name}\n" for one in folders for path in sorted(one.iterdir())[:PHOTOS_A_CLASS])
    table.write_text("".join(rows))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for dataset in DATASETS:
        parser.add_argument(dataset, type=Path)
    parser.add_argument("runs", nargs="*", metavar="RUN", help="by default, all")
    parser.add_argument("--keep", type=Path, help="keep the models here, and take up an earlier run's")
    arguments = parser.parse_args()
    train, test = (
        {one: getattr(arguments, one).absolute() / part for one in DATASETS} for part in ("train", "test")
    )
    with tempfile.TemporaryDirectory() as scratch, open_target("cpu") as cpu:
        folder = (arguments.keep or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        train["cifar"] = first_photos(train["cifar"], folder / "cifar.csv")
        bench = Bench(folder, train, test, cpu)
        print(f"{cpu.machine()}\n\n{HEADER}")
        for name in arguments.runs or RUNS:
            for row in bench.rows(name):
                print(row, flush=True)


if __name__ == "__main__":
    main()
