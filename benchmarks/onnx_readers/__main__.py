"""Our int8 .onnx files in other programs than ONNX Runtime.

    python -m benchmarks.onnx_readers [MODEL...] [--data DIR] [--samples N]

DIR holds what docs/results.md lists, and `mnist/test/` and `cifar10/test/`. A runtime's cell is the share of
samples on which its top class is ONNX Runtime's, and then its KL from the float file.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions

from benchmarks.divergence import mean_kl
from benchmarks.in_process import in_this_process
from benchmarks.onnx_readers import RUNTIMES, Job, Reading, read_with
from edgeproof.data import open_dataset
from edgeproof.data.samples import Sample
from edgeproof.export.pipeline import Options, build
from edgeproof.models.request import ModelRequest
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.placement import OpName, tally
from edgeproof.support.arrays import Array

HEADER = """\
| Network | KL in ONNX Runtime | The same, unfused | OpenCV 4 | OpenCV 5 | OpenVINO | Left out by QNN \
| `--for gpu`: KL | Left out by TensorRT |
|---|--:|--:|--:|--:|--:|---|--:|---|"""


@dataclass(frozen=True)
class Subject:
    model: str  # in the zoo, or under the data's `models/`
    calibration: str = "imagenet/calibration"
    unseen: str = "imagenet/val"
    pixels: str | None = None
    weights: str | None = None


SUBJECTS = {
    "lenet5": Subject("lenet5", "mnist/test", "mnist/test"),
    "resnet8": Subject("resnet8_cifar10.h5", "cifar10/test", "cifar10/test", pixels="0..255"),
    "keyword_spotter": Subject("keyword_spotter", "keywords/calibration.npy", "keywords/test.npz"),
    "mobilenet_v1_0.25": Subject("mobilenet_v1_0.25_128.h5", pixels="-1..1"),
    "mobilenet_v2": Subject("mobilenet_v2"),
    "mobilenet_v3_small": Subject("mobilenet_v3_small"),
    "shufflenet_v2": Subject("shufflenet_v2", weights="random"),
}


def job_of(path: Path, samples: list[Sample]) -> Job:
    model = Model.open(path)
    return Job(path.read_bytes(), {model.inputs[0].name: np.array([model.encode(one)[0] for one in samples])})


def in_onnx_runtime(job: Job, fused: bool = True) -> Array:
    options = SessionOptions()
    options.intra_op_num_threads = 1
    if not fused:  # each layer then runs in float, between the same roundings
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    session, [(name, samples)] = InferenceSession(job.model, options), job.inputs.items()
    return np.array([session.run(None, {name: sample})[0].ravel() for sample in samples])


def left_out(reading: Reading) -> str:
    return reading.error or tally(OpName(kind=kind) for kind, _ in reading.left_out) or "nothing"


def cells_of(subject: Subject, data: Path, count: int, folder: Path) -> Iterator[str]:
    saved = data.absolute() / "models" / subject.model
    request = ModelRequest(
        str(saved) if saved.exists() else subject.model, subject.weights, pixels=subject.pixels
    )
    options = Options(int8=True, formats=("onnx",), calibration=data / subject.calibration)
    default, for_gpu = (
        build(request, replace(options, out=folder / device, for_=device)) for device in ("cpu", "gpu")
    )
    unseen = open_dataset(data / subject.unseen).sample(count, seed=1)
    samples = list(unseen.decoded(default.manifest.spec, folder / "unseen").inputs)
    in_float, in_int8, symmetric = (job_of(path, samples) for path in (*default.paths, for_gpu.paths[1]))
    exact, expected = in_onnx_runtime(in_float), in_onnx_runtime(in_int8)

    def scored(given: Array) -> str:
        given = given.reshape(expected.shape)
        return f"{np.mean(given.argmax(1) == expected.argmax(1)):.1%}, {mean_kl(exact, given):.4f}"

    yield f"{mean_kl(exact, expected):.4f}"
    yield scored(in_onnx_runtime(in_int8, fused=False))
    for runtime in RUNTIMES:
        [reading] = read_with(runtime, [in_int8])
        yield reading.error or scored(reading.outputs[0])
    yield left_out(*read_with("qnn", [in_int8]))
    yield f"{mean_kl(exact, in_onnx_runtime(symmetric)):.4f}"
    yield left_out(*read_with("tensorrt", [symmetric]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(SUBJECTS))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), metavar="DIR")
    parser.add_argument("--samples", type=int, default=500, metavar="N")
    arguments = parser.parse_args()
    print(f"* Untrained.\n\n{HEADER}")
    for name in arguments.models or SUBJECTS:
        with in_this_process(), tempfile.TemporaryDirectory() as folder:
            cells = cells_of(SUBJECTS[name], arguments.data, arguments.samples, Path(folder))
            print(f"| {name}{'*' * bool(SUBJECTS[name].weights)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
