"""Gates as lookup tables: whole where the channels are even, in bands where not, and else left open."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.graph.gates import gates_in
from edgeproof.graph.graph import constant
from edgeproof.quantize.channel_order import regions_of, reordered
from edgeproof.quantize.costs import CHANNEL_TILE
from edgeproof.quantize.settings import Settings
from tests import blocks
from tests.graphs import classifier, images_for, quantize_classifier, run_onnx, run_tflite, seeds, stacks

WIDE = 256
NO_FLOATS = Settings().without("mixed_precision")


def hard_swish(net, x):
    return net.emit("HARD_SWISH", [x])


def swish(net, x):
    return net.binary("MUL", x, net.emit("LOGISTIC", [x]))


def gated_block(activation, spread):
    """MobileNetV3's, in which the channels' sizes differ by up to `spread` times, in no order."""

    def block(net, x):
        sizes = spread ** -net.random.integers(0, 2, WIDE).astype(float) * 8
        x = activation(net, net.binary("MUL", net.layer(x, WIDE), constant(sizes)))
        x = activation(net, net.spatial(net.binary("MUL", x, constant(1 / sizes))))
        gate = net.layer(net.layer(net.as_map(net.mean(x)), 8, activation="RELU"), WIDE, activation="RELU6")
        return net.layer(net.binary("MUL", x, gate), 4)

    return block


def quantized(activation, spread, settings=NO_FLOATS, files=Files.TFLITE_INT8):
    graph = classifier([gated_block(activation, spread)], seed=0)
    prepared, _ = RewritePlan(files).before_quantizing(graph)
    return graph, quantize_classifier(prepared, images_for(graph, 32), settings).graph


def error_of(graph, original, run=run_tflite):
    unseen = images_for(original, 32, seed=1)
    return np.sqrt(np.mean(np.square(run(graph, unseen) - run_tflite(original, unseen))))


@pytest.mark.parametrize("activation", [hard_swish, swish])
@pytest.mark.parametrize("files", [Files.TFLITE_INT8, Files.ONNX_INT8])
def test_with_harm_to_spare_a_gate_is_one_function_of_its_input(activation, files):
    original, opened = quantized(activation, 1, replace(NO_FLOATS, harm_for_time=1e6), files)
    closed, _ = RewritePlan(files).after_quantizing(opened)
    assert not list(gates_in(closed))
    assert "SLICE" not in {op.kind for op in closed.ops[8:]}
    run = run_tflite if files in Files.TFLITE else lambda graph, images: run_onnx(graph, images, "int8")
    assert error_of(closed, original, run) < 1.1 * error_of(opened, original)


@pytest.mark.parametrize("activation", [hard_swish, swish])
def test_uneven_channels_go_into_bands_which_keep_the_accuracy_that_one_table_loses(activation):
    original, banded = quantized(activation, 64)
    assert all(1 < len(gate.bands) <= 8 for gate in gates_in(banded))
    tables, _ = RewritePlan(Files.TFLITE_INT8).after_quantizing(banded)
    assert not list(gates_in(tables))
    assert [op.kind for op in tables.ops[1:] if op.output.dtype.kind == "f"] == ["DEQUANTIZE", "SOFTMAX"]
    assert error_of(tables, original) == pytest.approx(error_of(banded, original), rel=0.15)
    one_table = quantized(activation, 64, replace(NO_FLOATS, harm_for_time=1e9))[1]
    assert error_of(tables, original) < error_of(one_table, original) / 2


def test_where_time_is_worth_nothing_uneven_gates_stay_open():
    _, graph = quantized(hard_swish, 64, replace(NO_FLOATS, harm_for_time=-1e9))
    assert len(list(gates_in(RewritePlan(Files.TFLITE_INT8).after_quantizing(graph)[0]))) == 2


def test_an_open_swish_gets_slopes_that_a_product_holds():
    original, opened = quantized(swish, 64, replace(NO_FLOATS, harm_for_time=-1e9))
    graph, matched = RewritePlan(Files.TFLITE_INT8).after_quantizing(opened)
    assert "slopes_as_product" in matched and not list(gates_in(graph))
    assert error_of(graph, original) == pytest.approx(error_of(opened, original), rel=0.15)


@pytest.mark.parametrize(("block", "kind"), [(blocks.hard_swish, "HARD_SWISH"), (blocks.swish, "LOGISTIC")])
def test_a_gate_that_stayed_in_float_closes_again(block, kind):
    original, plan = classifier([block], seed=0), RewritePlan(Files.TFLITE_INT8)
    closed, _ = plan.after_quantizing(plan.before_quantizing(original)[0])
    assert kind in {op.kind for op in closed.ops}
    assert not any(
        op.kind == "DEPTHWISE_CONV_2D" or (op.kind == "MUL" and op.inputs[1].is_constant) for op in closed.ops
    )
    assert error_of(closed, original) < 1e-5


@settings(max_examples=25)
@given(stack=stacks, seed=seeds)
def test_any_order_of_a_regions_channels_changes_no_output(stack, seed):
    graph = classifier([blocks.inverted_bottleneck, *stack], seed)
    random, orders = np.random.default_rng(seed), {}
    for region in dict.fromkeys(regions_of(graph).values()):
        orders |= dict.fromkeys(region.tensors, random.permutation(region.tensors[0].channels))
    assert orders
    assert error_of(reordered(graph, orders), graph) < 1e-5


def with_wide_maps(kernel, stride):
    """Half of its channels are faint, in both gates, and the weights that read them make up for that."""

    def block(net, x):
        sizes = net.random.permutation(np.repeat([8, 1 / 8], 64))
        x = swish(
            net, net.binary("MUL", net.layer(net.layer(x, 64, activation="RELU"), 128), constant(sizes))
        )
        x = swish(net, net.spatial(x, kernel, stride))
        return net.layer(net.layer(net.binary("MUL", x, constant(1 / sizes)), 2048, activation="RELU"), 4)

    return block


@pytest.mark.parametrize(("kernel", "stride", "stays_apart"), [(3, 2, True), (5, 1, False)])
def test_bands_are_not_copied_where_the_layers_can_make_them(kernel, stride, stays_apart):
    graph, plan = classifier([with_wide_maps(kernel, stride)], seed=0), RewritePlan(Files.TFLITE_INT8)
    eager = replace(NO_FLOATS, harm_for_time=20)
    banded = quantize_classifier(plan.before_quantizing(graph)[0], images_for(graph, 16), eager).graph
    assert all(band.start % CHANNEL_TILE == 0 for gate in gates_in(banded) for band in gate.bands)
    apart, matched = plan.after_quantizing(banded)
    assert "convolve_each_band" in matched
    assert ({"depthwise_on_each_band", "band_from_concat"} <= set(matched)) == stays_apart
    joined = replace(plan, flipped=["convolve_each_band", "depthwise_on_each_band", "band_from_concat"])
    images = images_for(graph, 4, seed=1)
    np.testing.assert_array_equal(
        run_tflite(apart, images), run_tflite(joined.after_quantizing(banded)[0], images)
    )


def test_a_float_gate_leaves_its_scales_to_the_vector_of_a_squeeze_and_excite():
    original, plan = classifier([gated_block(hard_swish, 64)], seed=0), RewritePlan(Files.TFLITE_INT8)
    closed, matched = plan.after_quantizing(plan.before_quantizing(original)[0])
    assert "scale_the_vector" in matched
    scaled = [op.output for op in closed.ops if op.kind == "MUL" and op.inputs[1].is_constant]
    assert scaled and all(y.size == WIDE for y in scaled)
    assert error_of(closed, original) < 1e-5
