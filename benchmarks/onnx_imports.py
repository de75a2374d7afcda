"""int8 files of ImageNet classifiers from ONNX, beside the zoo's own net and beside onnx2tf.

    python -m benchmarks.onnx_imports CALIBRATION DATA FILE[=VARIANT[=WEIGHTS]]... [--onnx2tf PROGRAM]

FILE takes torchvision's normalization and gives logits. VARIANT is the same net in the zoo, with WEIGHTS or
its published ones. onnx2tf needs an environment of its own, and a FILE with a fixed batch. Cycles are counted
on a simulated core.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from scipy.special import softmax

from benchmarks.accuracy import STOCK_IMAGES
from benchmarks.divergence import mean_kl
from edgeproof.data.photos import Photos
from edgeproof.export.exporter import compiler_for
from edgeproof.export.pipeline import Options
from edgeproof.export.reference import Reference, reference_of
from edgeproof.export.sampling import Sampling
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import Source
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.timing import time_files
from edgeproof.support.child import in_child

HEADER = """\
| File | Route | Float top-1 | int8 top-1 | KL | Time over ours |
|---|---|--:|--:|--:|--:|"""
# onnx2tf downloads these sample images unless they lie in its working folder. They only test its conversion.
_ITS_SAMPLES = "calibration_image_sample_data_20x128x128x3_float32.npy"


@dataclass
class Comparison:
    options: Options
    cpu: Target
    core: Target
    onnx2tf: Path | None

    def rows(self, folder: Path, file: str, variant: str = "", weights: str | None = None) -> Iterator[str]:
        zoo = resolve(ModelRequest(variant, weights)) if variant else None
        request = ModelRequest(
            str(Path(file).absolute()), pixels="imagenet", head="softmax", resample="bicubic"
        )
        if zoo:  # the same pixels for both
            filter_ = "bicubic" if zoo.preprocess.resample == "bicubic" else "antialiased"
            request = replace(request, crop=zoo.preprocess.fraction, resample=filter_)
        reference, ours = self._built(resolve(request), folder / "onnx")
        routes: dict[str, tuple[Reference, Path | Model]] = {"edgeproof": (reference, ours)}
        if zoo:
            routes[f"the zoo's `{variant}`"] = self._built(zoo, folder / "zoo")
        if self.onnx2tf and (theirs := self._converted(Path(request.model), reference, folder)):
            routes["onnx2tf"] = reference, Model.open(theirs, Hints("imagenet"))
        for route, (original, int8) in routes.items():
            path = int8 if isinstance(int8, Path) else int8.artifact.path
            timing, base = time_files(self.core, [path, ours], seconds=1)
            scores, ratio = self._scores(original, int8), timing.over(base).value
            yield f"| `{Path(file).name}` | {route} | {scores} | {ratio:.3f} |"

    def _built(self, source: Source, folder: Path) -> tuple[Reference, Path]:
        folder.mkdir()
        data, photos = Photos.open(self.options.data), Photos.open(self.options.calibration)
        sampling = Sampling(data, photos, True, self.options.calibration_images, source.seed)
        reference = in_child(f"Converting {source.name}", reference_of, source, sampling, folder)
        return reference, compiler_for(reference, self.options).write(folder, "tflite", "int8").path

    def _converted(self, file: Path, reference: Reference, folder: Path) -> Path | None:
        """Its int8 file with float ends and a scale for each channel, calibrated on our own first photos."""
        image = reference.spec.image
        pixels = np.array([reference.calibration.inputs[index][0] for index in range(STOCK_IMAGES)])
        np.save(folder / "photos.npy", image.normalization.apply(pixels).astype(np.float32))
        np.save(folder / _ITS_SAMPLES, np.random.default_rng(0).random((20, 128, 128, 3), np.float32))
        onnx.save(onnx.load(file), folder / file.name)  # it writes over its input
        command = [self.onnx2tf, "-i", file.name, "-o", "theirs", "-n", "-oiqt", "-qt", "per-channel"]
        command += ["-cind", image.name, "photos.npy", "0", "1"]
        subprocess.run(command, cwd=folder, check=False, stdout=sys.stderr)
        return next(folder.glob(f"theirs/{file.stem}_integer_quant.tflite"), None)

    def _scores(self, reference: Reference, int8: Path | Model) -> str:
        checking = reference.checking
        classes = np.ravel([truth for (truth,) in checking.truths])
        expected = np.array([probabilities[0] for (probabilities,) in reference.expected])
        actual = np.array(list(outputs(self.cpu, [int8], checking.inputs))).reshape(expected.shape)
        actual = softmax(actual, axis=1) if isinstance(int8, Model) else actual
        before, after = (100 * np.mean(answers.argmax(1) == classes) for answers in (expected, actual))
        return f"{before:.1f} | {after:.1f} | {mean_kl(expected, actual):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("files", nargs="+", metavar="FILE[=VARIANT[=WEIGHTS]]")
    parser.add_argument("--onnx2tf", type=Path, metavar="PROGRAM")
    parser.add_argument("--target", default="sim:cortex-a76")
    arguments = parser.parse_args()
    options = Options(int8=True, calibration=arguments.calibration, data=arguments.data)
    print(HEADER)
    with open_target("cpu") as cpu, open_target(arguments.target) as core:
        comparison = Comparison(options, cpu, core, arguments.onnx2tf)
        for file in arguments.files:
            with tempfile.TemporaryDirectory() as folder:
                for row in comparison.rows(Path(folder), *file.split("=")):
                    print(row, flush=True)


if __name__ == "__main__":
    main()
