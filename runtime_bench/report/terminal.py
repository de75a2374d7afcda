"""The table that `compare` prints."""

from collections.abc import Iterator

from rich.console import RenderableType

from edgeproof.runtime_bench.compare.comparison import Comparison
from edgeproof.runtime_bench.report.wording import cells_of, details_of, footnotes_of, worst_first
from edgeproof.runtime_bench.tables import plain, table_of


def render(comparison: Comparison) -> Iterator[RenderableType]:
    changes = worst_first(comparison)
    yield table_of([{"file": name} | cells_of(change) for name, change in changes])
    for name, change in changes:
        if details := list(details_of(change)):
            yield from map(plain, ["", name, *(f"  {line}" for line in details)])
    yield from map(plain, ["", *footnotes_of(comparison), "", f"{comparison.headline}."])
