"""What counter.c writes: how often each block of code ran, and what it missed in the caches."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from edgeproof.runtime_bench.targets.sim.hollow import restored
from edgeproof.support.arrays import Array

INSTRUCTION_BYTES = 4
RUNS, JUMPS, READS, WRITES = COLUMNS = range(4)  # of a tally, as counter.c explains them

Tallies: TypeAlias = dict[bytes, Array]  # by the block's machine code

_CLASS_BITS, _BRANCH_OR_SYSTEM = 0x1C, 0x14  # in an instruction's top byte
_SYSTEM = 0xD5  # hints and barriers, after which the code goes straight on


def spans_in(text: str) -> list[Tallies]:
    """The guest read its clock between each two."""
    return [_summed(_whole_blocks(lines.splitlines())) for lines in text.split("span\n")[:-1]]


def together(spans: Iterable[Tallies]) -> Tallies:
    return _summed(block for span in spans for block in span.items())


def table_of(tallies: Tallies) -> Array:
    """A row for each block."""
    return np.reshape(list(tallies.values()), (-1, len(COLUMNS)))


def instructions_in(tallies: Tallies) -> int:
    return int(sum(tally[RUNS] * len(code) for code, tally in tallies.items())) // INSTRUCTION_BYTES


def _whole_blocks(lines: Iterable[str]) -> Iterator[tuple[bytes, Array]]:
    """qemu also cuts a block at the end of a page. Timed in two, a loop's halves would not overlap."""
    codes: dict[int, bytes] = {}
    tallies: dict[int, Array] = {}
    for line in lines:
        place, *figures, code = line.split()
        address = int(place)
        codes[address] = restored(bytes.fromhex(code))
        tallies[address] = tallies.get(address, 0) + np.array(figures, float)
    for address in sorted(codes):
        whole, tally = codes[address], tallies[address]
        runs = tally[RUNS]
        while runs and not _ends_in_branch(whole) and (rest := address + len(whole)) in codes:
            # The rest may also be a block of its own, to which others branch.
            share = tallies[rest] * runs / max(tallies[rest][RUNS], runs)
            whole, tally, tallies[rest] = whole + codes[rest], tally + share, tallies[rest] - share
            tally[RUNS] = runs
        if runs:
            yield whole, tally


def _ends_in_branch(code: bytes) -> bool:
    return code[-1] & _CLASS_BITS == _BRANCH_OR_SYSTEM and code[-1] != _SYSTEM


def _summed(blocks: Iterable[tuple[bytes, Array]]) -> Tallies:
    total: Tallies = {}
    for code, tally in blocks:
        total[code] = total.get(code, 0) + tally
    return total
