"""How far counts on a simulated core or board repeat, and whether `compare` there catches 1.5% more work.

    python -m benchmarks.counted_gate artifacts/mobilenet_v2/mobilenet_v2.int8.{tflite,onnx}
    python -m benchmarks.counted_gate mobilenet_v2.int8.tflite --target sim:rk3566 --repeat-only

Each trial starts a new simulator, and the files' own counts are first taken out of the cache. With
--repeat-only there is no comparison, and each trial counts a copy of the file in another folder.
"""

import argparse
import shutil
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.regression_gate import load_on_every_core, with_idle_layers
from edgeproof.graph.flatbuffer import read_graph, write_graph
from edgeproof.runtime_bench.compare.comparison import Change
from edgeproof.runtime_bench.compare.live import ComparePlan, compare_files
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.targets import Case, open_target
from edgeproof.runtime_bench.targets.base import Survey
from edgeproof.runtime_bench.targets.sim.counts import CountCache

MORE_WORK = 0.015
CONDITIONS = {"as it is": nullcontext, "under load": load_on_every_core}
HEADER = """\
| Machine | Trials | Range of instructions, cycles: .tflite | .onnx | More cycles | Caught | Added op named \
| Seconds |
|---|--:|--:|--:|--:|--:|--:|--:|"""


@dataclass(frozen=True)
class Trial:
    change: Change
    onnx: Survey
    seconds: float  # of the comparison


def write_slower_twin(name: str, original: Path, twin: Path) -> None:
    """With the number of idle layers that comes nearest to MORE_WORK."""
    graph = read_graph(original.read_bytes())
    twin.write_bytes(write_graph(with_idle_layers(graph, 1)))
    with open_target(name) as target:
        plain, slowed = (target.survey(Case(Model.open(path))).cycles for path in (original, twin))
    layers = max(1, round(MORE_WORK * plain / (slowed - plain)))
    twin.write_bytes(write_graph(with_idle_layers(graph, layers)))


def trial(name: str, old: Path, new: Path, onnx: Path) -> Trial:
    with open_target(name) as target:
        for path in (old, new, onnx):
            CountCache(target.hardware).path_of(Model.open(path)).unlink(missing_ok=True)
        start = time.monotonic()
        (change,) = compare_files(target, old, new, ComparePlan(outputs=False)).changes
        seconds = time.monotonic() - start
        return Trial(change, target.survey(Case(Model.open(onnx))), seconds)


def ranges(counts: list) -> str:
    columns = [one.instructions for one in counts], [one.cycles for one in counts]
    return ", ".join(f"{max(column) / min(column) - 1:.4%}" for column in columns)


def row(title: str, trials: list[Trial]) -> str:
    changes = [one.change for one in trials]
    cells = (
        title,
        len(trials),
        ranges([change.old for change in changes]),
        ranges([one.onnx for one in trials]),
        f"{median(change.ratio.value for change in changes) - 1:+.2%}",
        sum(change.verdict == "slower" for change in changes),
        sum(bool(change.reasons) and change.reasons[0].change == "added" for change in changes),
        f"{median(one.seconds for one in trials):.1f}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def recounted(name: str, file: Path, index: int) -> tuple[Survey, float]:
    """With its seconds. A longer path moves what the runtime allocates after it."""
    with tempfile.TemporaryDirectory("x" * 7 * (index % 20)) as folder, open_target(name) as target:
        model = Model.open(Path(shutil.copy(file, folder)))
        CountCache(target.hardware).path_of(model).unlink(missing_ok=True)
        start = time.monotonic()
        return target.survey(Case(model)), time.monotonic() - start


def print_repeats(name: str, file: Path, trials: int) -> None:
    print("| Machine | Trials | Range of instructions, cycles | Seconds |", "|---|--:|--:|--:|", sep="\n")
    everything = []
    for condition, load in CONDITIONS.items():
        with load():
            counts, seconds = zip(*(recounted(name, file, index) for index in range(trials)), strict=True)
        print(f"| {condition} | {trials} | {ranges(counts)} | {median(seconds):.1f} |", flush=True)
        everything += counts
    print(f"| both | {len(everything)} | {ranges(everything)} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tflite", type=Path)
    parser.add_argument("onnx", type=Path, nargs="?", help="needed unless --repeat-only")
    parser.add_argument("--target", default="sim:cortex-a76")
    parser.add_argument("--repeat-only", action="store_true")
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.repeat_only:
        print_repeats(arguments.target, arguments.tflite, arguments.trials)
        return
    everything = []
    with tempfile.TemporaryDirectory() as folder:
        files = arguments.tflite, Path(folder, "slower.tflite"), arguments.onnx
        write_slower_twin(arguments.target, *files[:2])
        print(HEADER)
        for condition, load in CONDITIONS.items():
            with load():
                trials = [trial(arguments.target, *files) for _ in range(arguments.trials)]
            print(row(condition, trials), flush=True)
            everything += trials
    print(row("both", everything))


if __name__ == "__main__":
    main()
