"""What each part of `shrink` gains, at one latency and in one time, by top-1 on samples that no step saw.

    python -m benchmarks.shrink DATA --keep DIR [TASK:WAY...] [--seed N]

DATA holds flowers/ and cifar10/, each with train/ and test/, keywords/, and models/ with resnet8_cifar10.h5
and keyword_spotter/. Each finished row is kept, so the command can be stopped and run again.
"""

import argparse
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import edgeproof
from benchmarks.budgets import ARM, simulated_ms, top1
from benchmarks.in_process import in_this_process
from edgeproof.export.training.job import FOR_TRAINING
from edgeproof.support.environment import environment

HEADER = "| Task | Way | Minutes | Input | kB | Simulated ms | Top-1 |\n|---|---|--:|--:|--:|--:|--:|"
UNSHRUNK, BACKBONE = "unshrunk", "backbone"  # the second is `train` to the same budget


@dataclass(frozen=True)
class Task:
    model: str  # a file in DATA, or a net of the zoo that `train` fine-tunes
    train: str
    test: str
    faster: float
    minutes: float
    ways: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)  # of the model


TASKS = {
    "flowers": Task(
        *("mobilenet_v2", "flowers/train", "flowers/test", 3, 3.5),
        (
            UNSHRUNK,
            "shrink",
            "shrink-no-refit",
            "smaller-input",
            "keep-size",
            "no-blocks",
            "no-refit",
            BACKBONE,
        ),
    ),
    "cifar": Task(
        *("models/resnet8_cifar10.h5", "cifar10/train", "cifar10/test", 2.5, 2),
        (UNSHRUNK, "shrink", "shrink-no-refit", "smaller-input", "keep-size", "magnitude", "no-refit"),
        {"pixels": "0..255"},
    ),
    "keywords": Task(
        *("models/keyword_spotter", "keywords/calibration.npy", "keywords/test.npz", 1.5, 1),
        (UNSHRUNK, "keep-size", "magnitude", "no-refit"),
    ),
}
FINE_TUNED_AT = 96  # pixels, from which a smaller input alone has little left to give


def by_magnitude(student: Any, groups: Any, _teacher: object) -> list[Any]:
    """A filter's squared norm over its layer's sum."""
    from edgeproof.export.shrink.importance import Ranking, bundles
    from edgeproof.graph.layers import mixes_channels

    norms = np.zeros(groups.count)
    for op in filter(mixes_channels, student.graph.ops):
        squares = np.square(op.weights).reshape(op.output.channels, -1).sum(1)
        np.add.at(norms, groups.of[op.output], squares / squares.sum())
    orders = (bundle[np.argsort(norms[bundle])] for bundle in bundles(student.graph, groups))
    return [Ranking(order, norms[order]) for order in orders]


_NO_REFIT = {"reconstructed": lambda cut, _: cut.applied[0]}
# Whether each way keeps the input's size, and what it replaces in `allocation`.
WAYS: dict[str, tuple[bool, dict[str, Any]]] = {
    "shrink": (False, {}),
    "smaller-input": (False, {"rank_channels": lambda *_: []}),
    "keep-size": (True, {}),
    "magnitude": (True, {"rank_channels": by_magnitude}),
    "no-blocks": (True, {"residual_blocks": lambda _: []}),
    "no-refit": (True, _NO_REFIT),
    "shrink-no-refit": (False, _NO_REFIT),
}


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path
    seed: int

    def row(self, name: str, way: str) -> str:
        task, out = TASKS[name], self.folder / f"{name}-{way}"
        if not (kept := out.with_suffix(".md")).exists():
            model = self._model(task)
            began = time.monotonic()
            built = self._built(name, way, model, out)
            minutes, file = (time.monotonic() - began) / 60, built.file("int8", "tflite")
            size = built.manifest.preprocess.height if built.manifest.preprocess else ""
            cells = (
                *(name, way, f"{minutes:.1f}", size, f"{file.stat().st_size / 1000:,.0f}"),
                *(f"{simulated_ms(file):.3g}", f"{top1(file, self.data / task.test):.1f}%"),
            )
            kept.write_text(f"| {' | '.join(map(str, cells))} |")
        return kept.read_text()

    def _built(self, name: str, way: str, model: Path, out: Path) -> Any:
        task, samples = TASKS[name], self.data / TASKS[name].train
        # The test samples judge the files here, so the commands' own check is lifted.
        options = {"out": out, "max_drop": 100, "seed": self.seed, **task.options}
        if way == UNSHRUNK:
            calibration = {} if model.is_relative_to(self.folder) else {"calibration": samples}
            return edgeproof.build(model, int8=True, format="tflite", **calibration, **options)
        options |= {"target": ARM, "minutes": task.minutes}
        if way == BACKBONE:
            self.row(name, UNSHRUNK)
            [unshrunk] = (self.folder / f"{name}-{UNSHRUNK}").glob("*.int8.tflite")
            return edgeproof.train(data=samples, max_ms=simulated_ms(unshrunk) / task.faster, **options)
        keep_size, replaced = WAYS[way]
        with ExitStack() as patches:
            for part, other in replaced.items():
                patches.enter_context(patch(f"edgeproof.export.shrink.allocation.{part}", other))
            return edgeproof.shrink(model, samples, faster=task.faster, keep_size=keep_size, **options)

    def _model(self, task: Task) -> Path:
        if (self.data / task.model).exists():
            return self.data / task.model
        if not (path := self.folder / f"{task.model}.keras").exists():
            edgeproof.train(task.model, self.data / task.train, out=path, size=FINE_TUNED_AT, seed=self.seed)
        return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    everything = [f"{name}:{way}" for name, task in TASKS.items() for way in task.ways]
    parser.add_argument("runs", nargs="*", metavar="TASK:WAY", default=everything, help=" ".join(everything))
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.data, arguments.keep, arguments.seed)
    print(HEADER)
    with in_this_process(), environment(**FOR_TRAINING):
        for run in arguments.runs:
            print(bench.row(*run.split(":")), flush=True)


if __name__ == "__main__":
    main()
