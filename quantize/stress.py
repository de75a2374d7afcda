"""Made-up inputs with every colour, edge and size of spot, to see how far a network's channels can go."""

from collections.abc import Sequence

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.graph import FLOAT32, Graph
from edgeproof.support.arrays import Array, Shape
from edgeproof.support.lazy import Lazy

_INPUTS = 16  # a few hundredths of the runs that calibration takes
_BOXES = 64  # in each input: enough to meet every colour, and few enough to leave flat areas
_GREY = 1 / 3  # of the boxes, since random colours are hardly ever near white or black
_ALL = 2**30  # wider than any input
# The height, width and channels of a patch.
_CHECKS = (
    (_ALL, _ALL, _ALL),
    (_ALL, _ALL, 1),
    (1, _ALL, _ALL),
    (_ALL, 1, _ALL),
    (1, 1, _ALL),
    (2, 2, 1),
    (8, 8, _ALL),
)


def stress_samples(graph: Graph, samples: Sequence[Sample]) -> Sequence[Sample]:
    """Pixels take any value, and each value of an array any that it spans in `samples`."""
    bounds = [_bounds(graph, place, samples) for place in range(len(graph.inputs))]

    def drawn(seed: int) -> Sample:
        random, pairs = np.random.default_rng(seed), zip(graph.inputs, bounds, strict=True)
        return tuple(low + (high - low) * _boxes(x.shape, random) for x, (low, high) in pairs)

    return Lazy(drawn, range(_INPUTS))


def extreme_samples(graph: Graph, samples: Sequence[Sample]) -> list[Sample]:
    """Each value at one of its bounds: plain, and in the stripes and checks that drive filters hardest."""
    bounds = [_bounds(graph, place, samples) for place in range(len(graph.inputs))]

    def patterned(widths: tuple[int, int, int], phase: int) -> Sample:
        pairs = zip(graph.inputs, bounds, strict=True)
        return tuple(np.where(_checks(x.shape, widths) == phase, low, high) for x, (low, high) in pairs)

    return [patterned(widths, phase) for widths in _CHECKS for phase in (0, 1)]


def _checks(shape: Shape, widths: tuple[int, int, int]) -> Array:
    """0 and 1 in turn along the last three axes, each time for so many places."""
    places = np.indices(shape, sparse=True)
    turns = (place // width for place, width in zip(places[::-1], widths[::-1], strict=False))
    return np.asarray(sum(turns, np.zeros(shape, int)) % 2)


def _bounds(graph: Graph, place: int, samples: Sequence[Sample]) -> tuple[Array, Array]:
    """Of one input. Integers may be indices, and keep to those of one sample."""
    x = graph.inputs[place]
    if x in graph.images or x.quantization:  # as an int8 network takes its pixels
        return np.array(0.0), np.array(255.0)
    low = high = np.reshape(samples[0][place], x.shape).astype(np.float64)
    for sample in samples if x.dtype == FLOAT32 else ():
        values = np.reshape(sample[place], x.shape)
        low, high = np.minimum(low, values), np.maximum(high, values)
    return low, high


def _boxes(shape: Shape, random: np.random.Generator) -> Array:
    """Plain boxes of all sizes on top of each other, in 0..1: the "dead leaves" model of a photo."""
    sides, channels = np.array(shape[:-1], int), shape[-1:]
    values = np.full(shape, random.random(channels), np.float32)
    sizes = np.rint(sides ** random.random((_BOXES, len(sides)))).astype(int)  # as many of each octave
    for size in sorted(sizes, key=np.prod, reverse=True):
        start = random.integers(sides - size + 1)
        is_grey = random.random() < _GREY
        values[tuple(map(slice, start, start + size))] = random.random(() if is_grey else channels)
    return values
