"""Profile a file on a target."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from edgeproof.graph.graph import CONVOLUTIONS, Graph, Op, Tensor
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.model import Model, ModelFile
from edgeproof.runtime_bench.placement import OpName
from edgeproof.runtime_bench.profiling.op_profile import Arithmetic, OpTime, Profile
from edgeproof.runtime_bench.profiling.probes import peak_probes
from edgeproof.runtime_bench.targets import Case, Pace, Target
from edgeproof.support.scratch import temporary_folder

_PACE = Pace(seconds=0.6, max_burst=3)


def profile_of(target: Target, file: ModelFile, threads: int = 1, peaks: bool = True) -> Profile:
    """The whole file, the peak probes and any one-op files share their turns, so that drift cancels."""
    model = Model.open(file)
    with temporary_folder() as folder:
        format_ = model.artifact.format
        traced = target.trace(Case(model, threads))
        pieces = [(op, None) for op in traced] if traced is not None else list(_pieces(target, model, folder))
        kinds = sorted({op.arithmetic for op, _ in pieces if peaks and op.macs and op.arithmetic})
        known_peaks = target.peak_gmacs()
        unknown = (kind for kind in kinds if kind not in known_peaks)
        probes = {
            probe.write(folder, format_): probe for kind in unknown for probe in peak_probes(format_, kind)
        }
        paths = [*probes, *(path for _, path in pieces if path)]
        rounds = target.round([Case(one, threads) for one in (model, *map(Model.open, paths))], _PACE, seed=0)
    whole, *others = rounds
    taken = dict(zip(paths, others, strict=True))
    rates = [(probe.arithmetic, probe.macs / _ms(taken[path]) / 1e6) for path, probe in probes.items()]
    ops = tuple(
        op.model_copy(update={"ms": _ms(taken[path]), "cycles": taken[path].cycles}) if path else op
        for op, path in pieces
    )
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


def _pieces(target: Target, model: Model, folder: Path) -> Iterator[tuple[OpTime, Path | None]]:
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
        yield (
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
