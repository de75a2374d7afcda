"""Models that are not ImageNet classifiers: our default build beside the stock converter's int8 file.

    python -m benchmarks.any_model [MODEL...] [--data DIR] [--sim CORE] [--max-drop P]

DIR holds `models/`, `imagenet/{calibration,val}/` and `keywords/`, as docs/results.md lists them. Both
tools are given the same calibration samples, and the errors are on others.
"""

import argparse
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import small_models
from benchmarks.stock import run_original, stock_files_of_saved, stock_folder
from edgeproof.data import Dataset, open_dataset
from edgeproof.export.pipeline import Options, build
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import Source
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.timing import time_until_precise
from edgeproof.support.arrays import Array
from edgeproof.support.child import in_child

PIXELS = {"face_detection_short_range": "-1..1", "hand_recrop": "0..1"}
MODELS = (*PIXELS, "keyword_spotter", "anomaly_autoencoder", *small_models.TRAINERS)
HEADER = """\
| Model | Output | float32 | Stock's RMS error | Ours, TFLite | Ours, ONNX | Time | {core}, simulated | Size \
| Layers in float |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|"""
_UNSEEN_PHOTOS = 300


@dataclass(frozen=True)
class Subject:
    source: Source
    calibration: Path
    unseen: Dataset
    classes: Array | None = None  # of the unseen samples


def subject_named(name: str, data: Path) -> Subject:
    model, calibration, classes = data / f"models/{name}.tflite", data / "imagenet/calibration", None
    if name == "keyword_spotter":
        model, calibration = model.with_suffix(""), data / "keywords/calibration.npy"
        unseen = open_dataset(data / "keywords/test.npz")
        classes = np.load(unseen.root)["y"]
    elif name == "anomaly_autoencoder":
        calibration, others = small_models.made_up_spectra(model, stock_folder(name))
        unseen = open_dataset(others)
    else:
        unseen = open_dataset(data / "imagenet/val").sample(_UNSEEN_PHOTOS, seed=0)
        if name in small_models.TRAINERS:
            model = small_models.trained(name, calibration, stock_folder(name))
    source = resolve(ModelRequest(str(model.absolute()), pixels=PIXELS.get(name)))
    return Subject(source, calibration, unseen, classes)


def by_output(rows: Iterable[Sequence[Array]]) -> list[Array]:
    return [np.array(column).reshape(len(column), -1) for column in zip(*rows, strict=True)]


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def rows_of(subject: Subject, options: Options, cpu: Target, core: Target) -> Iterator[str]:
    source, calibration = subject.source, open_dataset(subject.calibration)
    built = build(source, replace(options, calibration=subject.calibration))
    hints = Hints(source.request.pixels or "0..255") if built.manifest.spec.image else Hints(arrays=True)
    stock = Model.open(stock_files_of_saved(source, calibration)["int8.tflite"], hints)
    files = [*map(Model.open, built.paths), stock]  # float32 in both formats, int8 in both, and stock's
    samples, rows = in_child(f"Running {source.name}", run_original, source, calibration, subject.unseen)
    expected = by_output(rows)
    by_file = map(by_output, zip(*outputs(cpu, files, samples), strict=True))

    ours, recipe = files[2], built.manifest.files[2].recipe
    timings = (time_until_precise(target, [ours, stock], max_seconds=15) for target in (cpu, core))
    costs = [
        *(f"{mine.over(theirs).value:.2f}" for mine, theirs in timings),
        f"{ours.artifact.path.stat().st_size / stock.artifact.path.stat().st_size:.2f}",
        f"{len(recipe.float_layers)} of {len(recipe.layers)}",
    ]
    for output, wanted, *given in zip(built.manifest.spec.outputs, expected, *by_file, strict=True):
        *float_errors, tflite_error, onnx_error, stock_error = (actual - wanted for actual in given)
        cells = [
            source.name,
            output.name,
            f"{np.abs(float_errors).max() / max(1, np.abs(wanted).max()):.0e}",
            f"{rms(stock_error):.3g}",
            *(f"{rms(error) / rms(stock_error):.2f}" for error in (tflite_error, onnx_error)),
        ]
        if subject.classes is not None:
            original, tflite, onnx, theirs = (
                f"{np.mean(one.argmax(1) == subject.classes):.2%}" for one in (wanted, *given[2:])
            )
            cells[1] += f" (top-1 {original}; stock {theirs}; ours {tflite}, {onnx})"
        yield f"| {' | '.join([*cells, *costs])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), metavar="DIR")
    parser.add_argument("--sim", default="cortex-a76", metavar="CORE")
    parser.add_argument("--max-drop", type=float, default=Options.max_drop, metavar="P")
    arguments = parser.parse_args()
    with open_target("cpu") as cpu, open_target(f"sim:{arguments.sim}") as core:
        print(f"{cpu.machine()}. Our errors, and the time and size of our int8 .tflite, are over stock's.\n")
        print(HEADER.format(core=arguments.sim))
        for name in arguments.models or MODELS:
            with tempfile.TemporaryDirectory() as folder:
                options = Options(int8=True, max_drop=arguments.max_drop, out=Path(folder))
                for row in rows_of(subject_named(name, arguments.data), options, cpu, core):
                    print(row, flush=True)


if __name__ == "__main__":
    main()
