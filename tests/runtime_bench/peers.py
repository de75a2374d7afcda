"""The programs that .ci/peers unpacks."""

import os
import shlex
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from edgeproof.runtime_bench.targets.sim.cores import CORES
from edgeproof.runtime_bench.targets.sim.toolchain import Toolchain

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ROOT = Path(os.environ.get("EDGEPROOF_PEERS") or CACHE / "edgeproof-peers")
NATIVE, SIMULATOR = ROOT / "amd64", Toolchain(ROOT / "sim")
LIBRARIES = ":".join(
    str(NATIVE / folder)
    for folder in ("usr/lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu/android", "lib/x86_64-linux-gnu")
)
ARM_PYTHON = shlex.join(
    ["env", "-uLD_PRELOAD", "-uLD_LIBRARY_PATH", "-uPYTHONPATH", *SIMULATOR.python(CORES["cortex-a76"])]
)


def require(namespaces=False):
    if not ((ROOT / "stamp").exists() and SIMULATOR.root.exists()):
        pytest.skip("needs the programs that .ci/peers unpacks")
    if namespaces and os.geteuid():
        pytest.skip("needs root, to give the peer namespaces of its own")


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def chromium_command(folder, *arguments):
    """With its environment."""
    program = NATIVE / "usr/lib/chromium/chromium"
    flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update"
    (folder / "fonts.conf").write_text(
        f"<fontconfig><dir>{NATIVE}/usr/share/fonts</dir><dir>/usr/share/fonts</dir></fontconfig>"
    )
    libraries = f"{LIBRARIES}:{NATIVE}/usr/lib/x86_64-linux-gnu/pulseaudio"
    environment = os.environ | {"LD_LIBRARY_PATH": libraries, "FONTCONFIG_FILE": str(folder / "fonts.conf")}
    return [program, *flags.split(), f"--user-data-dir={folder}/profile", *arguments], environment


def chromium(folder, *arguments):
    """What it prints, run with no network at all."""
    command, environment = chromium_command(folder, *arguments)
    return subprocess.run(
        ["unshare", "--net", *command],
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout
