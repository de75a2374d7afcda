"""The folder of a build, which changes all at once or not at all."""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from edgeproof.spec.artifact import LABELS_NAME, is_manifest, sha256_of
from edgeproof.spec.manifest import MANIFEST_NAME, Manifest
from edgeproof.spec.model import ModelSpec
from edgeproof.support.errors import EdgeproofError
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

    def require_room_for(self, spec: ModelSpec) -> None:
        """A labels.txt that no build wrote is the user's, unless it says just what ours would."""
        is_foreign = (self.path / LABELS_NAME).exists() and not self._has_our_labels_file()
        if spec.labels and is_foreign and not _has_labels(self.path, spec.labels.to_text()):
            raise _overwriting(self.path / LABELS_NAME)

    def publish(self, manifest: Manifest) -> None:
        """Move the staged files in. Earlier files stay only if they are of the same weights."""
        self.require_room_for(manifest.spec)
        names = [name for file in manifest.files for name in file.hashes]
        previous = self.previous.files if self.previous else ()
        ours = {
            source.name
            for file in previous
            for source in file.sources
            if has_sha256(self.path / source.name, source.sha256)
        }
        for source in (source for file in manifest.files for source in file.sources):
            if source.name not in ours and (self.path / source.name).exists():  # perhaps an edited example
                raise _overwriting(self.path / source.name)
        earlier = [
            file
            for file in previous
            if file.name not in names and has_sha256(self.path / file.name, file.sha256)
        ]
        if self._has_same_model(manifest):
            manifest, earlier = manifest.model_copy(update={"files": (*manifest.files, *earlier)}), []
        outdated = ours.difference(*(file.hashes for file in manifest.files))
        if labels := manifest.spec.labels:
            (self.staging / LABELS_NAME).write_bytes(labels.to_text().encode())
            names.append(LABELS_NAME)
        (self.staging / MANIFEST_NAME).write_bytes(manifest.to_json().encode())

        def swap() -> None:
            if not labels and self._has_our_labels_file():
                (self.path / LABELS_NAME).unlink(missing_ok=True)
            for name in (*names, MANIFEST_NAME):
                (self.staging / name).replace(self.path / name)
            for file in earlier:
                (self.path / file.name).unlink()
                note(f"Removed {file.name}, which had other weights, inputs or outputs.")
            for name in sorted(outdated):
                (self.path / name).unlink()
                note(f"Removed {name}, which was written for an earlier file.")

        with ThreadPoolExecutor(1) as thread:  # Ctrl-C interrupts only the main thread, which then waits
            thread.submit(swap).result()

    def _has_same_model(self, manifest: Manifest) -> bool:
        labels = manifest.spec.labels
        return (
            self.previous is not None
            and _behaviour(self.previous) == _behaviour(manifest)
            and (not labels or _has_labels(self.path, labels.to_text()))
        )

    def _has_our_labels_file(self) -> bool:
        """A manifest of format 1 does not list its classes."""
        outputs = self.previous.spec.outputs if self.previous else ()
        return any(output.labels or output.shape[-1:] == (-1,) for output in outputs)


def _behaviour(manifest: Manifest) -> object:
    """What must be the same in all the files of one folder."""
    inputs = [end.model_dump(exclude={"name"}) for end in manifest.spec.inputs]
    outputs = [(output.kind, output.logits) for output in manifest.spec.outputs]
    return manifest.weights, manifest.seed, inputs, outputs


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
            folder = Folder(path, _previous_build(path, name))
            shutil.rmtree(folder.staging, ignore_errors=True)  # left by a build that was killed
            remove_leftovers(path)
            cleanup.callback(shutil.rmtree, folder.staging, ignore_errors=True)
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
            f"Cannot write to {path}: {error.strerror}. Mend that, or choose another --out."
        ) from None


def _previous_build(path: Path, name: str) -> Manifest | None:
    """Refuses a folder in which a build would overwrite something that is not an earlier build of `name`."""
    manifest = path / MANIFEST_NAME
    if is_manifest(manifest):
        previous = Manifest.read(manifest)
        if previous.name != name:
            raise EdgeproofError(f"{path} holds a build of {previous.name}. Choose another --out for {name}.")
        return previous
    if manifest.exists():
        raise _overwriting(manifest)
    return None


def _overwriting(path: Path) -> EdgeproofError:
    return EdgeproofError(f"A build would overwrite {path}. Move it, or choose another --out.")


def has_sha256(path: Path, sha256: str) -> bool:
    return path.is_file() and sha256_of(path) == sha256


def _has_labels(folder: Path, labels: str) -> bool:
    return (folder / LABELS_NAME).is_file() and (folder / LABELS_NAME).read_bytes() == labels.encode()


def _attempt(tidy: Callable[[], None]) -> None:
    with suppress(OSError):
        tidy()
