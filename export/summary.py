"""The table with which a build ends."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import RenderableType

from edgeproof.export.pipeline import Build
from edgeproof.runtime_bench.placement import Placement
from edgeproof.runtime_bench.profiling.op_profile import why_int8_is_slower
from edgeproof.runtime_bench.profiling.profiler import profile_of
from edgeproof.runtime_bench.running import placements
from edgeproof.runtime_bench.tables import number, plain, table_of
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.timing import time_files
from edgeproof.spec.figures import ClassScore
from edgeproof.spec.losses import FEWEST
from edgeproof.spec.manifest import File, Manifest
from edgeproof.spec.tasks import TaskName
from edgeproof.support.progress import step

_SECONDS_A_FILE = 0.25
_NOTICED = 0.001  # a relative error under which it does not matter where
_NOTABLY_SLOWER = 1.03
_DEVICES: dict[str | None, str] = {"gpu": "gpu", "npu": "ethos-u55", "mcu": "micro"}  # each profile's target
_TASKS: dict[TaskName, str] = {"top-1": "top-1 %", "F1": "F1 %", "IoU": "IoU %", "error": "RMS error"}


@dataclass(frozen=True)
class _Row:
    path: Path
    file: File
    ms: float | None = None
    placement: Placement | None = None


def summary_of(build: Build) -> list[RenderableType]:
    """Times the files briefly on this CPU."""
    with step("Timing the files"), open_target("cpu") as target:
        machine, paths = target.machine(), build.paths
        times = (timing.latency.typical for timing in time_files(target, paths, _SECONDS_A_FILE * len(paths)))
        rows = list(map(_Row, paths, build.manifest.files, times, placements(target, paths)))
        slow = [] if machine.emulation else list(_slow_int8(target, rows))
    timed = "Timed on one thread of this CPU" + (
        f", which is {machine.emulation}." if machine.emulation else "."
    )
    return [*_report(build, rows, [timed, *slow]), "", *next_steps(build)]


def report_of(build: Build) -> list[RenderableType]:
    """All that the manifest tells. Nothing is run."""
    return _report(build, list(map(_Row, build.paths, build.manifest.files)))


def _report(build: Build, rows: Sequence[_Row], on_times: Sequence[str] = ()) -> list[RenderableType]:
    trained = build.manifest.weights.trained
    remarks = [
        *([] if trained else ["UNTRAINED: the weights are random, so these files are only good for timing."]),
        *_on_the_check(build.manifest),
        *_from_training(rows[-1].file),
        *_choices(rows),
        *on_times,
    ]
    table = table_of([cells for row in rows for cells in _cells(row, trained)])
    return [plain(f"Wrote {build.folder}"), "", table, *map(plain, ["", *remarks])]


def _cells(row: _Row, trained: bool) -> Iterator[dict[str, str]]:
    """A line for each output. The first has the figures of the whole file."""
    checked = row.file.verification
    mark = "*" if checked.images.stand_in else ""
    for index, output in enumerate(checked.outputs):
        distance, score = output.distance, output.score
        worst = score and score.worst_class
        front = {
            "file": row.file.name + ("" if trained else " (untrained)"),
            "MB": f"{row.file.size / 1e6:.2f}",
        }
        back = {"ms": number(row.ms), "delegated": f"{row.placement.share:.0%}" if row.placement else ""}
        yield {
            **(dict.fromkeys(front, "") if index else front),
            "output": output.name if checked.outputs[1:] else "",
            "agree %": "" if distance.agreement is None else f"{distance.agreement:.1f}{mark}",
            "KL": f"{distance.value:.4f}{mark}" if distance.metric == "KL" else "",
            "off %": f"{100 * distance.value:.2f}{mark}" if distance.metric == "relative error" else "",
            "worst in": (distance.part or "")[:16] if distance.value > _NOTICED else "",
            **{
                title: _figure(task, score.value) if score and score.task == task else ""
                for task, title in _TASKS.items()
            },
            "worst class": _recall(worst)
            if worst
            and score
            and score.is_percentage
            and worst.value < worst.original
            and worst.count >= FEWEST
            else "",
            **(dict.fromkeys(back, "") if index else back),
        }


def _figure(task: TaskName, value: float) -> str:
    return f"{value:.4g}" if task == "error" else f"{value:.1f}"


def _recall(worst: ClassScore) -> str:
    return f"{worst.name[:16]} {worst.original:.0f}>{worst.value:.0f}"


def _on_the_check(manifest: Manifest) -> Iterator[str]:
    checked = manifest.files[-1].verification
    scores = {one.name: one.score for one in checked.outputs if one.score}
    own = ", ".join(
        f"{score.task}{f' in {name}' * bool(checked.outputs[1:])} is {_figure(score.task, score.original)}"
        + "%" * (score.task != "error")
        for name, score in scores.items()
    )
    line = f"Checked against the original on {checked.images}" + (f", where its {own}." if own else ".")
    if checked.images.stand_in:
        line = f"* {line} That shows a sound file, and not what it loses on real ones."
    yield line + (
        " Accuracy needs --data with classes, masks or numbers."
        if manifest.weights.trained and not scores
        else ""
    )
    if any(one.distance.metric == "relative error" for one in checked.outputs):
        yield "Off is the RMS error of the worst part, as a share of how much that varies between samples."
    if (
        most := max((score.most_loss or 0 for score in scores.values()), default=0)
    ) > checked.max_drop and not manifest.tradeoff:
        yield (
            f"{checked.images} are too few to rule out a loss of {min(most, 100):.1f} points, "
            "so the check rests on the distance."
        )


def _from_training(file: File) -> Iterator[str]:
    if held_out := file.held_out:
        yield (
            f"int8 is checked against the int8 network that training stored. On {held_out.images.count} "
            f"held-out photos that one scored {held_out.top1:.1f}%, and float {held_out.original_top1:.1f}%."
        )


def _choices(rows: Sequence[_Row]) -> Iterator[str]:
    for row in rows:
        if layers := row.file.recipe.float_layers:
            yield f"{row.file.name} keeps these layers in float, for accuracy: {', '.join(layers)}."
        if checked := row.file.in_half_math:
            distances = ", ".join(str(one.distance) for one in checked.outputs)
            yield f"{row.file.name} may compute in float16. Emulated so, on {checked.images}: {distances}."
        if ends := row.file.quantization:
            takes, gives = (", ".join(map(str, side)) for side in (ends.inputs, ends.outputs))
            yield f"{row.file.name} takes {takes}, and gives {gives}."
        if sources := row.file.sources:
            yield f"For TensorFlow Lite Micro: {', '.join(source.name for source in sources)}."
        if tuning := row.file.recipe.tuning:
            yield f"{row.file.name}, {tuning[-1]}."


def _slow_int8(target: Target, rows: Sequence[_Row]) -> Iterator[str]:
    floats = {row.file.format: row for row in rows if row.file.precision == "float32"}
    for row in rows:
        twin = floats[row.file.format]
        is_for_cpus = row.file.precision == "int8" and not row.file.quantization and row.file.profile != "gpu"
        if is_for_cpus and row.ms and twin.ms and row.ms > _NOTABLY_SLOWER * twin.ms:
            reason = why_int8_is_slower(profile_of(target, row.path), profile_of(target, twin.path))
            yield f"{row.file.name} is {row.ms / twin.ms - 1:.0%} slower than float32 here, because {reason}."


def next_steps(build: Build) -> list[RenderableType]:
    return list(map(plain, _next_steps(build)))


def _next_steps(build: Build) -> Iterator[str]:
    smallest = min(
        build.paths,
        key=lambda path: (path.suffix != ".tflite", ".int8." not in path.name, path.stat().st_size),
    )
    samples = "PHOTO" if build.manifest.spec.image else "ARRAYS"
    yield "Next:"
    if build.manifest.weights.trained:
        yield f"  edgeproof predict {shlex.quote(str(smallest))} {samples}"
    if device := _DEVICES.get(build.manifest.files[-1].profile):
        if smallest.suffix == ".tflite":
            yield f"  edgeproof bench {shlex.quote(str(smallest))} --target {device}"
    elif smallest.suffix == ".tflite":
        yield f"  edgeproof push {shlex.quote(str(smallest))}"
    yield f"  edgeproof bench {shlex.quote(str(build.folder))}"
