"""A connected phone: what it is, how hot it is, and a folder on it in which to run programs."""

import re
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from edgeproof.runtime_bench.machine import LINUX_FILES, Machine, State, linux_machine, linux_state
from edgeproof.runtime_bench.placement import PROFILE_FOR
from edgeproof.runtime_bench.targets.android.adb import DEVICE_TMP, SCRATCH_PREFIX, Adb, scratch_folder
from edgeproof.runtime_bench.targets.base import TargetLostError
from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.choices import Accelerator
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note, step

HOT_BATTERY_CELSIUS = 40.0
COOLING_LIMIT_SECONDS = 900.0
COOLING_POLL_SECONDS = 5.0

_TOP_CLOCKS = "/sys/devices/system/cpu/cpu[0-9]*/cpufreq/cpuinfo_max_freq"
_VIRTUAL_HARDWARE = ("ranchu", "goldfish", "cutf", "vbox")
_KILLED = 128 + 9
# An idle phone parks its fastest cores, and no program can be pinned to those alone. Load wakes them again.
_PARKED = re.compile(r"taskset: failed to set pid \d+'s affinity")
# How LiteRT's OpenGL back end, its benchmark and ONNX Runtime say that an accelerator lacks an op.
_REFUSED = re.compile(
    r"No shader implementation for \w+|Batch size mismatch|Convolution does not support more than 1 group"
    r"|Shapes are not equal|Mean calculation is supported only for height and width"
    r"|Some ops are not accelerated|assigned to the default CPU EP"
)
# The folder is checked first, since the number may have gone to another process by now.
_STOP_PROGRAM = 'p=$(cat pid) && [ "$(readlink /proc/$p/cwd)" = "$(pwd -P)" ] && kill -9 $p'


class Phone:
    def __init__(self, adb: Adb) -> None:
        self.adb = adb
        self.folder = scratch_folder()
        self._placed: set[str] = set()
        self._has_folder = False
        self._fewest_cores = 1  # to pin to

    @cached_property
    def properties(self) -> dict[str, str]:
        names = ["product.model", "product.cpu.abi", "build.version.release", "soc.model", "board.platform"]
        names += ["hardware", "kernel.qemu", "boot.qemu"]
        lines = self.adb.shell("Connecting", "; ".join(f'echo "$(getprop ro.{name})"' for name in names))
        return dict(zip(names, map(str.strip, lines.splitlines()[-len(names) :]), strict=True))

    @property
    def abi(self) -> str:
        return self.properties["product.cpu.abi"]

    def machine(self) -> Machine:
        facts, kernel = self.properties, self.adb.shell("Connecting", "uname -m").strip()
        emulated = (
            "1" in (facts["kernel.qemu"], facts["boot.qemu"])
            or facts["hardware"].startswith(_VIRTUAL_HARDWARE)
            or (self.abi.startswith("arm") and not kernel.startswith(("arm", "aarch")))
        )
        system = f"Android {facts['build.version.release']}"
        machine = linux_machine(system, self.abi, self._read(LINUX_FILES), "emulated" if emulated else None)
        soc = facts["soc.model"] or facts["board.platform"] or machine.cpu
        return machine.model_copy(update={"cpu": soc, "device": facts["product.model"] or None})

    def state(self) -> State:
        status, celsius = self._heat()
        return linux_state(self._read(LINUX_FILES[1:])).model_copy(
            update={"thermal_status": status, "celsius": celsius}
        )

    def wait_until_cool(self) -> None:
        if self._is_cool():
            return
        deadline = time.monotonic() + COOLING_LIMIT_SECONDS
        with step("Waiting for the phone to cool"):
            while not self._is_cool():
                if time.monotonic() > deadline:
                    raise TargetLostError(
                        f"adb:{self.adb.serial} is still hot after {COOLING_LIMIT_SECONDS:.0f} s. "
                        "Take it out of its case, turn its screen off, and try again."
                    )
                time.sleep(COOLING_POLL_SECONDS)

    def big_cores(self, threads: int) -> tuple[int, ...]:
        """The fastest clusters that together have a core for each thread. Empty if clocks are hidden."""
        clocks = sorted(self._top_clocks.values(), reverse=True)[: max(threads, self._fewest_cores)]
        return tuple(sorted(core for core, clock in self._top_clocks.items() if clock >= clocks[-1]))

    def place(self, local: Path, name: str = "") -> str:
        """Copies a file into the folder once, and returns its name there. By default that is its hash."""
        name = name or sha256_of(local)[:16] + re.sub(r"[^.\w]", "", local.suffix.lower(), flags=re.ASCII)
        if name not in self._placed:
            self._make_folder()
            self.adb.push_checked(local, f"{self.folder}/{name}")
            self.shell(f"Copying {local.name}", f"chmod 755 ./{shlex.quote(name)}")
            self._placed.add(name)
        return f"./{name}"

    def shell(self, doing: str, script: str) -> str:
        self._make_folder()
        return self.adb.shell(doing, f"cd {self.folder} && {script}")

    def run(
        self,
        doing: str,
        commands: Sequence[Sequence[str]],
        threads: int,
        expected: float = 0.0,
        accelerator: Accelerator = "cpu",
    ) -> str:
        """Runs each command on the big cores, and returns all their output."""
        limit, cores = round(self.adb.timeout + expected), self.big_cores(threads)
        status, output = self._launch(doing, commands, cores, limit)
        while status and _PARKED.search(output) and len(cores) < len(self._top_clocks):
            self._fewest_cores = len(cores) + 1
            parked, cores = cores, self.big_cores(threads)
            note(f"The phone has parked its cores {list(parked)}, so from now on runs may use {list(cores)}.")
            status, output = self._launch(doing, commands, cores, limit)
        if status in (124, _KILLED):
            cause = f"it ran past {limit} s, or the phone ended it for lack of memory"
            raise self.adb.failure(doing, cause, "If it is just slow, raise --timeout.")
        if accelerator != "cpu" and status and (refused := _REFUSED.search(output)):
            cause = f"the {accelerator.upper()} does not take this file ({refused[0].strip()[:200]})"
            raise self.adb.failure(doing, cause, f"Build it with --for {PROFILE_FOR[accelerator.upper()]}.")
        if status:
            errors = [line for line in output.splitlines() if re.search(r"(?i)error|fail|No space", line)]
            said = f" ({errors[0].strip()[:200]})" if errors else ""
            raise self.adb.failure(
                doing, f"the benchmark {'crashed' if status > 128 else 'ended'} with status {status}{said}"
            )
        return output

    def close(self) -> None:
        if self._has_folder:
            with suppress(EdgeproofError):  # a later run removes what an unplugged phone keeps
                replace(self.adb, timeout=min(self.adb.timeout, 10)).attempt("Clearing up", self._clear_up)

    def _launch(
        self, doing: str, commands: Sequence[Sequence[str]], cores: Sequence[int], limit: int
    ) -> tuple[int, str]:
        """The phone keeps the time limit itself, and clears up if the connection drops."""
        launch = ["timeout", "-s", "KILL", str(limit), "sh", "-c", 'echo $$ >pid; exec "$@"', "sh"]
        launch += ["taskset", f"{sum(1 << core for core in cores):x}"] if cores else []
        script = [
            f"cd {self.folder} || exit",
            'export LD_LIBRARY_PATH="$PWD" ADSP_LIBRARY_PATH="$PWD"',
            f'launch() {{ {shlex.join(launch)} "$@" || exit; }}',
            *(f"launch {shlex.join(command)}" for command in commands),
        ]
        return self.adb.attempt(
            doing, "; ".join(script), limit * len(commands) + 2 - self.adb.timeout, on_hangup=self._clear_up
        )

    @property
    def _clear_up(self) -> str:
        return f"cd {self.folder} && {_STOP_PROGRAM}; rm -rf {self.folder}"

    def _make_folder(self) -> None:
        if not self._has_folder:
            self._has_folder = True
            abandoned = f"find {DEVICE_TMP} -maxdepth 1 -name '{SCRATCH_PREFIX}*' -mmin +1440"
            self.adb.shell("Making a folder", f"{abandoned} -exec rm -rf {{}} +; mkdir {self.folder}")

    @cached_property
    def _top_clocks(self) -> dict[int, int]:
        files = self._read([_TOP_CLOCKS])
        return {int(re.findall(r"cpu(\d+)", name)[0]): int(text) for name, text in files.items()}

    def _read(self, patterns: Sequence[str]) -> dict[str, str]:
        """The files that exist and may be read."""
        files: dict[str, str] = {}
        for line in self.adb.shell("Connecting", f"grep -Hs . {' '.join(patterns)}; true").splitlines():
            name, colon, text = line.partition(":")
            if colon and name.startswith("/"):
                files[name] = f"{files.get(name, '')}{text}\n"
        return files

    def _heat(self) -> tuple[int | None, float | None]:
        text = self.adb.shell("Reading the temperature", "dumpsys thermalservice; dumpsys battery; true")
        status = re.search(r"Thermal Status: (\d+)", text)
        tenths = re.search(r"^\s*temperature: (-?\d+)", text, re.MULTILINE)
        return int(status[1]) if status else None, int(tenths[1]) / 10 if tenths else None

    def _is_cool(self) -> bool:
        status, celsius = self._heat()
        return not status and (celsius or 0) < HOT_BATTERY_CELSIUS
