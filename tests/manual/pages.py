"""The manual's pages, and what stands on them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def blocks(page, language):
    return [text for named, text in _BLOCK.findall(page.read_text()) if named == language]


def prose(page):
    return _BLOCK.sub("", page.read_text())
