import csv
import html
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, strategies

from edgeproof.study.findings import FileRow, Findings
from edgeproof.study.report import charts, views
from edgeproof.study.report.views import Point, pareto_front
from edgeproof.study.report.writing import Report
from tests.runtime_bench import made_up, peers
from tests.runtime_bench.tiny import float_graph, write_tflite

HOSTILE = "=cmd|<script>alert(1)</script>$x$.tflite"
STORED = Path(__file__).with_name("findings_format_1.json")
# Runs inside a frame as wide as a phone, and leaves what it saw in the outer page.
PROBE = """<script>
const input = document.querySelector("input"), answers = [];
for (const ms of [1, 7, 25]) {
  input.value = ms;
  input.oninput();
  answers.push(document.querySelector("output").value);
}
document.querySelectorAll("details").forEach(one => one.open = true);
const page = document.documentElement, style = getComputedStyle(document.body);
parent.document.title = JSON.stringify([answers, page.scrollWidth <= page.clientWidth, style.backgroundColor,
  getComputedStyle(document.querySelector("svg text")).fill === style.color]);
</script>"""


@pytest.fixture
def page(tmp_path, command):
    scored = [("small.tflite", 5, 60), ("worse.tflite", 10, 55), (HOSTILE, 20, 80)]
    phone = made_up.write_results(
        tmp_path / "phone.json",
        *(
            made_up.measurement(name, ms, accuracy=made_up.accuracy(top1, 100 - top1))
            for name, ms, top1 in scored
        ),
        made_up.measurement("profiled.tflite", profile=made_up.profile(("CONV_2D", 3, 9), ("<b>ADD", 1, 0))),
        target="adb",
    )
    assert command(f"report {phone} {STORED} {phone} --html {tmp_path}/all.html")[0] == 0
    return tmp_path / "all.html"


@given(strategies.lists(strategies.tuples(strategies.integers(1, 9), strategies.integers(1, 9)), min_size=1))
def test_the_front_holds_the_best_file_for_every_budget(pairs):
    front = pareto_front([Point(None, ms, top1) for ms, top1 in pairs])
    for budget in range(min(pairs)[0], 10):
        assert [one.accuracy for one in front if one.ms <= budget][-1] == max(
            b for a, b in pairs if a <= budget
        )


def test_devices_merge_with_verdicts_first_and_nothing_from_outside(page):
    text = page.read_text()
    assert [title.strip() for title in re.findall("<h2>([^<]*)", text)] == [
        *("Verdicts on cpu", "Verdicts from training", "Files on adb", "Files on cpu")
    ]
    assert not re.search(r'(src|href)="[^#]|@import|url\([^#]', text)
    assert "published for the architecture" in text


def test_the_chart_of_claims_shows_their_text_as_it_is():
    [device] = Findings.read(STORED).devices
    timed = views.headlines(device)[0]
    hostile = timed.model_copy(update={"claim": timed.claim.model_copy(update={"says": HOSTILE})})
    chart = charts.claims_chart(device.model_copy(update={"findings": (timed, hostile)}))
    texts = {node.text for node in ElementTree.fromstring(chart).iter()}
    assert texts >= {timed.claim.says, HOSTILE, "the paper", "as written"}


def test_a_verdict_from_another_kind_of_file_than_the_usual_one_says_so():
    usual = views.headlines(Findings.read(STORED).devices[0])[0]
    other = usual.model_copy(update={"cells": (usual.cells[0].model_copy(update={"as_written": False}),)})
    assert views.here(other) == f"{views.here(usual)} (LiteRT float32, rewritten)"


def test_names_stay_text(page):
    assert html.escape(HOSTILE) in page.read_text()
    assert not re.search("<script>alert|<b>ADD", page.read_text())
    assert f"`{HOSTILE.replace('|', chr(92) + '|')}`" in page.with_suffix(".md").read_text()
    rows = list(csv.DictReader(page.with_suffix(".csv").open(encoding="utf-8-sig")))
    assert [row["name"] for row in rows if row["target"] == "adb"][2:] == [f"'{HOSTILE}", "profiled.tflite"]


def test_a_time_that_is_not_the_devices_own_is_left_out():
    partial = made_up.measurement(placement=made_up.placement("GELU", engine="GPU"))
    assert FileRow.of(partial).ms is None


def test_bench_writes_a_page_and_overwrites_only_its_own_files(tmp_path, command):
    model = write_tflite(tmp_path / "net.tflite", float_graph())
    line = f"bench {model} --seconds 0 --rounds 1 --html {tmp_path}/notes.html"
    (tmp_path / "notes.md").write_text("mine")
    status, _, errors = command(line)
    assert (status, (tmp_path / "notes.md").read_text()) == (2, "mine") and "would overwrite" in errors
    (tmp_path / "notes.md").unlink()
    assert command(line)[0] == 0 and "net.tflite" in (tmp_path / "notes.html").read_text()
    Report(tmp_path / "notes.html").write(Findings(devices=()))


@pytest.mark.peer
@pytest.mark.parametrize(
    ("scheme", "paper"), [(1, "rgb(255, 255, 255)"), (0, "rgb(21, 24, 27)")], ids=["light", "dark"]
)
def test_in_chromium_it_fits_a_phone_follows_the_theme_and_answers(page, scheme, paper):
    peers.require(namespaces=True)
    outer = page.with_name("outer.html")
    outer.write_text(f'<iframe width="360" srcdoc="{html.escape(page.read_text() + PROBE)}"></iframe>')
    printed = peers.chromium(
        page.parent, f"--blink-settings=preferredColorScheme={scheme}", "--dump-dom", outer.as_uri()
    )
    answers, fits, background, charts_follow = json.loads(
        html.unescape(re.search("<title>(.*?)</title>", printed)[1])
    )
    assert answers == [
        "is none of these",
        "is small.tflite: 60.0% in 5.00 ms",
        f"is {HOSTILE}: 80.0% in 20.0 ms",
    ]
    assert (fits, background, charts_follow) == (True, paper, True)
