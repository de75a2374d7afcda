"""`--half-math` beside the stock converter's float16 file, on simulated cores.

    python -m benchmarks.half_math PHOTOS [MODEL...]

The KL is that of the build's own check: in half arithmetic, on some of the ImageNet photos in PHOTOS.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.stock import stock_float16_file
from edgeproof.export.pipeline import Options, build
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.targets import open_target
from edgeproof.runtime_bench.timing import time_until_precise

MODELS = ("mobilenet_v2", "mobilenet_v3_small")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    arguments = parser.parse_args()
    print("| Network | A76 | A55 | KL | Photos |\n|---|--:|--:|--:|--:|")
    with open_target("sim:cortex-a76") as a76, open_target("sim:cortex-a55") as a55:
        for name in arguments.models or MODELS:
            source = resolve(ModelRequest(name))
            with tempfile.TemporaryDirectory() as folder:
                options = Options(
                    half_math=True, formats=("tflite",), data=arguments.photos, out=Path(folder)
                )
                built = build(source, options)
                files = built.paths[-1], stock_float16_file(source)
                timings = [time_until_precise(core, files) for core in (a76, a55)]
            speedups = " | ".join(f"{stock.over(ours).value:.2f}" for ours, stock in timings)
            checked = built.manifest.files[-1].in_half_math
            print(f"| {name} | {speedups} | {checked.kl:.4f} | {checked.images.count} |", flush=True)


if __name__ == "__main__":
    main()
