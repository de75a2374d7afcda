"""What a command asks before it writes where a file of the user's may be."""

from collections.abc import Sequence
from pathlib import Path

from edgeproof.support.errors import EdgeproofError


def is_taken(path: Path) -> bool:
    """A link takes its name even if it leads nowhere."""
    return path.is_symlink() or path.exists()


def is_plain_file(path: Path) -> bool:
    """No command writes a link, so a link is the user's, whatever it leads to."""
    return path.is_file() and not path.is_symlink()


def overwriting(
    writer: str, paths: Sequence[Path], elsewhere: str = "choose another --out"
) -> EdgeproofError:
    """It names all the files at once, so that one fix is enough."""
    was, it = ("were", "them") if paths[1:] else ("was", "it")
    return EdgeproofError(
        f"{writer} would overwrite {', '.join(map(str, paths))}, which edgeproof did not write or which "
        f"{was} changed since. Move or delete {it}, or {elsewhere}."
    )
