import numpy as np
import pytest
from hypothesis import given, settings

from edgeproof.export.profiles import ALL_INT8, CPU, GPU, PROFILES
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.export.rewrites.stages import as_rewrites
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.gpu_delegates import obstacles
from edgeproof.graph.graph import Tensor, Window, constant
from edgeproof.quantize.settings import PLAIN
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.targets import open_target
from tests import blocks
from tests.graphs import classifier, images_for, quantize_classifier, run_onnx, run_tflite, seeds, stacks
from tests.integer_files import compiler_of, int8_file, stemmed

# Those that only another profile lists are tested with it.
REWRITES = {rewrite.name: rewrite for stages in CPU.recipes.values() for rewrite in stages}
EARLY = {
    rewrite.name
    for stages in CPU.recipes.values()
    for rewrite in as_rewrites((*stages.open, *stages.simplify, *stages.prepare))
}
LATE = REWRITES.keys() - EARLY
TESTED_APART = {
    *("close_float_gate", "scale_the_vector", "round_up_filters"),
    *("convolve_each_band", "depthwise_on_each_band", "band_from_concat"),
    *("convert_pixels_through_int8", "scale_pixels_in_table", "pad_by_spare_pixel", "pad_apart"),
}
# The block in which each rewrite finds its pattern, once the rewrites before it have run.
PATTERNS = {
    "tiles_as_resize": blocks.tiled_pixels,
    "grouped_as_depthwise": blocks.one_channel_groups,
    "merge_convolutions": blocks.two_linear_layers,
    "sum_as_one_convolution": blocks.summed_layers,
    "close_plain_gate": blocks.hard_swish,
    "gate_as_tables": blocks.swish,
    "slopes_as_product": blocks.swish,
    "convolution_as_dense": blocks.wide_on_one_pixel,
    "softmax_outside_xnnpack": blocks.residual,
    "fold_strided_columns": blocks.strided_on_grey,
    "split_head": blocks.detector_head,
    "leaky_after_max_pool": blocks.pooled_leaky,
    "pad_channels_as_concat": blocks.widened_shortcut,
    "scale_whole_rows": blocks.scaled_rows,
    "fold_cheaper_columns": blocks.wide_stem,
    "sequence_as_row": blocks.sequence,
    "open_pointwise_depthwise": blocks.pointwise_depthwise,
    "repeated_as_channelwise": blocks.shifted_by_a_row,
    "pack_as_concat": blocks.stacked,
    "resize_as_concats": blocks.repeated_pixels,
    "transposed_as_subpixel": blocks.transposed,
    "unfuse_transposed": blocks.transposed,
    "five_axes_as_strided": blocks.anchors,
    "split_as_slices": blocks.shuffled_halves,
    "open_strided_slice": blocks.subsample,
    "shuffle_as_gather": blocks.shuffled_groups,
    "merge_reshapes": blocks.there_and_back,
    "merge_transposes": blocks.there_and_back,
    "fold_pad": blocks.padded_layer,
    "selu_as_leaky_elu": blocks.selu,
    "fuse_relu": blocks.normalized_layer,
    "relu_before_concat": blocks.wide_concat,
    "fold_into_previous_layer": blocks.normalized_layer,
    "fold_across_concat": blocks.norm_across_concat,
    "merge_sibling_convolutions": blocks.partly_connected,
    "frame_pixels": blocks.residual,
    "centre_pixels": blocks.residual,
    "fold_into_next_layer": blocks.norm_then_layer,
    "delay_scale": blocks.squeeze_and_excite,
    "merge_affines": blocks.preactivation,
    "pool_before_convolution": blocks.transition,
    "pool_after_convolution": blocks.pooled_branch,
    "average_pool_as_depthwise": blocks.average_pool,
    "centre_logits": blocks.residual,
    "dense_in_cnn_as_convolution": blocks.residual,
    "open_hard_swish": blocks.hard_swish,
    "open_swish": blocks.swish,
    "merge_gathers": blocks.shuffled_halves,
    "gather_before_concat": blocks.shuffled_halves,
    "gather_after_concat": blocks.shuffled_halves,
    "gather_after_channelwise": blocks.shuffled_groups,
    "fold_gather_into_next_layer": blocks.shuffled_halves,
    "merge_concats": blocks.shuffled_halves,
    "fold_gathers_into_previous_layer": blocks.dealt_halves,
    "affine_as_depthwise": blocks.preactivation,
    "depthwise_in_strips": blocks.large_depthwise,
    "gather_as_transpose": blocks.even_shuffle,
    "gather_as_slices": blocks.shuffled_halves,
    "concat_as_tree": blocks.wide_concat,
    "relu_as_requantize": blocks.lone_relu,
    "fold_pad_into_max_pool": blocks.padded_max_pool,
    "pad_whole_rows": blocks.padded_max_pool,
    "open_response_norm": blocks.response_norm,
    "merge_groups_to_8": blocks.small_groups,
    "merge_groups_to_16": blocks.small_groups,
    "round_up_depthwise": blocks.leaky_bottleneck,
    "fold_two_columns": blocks.on_three_channels,
    "fold_four_columns": blocks.on_three_channels,
    "fold_colours_into_columns": blocks.on_three_channels,
    "convert_pixels_through_float": blocks.residual,
}
few = settings(max_examples=6)


def plan_with(name):
    """A plan for files that get the rewrite."""
    listed = [(files, one) for files, stages in CPU.recipes.items() for one in stages if one.name == name]
    files, rewrite = max(listed, key=lambda pair: pair[1].is_on)
    return RewritePlan(files, flipped=() if rewrite.is_on else [name])


@pytest.mark.parametrize("profile", [*PROFILES.values(), ALL_INT8], ids=lambda profile: profile.name)
def test_a_profile_has_a_recipe_for_each_kind_of_file(profile):
    assert profile.recipes.keys() == profile.as_written.keys() == set(Files.ALL)


def test_a_flip_turns_a_rewrite_on_or_off():
    graph = classifier([blocks.average_pool, blocks.large_depthwise], seed=0)
    on, off = "depthwise_in_strips", "average_pool_as_depthwise"
    assert {on, off} <= set(RewritePlan(Files.TFLITE_FLOAT).tunable)
    for flipped, expected in ((), {on}), ([on], set()), ([off], {on, off}):
        _, matched = RewritePlan(Files.TFLITE_FLOAT, flipped).before_quantizing(graph)
        assert {on, off} & set(matched) == expected


def test_a_gpu_takes_a_file_that_computes_in_half_precision():
    graph = classifier([blocks.widely_padded, blocks.shuffled_groups], seed=0)
    plan = RewritePlan(Files.TFLITE_HALF, profile=GPU)
    rewritten, _ = plan.after_quantizing(plan.before_quantizing(graph)[0])
    assert list(map(str, obstacles(rewritten))) == []


@pytest.mark.parametrize("name", sorted(EARLY))
@few
@given(seed=seeds)
def test_a_rewrite_matches_its_pattern_and_changes_no_output(name, seed):
    graph = classifier([PATTERNS[name]], seed)
    rewritten, matched = plan_with(name).before_quantizing(graph)
    assert name in matched
    images = images_for(graph, 2)
    expected = run_tflite(graph, images)
    for result in (rewritten, apply_rule(graph, REWRITES[name].rule)):
        np.testing.assert_allclose(run_tflite(result, images), expected, atol=1e-5)


@pytest.mark.parametrize("name", sorted(LATE - TESTED_APART))
@few
@given(seed=seeds)
def test_a_late_rewrite_changes_no_output_of_an_int8_graph(name, seed):
    graph, _ = RewritePlan(Files.TFLITE_INT8).before_quantizing(classifier([PATTERNS[name]], seed))
    images = images_for(graph, 4)
    graph = quantize_classifier(graph, images, PLAIN).graph
    rewritten = apply_rule(graph, REWRITES[name].rule)
    assert rewritten is not graph
    # These run on other kernels, which may round a tie the other way.
    is_gate = REWRITES[name].rule.__module__.endswith(".gates")
    tolerance = 0.02 if is_gate or name in ("relu_as_requantize", "open_response_norm") else 0
    if name == "fold_pad_into_max_pool":  # TFLite has no such pads
        np.testing.assert_array_equal(run_onnx(rewritten, images, "int8"), run_onnx(graph, images, "int8"))
    else:
        np.testing.assert_allclose(run_tflite(rewritten, images), run_tflite(graph, images), atol=tolerance)


@pytest.mark.parametrize("files", Files.ALL)
@given(stack=stacks, seed=seeds)
def test_all_rewrites_together_change_no_output_and_leave_no_rank_above_four(files, stack, seed):
    graph, plan = classifier([*stack, blocks.response_norm], seed), RewritePlan(files)
    rewritten, _ = plan.after_quantizing(plan.before_quantizing(graph)[0])
    images, run = images_for(graph, 2), run_tflite if files in Files.TFLITE else run_onnx
    np.testing.assert_allclose(run(rewritten, images), run_tflite(graph, images), atol=2e-5)
    assert max(len(tensor.shape) for tensor in rewritten.producers) <= 4


@pytest.mark.parametrize("block", [blocks.shuffled_halves, blocks.split_by_index])
@few
@given(seed=seeds)
def test_shufflenet_v2_keeps_no_shuffle(block, seed):
    plan, original = RewritePlan(Files.TFLITE_FLOAT), classifier([block], seed)
    graph, _ = plan.after_quantizing(plan.before_quantizing(original)[0])
    assert not {op.kind for op in graph.ops} & {"GATHER", "TRANSPOSE", "SPLIT"}
    images = images_for(graph, 2)
    np.testing.assert_allclose(run_tflite(graph, images), run_tflite(original, images), atol=1e-5)


def test_a_slice_that_moves_pixels_is_no_choice_of_channels():
    def block(net, x):
        halves = net.reshape(x, (2, x.size // 2))
        return net.reshape(net.slice(halves, 0, 1, axis=0), (*x.shape[:3], x.channels // 2))

    graph = classifier([block], seed=0)
    assert apply_rule(graph, REWRITES["shuffle_as_gather"].rule) is graph


def test_every_other_of_many_channels_is_one_slice():
    graph = classifier([lambda net, x: net.gather(net.layer(x, 160), np.arange(1, 160, 2))], seed=0)
    sliced, images = apply_rule(graph, REWRITES["gather_as_slices"].rule), images_for(graph, 2)
    assert [op.kind for op in sliced.ops if op.kind in ("GATHER", "SLICE")] == ["SLICE"]
    np.testing.assert_array_equal(run_tflite(sliced, images), run_tflite(graph, images))


def test_a_box_behind_the_last_layer_is_scaled_by_a_product():
    net, x = blocks.Net(0), Tensor("x", (1, 4, 4, 8))
    boxes = net.binary("MUL", net.emit("LOGISTIC", [net.layer(x, 4)]), constant(32.0))
    for y, stays in (boxes, True), (net.layer(boxes), False):
        graph = net.graph(x, y)
        assert (apply_rule(graph, REWRITES["affine_as_depthwise"].rule) is graph) == stays


@pytest.mark.parametrize("profile", [CPU, ALL_INT8], ids=lambda profile: profile.name)
def test_xnnpack_takes_all_of_a_detector_behind_its_pixels(tmp_path, profile):
    def body(net, x):
        x = net.spatial(net.binary("MUL", x, net.emit("LOGISTIC", [x])), stride=2)
        coarse = net.pool("AVERAGE_POOL_2D", blocks.split_by_index(net, x), Window((2, 2), (2, 2)))
        return blocks.detector_head(net, net.repeat_pixels(coarse, 2, 2))

    graph = stemmed(32, side=64, body=body)
    path, images = int8_file(tmp_path, graph, profile), images_for(graph, 2)
    with open_target("cpu") as target:
        [placement] = target.placements([Model.open(path)])
    assert [op.kind for op in placement.outside] == ["QUANTIZE"] * (profile is ALL_INT8)
    actual = run_tflite(read_graph(path.read_bytes()), images)
    np.testing.assert_allclose(actual, run_tflite(graph, images), atol=0.03)


def test_a_max_pool_over_negative_values_keeps_its_zero_padding():
    def block(net, x):
        return net.pool("MAX_POOL_2D", net.framed(net.layer(x)), Window((3, 3)))

    graph = classifier([block], seed=0)
    assert apply_rule(graph, REWRITES["fold_pad_into_max_pool"].rule) is graph


@pytest.mark.parametrize("name", ["fold_two_columns", "fold_four_columns"])
@few
@given(seed=seeds)
def test_folding_the_columns_of_one_or_two_channels_changes_no_output(name, seed):
    def block(net, x):
        return net.layer(net.layer(x, net.pick(1, 2)), 160, size=7, stride=net.pick(1, 2))

    graph = classifier([blocks.repeated_pixels, block], seed)
    images = images_for(graph, 4)
    graph = quantize_classifier(
        RewritePlan(Files.TFLITE_INT8).before_quantizing(graph)[0], images, PLAIN
    ).graph
    folded = apply_rule(graph, REWRITES[name].rule)
    assert not any(op.window.size == (7, 7) for op in folded.ops)
    np.testing.assert_array_equal(run_tflite(folded, images), run_tflite(graph, images))


@few
@given(seed=seeds)
def test_float_layers_get_whole_tiles_of_filters(seed):
    def block(net, x):
        groups = net.pick(1, 2)
        return net.layer(net.layer(x, 64), groups * net.pick(20, 22), groups=groups, activation="RELU")

    graph = classifier([block], seed)
    rewritten, images = apply_rule(graph, REWRITES["round_up_filters"].rule), images_for(graph, 2)
    assert all(op.output.channels // op.groups % 8 == 0 for op in rewritten.ops if op.kind == "CONV_2D")
    np.testing.assert_allclose(run_tflite(rewritten, images), run_tflite(graph, images), atol=1e-5)


@pytest.mark.parametrize(("size", "same"), [(3, True), (3, False), (7, False)])
def test_a_framed_image_is_not_copied_again_to_fold_its_columns(tmp_path, size, same):
    draft = compiler_of(stemmed(size=size, same=same), CPU).write(tmp_path, "tflite", "int8")
    assert {"frame_pixels", "fold_two_columns"} <= set(draft.recipe.rewrites)
    assert "PAD" not in {op.kind for op in read_graph(draft.path.read_bytes()).ops}


def test_an_npu_pads_a_stored_network_no_wider_than_the_original_did(tmp_path):
    graph = stemmed(same=True)
    path = int8_file(tmp_path, graph, ALL_INT8, stored=compiler_of(graph, CPU).int8_network())
    assert "PAD" not in {op.kind for op in read_graph(path.read_bytes()).ops}


@pytest.mark.parametrize(("others", "is_merged"), [(0, False), (4, True)])
def test_a_rewrite_that_only_gains_time_makes_no_file_much_larger(others, is_merged):
    def block(net, x):
        x = net.layer(
            net.layer(net.layer(x, 128), 128, 3, groups=32, activation="RELU"), 1, activation="RELU"
        )
        for _ in range(others):
            x = net.layer(x, 128, 3, stride=2, activation="RELU")
        return x

    _, matched = RewritePlan(Files.TFLITE_FLOAT).after_quantizing(classifier([block], seed=0))
    assert ("merge_groups_to_8" in matched) == is_merged
