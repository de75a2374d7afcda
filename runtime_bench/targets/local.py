"""This machine's CPU."""

import os
import platform
import subprocess
import sys
from contextlib import ExitStack

from edgeproof.runtime_bench import worker
from edgeproof.runtime_bench.machine import Machine
from edgeproof.runtime_bench.targets.channel import Channel
from edgeproof.runtime_bench.targets.hosted import HostedTarget
from edgeproof.support.parallel import core_count
from edgeproof.support.scratch import temporary_folder


class LocalTarget(HostedTarget):
    most_workers = core_count()

    def start(self) -> Channel:
        return _LocalChannel(self.name, self.options.timeout)

    def machine(self) -> Machine:
        machine = super().machine()
        if machine.system == "Linux":
            return machine
        facts = {"cpu": platform.processor(), "cores": os.cpu_count() or 1}
        if machine.system == "Darwin":
            facts["cpu"] = _sysctl("machdep.cpu.brand_string")
            if _sysctl("sysctl.proc_translated") == "1":  # Rosetta
                facts["emulation"] = "emulated"
        return machine.model_copy(update=facts)


class _LocalChannel(Channel):
    """The worker's temporary files go into a folder of ours, which a kill does not leave for ever."""

    def __init__(self, where: str, timeout: float) -> None:
        self._cleanup = ExitStack()
        environment = os.environ | {"TMPDIR": str(self._cleanup.enter_context(temporary_folder()))}
        command = [sys.executable, "-P", worker.__file__]  # -P keeps the worker's folder off the import path
        super().__init__(command, where, sys.executable, timeout, environment=environment)

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            super().__exit__()


def _sysctl(name: str) -> str:
    return subprocess.run(["sysctl", "-in", name], capture_output=True, text=True, check=False).stdout.strip()
