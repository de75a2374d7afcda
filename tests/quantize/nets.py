"""Small networks from arrays to plain values, and their errors in int8."""

import numpy as np

from edgeproof.graph.graph import Graph, Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.quantizer import quantize
from edgeproof.spec.model import ArrayInput, ModelSpec, Output
from tests.blocks import Net

WIDTH = 48


def dense(net, x, width=WIDTH, activation="RELU", gain=1.0, offset=0.0):
    weights, bias = net.filters(width, 1, x.channels)
    return net.dense(x, weights[:, 0, 0] * np.reshape(gain, (-1, 1)), bias * gain + offset, activation)


def spec_of(graph):
    return ModelSpec(
        inputs=tuple(ArrayInput(name=x.name, shape=x.shape) for x in graph.inputs),
        outputs=tuple(Output(name=f"y{i}", shape=y.shape) for i, y in enumerate(graph.outputs)),
    )


def noise_for(graph, count, seed=0, sizes=(1,)):
    random, pairs = np.random.default_rng(seed), list(zip(graph.inputs, sizes, strict=True))
    return [
        tuple(size * random.standard_normal(x.shape, np.float32) for x, size in pairs) for _ in range(count)
    ]


def worst_error(expected, actual):
    """Of any value in any output, over that value's own spread."""
    return max(
        np.sqrt(np.mean((a - e) ** 2, 0) / e.var(0)).max() for e, a in zip(expected, actual, strict=True)
    )


def error_with(settings, graph, sizes=(1,)):
    quantized = quantize(graph, spec_of(graph), noise_for(graph, 96, 0, sizes), settings)
    unseen = noise_for(graph, 64, 1, sizes)
    return worst_error(Runner(graph).on_samples(unseen), Runner(quantized.graph).on_samples(unseen))


def one_layer(net, x):
    return [dense(net, x, 2, "NONE", gain=np.array([10, 0.01]), offset=np.array([500, 0]))]


def network(head):
    net, x = Net(0), Tensor("x", (1, 8))
    return Graph.between([x], head(net, dense(net, dense(net, x))), net.producers)
