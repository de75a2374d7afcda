"""The places where a model can run."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from edgeproof.runtime_bench.targets.android import AndroidTarget
from edgeproof.runtime_bench.targets.base import DEFAULT_OPTIONS, Case, Pace, Target, TargetOptions
from edgeproof.runtime_bench.targets.ethos import EthosTarget
from edgeproof.runtime_bench.targets.gpu import GpuTarget
from edgeproof.runtime_bench.targets.local import LocalTarget
from edgeproof.runtime_bench.targets.micro import MicroTarget
from edgeproof.runtime_bench.targets.sim.boards import find_hardware
from edgeproof.runtime_bench.targets.sim.target import SimTarget
from edgeproof.runtime_bench.targets.ssh import SshTarget
from edgeproof.support.errors import EdgeproofError

__all__ = ["Case", "Pace", "Target", "TargetOptions", "check_options", "open_target", "open_targets"]


def open_target(name: str = "cpu", options: TargetOptions = DEFAULT_OPTIONS) -> Target:
    """The target that `--target NAME` means. Nothing is started or contacted until it is used."""
    kind, _, detail = name.partition(":")
    if name == "cpu":
        return LocalTarget(name, options)
    if kind == "gpu":
        return GpuTarget(detail, options)
    if kind == "sim":
        return SimTarget(detail, options)
    if kind == "ssh":
        return SshTarget(detail, options)
    if kind == "adb":
        return AndroidTarget(detail, options)
    if name == "micro":
        return MicroTarget(options)
    if name.startswith("ethos"):
        return EthosTarget(name, options)
    if hardware := find_hardware(name):
        raise EdgeproofError(
            f"--target {name} is unknown. Use sim:{hardware.name} to simulate it, or ssh:HOST to time it."
        )
    raise EdgeproofError(
        f"--target {name} is unknown. Use cpu, gpu, sim:BOARD, sim:CORE, ssh:HOST, adb[:SERIAL], micro, "
        "ethos-u55 or ethos-u85."
    )


@contextmanager
def open_targets(names: Iterable[str], options: TargetOptions = DEFAULT_OPTIONS) -> Iterator[list[Target]]:
    """Each once, however often and in whatever spelling it is named."""
    with ExitStack() as stack:
        opened = (stack.enter_context(open_target(name, options)) for name in names)
        targets = {target.name: target for target in opened}
        check_options(options, targets)
        yield list(targets.values())


def check_options(options: TargetOptions, names: Iterable[str]) -> None:
    """An option that none of the targets takes would be ignored without a sign."""
    kinds = {name.partition(":")[0] for name in names}
    if options.ghz is not None and "sim" not in kinds:
        raise EdgeproofError(
            "--ghz is the clock of a simulated core. Add --target sim:CORE or sim:BOARD, or leave it out."
        )
    if options.accelerator != "cpu" and "adb" not in kinds:
        raise EdgeproofError(
            "--accelerator is for phones. Add --target adb, or use --target gpu for this machine's."
        )
