"""The manual's table and the README's chart, from what `edgeproof claims` found.

python -m benchmarks.claims claims/findings.json [--chart FILE]
"""

import argparse
from itertools import groupby
from pathlib import Path

from edgeproof.study.findings import Finding, Findings
from edgeproof.study.report import views
from edgeproof.study.report.charts import claims_chart

HEADER = """\
| Claim | Paper | Counted | As written | Rewritten | Verdict |
|---|--:|--:|--:|--:|---|"""
# A page's colours do not reach an image, so it brings its own.
_STANDING_ALONE = '<svg style="color: #1c2024; background: #fff" '


def row_of(finding: Finding) -> str:
    claim = finding.claim
    values = [claim.paper, finding.counted, *(cell.measured.value for cell in finding.leading)]
    figures = [views.figure(claim, value) for value in [*values, None, None][:4]]
    return f"| {' | '.join([claim.says, *figures, finding.verdict])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("findings", type=Path)
    parser.add_argument("--chart", type=Path, help="draw the headline claims to this .svg")
    arguments = parser.parse_args()
    device = Findings.read(arguments.findings).devices[0]
    print(device.machine, views.tally(device), HEADER, sep="\n\n")
    for topic, findings in groupby(device.findings, lambda one: one.claim.topic):
        print(f"| **{topic}** |", *map(row_of, findings), sep="\n")
    if arguments.chart:
        chart = claims_chart(views.headlines(device))
        arguments.chart.write_text(chart.replace("<svg ", _STANDING_ALONE, 1), encoding="utf-8")


if __name__ == "__main__":
    main()
