"""Which tiling a file gets: the least arena that comes cheaply, or the least work within a limit."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from edgeproof.export.tiling.search import Tiling, tilings
from edgeproof.graph.arena import Arena, record_bytes
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.graph import Graph, Op
from edgeproof.spec.manifest import Ram
from edgeproof.spec.model import ModelSpec
from edgeproof.support.errors import CheckFailedError, EdgeproofError

_LEAST_SAVING = 0.2  # of the arena, for which strips are worth their copies
_MOST_GROWTH = 0.05  # of the MACs, and of the file
_FILE_BYTES_AN_OP = 200  # at most, with its output and its place in the plan
_MOST_PLACED = 8  # tilings, each of which takes up to a second
_KB = 1000
_SIDE_STEP = 8  # pixels


@dataclass(frozen=True)
class RamBudget:
    max_ram_kb: float | None = None
    tile: bool = True
    is_strict: bool = True  # or else a network that cannot fit gets its least arena

    def __post_init__(self) -> None:
        if self.max_ram_kb is not None and not 0 < self.max_ram_kb < math.inf:
            raise EdgeproofError(f"--max-ram-kb {self.max_ram_kb:g} is out of range. Give a number over 0.")

    def __bool__(self) -> bool:
        return self.max_ram_kb is not None or not self.tile

    @property
    def most_bytes(self) -> float:
        return math.inf if self.max_ram_kb is None else round(self.max_ram_kb * _KB, 3)

    def allows(self, size: int) -> bool:
        return size <= self.most_bytes


def fitted(graph: Graph, budget: RamBudget) -> tuple[Arena, Ram]:
    """The arena holds the graph to write. If it is over the limit, it is the least that was found."""
    untiled = Arena.of(graph)
    if not budget.tile:
        arena = untiled
    elif budget.max_ram_kb is None:
        arena = _if_worth_it(untiled, graph)
    else:
        arena = _within(untiled, graph, budget)
    return arena, Ram(
        arena_bytes=arena.size,
        untiled_arena_bytes=untiled.size,
        cmsis_nn_arena_bytes=arena.with_cmsis_nn,
        esp_nn_arena_bytes=arena.with_esp_nn,
        added_macs=_macs(arena.graph.ops) - _macs(graph.ops),
        added_ops=len(arena.graph.ops) - len(untiled.graph.ops),
    )


def _if_worth_it(untiled: Arena, graph: Graph) -> Arena:
    most_macs = (1 + _MOST_GROWTH) * _macs(graph.ops)
    most_ops = len(untiled.graph.ops) + _MOST_GROWTH * len(write_graph(graph)) / _FILE_BYTES_AN_OP
    cheap = (one for one in tilings(graph) if len(one.ops) <= most_ops and _macs(one.ops) <= most_macs)
    least = _least(untiled, cheap)
    return least if least.size <= (1 - _LEAST_SAVING) * untiled.size else untiled


def _within(untiled: Arena, graph: Graph, budget: RamBudget) -> Arena:
    if budget.allows(untiled.size):
        return untiled
    found = sorted(tilings(graph), key=lambda one: (_macs(one.ops), len(one.ops)))
    arenas = (Arena(replace(graph, ops=one.ops)) for one in found if budget.allows(one.least_arena))
    return next((arena for arena in arenas if budget.allows(arena.size)), None) or _least(untiled, found)


def _least(best: Arena, found: Iterable[Tiling]) -> Arena:
    for tiling in sorted(found, key=lambda one: one.least_arena)[:_MOST_PLACED]:
        if tiling.least_arena < best.size:
            best = min(best, Arena(replace(best.graph, ops=tiling.ops)), key=lambda arena: arena.size)
    return best


def _macs(ops: Iterable[Op]) -> int:
    return sum(op.macs for op in ops)


def too_large(
    graph: Graph,
    spec: ModelSpec,
    least: int,
    budget: RamBudget,
    smaller: Sequence[tuple[ModelSpec, Callable[[], Graph]]],
) -> CheckFailedError:
    """`smaller` has the same network on ever smaller pictures, if it can take them."""
    assert budget.max_ram_kb
    needed, records = math.ceil(least / _KB), record_bytes(Arena.of(graph).graph.ops)
    fixes = [f"Give --max-ram-kb {needed}", *([] if budget.tile else ["leave --no-tile out"])]
    cause = ""
    if not budget.allows(records):
        cause = (
            f" TFLite Micro's bookkeeping for its layers alone takes {math.ceil(records / _KB):,} kB, at any "
            "input size."
        )
    elif smaller:
        first = bisect_left(smaller, True, key=lambda one: budget.allows(fitted(one[1](), budget)[0].size))
        if first < len(smaller) and (image := smaller[first][0].image):
            height, width, _ = image.preprocess.shape
            size = height if height == width else f"{height}x{width}"
            fixes.append(f"use an input of {height}x{width}, which fits (--size {size}, or export it so)")
        else:
            cause = " No input size fits."
    elif spec.image:
        # Strips of as many rows, on a picture of these sides, take at most that share of the rest.
        share = (budget.most_bytes - records) / (least - records)
        height, width = (
            int(share * side) // _SIDE_STEP * _SIDE_STEP for side in spec.image.preprocess.shape[:2]
        )
        if height and width:
            fixes.append(f"export the model for an input of about {height}x{width}")
    return CheckFailedError(
        f"The smallest arena {'with' if budget.tile else 'without'} tiling is {needed:,} kB, "
        f"over --max-ram-kb {budget.max_ram_kb:g}.{cause} Nothing was written. "
        f"{', or '.join(fixes)}, or narrow the network with `edgeproof shrink`."
    )
