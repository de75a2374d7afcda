"""Where a file's time goes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any, Literal, TypeAlias

from edgeproof.runtime_bench.placement import ORT_FLOAT_WEIGHTS, ORT_INTEGER_WEIGHTS
from edgeproof.spec.record import Extended, Record

Arithmetic: TypeAlias = Literal["float", "int8"]

KERNEL_EVENT = "_kernel_time"  # ends the name of a node's event in ONNX Runtime's trace
_NOTABLE = 0.1  # of the time


class OpTime(Extended):
    """One op, or all `count` ops of a kind."""

    newer = ("memory_bytes", "memory_share")

    kind: str
    name: str = ""
    ms: float
    cycles: int | None = None  # on a simulated core
    memory_bytes: int | None = None  # this and `memory_share`: on a simulated board
    memory_share: float | None = None
    macs: int = 0
    taps: int = 0  # of a convolution's kernel
    arithmetic: Arithmetic | None = None  # None where the profiler does not tell
    outside: bool = False  # of the delegate
    in_float: bool = False  # in a quantized file
    count: int = 1

    @property
    def gmacs(self) -> float:
        """Achieved GMAC/s."""
        return self.macs / self.ms / 1e6 if self.ms else 0.0

    @property
    def waiting_ms(self) -> float:
        return self.ms * (self.memory_share or 0)

    @property
    def remark(self) -> str:
        return ", ".join(["outside the delegate"] * self.outside + ["in float"] * self.in_float)


class Profile(Record):
    ms: float  # the whole file, without a profiler
    ops: tuple[OpTime, ...]  # in running order
    # The runtime's best on dense convolutions, in the same turns. For a simulated core, the core's own limit.
    peak_gmacs: dict[Arithmetic, float]
    cycles: int | None = None  # of the whole file, on a simulated core

    @property
    def ops_ms(self) -> float:
        """Near `ms`, but ops are timed alone or under a profiler."""
        return sum(op.ms for op in self.ops)

    @property
    def share_of_peak(self) -> float | None:
        """The time that the file's MACs would take at the peak rate, over the time that it takes."""
        ideal = sum(op.ms * (self.share_of_peak_in(op) or 0) for op in self.ops)
        return min(1.0, ideal / self.ms) if ideal else None

    def share_of_peak_in(self, op: OpTime) -> float | None:
        return (
            op.gmacs / self.peak_gmacs[op.arithmetic]
            if op.macs and op.arithmetic in self.peak_gmacs
            else None
        )

    def by_kind(self) -> list[OpTime]:
        """Slowest first. Ops of one kind that ran in different places stay apart."""
        groups: dict[tuple[object, ...], list[OpTime]] = defaultdict(list)
        for op in self.ops:
            groups[op.kind, op.arithmetic, op.remark].append(op)
        totals = (
            ops[0].model_copy(
                update={
                    "name": "",
                    "ms": sum(op.ms for op in ops),
                    "cycles": sum(op.cycles or 0 for op in ops) if self.cycles else None,
                    "macs": sum(op.macs for op in ops),
                    "count": len(ops),
                    **_traffic_of(ops),
                }
            )
            for ops in groups.values()
        )
        return sorted(totals, key=lambda total: -total.ms)


def _traffic_of(ops: Sequence[OpTime]) -> dict[str, float]:
    if all(op.memory_bytes is None for op in ops):
        return {}
    return {
        "memory_bytes": sum(op.memory_bytes or 0 for op in ops),
        "memory_share": sum(op.waiting_ms for op in ops) / (sum(op.ms for op in ops) or 1),
    }


def why_int8_is_slower(int8: Profile, floating: Profile) -> str:
    """A clause that follows "because"."""
    strays = [kind for kind in int8.by_kind() if kind.remark]
    share = sum(kind.ms for kind in strays) / int8.ops_ms
    if share >= _NOTABLE:
        names = ", ".join(f"{kind.count} {kind.kind} {kind.remark}" for kind in strays[:3])
        return f"{share:.0%} of its time goes to {names}"
    integer_peak, float_peak = int8.peak_gmacs.get("int8"), floating.peak_gmacs.get("float")
    if integer_peak and float_peak and integer_peak < 1.25 * float_peak:
        return (
            f"this CPU gives the runtime's int8 kernels no advantage: they peak at {integer_peak:.0f} "
            f"GMAC/s, and float at {float_peak:.0f}"
        )
    before: dict[str, float] = defaultdict(float)
    for kind in floating.by_kind():
        before[_float_twin(kind.kind)] += kind.ms
    worst = max(int8.by_kind(), key=lambda kind: kind.ms - before[_float_twin(kind.kind)])
    in_float = before[_float_twin(worst.kind)]
    return f"its {worst.count} {worst.kind} take {worst.ms:.2f} ms, against {in_float:.2f} in float"


def ort_op_times(events: Iterable[Mapping[str, Any]], optimized_model: bytes) -> list[OpTime]:
    """From ONNX Runtime's trace. It omits packed weights, so the optimized model gives their shapes."""
    import onnx

    graph = onnx.load_from_string(optimized_model).graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    nodes = {node.name: node for node in graph.node}
    quantized = any(
        node.op_type in ORT_INTEGER_WEIGHTS or "uantizeLinear" in node.op_type for node in graph.node
    )
    runs: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for event in events:
        if event["name"].endswith(KERNEL_EVENT):
            runs[event["name"].removesuffix(KERNEL_EVENT)].append(event)

    ops = []
    for name, (first, *later) in runs.items():
        kind, macs, taps = first["args"]["op_name"], 0, 0
        ((dtype, shape),) = (first["args"].get("output_type_shape") or [{"": ()}])[0].items()
        place = (ORT_FLOAT_WEIGHTS | ORT_INTEGER_WEIGHTS).get(kind)
        if place and (weights := _weights(nodes.get(name), place, shapes, first["args"]["input_type_shape"])):
            channels = weights[0] if "Conv" in kind else shape[-1]
            macs = math.prod(shape) * math.prod(weights) // channels
            taps = math.prod(weights[2:]) if "Conv" in kind else 0
            if "Conv" in kind and weights[1] == 1:
                kind += " (depthwise)"
        is_integer = dtype.endswith("int8") or first["args"]["op_name"] in ORT_INTEGER_WEIGHTS
        ops.append(
            OpTime(
                kind=kind,
                name=name,
                ms=median(event["dur"] for event in later or [first]) / 1e3,
                macs=macs,
                taps=taps,
                arithmetic="int8" if is_integer else "float",
                in_float=quantized and not is_integer and kind not in ("DequantizeLinear", "Softmax"),
            )
        )
    return ops


def _weights(
    node: Any, place: int, shapes: Mapping[str, tuple[int, ...]], traced: list[dict[str, list[int]]]
) -> tuple[int, ...]:
    if node and node.input[place] in shapes:
        return shapes[node.input[place]]
    return tuple(*traced[place].values()) if node and len(traced) == len(node.input) else ()


def _float_twin(kind: str) -> str:
    return kind.removeprefix("QLinear").removeprefix("Fused").replace("QGemm", "Gemm")
