"""The memory that a file takes on a microcontroller or an NPU."""

from edgeproof.spec.record import Record

_TITLES = {
    "arena_bytes": "arena",
    "sram_bytes": "SRAM",
    "least_sram_bytes": "least SRAM",
    "flash_bytes": "flash",
}


class Footprint(Record):
    """None is what the target does not tell."""

    arena_bytes: int | None = None  # TFLite Micro's tensor arena
    sram_bytes: int | None = None  # of Vela's fastest schedule
    least_sram_bytes: int | None = None  # of the one that `--optimise Size` gives
    flash_bytes: int | None = None  # Vela's weights and commands

    def figures(self) -> dict[str, int]:
        """Those that are known, by title."""
        return {_TITLES[field]: size for field, size in self if size is not None}


def kib_cells(footprint: Footprint | None) -> dict[str, str]:
    """The same columns for every footprint."""
    sizes = footprint.figures() if footprint else {}
    return {
        f"{title} KiB": f"{sizes[title] / 1024:.1f}" if title in sizes else "" for title in _TITLES.values()
    }
