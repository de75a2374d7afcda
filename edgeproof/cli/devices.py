"""edgeproof devices"""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from edgeproof.cli import bench_options as options
from edgeproof.cli.console import stdout


def command(
    hosts: Annotated[
        list[str] | None, Argument(help="Boards to check too, as you would name them to ssh.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print an array of objects.")] = False,
    python: options.Python = "python3",
    timeout: options.Timeout = 30,
) -> None:
    """List the targets that are usable now, and what the others lack."""
    from edgeproof.runtime_bench.tables import table_of
    from edgeproof.runtime_bench.targets import TargetOptions
    from edgeproof.runtime_bench.targets.discovery import discover

    findings = list(discover(hosts or [], TargetOptions(timeout, python)))
    if as_json:
        stdout.out(json.dumps([asdict(finding) for finding in findings], indent=2))
        return
    rows = [
        {
            "target": finding.target,
            "status": "ready" if finding.usable else "not ready",
            "detail": ". ".join(filter(None, [finding.machine, " ".join(finding.missing)])),
        }
        for finding in findings
    ]
    stdout.print(table_of(rows))
