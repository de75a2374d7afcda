"""Which targets are usable now."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgeproof.runtime_bench.profiling.probes import smallest_model
from edgeproof.runtime_bench.targets import Case, TargetOptions, open_target
from edgeproof.runtime_bench.targets.android.adb import list_devices
from edgeproof.runtime_bench.targets.hosted import HostedTarget
from edgeproof.runtime_bench.targets.micro import MicroTarget
from edgeproof.runtime_bench.targets.sim.boards import BOARDS, Board
from edgeproof.runtime_bench.targets.sim.cores import CORES, Core
from edgeproof.runtime_bench.targets.sim.install import first_use, installed, obstacle, toolchain_folder
from edgeproof.runtime_bench.targets.ssh import NO_SSH
from edgeproof.runtime_bench.targets.vela import NPUS
from edgeproof.spec.artifact import FORMATS
from edgeproof.support.errors import EdgeproofError


@dataclass(frozen=True)
class Availability:
    target: str
    usable: bool
    machine: str = ""
    missing: tuple[str, ...] = ()  # a usable target may still lack one of the runtimes


def discover(hosts: Sequence[str], options: TargetOptions) -> Iterator[Availability]:
    """Only the boards in `hosts` are contacted: an ssh configuration also lists servers that are none."""
    yield _examine("cpu", options)
    yield _examine("gpu", options)
    yield from _simulated()
    for name in ("micro", *NPUS):
        yield _examine(name, options)
    for host in hosts:
        yield _examine(f"ssh:{host.removeprefix('ssh:')}", options)
    if not hosts:
        hint = "Name a board to check it: edgeproof devices HOST"
        yield Availability("ssh:HOST", usable=False, missing=(hint if shutil.which("ssh") else NO_SSH,))
    try:
        phones = list_devices(options.timeout)
    except EdgeproofError as error:
        yield Availability("adb", usable=False, missing=(str(error),))
        return
    for phone in phones:
        yield _examine(f"adb:{phone.serial}", options)


def _simulated() -> Iterator[Availability]:
    """Looking must not start the download."""
    if reason := obstacle():
        yield Availability("sim:CORE", usable=False, missing=(reason,))
        return
    try:
        missing = () if toolchain_folder().exists() and installed() else (first_use(),)
    except EdgeproofError as error:
        yield Availability("sim:CORE", usable=False, missing=(str(error),))
        return
    hardware: list[Board | Core] = [*BOARDS.values(), *CORES.values()]
    for one in hardware:
        yield Availability(f"sim:{one.name}", True, f"{one} at {one.ghz:g} GHz (simulated)", missing)


def _examine(name: str, options: TargetOptions) -> Availability:
    try:
        with open_target(name, options) as target:
            machine = target.machine()
            missing: tuple[str, ...] = ()
            if isinstance(target, HostedTarget) and not isinstance(target, MicroTarget):
                missing = tuple(_missing_runtimes(target))
    except EdgeproofError as error:
        return Availability(name, usable=False, missing=(str(error),))
    return Availability(name, len(missing) < len(FORMATS), str(machine), tuple(dict.fromkeys(missing)))


def _missing_runtimes(target: HostedTarget) -> Iterator[str]:
    for format_ in FORMATS:
        with smallest_model(format_) as model:
            try:
                if refusal := target.refusal(model):
                    yield refusal
                elif target.on_cpu:  # a GPU has run this very file to find its refusals
                    target.survey(Case(model))
            except EdgeproofError as error:
                yield str(error)
