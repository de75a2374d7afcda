"""A network on its way to being small."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgeproof.export.resizing import smaller_inputs
from edgeproof.export.rewrites import activations, affine, layout, selections, sequences, slices, upsampling
from edgeproof.export.shrink.hints import Hint, hints_of
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.graph import Graph
from edgeproof.spec.model import ModelSpec

# These undo what a converter made of a layer. None ties the Graph to its widths or its input's size.
_PLAIN = (
    upsampling.tiles_as_resize,
    sequences.sequence_as_row,
    affine.open_pointwise_depthwise,
    affine.repeated_as_channelwise,
    slices.split_as_slices,
    slices.open_strided_slice,
    slices.pack_as_concat,
    selections.shuffle_as_gather,
    layout.merge_reshapes,
    layout.merge_transposes,
    layout.fold_pad,
    activations.fuse_relu,
    affine.fold_into_previous_layer,
    affine.merge_affines,
)


@dataclass(frozen=True)
class Student:
    graph: Graph
    spec: ModelSpec
    hints: tuple[Hint, ...]

    @classmethod
    def of(cls, graph: Graph, spec: ModelSpec) -> "Student":
        """The original itself."""
        graph = plain(graph)
        return cls(graph, spec, hints_of(graph))

    @property
    def taught(self) -> Graph:
        """With the hints as more outputs."""
        return replace(self.graph, outputs=(*self.graph.outputs, *(hint.tensor for hint in self.hints)))

    def smaller(self) -> Iterator["Student"]:
        """On ever smaller pictures."""
        for graph, spec in smaller_inputs(self.graph, self.spec):
            heirs = dict(zip(self.graph.producers, graph.producers, strict=True))
            yield Student(graph, spec, tuple(replace(hint, tensor=heirs[hint.tensor]) for hint in self.hints))


def plain(graph: Graph) -> Graph:
    before = None
    while graph is not before:
        before = graph
        for rule in _PLAIN:
            graph = apply_rule(graph, rule)
    return graph
