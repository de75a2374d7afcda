"""edgeproof report"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    results: Annotated[
        list[Path],
        Argument(help="findings.json from claims, results.json from bench, or manifest.json from shrink."),
    ],
    html: Annotated[Path, Option(metavar="FILE", help="Markdown and CSV go beside it.")] = Path(
        "report.html"
    ),
) -> None:
    """Merge the results from several devices into one page."""
    from edgeproof.study.findings import Findings
    from edgeproof.study.report.writing import Report

    Report(html).write(Findings.merged(results))
