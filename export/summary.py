"""The table with which a build ends."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import RenderableType

from edgeproof.export.pipeline import Build
from edgeproof.graph.op_versions import oldest_release
from edgeproof.models.catalog import VARIANTS
from edgeproof.runtime_bench.placement import Placement
from edgeproof.runtime_bench.profiling.op_profile import why_int8_is_slower
from edgeproof.runtime_bench.profiling.profiler import profile_of
from edgeproof.runtime_bench.running import placements
from edgeproof.runtime_bench.tables import number, plain, table_of
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.timing import time_files
from edgeproof.spec.boxes import CONFIDENT
from edgeproof.spec.detector import Detector
from edgeproof.spec.figures import ClassScore, Score
from edgeproof.spec.losses import FEWEST
from edgeproof.spec.manifest import Encoding, File, Manifest, Ram
from edgeproof.spec.tasks import TaskName
from edgeproof.support.progress import step
from edgeproof.support.text import some_of

_SECONDS_A_FILE = 0.25
_NOTICED = 0.001  # a relative error under which it does not matter where
_MOSTLY = 2 / 3
_NOTABLY_SLOWER = 1.03
_LAYERS_NAMED = _PARTS_NAMED = 4  # the manifest lists them all
_DEVICES: dict[str | None, str] = {"gpu": "gpu", "npu": "ethos-u55", "mcu": "micro"}  # each profile's target
_TASKS: dict[TaskName, str] = {"top-1": "top-1 %", "F1": "F1 %", "IoU": "IoU %", "error": "RMS error"}
_MEANINGS = {
    "KL": "Agree is how often a file picks the original's class, and KL how far its probabilities differ.",
    "relative error": "Rel. error is the RMS error of an output's worst part, over its standard deviation.",
}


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
    return [*_report(build, rows, [timed, *slow]), "", *next_steps(build), *_faster_net(build.manifest)]


def report_of(build: Build) -> list[RenderableType]:
    """All that the manifest tells. Nothing is run."""
    return _report(build, list(map(_Row, build.paths, build.manifest.files)))


def _report(build: Build, rows: Sequence[_Row], on_times: Sequence[str] = ()) -> list[RenderableType]:
    trained = build.manifest.weights.trained
    remarks = [
        *([] if trained else ["UNTRAINED: the weights are random, so these files are only good for timing."]),
        *_on_the_check(build.manifest),
        *_on_detections(build.manifest),
        *([_how_to_read(detector)] if (detector := build.manifest.spec.detector) else []),
        *_from_training(rows[-1].file),
        *_float_shares(build.manifest.files),
        *_choices(rows),
        _oldest_runtimes(build.manifest.files),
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
        has_boxes = distance.metric == "box drift"
        worst = score.worst_class if score and not has_boxes else None
        agreement = "" if distance.agreement is None else f"{distance.agreement:.1f}{mark}"
        front = {
            "file": row.file.name + ("" if trained else " (untrained)"),
            "MB": f"{row.file.size / 1e6:.2f}",
        }
        back = {"ms": number(row.ms), "delegated": f"{row.placement.share:.0%}" if row.placement else ""}
        yield {
            **(dict.fromkeys(front, "") if index else front),
            "output": output.name if checked.outputs[1:] else "",
            "mAP50-95": f"{score.value:.1f}" if score and has_boxes else "",
            "mAP50": f"{score.at_50:.1f}" if score and has_boxes else "",
            "kept %": agreement if has_boxes else "",
            "drift": f"{distance.value:.2f}{mark}" if has_boxes else "",
            "agree %": "" if has_boxes else agreement,
            "KL": f"{distance.value:.4f}{mark}" if distance.metric == "KL" else "",
            "rel. error %": f"{100 * distance.value:.2f}{mark}"
            if distance.metric == "relative error"
            else "",
            "worst part": (distance.part or "")[:16] if distance.value > _NOTICED else "",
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
    return f"{worst.name[:16]}: {worst.original:.0f} -> {worst.value:.0f}%"


def _on_the_check(manifest: Manifest) -> Iterator[str]:
    checked = manifest.files[-1].verification
    scores = {one.name: one.score for one in checked.outputs if one.score}
    own = ", ".join(
        _of_original(score, f" in the output {name}" * bool(checked.outputs[1:]))
        for name, score in scores.items()
    )
    line = f"Checked against the original on {checked.images}" + (f", where its {own}." if own else ".")
    if checked.images.stand_in:
        made_of = "crops of sample photos" if checked.images.kind == "photos" else "random noise"
        line = f"* {line} Those are {made_of}, so this shows a sound conversion, and not the accuracy."
    truths = "mAP needs --data with boxes"
    if not manifest.spec.detector:
        truths = "Accuracy needs --data with classes, masks or numbers"
    yield line + (f" {truths}." if manifest.weights.trained and not scores else "")
    metrics = {one.distance.metric for one in checked.outputs}
    yield from (meaning for metric, meaning in _MEANINGS.items() if metric in metrics)
    if (
        most := max((score.most_loss or 0 for score in scores.values()), default=0)
    ) > checked.max_drop and not manifest.tradeoff:
        yield (
            f"{checked.images} are too few to rule out a loss of {min(most, 100):.1f} points, so the check "
            "relies on how close the outputs are to the original's."
        )


def _of_original(score: Score, where: str) -> str:
    if score.task == "mAP":
        return f"mAP50-95 is {score.original:.1f} and its mAP50 {score.original_at_50:.1f}"
    return f"{score.task}{where} is {_figure(score.task, score.original)}" + "%" * score.is_percentage


def _on_detections(manifest: Manifest) -> Iterator[str]:
    checks = {file.name: file.verification.outputs[0] for file in manifest.files}
    distance = checks[manifest.files[-1].name].distance
    if distance.metric != "box drift":
        return
    if distance.detections:
        yield (
            f"Kept is the share of the original's {distance.detections:,} confident detections "
            f"(a score of {CONFIDENT:g} or more) that a file also finds."
        )
    else:
        yield "The original detects nothing with confidence there. Give --data with photos of its objects."
    yield "Drift estimates the points of mAP50-95 that a file loses, from how its boxes and scores move."
    scores = {name: check.score for name, check in checks.items() if check.score and _loses_ap(check.score)}
    if scores:
        lossiest = min(scores, key=lambda name: scores[name].value)
        yield f"{lossiest} loses most AP in {scores[lossiest].losses}."


def _loses_ap(score: Score) -> bool:
    return any(round(one.value, 1) < round(one.original, 1) for one in score.losing_classes)


def _how_to_read(detector: Detector) -> str:
    reading = f"by {detector}" if detector.layout == "file" else f"as {detector}"
    outputs = f"outputs {some_of([*detector.outputs], _LAYERS_NAMED)}" if detector.outputs[1:] else "output"
    nms = "no NMS" if detector.nms_iou is None else f"NMS at an IoU of {detector.nms_iou:g}"
    return f"Boxes are read {reading} from the {outputs}, with {nms}."


def _float_shares(files: Sequence[File]) -> Iterator[str]:
    """The manifest names the layers."""

    def share_of(file: File) -> str:
        in_half = " (half precision on ARMv8.2)" * file.recipe.half_math
        return f"{max(file.recipe.float_share, 0.01):.0%} in {file.name}{in_half}"

    if mixed := [file for file in files if file.recipe.float_layers]:
        is_mostly_float = max(file.recipe.float_share for file in mixed) > _MOSTLY
        smaller = " --float16 may give a smaller file." * is_mostly_float
        yield f"Share of the time in float layers, estimated: {', '.join(map(share_of, mixed))}.{smaller}"


def _from_training(file: File) -> Iterator[str]:
    if held_out := file.held_out:
        yield (
            f"int8 is checked against the int8 network that training stored. On {held_out.images.count} "
            f"held-out photos that network scored {held_out.top1:.1f}%, and the float one "
            f"{held_out.original_top1:.1f}%."
        )


def _choices(rows: Sequence[_Row]) -> Iterator[str]:
    for row in rows:
        if checked := row.file.in_half_math:
            distances = ", ".join(str(one.distance) for one in checked.outputs)
            yield (
                f"{row.file.name} may compute in float16. "
                f"With that emulated, on {checked.images}: {distances}."
            )
        if ends := row.file.quantization:
            takes, gives = (", ".join(map(str, side)) for side in (ends.inputs, ends.outputs))
            yield f"{row.file.name} takes its input {takes}, and gives its output {gives}."
            yield from (_rescaling(end) for end in ends.outputs if end.parts)
        if ram := row.file.ram:
            yield from _on_ram(row.file.name, row.file.size, ram)
        if sources := row.file.sources:
            yield f"For TensorFlow Lite Micro: {', '.join(source.name for source in sources)}."
        if tuning := row.file.recipe.tuning:
            yield f"Variant of {row.file.name} {tuning[-1]}."


def _oldest_runtimes(files: Sequence[File]) -> str:
    formats = dict.fromkeys(file.format for file in files)
    each = (f"for .{name}: {_releases([file for file in files if file.format == name])}" for name in formats)
    return f"Oldest runtime {'; '.join(each)}."


def _releases(files: Sequence[File]) -> str:
    """As in "TFLite 2.3 (int8: 2.7) or LiteRT 1.0"."""
    releases = [oldest_release(file.format, file.precision, file.oldest_runtime) for file in files]
    first = releases[0]
    product = first.rstrip("0123456789.")
    others = ", ".join(
        f"{file.precision}: {release.removeprefix(product)}"
        for file, release in zip(files, releases, strict=True)
        if release != first
    )
    predates_litert = all(release.startswith("TFLite") for release in releases)
    return first + f" ({others})" * bool(others) + " or LiteRT 1.0" * predates_litert


def _on_ram(name: str, flash_bytes: int, ram: Ram) -> Iterator[str]:
    def kb(size: int) -> str:
        return f"{math.ceil(size / 1000):,} kB"

    yield (
        f"{name} needs {kb(flash_bytes)} of flash and an arena of {kb(ram.arena_bytes)} in RAM, or an "
        f"estimated {kb(ram.cmsis_nn_arena_bytes)} with CMSIS-NN and {kb(ram.esp_nn_arena_bytes)} with "
        "ESP-NN."
    )
    if ram.added_ops:
        macs = f"{ram.added_macs:,}" if ram.added_macs > 0 else "no"
        yield (
            f"It is tiled in strips of rows, which adds {ram.added_ops:,} ops and {macs} MACs. "
            f"With --no-tile the arena is {kb(ram.untiled_arena_bytes)}."
        )
    else:
        yield "It is not tiled, so no work is added."


def _rescaling(end: Encoding) -> str:
    shown, others = end.parts[:_PARTS_NAMED], end.parts[_PARTS_NAMED:]
    rest = f", and {len(others)} more parts as the manifest says" if others else ""
    return (
        f"In that file, the parts of the output {end.name} need scales of their own. "
        f"In place of its one scale, multiply {', '.join(map(str, shown))}{rest}."
    )


def _slow_int8(target: Target, rows: Sequence[_Row]) -> Iterator[str]:
    floats = {row.file.format: row for row in rows if row.file.precision == "float32"}
    for row in rows:
        twin = floats[row.file.format]
        is_for_cpus = row.file.precision == "int8" and not row.file.quantization and row.file.profile != "gpu"
        if is_for_cpus and row.ms and twin.ms and row.ms > _NOTABLY_SLOWER * twin.ms:
            reason = why_int8_is_slower(profile_of(target, row.path), profile_of(target, twin.path))
            yield f"{row.file.name} is {row.ms / twin.ms - 1:.0%} slower than float32 here, because {reason}."


def _faster_net(manifest: Manifest) -> list[RenderableType]:
    """Only for V2 as it is published, on a CPU. Other weights, sizes and devices were not compared."""
    v2 = VARIANTS["mobilenet_v2"]
    is_published = (manifest.name, manifest.weights.source) == (v2.name, v2.checkpoints[0].source)
    if not is_published or manifest.files[-1].profile in _DEVICES:
        return []
    return ["", plain("mobilenet_v4 is faster than this model, and about as accurate.")]


def next_steps(build: Build) -> list[RenderableType]:
    return list(map(plain, _next_steps(build)))


def _next_steps(build: Build) -> Iterator[str]:
    smallest = min(
        build.paths,
        key=lambda path: (path.suffix != ".tflite", ".int8." not in path.name, path.stat().st_size),
    )
    samples = "PHOTO" if build.manifest.spec.image else "ARRAYS"
    detector = build.manifest.spec.detector
    if detector:
        samples += " --draw drawn"
    if detector and detector.file:
        samples += f" --decode {shlex.quote(str(detector.code or detector.file))}"
    yield "Next:"
    if build.manifest.weights.trained:
        yield f"  edgeproof predict {shlex.quote(str(smallest))} {samples}"
    if device := _DEVICES.get(build.manifest.files[-1].profile):
        if smallest.suffix == ".tflite":
            yield f"  edgeproof bench {shlex.quote(str(smallest))} --target {device}"
    elif smallest.suffix == ".tflite":
        yield f"  edgeproof push {shlex.quote(str(smallest))}"
    yield f"  edgeproof bench {shlex.quote(str(build.folder))}"
    if build.manifest.weights.trained and build.manifest.files[-1].profile != "mcu":
        yield f"  edgeproof app {shlex.quote(str(build.folder))} --lang python --out app"
