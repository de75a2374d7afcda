"""Profile a file on a target."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from edgeproof.graph.graph import CONVOLUTIONS, Graph, Op, Tensor
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.model import Model, ModelFile
from edgeproof.runtime_bench.placement import OpName
from edgeproof.runtime_bench.profiling.op_profile import Arithmetic, OpTime, Profile
from edgeproof.runtime_bench.profiling.probes import peak_probes
from edgeproof.runtime_bench.targets import Case, Pace, Target
from edgeproof.support.arrays import Array
from edgeproof.support.scratch import temporary_folder

_PACE = Pace(seconds=0.6, max_burst=3)


class _Piece(NamedTuple):
    op: OpTime
    path: Path | None = None  # of the op as a file of its own
    weight_bytes: int = 0
    activation_bytes: int = 0


def profile_of(target: Target, file: ModelFile, threads: int = 1, peaks: bool = True) -> Profile:
    """The whole file, the peak probes and any one-op files share their turns, so that drift cancels."""
    model = Model.open(file)
    with temporary_folder() as folder:
        format_ = model.artifact.format
        traced = target.trace(Case(model, threads))
        pieces = list(map(_Piece, traced)) if traced is not None else list(_pieces(target, model, folder))
        kinds = sorted({op.arithmetic for op, *_ in pieces if peaks and op.macs and op.arithmetic})
        known_peaks = target.peak_gmacs()
        unknown = (kind for kind in kinds if kind not in known_peaks)
        probes = {
            probe.write(folder, format_): probe for kind in unknown for probe in peak_probes(format_, kind)
        }
        paths = [*probes, *(piece.path for piece in pieces if piece.path)]
        rounds = target.round([Case(one, threads) for one in (model, *map(Model.open, paths))], _PACE, seed=0)
    whole, *others = rounds
    taken = dict(zip(paths, others, strict=True))
    rates = [(probe.arithmetic, probe.macs / _ms(taken[path]) / 1e6) for path, probe in probes.items()]
    ops = tuple(_as_taken(op, taken[path]) if path else op for op, path, *_ in pieces)
    if traced is None and whole.memory_bytes:
        ops = tuple(_in_company(ops, pieces, whole))
    rates += known_peaks.items()
    rates += [(op.arithmetic, op.gmacs) for op in ops if op.arithmetic and op.macs]  # one may beat the probes
    return Profile(
        ms=_ms(whole),
        cycles=whole.cycles,
        ops=ops,
        peak_gmacs={kind: max(rate for arithmetic, rate in rates if arithmetic == kind) for kind in kinds},
    )


def _ms(taken: Round) -> float:
    return median(taken.turns(cpu_clock=bool(taken.cpu_ms)))


def _as_taken(op: OpTime, taken: Round) -> OpTime:
    counts = taken.model_dump(include={"cycles", "memory_bytes", "memory_share"})
    return op.model_copy(update={"ms": _ms(taken), **counts})


def _in_company(ops: Sequence[OpTime], pieces: Sequence[_Piece], whole: Round) -> Iterator[OpTime]:
    """Alone, an op finds in the caches what the others would have pushed out.

    So the rest of the whole file's traffic is shared out, and with it the rest of its waiting: first to the
    weights, which are used only once in an inference, and then by the size of the activations.
    """
    assert whole.cycles and whole.memory_bytes
    alone = np.array([op.memory_bytes or 0 for op in ops], float)
    weights = np.array([piece.weight_bytes for piece in pieces])
    activations = np.array([piece.activation_bytes for piece in pieces])
    alone = _at_most(alone, whole.memory_bytes)
    added = _at_most(np.maximum(weights - alone, 0), whole.memory_bytes - alone.sum())
    added += (whole.memory_bytes - alone.sum() - added.sum()) * activations / max(activations.sum(), 1)
    more_ms = max(0, _ms(whole) * (whole.memory_share or 0) - sum(op.waiting_ms for op in ops))
    for op, moved, waited in zip(ops, alone + added, more_ms * added / max(added.sum(), 1), strict=True):
        ms = op.ms + float(waited)
        yield op.model_copy(
            update={
                "ms": ms,
                "cycles": round(whole.cycles * ms / _ms(whole)),
                "memory_bytes": round(moved),
                "memory_share": (op.waiting_ms + float(waited)) / ms if ms else 0.0,
            }
        )


def _at_most(parts: Array, total: float) -> Array:
    return parts * min(1, total / max(parts.sum(), 1))


def _pieces(target: Target, model: Model, folder: Path) -> Iterator[_Piece]:
    """LiteRT has no profiler for Python, so each op becomes a file of its own."""
    from edgeproof.graph.flatbuffer import read_graph, write_graph

    graph = read_graph(model.artifact.path.read_bytes())
    (placement,) = target.placements([model])
    outside, in_float = (set(placement.outside), set(placement.in_float)) if placement else (set(), set())
    live = {tensor: tensor for tensor in graph.inputs}  # and where a piece that reads each one starts
    for index, op in enumerate(graph.ops):
        if not (variables := [live[tensor] for tensor in op.inputs if tensor in live]):
            continue
        name = OpName(kind=op.kind, name=op.output.name)
        if _pads_a_convolution(op, graph) and name not in outside:
            live[op.output] = variables[0]
            continue
        live |= {tensor: tensor for tensor in op.outputs}
        arithmetic: Arithmetic = "float" if op.output.dtype.kind == "f" else "int8"
        path = None
        if all(tensor.dtype.kind == "f" or tensor.quantization for tensor in variables):  # not sums on shapes
            path = folder / f"op-{index}.tflite"
            path.write_bytes(write_graph(_alone(op, variables, graph)))
        yield _Piece(
            OpTime(
                kind=op.kind,
                name=name.name,
                ms=0,
                macs=op.macs,
                taps=math.prod(op.window.size) if op.kind in CONVOLUTIONS else 0,
                arithmetic=arithmetic,
                outside=name in outside,
                in_float=name in in_float,
            ),
            path,
            weight_bytes=sum(x.value.nbytes for x in filter(None, op.inputs) if x.is_constant),
            activation_bytes=sum(x.size * x.dtype.itemsize for x in (*variables, *op.outputs)),
        )


def _pads_a_convolution(op: Op, graph: Graph) -> bool:
    """XNNPACK may fuse the two. Alone, the pad would be charged for a copy that is never made."""
    readers = graph.consumers.get(op.output, ())
    return op.kind == "PAD" and len(readers) == 1 and readers[0].kind in CONVOLUTIONS


def _alone(op: Op, variables: list[Tensor], graph: Graph) -> Graph:
    """The op on its first input, with ones for the others, and with the ops that unpack its weights."""
    first, *others = variables
    fixed = {
        other: replace(other, data=np.ones(other.shape, other.dtype))
        for other in others
        if other is not first
    }
    alone = replace(op, inputs=tuple(fixed.get(tensor, tensor) for tensor in op.inputs))
    return Graph.between([first], op.outputs, {**graph.producers, **dict.fromkeys(op.outputs, alone)})
