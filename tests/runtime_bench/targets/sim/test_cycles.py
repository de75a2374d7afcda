from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, strategies

from edgeproof.runtime_bench.targets.sim.blocks import READS, RUNS, instructions_in, spans_in, together
from edgeproof.runtime_bench.targets.sim.cores import CORES
from edgeproof.runtime_bench.targets.sim.cycles import Pipeline
from edgeproof.runtime_bench.targets.sim.hollow import hollowed, restored
from edgeproof.support.errors import EdgeproofError
from tests.runtime_bench import peers

FMLA = 0x4F9F13C0  # fmla v0.4s, v30.4s, v31.s[0]
HALF_FMLA = 0x4F0F13C0  # fmla v0.8h, v30.8h, v15.h[0]
SDOT = 0x4F9FE3C0  # sdot v0.4s, v30.16b, v31.4b[0]
SMLAL = 0x0F4F23C0  # smlal v0.4s, v30.4h, v15.h[0]
ADD, CALL, NOP = 0x91000400, 0x94000001, 0xD503201F
OPERAND_BITS = 0x403F0BFF  # with Q


def code(*words):
    return np.array(words, "<u4").tobytes()


@given(strategies.lists(strategies.integers(0, 2**32 - 1), min_size=8, max_size=40))
def test_a_kernel_is_hollowed_wholly_and_restored_exactly(operands):
    forms = [(FMLA, HALF_FMLA, SDOT, SMLAL)[index % 4] & ~OPERAND_BITS for index in range(len(operands))]
    kernel = [form | bits & OPERAND_BITS for form, bits in zip(forms, operands, strict=True)]
    library = code(ADD, *kernel, NOP)
    changed = np.frombuffer(hollowed(library), "<u4") != np.frombuffer(library, "<u4")
    assert changed.tolist() == [False, *[True] * len(kernel), False]
    assert restored(hollowed(library)) == library


def test_a_lone_multiply_and_an_odd_tail_are_left_alone():
    library = code(*[ADD] * 40, FMLA, *[ADD] * 40) + b"end"
    assert hollowed(library) == library


def span(*blocks):
    """Each block is its address, its runs, its lines read and its code."""
    return "".join(f"{at} {runs} 0 {reads} 0 {words.hex()}\n" for at, runs, reads, words in blocks) + "span\n"


def runs_in(tallies):
    return {block: tally[RUNS] for block, tally in tallies.items()}


def test_spans_hold_the_real_code_and_add_up():
    kernel, other = code(*[FMLA] * 8, CALL), code(ADD, CALL)
    spans = spans_in(span((0, 3, 0, hollowed(kernel)), (36, 1, 0, other)) + span() + span((36, 2, 0, other)))
    assert list(map(runs_in, spans)) == [{kernel: 3, other: 1}, {}, {other: 2}]
    assert instructions_in(together(spans)) == 3 * 9 + 3 * 2


@given(strategies.sets(strategies.integers(1, 8)), strategies.integers(0, 5))
def test_a_block_is_whole_wherever_qemu_cut_it(cuts, entered_at_the_end):
    words = [FMLA, NOP, ADD] * 3 + [CALL]
    pieces = [(4096 + 4 * a, 10, 2, code(*words[a:b])) for a, b in pairwise([0, *sorted(cuts), 9])]
    last = (4096 + 36, 10 + entered_at_the_end, 0, code(CALL))
    (tallies,) = spans_in(span(last, *pieces))
    alone = {code(CALL): entered_at_the_end} if entered_at_the_end else {}
    assert runs_in(tallies) == pytest.approx({code(*words): 10} | alone)
    assert tallies[code(*words)][READS] == 2 * len(pieces)


def in_order(core, *lines):
    return CORES[core].pipeline.cycles([line.replace(" ", "\t", 1) for line in lines])


DOTS = [f"sdot v{16 + n}.4s, v8.16b, v0.4b[0]" for n in range(12)]
HALF_LOADS = ["ldr d10, [x5], #8", "mov v9.d[1], x14", "ldr x15, [x5], #8"] * 4


@pytest.mark.parametrize(
    ("lines", "on_a55", "on_a53"),
    [
        (DOTS, 12, 12),
        ([line for pair in zip(DOTS, HALF_LOADS, strict=True) for line in pair], 12, 20),  # as XNNPACK has it
        (["ld1 { v4.4s, v5.4s, v6.4s, v7.4s }, [x0], #64", *DOTS], 20, 20),  # 64 bits a cycle, and alone
        (["ld1r { v4.4s }, [x0]", *DOTS], 12, 13),
        (["fmla v0.4s, v1.4s, v2.4s"] * 4, 16, 16),  # each waits for the last
        ([f"fadd v{n}.2s, v8.2s, v9.2s" for n in range(8)], 4, 4),
        (["add x0, x0, #1", "add x1, x1, #1"] * 2, 2, 2),
        (["ldr x0, [x0]"], 3, 3),
        (["stp q0, q1, [x0]", "prfm pldl1keep, [x5, #64]"], 3, 3),
    ],
)
def test_the_little_cores_issue_in_pairs_and_in_order(lines, on_a55, on_a53):
    assert (in_order("cortex-a55", *lines), in_order("cortex-a53", *lines)) == (on_a55, on_a53)


@pytest.mark.peer
def test_blocks_are_timed_by_their_dependencies_and_weighted_by_their_runs():
    peers.require()
    pipeline = Pipeline(peers.SIMULATOR, CORES["cortex-a76"])

    def cycles(block):
        return pipeline.cycles({block: np.array([1000, 0, 0, 0])}).sum()

    independent, chained = code(*range(FMLA, FMLA + 16)), code(*[FMLA] * 16)
    assert cycles(independent) == pytest.approx(8000, rel=0.02)  # two vector pipes
    assert cycles(chained) == pytest.approx(64000, rel=0.02)  # each waits four cycles for the last
    assert cycles(code(CALL)) < 1000
    with pytest.raises(EdgeproofError, match="LLVM does not know"):
        cycles(code(0xFFFFFFFF))
