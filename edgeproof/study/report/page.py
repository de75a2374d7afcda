"""The HTML page. It needs no other file and no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgeproof.runtime_bench.tables import number
from edgeproof.study.claims.claim import RULE
from edgeproof.study.findings import Findings
from edgeproof.study.report import charts, selections, tradeoffs, views

MARK = '<meta name="generator" content="edgeproof">'


def page_of(findings: Findings) -> str:
    loader = PackageLoader(__package__, ".")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html").render(
        findings=findings,
        views=views,
        charts=charts,
        selections=selections,
        tradeoffs=tradeoffs,
        number=number,
        rule=RULE,
        mark=MARK,
    )
