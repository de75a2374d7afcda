"""Branches and lists that exporters write for open shapes, as plain nodes once the input's size is known."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeproof.models.frontends.onnx.dataflow import live_nodes, needed_nodes, replace_nodes
from edgeproof.models.frontends.onnx.runtime import computed

SETTLED_OPS = "If", "SequenceAt", "SplitToSequence"


def settle(model: onnx.ModelProto) -> None:
    while branches := shape_branches(model.graph):
        _take_branch(model, branches[0])
    _slice_lists(model)


def shape_branches(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Each If that only asks for a shape, as PyTorch writes one for `squeeze`."""
    live = _live_values(graph)
    return [
        node
        for node in graph.node
        if node.op_type == "If"
        and node.input[0] not in live
        and any(source.op_type == "Shape" for source in needed_nodes(graph, node.input))
    ]


def _take_branch(model: onnx.ModelProto, node: onnx.NodeProto) -> None:
    graph = model.graph
    [is_true] = computed(model, needed_nodes(graph, node.input), node.input)
    wanted = "then_branch" if is_true.all() else "else_branch"
    branch = next(attribute.g for attribute in node.attribute if attribute.name == wanted)
    results = [
        helper.make_node("Identity", [inner.name], [outer])
        for inner, outer in zip(branch.output, node.output, strict=True)
    ]
    graph.initializer.extend(branch.initializer)
    replace_nodes(graph, [*(other for other in graph.node if other != node), *branch.node, *results])


def _slice_lists(model: onnx.ModelProto) -> None:
    """split(x, lengths)[i] = slice(x), where PyTorch's newer exporter makes a list of the parts."""
    graph, live = model.graph, _live_values(model.graph)
    splits = {
        node.output[0]: node
        for node in graph.node
        if node.op_type == "SplitToSequence" and node.input[1:] and node.input[1] not in live
    }
    picks = [node for node in graph.node if node.op_type == "SequenceAt" and node.input[0] in splits]
    if not (picks := [node for node in picks if node.input[1] not in live]):
        return
    names = sorted({name for node in picks for name in (*splits[node.input[0]].input, node.input[1])})
    values = dict(zip(names, computed(model, needed_nodes(graph, names), names), strict=True))
    for node in picks:
        split, index = splits[node.input[0]], values[node.input[1]].item()
        x, lengths = (values[name] for name in split.input)
        axis = next((attribute.i for attribute in split.attribute if attribute.name == "axis"), 0)
        side = x.shape[axis]
        cuts = np.cumsum(lengths)[:-1] if lengths.ndim else range(0, side, int(lengths))[1:]
        bounds = {"start": [0, *cuts][index], "end": [*cuts, side][index], "axis": axis}
        settings = [
            numpy_helper.from_array(np.array([n]), f"{node.output[0]}/{key}") for key, n in bounds.items()
        ]
        graph.initializer.extend(settings)
        node.op_type, node.input[:] = "Slice", [split.input[0], *(one.name for one in settings)]
    replace_nodes(graph, graph.node)


def _live_values(graph: onnx.GraphProto) -> set[str]:
    return {value.name for value in graph.input}.union(*(node.output for node in live_nodes(graph)))
