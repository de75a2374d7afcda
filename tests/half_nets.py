"""Small networks that half arithmetic ruins, each in its own way, as blocks from map to map."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof.graph.graph import Tensor, Window, constant
from edgeproof.graph.half_runner import HalfOverflowError, HalfRunner
from edgeproof.spec.model import Output
from tests.blocks import Net
from tests.graphs import card_for

PIXELS = Tensor("pixels", (1, 8, 8, 3))


def _times(net, x, gain, filters=8, activation="NONE"):
    """A layer whose outputs are so many times their usual size."""
    weights, bias = net.filters(filters, 1, x.channels)
    return net.conv(x, weights * gain, bias * gain, activation=activation)


def _from(net, x, gain):
    """A layer that brings such outputs back."""
    weights, bias = net.filters(4, 1, x.channels)
    return net.conv(x, weights / gain, bias)


def over_channels(net, kind, x):
    axis = constant([3], np.int32)
    return net.emit(kind, [x, axis], (*x.shape[:3], 1), options=schema.ReducerOptionsT(True))


def layer_norm(net, x, epsilon):
    centred = net.binary("SUB", x, over_channels(net, "MEAN", x))
    variance = over_channels(net, "MEAN", net.binary("MUL", centred, centred))
    return net.binary("DIV", centred, net.emit("SQRT", [net.binary("ADD", variance, constant(epsilon))]))


def loud_layer_norm(net, x):
    return layer_norm(net, _times(net, x, 1000), 1e-6)


def faint_layer_norm(net, x):
    return layer_norm(net, _times(net, x, 3e-3), 1e-12)


def loud_length(net, x):
    x = _times(net, x, 300)
    return net.binary("MUL", x, net.emit("RSQRT", [over_channels(net, "SUM", net.emit("SQUARE", [x]))]))


def loud_layers(net, x):
    return _from(net, _times(net, x, 1e5, activation="RELU"), 1e5)


def loud_product(net, x):
    return _from(net, net.binary("MUL", _times(net, x, 500), _times(net, x, 500)), 500**2)


def faint_weights(net, x):
    """The ReLU6 and the tanh keep the weights from being levelled."""
    x = net.binary("MUL", net.emit("TANH", [_times(net, x, 1)]), constant(3e4))
    weights, bias = net.filters(4, 1, x.channels)
    return net.conv(x, weights / 1e4, bias, activation="RELU6")


def faint_filter(net, x):
    """One channel of the first layer is faint, and the next layer reads it alone."""
    x = net.binary("MUL", net.emit("TANH", [_times(net, x, 1)]), constant(30.0))
    weights, _ = net.filters(4, 1, x.channels)
    weights[0] /= 5000
    faint = net.slice(net.emit("TANH", [net.conv(x, weights / 3)]), 0, 1)
    return _from(net, faint, 1e-3)


def faint_layers(net, x):
    return _from(net, _times(net, x, 1e-4, activation="RELU"), 1e-4)


def loud_pool(net, x):
    """Each value and their mean are in range, and their sum is not."""
    x = _times(net, x, 5000, activation="RELU")
    return _from(net, net.pool("AVERAGE_POOL_2D", x, Window((8, 8), (8, 8))), 5000)


def long_pool(net, x):
    """Its 18,496 terms are too many to add up, and its factor is flushed."""
    x = net.repeat_pixels(_times(net, x, 1, activation="RELU"), 17, 17)
    return net.pool("AVERAGE_POOL_2D", x, Window(x.shape[1:3]))


def large_logits(net, x):
    """What they have in common leaves no bits for their differences."""
    weights, bias = net.filters(4, 1, x.size)
    logits = net.dense(net.reshape(x, (1, x.size)), weights[:, 0, 0], bias + 3000)
    return net.emit("SOFTMAX", [logits], options=schema.SoftmaxOptionsT(beta=1.0))


def cancelling_sum(net, x):
    """Its running sum overflows, though no input, weight or result is large."""
    x = net.concat([net.emit("ABS", [_times(net, x, 1)])] * 32)
    weights = np.repeat([[1000.0, -1000.0]], x.channels // 2, axis=1)
    return net.conv(x, weights.reshape(1, 1, 1, -1) + net.random.normal(size=(4, 1, 1, x.channels)))


def stalling_sum(net, x):
    """Each term is too small to move the bias."""
    x = net.concat([net.emit("ABS", [_times(net, x, 1)])] * 32)
    return net.conv(x, np.full((4, 1, 1, x.channels), 0.02), 1000.0)


def loud_output(net, x):
    return _times(net, x, 1e5)


RESCALABLE = (
    loud_layer_norm,
    faint_layer_norm,
    loud_length,
    loud_layers,
    loud_product,
    faint_weights,
    faint_filter,
    faint_layers,
    loud_pool,
    long_pool,
    large_logits,
)
HOPELESS = (cancelling_sum, stalling_sum, loud_output)


def network(block):
    net = Net(0)
    x = net.layer(net.binary("MUL", PIXELS, constant(1 / 128)), 8, 3, activation="RELU")
    return replace(net.graph(PIXELS, block(net, x)), images=frozenset([PIXELS]))


def card_of(graph, precision="float16"):
    card = card_for(graph, precision)
    outputs = tuple(Output(name=f"y{index}", shape=y.shape) for index, y in enumerate(graph.outputs))
    return card.model_copy(update={"spec": card.spec.model_copy(update={"outputs": outputs})})


def in_half(graph, images):
    """The emulated outputs, which are all NaN if one overflows."""
    runner = HalfRunner(graph)
    try:
        return np.array([runner.on_sample([image])[0].ravel() for image in images])
    except HalfOverflowError:
        return np.full((len(images), graph.outputs[0].size), np.nan)


def error_of(actual, expected):
    """As a share of the spread between samples, and infinite for a NaN."""
    return np.nan_to_num(
        np.sqrt(np.square(actual - expected).mean() / expected.var(0).mean()), nan=np.inf, posinf=np.inf
    )
