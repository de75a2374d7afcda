"""An If that only asks for a shape, as PyTorch writes one for `squeeze`, is settled by the input's size."""

import onnx

from edgeproof.models.frontends.onnx.dataflow import live_nodes, needed_nodes, replace_nodes
from edgeproof.models.frontends.onnx.runtime import computed


def settled_branches(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    live = {value.name for value in graph.input} | {
        name for node in live_nodes(graph) for name in node.output
    }
    return [
        node
        for node in graph.node
        if node.op_type == "If"
        and node.input[0] not in live
        and any(source.op_type == "Shape" for source in needed_nodes(graph, node.input))
    ]


def take_branches(model: onnx.ModelProto) -> None:
    """Put the branch that runs in the place of each such If."""
    graph = model.graph
    while branches := settled_branches(graph):
        node = branches[0]
        [is_true] = computed(model, needed_nodes(graph, node.input), node.input)
        wanted = "then_branch" if is_true.all() else "else_branch"
        branch = next(attribute.g for attribute in node.attribute if attribute.name == wanted)
        results = [
            onnx.helper.make_node("Identity", [inner.name], [outer])
            for inner, outer in zip(branch.output, node.output, strict=True)
        ]
        graph.initializer.extend(branch.initializer)
        replace_nodes(graph, [*(other for other in graph.node if other != node), *branch.node, *results])
