"""onnxruntime-web's files, which lie beside a page so that it loads nothing from another host."""

import hashlib
import shutil
import subprocess
import tarfile
from pathlib import Path

from edgeproof.support.atomic import replacing
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import cache_folder
from edgeproof.support.progress import note
from edgeproof.support.scratch import temporary_folder
from edgeproof.support.text import printable

PACKAGE = "onnxruntime-web@1.31.1"

# The build for the CPU alone. Its .mjs becomes a .js, since some hosts serve an .mjs as plain bytes.
_NAMES = {"ort.wasm.bundle.min.mjs": "ort.js", "ort-wasm-simd-threaded.wasm": "ort-wasm-simd-threaded.wasm"}
_SHA256 = {
    "ort.wasm.bundle.min.mjs": "51bd7168175767324ab0acfcfc4ca94a096a3826e3ebac9ccc4f195eb865f8dd",
    "ort-wasm-simd-threaded.wasm": "4b884c203b0fa48d057be3332c65513ff85aa3c5bddd6946acc0fab7ecda001d",
}
_OWN_COPY = f"name an unpacked copy of the npm package {PACKAGE} with --runtime DIR"


def runtime_files(package: Path | None = None) -> dict[str, bytes]:
    """By their names in the app: from the user's copy of the package, or else from npm's, which is kept."""
    folder = package / "dist" if package else _downloaded()
    if missing := [name for name in _NAMES if not (folder / name).is_file()]:
        raise EdgeproofError(f"{package} has no dist/{missing[0]}. Leave it out, or {_OWN_COPY}.")
    return {new: (folder / name).read_bytes() for name, new in _NAMES.items()}


def cached_folder() -> Path:
    return cache_folder() / PACKAGE


def _downloaded() -> Path:
    folder = cached_folder()
    if all((folder / name).is_file() and _is_sound(name, (folder / name).read_bytes()) for name in _NAMES):
        return folder
    folder.mkdir(exist_ok=True)
    with temporary_folder() as scratch, tarfile.open(_packed_by_npm(scratch)) as archive:
        for name in _NAMES:
            member = archive.extractfile(f"package/dist/{name}")
            if not (member and _is_sound(name, content := member.read())):
                raise EdgeproofError(f"npm gave another {name} than that of {PACKAGE}. Check npm's registry.")
            with replacing(folder / name) as partial:
                partial.write_bytes(content)
    return folder


def _packed_by_npm(folder: Path) -> Path:
    """npm knows the user's registry and proxy. Packing runs none of the package's code."""
    if not (npm := shutil.which("npm")):
        raise EdgeproofError(f"A page needs npm once, to fetch its runtime. Install Node.js, or {_OWN_COPY}.")
    note(f"Fetching {PACKAGE} with npm, once ...")
    command = [npm, "pack", "--ignore-scripts", "--loglevel=error", "--no-update-notifier", PACKAGE]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        cause = printable(done.stderr.strip().partition("\n")[0])
        raise EdgeproofError(f"Cannot fetch {PACKAGE} ({cause}). Check the network, or {_OWN_COPY}.")
    return next(folder.glob("*.tgz"))


def _is_sound(name: str, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == _SHA256[name]
