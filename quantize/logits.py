"""The tensors at a network's end that are logits. A class that calibration lacks still has to win there."""

from collections.abc import Iterator

from edgeproof.graph.graph import Graph, Tensor
from edgeproof.quantize.ends import last_tensors
from edgeproof.quantize.kinds import MOVES
from edgeproof.quantize.ranges import Ranges
from edgeproof.quantize.saturation import SURE_LOGIT
from edgeproof.quantize.statistics import ChannelRanges
from edgeproof.spec.model import ModelSpec, Output

_HEADS = frozenset({"LOGISTIC", "SOFTMAX", "ARG_MAX"})


def logit_tensors(graph: Graph, spec: ModelSpec) -> set[Tensor]:
    """Those that hold nothing else."""
    return {x for x in last_tensors(graph) if _HEADS.issuperset(_reader_kinds(graph, spec, x))}


def either_answer_ranges(graph: Graph, spec: ModelSpec, channel_ranges: ChannelRanges) -> Ranges:
    """A class that surely lost in every sample may as surely win in the next. That costs one bit at most.

    A score may also go off. A class among others need not go lower, since it loses when another wins.
    """
    ranges = {}
    for x in last_tensors(graph):
        if heads := _HEADS.intersection(_reader_kinds(graph, spec, x)):
            reach = min(float(channel_ranges[x].size.max()), SURE_LOGIT)
            ranges[x] = (-reach if "LOGISTIC" in heads else 0.0), reach
    return ranges


def _reader_kinds(graph: Graph, spec: ModelSpec, x: Tensor) -> Iterator[str | None]:
    """Of the ops that compute on `x`, past those that only move it, in the graph or in the app."""
    yield from (_left_to_app(output) for y, output in zip(graph.outputs, spec.outputs, strict=True) if y is x)
    for op in graph.consumers[x]:
        if op.kind in MOVES:
            yield from _reader_kinds(graph, spec, op.output)
        else:
            yield op.kind


def _left_to_app(output: Output) -> str | None:
    if not output.logits:
        return None
    return "SOFTMAX" if output.kind == "classes" and output.width > 1 else "LOGISTIC"
