"""Write the page, and its Markdown and CSV files beside it, over no file that the user wrote or changed.

The page and the Markdown end in a seal: a comment with the SHA-256 of each file of the report, by its suffix.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeproof.study.findings import Findings
from edgeproof.study.report.page import MARK, page_of
from edgeproof.study.report.texts import MARKDOWN_TITLE, claims_csv, files_csv, markdown_of
from edgeproof.support.atomic import replacing
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.overwriting import is_plain_file, is_taken, overwriting

FINDINGS_NAME = "findings.json"
_SEAL = re.compile(rb"<!-- edgeproof sha256 ([\w.= ]*) -->\n")
_START_BYTES = 300  # hold the page's head up to its mark


@dataclass(frozen=True)
class _Part:
    text_of: Callable[[Findings], str]
    mark: str  # near its start. It tells ours from the user's where no seal does.
    encoding: str = "utf-8"
    takes_seal: bool = False


# In the order of writing: while it goes on, one seal has the new files and the other the old ones.
_PARTS = {
    ".html": _Part(page_of, MARK, takes_seal=True),
    ".json": _Part(Findings.to_json, '"format": 1,\n  "devices": ['),
    ".csv": _Part(files_csv, "target,machine,", "utf-8-sig"),  # Excel needs the byte order mark
    ".claims.csv": _Part(claims_csv, "target,machine,", "utf-8-sig"),
    ".md": _Part(markdown_of, MARKDOWN_TITLE, takes_seal=True),
}


@dataclass(frozen=True)
class Report:
    """The paths are checked at once, so that a slip does not waste the measuring."""

    page: Path
    keeps_findings: bool = False  # in findings.json, beside the page

    def __post_init__(self) -> None:
        if self.page.suffix != ".html" or not self.page.parent.is_dir():
            raise EdgeproofError(f"Cannot write {self.page}. Name an .html file in a folder that exists.")
        require_ours(self.page, self._suffixes(with_claims=True))

    def write(self, findings: Findings) -> None:
        with_claims = any(device.findings for device in findings.devices)
        write_page(self.page, findings, self._suffixes(with_claims))

    def _suffixes(self, with_claims: bool) -> list[str]:
        is_wanted = {".json": self.keeps_findings, ".claims.csv": with_claims}
        return [suffix for suffix in _PARTS if is_wanted.get(suffix, True)]


def require_ours(page: Path, suffixes: Sequence[str] = (".html",)) -> None:
    sealed = _sealed_hashes(page)

    def is_ours(suffix: str) -> bool:
        if not is_plain_file(path := _path_of(page, suffix)):
            return False
        if hashes := [sha256 for part, sha256 in sealed if part == suffix]:
            return _sha256(path.read_bytes()) in hashes
        with path.open("rb") as file:
            return _PARTS[suffix].mark.encode() in file.read(_START_BYTES)

    taken = [suffix for suffix in suffixes if is_taken(_path_of(page, suffix))]
    if foreign := [_path_of(page, suffix) for suffix in taken if not is_ours(suffix)]:
        raise overwriting("The report", foreign, "write elsewhere")


def write_page(page: Path, findings: Findings, suffixes: Sequence[str] = (".html",)) -> None:
    contents = {
        suffix: _PARTS[suffix].text_of(findings).encode(_PARTS[suffix].encoding, "replace")
        for suffix in suffixes
    }
    require_ours(page, suffixes)  # again, since the measuring took long
    earlier = [(suffix, sha256) for suffix, sha256 in _sealed_hashes(page) if suffix not in contents]
    seal = _seal_of([*earlier, *((suffix, _sha256(content)) for suffix, content in contents.items())])
    for suffix, content in contents.items():
        path = _path_of(page, suffix)
        try:
            with replacing(path) as partial:
                partial.write_bytes(content + seal if _PARTS[suffix].takes_seal else content)
        except OSError as error:
            raise EdgeproofError(f"Cannot write {path}: {error.strerror}. Write elsewhere.") from None


def _path_of(page: Path, suffix: str) -> Path:
    return page.with_name(FINDINGS_NAME) if suffix == ".json" else page.with_suffix(suffix)


def _seal_of(hashes: Iterable[tuple[str, str]]) -> bytes:
    entries = " ".join(f"{suffix}={sha256}" for suffix, sha256 in sorted(hashes))
    return f"<!-- edgeproof sha256 {entries} -->\n".encode()


def _sealed_hashes(page: Path) -> set[tuple[str, str]]:
    """Pairs of a suffix and a hash, from both seals."""
    paths = (_path_of(page, suffix) for suffix, part in _PARTS.items() if part.takes_seal)
    seals = b" ".join(seal for path in paths if path.is_file() for seal in _SEAL.findall(path.read_bytes()))
    return set(re.findall(r"(\S+)=(\S+)", seals.decode()))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(_SEAL.sub(b"", content)).hexdigest()
