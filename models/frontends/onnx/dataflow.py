"""Which nodes of an ONNX graph are needed, and which depend on the sample."""

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

import onnx


def needed_nodes(graph: onnx.GraphProto, names: Iterable[str]) -> list[onnx.NodeProto]:
    """Those that compute these values, in an order that runs. Not every file keeps one."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sources: dict[int, list[int]] = {}
    waiting = [makers[name] for name in names if name in makers]
    while waiting:
        if (index := waiting.pop()) not in sources:
            sources[index] = [makers[name] for name in _reads(nodes[index]) if name in makers]
            waiting += sources[index]
    return [nodes[index] for index in TopologicalSorter(sources).static_order()]


def replace_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    """With those of `nodes` that its outputs need."""
    needed = needed_nodes(onnx.GraphProto(node=nodes), [value.name for value in graph.output])
    del graph.node[:]
    graph.node.extend(needed)


def live_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those whose result depends on the sample's values, and not only on its shape or type."""
    live, nodes = {value.name for value in graph.input}, []
    for node in graph.node:
        read = {"Shape": [], "Size": [], "CastLike": node.input[:1]}.get(node.op_type, _reads(node))
        if live.intersection(read):
            live.update(filter(None, node.output))
            nodes.append(node)
    return nodes


def _reads(node: onnx.NodeProto) -> list[str]:
    """A branch or a loop's body may read any value around it."""
    inner = (name for attribute in node.attribute for one in attribute.g.node for name in _reads(one))
    return [*node.input, *inner]
