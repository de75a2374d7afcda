"""int8 accuracy beside the stock tools', on labelled ImageNet photos that calibrate nothing.

    python -m benchmarks.accuracy CALIBRATION DATA [MODEL...] [--no-ablation] [--no-stock]

Each cell is the KL from the float network, and top-1 in percent. Google's ai-edge-quantizer is measured if it
is installed. It asks for an older LiteRT, so install it like this:

    pip install --no-deps ai-edge-quantizer immutabledict litert-lm-builder
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.special import softmax

from benchmarks.divergence import mean_kl
from benchmarks.stock import edge_quantizer_file, stock_files
from edgeproof.data.photos import Photos
from edgeproof.export.exporter import compiler_for
from edgeproof.export.pipeline import Options
from edgeproof.export.reference import Reference, reference_of
from edgeproof.export.sampling import Sampling
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.quantize.settings import PASSES, PLAIN, Settings
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.timing import time_files
from edgeproof.spec.manifest import Format
from edgeproof.spec.preprocess import PIXEL_RANGES
from edgeproof.support.arrays import Array
from edgeproof.support.child import in_child
from edgeproof.support.lazy import Lazy
from edgeproof.support.progress import track

NO_IMAGES, ALL_INT8 = {"calibration": None}, {"all_int8": True}
MODELS = {
    "mobilenet_v2": {"no images": NO_IMAGES},
    "mobilenet_v3_small": {"no images": NO_IMAGES, "`--all-int8`": ALL_INT8},
    "mobilenet_v3_large": {},
    "mobilenet_v4_small": {"no images": NO_IMAGES},
    "efficientnet_b0": {},
    "resnet18": {},
    "resnet50": {},
    "densenet121": {},
    "inception_v3": {},
}
ABLATED = ("mobilenet_v3_small",)
HEADER = """\
| Model | Float | Stock TFLite | ORT's best | ai-edge-quantizer | Ours, TFLite | Ours, ONNX | Time | Size |
|---|--:|--:|--:|--:|--:|--:|--:|--:|"""
STOCK_IMAGES = 100
SEEDS = 5


@dataclass
class Subject:
    """One network, and its float answers."""

    name: str
    options: Options
    cpu: Target
    folder: Path

    def __post_init__(self) -> None:
        self.source = resolve(ModelRequest(self.name))
        self.reference = self.loaded(self.options.calibration)
        checking = self.reference.checking
        self.samples, self.classes = checking.inputs, np.ravel([truth for (truth,) in checking.truths])
        self.expected = np.array([probabilities[0] for (probabilities,) in self.reference.expected])

    def loaded(self, calibration: Path | None) -> Reference:
        data, photos = Photos.open(self.options.data), calibration and Photos.open(calibration)
        sampling = Sampling(data, photos, True, self.options.calibration_images, self.source.seed)
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        return in_child(f"Converting {self.name}", reference_of, self.source, sampling, scratch)

    def ours(self, changes: dict[str, object], *formats: Format) -> list[Path]:
        options = replace(self.options, **changes)
        compiler = compiler_for(self.reference if options.calibration else self.loaded(None), options)
        return [compiler.write(self.folder, format_, "int8").path for format_ in formats]

    def stock(self) -> list[Model]:
        photos = Photos.open(self.options.calibration).sample(STOCK_IMAGES, seed=0)
        images = photos.pixels(self.source.preprocess)
        files = stock_files(self.source, images, f"{photos.root.name}-{len(photos)}")
        paths = [files["int8.tflite"], files["int8.onnx"]]
        if find_spec("ai_edge_quantizer"):
            paths.append(edge_quantizer_file(self.source, images, files["float32.tflite"]))
        pixels = next(name for name, known in PIXEL_RANGES.items() if known == self.source.normalization)
        return [Model.open(path, Hints(pixels)) for path in paths]

    def answers(self, files: list[Path] | list[Model]) -> Array:
        answers = track(outputs(self.cpu, files, self.samples), f"Scoring {self.name}", len(self.samples))
        return np.array(list(answers))[:, :, 0, 0].swapaxes(0, 1)

    def cell(self, probabilities: Array) -> str:
        return f"{mean_kl(self.expected, probabilities):.4f}, {self.top1(probabilities)}"

    def top1(self, probabilities: Array) -> str:
        return f"{100 * np.mean(probabilities.argmax(1) == self.classes):.1f}"


def comparison(subject: Subject, with_stock: bool) -> Iterator[str]:
    stock = subject.stock() if with_stock else []
    theirs = [subject.cell(softmax(logits, axis=1)) for logits in subject.answers(stock)] if stock else []
    before = [subject.top1(subject.expected), *theirs, *["-"] * (3 - len(theirs))]
    for variation, changes in {"": {}, **MODELS.get(subject.name, {})}.items():
        paths = subject.ours(changes, "tflite", "onnx")
        pairs = [(path, other.artifact.path) for path, other in zip(paths, stock, strict=False)]
        times = (time_files(subject.cpu, pair, seconds=2, rounds=3) for pair in pairs)
        cells = [
            ", ".join(filter(None, [subject.name, variation])),
            *(before if not variation else [""] * len(before)),
            *map(subject.cell, subject.answers(paths)),
            ", ".join(f"{mine.over(other).value:.2f}" for mine, other in times),
            ", ".join(f"{mine.stat().st_size / other.stat().st_size:.2f}" for mine, other in pairs),
        ]
        yield f"| {' | '.join(cells)} |"


def steadiness(subject: Subject) -> str:
    """The .tflite's KL with the calibration photos in other orders, as other seeds give them. The order
    decides which are fitted to, and which choose the float layers."""
    calibration, divergences = subject.reference.calibration, []
    for seed in range(SEEDS):
        order = np.random.default_rng(seed).permutation(len(calibration)).tolist()
        shuffled = replace(calibration, inputs=Lazy(calibration.inputs.__getitem__, order))
        compiler = compiler_for(replace(subject.reference, calibration=shuffled), subject.options)
        [answers] = subject.answers([compiler.write(subject.folder, "tflite", "int8").path])
        divergences.append(mean_kl(subject.expected, answers))
    each = ", ".join(f"{one:.4f}" for one in divergences)
    return f"{subject.name} over {SEEDS} seeds: a KL of {np.mean(divergences):.4f} ({each})"


def ablation(subjects: list[Subject]) -> Iterator[str]:
    all_int8 = Settings().without("mixed_precision")
    recipes = {"every pass": Settings(), "without `mixed_precision`": all_int8}
    recipes |= {f"and without `{name}`": all_int8.without(name) for name in all_int8.passes if name in PASSES}
    recipes[f"none of the {len(PASSES)}"] = PLAIN
    yield f"| Recipe | {' | '.join(subject.name for subject in subjects)} |\n|---|{'--:|' * len(subjects)}"
    for name, settings in recipes.items():
        cells = (one.cell(one.answers(one.ours({"settings": settings}, "tflite"))[0]) for one in subjects)
        yield f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--ablation", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--stock", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    options = Options(int8=True, calibration=arguments.calibration, data=arguments.data)
    with tempfile.TemporaryDirectory() as folder, open_target("cpu") as cpu:
        print(f"{cpu.machine()}. Time and size are ours over stock's: TFLite, ONNX.\n\n{HEADER}")
        ablated = []
        for name in arguments.models or MODELS:
            subject = Subject(name, options, cpu, Path(folder))
            for row in comparison(subject, arguments.stock):
                print(row, flush=True)
            if arguments.ablation and name in ABLATED:
                ablated.append(subject)
        if ablated:
            print("", *map(steadiness, ablated), "", sep="\n", flush=True)
            for row in ablation(ablated):
                print(row, flush=True)


if __name__ == "__main__":
    main()
