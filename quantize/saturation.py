"""Values beyond which a tensor's readers cannot tell a difference. No range need be spent on them."""

from dataclasses import replace

import numpy as np

from edgeproof.graph.graph import BOUNDS, COPIES, Graph, Op, Tensor
from edgeproof.quantize.statistics import ChannelRanges
from edgeproof.support.arrays import Array

SURE_LOGIT = 6.5  # whose sigmoid is 1 in 8 bits
# Beyond these the int8 output no longer changes.
_FLAT_BEYOND = {
    "LOGISTIC": (-SURE_LOGIT, SURE_LOGIT),
    "TANH": (-3.5, 3.5),
    "HARD_SWISH": (-3.0, np.inf),
    **BOUNDS,
}


def trim_channel_ranges(graph: Graph, channel_ranges: ChannelRanges) -> ChannelRanges:
    trimmed = {}
    for tensor, seen in channel_ranges.items():
        needs = [_needed_by(op, tensor, graph) for op in graph.consumers[tensor]]
        itself_and_next = {tensor, *(op.output for op in graph.consumers[tensor])}
        if needs and itself_and_next.isdisjoint(graph.outputs):
            low, high = (np.array(np.broadcast_arrays(*side)) for side in zip(*needs, strict=True))
            seen = replace(
                seen, low=np.maximum(seen.low, low.min(0)), high=np.minimum(seen.high, high.max(0))
            )
        trimmed[tensor] = seen
    return trimmed


def _needed_by(op: Op, x: Tensor, graph: Graph) -> tuple[Array | float, float]:
    if op.kind in _FLAT_BEYOND:
        return _FLAT_BEYOND[op.kind]
    if op.kind in COPIES and op.output not in graph.outputs:  # as between a detector's layers and sigmoids
        needs = [_needed_by(reader, op.output, graph) for reader in graph.consumers[op.output]]
        return min(np.min(low) for low, _ in needs), max(high for _, high in needs)
    if op.kind == "MUL" and len(op.variables) == 2:
        other = op.inputs[1] if op.inputs[0] is x else op.inputs[0]
        op = graph.producers.get(other, op)  # x is not needed where its own gate is shut
    if _is_gate(op) and op.input is x:
        return np.minimum(-op.bias / op.weights.ravel(), 0), np.inf
    return -np.inf, np.inf


def _is_gate(op: Op) -> bool:
    return (
        op.kind == "DEPTHWISE_CONV_2D"
        and op.has_weights
        and op.weights.size == op.input.channels
        and op.activation in ("RELU", "RELU6")
        and bool((op.weights > 0).all())
    )
