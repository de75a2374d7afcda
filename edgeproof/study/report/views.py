"""What the page, the Markdown and the CSV files share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from edgeproof.runtime_bench.accuracy import MeanApScore
from edgeproof.runtime_bench.latency import Interval
from edgeproof.runtime_bench.tables import number
from edgeproof.study.claims.claim import SHARES, Claim, Verdict
from edgeproof.study.findings import Cell, Device, FileRow, Finding

RUNTIMES = {"tflite": "LiteRT", "onnx": "ONNX Runtime"}
TRAFFIC = (
    "The formula is ShuffleNet v2's: each layer's input, output and weights, as if there were no cache. "
    "Only a simulated board tells what passes its caches."
)
PUBLISHED = "published for the architecture, on ImageNet; these files are untrained"
SMALL_RUNS = (
    "These runs are short, on small photos, with one seed. They show which net learns sooner, and not where "
    "each would end. A verdict allows for the noise of the test photos, but not for that of the seed."
)
_MOST_HEADLINES = 12


@dataclass(frozen=True)
class Point:
    file: FileRow
    ms: float
    accuracy: float


def points_by_basis(device: Device) -> dict[tuple[str, str], list[Point]]:
    """By the figure, and where it is from. Those of different photos, or of a paper, never share an axis."""
    points = defaultdict(list)
    for file in device.files:
        if file.ms and (score := file.mean_ap):
            points["mAP50-95", measured_on(score)].append(Point(file, file.ms, score.figure.value))
        elif file.ms and file.top1 is not None:
            points["top-1", f"measured on {file.photos}"].append(Point(file, file.ms, file.top1))
        elif file.ms and file.published_top1:
            points["top-1", PUBLISHED].append(Point(file, file.ms, file.published_top1))
    return dict(sorted(points.items()))


def measured_on(score: MeanApScore) -> str:
    return f"measured on {score.samples:,} photos of {score.source}"


def detector_tables(device: Device) -> dict[str, list[list[str]]]:
    """For each set of photos: a header, a row for each figure and class, and a column for each file."""
    scores: dict[str, dict[str, MeanApScore]] = defaultdict(dict)
    for file in device.files:
        if file.mean_ap:
            scores[measured_on(file.mean_ap)][file.name] = file.mean_ap
    return {basis: _detector_table(by_file) for basis, by_file in scores.items()}


def _detector_table(by_file: Mapping[str, MeanApScore]) -> list[list[str]]:
    scores = by_file.values()
    photos = Counter({one.name: one.photos for score in scores for one in score.classes})
    aps = [{one.name: f"{one.value:.1f}" for one in score.classes} for score in scores]
    return [
        ["", "Photos", *by_file],
        ["mAP50-95", "", *(f"{one.figure.value:.1f}" for one in scores)],
        ["its 95% interval", "", *(f"{one.figure.low:.1f} to {one.figure.high:.1f}" for one in scores)],
        ["mAP50", "", *(f"{one.at_50:.1f}" for one in scores)],
        *([name, str(count), *(own.get(name, "") for own in aps)] for name, count in photos.most_common()),
    ]


def ms_title(device: Device) -> str:
    return f"{device.machine.emulation} ms" if device.machine.caveat else "ms"


def pareto_front(points: Sequence[Point]) -> list[Point]:
    """By rising time: each is the most accurate file that takes no longer than it does."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point.ms, -point.accuracy)):
        if not front or point.accuracy > front[-1].accuracy:
            front.append(point)
    return front


def tally(device: Device) -> dict[str, int]:
    counts = Counter(finding.verdict for finding in device.findings)
    return {verdict: counts[verdict] for verdict in get_args(Verdict) if counts[verdict]}


def headlines(device: Device) -> list[Finding]:
    """The measured speed ratios that `--quick` takes or, if it takes none, the first few."""
    judged = (one for one in device.findings if one.cells and one.verdict != "simulation cannot judge it")
    timed = [one for one in judged if one.claim.quantity in ("time", "int8 speed")]
    return ([one for one in timed if one.claim.quick] or timed)[:_MOST_HEADLINES]


def verdict_rows(device: Device) -> list[dict[str, str]]:
    return [
        {
            "claim": one.claim.says,
            "paper": figure(one.claim, one.claim.paper),
            "counted": figure(one.claim, one.counted),
            "here": here(one),
            "our best": best(one),
            "verdict": one.verdict,
        }
        for one in device.findings
    ]


def here(finding: Finding) -> str:
    """The figure behind the verdict. Where the usual kind of file had no true time, it names its own."""
    if not finding.cells:
        return ""
    claim, cell = finding.claim, finding.cells[0]
    is_usual = (cell.as_written, cell.format, cell.precision) == (True, "tflite", claim.leading_precision)
    return figure(claim, cell.measured.value) + ("" if is_usual else f" ({title_of(cell)})")


def best(finding: Finding) -> str:
    return figure(finding.claim, finding.best.measured.value) if finding.best else ""


def traffic_rows(device: Device) -> list[dict[str, str]]:
    """Each net of the claims that turn on memory, once."""
    nets = {one.net: one for finding in device.findings for one in finding.traffic}
    return [
        {
            "net": net,
            "MB by the formula": number(one.formula / 1e6),
            "MB past the last cache": "" if one.measured is None else number(one.measured / 1e6),
        }
        for net, one in nets.items()
    ]


def caveats_of(device: Device) -> Iterator[str]:
    if device.machine.caveat:
        yield device.machine.caveat
    if error := device.estimate_error:
        yield f"That error is {error.mean:.0%} on average, and {error.worst:.0%} at worst."


def figure(claim: Claim, value: float | None) -> str:
    if value is None:
        return ""
    if claim.quantity in SHARES:
        return f"{value:.0%}"
    if claim.quantity == "accuracy":
        return f"{value:g} points (published)"
    return f"{number(value)}x" if claim.over or claim.quantity.startswith("int8") else f"{value:g}"


def spread(claim: Claim, measured: Interval) -> str:
    return (
        ""
        if measured.low == measured.high
        else f"{figure(claim, measured.low)} to {figure(claim, measured.high)}"
    )


def title_of(cell: Cell) -> str:
    return f"{RUNTIMES[cell.format]} {cell.precision}, {'as written' if cell.as_written else 'rewritten'}"


def name_of(file: FileRow) -> str:
    return (
        file.name
        + (f", {file.threads} threads" if file.threads > 1 else "")
        + " (untrained)" * file.untrained
    )
