"""`--half-math` beside the stock converter's float16 file, and its emulation beside a simulated core.

    python -m benchmarks.half_math PHOTOS [MODEL...]

The emulation runs all the ImageNet photos in PHOTOS, as in a build. The core runs only the last few.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.stock import stock_float16_file
from edgeproof.data import open_dataset
from edgeproof.export.exporter import compiler_for
from edgeproof.export.half_check import outputs_in_half
from edgeproof.export.pipeline import Options
from edgeproof.export.reference import reference_of
from edgeproof.export.sampling import Sampling
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.timing import time_until_precise
from edgeproof.support.arrays import Array
from edgeproof.support.child import in_child

MODELS = ("mobilenet_v2", "mobilenet_v3_small")
ON_THE_CORE = 6  # photos, each of which takes it many seconds


def logit_error(actual: Array, expected: Array) -> float:
    """Its RMS over the classes, which unlike a KL does not hang on how sure a few answers are."""
    return float(np.sqrt(np.log(actual / expected).var(-1).mean()))


def row_of(name: str, photos: Path, folder: Path, a76: Target, a55: Target) -> list[str]:
    source, sampling = resolve(ModelRequest(name)), Sampling(open_dataset(photos), None, False, 1, 0)
    reference = in_child(f"Converting {name}", reference_of, source, sampling, folder)
    draft = compiler_for(reference, Options(half_math=True)).write(folder, "tflite", "float16")
    timings = [time_until_precise(core, [draft.path, stock_float16_file(source)]) for core in (a76, a55)]

    started = time.process_time()
    emulated = np.array(list(outputs_in_half(draft, reference.checking.inputs)))
    milliseconds = 1000 * (time.process_time() - started) / len(emulated)
    expected, few = np.array(list(reference.expected)), slice(-ON_THE_CORE, None)
    simulated = np.array([row for (row,) in outputs(a76, [draft.path], reference.checking.inputs[few])])
    return [
        name,
        *(f"{stock.over(ours).value:.2f}" for ours, stock in timings),
        f"{np.mean(emulated.argmax(-1) == expected.argmax(-1)):.1%} of {len(emulated)}",
        f"{logit_error(emulated[few], expected[few]):.4f}",
        f"{logit_error(simulated, expected[few]):.4f}",
        f"{milliseconds:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    arguments = parser.parse_args()
    print("| Network | A76 | A55 | Same class | Logit error, emulated | On the core | CPU ms a photo |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with open_target("sim:cortex-a76") as a76, open_target("sim:cortex-a55") as a55:
        for name in arguments.models or MODELS:
            with tempfile.TemporaryDirectory() as folder:
                print(f"| {' | '.join(row_of(name, arguments.photos, Path(folder), a76, a55))} |", flush=True)


if __name__ == "__main__":
    main()
