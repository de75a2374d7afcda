import re

import pytest

from tests.manual.pages import PAGES, ROOT, prose

MENTIONING = ("benchmarks", "edgeproof", "export", "models", "quantize", "runtime_bench", ".ci", ".github")


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def links(page):
    found = re.findall(r'(?:\]\(|src=")([^)"]+)', prose(page))
    return [link for link in found if not link.startswith("https://")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in links(page) if not exists(link, page)] == []


def test_the_readme_leads_to_each_page():
    readme, *others = PAGES
    assert set(others) - {ROOT / link for link in links(readme)} == set()


def test_each_page_that_the_source_names_exists():
    files = [path for folder in MENTIONING for path in (ROOT / folder).rglob("*") if path.is_file()]
    sources = [path.read_bytes() for path in files if "__pycache__" not in path.parts]
    named = {
        link.decode() for text in sources for link in re.findall(rb"\bdocs/[\w-]+\.md(?:#[\w-]+)?", text)
    }
    assert named and [link for link in named if not exists(link, ROOT / "README.md")] == []
