"""What one step of pruning takes from a student."""

from dataclasses import dataclass, replace
from functools import cached_property

from edgeproof.export.shrink.blocks import Block, without_blocks
from edgeproof.export.shrink.channels import without_channels
from edgeproof.export.shrink.student import Student
from edgeproof.graph.channel_groups import ChannelGroups
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.support.arrays import Array


@dataclass(frozen=True)
class Cut:
    parent: Student  # at the new size of its input
    ties: ChannelGroups
    kept: Array  # a flag for each tie
    blocks: tuple[Block, ...] = ()  # that go

    @cached_property
    def applied(self) -> tuple[Graph, dict[Tensor, Op]]:
        """The Graph with the weights that are left, and its op for each output of the parent's."""
        shallow = without_blocks(self.parent.graph, self.blocks)
        pruned = without_channels(shallow, self.ties, self.kept)
        return pruned, {old.output: new for old, new in zip(shallow.ops, pruned.ops, strict=True)}

    def student(self, graph: Graph | None = None) -> Student:
        """`graph` is the applied one with better weights."""
        pruned, heirs = self.applied
        hints = (
            replace(hint, tensor=heirs[x].output, channels=hint.channels[self.kept[self.ties.of[x]]])
            for hint in self.parent.hints
            if (x := hint.tensor) in heirs
        )
        return Student(graph or pruned, self.parent.spec, tuple(hints))
