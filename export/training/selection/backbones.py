"""The pretrained networks that a search chooses from, each at any depth and input size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import keras
import numpy as np
from ai_edge_litert.schema_py_generated import SoftmaxOptionsT

from edgeproof.export.resizing import with_input_shape
from edgeproof.export.training.executor import plain
from edgeproof.export.training.fine_tuning import classifier_on
from edgeproof.export.training.job import seeing_whole_square
from edgeproof.export.training.probe import LinearProbe
from edgeproof.export.training.selection import SMALLEST_SIZE
from edgeproof.graph.builder import Builder
from edgeproof.graph.graph import Graph
from edgeproof.models.lowering import lower
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import Source, ZooNet
from edgeproof.models.zoo import load
from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.errors import EdgeproofError


class Net(NamedTuple):
    """Of the zoo."""

    name: str
    width: float = 1.0

    def __str__(self) -> str:
        return self.name + f"_{self.width:g}" * (self.width != 1)


# From fast to slow on ARM. The older families need several times as long for the same accuracy.
USUAL = (
    Net("mobilenet_v3_small"),
    Net("mobilenet_v4_small"),
    Net("mobilenet_v3_large"),
    Net("mobilenet_v2"),
    Net("efficientnet_b0"),
    Net("mobilenet_v4_medium"),
)
NARROW = (Net("mobilenet_v3_small", 0.5), Net("mobilenet_v4_small", 0.5))
FULL_SIZE = 224  # at which they learnt ImageNet
# A size just over a multiple of 16 adds a row to each late map, and much time for its few pixels.
SIZES = (*range(SMALLEST_SIZE, 128, 8), *range(128, FULL_SIZE + 1, 16))
_FEWEST_LAYERS = 6  # before which a network sees only colours and edges


def source_of(net: Net, request: ModelRequest) -> Source:
    """With its pretrained weights, which this may download."""
    source = resolve(replace(request, model=net.name, width=net.width, size=None, labels=None))
    if not (isinstance(source.net, ZooNet) and source.weights.trained):
        raise EdgeproofError(
            f"{net} has no ImageNet weights here, and a budget's search starts from those. "
            "Leave the model out, or train it without a budget and then use `edgeproof shrink`."
        )
    return seeing_whole_square(source)


class Backbone:
    """It may end at any of its activations. The mean of that map is then its features."""

    def __init__(self, net: Net, source: Source) -> None:
        self.net, self.source, model = net, source, load(source)
        activations = (layer.output for layer in model.layers if isinstance(layer, keras.layers.Activation))
        maps = [x for x in activations if len(x.shape) == 4 and x.shape[1] > 1]
        if not maps[_FEWEST_LAYERS:]:
            raise EdgeproofError(f"{net} cannot serve as a backbone. Leave the model out.")
        self.model = keras.Model(model.input, maps)
        self.graph = plain(lower(self.model))

    def candidates(self, size: int | None) -> Iterator[list["Candidate"]]:
        """A list for each depth, the whole network first. Each goes from small inputs to large ones."""
        sizes = [size] if size else SIZES
        for depth in reversed(range(_FEWEST_LAYERS, len(self.graph.outputs) + 1)):
            yield [Candidate(self, depth, one) for one in sizes]

    def whole(self) -> "Candidate":
        return Candidate(self, len(self.graph.outputs), FULL_SIZE)


@dataclass(frozen=True)
class Candidate:
    backbone: Backbone
    depth: int  # in activations
    size: int

    def __str__(self) -> str:
        return f"{self.backbone.net} at {self.size} pixels"

    @property
    def is_cut(self) -> bool:
        return self.depth < self.backbone.whole().depth

    @property
    def preprocess(self) -> Preprocess:
        return self.backbone.source.preprocess.model_copy(update={"height": self.size, "width": self.size})

    @cached_property
    def features(self) -> Graph:
        whole, builder = self.backbone.graph, Builder()
        pooled = builder.mean(whole.outputs[self.depth - 1])
        graph = Graph.between(whole.inputs, [pooled], {**whole.producers, **builder.producers})
        if not (resized := with_input_shape(graph, (1, *self.preprocess.shape))):
            raise EdgeproofError(f"{self.backbone.net} cannot take {self.size} pixels. Leave the model out.")
        return resized

    def graph(self, probe: LinearProbe) -> Graph:
        """From raw pixels to probabilities."""
        features, builder = self.features, Builder()
        logits = builder.dense(features.outputs[0], probe.kernel.T, probe.bias)
        probabilities = builder.emit("SOFTMAX", [logits], options=SoftmaxOptionsT(1.0))
        return Graph.between(features.inputs, [probabilities], {**features.producers, **builder.producers})

    def untrained_graph(self, classes: int) -> Graph:
        """For its costs."""
        kernel = np.random.default_rng(0).normal(0, 0.1, (self.features.outputs[0].channels, classes))
        return self.graph(LinearProbe(kernel, np.zeros(classes)))

    def keras_model(self, probe: LinearProbe) -> keras.Model:
        """The same as `graph`, with weights of its own."""
        maps = self.backbone.model
        pooled = keras.layers.GlobalAveragePooling2D(name="features")(maps.outputs[self.depth - 1])
        return at_size(classifier_on(maps.input, pooled, probe), self.size)


def at_size(model: keras.Model, size: int) -> keras.Model:
    """A copy."""
    copy = keras.models.clone_model(model, keras.Input((size, size, model.input_shape[-1]), name="pixels"))
    copy.set_weights(model.get_weights())
    return copy
