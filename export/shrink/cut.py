"""What one step of pruning takes from a student."""

from dataclasses import dataclass, replace

from edgeproof.export.shrink.blocks import Block, without_blocks
from edgeproof.export.shrink.channels import without_channels
from edgeproof.export.shrink.student import Student, last_layers_input
from edgeproof.graph.channel_groups import ChannelGroups
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.support.arrays import Array


@dataclass(frozen=True)
class Cut:
    parent: Student  # at the new size of its input
    ties: ChannelGroups
    kept: Array  # a flag for each tie
    blocks: tuple[Block, ...] = ()  # that go

    def applied(self) -> tuple[Graph, dict[Tensor, Op]]:
        """The Graph with the weights that are left, and its op for each output of the parent's."""
        shallow = without_blocks(self.parent.graph, self.blocks)
        pruned = without_channels(shallow, self.ties, self.kept)
        return pruned, {old.output: new for old, new in zip(shallow.ops, pruned.ops, strict=True)}

    def student(self, graph: Graph | None = None) -> Student:
        """`graph` is the applied one with better weights."""
        features, x = self.parent.features, last_layers_input(self.parent.graph)
        features = features[self.kept[self.ties.of[x]]] if x and len(features) else features
        return replace(self.parent, graph=graph or self.applied()[0], features=features)
