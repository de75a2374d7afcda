"""A network on its way to being small, and its hints."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeproof.export.resizing import smaller_inputs
from edgeproof.export.training.distillation import FEWEST_FEATURES
from edgeproof.export.training.executor import plain
from edgeproof.graph.graph import Graph, Tensor
from edgeproof.graph.layers import mixes_channels
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array

_LARGEST_MAP = 2**17  # values, as each view's are kept. ResNet-50's last map is under it.


@dataclass(frozen=True)
class Hint:
    """An inner value of the teacher that a student learns too. It tells far more than a few classes do."""

    tensor: Tensor
    number: int  # of the original's hint that it stands for
    channels: Array  # their places in that one

    @property
    def is_map(self) -> bool:
        return _is_map(self.tensor)


def hints_of(graph: Graph) -> tuple[Hint, ...]:
    found = dict.fromkeys(x for x in (_features(graph), _last_map(graph)) if x and x not in graph.outputs)
    return tuple(Hint(x, number, np.arange(x.channels)) for number, x in enumerate(found))


def _features(graph: Graph) -> Tensor | None:
    """What the last layer reads, if that is a vector."""
    x = next((op.input for op in reversed(graph.ops) if mixes_channels(op)), None)
    return x if x and x in graph.producers and x.size == x.channels >= FEWEST_FEATURES else None


def _last_map(graph: Graph) -> Tensor | None:
    """The last that all the signal passes through, before any layer that widens it for the pooling."""
    maps = [x for x in _waists(graph) if _is_map(x) and x.size <= _LARGEST_MAP]
    read = [place for place, x in enumerate(maps) if any(map(mixes_channels, graph.consumers.get(x, ())))]
    return min(reversed(maps[max(read, default=0) :]), key=lambda x: x.size, default=None)


def _waists(graph: Graph) -> Iterator[Tensor]:
    """The tensors behind a layer that nothing goes around."""
    last_reader = {x: op for op in graph.ops for x in op.variables}
    live, is_behind_layer = set(graph.inputs), False
    for op in graph.ops:
        live = {x for x in live if last_reader.get(x) is not op or x in graph.outputs} | set(op.outputs)
        is_behind_layer |= op.has_weights
        if is_behind_layer and len(live) == 1:
            yield op.output


def _is_map(x: Tensor) -> bool:
    return len(x.shape) == 4 and x.size > x.channels


def resampled(maps: Array, theirs: list[Array], ours: list[Array]) -> Array:
    """From one grid of `centres` to another, with a triangle filter that is as wide as the coarser step."""
    for axis, old, new in zip((1, 2), theirs, ours, strict=True):
        if not np.array_equal(old, new):
            step = np.diff(new if len(new) > 1 else [0, 1])[0]
            nearness = 1 - np.abs(np.clip(new, old[0], old[-1])[:, None] - old) / step
            weights = np.maximum(nearness, 0).astype(np.float32)
            weights /= weights.sum(1, keepdims=True)
            maps = np.moveaxis(np.tensordot(weights, maps, (1, axis)), 0, axis)
    return maps


def centres(graph: Graph, x: Tensor) -> list[Array]:
    """Where the rows and the columns of a map look, as shares of the input's height and width."""
    places = [np.arange(side, dtype=float) for side in x.shape[1:3]]
    while (op := graph.producers.get(x)) and (source := next(filter(_is_map, op.variables), None)):
        window, pads = op.window, op.spatial_pads or op.window.pads
        for axis in range(2):
            places[axis] = places[axis] * window.stride[axis] + (window.span[axis] - 1) / 2 - pads[axis][0]
        x = source
    return [(own + 0.5) / side for own, side in zip(places, x.shape[1:3], strict=True)]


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
