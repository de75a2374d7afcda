"""The boards that can be simulated: a core, its caches, and what it costs to miss them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgeproof.runtime_bench.latency import EstimateError
from edgeproof.runtime_bench.targets.sim.blocks import JUMPS, READS, WRITES
from edgeproof.runtime_bench.targets.sim.cores import CORES, Core
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError

LINE_BYTES = 64
_KIB = 1024
_REFILLS = 50  # of the last cache in one inference, beyond which it does not matter what that began with


class Costs(NamedTuple):
    """A board's fitted constants."""

    pace: float  # the core's cycles for each one of its pipeline's model
    jump_cycles: float  # for which the core stalls on a miss that no prefetch saw coming
    read_ns: float  # that a line takes from memory
    write_ns: float

    def cycles(self, pipeline: Array, tallies: Array, ghz: float) -> Array:
        """Of each block, from its pipeline's cycles and its row of `tallies`.

        Prefetches and write buffers keep memory busy while the core computes, though never perfectly. So a
        block takes more than the longer of the two, and less than their sum.
        """
        in_core = self.pace * pipeline + self.jump_cycles * tallies[:, JUMPS]
        in_memory = ghz * (self.read_ns * tallies[:, READS] + self.write_ns * tallies[:, WRITES])
        return np.hypot(in_core, in_memory)


@dataclass(frozen=True)
class Board:
    name: str
    title: str
    core: Core
    ghz: float
    caches_kib: tuple[int, ...]  # of data, from the first level on, as one core has them when it runs alone
    peak_gb_s: float  # of the memory's bus
    costs: Costs
    error: EstimateError

    def __str__(self) -> str:
        return f"{self.title}, {self.core}"

    @property
    def cache_lines(self) -> tuple[int, int]:
        """Of the first cache and of the rest, since a third level holds only what the second has dropped."""
        first, *others = (size * _KIB // LINE_BYTES for size in self.caches_kib)
        return first, sum(others)

    def feels_cold_start(self, tallies: Array) -> bool:
        """Whether an inference that began with empty caches must be counted again."""
        return memory_bytes(tallies) < _REFILLS * self.cache_lines[-1] * LINE_BYTES


def memory_bytes(tallies: Array) -> int:
    return round(float(tallies[:, [READS, WRITES]].sum()) * LINE_BYTES)


# The costs and errors are those that `python -m benchmarks.boards` prints.
# fmt: off
BOARDS = {
    board.name: board
    for board in (
        Board("raspberry-pi-3", "Raspberry Pi 3 B+", CORES["cortex-a53"], 1.4, (32, 512), 4.0,
              Costs(1.07, 117, 24.6, 40.4), EstimateError(mean=0.042, worst=0.12)),
        Board("raspberry-pi-4", "Raspberry Pi 4", CORES["cortex-a72"], 1.8, (32, 1024), 12.8,
              Costs(1.15, 145, 9.09, 31.6), EstimateError(mean=0.057, worst=0.20)),
        Board("raspberry-pi-5", "Raspberry Pi 5", CORES["cortex-a76"], 2.4, (64, 512, 2048), 17.1,
              Costs(1.0, 4, 3.75, 11.6), EstimateError(mean=0.062, worst=0.20)),
        Board("rk3566", "RK3566", CORES["cortex-a55"], 1.8, (32, 512), 8.4,
              Costs(1.0, 156, 20.3, 41.3), EstimateError(mean=0.048, worst=0.17)),
        Board("rk3588", "RK3588", CORES["cortex-a76"], 2.4, (64, 512, 3072), 33.8,
              Costs(1.0, 4, 1.90, 22.6), EstimateError(mean=0.059, worst=0.18)),
    )
}
# fmt: on

_SPELLINGS = (  # of a name in lower case, with only its letters and digits
    (re.compile(r"(?:raspberry|ras|r)?pi(\d)(?:model)?b?(?:plus)?"), r"raspberry-pi-\1"),
    (re.compile(r"(?:rockchip)?(rk\d+)s?"), r"\1"),
    (re.compile(r"(?:cortex)?(a\d+)"), r"cortex-\1"),
)


def find_hardware(name: str) -> Board | Core | None:
    """By any usual spelling, such as pi4 or RK3588S."""
    plain = re.sub(r"[^a-z0-9]", "", name.lower())
    usual = next((match.expand(form) for rule, form in _SPELLINGS if (match := rule.fullmatch(plain))), "")
    return BOARDS.get(usual) or CORES.get(usual)


def hardware_named(name: str) -> Board | Core:
    if hardware := find_hardware(name):
        return hardware
    boards, cores = (", ".join(f"sim:{name}" for name in names) for names in (BOARDS, CORES))
    raise EdgeproofError(
        f"--target sim:{name} names no core or board that can be simulated. "
        f"Use one of {boards}, or for a core without its memory {cores}."
    )
