"""What ops cost, in int8 multiply-adds. Counted and not timed, so that a build can be repeated."""

import math
from collections.abc import Iterable

from edgeproof.graph.graph import Graph, Op, Tensor

MAX_FLOAT_WEIGHTS = 0.01  # of the network's, so that the file stays small
FEW_WEIGHTS = 2**14  # 64 KB in float, which any file can afford

_MACS_PER_VALUE = 32  # to write one value and to read it again
_WIDER_VALUE = 8  # more, where it has four bytes and not one
_CALL = 4000  # to start an op, which shows in a net of a few microseconds
_NEGLIGIBLE = 0.005  # of the network's work
_DOT_PRODUCT = 4  # input channels that an int8 instruction takes where a float one takes one

# For each value of a swish, as counted on a Cortex-A76, where a cycle is some 27 multiply-adds.
_GATE, _TABLE = 80, 19
_BAND = 1400  # for each pixel: the calls that copy a band of channels out and back
_MOST_BANDS = 16  # two levels of concats


def work(ops: Iterable[Op]) -> int:
    return sum(op.macs + _MACS_PER_VALUE * op.output.size for op in ops)


def float_surcharge(op: Op) -> float:
    """How much more `op` costs in float. A depthwise layer has no dot products to lose, only lanes."""
    if op.kind == "RESHAPE":
        return 0
    surcharge: float = _WIDER_VALUE * max(tensor.size for tensor in (*op.variables, *op.outputs))
    if op.kind == "DEPTHWISE_CONV_2D":
        surcharge += op.macs
    elif op.has_weights:
        channels = op.inputs[1].channels
        padded = _DOT_PRODUCT * math.ceil(channels / _DOT_PRODUCT)
        surcharge += op.macs * (_DOT_PRODUCT - padded / channels)
    return surcharge


def table_saving(x: Tensor, bands: int) -> float:
    """How much less a gate on `x` costs as so many tables."""
    apart = 0 if bands == 1 else _BAND * bands * x.size / x.channels
    return (_GATE - _TABLE) * x.size - apart


def most_bands(x: Tensor) -> int:
    """That still save a third of what one table does."""
    counts = range(1, _MOST_BANDS + 1)
    return max(bands for bands in counts if 3 * table_saving(x, bands) >= table_saving(x, 1))


def is_negligible_step(graph: Graph, x: Tensor) -> bool:
    """Whether one more elementwise float op on `x` would go unnoticed."""
    return _CALL + _WIDER_VALUE * x.size <= _NEGLIGIBLE * work(graph.ops)


def weight_count(ops: Iterable[Op]) -> int:
    return sum(op.weights.size for op in ops if op.has_weights)


def most_float_weights(graph: Graph) -> float:
    return max(FEW_WEIGHTS, MAX_FLOAT_WEIGHTS * weight_count(graph.ops))
