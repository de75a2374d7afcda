"""The cores that can be simulated."""

from dataclasses import dataclass

from edgeproof.runtime_bench.targets.sim.in_order import InOrder


@dataclass(frozen=True)
class Core:
    name: str  # as qemu knows it
    pipeline: (
        InOrder | str
    )  # or LLVM's model of it, or of a relative that comes nearer to the published times
    ghz: float  # a usual clock
    float_peak: int  # MACs a cycle: vector pipes times the lanes of the widest multiply-accumulate
    int8_peak: int
    features: tuple[str, ...]  # by which the runtimes choose their kernels
    slowdown: float = 1.0  # of the real core against `pipeline`, where no board accounts for its memory

    def __str__(self) -> str:
        return self.name.title()


_V8 = ("asimd",)
_V8_2 = (*_V8, "asimdhp", "asimddp")
_V9 = (*_V8_2, "i8mm", "sve")

# LLVM's own model of the A76 gives float MobileNetV2 1.5 times its published time.
CORES = {
    core.name: core
    for core in (
        Core("cortex-a53", InOrder(loads_beside_arithmetic=False), 1.4, 4, 8, _V8),
        Core("cortex-a55", InOrder(loads_beside_arithmetic=True), 1.8, 4, 16, _V8_2),
        Core("cortex-a72", "cortex-a72", 1.5, 4, 8, _V8, slowdown=1.6),
        Core("cortex-a76", "neoverse-n1", 2.4, 8, 32, _V8_2),
        Core("cortex-a710", "cortex-a710", 2.5, 8, 64, _V9),
    )
}
