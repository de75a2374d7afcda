"""The Markdown and the CSV files."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from edgeproof.runtime_bench.report.markdown import code, escaped
from edgeproof.runtime_bench.tables import number
from edgeproof.spec.artifact import FORMATS
from edgeproof.study.claims.claim import RULE
from edgeproof.study.findings import PRECISIONS, Best, Cell, Finding, Findings
from edgeproof.study.report import selections, tradeoffs, views

MARKDOWN_TITLE = "# edgeproof report"
_COLUMNS = tuple(product(FORMATS, PRECISIONS))


def markdown_of(findings: Findings) -> str:
    sections = (_trained, _shrunk, _verdicts, _files)
    return "\n\n".join([MARKDOWN_TITLE, *(part for section in sections for part in section(findings))]) + "\n"


def _trained(findings: Findings) -> Iterator[str]:
    for manifest in findings.trained or ():
        assert manifest.selection
        rows = selections.rows_of(ranking := manifest.selection.ranking)
        yield from (f"## Training {escaped(manifest.name)}", *map(escaped, selections.outcome_of(manifest)))
        yield _table(list(rows[0]), (list(map(escaped, row.values())) for row in rows))
        yield from map(escaped, selections.remarks_on(ranking))


def _shrunk(findings: Findings) -> Iterator[str]:
    for manifest in findings.shrunk:
        assert manifest.tradeoff
        rows = tradeoffs.rows_of(manifest.tradeoff)
        yield from (f"## Shrinking {escaped(manifest.name)}", escaped(tradeoffs.outcome_of(manifest)))
        yield _table(list(rows[0]), (list(map(escaped, row.values())) for row in rows))
        yield from map(escaped, tradeoffs.remarks_on(manifest.tradeoff))


def _verdicts(findings: Findings) -> Iterator[str]:
    judged = [device for device in findings.devices if device.findings]
    for device in judged:
        yield f"## Verdicts on {escaped(device.target)}"
        counts = "; ".join(f"{verdict}: {count}" for verdict, count in views.tally(device).items())
        yield f"{escaped(str(device.machine))}. {counts.capitalize().replace('macs', 'MACs')}."
        runtimes = (f"{views.RUNTIMES[format_]} {precision}" for format_, precision in _COLUMNS)
        yield _table(
            ("Claim", "Source", "Paper", "Counted", *runtimes, "Our best", "Verdict"),
            map(_row, device.findings),
        )
        if traffic := views.traffic_rows(device):
            yield _table(list(traffic[0]), (list(map(escaped, row.values())) for row in traffic))
            yield views.TRAFFIC
    if judged:
        yield f"Each cell is the net as written, then rewritten, with random weights. {RULE}"
    if findings.experiments:
        yield from ("## Verdicts from training", views.SMALL_RUNS)
    for one in findings.experiments:
        figures = "; ".join(f"{name}: {value:.3g}" for name, value in one.figures.items())
        sources = f"{one.source}. Published: {one.published}."
        yield "- " + escaped(f"{one.says}: {one.verdict}. {sources} Here: {one.method} {figures}.")


def _row(finding: Finding) -> list[str]:
    claim = finding.claim
    found = {(one.format, one.precision, one.as_written): one.measured.value for one in finding.cells}
    pairs = ([found.get((*column, as_written)) for as_written in (True, False)] for column in _COLUMNS)
    cells = (" / ".join(views.figure(claim, one) or "none" for one in pair) * any(pair) for pair in pairs)
    figures = (views.figure(claim, value) for value in (claim.paper, finding.counted))
    return [
        escaped(claim.says),
        escaped(claim.source),
        *figures,
        *cells,
        views.best(finding),
        finding.verdict,
    ]


def _files(findings: Findings) -> Iterator[str]:
    for device in findings.devices:
        yield from (f"## Files on {escaped(device.target)}", escaped(str(device.machine)))
        yield from views.caveats_of(device)
        for (figure, basis), points in views.points_by_basis(device).items():
            title = figure.replace("top", "Top")
            yield f"The most accurate file within each time. {title} is {escaped(basis)}."
            front = views.pareto_front(points)
            yield _table(
                (views.ms_title(device), title, "File"),
                ((number(p.ms), f"{p.accuracy:.1f}", _name(views.name_of(p.file))) for p in front),
            )
        for basis, (headers, *figures) in views.detector_tables(device).items():
            yield f"mAP and each class's AP50-95, {escaped(basis)}."
            yield _table(
                [*headers[:2], *map(_name, headers[2:])], (list(map(escaped, one)) for one in figures)
            )
        rows = (
            (_name(views.name_of(f)), number(f.ms), number(f.top1), number(f.size / 1e6))
            for f in device.files
        )
        yield _table(("File", views.ms_title(device), "Top-1", "MB"), rows)
        yield from map(escaped, device.failures)
    yield from map(escaped, findings.failures)


def _name(text: str) -> str:
    return code(text).replace("|", r"\|")


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


def files_csv(findings: Findings) -> str:
    fields = (
        "name",
        "runtime",
        "precision",
        "untrained",
        "threads",
        "size",
        "macs",
        "ms",
        "top1",
        "published_top1",
    )
    rows = (
        (
            device.target,
            str(device.machine),
            *(getattr(file, field) for field in fields),
            *(file.interval or ("", "")),
            *((file.mean_ap.figure.value, file.mean_ap.at_50) if file.mean_ap else ("", "")),
            file.memory_bytes,
        )
        for device in findings.devices
        for file in device.files
    )
    return _csv(
        ("target", "machine", *fields, "ms_low", "ms_high", "map50_95", "map50", "memory_bytes"), rows
    )


def claims_csv(findings: Findings) -> str:
    fields = ("says", "source", "hardware", "quantity", "of", "over", "bound", "paper")
    rows: list[Sequence[object]] = []
    for device in findings.devices:
        for one in device.findings:
            start = (
                device.target,
                str(device.machine),
                *(getattr(one.claim, field) for field in fields),
                one.counted,
            )
            files: list[tuple[str, Cell | Best]] = [(views.title_of(cell), cell) for cell in one.cells]
            files += [("our best", one.best)] if one.best else []
            cells: list[Sequence[object]] = [
                (title, c.measured.value, c.measured.low, c.measured.high, c.verdict) for title, c in files
            ]
            rows += [(*start, *cell) for cell in cells or [("", "", "", "", one.verdict)]]
    return _csv(("target", "machine", *fields, "counted", "file", "measured", "low", "high", "verdict"), rows)


def _csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def inert(cell: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell

    text = io.StringIO()
    csv.writer(text).writerows([headers, *(map(inert, row) for row in rows)])
    return text.getvalue()
