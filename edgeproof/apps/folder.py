"""An app's folder, in which the user's edits are safe."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import StringConstraints

from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.record import Document
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.overwriting import is_plain_file, is_taken, overwriting
from edgeproof.support.scratch import temporary_folder

RECORD_NAME = ".edgeproof-app.json"
_Name: TypeAlias = Annotated[str, StringConstraints(pattern=r"^[^./\\][^/\\]*$")]  # of a file in the folder


class Written(Document):
    """The SHA-256 of each file as it was written. Apps may share a folder, and go by their first files."""

    format: int = 1
    apps: dict[_Name, dict[_Name, str]]


def update(folder: Path, files: Mapping[str, bytes], originals: Sequence[Path]) -> list[str]:
    """Writes all or none of the files, and gives the names of those that it left with the user's edits.

    An edited file stops it only if there is something new to put there. The app is made from `originals`,
    which are never its own, even if they lie in the folder.
    """
    if is_taken(folder) and not folder.is_dir():
        raise EdgeproofError(f"{folder} is not a folder. Choose another --out.")
    record = folder / RECORD_NAME
    apps = dict(Written.read(record).apps) if record.exists() else {}
    before = apps.pop(app := next(iter(files)), {})
    wanted = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    present = {name: sha256_of(folder / name) for name in wanted | before if is_plain_file(folder / name)}

    def is_original(name: str) -> bool:
        return name in present and any(map((folder / name).samefile, originals))

    def is_untouched(name: str) -> bool:
        as_written = [hashes[name] for hashes in (before, *apps.values()) if name in hashes]
        return present.get(name) in as_written and not is_original(name)

    differing = [name for name in files if present.get(name) != wanted[name]]
    edited = [name for name in differing if is_taken(folder / name) and not is_untouched(name)]
    if in_the_way := [folder / name for name in edited if before.get(name) != wanted[name]]:
        raise overwriting("The app", in_the_way)

    apps[app] = {name: digest for name, digest in wanted.items() if not is_original(name)}
    in_use = {name.casefold() for names in apps.values() for name in names}  # macOS ignores case
    stale = [name for name in before if is_untouched(name) and name.casefold() not in in_use]
    new = {name: files[name] for name in differing if name not in edited}
    try:
        _move_in(folder, new | {RECORD_NAME: Written(apps=apps).to_json().encode()})
        for name in stale:
            (folder / name).unlink()
    except OSError as error:
        raise EdgeproofError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    return edited


def _move_in(folder: Path, files: Mapping[str, bytes]) -> None:
    """A full disk shows before any file is replaced."""
    folder.mkdir(parents=True, exist_ok=True)
    with temporary_folder(folder) as scratch:
        for name, content in files.items():
            (scratch / name).write_bytes(content)
        for name in files:
            (scratch / name).replace(folder / name)
