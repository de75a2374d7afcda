"""Put a .tflite and any labels on a phone, to stay."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.targets.android.adb import DEVICE_TMP, Adb, scratch_folder
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.scratch import temporary_folder

FOLDER = f"{DEVICE_TMP}/edgeproof"


@dataclass(frozen=True)
class Pushed:
    serial: str
    model: str
    labels: str | None
    sha256: str


def push(model: Model, serial: str = "", timeout: float = 120.0) -> Pushed:
    """Earlier copies are replaced only once the new ones have arrived whole."""
    path = model.artifact.path
    if model.artifact.format != "tflite":
        raise EdgeproofError(f"{path} is not a .tflite file. Name the one that was built beside it.")
    labels = model.labels
    adb = Adb.connect(serial, timeout, "--serial ")
    doing, staging = f"Copying {path.name}", scratch_folder()
    home, labels_home = f"{FOLDER}/{path.name}", f"{FOLDER}/{path.stem}.labels.txt"
    try:
        adb.shell(doing, f"mkdir -p {FOLDER} {staging}")
        digest = adb.push_checked(path, f"{staging}/model")
        if labels:
            with temporary_folder() as folder:
                Path(folder, "labels.txt").write_bytes(labels.to_text().encode())
                adb.push_checked(Path(folder, "labels.txt"), f"{staging}/labels")
        # Without labels, those of an earlier copy would pass for this one's.
        settle_labels = f"mv -f {staging}/labels" if labels else "rm -f"
        steps = f"mv -f {staging}/model {shlex.quote(home)}", f"{settle_labels} {shlex.quote(labels_home)}"
        adb.shell(doing, " && ".join([f"chmod 644 {staging}/*", *steps]))
    finally:
        with suppress(EdgeproofError):
            adb.shell(doing, f"rm -rf {staging}")
    return Pushed(adb.serial, home, labels_home if labels else None, digest)
