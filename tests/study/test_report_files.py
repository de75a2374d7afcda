"""A report replaces only the files that an earlier one wrote, and only while they are unchanged."""

import shutil
from pathlib import Path

import pytest

from edgeproof.study.findings import Findings
from edgeproof.study.report.writing import Report, require_ours, write_page
from edgeproof.support.errors import EdgeproofError

CLAIMS = Findings.read(Path(__file__).with_name("findings_format_1.json"))
OTHER = Findings(devices=(), failures=("none built",))
NAMES = "report.html", "report.md", "report.csv", "report.claims.csv", "findings.json"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    Report(folder / "report.html", keeps_findings=True).write(CLAIMS)
    return folder


@pytest.fixture
def page(written, tmp_path):
    return shutil.copytree(written, tmp_path / "out") / "report.html"


def annotate(path):
    path.write_bytes(path.read_bytes() + b"\n\n")


def link_to_it(path):
    path.symlink_to(path.rename(path.with_name("kept")))


@pytest.mark.parametrize("take", [annotate, link_to_it])
@pytest.mark.parametrize("name", NAMES)
def test_a_changed_file_stops_the_next_report_until_it_is_moved(page, name, take):
    path = page.with_name(name)
    take(path)
    with pytest.raises(EdgeproofError, match=f"would overwrite {path}, which"):
        Report(page, keeps_findings=True)
    path.rename(page.with_name("moved"))
    Report(page, keeps_findings=True).write(OTHER)
    assert Findings.read(page.with_name("findings.json")) == OTHER


def test_a_change_shows_with_the_page_gone_and_after_a_report_that_wrote_fewer_files(page):
    Report(page).write(OTHER)
    page.unlink()
    Report(page, keeps_findings=True)
    annotate(page.with_name("report.claims.csv"))
    with pytest.raises(EdgeproofError, match=r"would overwrite .*report.claims.csv"):
        Report(page)


def test_a_page_that_is_changed_during_the_work_stays(page):
    require_ours(page)
    annotate(page)
    with pytest.raises(EdgeproofError, match="would overwrite"):
        write_page(page, OTHER)


def test_a_report_from_before_the_seals_is_replaced(page):
    for path in (page, page.with_suffix(".md")):
        path.write_bytes(path.read_bytes().partition(b"<!-- edgeproof sha256")[0])
    Report(page, keeps_findings=True).write(OTHER)
    assert "none built" in page.read_text()


def test_a_report_that_was_killed_at_any_file_is_no_obstacle(page, monkeypatch):
    def replace(path, target, move=Path.replace):
        Report(page, keeps_findings=True)
        moved.append(move(path, target))

    moved = []
    monkeypatch.setattr(Path, "replace", replace)
    Report(page, keeps_findings=True).write(OTHER)
    assert len(moved) == 4
