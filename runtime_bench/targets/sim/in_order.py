"""The pipeline of the Cortex-A53 and A55: two instructions a cycle, in order.

Their fast kernels are scheduled by hand, so that each multiply issues together with 64 bits of a load. LLVM's
models stall on that very pattern, and take three times as long over it as the cores do.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

# What one cycle can issue. A 128-bit instruction takes both halves of the vector unit.
_UNITS = Counter(slot=2, half=2, load=1, store=1, multiplier=1)
_LOADED_BYTES, _STORED_BYTES = 8, 16  # in a cycle
_LOAD_LATENCY = 3
_WARM_TURNS, _TIMED_TURNS = 2, 2  # of a block, as a loop

# By mnemonic, the first that matches: the cycles for which it holds the pipeline, and those until its result.
_VECTOR_TIMES = (
    (re.compile(r"f(div|sqrt)"), 10, 13),
    (re.compile(r"f|[su]cvtf|[su]q|[su]?(mul|ml[as]|dot)"), 1, 4),
    (re.compile(r""), 1, 3),
)
_INTEGER_TIMES = (
    (re.compile(r"[su]div"), 8, 8),
    (re.compile(r"[su]?m(ul|add|sub|neg)"), 1, 3),
    (re.compile(r""), 1, 1),
)
_HALF_RATE = re.compile(r"mul|ml[as]|sqr?dml?|[su]adalp")  # on 128 bits
_NO_RESULT = re.compile(r"st|prf|f?c?cm[pn]e?$|tst|b$|b\.|br|[ct]bn?z|ret")

_REGISTER = re.compile(r"\b([wxbhsdqv])(\d+)\b")
_ARRANGEMENT = re.compile(r"\.(\d*)([bhsd])\b")
_BYTES = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8, "x": 8, "q": 16}


@dataclass(frozen=True)
class _Instruction:
    reads: Sequence[str]
    writes: Sequence[str]
    units: Counter[str]
    cycles: int  # one that takes several issues alone
    latency: int


@dataclass(frozen=True)
class InOrder:
    loads_beside_arithmetic: bool  # whether 64 bits can enter a vector register while the unit multiplies

    def cycles(self, block: Sequence[str]) -> float:
        """Of one turn, once the block loops steadily."""
        instructions = list(map(self._decoded, block))
        ready: dict[str, int] = defaultdict(int)
        now, ends = 0, []
        for _ in range(_WARM_TURNS + _TIMED_TURNS):
            free = _UNITS  # the branch before ended its cycle
            for one in instructions:
                start = max([now + (not one.units <= free), *(ready[name] for name in one.reads)])
                free = (free if start == now else _UNITS) - one.units
                now = start + one.cycles - 1
                ready.update((name, max(ready[name], now + one.latency)) for name in one.writes)
            now += 1
            ends.append(now)
        return (ends[-1] - ends[_WARM_TURNS - 1]) / _TIMED_TURNS

    def _decoded(self, line: str) -> _Instruction:
        mnemonic, _, operands = line.partition("\t")
        if mnemonic.startswith(("ld", "st", "prf")):
            return self._transfer(mnemonic, operands)
        registers = _registers(operands)
        writes = [] if _NO_RESULT.match(mnemonic) else registers[:1]
        # Integer sums are forwarded from one multiply to the next, so only float ones wait.
        reads = registers if mnemonic in ("fmla", "fmls") else registers[len(writes) :]
        if mnemonic == "mov" and re.search(r"\], [wx]", operands):
            return _Instruction(reads, writes, self._with_vector_port(Counter(slot=1)), 1, 2)
        is_vector = any(name.startswith("v") for name in registers)
        times = _VECTOR_TIMES if is_vector else _INTEGER_TIMES
        cycles, latency = next(figures for pattern, *figures in times if pattern.match(mnemonic))
        if not is_vector:
            units = Counter(slot=1, multiplier=latency > 1)
        elif any(size == _BYTES["q"] for size in _sizes(operands)):
            units, cycles = Counter(slot=1, half=2), 2 if _HALF_RATE.match(mnemonic) else cycles
        else:
            units = Counter(slot=1, half=1)
        return _Instruction(reads, writes, units if cycles == 1 else _UNITS, cycles, latency - cycles + 1)

    def _transfer(self, mnemonic: str, operands: str) -> _Instruction:
        values, _, address = re.sub(r"\}\[\d+\]", "}", operands).partition("[")
        moved, bases = _registers(values), _registers(address)
        replicates = mnemonic[2].isdigit() and mnemonic.endswith("r")
        size = sum(_sizes(re.sub(r"\.\d+", ".", values) if replicates else values))
        if mnemonic.startswith("st"):
            # A store reads its value late, so it does not wait for it.
            cycles, units, moved = math.ceil(size / _STORED_BYTES), Counter(slot=1, store=1), []
        else:
            cycles, units = math.ceil(size / _LOADED_BYTES), Counter(slot=1, load=1)
        if any(name.startswith("v") for name in moved):
            units = self._with_vector_port(units)
        return _Instruction(bases, moved, units if cycles <= 1 else _UNITS, max(cycles, 1), _LOAD_LATENCY)

    def _with_vector_port(self, units: Counter[str]) -> Counter[str]:
        return units if self.loads_beside_arithmetic else units + Counter(half=1)


def _registers(operands: str) -> list[str]:
    """By their widest names."""
    return [("x" if kind in "wx" else "v") + number for kind, number in _REGISTER.findall(operands)]


def _sizes(operands: str) -> list[int]:
    """The bytes of each register that is named."""
    vectors = [int(lanes or 1) * _BYTES[lane] for lanes, lane in _ARRANGEMENT.findall(operands)]
    return vectors + [_BYTES[kind] for kind, _ in _REGISTER.findall(operands) if kind != "v"]
