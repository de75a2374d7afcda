import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.export.writers.onnx_file import write_onnx
from edgeproof.export.writers.tflite_file import write_tflite
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.graph import Window
from edgeproof.graph.layers import filters_of
from edgeproof.quantize.assignment import OTHER_RUNTIMES
from edgeproof.quantize.equalize import equalize, stretch_gates
from edgeproof.quantize.settings import PLAIN, Settings
from edgeproof.quantize.statistics import measure_channel_ranges
from edgeproof.runtime_bench.running import placements
from edgeproof.runtime_bench.targets import open_target
from edgeproof.spec.evaluator import evaluate
from edgeproof.support.lazy import Lazy
from tests import blocks
from tests.graphs import (
    card_for,
    classifier,
    images_for,
    quantize_classifier,
    run_onnx,
    run_tflite,
    seeds,
    stacks,
)

ALL_INT8 = Settings().without("mixed_precision")


class HostileNet(blocks.Net):
    """Dead and constant channels, huge biases, and layers whose sizes are far apart."""

    def filters(self, count, size, channels):
        weights, bias = super().filters(count, size, channels)
        weights *= self.random.choice([0, 1e-20, 1e-6, 1, 1, 1, 30], (count, 1, 1, 1))
        bias *= self.random.choice([0, 1e-9, 1, 1, 1e4], count)
        whole = self.pick(0, 1e-8, 1e-3, 1, 1, 1, 1e3)
        return weights * whole, bias * self.pick(whole, 1)


def prepared(stack, seed, files=Files.TFLITE_INT8, net_type=blocks.Net):
    return RewritePlan(files).before_quantizing(classifier(stack, seed, net_type))[0]


def mean_kl(graph, images, actual):
    [check] = evaluate(card_for(graph).spec.outputs, [[actual]], [[run_tflite(graph, images)]]).result()
    return check.distance.value


def kl_on_new_images(graph, quantized):
    images = images_for(graph, 32, seed=1)
    return mean_kl(graph, images, run_tflite(quantized, images))


def uneven_channels(net, x):
    """Channels that peak a thousand times apart, all of which matter."""
    sizes = np.geomspace(0.03, 30, 8)
    weights, bias = net.filters(8, 1, x.channels)
    x = net.conv(x, weights * sizes[:, None, None, None], bias * sizes, activation="RELU")
    weights, bias = net.filters(8, 1, 8)
    return net.conv(x, 3 * weights / sizes, bias)


@pytest.mark.parametrize("rescale", [equalize, stretch_gates])
@given(stack=stacks, seed=seeds)
def test_rescaling_channels_changes_no_output(rescale, stack, seed):
    graph = prepared([blocks.squeeze_and_excite, *stack], seed)
    images = images_for(graph, 8)
    rescaled, extents = rescale(graph, measure_channel_ranges(graph, images[:, None])[0])
    checked = images if rescale is stretch_gates else images_for(graph, 8, seed=1)
    np.testing.assert_allclose(run_tflite(rescaled, checked), run_tflite(graph, checked), atol=1e-4)
    for tensor, extent in measure_channel_ranges(rescaled, images[:, None])[0].items():
        np.testing.assert_allclose(
            extents[tensor].size, extent.size, rtol=1e-3, atol=1e-3 * extent.size.max()
        )


def test_rounding_does_not_build_up_over_hundreds_of_random_residual_blocks():
    def block(net, x):
        weights, bias = net.filters(x.channels, 1, x.channels)
        return net.binary("ADD", x, net.conv(x, weights / 50, bias / 50))

    def pool(net, x):
        return net.pool("AVERAGE_POOL_2D", x, Window(x.shape[1:3]))

    graph = prepared([block] * 600 + [pool], seed=0)
    quantized = quantize_classifier(graph, images_for(graph, 16), Settings().for_random_weights(graph))
    assert kl_on_new_images(graph, quantized.graph) < 5e-4  # 1e-3 with the ranges of a shallow net


@settings(max_examples=20)
@given(stack=stacks, seed=seeds)
def test_both_formats_stay_close_to_float(stack, seed):
    for files, run in (Files.TFLITE_INT8, run_tflite), (Files.ONNX_INT8, run_onnx):
        graph = prepared(stack, seed, files)
        quantized, _ = RewritePlan(files).after_quantizing(
            quantize_classifier(graph, images_for(graph, 48), ALL_INT8).graph
        )
        images = images_for(graph, 16, seed=1)
        assert mean_kl(graph, images, run(quantized, images)) < 0.005


@settings(max_examples=30)
@given(stack=stacks, seed=seeds, recipe=strategies.sampled_from([Settings(), PLAIN]))
def test_any_weights_give_files_that_load_and_run(stack, seed, recipe):
    for files, run in (Files.TFLITE_INT8, run_tflite), (Files.ONNX_INT8, run_onnx):
        graph = prepared(stack, seed, files, HostileNet)
        images = images_for(graph, 8)
        quantized, _ = RewritePlan(files).after_quantizing(quantize_classifier(graph, images, recipe).graph)
        np.testing.assert_allclose(run(quantized, images).sum(1), 1, atol=1e-4)


@pytest.mark.parametrize("net_type", [blocks.Net, HostileNet])
def test_every_kind_of_block_runs_on_the_fast_path(tmp_path, net_type):
    paths = []
    for files, write, suffix in (
        (Files.TFLITE_INT8, write_tflite, "tflite"),
        (Files.ONNX_INT8, write_onnx, "onnx"),
    ):
        for seed in range(3):
            graph = prepared(blocks.INTEGER_BLOCKS[seed::3], seed, files, net_type)
            graph, _ = RewritePlan(files).after_quantizing(
                quantize_classifier(graph, images_for(graph, 8), ALL_INT8).graph
            )
            paths.append(tmp_path / f"{seed}.{suffix}")
            paths[-1].write_bytes(write(graph, card_for(graph, "int8")))
    with open_target("cpu") as target:
        for path, placement in zip(paths, placements(target, paths), strict=True):
            assert (placement.outside, placement.in_float) == ((), ()), path.name


@given(stack=stacks, seed=seeds, recipe=strategies.sampled_from([ALL_INT8, PLAIN]))
def test_no_pair_of_products_overflows_16_bits(stack, seed, recipe):
    graph = prepared(stack, seed, Files.ONNX_INT8)
    graph, _ = RewritePlan(Files.ONNX_INT8).after_quantizing(
        quantize_classifier(graph, images_for(graph, 8), recipe).graph
    )
    for op in graph.ops:
        if op.kind == "CONV_2D":
            weights = filters_of(op).reshape(op.output.channels, -1).astype(int)
            assert 255 * np.abs(weights[:, :-1:2] + weights[:, 1::2]).max() < 2**15


def test_the_passes_rescue_a_net_that_the_plain_recipe_ruins():
    graph = prepared([uneven_channels], seed=0)
    plain, ours = (
        quantize_classifier(graph, images_for(graph, 64), recipe).graph for recipe in (PLAIN, ALL_INT8)
    )
    assert kl_on_new_images(graph, plain) > 0.05 > 0.002 > kl_on_new_images(graph, ours)


def test_float_layers_are_the_ones_that_int8_harms():
    graph = prepared([blocks.residual, uneven_channels, *[blocks.residual] * 3], seed=0)
    harmed = max((op for op in graph.ops if op.has_weights), key=lambda op: np.abs(op.weights).max())
    result = quantize_classifier(
        graph, images_for(graph, 64), Settings(budget=0.02).without("equalize"), OTHER_RUNTIMES
    )
    floats = [layer.name for layer in result.layers if layer.precision == "float32"]
    assert harmed.output.name in floats
    assert len(floats) <= 3
    all_int8 = quantize_classifier(graph, images_for(graph, 64), ALL_INT8.without("equalize")).graph
    assert kl_on_new_images(graph, result.graph) < kl_on_new_images(graph, all_int8) / 3


def test_a_net_within_its_budget_gets_no_float_layer():
    graph = prepared([blocks.residual], seed=0)
    assert {
        layer.precision for layer in quantize_classifier(graph, images_for(graph, 64), Settings()).layers
    } == {"int8"}


def test_nothing_is_fitted_to_an_outlier_image():
    graph = prepared([blocks.residual], seed=0)
    dull = np.random.default_rng(0).integers(118, 123, (30, *graph.inputs[0].shape[1:]), np.uint8)
    glaring = np.random.default_rng(0).choice(np.uint8([0, 255]), (1, *graph.inputs[0].shape[1:]))
    tight = ALL_INT8.without("leave_room")
    clean, spoilt = (quantize_classifier(graph, images, tight) for images in (dull, [*glaring, *dull]))
    assert write_graph(spoilt.graph) == write_graph(clean.graph)


def test_the_same_images_give_the_same_bytes():
    first, second = (prepared([blocks.shuffled_halves, blocks.hard_swish], seed=0) for _ in range(2))
    images = images_for(first, 16)
    assert write_graph(quantize_classifier(first, images, Settings()).graph) == write_graph(
        quantize_classifier(second, images, Settings()).graph
    )


def test_calibration_holds_no_more_for_more_images():
    graph = prepared([blocks.residual], seed=0)

    def peak_bytes(count):
        tracemalloc.start()
        quantize_classifier(graph, Lazy(lambda seed: images_for(graph, 1, seed)[0], range(count)), ALL_INT8)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(3000) < 1.1 * peak_bytes(300)
