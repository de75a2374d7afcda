"""Keep a float network's values within float16's range, without changing what it computes.

Half arithmetic overflows at 65,504, and may flush all that is under 0.00006 to zero. So a tensor that comes
near either is held as its true values times a power of two. A layer's weights add or undo that factor for
nothing. Where none can, as in front of a square or a sigmoid, it takes one more product.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.builder import Builder
from edgeproof.graph.channel_groups import group_channels
from edgeproof.graph.editor import Editor, apply_rule
from edgeproof.graph.graph import (
    COPIES,
    FLOAT32,
    NO_PADS,
    POOLS,
    RESIZES,
    Graph,
    Op,
    Tensor,
    Window,
    constant,
)
from edgeproof.graph.half_floats import SMALLEST
from edgeproof.graph.layers import filters_of
from edgeproof.quantize.equalize import rescale
from edgeproof.quantize.statistics import TINY, ChannelRanges, measure_channel_ranges
from edgeproof.support.arrays import Array

_MOST_STRETCH = 16  # of one channel, since one that was quiet on these samples may be loud on others
_LONGEST_POOL = 64  # terms. Each is rounded to the running sum's last bit, and after 2,048 to nothing.
# Of a filter's squared weights, to a flush. The usual error is then 0.3%, like that of a rounded sum, and the
# worst 10%. To spare the worst more would take a product in front of many of MobileNet's layers.
_USUAL_LOSS, _WORST_LOSS = 1e-5, 1e-2
_SPARE_LIFT = 3  # more powers of two, which cost nothing once weights are lifted at all
_LOUD_INPUT = 100  # a peak, as of pixels, from which a layer's weights are small enough to pay for a product
_DEAD_FILTER = 1e-4  # of the layer's largest weight, under which training has switched a filter off

_LARGEST_SHIFT = 14  # of one product, whose constant must be a float16 too


class _Band(NamedTuple):
    """The peaks that a tensor may have, and where one outside them is put, as powers of two."""

    low: int
    high: int
    aim: int


_PLAIN = _Band(-4, 12, aim=4)  # a thousandth of the peak is not flushed, and samples may be 16 times as loud
_SQUARES = _Band(4, 10, aim=10)  # they span twice as many powers of two, and a dark pixel's must not flush

# f(x * s, y * s) = f(x, y) * s
_LINEAR = frozenset(
    COPIES
    | POOLS
    | RESIZES
    | {"ABS", "ADD", "LEAKY_RELU", "MAXIMUM", "MINIMUM", "NEG", "PRELU", "RELU", "SUB"}
    | {"MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"}
    | {"DEPTH_TO_SPACE", "MIRROR_PAD", "PACK", "SPACE_TO_DEPTH", "TILE"}
)
# f(x * s) = f(x) * s ** degree
_DEGREES = {"L2_NORMALIZATION": 0, "RSQRT": -0.5, "SQRT": 0.5, "SQUARE": 2, "SQUARED_DIFFERENCE": 2}
_UNBOUNDED = ("NONE", "RELU")  # the activations that let a factor through


def in_half_range(graph: Graph, samples: Sequence[Sample], by_channel: bool = True) -> Graph:
    """`by_channel` first brings each channel that weights can rescale to peak near 1."""
    graph = apply_rule(graph, _pool_in_stages)
    channel_ranges, _ = measure_channel_ranges(graph, samples)
    if by_channel:
        graph, channel_ranges = _with_level_channels(graph, channel_ranges)
    peaks = {tensor: float(seen.size.max()) for tensor, seen in channel_ranges.items()}
    return _Rescaler(peaks).rescaled(graph)


def keep_epsilon(edit: Editor, op: Op) -> Tensor | None:
    """x + 1e-6 ≈ max(x + 1e-6, 0.00006) for a variance or a length, which a flush would leave at zero."""
    is_affine = op.kind == "DEPTHWISE_CONV_2D" and op.has_weights and not op.is_layer and op.weights.min() > 0
    if not (is_affine or (op.kind in ("ADD", "MAXIMUM") and len(op.variables) == 1)):
        return None
    epsilon = op.bias if is_affine else op.inputs[op.inputs[0] is op.input].value
    readers = {reader.kind for reader in edit.consumers(op.output)}
    is_variance = readers in ({"SQRT"}, {"RSQRT"})
    is_length = edit.producer(op.input, "SQRT") and readers != {"MAXIMUM"}
    if (is_variance or is_length) and np.all((epsilon > 0) & (epsilon < SMALLEST)):
        return edit.binary("MAXIMUM", edit.clone(op), constant(SMALLEST))
    return None


def _pool_in_stages(edit: Editor, op: Op) -> Tensor | None:
    """The average of many values is the average of their parts' averages."""
    x, window = op.inputs[0], op.window
    if op.kind != "AVERAGE_POOL_2D" or window.pads != NO_PADS or math.prod(window.size) <= _LONGEST_POOL:
        return None
    if x.quantization:
        return None
    # Along an axis with one window, the stride means nothing.
    strides = np.where(np.equal(op.output.shape[1:3], 1), window.size, window.stride)
    rows, columns = np.gcd(strides, window.size).tolist()
    part = (1, _part_of(columns)) if columns > 1 else (_part_of(rows), 1)
    if part in ((1, 1), window.size):
        return None
    size, stride = (tuple((whole // np.array(part)).tolist()) for whole in (window.size, strides))
    return edit.clone(op, edit.pool(op.kind, x, Window(part, part)), window=Window(size, stride))


def _part_of(length: int) -> int:
    return max((part for part in range(2, _LONGEST_POOL + 1) if length % part == 0), default=length)


def _with_level_channels(graph: Graph, channel_ranges: ChannelRanges) -> tuple[Graph, ChannelRanges]:
    groups = group_channels(graph)
    peaks = np.zeros(groups.count)
    for tensor, seen in channel_ranges.items():
        np.maximum.at(peaks, groups.of[tensor], seen.size)
    factors = np.minimum(np.exp2(-np.round(np.log2(peaks + TINY))), _MOST_STRETCH)
    return rescale(graph, channel_ranges, groups, factors)


class _Rescaler(Builder):
    """Goes through the ops in order. Each tensor comes to hold its true values times 2 ** its exponent."""

    def __init__(self, peaks: Mapping[Tensor, float]) -> None:
        super().__init__()
        self._peaks = peaks
        self._exponents: dict[Tensor, float] = {}
        self._shifted: dict[tuple[Tensor, float], Tensor] = {}

    def rescaled(self, graph: Graph) -> Graph:
        for op in graph.ops:
            self.scope = op.output.name
            wanted, exponent = self._exponents_for(op)
            self.register(replace(op, inputs=tuple(map(self._at, op.inputs, wanted))))
            self._exponents[op.output] = exponent
        outputs = tuple(self._at(y, 0) for y in graph.outputs)
        return replace(graph, ops=tuple(dict.fromkeys(self.producers.values())), outputs=outputs)

    def _exponents_for(self, op: Op) -> tuple[list[float], float]:
        """Those that its inputs are to have, and then its output's."""
        if (
            op.variables
            and not op.is_dynamic
            and all(x.dtype == FLOAT32 for x in (*op.variables, *op.outputs))
        ):
            if op.has_weights:
                x, weights, y = self._weighted(op, filters_of(op).reshape(op.output.channels, -1))
                return [x, weights, y][: len(op.inputs)], y
            if op.kind in ("MUL", "DIV", "BATCH_MATMUL") and op.inputs[0] is not op.inputs[1]:
                return self._product(op)
            if op.activation in _UNBOUNDED and (degree := _degree_of(op)) is not None:
                return self._power(op, degree)
        return [0] * len(op.inputs), 0

    def _weighted(self, op: Op, filters: Array) -> tuple[float, float, float]:
        """Of the input, the weights and the output. Faint weights are lifted at the cost of the other two."""
        x, is_free = self._exponent(op.input), op.activation in _UNBOUNDED
        if op.is_layer and self._peaks[op.input] * 2**x >= _LOUD_INPUT:
            x = self._exponent_for(op.input, 0)
        y = self._within(_PLAIN, op.output, 0 if op.is_layer else x) if is_free else 0
        if y - x < (least_lift := _least_lift(filters)):
            lift = least_lift + _SPARE_LIFT
            if is_free:
                y = min(x + lift, self._exponent_for(op.output, _PLAIN.high))
            x = min(x, max(y - lift, self._exponent_for(op.input, 0)))
        return x, y - x, y

    def _product(self, op: Op) -> tuple[list[float], float]:
        first, second = op.inputs
        sign = -1 if op.kind == "DIV" else 1  # with which the second one's exponent counts
        if sign == 1 and len(op.variables) == 1:
            x, factor, y = self._weighted(op, (first if first.is_constant else second).value.reshape(1, -1))
            return [factor, x] if first.is_constant else [x, factor], y
        brought = sign * self._exponent(second)
        natural = self._exponent(first) + brought
        y = self._within(_PLAIN, op.output, natural) if op.activation in _UNBOUNDED else 0
        return [y - brought, self._exponent(second)], y

    def _power(self, op: Op, degree: float) -> tuple[list[float], float]:
        """All operands share one exponent. The lowest of theirs is one at which none overflows."""
        x = min(map(self._exponent, op.variables))
        if degree > 1:
            x = math.floor(self._within(_SQUARES, op.output, x * degree) / degree)
        elif op.kind in ("AVERAGE_POOL_2D", "SUM"):
            x = min(x, self._exponent_for(op.output, _PLAIN.high - math.log2(math.prod(op.window.size))))
        elif degree == 1 and x > 0:  # a constant may be far louder than the faint tensor that it meets
            x = min(x, max(0, self._exponent_for(op.output, _PLAIN.high)))
        has_parameter = op.kind in ("POW", "PRELU")
        operands = [x, 0] if has_parameter else [x if one.dtype == FLOAT32 else 0 for one in op.inputs]
        return operands, x * degree

    def _exponent(self, tensor: Tensor) -> float:
        return self._exponents.get(tensor, 0)

    def _exponent_for(self, tensor: Tensor, level: float) -> float:
        """The highest at which its peak is not over 2 ** level."""
        return math.floor(level - math.log2(self._peaks[tensor] or 1))

    def _within(self, band: _Band, tensor: Tensor, preferred: float) -> float:
        lowest, highest, aimed = (self._exponent_for(tensor, level) for level in band)
        return preferred if lowest < preferred <= highest else aimed

    def _at(self, tensor: Tensor, exponent: float) -> Tensor:
        if not (shift := exponent - self._exponent(tensor)):
            return tensor
        if tensor.is_constant:
            return replace(tensor, data=np.asarray(tensor.value * np.float32(2**shift)))
        if (tensor, exponent) not in self._shifted:
            step = min(max(shift, -_LARGEST_SHIFT), _LARGEST_SHIFT)
            nearer = tensor if step == shift else self._at(tensor, exponent - step)
            self._shifted[tensor, exponent] = self.binary("MUL", nearer, constant(2**step))
        return self._shifted[tensor, exponent]


def _degree_of(op: Op) -> float | None:
    if op.kind == "MUL":  # of a tensor with itself
        return 2
    if op.kind in ("POW", "PRELU") and not op.inputs[1].is_constant:
        return None
    if op.kind == "POW":
        return float(op.inputs[1].value.flat[0]) if op.inputs[1].size == 1 else None
    return 1 if op.kind in _LINEAR else _DEGREES.get(op.kind)


def _least_lift(filters: Array) -> float:
    """The lowest exponent at which a flush spares the rows. The next layer may rely on the faintest."""
    sizes = np.sort(np.abs(filters), axis=1)
    live = sizes[sizes[:, -1] > _DEAD_FILTER * sizes.max()]
    if not live.size:
        return -math.inf
    squares = np.cumsum(np.square(live / live[:, -1:]), axis=1)

    def least_kept(share: float) -> Array:
        flushable = (squares < share * squares[:, -1:]).sum(1)
        return np.asarray(live[np.arange(len(live)), flushable])

    least = min(np.median(least_kept(_USUAL_LOSS)), least_kept(_WORST_LOSS).min())
    return math.ceil(math.log2(SMALLEST / float(least)))
