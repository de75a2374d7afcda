"""What `edgeproof bench` adds to a latency, and how well it agrees with LiteRT's own `litert-benchmark`.

    python -m benchmarks.runner_overhead artifacts/mobilenet_v3_small

The overhead is bounded from above by the whole time of a model that does next to nothing: the clocks, Python
and the runtime's own call. Keep the machine otherwise idle.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from edgeproof.core.artifact import artifacts_in
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.probes import smallest_model
from edgeproof.runtime_bench.samples import Round, ratio_of
from edgeproof.runtime_bench.targets import Case, Pace, Target, open_target
from edgeproof.runtime_bench.timing import time_files

ROUND_SECONDS = 0.15


def litert_benchmark(model: Model, ms: float) -> Round:
    """Its median, from as long a warm-up and as many runs as ours has."""
    runs = math.ceil(1e3 * ROUND_SECONDS / ms)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [Path(sys.executable).with_name("litert-benchmark"), f"--model={model.artifact.path}"]
        command += ["--num_threads=1", f"--num_runs={runs}", f"--warmup_runs={runs // 10 + 1}"]
        subprocess.run([*command, f"--result_json={result}"], capture_output=True, check=True)
        return Round(ms=(json.loads(result.read_text())["latency"]["median_ms"],))


def agreement(target: Target, model: Model, ms: float, rounds: int) -> tuple[str, str]:
    """Fresh processes of the two take turns, and take turns at going first."""
    ours: list[Round] = []
    theirs: list[Round] = []
    steps = [
        lambda: ours.append(Round(ms=(target.round([Case(model)], Pace(ROUND_SECONDS), seed=0)[0].median,))),
        lambda: theirs.append(litert_benchmark(model, ms)),
    ]
    for _ in range(rounds):
        steps.reverse()
        for step in steps:
            step()
    ratio = ratio_of(ours, theirs)
    medians = " / ".join(f"{median(one.median for one in side):.2f}" for side in (ours, theirs))
    return medians, f"{ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", type=Path, help="a model file, or a folder of them")
    parser.add_argument("--rounds", type=int, default=80, help="against litert-benchmark")
    arguments = parser.parse_args()
    with open_target("cpu") as target:
        print(f"{target.machine()}\n")
        print("| File | ms | Overhead, at most | Ours / litert-benchmark, ms | Ratio (95% CI) |")
        print("|---|--:|--:|--:|--:|")
        for model in map(Model.open, artifacts_in(arguments.files)):
            with smallest_model(model.artifact.format) as empty:
                whole, idle = (
                    one.latency.typical for one in time_files(target, [model, empty], 1.5, rounds=5)
                )
            cells = [model.name, f"{whole:.2f}", f"{1e3 * idle:.1f} µs, {idle / whole:.2%}"]
            is_tflite = model.artifact.format == "tflite"
            cells += agreement(target, model, whole, arguments.rounds) if is_tflite else ("", "")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
