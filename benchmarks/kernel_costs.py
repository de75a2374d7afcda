"""The table in `quantize/costs.py`: small networks of each kind of op, measured on each core and fitted.

python -m benchmarks.kernel_costs
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from edgeproof.export.writers.tflite_file import HALF_MATH
from edgeproof.graph.builder import Builder
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.graph import Graph, Op, Tensor, constant
from edgeproof.graph.layers import filters_of, mixes_channels
from edgeproof.graph.runner import Runner
from edgeproof.quantize.costs import Arithmetic, Core, Work, arithmetic_of, total_work, work_of
from edgeproof.quantize.integer import integer_graph
from edgeproof.quantize.layer_fit import with_integer_weights
from edgeproof.quantize.rounding import LIMIT
from edgeproof.quantize.scales import quantization_of
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.targets import open_target
from edgeproof.runtime_bench.targets.base import Case

Block = Callable[[Builder, Tensor], Tensor]  # its output has its input's shape

_REPEATS = 1, 4  # of a block. The difference leaves out the call and the conversions at both ends.
_TIMINGS = 200  # on x86, of which the least counts
_RANDOM = np.random.default_rng(0)


def _weights(*shape: int) -> np.ndarray:
    return _RANDOM.normal(0, 0.1, shape).astype(np.float32)


def depthwise(size: int, net: Builder, x: Tensor) -> Tensor:
    return net.depthwise(x, _weights(1, size, size, x.channels), pads=((size // 2, size // 2),) * 2)


def bottleneck(width: int, size: int, net: Builder, x: Tensor) -> Tensor:
    wide = net.conv(x, _weights(width, size, size, x.channels), pads=((size // 2, size // 2),) * 2)
    return net.conv(wide, _weights(x.channels, 1, 1, width))


def scaled_and_added(net: Builder, x: Tensor) -> Tensor:
    return net.binary("ADD", x, net.binary("MUL", x, constant(_weights(x.channels))))


def excited(net: Builder, x: Tensor) -> Tensor:
    return net.binary("MUL", x, net.as_map(net.mean(x)))


def squashed(net: Builder, x: Tensor) -> Tensor:
    """With a product by the channels behind it, or XNNPACK would make one table of all the repeats."""
    return net.binary("MUL", net.emit("LOGISTIC", [x]), constant(_weights(x.channels)))


def shifted(net: Builder, x: Tensor) -> Tensor:
    return net.crop(net.pad(x, [(0, 0), (0, 0), (1, 0), (16, 0)]), (0, 0, 0, 0), x.shape)


def banded(bands: int, net: Builder, x: Tensor) -> Tensor:
    width = x.channels // bands
    return net.concat([net.slice(x, start, start + width) for start in range(0, x.channels, width)][::-1])


NARROW, WIDE, VECTOR = (1, 28, 28, 16), (1, 14, 14, 240), (1, 1, 1, 576)
BLOCKS: list[tuple[Block, tuple[int, ...]]] = [
    *((partial(depthwise, size), WIDE) for size in (1, 3, 5)),
    *((partial(depthwise, size), NARROW) for size in (3, 5)),
    (partial(depthwise, 3), (1, 28, 28, 96)),
    (partial(bottleneck, 72, 1), NARROW),
    *((partial(bottleneck, 32, 3), shape) for shape in (NARROW, (1, 28, 28, 4))),
    (partial(bottleneck, 240, 1), (1, 14, 14, 40)),
    (partial(bottleneck, 576, 1), (1, 8, 8, 96)),
    (partial(bottleneck, 144, 1), VECTOR),
    *((scaled_and_added, shape) for shape in (NARROW, WIDE, (1, 1, 1, 16))),
    (excited, WIDE),
    (shifted, (1, 1, 56, 1024)),
    (squashed, WIDE),
    *((partial(banded, bands), WIDE) for bands in (2, 4)),
]


def quantized(graph: Graph, arithmetic: Arithmetic, is_integer: Callable[[Op], bool]) -> Graph:
    """With made-up scales, since it is only timed."""

    def with_weights(op: Op) -> Op:
        is_rounded = op.output.quantization or (arithmetic == "dynamic" and mixes_channels(op))
        if not (op.has_weights and is_rounded):
            return op
        return with_integer_weights(op, np.abs(filters_of(op)).max((1, 2)) / LIMIT)

    scales = dict.fromkeys((*graph.inputs, *graph.producers), quantization_of(-4, 4))
    scales |= {op.output: quantization_of(0, 255 / 256) for op in graph.ops if op.kind == "LOGISTIC"}
    graph = integer_graph(graph, scales, list(filter(is_integer, graph.ops))).graph
    return replace(graph, ops=tuple(map(with_weights, graph.ops)))


def pairs() -> Iterator[list[Graph]]:
    """Each block in each arithmetic, and one whose ops take turns in two, at both numbers of repeats."""

    def repeated(block: Block, shape: tuple[int, ...], count: int) -> Graph:
        net, x = Builder(), Tensor("x", shape)
        return net.graph(x, reduce(lambda y, _: block(net, y), range(count), x))

    for block, shape in BLOCKS:
        graphs = [repeated(block, shape, count) for count in _REPEATS]
        yield graphs
        yield [quantized(graph, "int8", lambda _: True) for graph in graphs]
        if any(map(mixes_channels, graphs[0].ops)) and all(op.window.size == (1, 1) for op in graphs[0].ops):
            # In turn with int8 layers, since one behind another would never be given halves.
            yield [quantized(graph, "dynamic", lambda op: op.output.size > op.input.size) for graph in graphs]
            yield [quantized(graph, "dynamic", lambda op: op.output.size < op.input.size) for graph in graphs]
        if (block, shape) == (scaled_and_added, WIDE):
            yield [quantized(graph, "int8", lambda op: op.kind == "MUL") for graph in graphs]


def work_in(graph: Graph) -> Work:
    return total_work(work_of(op, arithmetic_of(op)) for op in graph.ops)


def measured(core: Core, graphs: list[Graph], path: Path) -> list[float]:
    if core is Core.X86:
        return list(map(_nanoseconds, graphs))
    name, _, half = core.name.lower().partition("_")
    counts = []
    with open_target(f"sim:cortex-{name}") as target:
        for graph in graphs:
            path.write_bytes(write_graph(graph, HALF_MATH if half else None))
            counts.append(target.survey(Case(Model.open(path, Hints(arrays=True)))).cycles)
    return counts


def _nanoseconds(graph: Graph) -> float:
    runner, x = Runner(graph), _weights(*graph.inputs[0].shape)

    def once() -> float:
        started = time.perf_counter_ns()
        runner.peek(x)
        return time.perf_counter_ns() - started

    return min(once() for _ in range(_TIMINGS))


def main() -> None:
    graphs = [graph for pair in pairs() for graph in pair]
    works = list(map(work_in, graphs))
    kinds = sorted({kind for work in works for kind in work})
    amounts = np.array([[work.get(kind, 0) for kind in kinds] for work in works])
    amounts, rates = amounts[1::2] - amounts[::2], []
    with tempfile.TemporaryDirectory() as folder:
        for core in Core:
            costs = np.array(measured(core, graphs, Path(folder, "net.tflite")), float)
            relative = amounts / (costs[1::2] - costs[::2])[:, None]
            rates.append(nnls(relative, np.ones(len(relative)))[0])
            errors = np.abs(relative @ rates[-1] - 1)
            print(f"# {core.name}: off by {errors.mean():.0%} on average, and {errors.max():.0%} at most")
    for kind, row in zip(kinds, np.transpose(rates), strict=True):
        name = f'"{kind}":'
        print(f"    {name:<23}({','.join(f'{rate:8.3g}' for rate in row)}),")


if __name__ == "__main__":
    main()
