"""Divide a run of ONNX Runtime among its nodes, by where its profiler read the clock."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from edgeproof.runtime_bench.profiling.op_profile import KERNEL_EVENT
from edgeproof.runtime_bench.targets.sim.blocks import RUNS, Tallies, together

Event: TypeAlias = Mapping[str, Any]

# The pinned version reads the clock at both ends of each node, and so often before the first.
_READINGS_BEFORE = 3


def tallies_by_node(
    events: Sequence[Event], traced: Sequence[Tallies], untraced: Tallies
) -> Iterator[tuple[Event, Tallies]]:
    """Each node of the last run in `events`, which is the `traced` one, with the blocks that it ran.

    A block counts as often in all as it ran without the profiler, which leaves the profiler's own work out.
    """
    began = max(event["ts"] for event in events if event["name"] == "model_run")
    nodes = [event for event in events if event["name"].endswith(KERNEL_EVENT) and event["ts"] >= began]
    starts, ends = [node["ts"] for node in nodes], [node["ts"] + node["dur"] for node in nodes]
    readings = sorted(starts + ends)
    span_after = {moment: index for index, moment in enumerate(readings, _READINGS_BEFORE + 1)}
    with_profiler = together(traced)
    share = {
        code: untraced[code][RUNS] / tally[RUNS] for code, tally in with_profiler.items() if code in untraced
    }
    for node, start, end in zip(nodes, starts, ends, strict=True):
        own = together(traced[span_after[start] : span_after[end]])
        yield node, {code: tally * share[code] for code, tally in own.items() if code in share}
