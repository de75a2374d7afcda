"""The folder of a build, which changes all at once or not at all, and in which no file of the user's is lost.

A build replaces or removes only what an earlier one wrote, and only while that is as it was written.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from edgeproof.spec.artifact import LABELS_NAME, Artifact, is_manifest, sha256_of
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import MANIFEST_NAME, File, Manifest, Weights
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.overwriting import is_plain_file, is_taken, overwriting
from edgeproof.support.progress import note
from edgeproof.support.scratch import remove_leftovers

_STAGING, _LOCK = ".edgeproof-staging", ".edgeproof-lock"


@dataclass(frozen=True)
class Folder:
    path: Path
    previous: Manifest | None

    @property
    def staging(self) -> Path:
        """Where files wait until all have passed."""
        return self.path / _STAGING

    def require_room_for_labels(self, labels: Labels | None) -> None:
        """A labels.txt that says just what ours would is no obstacle, whoever wrote it."""
        if labels and not _has_labels(self.path, labels):
            self.require_room_for_files([LABELS_NAME])

    def require_room_for_files(self, names: Iterable[str]) -> None:
        if foreign := [name for name in names if is_taken(self.path / name) and not self._is_ours(name)]:
            raise overwriting("A build", [self.path / name for name in foreign])

    def publish(self, manifest: Manifest) -> None:
        """Move the staged files in. Earlier files stay only if they are of the same weights."""
        if self._has_same_model(manifest):
            names = {file.name for file in manifest.files}
            earlier = [file for file in self._intact_files() if file.name not in names]
            manifest = manifest.model_copy(update={"files": (*manifest.files, *earlier)})
        if labels := manifest.spec.labels:
            (self.staging / LABELS_NAME).write_bytes(labels.to_text().encode())
        incoming, outdated = self._changes_for(manifest)
        # From here on the build counts: if it is killed, the next one finishes it by this manifest.
        (self.staging / MANIFEST_NAME).write_bytes(manifest.to_json().encode())
        self._swap(incoming, outdated)

    def finish_publishing(self) -> None:
        """For a build that was killed while it moved its files in."""
        if manifest := _staged_manifest(self.staging):
            self._swap(*self._changes_for(manifest))

    def _changes_for(self, manifest: Manifest) -> tuple[list[str], list[str]]:
        """The names of the staged files to move in, and of the earlier ones to remove."""
        wanted = _names_in(manifest)
        staged = [name for name in wanted if (self.staging / name).is_file()]
        incoming = [name for name in staged if not self._is_in_place(name)]
        self.require_room_for_files(incoming)
        earlier = dict.fromkeys([LABELS_NAME, *_names_in(self.previous)]) if self.previous else {}
        outdated = [name for name in earlier if name not in wanted and self._is_ours(name)]
        self._require_model_stays(manifest.weights, [*incoming, *outdated])
        return incoming, outdated

    def _require_model_stays(self, weights: Weights, going: list[str]) -> None:
        """The model may be a file of the earlier build, such as the float one of `shrink`."""
        for file in self.previous.files if self.previous else ():
            path = self.path / file.name
            if file.sha256 == weights.sha256 and file.name in going and path.exists():
                raise EdgeproofError(
                    f"A build would replace {path}, which is its model. Choose another --out."
                )

    def _swap(self, incoming: list[str], outdated: list[str]) -> None:
        """The manifest moves last, so that both are there for as long as the folder holds files of both."""

        def swap() -> None:
            for name in outdated:
                (self.path / name).unlink()
            for name in (*incoming, MANIFEST_NAME):
                (self.staging / name).replace(self.path / name)

        with ThreadPoolExecutor(1) as thread:  # Ctrl-C interrupts only the main thread, which then waits
            thread.submit(swap).result()
        for name in outdated:
            note(f"Removed {name}, which an earlier build wrote and which does not fit this one.")

    def _is_in_place(self, name: str) -> bool:
        """Whether the folder has the staged file's bytes already. That file stays, whoever wrote it."""
        return (self.path / name).is_file() and sha256_of(self.path / name) == sha256_of(self.staging / name)

    def _is_ours(self, name: str) -> bool:
        """Whether the earlier build wrote this file, and it is unchanged."""
        if not (self.previous and is_plain_file(self.path / name)):
            return False
        if name == LABELS_NAME:
            return _has_labels(self.path, self._previous_labels())
        recorded = {file.hashes[name] for file in self.previous.files if name in file.hashes}
        return bool(recorded) and sha256_of(self.path / name) in recorded

    def _intact_files(self) -> list[File]:
        files = self.previous.files if self.previous else ()
        return [file for file in files if has_sha256(self.path / file.name, file.sha256)]

    def _previous_labels(self) -> Labels | None:
        """A manifest of format 1 does not list its classes, but its files do."""
        if self.previous and self.previous.spec.labels:
            return self.previous.spec.labels
        cards = (Artifact.open(self.path / file.name).card for file in self._intact_files())
        card = next(cards, None)
        return card.spec.labels if card else None

    def _has_same_model(self, manifest: Manifest) -> bool:
        if not self.previous or _behaviour(self.previous) != _behaviour(manifest):
            return False
        labels, earlier = manifest.spec.labels, self._previous_labels()
        return not labels or (earlier is not None and earlier.names == labels.names)


def _behaviour(manifest: Manifest) -> object:
    """What must be the same in all the files of one folder."""
    inputs = [end.model_dump(exclude={"name"}) for end in manifest.spec.inputs]
    outputs = [(output.kind, output.logits) for output in manifest.spec.outputs]
    detector = manifest.spec.detector
    return manifest.weights, manifest.seed, inputs, outputs, detector and detector.model_dump()


def _names_in(manifest: Manifest) -> list[str]:
    """Of all that a build writes beside its manifest. An edited one may hold paths, which are not ours."""
    labels = [LABELS_NAME] if manifest.spec.labels else []
    files = dict.fromkeys(name for file in manifest.files for name in file.hashes)
    return labels + [name for name in files if Path(name).name == name]


@contextmanager
def open_folder(path: Path, name: str) -> Iterator[Folder]:
    """Locks the folder, and leaves no trace in it unless `publish` is called."""
    try:
        with ExitStack() as cleanup:
            for missing in reversed([folder for folder in (path, *path.parents) if not folder.exists()]):
                missing.mkdir(exist_ok=True)
                cleanup.callback(_attempt, missing.rmdir)  # it fails if files were published
            cleanup.enter_context(FileLock(path / _LOCK, blocking=False))
            cleanup.callback(_attempt, (path / _LOCK).unlink)
            Folder(path, _previous_build(path)).finish_publishing()
            folder = Folder(path, _previous_build(path))
            if folder.previous and folder.previous.name != name:
                raise EdgeproofError(
                    f"{path} holds a build of {folder.previous.name}. Choose another --out for {name}."
                )
            _clear(folder.staging)  # left by a build that was killed
            remove_leftovers(path)
            cleanup.callback(_clear, folder.staging)
            folder.staging.mkdir()
            yield folder
    except Timeout:
        raise EdgeproofError(
            f"Another build is writing to {path}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        if error.filename and not Path(error.filename).is_relative_to(path) and path.is_dir():
            raise
        raise EdgeproofError(
            f"Cannot write to {path}: {error.strerror}. Fix that, or choose another --out."
        ) from None


@dataclass(frozen=True)
class Folders:
    work: Path  # outlasts a kill
    out: Folder


@contextmanager
def with_checkpoints(out: Folder) -> Iterator[Folders]:
    """Their folder lies beside `out`, and stays only if the work fails after it has saved something."""
    path = out.path.resolve()
    (work := path.with_name(f".{path.name}.checkpoints")).mkdir(exist_ok=True)
    try:
        yield Folders(work, out)
    except BaseException:
        _attempt(work.rmdir)
        raise
    shutil.rmtree(work)


def _previous_build(path: Path) -> Manifest | None:
    manifest = path / MANIFEST_NAME
    if is_plain_file(manifest) and is_manifest(manifest):
        return Manifest.read(manifest)
    if is_taken(manifest):
        raise overwriting("A build", [manifest])
    return None


def _staged_manifest(staging: Path) -> Manifest | None:
    """None unless it was written whole, before which no file moves."""
    with suppress(EdgeproofError):
        return None if staging.is_symlink() else Manifest.read(staging / MANIFEST_NAME)
    return None


def _clear(staging: Path) -> None:
    """Unless its files are half moved in, which the next build finishes."""
    if not _staged_manifest(staging):
        shutil.rmtree(staging, ignore_errors=True)


def has_sha256(path: Path, sha256: str) -> bool:
    return path.is_file() and sha256_of(path) == sha256


def _has_labels(folder: Path, labels: Labels | None) -> bool:
    path = folder / LABELS_NAME
    return labels is not None and path.is_file() and path.read_bytes() == labels.to_text().encode()


def _attempt(tidy: Callable[[], None]) -> None:
    with suppress(OSError):
        tidy()
