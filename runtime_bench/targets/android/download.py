"""Google's prebuilt `benchmark_model`."""

import hashlib
import http.client
import urllib.request
from pathlib import Path

from filelock import FileLock

from edgeproof.spec.artifact import sha256_of
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import cache_folder
from edgeproof.support.progress import note

SERVER = "https://storage.googleapis.com"

_NIGHTLY = "tensorflow-nightly-public/prod/tensorflow/release/lite/tools/nightly/latest"
_RELEASE = "2.3.0"  # of the new program, whose "latest" folder lags behind the numbered ones
_PATHS = {
    ("classic", "arm64-v8a"): f"{_NIGHTLY}/android_aarch64_benchmark_model",
    ("classic", "armeabi-v7a"): f"{_NIGHTLY}/android_arm_benchmark_model",
    ("new", "arm64-v8a"): f"litert/binaries/{_RELEASE}/android_arm64/benchmark_model",
}
_FIX = "Pass your own copy with --benchmark-binary FILE."


def benchmark_model_for(abi: str, generation: str) -> Path:
    """Google replaces the classic one in place, so the first download is kept, with a record of its hash."""
    if (generation, abi) not in _PATHS:
        raise EdgeproofError(f"Google has no {generation} benchmark_model for {abi or 'this device'}. {_FIX}")
    release = _RELEASE.replace(".", "_") if generation == "new" else generation
    program = cache_folder() / f"benchmark_model-{release}-{abi}"
    record = program.with_suffix(".sha256")
    with FileLock(program.with_suffix(".lock")):
        if not (record.exists() and program.exists()):
            record.unlink(missing_ok=True)
            content = _download(f"{SERVER}/{_PATHS[generation, abi]}")
            program.write_bytes(content)
            record.write_text(hashlib.sha256(content).hexdigest() + "\n")
        if sha256_of(program) != record.read_text().strip():
            raise EdgeproofError(
                f"{program} has changed since it was downloaded. Delete it to download it again."
            )
    return program


def _download(url: str) -> bytes:
    note(f"Downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            content: bytes = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise EdgeproofError(f"Cannot download {url}: {error}. {_FIX}") from None
    if not content.startswith(b"\x7fELF"):  # a sign-in page, say
        raise EdgeproofError(f"{url} did not give a program. {_FIX}")
    return content
