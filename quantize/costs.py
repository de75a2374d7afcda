"""What an op costs on each kind of core, in each arithmetic. From a table, so that builds repeat."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Literal, TypeAlias

from edgeproof.graph.gates import Gate, gates_in
from edgeproof.graph.graph import CONVOLUTIONS, COPIES, NO_PADS, POOLS, REDUCTIONS, Graph, Op, Tensor
from edgeproof.graph.layers import is_channelwise, is_dense_convolution

Arithmetic: TypeAlias = Literal["int8", "dynamic", "float"]
Work: TypeAlias = Mapping[str, float]  # how much there is of each kind in the table


class Core(IntEnum):
    """The table's columns. The first two compute a file's float ops in half precision."""

    A76_HALF = 0
    A55_HALF = 1
    A76 = 2
    A72 = 3
    A53 = 4
    X86 = 5


# XNNPACK's cycles on the simulated cores, and its nanoseconds on an x86 with AVX2. Each is for one value,
# where the name does not say otherwise. `python -m benchmarks.kernel_costs` measures and prints them.
# fmt: off
CYCLES = {
    #                      A76 half, A55 half,    A76,     A72,     A53,     x86
    "conversion":          (   0.482,   0.823,   0.663,    1.87,    1.55,    0.11),
    "dynamic input":       (    2.17,    3.95,    2.66,    2.54,    4.45,    0.13),
    "dynamic output":      (   0.353,    2.02,    1.03,   0.196,    2.65,       0),
    "dynamic row":         (    76.4,     136,     157,     341,    37.9,    13.4),
    "float MAC":           (   0.073,   0.125,   0.145,   0.413,   0.331,  0.0195),
    "float binary":        (   0.425,   0.892,   0.834,     1.7,    1.76,   0.114),
    "float copy":          (    0.31,   0.508,   0.648,    1.16,   0.932,  0.0777),
    "float curve":         (    1.64,    3.21,    4.19,    10.1,    8.14,   0.314),
    "float depthwise":     (    0.45,    1.28,   0.869,    1.67,     2.6,  0.0146),
    "float depthwise row": (    2.37,    4.46,    2.41,    4.18,    6.82,   0.358),
    "float depthwise tap": (   0.217,   0.715,   0.437,   0.773,   0.944,  0.0552),
    "float mean":          (   0.533,   0.853,   0.358,   0.789,   0.907,  0.0223),
    "float output":        (   0.416,   0.828,    0.59,    1.27,   0.776,  0.0754),
    "float pad":           (   0.558,   0.637,    1.03,    1.91,    1.23,   0.119),
    "float tap":           (   0.179,   0.362,   0.297,   0.335,   0.464,       0),
    "float weight":        (   0.119,   0.288,   0.146,   0.113,   0.573,  0.0537),
    "int8 MAC":            (  0.0342,  0.0571,  0.0322,     0.2,   0.302,  0.0176),
    "int8 binary":         (    1.31,    3.26,    1.29,    2.49,    3.21,   0.187),
    "int8 copy":           (   0.145,    0.27,   0.128,   0.332,   0.241,  0.0237),
    "int8 depthwise":      (   0.937,    3.43,   0.937,    1.91,    3.43,  0.0726),
    "int8 depthwise row":  (    2.47,    4.46,    2.47,    4.16,    4.46,   0.149),
    "int8 depthwise tap":  (    0.31,   0.531,    0.31,   0.364,   0.531,   0.064),
    "int8 mean":           (       0,   0.313,       0,   0.153,   0.355,  0.0863),
    "int8 output":         (    1.57,     2.5,    1.64,    3.68,    2.35,   0.437),
    "int8 pad":            (   0.316,   0.365,    0.33,   0.494,   0.389,  0.0261),
    "int8 tap":            (   0.236,   0.547,   0.245,    1.24,   0.635,   0.168),
    "int8 weight":         (  0.0486,   0.168,   0.063,    0.04,   0.239, 0.00872),
    "op":                  (      79,     177,    79.9,     142,     179,    53.6),
    "row":                 (    16.2,    27.3,    18.4,    24.8,    31.2,    3.14),
    "table":               (   0.468,   0.618,   0.479,    1.85,   0.653,   0.183),
}
# fmt: on

CHANNEL_TILE = 16  # that the kernels compute at once
MAX_PARTS = 4  # of a concat, in every XNNPACK since TFLite 2.9
OP_BYTES = 200  # in a .tflite, with its output's name, shape and scale
MAX_FLOAT_WEIGHTS = 0.01  # of the network's, so that the file stays small
FEW_WEIGHTS = 2**14  # 64 KB in float, which any file can afford

_DEPTH_STEP = 4  # input channels that the matrix kernels take at once
_DEPTHWISE_KERNELS = 3, 4, 9, 25  # by their taps. A layer runs on the smallest that holds it.
_CURVES = frozenset({"ELU", "EXP", "GELU", "LOG", "LOGISTIC", "POW", "SOFTMAX", "TANH"})
_NEGLIGIBLE = 0.005  # of the network's time
_SPARED = 1 / 2  # of a pad's work is left by `pad_by_spare_pixel`


def cycles(work: Work, core: Core = Core.A76) -> float:
    return sum(amount * CYCLES[kind][core] for kind, amount in work.items())


def float_share(graph: Graph, core: Core) -> float:
    """Of a quantized network's time, that its float ops take."""
    works = _works_in(graph)
    in_float = sum(cycles(work, core) for op, work in works.items() if arithmetic_of(op) == "float")
    return in_float / (cycles(total_work(works.values()), core) or 1)


def half_saving(graph: Graph) -> float:
    """The share of its time on a Cortex-A76 that half precision saves. A softmax does not get that."""
    works = _works_in(graph)
    floats = [op for op in works if arithmetic_of(op) == "float" and op.kind not in ("DEQUANTIZE", "SOFTMAX")]
    saved = sum(cycles(works[op], Core.A76) - cycles(works[op], Core.A76_HALF) for op in floats)
    return saved / (cycles(total_work(works.values())) or 1)


def _works_in(graph: Graph) -> dict[Op, Work]:
    works = {op: work_of(op, arithmetic_of(op)) for op in graph.ops}
    for gate in gates_in(graph):
        works |= {op: {} for op in gate.ops} | {gate.layer: gate_work(graph, gate, arithmetic_of(gate.layer))}
    return works


def int8_cycles(ops: Iterable[Op]) -> float:
    """On a Cortex-A76: the measure of a network's size, and of each part's share."""
    return sum(cycles(work_of(op, "int8")) for op in ops)


def float_surcharge(op: Op) -> float:
    """How much more `op` costs there in float32. Never nothing, since wider values take more memory."""
    widening = CYCLES["float copy"][Core.A76] * op.output.size * (op.kind != "RESHAPE")
    return max(cycles(work_of(op, "float")) - cycles(work_of(op, "int8")), widening)


def arithmetic_of(op: Op) -> Arithmetic:
    """In a network that is quantized already."""
    if op.output.quantization:
        return "int8"
    return "dynamic" if op.is_dynamic else "float"


def work_of(op: Op, arithmetic: Arithmetic) -> Work:
    y = op.output
    if op.kind == "RESHAPE":
        return {}
    if op.kind in ("QUANTIZE", "DEQUANTIZE"):
        return conversion_work(y)
    if op.kind == "DEPTHWISE_CONV_2D":
        return _depthwise_work(y, math.prod(op.window.size), arithmetic) | _padding_work(op, arithmetic)
    if op.has_weights:
        return _matrix_work(op, arithmetic)
    if op.kind == "PAD":
        return {f"{arithmetic} pad": y.size, "op": 1}
    if op.kind in COPIES:
        return {f"{arithmetic} copy": y.size, "row": _rows(y) * (y.channels != op.input.channels), "op": 1}
    if op.kind in REDUCTIONS:
        return {f"{arithmetic} mean": op.input.size, "op": 1}
    if op.kind in POOLS:
        return {f"{arithmetic} mean": y.size * math.prod(op.window.size), "op": 1}
    if len(op.inputs) == 1:
        kind = "table" if arithmetic == "int8" else "float curve" if op.kind in _CURVES else "float binary"
        return {kind: y.size, "op": 1}
    is_by_channel = any(1 < x.size < y.size for x in op.inputs)
    return {f"{arithmetic} binary": y.size, "row": _rows(y) * is_by_channel, "op": 1}


def conversion_work(x: Tensor) -> Work:
    """Between int8 and float, either way."""
    return {"conversion": x.size, "op": 1}


def scaling_work(x: Tensor) -> Work:
    """Of a float product with a constant for each channel."""
    return {"float binary": x.size, "op": 1}


def gate_work(graph: Graph, gate: Gate, arithmetic: Arithmetic) -> Work:
    """In the form that the rewrites will give it."""
    x, bands = gate.x, len(gate.bands)
    if arithmetic == "float":
        return {"float binary": x.size, "float curve": x.size * bool(gate.sigmoid), "op": 1}
    if bands > most_bands(x):
        return open_gate_work(x)
    return table_work(graph, gate, bands)


def table_work(graph: Graph, gate: Gate, bands: int) -> Work:
    """Of a gate as so many lookup tables. A convolution makes each band on its own, and any other op's
    output is sliced. Behind the tables, the bands are joined."""
    x, maker = gate.x, graph.producers.get(gate.x)
    works: list[Work] = [{"table": x.size, "op": 2 * bands - 1}]
    if bands > 1 and not (maker and is_dense_convolution(maker)):
        works.append({"int8 copy": x.size, "row": bands * _rows(x)})
    readers = graph.consumers[gate.product.output]
    if len(readers) == 1 and joins_behind(readers[0], bands):
        return total_work([*works, _joining_behind(readers[0], bands)])
    return total_work([*works, _joining_work(x, bands)])


def joins_behind(op: Op, bands: int) -> bool:
    """Whether it is a depthwise layer that had better run on each band, as one with a stride may."""
    if not (op.is_layer and is_channelwise(op)):
        return False
    return cycles(_joining_behind(op, bands)) < cycles(_joining_work(op.input, bands))


def _joining_behind(op: Op, bands: int) -> Work:
    pointers = _depthwise_work(op.output, math.prod(op.window.size), "int8")["int8 depthwise row"]
    return total_work([_joining_work(op.output, bands), {"int8 depthwise row": (bands - 1) * pointers}])


def _joining_work(y: Tensor, bands: int) -> Work:
    levels, concats = math.ceil(math.log(bands, MAX_PARTS)), math.ceil((bands - 1) / (MAX_PARTS - 1))
    return {"int8 copy": levels * y.size, "row": (bands - 1 + concats) * _rows(y), "op": concats}


def open_gate_work(x: Tensor) -> Work:
    """With a slope for each channel: a 1x1 depthwise layer and a product. A swish's ops come to the same."""
    return total_work([_depthwise_work(x, 1, "int8"), {"int8 binary": x.size, "op": 1}])


def most_bands(x: Tensor) -> int:
    """Each fills the kernels' tiles, and two levels of concats join them."""
    return min(math.ceil(x.channels / CHANNEL_TILE), MAX_PARTS**2)


def is_negligible_step(graph: Graph, x: Tensor) -> bool:
    """Whether one more elementwise float op on `x` would go unnoticed."""
    return cycles(scaling_work(x)) <= _NEGLIGIBLE * int8_cycles(graph.ops)


def weight_count(ops: Iterable[Op]) -> int:
    return sum(op.weights.size for op in ops if op.has_weights)


def most_float_weights(graph: Graph) -> float:
    return max(FEW_WEIGHTS, MAX_FLOAT_WEIGHTS * weight_count(graph.ops))


def total_work(works: Iterable[Work]) -> Work:
    total: Counter[str] = Counter()
    for work in works:
        total.update(work)
    return total


def _depthwise_work(y: Tensor, taps: int, arithmetic: Arithmetic) -> dict[str, float]:
    taps = next((kernel for kernel in _DEPTHWISE_KERNELS if kernel >= taps), taps)
    return {
        f"{arithmetic} depthwise": y.size,
        f"{arithmetic} depthwise tap": taps * y.size,
        f"{arithmetic} depthwise row": taps * _rows(y),  # a pointer for each tap
        "op": 1,
    }


def _matrix_work(op: Op, arithmetic: Arithmetic) -> Work:
    kernel = "float" if arithmetic == "float" else "int8"
    rows, taps, depth = op.macs // op.weights.size, math.prod(op.window.size), op.inputs[1].channels
    if kernel == "int8" and depth == 3 and op.window.stride[1] == 2:  # see `fold_two_columns`
        taps, depth = op.window.size[0] * math.ceil(op.window.size[1] / 2), 2 * depth
    outputs = rows * op.groups * _rounded_up(op.output.channels / op.groups, CHANNEL_TILE)
    work = {
        f"{kernel} MAC": outputs * taps * _rounded_up(depth, _DEPTH_STEP),
        f"{kernel} output": outputs,
        f"{kernel} tap": outputs * (taps - 1),  # each restarts the inner loop
        f"{kernel} weight": op.weights.size,  # which is all that shows on a vector
        "op": 1,
    }
    if arithmetic == "dynamic":
        work |= {"dynamic input": op.input.size, "dynamic output": outputs, "dynamic row": rows}
    return work | _padding_work(op, arithmetic)


def _padding_work(op: Op, arithmetic: Arithmetic) -> dict[str, float]:
    """Pads that a .tflite cannot hold in the layer take a copy, where it may run in half precision."""
    is_held = op.kind not in CONVOLUTIONS or op.window.pads in (NO_PADS, op.window.same_pads(op.input.shape))
    if is_held or arithmetic == "int8":
        return {}
    return {"float pad": op.input.size * (_SPARED if op.window.size == (3, 3) else 1)}


def _rows(x: Tensor) -> int:
    return x.size // x.channels


def _rounded_up(count: float, tile: int) -> int:
    return tile * math.ceil(count / tile)
