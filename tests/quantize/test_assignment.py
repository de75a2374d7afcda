"""Which ops get which arithmetic."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings

from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.graph.graph import Tensor
from edgeproof.graph.op_versions import oldest_runtime
from edgeproof.quantize.assignment import OTHER_RUNTIMES, PHONES, Assigner, Assignment, Devices, ops_around
from edgeproof.quantize.costs import Core
from edgeproof.quantize.kinds import integer_ops
from edgeproof.quantize.probing import Judge, with_rounding
from edgeproof.quantize.quantizer import quantize
from edgeproof.quantize.scales import quantization_of
from edgeproof.quantize.settings import ANY_DROP, Settings
from tests import blocks
from tests.blocks import Net
from tests.graphs import card_for, classifier, images_for, run_tflite, seeds


def assigner_of(graph, devices):
    return Assigner(graph, integer_ops(graph), devices)


@settings(max_examples=10)
@given(seed=seeds)
def test_the_cut_is_as_cheap_as_the_best_of_all_assignments(seed):
    net, x = Net(seed), Tensor("x", (1, 12, 12, 16))
    wide = net.spatial(net.layer(x, net.pick(16, 64)), net.pick(3, 5))
    graph = net.graph(x, net.layer(net.spatial(net.binary("ADD", x, net.layer(wide, 16))), 8))
    assigner, outputs = assigner_of(graph, Devices(Core.A76_HALF, has_dynamic=False)), list(graph.producers)
    harms = dict(zip(outputs, net.random.exponential(0.03, len(outputs)) ** 2 * 30, strict=True))
    around = {x: {op.output for op in ops_around(graph, x)} for x in outputs}

    def price(assignment):
        harm = sum(harm * assignment.harm_left(around[x], x) for x, harm in harms.items())
        return assigner.relative_cost(assignment) @ [1, 0.1] + harm

    choices = product([False, True], repeat=len(outputs))
    every = (Assignment(frozenset(np.array(outputs)[list(choice)])) for choice in choices)
    assert price(assigner.best(harms, 0.1)) == pytest.approx(min(map(price, every)), abs=1e-4)


def wide_layers(net, x):
    return net.layer(net.layer(x, 768, activation="RELU"), 768, activation="RELU")


def depthwise_stack(net, x):
    """Half precision runs it faster than int8 does, and float32 far slower."""
    x = net.repeat_pixels(net.layer(x, 64), 3, 3)
    for _ in range(4):
        x = net.spatial(x, 5)
    return net.layer(net.as_map(net.mean(x)), 4)


def float_kinds(graph, devices, **changes):
    samples = [(image,) for image in images_for(graph, 32)]
    layers = quantize(graph, card_for(graph).spec, samples, Settings(**changes), devices).layers
    return [layer.kind for layer in layers if layer.precision == "float32"]


def prepared(*stack):
    return RewritePlan(Files.TFLITE_INT8).before_quantizing(classifier(stack, seed=0))[0]


def test_half_precision_is_taken_for_speed_only_where_no_older_core_pays_for_it():
    graph = prepared(wide_layers, depthwise_stack)
    assert float_kinds(graph, Devices(Core.A76_HALF)).count("DEPTHWISE_CONV_2D") == 4
    assert float_kinds(graph, PHONES) == float_kinds(graph, OTHER_RUNTIMES) == []


def test_with_any_drop_no_layer_stays_in_float_for_accuracy():
    graph = prepared(blocks.residual)
    assert float_kinds(graph, OTHER_RUNTIMES, budget=1e-5)
    assert not float_kinds(graph, OTHER_RUNTIMES, budget=1e-5, max_drop=ANY_DROP)


def test_a_wide_layer_whose_output_must_stay_float_gets_dynamic_range():
    net, x = Net(0), Tensor("x", (1, 8, 8, 16))
    logits = net.layer(net.layer(net.as_map(net.mean(net.layer(x, 512))), 1024, activation="RELU"), 1000)
    graph = net.graph(x, logits)
    assert assigner_of(graph, PHONES).best({logits: 0.1}, 1).dynamic == {logits}
    assert (
        not assigner_of(graph, OTHER_RUNTIMES).best({logits: 0.1}, 1).floats
    )  # the file would be far larger


def test_no_dynamic_range_layer_puts_a_large_map_back_into_float32():
    net, x = Net(0), Tensor("x", (1, 28, 28, 256))
    gate = net.layer(net.as_map(net.mean(x)), 256)
    graph = net.graph(x, net.spatial(net.binary("MUL", x, gate), 5))
    harms = dict.fromkeys(graph.producers, 1.0)
    assert gate in assigner_of(graph, PHONES.without_half()).best({gate: 1.0}, 1).dynamic
    assert gate in (in_half := assigner_of(graph, PHONES).best(harms, 1)).floats - in_half.dynamic


def test_a_dynamic_range_layer_has_int8_weights_and_the_float_layers_outputs(monkeypatch):
    graph = prepared()
    head, images = graph.ops[-3].output, images_for(graph, 32, seed=1)
    samples, spec = [(image,) for image in images_for(graph, 64)], card_for(graph).spec

    def quantized(assignment):
        monkeypatch.setattr("edgeproof.quantize.mixed.MixedPrecision._best", lambda *_: assignment)
        return quantize(graph, spec, samples, Settings(max_drop=ANY_DROP)).graph

    behind = frozenset(op.output for op in graph.ops[-3:])
    dynamic = quantized(Assignment(behind, frozenset([head])))
    [layer] = (op for op in dynamic.ops if op.is_dynamic)
    assert (layer.weights.dtype, layer.bias.dtype, oldest_runtime([layer])) == (np.int8, np.float32, "2.4.0")
    np.testing.assert_allclose(run_tflite(dynamic, images), run_tflite(graph, images), rtol=0.1)


def test_the_steady_harm_varies_less_between_sets_of_samples_than_the_kl():
    graph = prepared(blocks.residual)
    head = graph.ops[-3]
    sure = replace(head, inputs=(head.input, replace(head.inputs[1], data=8 * head.weights), head.inputs[2]))
    graph = replace(graph, ops=(*graph.ops[:-3], sure, *graph.ops[-2:]))
    rounded = with_rounding(graph, {head.input: quantization_of(-8, 8)})
    sets = ([(image,) for image in images_for(graph, 12, seed)] for seed in range(16))
    judges = [Judge(graph, card_for(graph).spec, samples) for samples in sets]
    plain, steady = np.log([[one.mean_harms(rounded)[0], one.steady_harms(rounded)[0]] for one in judges]).T
    assert steady.std() < 0.8 * plain.std()
