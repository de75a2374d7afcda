"""A JSON Lines file with one line for each comparison."""

import subprocess
from datetime import UTC, datetime
from pathlib import Path

from edgeproof.runtime_bench.compare.comparison import Comparison
from edgeproof.runtime_bench.latency import Interval
from edgeproof.spec.record import Document, Extended
from edgeproof.support.errors import EdgeproofError


class Point(Extended):
    newer = ("mean_ap",)

    name: str
    machine: str
    verdict: str
    ms: float | None
    ratio: Interval | None  # against that comparison's OLD
    size: int
    top1: float | None
    mean_ap: float | None = None  # mAP50-95


class Entry(Document):
    format: int = 1
    commit: str
    created: str  # ISO 8601
    threshold: float
    files: tuple[Point, ...]

    @classmethod
    def of(cls, comparison: Comparison, commit: str = "") -> "Entry":
        now = datetime.now(UTC).isoformat(timespec="seconds")
        files = tuple(
            Point(
                name=name,
                machine=change.measured_on,
                verdict=change.verdict,
                ms=latency.typical if (latency := new.device_latency) else None,
                ratio=change.ratio,
                size=new.file.size,
                top1=new.accuracy.top1.value if new.accuracy else None,
                mean_ap=new.mean_ap.figure.value if new.mean_ap else None,
            )
            for name, change in comparison.named()
            if (new := change.new)
        )
        commit = commit or _checked_out_commit() or now
        threshold = max(comparison.limits.threshold_for(change.latest) for change in comparison.changes)
        return cls(commit=commit, created=now, threshold=threshold, files=files)


def read_history(path: Path) -> list[Entry]:
    """Oldest first. A file that does not exist yet is an empty history."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n") if path.exists() else []
    entries = []
    for number, line in enumerate(lines, 1):
        try:
            entries += [Entry.parse(line, path)] if line.strip() else []
        except EdgeproofError as error:
            raise EdgeproofError(
                f"Line {number} of {error} Or delete the line, or name another file."
            ) from None
    return entries


def append_to_history(path: Path, entry: Entry) -> None:
    """In one write, which keeps the lines of two jobs apart."""
    is_open_ended = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("ab", buffering=0) as file:
        file.write(b"\n" * is_open_ended + entry.model_dump_json().encode() + b"\n")


def _checked_out_commit() -> str:
    try:
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    except OSError:
        return ""
