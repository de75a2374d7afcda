"""Stops `make` where a dependency has no wheel that works, before pip spends minutes finding that out.

Any Python 3 must be able to run this.
"""

import platform
import sys

PYTHONS = ("3.11", "3.12", "3.13")
# The oldest glibc and macOS are those of ONNX Runtime's wheels, but for ARM64 Linux. There LiteRT's wheel is
# tagged for glibc 2.27, so pip installs it, and its libLiteRt.so needs symbols of 2.34.
OLDEST = {("Linux", "x86_64"): (2, 28), ("Linux", "aarch64"): (2, 34), ("Darwin", "arm64"): (14, 0)}
SYSTEMS = (
    "Linux with glibc 2.28 or newer on x86-64 or 2.34 or newer on ARM64, "
    "or macOS 14 or newer on Apple silicon"
)


def obstacle(python, system, machine, release):
    """`release` is the version of macOS or of glibc, and empty for another C library."""
    oldest = OLDEST.get((system, machine))
    if not (oldest and release and tuple(map(int, [*release.split("."), 0][:2])) >= oldest):
        base = "macOS" if system == "Darwin" else "glibc"
        found = f"{base} {release}" if release else f"no {base}"
        return f"edgeproof needs {SYSTEMS}. This Python is for {system} on {machine}, with {found}."
    if python not in PYTHONS:
        return (
            f"edgeproof needs Python {PYTHONS[0]} to {PYTHONS[-1]}, and this is {python}. "
            f"Name another: make PYTHON=python{PYTHONS[-1]}"
        )
    return None


if __name__ == "__main__":
    library, version = platform.libc_ver()
    release = platform.mac_ver()[0] or (version if library == "glibc" else "")
    python = ".".join(platform.python_version_tuple()[:2])
    sys.exit(obstacle(python, platform.system(), platform.machine(), release))
