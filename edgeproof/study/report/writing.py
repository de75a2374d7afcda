"""Write the page, and its Markdown and CSV files beside it."""

from dataclasses import dataclass
from pathlib import Path

from edgeproof.study.findings import Findings
from edgeproof.study.report.page import MARK, page_of
from edgeproof.study.report.texts import MARKDOWN_TITLE, claims_csv, files_csv, markdown_of
from edgeproof.support.errors import EdgeproofError

# For each suffix: what writes it, and what the start of such a file holds.
_PARTS = {
    ".html": (page_of, MARK),
    ".md": (markdown_of, MARKDOWN_TITLE),
    ".csv": (files_csv, "target,machine,"),
    ".claims.csv": (claims_csv, "target,machine,"),
}


@dataclass(frozen=True)
class Report:
    """The paths are checked at once, so that a slip does not waste the measuring."""

    page: Path

    def __post_init__(self) -> None:
        if self.page.suffix != ".html" or not self.page.parent.is_dir():
            raise EdgeproofError(f"Cannot write {self.page}. Name an .html file in a folder that exists.")
        for suffix in _PARTS:
            require_ours(self.page, suffix)

    def write(self, findings: Findings) -> None:
        for suffix in _PARTS:
            if suffix != ".claims.csv" or any(device.findings for device in findings.devices):
                write_page(self.page, findings, suffix)


def require_ours(page: Path, suffix: str = ".html") -> None:
    if (path := page.with_suffix(suffix)).exists():
        with path.open("rb") as file:
            if _PARTS[suffix][1].encode() not in file.read(300):
                raise EdgeproofError(f"The report would overwrite {path}. Move that, or write elsewhere.")


def write_page(page: Path, findings: Findings, suffix: str = ".html") -> None:
    encoding = "utf-8-sig" if suffix.endswith(".csv") else "utf-8"  # Excel needs the mark
    page.with_suffix(suffix).write_bytes(_PARTS[suffix][0](findings).encode(encoding, "replace"))
