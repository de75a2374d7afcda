"""What pruning can remove, dependency groups of channels and residual blocks, and the Graph without them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgeproof.export.rewrites.activations import is_never_negative
from edgeproof.export.shrink.student import Student
from edgeproof.export.training.executor import ELEMENTWISE
from edgeproof.graph.channel_groups import ChannelGroups, Ids, Links, linked_channels, moved_channels
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import POOLS, REDUCTIONS, RESIZES, Graph, Op, Tensor, constant, with_operands
from edgeproof.graph.layers import filters_of, mixes_channels, reads_whole_pixels, with_filters
from edgeproof.support.arrays import Array


def dependency_groups(graph: Graph) -> ChannelGroups:
    """Each can be removed by itself, and leaves a Graph that runs."""
    return linked_channels(graph, _links)


def pinning_ops(graph: Graph, groups: ChannelGroups) -> Iterator[Op]:
    """Those whose channels cannot change, though a layer made them and another will read them."""
    after_layer: set[Tensor] = set()
    for op in graph.ops:
        if op.has_weights or after_layer.intersection(op.variables):
            after_layer.update(op.outputs)
    before_layer: set[Tensor] = set()
    for op in reversed(graph.ops):
        is_inner = bool(before_layer.intersection(op.outputs))
        if op.has_weights or is_inner:
            before_layer.update(op.variables)
        if is_inner and op.input in after_layer and not any(_links(op, groups.of)):
            yield op


def period(groups: Array) -> int:
    """After how many channels they repeat, as a flattened map's do."""
    divisors = (n for n in range(1, len(groups) + 1) if len(groups) % n == 0)
    return next(n for n in divisors if np.array_equal(groups, np.resize(groups[:n], len(groups))))


def without_channels(graph: Graph, groups: ChannelGroups, kept: Array) -> Graph:
    """`kept` has a flag for each group. The ops keep their order."""
    masks = {tensor: kept[own] for tensor, own in groups.of.items()}
    narrow = {
        tensor: tensor if mask.all() else replace(tensor, shape=(*tensor.shape[:-1], int(mask.sum())))
        for tensor, mask in masks.items()
    }
    ops = []
    for op in graph.ops:
        if any(narrow[tensor] is not tensor for tensor in (*op.variables, *op.outputs)):
            op = _with_narrow_constants(op, masks[op.input], masks[op.output], narrow[op.output])
        inputs, outputs = (tuple(narrow.get(x, x) for x in own) for own in (op.inputs, op.outputs))
        ops.append(replace(op, inputs=inputs, outputs=outputs))
    return replace(graph, ops=tuple(ops))


def _links(op: Op, ids: Ids) -> Links:
    x, y = op.input, op.output
    if op.kind == "DEPTHWISE_CONV_2D" and op.has_weights:
        yield from ((x, None), (y, ids[x].repeat(y.channels // x.channels)))
    elif op.has_weights:
        # A grouped layer's parts must stay of one size, so a channel goes with its like in the others.
        for tensor in (x, y) if reads_whole_pixels(op) else (y,):
            yield tensor, np.tile(ids[tensor][: tensor.channels // op.groups], op.groups)
    elif _treats_channels_alike(op):
        yield y, None
        # An operand of one channel is broadcast.
        yield from ((tensor, ids[y]) for tensor in op.variables if tensor.channels == y.channels)
    else:
        yield from moved_channels(op, ids)


def _treats_channels_alike(op: Op) -> bool:
    last = len(op.input.shape) - 1
    if op.kind in REDUCTIONS:
        return op.inputs[1].is_constant and last not in op.reduced_axes
    if op.kind == "CONCATENATION":
        return op.axis != last and op.inputs == op.variables
    if op.kind == "TRANSPOSE":
        return op.inputs[1].is_constant and op.inputs[1].value[-1] == last
    if op.kind in ("MIRROR_PAD", "PADV2"):
        return op.input.channels == op.output.channels
    return op.kind in ELEMENTWISE.keys() | POOLS | RESIZES


def _with_narrow_constants(op: Op, reads: Array, writes: Array, output: Tensor) -> Op:
    """`reads` and `writes` flag the channels that stay in its input and in its output."""
    if op.has_weights:
        filters = filters_of(op)[writes]
        filters = filters[:, :, np.resize(reads, filters.shape[2])] if mixes_channels(op) else filters
        return with_filters(op, filters, op.bias[writes])
    if op.kind in ELEMENTWISE:
        has_channels = (x.is_constant and x.channels == len(writes) > 1 for x in op.inputs)
        pairs = zip(op.inputs, has_channels, strict=True)
        return replace(op, inputs=tuple(constant(x.value[..., writes]) if cut else x for x, cut in pairs))
    match op.kind:
        case "GATHER":
            places = np.cumsum(reads) - 1
            return with_operands(op, places[op.inputs[1].value[writes]])
        case "SLICE":
            *begin, first = op.inputs[1].value
            return with_operands(op, [*begin, reads[:first].sum()], output.shape)
        case "PAD":
            *pads, (before, _) = op.inputs[1].value.tolist()
            return with_operands(op, [*pads, [writes[:before].sum(), writes[before + len(reads) :].sum()]])
        case "RESHAPE":
            return replace(with_operands(op, output.shape), options=None)
    return op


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


@dataclass(frozen=True)
class Cut:
    parent: Student  # at the new size of its input
    groups: ChannelGroups
    kept: Array  # a flag for each group
    blocks: tuple[Block, ...] = ()  # that go

    @cached_property
    def applied(self) -> tuple[Graph, dict[Tensor, Op]]:
        """The Graph with the weights that are left, and its op for each output of the parent's."""
        shallow = without_blocks(self.parent.graph, self.blocks)
        pruned = without_channels(shallow, self.groups, self.kept)
        return pruned, {old.output: new for old, new in zip(shallow.ops, pruned.ops, strict=True)}

    def student(self, graph: Graph | None = None) -> Student:
        """`graph` is the applied one with better weights."""
        pruned, heirs = self.applied
        hints = (
            replace(hint, tensor=heirs[x].output, channels=hint.channels[self.kept[self.groups.of[x]]])
            for hint in self.parent.hints
            if (x := hint.tensor) in heirs
        )
        return Student(graph or pruned, self.parent.spec, tuple(hints))
