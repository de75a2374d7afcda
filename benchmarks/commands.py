"""How long the commands take, on small and large inputs, each in a fresh process.

    python -m benchmarks.commands PHOTOS TRAINING_PHOTOS

PHOTOS has a folder for each ImageNet class, and TRAINING_PHOTOS one for each class of any task.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edgeproof.data.photos import Photos


def seconds(*arguments: object) -> tuple[float, float]:
    """By the clock, and of CPU time in all the command's processes."""

    def now() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), usage.ru_utime + usage.ru_stime

    before = now()
    subprocess.run([sys.executable, "-m", "edgeproof", *map(str, arguments)], check=True, capture_output=True)
    wall, cpu = (end - start for start, end in zip(before, now(), strict=True))
    return wall, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("training_photos", type=Path)
    arguments = parser.parse_args()
    photos, training = Photos.open(arguments.photos), Photos.open(arguments.training_photos)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "mobilenet_v2.int8.tflite")
        train = (
            "train",
            "mobilenet",
            "--data",
            training.root,
            "--epochs",
            1,
            "--out",
            Path(folder, "own.keras"),
        )
        commands = {
            "`build mobilenet --int8`": ("build", "mobilenet", "--int8", "--out", folder),
            "`describe` of the int8 file": ("describe", file),
            "`describe mobilenet`": ("describe", "mobilenet"),
            "`predict`, 1 photo": ("predict", file, photos.paths[0]),
            f"`predict`, {len(photos):,} photos": ("predict", file, photos.root),
            f"`bench --data`, {len(photos):,} photos": ("bench", file, "--data", photos.root),
            f"`train mobilenet --epochs 1`, {len(training):,} photos": train,
        }
        print("| Command | Seconds | CPU seconds |\n|---|--:|--:|")
        for title, command in commands.items():
            wall, cpu = seconds(*command)
            print(f"| {title} | {wall:.1f} | {cpu:.1f} |", flush=True)


if __name__ == "__main__":
    main()
