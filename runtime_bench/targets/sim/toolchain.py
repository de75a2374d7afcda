"""The simulator's programs, and where each lies in their folder."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeproof.runtime_bench.targets.sim.boards import Board
from edgeproof.runtime_bench.targets.sim.cores import Core
from edgeproof.support.errors import EdgeproofError

_LLVM = 22
_TOOL_SECONDS = 600


@dataclass(frozen=True)
class Toolchain:
    root: Path

    @property
    def host(self) -> Path:
        return self.root / "host"

    @property
    def guest(self) -> Path:
        return self.root / "guest"

    @property
    def sysroot(self) -> Path:
        """What the guest sees in place of this machine's files, where it has them."""
        return self.guest / "aarch64-conda-linux-gnu/sysroot"

    @property
    def runtimes(self) -> Path:
        return self.guest / "lib/python3.11/site-packages"

    @property
    def hollow_runtimes(self) -> Path:
        return self.root / "hollow"

    @property
    def counter(self) -> Path:
        return self.root / "counter.so"

    @property
    def qemu(self) -> Path:
        return self.host / "bin/qemu-execve-aarch64"

    def llvm(self, tool: str) -> Path:
        return self.host / f"bin/{tool}-{_LLVM}"

    def emulator(self, core: Core, sysroot: Path, counting: bool) -> list[str]:
        escaped_counter = str(self.counter).replace(",", ",,")
        plugin = ["-plugin", f"file={escaped_counter}"] if counting else []
        return [str(self.qemu), "-cpu", core.name, "-L", str(sysroot), *plugin]

    def python(self, core: Core, counting: bool = False) -> list[str]:
        """The command for ARM Python, with nothing of the user's on its import path."""
        return [*self.emulator(core, self.sysroot, counting), str(self.guest / "bin/python3.11"), "-s", "-P"]

    def run(self, command: Sequence[str | Path], text: str = "") -> str:
        """What one of the programs prints for `text`. None of the user's settings reach it."""
        try:
            done = subprocess.run(
                command, input=text, env={}, capture_output=True, text=True, timeout=_TOOL_SECONDS, check=True
            )
        except subprocess.CalledProcessError as error:
            cause = " ".join(error.stderr.split())[-300:] or f"status {error.returncode}"
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error)
        else:
            return done.stdout
        raise EdgeproofError(
            f"The simulator's {Path(command[0]).name} failed: {cause.rstrip('.')}. "
            f"Check that programs may run from {self.root.parent}, or point XDG_CACHE_HOME elsewhere."
        )


def counter_settings(counts: Path, board: Board | None) -> dict[str, str]:
    """The environment that counter.c reads."""
    caches = {"EDGEPROOF_CACHES": " ".join(map(str, board.cache_lines))} if board else {}
    return {"EDGEPROOF_COUNTS": str(counts), **caches}
