"""Residual blocks, which a net can do without."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from edgeproof.export.rewrites.activations import is_never_negative
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.graph.layers import mixes_channels


@dataclass(frozen=True)
class Block:
    """add(shortcut, branch). Ops are named by their places in the Graph, which pruning and resizing keep."""

    add: int
    shortcut: int  # which of the add's inputs
    branch: tuple[int, ...]  # the ops that only the other input needs, in order
    last_layer: int


def residual_blocks(graph: Graph) -> Iterator[Block]:
    places = {op: index for index, op in enumerate(graph.ops)}
    for add in graph.ops:
        if add.kind != "ADD" or len(set(add.variables)) != 2 or len({x.shape for x in add.inputs}) != 1:
            continue
        branches = [_needed_only_for(x, add, graph, places) for x in add.inputs]
        depths = [sum(op.is_layer for op in branch) for branch in branches]
        shortcut = depths.index(min(depths))
        branch = branches[1 - shortcut]
        layers = list(filter(mixes_channels, branch))
        # A shortcut with a layer of its own is too thin to carry a net's signal into its next stage.
        if layers and not depths[shortcut]:
            yield Block(places[add], shortcut, tuple(places[op] for op in branch), places[layers[-1]])


def without_blocks(graph: Graph, blocks: Collection[Block]) -> Graph:
    """The ops that stay keep their outputs."""
    edit = Editor(graph)
    for block in sorted(blocks, key=lambda block: block.add):
        add = edit.producers[graph.ops[block.add].output]
        x = add.inputs[block.shortcut]
        if add.activation == "NONE" or (add.activation == "RELU" and is_never_negative(edit, x)):
            edit.redirect(add.output, x)
        else:
            edit.register(Op(add.activation, (x,), add.outputs))
    return replace(edit.finish(), images=graph.images)


def _needed_only_for(x: Tensor, reader: Op, graph: Graph, places: dict[Op, int]) -> list[Op]:
    if list(graph.consumers[x]) != [reader] or x not in graph.producers or x in graph.outputs:
        return []
    private = {graph.producers[x]}
    for op in reversed(graph.ops[: places[graph.producers[x]]]):
        readers = [one for y in op.outputs for one in graph.consumers.get(y, ())]
        if readers and private.issuperset(readers) and op.output not in graph.outputs:
            private.add(op)
    return sorted(private, key=places.__getitem__)
