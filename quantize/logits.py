"""The tensors at a network's end that are logits. A class that calibration lacks still has to win there."""

from collections.abc import Iterator

from edgeproof.graph.graph import Graph, Tensor
from edgeproof.quantize.ends import last_tensors
from edgeproof.quantize.kinds import MOVES
from edgeproof.quantize.ranges import Ranges
from edgeproof.quantize.saturation import SURE_LOGIT
from edgeproof.quantize.statistics import ChannelRanges
from edgeproof.spec.model import ModelSpec

_HEADS = frozenset({"LOGISTIC", "SOFTMAX", "ARG_MAX"})


def logit_tensors(graph: Graph, spec: ModelSpec) -> set[Tensor]:
    """Those that hold nothing else."""
    return {x for x in last_tensors(graph) if all(_are_read_as_logits(graph, spec, x))}


def either_answer_ranges(graph: Graph, spec: ModelSpec, channel_ranges: ChannelRanges) -> Ranges:
    """A class that surely lost in every sample may as surely win in the next. That costs one bit at most."""
    with_logits = (x for x in last_tensors(graph) if any(_are_read_as_logits(graph, spec, x)))
    reaches = {x: min(float(channel_ranges[x].size.max()), SURE_LOGIT) for x in with_logits}
    return {x: (-reach, reach) for x, reach in reaches.items()}


def _are_read_as_logits(graph: Graph, spec: ModelSpec, x: Tensor) -> Iterator[bool]:
    """For each op that computes on `x`, past those that only move it, and for the app if it gets `x`."""
    yield from (output.logits for y, output in zip(graph.outputs, spec.outputs, strict=True) if y is x)
    for op in graph.consumers[x]:
        if op.kind in MOVES:
            yield from _are_read_as_logits(graph, spec, op.output)
        else:
            yield op.kind in _HEADS
