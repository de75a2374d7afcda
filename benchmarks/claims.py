"""The manual's table and the README's chart, from what `edgeproof claims` found on one target or several.

python -m benchmarks.claims FINDINGS.json... [--chart FILE]
"""

import argparse
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from edgeproof.study.findings import Finding, Findings
from edgeproof.study.report import views
from edgeproof.study.report.charts import claims_chart

MARKS = {
    "holds": "{} ✓",
    "holds in MACs but not in time": "{} ✗",
    "does not hold here": "{} ✗",
    "holds as written but not in our best file": "{} ✓, best {} ✗",
    "holds in our best file but not as written": "{} ✗, best {} ✓",
    "may hold in our best file but not as written": "{} ✗, best {} ?",
    "inconclusive": "{} ?",
    "simulation cannot judge it": "({})",
}
# A page's colours do not reach an image, so it brings its own.
_STANDING_ALONE = '<svg style="color: #1c2024; background: #fff" '


def row_of(findings: Sequence[Finding]) -> str:
    """One claim on each device, by the figure that leads its verdict."""
    claim, counted = findings[0].claim, findings[0].counted
    measured = (MARKS.get(one.verdict, "").format(views.here(one), views.best(one)) for one in findings)
    columns = [claim.says, views.figure(claim, claim.paper), views.figure(claim, counted), *measured]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("findings", type=Path, nargs="+", help="of the same claims")
    parser.add_argument("--chart", type=Path, help="draw the first target's headline claims to this .svg")
    arguments = parser.parse_args()
    devices = Findings.merged(arguments.findings).devices
    for device in devices:
        print(f"{device.machine}: {views.tally(device)}\n")
    print(f"| Claim | Paper | Counted | {' | '.join(device.target for device in devices)} |")
    print("|---|--:|--:|" + "--:|" * len(devices))
    rows = zip(*(device.findings for device in devices), strict=True)
    on_time = [row for row in rows if row[0].cells and not row[0].claim.quantity.endswith("size")]
    for topic, of_topic in groupby(on_time, lambda row: row[0].claim.topic):
        print(f"| **{topic}** |", *map(row_of, of_topic), sep="\n")
    print(f"\n| Net | MB by the formula | {' | '.join(device.target for device in devices)} |")
    print("|---|--:|" + "--:|" * len(devices))
    for first, *others in zip(*map(views.traffic_rows, devices), strict=True):
        print(f"| {' | '.join([*first.values(), *(list(row.values())[-1] for row in others)])} |")
    if arguments.chart:
        chart = claims_chart(devices[0])
        arguments.chart.write_text(chart.replace("<svg ", _STANDING_ALONE, 1), encoding="utf-8")


if __name__ == "__main__":
    main()
