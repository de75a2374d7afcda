"""The simulated cores and boards against XNNPACK's published single-thread times.

    python -m benchmarks.published

The nets have random weights and are as written, since the published ones had none of our rewrites. A core
is judged alone, and on the first board that has it, at the published clock. No board is fitted to these.
"""

import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from edgeproof.export.compiler import file_name_of
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.tables import number
from edgeproof.runtime_bench.targets import Case, TargetOptions, open_target
from edgeproof.runtime_bench.targets.sim.boards import BOARDS
from edgeproof.study.claims.study import timing_job
from edgeproof.study.findings import PRECISIONS
from edgeproof.study.jobs import build_all
from edgeproof.support.errors import EdgeproofError

BASE = "mobilenet_v2"  # of the ratios. A table without it takes its first net
HEADER = """\
| Core | Source | Nets | Published, ms | Core alone: error | Of the ratios | Board: error | Of the ratios |
|---|---|---|--:|--:|--:|--:|--:|"""


@cache
def ms_of(net: str, precision: str, hardware: str, ghz: float) -> float:
    (outcome,) = build_all([timing_job(net, formats=("tflite",))])
    if isinstance(built := outcome.result, EdgeproofError):
        raise built
    path = built.folder / file_name_of(built.manifest.name, "tflite", precision, as_written=True)
    with open_target(f"sim:{hardware}", TargetOptions(ghz=ghz)) as target:
        return target.survey(Case(Model.open(path))).cycles / ghz / 1e6


def short_name(net: str) -> str:
    return net.removeprefix("mobilenet_").replace("_", " ").replace("width=", "")


def error_cells(table: dict[str, Any], precision: str, hardware: str) -> tuple[str, str]:
    errors = {net: ms_of(net, precision, hardware, table["ghz"]) / ms for net, ms in table[precision].items()}
    base = BASE if BASE in errors else next(iter(errors))
    return (
        ", ".join(f"{error - 1:+.0%}" for error in errors.values()),
        ", ".join(f"{error / errors[base] - 1:+.0%}" for net, error in errors.items() if net != base),
    )


def rows_of(table: dict[str, Any]) -> Iterator[str]:
    core = table["core"].removeprefix("cortex-").upper()
    if "really" in table:
        core = f"{table['really']} as {core}"
    clock = f"{table['ghz']:.3g} GHz" + "†" * table.get("clock_assumed", False)
    boards = (board.name for board in BOARDS.values() if board.core.name == table["core"])
    board = None if "really" in table else next(boards, None)
    for precision in (one for one in PRECISIONS if one in table):
        published = table[precision]
        cells = (
            ", ".join(filter(None, [core, table.get("device"), clock])),
            f"{table['source']}, {table['year']}",
            f"{precision} " + ", ".join(map(short_name, published)),
            ", ".join(map(number, published.values())),
            *error_cells(table, precision, table["core"]),
            *(error_cells(table, precision, board) if board else ("", "")),
        )
        yield f"| {' | '.join(cells)} |"


def main() -> None:
    tables = tomllib.loads(Path(__file__).with_name("published_times.toml").read_text("utf-8"))["table"]
    print(HEADER, *(row for table in tables for row in rows_of(table)), sep="\n")


if __name__ == "__main__":
    main()
