"""Arrays that were 8-bit once, like pixels over 255. On their own grid they lose nothing."""

from collections.abc import Sequence

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import Graph
from edgeproof.quantize.ranges import Ranges
from edgeproof.support.arrays import Array

_STEPS = 255  # that int8 has
_OFF_GRID = 0.01  # of a step, which float32 explains
_REPEATS = 8  # times that the average value must occur, or so few distinct ones may be chance


def grid_ranges(graph: Graph, samples: Sequence[Sample]) -> Ranges:
    """For each array input of whole multiples of one step: a range in which int8 hits them all."""
    joined = {x for op in graph.ops if op.kind == "CONCATENATION" for x in op.variables}  # they share a scale
    seen = {x: np.zeros(1, np.float32) for x in graph.inputs if x not in graph.images | joined}
    for sample in samples:
        for x, values in zip(graph.inputs, sample, strict=True):
            if x in seen:
                seen[x] = np.union1d(seen[x], values)
        if not (seen := {x: values for x, values in seen.items() if len(values) <= _STEPS + 1}):
            break
    repeated = {x: values for x, values in seen.items() if x.size * len(samples) >= _REPEATS * len(values)}
    return {x: found for x, values in repeated.items() if (found := _range_on_grid(values))}


def shifted_pixel_ranges(graph: Graph) -> Ranges:
    """Pixels less a whole number are on a grid too."""
    sums = (op for x in graph.images for op in graph.consumers[x] if op.kind == "ADD")
    shifts = {op.output: x.value.item() for op in sums for x in op.inputs if x.is_constant and x.size == 1}
    return {y: (shift, shift + _STEPS) for y, shift in shifts.items() if shift in range(-_STEPS, 1)}


def _range_on_grid(values: Array) -> tuple[float, float] | None:
    """`values` are sorted, and zero is one of them."""
    span = float(values[-1] - values[0])
    if not span or (count := round(span / float(np.diff(values).min()))) > _STEPS:
        return None
    places = values / (span / count)
    if np.abs(places - np.rint(places)).max() > _OFF_GRID:
        return None
    finer = max(1, _STEPS // (2 * count))  # a coarse grid is divided, but keeps half the range as room
    step, spare = span / count / finer, _STEPS - count * finer
    low = float(values[0]) - step * (spare // 2 if values[0] < 0 else 0)
    return low, low + _STEPS * step
