"""A network on its way to being small."""

from dataclasses import dataclass, replace

import numpy as np

from edgeproof.export.rewrites import activations, affine, layout, selections, sequences, slices, upsampling
from edgeproof.export.shrink.channels import mixes_channels
from edgeproof.export.training.distillation import FEWEST_FEATURES
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.graph import Graph, Tensor
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array

# These undo what a converter made of a layer. None ties the Graph to its widths or its input's size.
_PLAIN = (
    upsampling.tiles_as_resize,
    sequences.sequence_as_row,
    affine.open_pointwise_depthwise,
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
    features: Array  # the places that its last layer's inputs have in the original's, if those are taught

    @classmethod
    def of(cls, graph: Graph, spec: ModelSpec) -> "Student":
        """The original itself."""
        graph = plain(graph)
        x = last_layers_input(graph)
        is_vector = x is not None and x in graph.producers and x.size == x.channels >= FEWEST_FEATURES
        return cls(graph, spec, np.arange(x.size if x and is_vector else 0))

    @property
    def taught(self) -> Graph:
        """With the features as one more output."""
        features = [x] if len(self.features) and (x := last_layers_input(self.graph)) else []
        return replace(self.graph, outputs=(*self.graph.outputs, *features))


def plain(graph: Graph) -> Graph:
    before = None
    while graph is not before:
        before = graph
        for rule in _PLAIN:
            graph = apply_rule(graph, rule)
    return graph


def last_layers_input(graph: Graph) -> Tensor | None:
    return next((op.input for op in reversed(graph.ops) if mixes_channels(op)), None)
