"""Removing channels and blocks, and shrinking the input, on random graphs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from edgeproof.export.resizing import smaller_inputs
from edgeproof.export.shrink.allocation import Allocator, widths_under
from edgeproof.export.shrink.groups import (
    dependency_groups,
    pinning_ops,
    residual_blocks,
    without_blocks,
    without_channels,
)
from edgeproof.export.shrink.importance import Ranking, bundles
from edgeproof.export.shrink.latency_model import LatencyModel, Workload
from edgeproof.export.shrink.student import Student
from edgeproof.export.training.executor import plain, runs_in_batches, untrainable_op
from edgeproof.graph.graph import Tensor, Window
from edgeproof.graph.layers import filters_of, mixes_channels, per_filter, with_filters
from edgeproof.graph.memory import peak_bytes
from tests import blocks
from tests.blocks import INTEGER_BLOCKS, OTHER_BLOCKS, Net
from tests.graphs import card_for, classifier, images_for, run_tflite, seeds, stacks

ALL_BLOCKS = pytest.mark.parametrize("block", INTEGER_BLOCKS + OTHER_BLOCKS, ids=lambda block: block.__name__)


def pooled(stack, side=32, seed=0):
    net, pixels = Net(seed), Tensor("pixels", (1, side, side, 3))
    x = net.layer(pixels, 32, 3, 2, activation="RELU")
    for block in stack:
        x = block(net, x)
    x = net.mean(x)
    return plain(net.graph(pixels, net.dense(x, net.filters(10, 1, x.channels)[0].reshape(10, -1))))


def bottleneck(net, x, width=64):
    wide = net.spatial(net.layer(x, width, activation="RELU6"), activation="RELU6")
    return net.binary("ADD", x, net.layer(wide, x.channels))


def require_removal_equals_not_reading(graph, seed):
    groups, random = dependency_groups(graph), np.random.default_rng(seed)
    kept = np.ones(groups.count, bool)
    for group in random.permutation(np.concatenate(list(bundles(graph, groups))))[::2]:
        kept[group] = False
        kept[group] = not all(kept[own].any() for own in groups.of.values())
    ops = (
        with_filters(op, filters_of(op) * per_filter(op, kept[groups.of[op.input]]), op.bias)
        if mixes_channels(op)
        else op
        for op in graph.ops
    )
    deaf, pruned, images = (
        replace(graph, ops=tuple(ops)),
        without_channels(graph, groups, kept),
        images_for(graph, 2),
    )
    np.testing.assert_allclose(run_tflite(pruned, images), run_tflite(deaf, images), atol=1e-4)
    return (~kept).sum()


@ALL_BLOCKS
def test_a_removed_channel_is_one_that_no_layer_reads(block):
    def between_layers(net, x):
        return net.layer(block(net, net.layer(x, 8)), 8)

    assert require_removal_equals_not_reading(plain(classifier([between_layers], seed=1)), seed=0)


@settings(max_examples=15)
@given(stacks, seeds)
def test_that_holds_through_any_stack_of_blocks(stack, seed):
    require_removal_equals_not_reading(plain(classifier(stack, seed)), seed)


@ALL_BLOCKS
def test_tensorflow_computes_what_litert_does(block):
    graph = plain(classifier([block], seed=2))
    assert untrainable_op(graph) or runs_in_batches(graph, [images_for(graph, 2).astype(np.float32)])
    assert block not in INTEGER_BLOCKS or not untrainable_op(graph)


@pytest.mark.parametrize(
    "block", [blocks.shuffled_halves, blocks.shuffled_groups, blocks.preactivation, blocks.squeeze_and_excite]
)
def test_shuffles_groups_concats_and_gates_hold_no_channel(block):
    graph = pooled([block])
    groups = dependency_groups(graph)
    assert all(groups.of[op.output].all() for op in graph.ops[:-1])
    assert not list(pinning_ops(graph, groups))


def test_an_op_that_needs_all_its_channels_is_named():
    graph = pooled([lambda net, x: net.layer(net.emit("L2_NORMALIZATION", [x]))])
    assert [op.kind for op in pinning_ops(graph, dependency_groups(graph))] == ["L2_NORMALIZATION"]


@given(
    strategies.sampled_from([blocks.residual, blocks.shuffled_halves, blocks.transition, bottleneck]), seeds
)
@settings(max_examples=8)
def test_a_smaller_input_gives_the_net_that_was_built_at_that_size(block, seed):
    graph = pooled([block], 32, seed)
    smaller = {spec.image.preprocess.height: one for one, spec in smaller_inputs(graph, card_for(graph).spec)}
    assert list(smaller) == [28, 24, 20, 16]
    built, images = pooled([block], 24, seed), images_for(smaller[24], 2)
    np.testing.assert_allclose(
        run_tflite(smaller[24], images), run_tflite(built, images), rtol=1e-4, atol=1e-3
    )


def test_the_size_stays_where_weights_or_outputs_depend_on_it():
    net, pixels = Net(0), Tensor("pixels", (1, 32, 32, 3))
    x = net.pool("MAX_POOL_2D", net.layer(pixels, 4), Window((2, 2), (2, 2)))
    flat = net.dense(net.reshape(x, (1, x.size)), np.ones((10, x.size)))
    for graph in (net.graph(pixels, x), net.graph(pixels, flat)):
        assert not list(smaller_inputs(graph, card_for(graph).spec))


@pytest.mark.parametrize("seed", range(4))
def test_a_dropped_block_is_one_that_adds_nothing(seed):
    graph = pooled([blocks.residual, bottleneck, bottleneck], seed=seed)
    found = list(residual_blocks(graph))
    silent = {graph.ops[block.last_layer] for block in found}
    ops = (with_filters(op, 0 * filters_of(op), 0 * op.bias) if op in silent else op for op in graph.ops)
    shallow, images = without_blocks(graph, found), images_for(graph, 2)
    assert (len(found), sum(op.is_layer for op in shallow.ops)) == (3, 3)
    np.testing.assert_allclose(
        run_tflite(shallow, images), run_tflite(replace(graph, ops=tuple(ops)), images), rtol=1e-4, atol=1e-3
    )


def test_widths_are_multiples_that_kernels_like():
    assert widths_under(116) == [112, 96, 80, 64, 56, 48, 40, 32, 24, 16, 8]
    assert (widths_under(6), widths_under(4)) == ([4], [])


def allocator_for(graph, ms_per_unit):
    groups = dependency_groups(graph)
    rankings = [Ranking(bundle, np.linspace(1, 9, len(bundle)) ** 3) for bundle in bundles(graph, groups)]
    return Allocator(Student.of(graph, card_for(graph).spec), rankings, np.array(ms_per_unit))


def test_channels_go_where_the_target_is_slow():
    def two_kinds(net, x):
        return net.layer(net.layer(net.spatial(net.layer(x, 64), 5), 64), 32, 3)

    widths = []
    for ms_per_unit in ([1, 1, 0, 0, 0, 0, 0], [1, 100, 0, 0, 0, 0, 0]):
        allocator = allocator_for(pooled([two_kinds]), ms_per_unit)
        graph, _ = allocator.cut_to(allocator.costs * [0.6, np.inf, np.inf]).applied
        widths += [op.output.channels for op in graph.ops if op.kind == "DEPTHWISE_CONV_2D"]
    assert widths[0] > widths[1]


def test_a_small_cut_does_not_take_a_whole_block_for_its_better_rate():
    graph = pooled([bottleneck])
    groups = dependency_groups(graph)
    stream, inner = bundles(graph, groups)
    rankings = [Ranking(stream, np.full(32, 99.0)), Ranking(inner, np.ones(64))]
    allocator = Allocator(Student.of(graph, card_for(graph).spec), rankings, np.ones(7))
    cut = allocator.cut_to(allocator.costs * [0.95, np.inf, np.inf])
    assert (cut.blocks, (~cut.kept).sum()) == ((), 8)


def test_a_limit_on_ram_narrows_the_peak_alone():
    graph = pooled([bottleneck, lambda net, x: net.layer(x, 32, 3, 4), bottleneck])
    allocator = allocator_for(graph, np.ones(7))
    pruned, _ = allocator.cut_to(allocator.costs * [np.inf, np.inf, 0.7]).applied
    assert peak_bytes(pruned) <= 0.7 * peak_bytes(graph)
    assert [op.output.channels for op in pruned.ops if op.kind == "DEPTHWISE_CONV_2D"][-1] == 64


def test_a_few_timings_teach_the_model_a_targets_slow_kind_of_work():
    def truth(graph):
        load = Workload(graph)
        return load.work(load.widths, load.alive) @ [0.035, 2.5, 0.5, 3, 0.6, 0.05, 500], load

    forms = [pooled([lambda net, x, width=width: bottleneck(net, x, width)]) for width in (8, 32, 256, 96)]
    model = LatencyModel()
    for graph in forms[:-1]:
        model.add(graph, truth(graph)[0])
    ms, load = truth(forms[-1])
    assert load.work(load.widths, load.alive) @ model.ms_per_unit() == pytest.approx(ms, rel=0.1)
