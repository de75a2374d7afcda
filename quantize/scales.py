"""From ranges to scales and zero points that every runtime accepts."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from edgeproof.graph.graph import Graph, Op, Quantization, Tensor
from edgeproof.quantize.kinds import FIXED, MOVES
from edgeproof.quantize.ranges import Ranges
from edgeproof.quantize.sharing import scale_groups

Scales: TypeAlias = dict[Tensor, Quantization]

MAX_BIAS = 2**30  # leaves half of int32 for the sum of products
MAX_MULTIPLIER = 255.0  # input scale * weight scale / output scale: from 256 XNNPACK fails to load the file
_MIN_SCALE = 1e-12  # so that a product of two scales is still a normal float32
_STEPS = 255  # between int8's lowest and highest value
_SLACK = 1.01  # so that rounding to float32 does not undo a mended ratio
# How many times coarser than its output's step XNNPACK lets an input's be, or the product of a MUL's two.
_COARSEST, _COARSEST_PRODUCT = 127, 220  # the second is 256, less what a constant's own step may grow by
_COARSEST_CONSTANT = 110  # 127, less the same: see FEWEST_CONSTANT_STEPS
# And how many times finer: 2^8, 2^10 for an ADD or a SUB, and 2^16 for a product, each with some room.
_FINEST, _FINEST_ADDEND, _FINEST_PRODUCT = 250, 1000, 2**15
FEWEST_CONSTANT_STEPS = 224  # that a constant's range is spread over
_WEIGHT_STEPS = 64  # up to the largest weight, at the least: the bound on pairs may halve the 127
_REFIT_GROWTH = 2  # of the weights, which are fitted after the scales are chosen


@dataclass
class _Scale:
    step: float
    zero_point: int
    fixed: bool = False

    def raise_to(self, step: float) -> bool:
        """Widening never clips, so it is the one safe way to mend a ratio."""
        if self.fixed or self.step >= step:
            return False
        self.step = step * _SLACK
        return True


def quantization_of(low: float, high: float) -> Quantization:
    low, high = min(low, 0), max(high, 0)
    step = max((high - low) / _STEPS, _MIN_SCALE)
    return Quantization(np.array([step], np.float32), round(-low / step) - 128)


def choose_scales(graph: Graph, ranges: Ranges, integer_ops: Collection[Op]) -> Scales:
    scales: dict[Tensor, _Scale] = {}
    for group in scale_groups(integer_ops):
        scales |= dict.fromkeys(group, _shared_scale(graph, group, ranges))
    for _ in integer_ops:  # a raised scale may upset the next op, but no chain is longer than the network
        if not sum(raised for op in integer_ops for raised in _mend_ratios(op, scales)):
            break
    quantizations = {
        id(s): Quantization(np.array([s.step], np.float32), s.zero_point) for s in scales.values()
    }
    return {tensor: quantizations[id(scale)] for tensor, scale in scales.items()}


def _shared_scale(graph: Graph, group: list[Tensor], ranges: Ranges) -> _Scale:
    sources = [ranges[tensor] for tensor in group if not _is_copy(graph.producers.get(tensor), group)]
    low, high = min(low for low, _ in sources), max(high for _, high in sources)
    if graph.images.intersection(group) and low >= 0 and high <= 255:
        return _Scale(1.0, -128, fixed=True)
    makers = [graph.producers[tensor].kind for tensor in group if tensor in graph.producers]
    fixed = {FIXED[kind] for kind in makers if kind in FIXED}
    if len(fixed) == 1 and "CONCATENATION" not in makers:  # a concat's other parts may go beyond that range
        return _Scale(*fixed.pop(), fixed=True)
    for step, zero_point in fixed:  # a score that stayed low on the samples can still reach 1
        low, high = min(low, step * (-128 - zero_point)), max(high, step * (127 - zero_point))
    quantization = quantization_of(low, high)
    return _Scale(float(quantization.scale[0]), quantization.zero_point)


def _is_copy(maker: Op | None, group: list[Tensor]) -> bool:
    """Whether `maker` puts out nothing that the group does not hold already."""
    return maker is not None and maker.kind in MOVES - {"CONCATENATION"} and maker.input in group


def has_supported_ratios(op: Op) -> bool:
    """Whether XNNPACK takes the scales of this int8 op, if it is a sum or a product."""
    if op.kind == "MUL":
        return (
            1 / _FINEST_PRODUCT <= math.prod(x.step for x in op.inputs) / op.output.step <= _COARSEST_PRODUCT
        )
    return op.kind != "ADD" or all(
        1 / _FINEST_ADDEND <= x.step / op.output.step <= _COARSEST for x in op.inputs
    )


def _mend_ratios(op: Op, scales: dict[Tensor, _Scale]) -> Iterator[bool]:
    """XNNPACK leaves an op to the slow kernels, or fails, when its scales are too far apart."""
    out, ins = scales[op.output], [scales[tensor] for tensor in op.variables]
    if op.has_weights:
        weight_step = float(np.abs(op.weights).max()) / _WEIGHT_STEPS
        sum_step = max(ins[0].step * weight_step, float(np.abs(op.bias).max()) / MAX_BIAS)
        yield out.raise_to(_REFIT_GROWTH * sum_step / MAX_MULTIPLIER)
    elif op.kind == "MUL":
        product = math.prod([*_constant_steps(op), *(scale.step for scale in ins)])
        yield out.raise_to(product / _COARSEST_PRODUCT)
        if free := [scale for scale in ins if not scale.fixed]:
            finest, least_product = min(free, key=lambda scale: scale.step), out.step / _FINEST_PRODUCT
            yield finest.raise_to(finest.step * least_product / product)
    elif op.kind not in FIXED:
        is_sum = op.kind in ("ADD", "SUB")
        for step in _constant_steps(op) if is_sum else ():
            yield out.raise_to(step / _COARSEST_CONSTANT)
        for scale in ins:
            yield out.raise_to(scale.step / _COARSEST)
            yield scale.raise_to(out.step / (_FINEST_ADDEND if is_sum else _FINEST))


def _constant_steps(op: Op) -> list[float]:
    return [float(quantization_of(x.value.min(), x.value.max()).scale[0]) for x in op.inputs if x.is_constant]
