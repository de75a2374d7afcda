"""Android phones, through `adb`. No Python runs there, so each runtime's own program does the timing."""

from edgeproof.runtime_bench.targets.android.target import AndroidTarget

__all__ = ["AndroidTarget"]
