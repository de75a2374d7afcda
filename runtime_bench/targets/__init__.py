"""The places where a model can run."""

from edgeproof.core.errors import EdgeproofError
from edgeproof.runtime_bench.targets.base import DEFAULT_TIMEOUT, Case, Pace, Target
from edgeproof.runtime_bench.targets.local import LocalTarget

__all__ = ["Case", "Pace", "Target", "open_target"]


def open_target(name: str = "cpu", timeout: float = DEFAULT_TIMEOUT) -> Target:
    """The target that `--target NAME` means. Nothing is started or contacted until it is used."""
    if name == "cpu":
        return LocalTarget(name, timeout)
    raise EdgeproofError(f"--target {name} is unknown. Use cpu, gpu, ssh:HOST or adb[:SERIAL].")
