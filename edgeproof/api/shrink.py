"""The work of edgeproof.shrink, and its result."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from rich.console import RenderableType

from edgeproof.api import functions
from edgeproof.api.build import BuildResult
from edgeproof.api.call import calling
from edgeproof.api.models import request_for, source_ends
from edgeproof.api.samples import samples_path
from edgeproof.data.memory import Reader
from edgeproof.export import shrink as shrinking
from edgeproof.export.budget import Budget
from edgeproof.export.shrink.options import ShrinkOptions
from edgeproof.export.summary import report_of
from edgeproof.models.resolving import resolve
from edgeproof.models.source import file_name
from edgeproof.runtime_bench.tables import plain, table_of
from edgeproof.spec.tradeoff import TradeOff
from edgeproof.study.findings import Findings
from edgeproof.study.report import tradeoffs
from edgeproof.study.report.writing import require_ours, write_page
from edgeproof.support.errors import EdgeproofError

PAGE = "report.html"


class ShrinkResult(BuildResult):
    @property
    def tradeoff(self) -> TradeOff:
        assert self.manifest.tradeoff
        return self.manifest.tradeoff

    def parts(self) -> Iterable[RenderableType]:
        yield from (table_of(tradeoffs.rows_of(self.tradeoff)), "")
        yield from map(plain, [*tradeoffs.remarks_on(self.tradeoff), ""])
        yield from report_of(self)
        yield from map(plain, ["", tradeoffs.outcome_of(self.manifest)])


def run(arguments: Mapping[str, Any]) -> ShrinkResult:
    model = arguments["model"]
    with calling(functions.shrink, arguments) as call:
        budget = call.make(Budget)
        source = resolve(request_for(model, call))
        source = replace(source, name=file_name(call["name"])) if "name" in call else source
        reader = partial(Reader, find_ends=cache(lambda: source_ends(source)), is_slow=not source.spec)
        paths = {key: samples_path(call, key, reader(f"{key}=")) for key in ("data", "held_out")}
        if not paths["data"]:
            raise EdgeproofError("data= is None. Give samples of the model's task.")
        options = call.make(ShrinkOptions, budget=budget, **paths)
        require_ours(page := options.folder_for(source.name) / PAGE)
        built = shrinking.shrink(source, options)
        write_page(page, Findings.of_search(built.manifest))
        return ShrinkResult(built.folder, built.manifest)
