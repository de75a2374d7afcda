"""Give each channel of an array or an output a range of its own, through a scale and an offset in float.

An age and a probability that leave one layer would otherwise share 256 levels, most of them spent on the way
from zero to the age's mean.

The scales come from the layer's weights, and not from how far each channel went on the samples. So a channel
that was quiet there can go as far as its loudest sibling, for the size of its weights.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Graph, Op, Tensor, constant
from edgeproof.graph.layers import filters_of, reads_whole_pixels, scale_inputs, scale_outputs, shift_inputs
from edgeproof.quantize.costs import is_negligible_step
from edgeproof.quantize.ends import last_tensors
from edgeproof.quantize.logits import logit_tensors
from edgeproof.quantize.ranges import Ranges
from edgeproof.quantize.sensitivity import sum_by_input_channel
from edgeproof.quantize.statistics import measure_extremes
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array

# How many times finer the levels must get to pay for one more op: if that goes unnoticed, and if it does not.
_SOME_GAIN, _GREAT_GAIN = 1.2, 4.0
_ROOM = 2.0  # times further from its offset than the loudest channel went, that each can go


@dataclass(frozen=True)
class _Levels:
    """x = standard * scale + offset"""

    scale: Array
    offset: Array

    @property
    def op_count(self) -> int:
        return int((self.scale != 1).any()) + int(self.offset.any())

    def standard_range(self, extremes: Array) -> tuple[float, float]:
        standard = (extremes - self.offset) / self.scale
        room = _ROOM if self.op_count else 1
        return room * min(float(standard.min()), 0), room * max(float(standard.max()), 0)

    def step(self, extremes: Array) -> float:
        """What rounding `standard` does to x: the mean of its steps, each over its channel's span."""
        low, high = self.standard_range(extremes)
        steps, spans = self.scale * (high - low), np.ptp(extremes, axis=0)
        return float(np.sqrt(np.mean(np.square(steps[spans > 0] / spans[spans > 0]))))


def standardize_ends(
    graph: Graph,
    spec: ModelSpec,
    arrays: Collection[Tensor],
    floats: Collection[Tensor],
    samples: Sequence[Sample],
) -> tuple[Graph, set[Tensor], Ranges]:
    """Exact. `floats` are the tensors whose makers stay in float; they come back with the new ones, and with
    the ranges of the standardized tensors. Logits are left alone: they all have one unit."""
    exact = _still_exact(graph, arrays, floats)
    quantities = set(last_tensors(graph)) - logit_tensors(graph, spec)
    layers = [op for op in graph.ops if op.has_weights and op.variables and op.output not in floats]
    firsts = [op for op in layers if op.input in exact and reads_whole_pixels(op)]
    lasts = [op for op in layers if op.output in quantities and op.activation in ("NONE", "RELU")]
    extremes = measure_extremes(graph, [*(op.input for op in firsts), *(op.output for op in lasts)], samples)

    def levels_of(x: Tensor, scale: Array, can_shift: bool) -> _Levels | None:
        least_gain = _SOME_GAIN if is_negligible_step(graph, x) else _GREAT_GAIN
        return _levels(extremes[x], scale, can_shift, least_gain)

    edit, floats, ranges = Editor(graph), set(floats), {}
    for op in firsts:
        if levels := levels_of(op.input, 1 / _column_norms(op), can_shift=not op.reads_zeros):
            edit.scope = op.output.name
            standard = _affine(edit, op.input, 1 / levels.scale, -levels.offset / levels.scale, floats)
            layer = scale_inputs(shift_inputs(op, levels.offset), levels.scale)
            edit.substitute(op.output, edit.clone(layer, standard))
            ranges[standard] = levels.standard_range(extremes[op.input])
    for y in (op.output for op in lasts):
        op = edit.producers[y]
        if levels := levels_of(y, _filter_norms(op), can_shift=op.activation == "NONE"):
            edit.scope = y.name
            standard = edit.clone(scale_outputs(op, 1 / levels.scale, -levels.offset / levels.scale))
            edit.substitute(y, _affine(edit, standard, levels.scale, levels.offset, floats))
            floats.add(y)
            ranges[standard] = levels.standard_range(extremes[y])
    return edit.finish(), floats, ranges


def _still_exact(graph: Graph, arrays: Collection[Tensor], floats: Collection[Tensor]) -> set[Tensor]:
    """`arrays`, and what reshapes and float ops without weights make of them."""
    exact = set(arrays)
    for op in graph.ops:
        if (
            not op.has_weights
            and exact.issuperset(op.variables)
            and (op.output in floats or op.kind == "RESHAPE")
        ):
            exact.add(op.output)
    return exact


def _levels(extremes: Array, scale: Array, can_shift: bool, least_gain: float) -> _Levels | None:
    """An offset and this scale, each only if it gains that much. None if neither does."""
    if not (np.isfinite(extremes).all() and np.ptp(extremes, axis=0).any()):
        return None
    ones, zeros = np.ones_like(scale), np.zeros_like(scale)
    offsets = [zeros, extremes.mean(0)] if can_shift else [zeros]
    options = [_Levels(one, offset) for offset in offsets for one in (ones, scale)]
    best = min(options, key=lambda levels: levels.step(extremes) * least_gain**levels.op_count)
    return best if best.op_count else None


def _filter_norms(op: Op) -> Array:
    """How far each output channel moves for a like move of the inputs."""
    return _norms(np.square(filters_of(op), dtype=np.float64).sum((1, 2)))


def _column_norms(op: Op) -> Array:
    """How far the outputs move for a like move of each input channel."""
    return _norms(sum_by_input_channel(op, np.square(filters_of(op), dtype=np.float64).sum(1)))


def _norms(squares: Array) -> Array:
    """A channel without weights may have any scale but zero."""
    return np.sqrt(np.where(squares > 0, squares, squares.max() or 1))


def _affine(edit: Editor, x: Tensor, scale: Array, offset: Array, floats: set[Tensor]) -> Tensor:
    if (scale != 1).any():
        floats.add(x := edit.binary("MUL", x, constant(scale)))
    if offset.any():
        floats.add(x := edit.binary("ADD", x, constant(offset)))
    return x
