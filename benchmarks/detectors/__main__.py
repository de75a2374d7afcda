"""Trained detectors in int8: our default build beside TensorFlow's and ONNX Runtime's own quantizers.

    python -m benchmarks.detectors [MODEL...] [--data DIR] [--seeds 3] [--sim CORE]

DIR holds `models/`, `coco/` and `imagenet/val/`. Every tool is calibrated on COCO's `train` photos, and
scored on `val`. The stock tools take each photo's extremes, so no seed changes their files.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import tee
from pathlib import Path

import numpy as np

from benchmarks.in_process import in_this_process
from benchmarks.stock import stock_files_of_saved
from edgeproof.data import Dataset, open_dataset
from edgeproof.data.samples import Sample
from edgeproof.export.pipeline import Options, build
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.latency import student
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.timing import time_files
from edgeproof.spec.decoding import as_judged
from edgeproof.spec.evaluator import BoxEvaluator
from edgeproof.spec.mean_ap import GROUPS, AveragePrecision, standard_errors
from edgeproof.spec.preprocess import YOLO_GREY
from edgeproof.support.arrays import Array

_DECODERS = Path(__file__).parent / "decoders"
_FACES = "face_detection_short_range.tflite"  # COCO has no labels for it
REQUESTS = {
    request.model: request
    for request in (
        ModelRequest("yolov5n.tflite", decode="yolov5", pixels="0..1", bgr=False, pad_color=YOLO_GREY),
        ModelRequest(
            "nanodet.onnx", decode=str(_DECODERS / "nanodet.py"), pixels="imagenet", bgr=True, resize="pad"
        ),
        ModelRequest(
            "fastestdet.onnx",
            decode=str(_DECODERS / "fastestdet.py"),
            pixels="0..1",
            bgr=True,
            resize="stretch",
        ),
        ModelRequest(_FACES, decode=str(_DECODERS / "blazeface.py"), pixels="-1..1", bgr=False, resize="pad"),
    )
}
HEADER = """\
| Model | int8 file | mAP50-95 | Lost, with its 95% interval | Drift | Kept % of other photos' detections \
| {core}, simulated ms |
|---|---|--:|--:|--:|--:|--:|"""


@dataclass(frozen=True)
class Contestant:
    title: str
    files: Sequence[Model]  # one for each seed


@dataclass(frozen=True)
class Subject:
    original: Adapter
    cpu: Target

    def evaluations(self, files: Sequence[Model], photos: Dataset, has_truths: bool) -> list[BoxEvaluator]:
        """Of each file against the original."""
        spec = self.original.spec
        examples, *streams = tee(photos.examples(spec, has_truths), 1 + len(files))
        answers = [
            self._answers(file, (one for one, _ in own)) for file, own in zip(files, streams, strict=True)
        ]
        evaluators, judged = [BoxEvaluator(spec.judged[0]) for _ in files], as_judged(spec)
        for (sample, truth), *rows in zip(examples, *answers, strict=True):
            expected = judged(self.original.run(sample))[0]
            for evaluator, row in zip(evaluators, rows, strict=True):
                evaluator.add(judged(row)[0], expected, truth[0])
        return evaluators

    def _answers(self, file: Model, samples: Iterable[Sample]) -> Iterator[list[Array]]:
        """A stock file takes what the original does, and may give its outputs in another order."""
        inputs = samples if file.artifact.card else map(tuple, map(self.original.batches, samples))
        for (row,) in outputs(self.cpu, [file], inputs):
            by_size = {values.size: values for values in row}
            yield [by_size[output.size] for output in self.original.spec.outputs]


def loss_cell(original: AveragePrecision, by_seed: Sequence[AveragePrecision]) -> str:
    """The seeds share their photos, so their mean counts as one file."""
    loss = original.mean - np.mean([one.mean for one in by_seed])
    replicates = original.replicates - np.mean([one.replicates for one in by_seed], 0)
    margin = student(0.95, GROUPS - 1) * standard_errors(replicates)[0]
    return f"{loss:.2f} ({loss - margin:.2f} to {loss + margin:.2f})"


def rows_of(name: str, data: Path, seeds: int, cpu: Target, core: Target, scratch: Path) -> Iterator[str]:
    request = replace(REQUESTS[name], model=str((data / "models" / name).absolute()))
    train, val, has_truths = data / "coco/images/train", data / "coco/images/val", name != _FACES
    unlabelled = shutil.copytree(val, scratch / "val")
    options = Options(int8=True, calibration=train, data=val if has_truths else unlabelled)
    start = sum(os.times()[:4])
    builds = [
        build(replace(request, seed=one), replace(options, out=scratch / str(one))) for one in range(seeds)
    ]
    seconds = (sum(os.times()[:4]) - start) / seeds
    stock = stock_files_of_saved(resolve(request), open_dataset(train))
    as_it_is = Hints(arrays=True, decode="none")
    contestants = [
        Contestant("Ours, .tflite", [Model.open(one.paths[2]) for one in builds]),
        Contestant("Ours, .onnx", [Model.open(one.paths[3]) for one in builds]),
        Contestant("TensorFlow's", [Model.open(stock["int8.tflite"], as_it_is)]),
        Contestant("ONNX Runtime's", [Model.open(stock["int8.onnx"], as_it_is)]),
    ]
    files = [file for one in contestants for file in one.files]
    with in_this_process():
        subject = Subject(load_model(resolve(request), calibration=open_dataset(train)).adapter, cpu)
        on_val = dict(zip(files, subject.evaluations(files, open_dataset(val), has_truths), strict=True))
        first_seeds = [one.files[0] for one in contestants]
        on_others = subject.evaluations(first_seeds, open_dataset(data / "imagenet/val"), has_truths=False)
    for contestant, other in zip(contestants, on_others, strict=True):
        evaluators = [on_val[file] for file in contestant.files]
        accuracy = ["", ""]
        if has_truths:
            original, by_seed = (
                evaluators[0].original_mean_ap.result(),
                [one.mean_ap.result() for one in evaluators],
            )
            mean = np.mean([one.mean for one in by_seed])
            accuracy = [f"{original.mean:.2f} to {mean:.2f}", loss_cell(original, by_seed)]
        drift, kept = np.mean([one.metric.distance().value for one in evaluators]), other.metric.distance()
        times = [timing.latency.typical for timing in time_files(core, contestant.files, seconds=1)]
        cells = [f"{drift:.2f}", f"{kept.agreement:.1f} of {kept.detections:,}", f"{np.mean(times):.3g}"]
        yield f"| {' | '.join([name, contestant.title, *accuracy, *cells])} |"
    yield f"| {name} | A build takes {seconds:.0f} CPU seconds | | | | | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(REQUESTS))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), metavar="DIR")
    parser.add_argument(
        "--seeds", type=int, default=3, help="of our calibration. The first is run on ImageNet"
    )
    parser.add_argument("--sim", default="cortex-a76", metavar="CORE")
    arguments = parser.parse_args()
    print(HEADER.format(core=arguments.sim))
    with open_target("cpu") as cpu, open_target(f"sim:{arguments.sim}") as core:
        for name in arguments.models or REQUESTS:
            with tempfile.TemporaryDirectory() as scratch:
                for row in rows_of(name, arguments.data, arguments.seeds, cpu, core, Path(scratch)):
                    print(row, flush=True)


if __name__ == "__main__":
    main()
