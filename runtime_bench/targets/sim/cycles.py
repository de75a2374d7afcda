"""Cycles from a model of a core's pipeline. Each block is timed as a loop that never misses a cache."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from edgeproof.runtime_bench.targets.sim.blocks import INSTRUCTION_BYTES, RUNS, Tallies
from edgeproof.runtime_bench.targets.sim.cores import Core
from edgeproof.runtime_bench.targets.sim.in_order import InOrder
from edgeproof.runtime_bench.targets.sim.toolchain import Toolchain
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError

_ITERATIONS = 100  # over which filling the pipeline adds under 1% to a kernel's loop

# llvm-mca charges 100 cycles for a call, though what is called has blocks of its own. And not every model
# has the atomic instructions, which only locks and reference counts use.
_CALL_OR_ATOMIC = re.compile(r"(bl|blr\w*|svc|(cas|swp|ld(add|clr|eor|set))\w*)\s")
# These are `ldr` and `str` by another name, and the in-order models charge them more than those.
_ONE_REGISTER = re.compile(r"(ld|st)1\s+\{ v(\d+)\.(\w+) \}, (\[\w+\](?:, #\d+)?)$")
_128_BITS = ("16b", "8h", "4s", "2d")


class Pipeline:
    """Remembers each block's cycles, since most files run the same kernels."""

    def __init__(self, tools: Toolchain, core: Core) -> None:
        self._tools, self._core = tools, core
        self._cycles: dict[bytes, float] = {}

    def cycles(self, tallies: Tallies) -> Array:
        """Of all the runs of each block."""
        if new := [code for code in tallies if code not in self._cycles]:
            self._cycles.update(zip(new, self._time(self._disassemble(new)), strict=True))
        return np.array([tally[RUNS] * self._cycles[code] for code, tally in tallies.items()])

    def _disassemble(self, blocks: Sequence[bytes]) -> list[list[str]]:
        listing = self._tools.run(
            [self._tools.llvm("llvm-mc"), "--disassemble", "-triple=aarch64", "-mattr=+all"],
            "\n".join(" ".join(map(hex, code)) for code in blocks),
        )
        lines = (line.partition("//")[0].strip() for line in listing.splitlines())
        instructions = [_as_timed(line) for line in lines if line and not line.startswith(".")]
        lengths = [len(code) // INSTRUCTION_BYTES for code in blocks]
        if len(instructions) != sum(lengths):
            raise EdgeproofError(
                "The runtime ran an instruction that LLVM does not know. Time it on a device."
            )
        remaining = iter(instructions)
        return [list(islice(remaining, length)) for length in lengths]

    def _time(self, blocks: Iterable[Sequence[str]]) -> list[float]:
        if isinstance(self._core.pipeline, InOrder):
            return list(map(self._core.pipeline.cycles, blocks))
        command: list[str | Path] = [
            *(
                self._tools.llvm("llvm-mca"),
                "-mtriple=aarch64",
                f"-mcpu={self._core.pipeline}",
                "-mattr=+all",
            ),
            *(f"-iterations={_ITERATIONS}", "-all-views=false", "-summary-view"),
            "-skip-unsupported-instructions=lack-sched",
        ]
        regions = ("\n".join(["# LLVM-MCA-BEGIN", *block, "# LLVM-MCA-END\n"]) for block in blocks)
        report = self._tools.run(command, "".join(regions))
        return [int(total) / _ITERATIONS for total in re.findall(r"Total Cycles: +(\d+)", report)]


def _as_timed(instruction: str) -> str:
    if _CALL_OR_ATOMIC.match(instruction):
        return "nop"
    if match := _ONE_REGISTER.match(instruction):
        verb, register, lanes, address = match.groups()
        return f"{verb}r {'q' if lanes in _128_BITS else 'd'}{register}, {address}"
    return instruction
