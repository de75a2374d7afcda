"""Each pass has a network that does worse without it."""

from dataclasses import fields

import numpy as np
import pytest

from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.graph.gates import gates_in
from edgeproof.graph.graph import Tensor, constant
from edgeproof.graph.runner import Runner
from edgeproof.quantize.settings import DETECTOR_PASSES, PASSES, VALUE_PASSES, Settings
from tests import blocks
from tests.blocks import Net
from tests.graphs import classifier, images_for, quantize_classifier
from tests.quantize import glare
from tests.quantize.nets import WIDTH, dense, error_with, network, one_layer
from tests.quantize.parts import SIDE, at_defect, in_int8, inspector, photos

CONSTRAINTS = {
    "symmetric",
    "integer_outputs",
    "one_dense_scale",
}  # a runtime asks for these; they gain nothing
COSTS = {}


def cost_of(case):
    """A case has the name of its pass, and gives an error or a count of slow ops under some settings."""
    COSTS[case.__name__] = case
    return case


def in_int8_throughout(settings, *others):
    """Float layers, and `others`, would make up for the pass that is missing."""
    return settings.without("mixed_precision", "float_ends", *others)


def uneven_channels(net, x):
    sizes = np.geomspace(0.001, 1, WIDTH)
    return [net.dense(dense(net, x, gain=sizes), net.filters(2, 1, WIDTH)[0][:, 0, 0] / sizes)]


@cost_of
def leave_room(settings):
    net, pixels, logits = inspector()
    graph = net.graph(pixels, logits)
    return np.abs(
        at_defect(in_int8(graph, photos(40), in_int8_throughout(settings))) - at_defect(graph)
    ).max()


@cost_of
def weigh_detections(settings):
    return glare.drift_with(in_int8_throughout(settings))


@cost_of
def equalize(settings):
    return error_with(in_int8_throughout(settings), network(uneven_channels))


@cost_of
def stretch_gates(settings):
    """Half of the channels have a gate that is nearly shut, and weights that make up for it."""
    net, x = Net(0), Tensor("x", (1, 4, 4, 8))
    sizes = np.tile([2, 0.05], 4)
    weights = net.filters(8, 1, 8)[0] * sizes[:, None, None, None] / 2
    signal = net.layer(x, 8)
    gate = net.conv(net.as_map(net.mean(signal)), weights, sizes, activation="RELU6")
    y = net.conv(net.binary("MUL", signal, gate), net.filters(2, 1, 8)[0] / sizes)
    return error_with(in_int8_throughout(settings, "equalize"), net.graph(x, y))


@cost_of
def clip_ranges(settings):
    """One photo of many drives a map to a peak, which the next layer's ReLU6 cuts off anyway."""
    net, pixels = Net(0), Tensor("pixels", (1, SIDE, SIDE, 3))
    redness = net.conv(pixels, np.reshape([2.1, -1, -1.1], (1, 1, 1, 3)), activation="RELU")
    graph = net.graph(pixels, net.conv(redness, np.full((1, 1, 1, 1), 0.07), activation="RELU6"))
    samples = [*photos(100), *photos(1, defect=(220, 60, 60))]
    quantized = in_int8(graph, samples, in_int8_throughout(settings, "leave_room", "refit", "correct_bias"))
    [expected], [actual] = (Runner(one).on_samples(photos(8, seed=1)) for one in (graph, quantized))
    return np.std(actual - expected)


@cost_of
def refit(settings):
    """A large weight for a dead input leaves the first layer's others few levels. The next can undo that."""
    net, x = Net(0), Tensor("x", (1, 8, 8, 4))
    is_dead = np.arange(5) == 0
    spread = net.conv(x, np.eye(5, 4, -1)[:, None, None])
    coarse = net.conv(spread, np.where(is_dead, 20, net.filters(8, 1, 5)[0]))
    return error_with(in_int8_throughout(settings, "equalize", "gptq"), net.graph(x, net.layer(coarse, 2)))


@cost_of
def gptq(settings):
    """Inputs that move together can make up for each other's coarse weights."""
    net, x = Net(0), Tensor("x", (1, 8, 8, 2))
    is_dead = np.arange(128) == 0
    hidden = net.conv(x, net.filters(128, 1, 2)[0] * ~is_dead[:, None, None, None])
    y = net.conv(hidden, np.where(is_dead, 5, net.filters(8, 1, 128)[0]))
    return error_with(in_int8_throughout(settings, "equalize"), net.graph(x, y))


@cost_of
def correct_bias(settings):
    """Inputs far from zero turn the rounding of the weights into an offset."""
    net, x = Net(0), Tensor("x", (1, 8))
    weights = net.filters(8, 1, WIDTH)[0][:, 0, 0]
    y = net.dense(dense(net, x, offset=10), np.where(np.arange(WIDTH) == 0, 2, weights))
    return error_with(in_int8_throughout(settings, "equalize"), net.graph(x, y))


@cost_of
def mixed_precision(settings):
    return error_with(settings.without("equalize", "float_ends"), network(uneven_channels))


@cost_of
def float_ends(settings):
    def cheap_last_layer(net, x):
        return one_layer(net, dense(net, dense(net, x, 1024)))

    return error_with(settings.without("mixed_precision", "standardize"), network(cheap_last_layer))


@cost_of
def standardize(settings):
    return error_with(in_int8_throughout(settings), network(one_layer))


def quantized_for_cpu(block, settings):
    graph, plan = classifier([block], seed=0), RewritePlan(Files.TFLITE_INT8)
    quantized = quantize_classifier(plan.before_quantizing(graph)[0], images_for(graph, 16), settings)
    return plan.after_quantizing(quantized.graph)[0]


@cost_of
def band_gates(settings):
    return len(list(gates_in(quantized_for_cpu(blocks.hard_swish, in_int8_throughout(settings)))))


@cost_of
def prefer_float_kernels(settings):
    def prelu(net, x):
        return net.layer(net.emit("PRELU", [x, constant(np.full((1, 1, x.channels), 0.2))]))

    graph = quantized_for_cpu(prelu, in_int8_throughout(settings))
    return sum(op.kind == "PRELU" and op.output.quantization is not None for op in graph.ops)


@pytest.mark.parametrize("name", COSTS)
def test_a_pass_is_on_by_default_and_takes_a_third_off_its_cost(name):
    assert COSTS[name](Settings()) < 2 / 3 * COSTS[name](Settings().without(name))


def test_every_pass_has_a_case():
    switches = {field.name for field in fields(Settings) if field.type is bool}
    assert COSTS.keys() == (switches - CONSTRAINTS) | {*PASSES, *VALUE_PASSES, *DETECTOR_PASSES}
