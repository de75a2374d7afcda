"""Our file for NPUs beside the stock one, through Vela.

    python -m benchmarks.accelerators DIR [NET...]

DIR holds `models/`, `imagenet/` and `keywords/` as for `any_model`, and `mnist/` and `cifar10/`, each with
`train/` and `test/`. Both tools calibrate on the same 200 samples, and are scored on up to 1,300 others.
"""

import argparse
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.stock_micro import full_integer_file
from edgeproof.data import open_dataset
from edgeproof.export.checker import verify
from edgeproof.export.exporter import compiler_for
from edgeproof.export.pipeline import Options
from edgeproof.export.reference import Reference, reference_of
from edgeproof.export.sampling import Sampling
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Case, open_target
from edgeproof.spec.manifest import Verification
from edgeproof.spec.preprocess import PIXEL_RANGES
from edgeproof.support.child import in_child

IMAGENET = "imagenet/calibration", "imagenet/val"
# Each with what calibrates it and what scores it.
NETS = {
    "LeNet-5": (ModelRequest("lenet5"), "mnist/train", "mnist/test"),
    "ResNet-8": (ModelRequest("models/resnet8_cifar10.h5", pixels="0..255"), "cifar10/train", "cifar10/test"),
    "Keyword spotter": (
        ModelRequest("models/keyword_spotter"),
        "keywords/calibration.npy",
        "keywords/test.npz",
    ),
    "MobileNet v1 0.25": (ModelRequest("models/mobilenet_v1_0.25_128.h5", pixels="-1..1"), *IMAGENET),
    "MobileNet v2": (ModelRequest("mobilenet_v2", size=128), *IMAGENET),
    "MobileNet v3 small": (ModelRequest("mobilenet_v3_small", size=128), *IMAGENET),
    "ShuffleNet v2": (ModelRequest("shufflenet_v2", "random", size=128), *IMAGENET),
}
HEADER = """\
Each cell is ours / stock's, and their ratio. Top-1 starts with the float network's.

| Net | Ops on the CPU | kcycles | SRAM, KiB | With `--optimise Size` | KL | Top-1 % |
|---|--:|--:|--:|--:|--:|--:|"""
_SCORED, _UNTRAINED_SCORED = 1300, 20


def reference_for(name: str, root: Path, folder: Path) -> Reference:
    request, calibration, data = NETS[name]
    source = resolve(replace(request, model=str(root / request.model)) if request.names_a_file else request)
    unseen = open_dataset(root / data).sample(
        _SCORED if source.weights.trained else _UNTRAINED_SCORED, seed=0
    )
    sampling = Sampling(unseen, open_dataset(root / calibration), True, Options.calibration_images, seed=0)
    return in_child(f"Converting {name}", reference_of, source, sampling, folder)


def stock_model(reference: Reference) -> Model:
    path, image = full_integer_file(reference.source, reference.calibration), reference.spec.image
    pixels = image and next(name for name, known in PIXEL_RANGES.items() if known == image.normalization)
    return Model.open(path, Hints(pixels, arrays=not image))


def costs(model: Model) -> tuple[int, list[float]]:
    """The ops that Vela leaves to the CPU, and the three figures."""
    with open_target("ethos-u55") as npu:
        compiled = npu.survey(Case(model))
    memory = compiled.footprint
    figures = [compiled.cycles / 1e3, memory.sram_bytes / 1024, memory.least_sram_bytes / 1024]
    return len(compiled.placement.outside), figures


def scored(model: Model, reference: Reference) -> Verification:
    samples, steps = reference.checking, [end.scale for end in model.outputs]
    with open_target("cpu") as cpu:
        actual = (row for (row,) in outputs(cpu, [model], samples.inputs))
        return verify(reference.spec, samples, reference.expected, actual, Options.max_drop, steps)


def beside(figures: Sequence[float]) -> str:
    ours, theirs = figures
    return f"{ours:.0f} / {theirs:.0f}, {ours / theirs:.2f}"


def row_of(name: str, root: Path, folder: Path) -> str:
    reference = reference_for(name, root, folder)
    draft = compiler_for(reference, Options(for_="npu")).write(folder, "tflite", "int8")
    models = Model.open(draft.path), stock_model(reference)
    strays, figures = zip(*map(costs, models), strict=True)
    accuracy = ["untrained", ""]
    if reference.source.weights.trained:
        ours, theirs = (scored(model, reference) for model in models)
        top1 = f"{ours.original_top1:.1f}: {ours.top1:.1f} / {theirs.top1:.1f}"
        accuracy = [f"{ours.kl:.4f} / {theirs.kl:.4f}", top1]
    cells = [name, " / ".join(map(str, strays)), *map(beside, zip(*figures, strict=True)), *accuracy]
    return f"| {' | '.join(cells)} |"


def print_table(
    usage: str, header: str, nets: Collection[str], row: Callable[[str, Path, Path], str]
) -> None:
    """`row` takes a net's name, DIR and a scratch folder."""
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", type=Path, metavar="DIR")
    parser.add_argument("nets", nargs="*", metavar="NET", help=", ".join(nets))
    arguments = parser.parse_args()
    print(header)
    for name in arguments.nets or nets:
        with tempfile.TemporaryDirectory() as scratch:
            print(row(name, arguments.root.absolute(), Path(scratch)), flush=True)


if __name__ == "__main__":
    print_table(__doc__, HEADER, NETS, row_of)
