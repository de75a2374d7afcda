"""ncnn's ARM wheels on the simulator, where they are counted like our own runtimes."""

import subprocess
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from edgeproof.runtime_bench.targets.sim.blocks import Tallies, spans_in, table_of, together
from edgeproof.runtime_bench.targets.sim.boards import Board
from edgeproof.runtime_bench.targets.sim.cores import Core
from edgeproof.runtime_bench.targets.sim.cycles import Pipeline
from edgeproof.runtime_bench.targets.sim.hollow import hollowed
from edgeproof.runtime_bench.targets.sim.install import installed, toolchain_sha256, unpack_conda
from edgeproof.runtime_bench.targets.sim.packages import Package
from edgeproof.runtime_bench.targets.sim.toolchain import counter_settings
from edgeproof.support.arrays import Array
from edgeproof.support.logs import cache_folder

# The newest for which all of the wheels were built.
PYTHON = Package(
    "linux-aarch64/python-3.10.20-h28be5d3_0_cpython.conda",
    13234644,
    "2f16794d69e058404cca633021b284e70253dfb76e4b314d9dbd448aa0354e84",
)
WHEELS = {
    "20220216": (2272809, "9606d94bf5dcd8648f208f90f5d328d53514852fb718b853b0ead61e7ca0e505"),
    "20230517": (2147219, "0b6003d0e2fe3e9c1667c8ea1a4c6de790ace0fdee9f58fd8a7bd06bfbf3dc40"),
    "20230816": (2090001, "d6547e972b69706a3f3d1ed408a90cffe70a05a895436c700146fc9bfeeb2148"),
    "20240102": (3778928, "deb3367562d6618b1d4f4a7cb1d5f5baa1d65beae35c47a929cdc05ad077d93a"),
    "20240820": (3680264, "5be9864cf0cd6a28f1f8a9df62e7469c05547d82fcb1ded8000de6b94125cae6"),
    "20261020": (4891277, "a45997274a3109f9e66874011db982e6cdaaaf8805d364f811c7fe0b39c2d307"),
}
NEWEST = max(WHEELS)
_OLD_PLATFORMS = "manylinux_2_17_aarch64.manylinux2014_aarch64"
_NEW_PLATFORMS = "manylinux_2_24_aarch64.manylinux_2_28_aarch64"


@dataclass(frozen=True)
class Ncnn:
    """A release on a board, or on a core alone."""

    hardware: Board | Core
    wheel: str
    tile_kib: int  # what ncnn sizes its tiles by: a core's share of the second cache, or 256 without one
    options_off: Sequence[str] = ()

    @property
    def board(self) -> Board | None:
        return self.hardware if isinstance(self.hardware, Board) else None

    @property
    def core(self) -> Core:
        return self.board.core if self.board else self.hardware

    def counted(self, definition: Path, side: int) -> Tallies | None:
        """One inference, or None if the net does not run. The count is kept under the definition's name."""
        caches = self.board.caches_kib if self.board else [self.tile_kib]
        name = "-".join(
            map(str, (self.core.name, *caches, self.wheel, definition.stem, side, *self.options_off))
        )
        kept, draft = folder() / f"{name}.txt", folder() / "draft.txt"

        def read(path: Path) -> Tallies:
            return together(spans_in(path.read_text("ascii")))

        if kept.exists():
            return read(kept)
        settings = counter_settings(draft, self.board) | {
            "PYTHONPATH": str(unpacked(self.wheel, hollow=True))
        }
        command = self._command("count", definition, side)
        with subprocess.Popen(
            command, env=settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as guest:

            def infers() -> bool:
                print(file=guest.stdin, flush=True)
                return guest.stdout.readline() == "0\n"

            if not infers():
                return None
            # A core's is the second, as for our own files: the first fills the pools.
            needs_second = not self.board or self.board.feels_cold_start(table_of(read(draft)))
            if needs_second and not infers():
                return None
        return read(draft.rename(kept))

    def output(self, definition: Path, image: Array) -> Array:
        """For a square float32 image, channels first. The weights are the .bin beside `definition`."""
        done = subprocess.run(
            self._command("run", definition, image.shape[-1]),
            env={"PYTHONPATH": str(unpacked(self.wheel, hollow=False))},
            input=image.tobytes(),
            stdout=subprocess.PIPE,
            check=True,
        )
        return np.frombuffer(done.stdout, np.float32)

    def _command(self, mode: str, definition: Path, side: int) -> list[str | Path]:
        tools, script = installed(), Path(__file__).with_name("ncnn_guest.py")
        emulator = tools.emulator(self.core, sysroot_with(self.tile_kib), counting=mode == "count")
        program = [guest_python(), "-S", script, mode, definition, str(side), *self.options_off]
        return [*emulator, "-E", f"LD_LIBRARY_PATH={tools.guest / 'lib'}", *program]


@cache
def pipeline_of(core: Core) -> Pipeline:
    return Pipeline(installed(), core)


def folder() -> Path:
    path = cache_folder() / "boards" / toolchain_sha256()[:12]
    path.mkdir(parents=True, exist_ok=True)
    return path


@cache
def guest_python() -> Path:
    unpack_conda(PYTHON.fetch(folder()), folder() / "python")
    return folder() / "python/bin/python3.10"


@cache
def unpacked(release: str, hollow: bool) -> Path:
    name = f"ncnn-1.0.{release}-cp310-cp310-{_NEW_PLATFORMS if release >= '2026' else _OLD_PLATFORMS}.whl"
    site = folder() / f"{release}{'-hollow' * hollow}"
    with zipfile.ZipFile(Package(name, *WHEELS[release]).fetch(folder())) as wheel:
        wheel.extractall(site)
    if hollow:
        [library] = (site / "ncnn").glob("*.so")
        library.write_bytes(hollowed(library.read_bytes()))
    return site


@cache
def sysroot_with(tile_kib: int) -> Path:
    """The simulator's own, with a second cache in /sys."""
    root = folder() / f"sysroot-{tile_kib}"
    entry = root / "sys/devices/system/cpu/cpu0/cache/index0"
    entry.mkdir(parents=True, exist_ok=True)
    for name, text in {"level": 2, "type": "Unified", "size": f"{tile_kib}K", "shared_cpu_map": 1}.items():
        (entry / name).write_text(f"{text}\n", encoding="ascii")
    for part in installed().sysroot.iterdir():
        if not (root / part.name).exists():
            (root / part.name).symlink_to(part)
    return root
