"""The rewrites of each kind of file on each kind of device, in order.

A file has a rewrite where it measured faster: see `benchmarks/rewrites.py`. The runs that files share
come first.
"""

from dataclasses import replace

from edgeproof.export.rewrites import (
    activations,
    affine,
    bands,
    centring,
    concats,
    dense,
    gates,
    gpu_layers,
    gpu_shapes,
    heads,
    kernels,
    layout,
    linear,
    pixels,
    pools,
    response_norm,
    selections,
    sequences,
    shuffles,
    siblings,
    slices,
    strides,
    strips,
    tiles,
    upsampling,
)
from edgeproof.export.rewrites.stages import (
    Stages,
    if_faster,
    if_inexact,
    if_small,
    unless_inexact,
    unless_slower,
)

UNDO_CONVERTER = (
    upsampling.tiles_as_resize,
    sequences.sequence_as_row,
    kernels.grouped_as_depthwise,
    affine.open_pointwise_depthwise,
    affine.repeated_as_channelwise,
)
TIDY = (
    slices.split_as_slices,
    slices.open_strided_slice,
    slices.pack_as_concat,
    selections.shuffle_as_gather,
    layout.merge_reshapes,
    layout.merge_transposes,
    layout.fold_pad,
    activations.selu_as_leaky_elu,
)
FOLD_BACKWARDS = (
    activations.fuse_relu,
    activations.relu_before_concat,
    affine.fold_into_previous_layer,
    concats.fold_across_concat,
    linear.merge_convolutions,
)
FOLD_FORWARDS = (
    affine.fold_into_next_layer,
    affine.delay_scale,
    affine.merge_affines,
    pools.pool_before_convolution,
    pools.pool_after_convolution,
    pools.leaky_after_max_pool,
)
OPEN_GATES = (gates.open_hard_swish, gates.open_swish)
FOLD_SHUFFLES = (
    shuffles.merge_gathers,
    shuffles.gather_before_concat,
    shuffles.gather_after_concat,
    shuffles.gather_after_channelwise,
    shuffles.fold_gather_into_next_layer,
    concats.merge_concats,
)
CLOSE_FLOAT_GATES = (
    gates.close_float_gate,
    affine.scale_the_vector,
    affine.fold_into_previous_layer,
    affine.fold_into_next_layer,
)

# A CPU: XNNPACK runs the .tflite, and ONNX Runtime the .onnx.

CPU_TFLITE_FLOAT = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        if_small(siblings.merge_sibling_convolutions),
        pixels.centre_pixels,
        *FOLD_FORWARDS,
        if_faster(pools.average_pool_as_depthwise),
        *FOLD_SHUFFLES,
    ),
    prepare=(
        shuffles.fold_gathers_into_previous_layer,
        if_faster(if_small(linear.sum_as_one_convolution)),
        if_faster(affine.affine_as_depthwise),
        unless_slower(kernels.depthwise_in_strips),
    ),
    lower=(
        selections.gather_as_transpose,
        selections.gather_as_slices,
        slices.five_axes_as_strided,
        unless_slower(if_small(upsampling.resize_as_concats)),
        if_faster(upsampling.transposed_as_subpixel),
        activations.unfuse_transposed,
        concats.concat_as_tree,
        response_norm.open_response_norm,
        unless_slower(if_small(kernels.merge_groups_to_8)),
        if_faster(if_small(kernels.merge_groups_to_16)),
        unless_slower(if_small(tiles.round_up_filters)),
        unless_slower(layout.pad_whole_rows),
        layout.merge_reshapes,
    ),
)
CPU_TFLITE_HALF = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        activations.softmax_outside_xnnpack,
        *FOLD_BACKWARDS,
        if_small(siblings.merge_sibling_convolutions),
        pixels.centre_pixels,
        *FOLD_FORWARDS,
        if_faster(pools.average_pool_as_depthwise),
        *FOLD_SHUFFLES,
    ),
    prepare=CPU_TFLITE_FLOAT.prepare,
    lower=(
        selections.gather_as_transpose,
        selections.gather_as_slices,
        slices.five_axes_as_strided,
        unless_slower(if_small(upsampling.resize_as_concats)),
        if_faster(upsampling.transposed_as_subpixel),
        activations.unfuse_transposed,
        concats.concat_as_tree,
        response_norm.open_response_norm,
        unless_slower(if_small(kernels.merge_groups_to_8)),
        if_faster(if_small(kernels.merge_groups_to_16)),
        if_faster(if_small(tiles.round_up_filters)),
        unless_slower(layout.pad_by_spare_pixel),
        unless_slower(layout.pad_apart),
        unless_slower(layout.pad_whole_rows),
        layout.merge_reshapes,
    ),
)
CPU_TFLITE_INT8 = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        if_small(siblings.merge_sibling_convolutions),
        pixels.frame_pixels,
        *FOLD_FORWARDS,
        unless_slower(pools.average_pool_as_depthwise),
        dense.centre_logits,
        dense.dense_in_cnn_as_convolution,
        *OPEN_GATES,
        *FOLD_SHUFFLES,
    ),
    prepare=(
        shuffles.fold_gathers_into_previous_layer,
        heads.split_head,
        unless_slower(if_small(linear.sum_as_one_convolution)),
        affine.affine_as_depthwise,
        unless_slower(kernels.depthwise_in_strips),
    ),
    lower=(
        unless_slower(if_small(gates.gate_as_tables)),
        if_small(bands.convolve_each_band),
        if_small(bands.depthwise_on_each_band),
        bands.band_from_concat,
        unless_slower(if_small(gates.slopes_as_product)),
        *CLOSE_FLOAT_GATES,
        selections.gather_as_transpose,
        selections.gather_as_slices,
        slices.five_axes_as_strided,
        unless_slower(if_small(upsampling.resize_as_concats)),
        if_faster(upsampling.transposed_as_subpixel),
        activations.unfuse_transposed,
        concats.concat_as_tree,
        activations.relu_as_requantize,
        response_norm.open_response_norm,
        unless_slower(if_small(kernels.merge_groups_to_8)),
        unless_slower(if_small(kernels.merge_groups_to_16)),
        unless_slower(if_small(tiles.round_up_filters)),
        unless_slower(if_small(layout.pad_channels_as_concat)),
        unless_slower(if_small(kernels.fold_cheaper_columns)),
        unless_slower(if_small(kernels.fold_two_columns)),
        unless_slower(if_small(kernels.fold_strided_columns)),
    ),
    half=(
        pixels.convert_pixels_through_int8,
        layout.pad_by_spare_pixel,
        pixels.scale_pixels_in_table,
        layout.pad_apart,
        activations.softmax_outside_xnnpack,
    ),
    finish=(
        unless_slower(layout.pad_whole_rows),
        unless_slower(if_small(layout.scale_whole_rows)),
        layout.merge_reshapes,
        unless_slower(if_small(pixels.convert_pixels_through_float)),
    ),
)
CPU_ONNX_FLOAT = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        siblings.merge_sibling_convolutions,
        pixels.centre_pixels,
        *FOLD_FORWARDS,
        if_faster(pools.average_pool_as_depthwise),
        *FOLD_SHUFFLES,
    ),
    prepare=(
        shuffles.fold_gathers_into_previous_layer,
        if_faster(if_small(linear.sum_as_one_convolution)),
        unless_slower(affine.affine_as_depthwise),
        if_faster(if_small(dense.convolution_as_dense)),
    ),
    lower=(
        if_faster(selections.gather_as_slices),
        if_faster(if_small(upsampling.resize_as_concats)),
        if_faster(upsampling.transposed_as_subpixel),
        pools.fold_pad_into_max_pool,
        response_norm.open_response_norm,
        unless_slower(if_small(kernels.merge_groups_to_8)),
        if_faster(if_small(kernels.merge_groups_to_16)),
        # Again, for groups that have merged into one: OpenVINO folds that Gather itself, the wrong way round.
        shuffles.fold_gather_into_next_layer,
        unless_slower(if_small(tiles.round_up_depthwise)),
        unless_slower(kernels.fold_colours_into_columns),
        layout.merge_reshapes,
    ),
)
CPU_ONNX_INT8 = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        siblings.merge_sibling_convolutions,
        pixels.frame_pixels,
        *FOLD_FORWARDS,
        unless_slower(pools.average_pool_as_depthwise),
        dense.centre_logits,
        dense.dense_in_cnn_as_convolution,
        *OPEN_GATES,
        *FOLD_SHUFFLES,
    ),
    prepare=(shuffles.fold_gathers_into_previous_layer, heads.split_head, affine.affine_as_depthwise),
    lower=(
        if_small(gates.close_plain_gate),
        if_faster(if_small(gates.slopes_as_product)),
        *CLOSE_FLOAT_GATES,
        selections.gather_as_transpose,
        unless_slower(selections.gather_as_slices),
        if_faster(if_small(upsampling.resize_as_concats)),
        unless_slower(upsampling.transposed_as_subpixel),
        pools.fold_pad_into_max_pool,
        response_norm.open_response_norm,
        unless_slower(if_small(kernels.merge_groups_to_8)),
        unless_slower(if_small(kernels.merge_groups_to_16)),
        unless_slower(if_small(tiles.round_up_depthwise)),
        unless_slower(if_small(kernels.fold_four_columns)),
        if_faster(if_small(kernels.fold_strided_columns)),
        layout.merge_reshapes,
    ),
)

# A GPU has no shader for a frame or a shuffle, and no use for what fills a CPU's vectors.

FIT_GPU_DELEGATE = (
    kernels.merge_groups_to_16,
    gpu_layers.split_groups,
    activations.unfuse_transposed,
    gpu_layers.flattening_dense_as_convolution,
    gpu_layers.gather_on_a_gpu,
    gpu_layers.transpose_as_convolutions,
    gpu_layers.open_l2_normalization,
    gpu_layers.reduction_as_pools,
    gpu_shapes.pixelwise_on_a_map,
    gpu_shapes.one_axis_on_a_map,
    gpu_shapes.spell_out_broadcast,
    gpu_shapes.spell_out_slopes,
    layout.merge_reshapes,
)
GPU_TFLITE_FLOAT = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        pixels.centre_pixels,
        *FOLD_FORWARDS,
        if_faster(pools.average_pool_as_depthwise),
        *FOLD_SHUFFLES,
    ),
    prepare=(shuffles.fold_gathers_into_previous_layer, if_faster(affine.affine_as_depthwise)),
    legalize=FIT_GPU_DELEGATE,
    lower=(concats.concat_as_tree, response_norm.open_response_norm, layout.merge_reshapes),
)
GPU_TFLITE_INT8 = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        *FOLD_FORWARDS,
        unless_slower(pools.average_pool_as_depthwise),
        dense.centre_logits,
        dense.dense_as_convolution,
        *OPEN_GATES,
        *FOLD_SHUFFLES,
    ),
    prepare=(shuffles.fold_gathers_into_previous_layer, heads.split_head, affine.affine_as_depthwise),
    legalize=FIT_GPU_DELEGATE,
    lower=(
        *CLOSE_FLOAT_GATES,
        concats.concat_as_tree,
        activations.relu_as_requantize,
        response_norm.open_response_norm,
        layout.merge_reshapes,
    ),
)
GPU_ONNX_FLOAT = Stages(
    open=UNDO_CONVERTER,
    simplify=CPU_ONNX_FLOAT.simplify,
    prepare=(shuffles.fold_gathers_into_previous_layer, unless_slower(affine.affine_as_depthwise)),
    lower=(
        pools.fold_pad_into_max_pool,
        response_norm.open_response_norm,
        shuffles.fold_gather_into_next_layer,
        layout.merge_reshapes,
    ),
)
GPU_ONNX_INT8 = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        siblings.merge_sibling_convolutions,
        *FOLD_FORWARDS,
        unless_slower(pools.average_pool_as_depthwise),
        dense.centre_logits,
        dense.dense_as_convolution,
        *OPEN_GATES,
        *FOLD_SHUFFLES,
    ),
    prepare=(shuffles.fold_gathers_into_previous_layer, heads.split_head, affine.affine_as_depthwise),
    lower=(
        *CLOSE_FLOAT_GATES,
        pools.fold_pad_into_max_pool,
        response_norm.open_response_norm,
        layout.merge_reshapes,
    ),
)

# An NPU or a microcontroller pays for added work and for float ops. It has kernels of its own for much that a
# CPU's files open up or copy.

NPU_TFLITE_INT8 = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        *FOLD_FORWARDS,
        if_faster(pools.average_pool_as_depthwise),
        dense.centre_logits,
        dense.dense_as_convolution,
        *OPEN_GATES,
        *FOLD_SHUFFLES,
    ),
    prepare=(
        shuffles.fold_gathers_into_previous_layer,
        heads.split_head,
        affine.affine_as_depthwise,
        centring.centre_on_grey,
        if_faster(kernels.depthwise_in_strips),
    ),
    lower=(
        *CLOSE_FLOAT_GATES,
        selections.gather_as_transpose,
        selections.gather_as_slices,
        if_faster(upsampling.transposed_as_subpixel),
        activations.unfuse_transposed,
        concats.concat_as_tree,
        response_norm.open_response_norm,
        centring.unframe_pixels,
        centring.centre_four_columns,
        pools.halving_as_pool,
        strides.pad_before_long_stride,
        strips.gated_map_in_strips,
        if_faster(layout.pad_whole_rows),
        layout.merge_reshapes,
    ),
)
ALL_INT8_TFLITE = replace(
    NPU_TFLITE_INT8,
    lower=(
        *CLOSE_FLOAT_GATES,
        selections.gather_as_transpose,
        selections.gather_as_slices,
        unless_slower(if_small(upsampling.resize_as_concats)),
        if_faster(upsampling.transposed_as_subpixel),
        activations.unfuse_transposed,
        unless_slower(pools.integer_pool_as_depthwise),
        response_norm.open_response_norm,
        centring.unframe_pixels,
        centring.centre_four_columns,
        centring.convert_pixels_in_rows,
        strides.pad_before_long_stride,
        strips.gated_map_in_strips,
        concats.concat_as_tree,
        if_faster(layout.pad_whole_rows),
        layout.merge_reshapes,
    ),
)
NPU_ONNX_INT8 = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        siblings.merge_sibling_convolutions,
        *FOLD_FORWARDS,
        if_faster(pools.average_pool_as_depthwise),
        dense.centre_logits,
        dense.dense_as_convolution,
        *OPEN_GATES,
        *FOLD_SHUFFLES,
    ),
    prepare=(
        shuffles.fold_gathers_into_previous_layer,
        heads.split_head,
        affine.affine_as_depthwise,
        centring.centre_on_grey,
    ),
    lower=(
        *CLOSE_FLOAT_GATES,
        selections.gather_as_transpose,
        unless_slower(selections.gather_as_slices),
        unless_slower(upsampling.transposed_as_subpixel),
        pools.fold_pad_into_max_pool,
        response_norm.open_response_norm,
        centring.unframe_pixels,
        layout.merge_reshapes,
    ),
)

# A microcontroller's kernels are TFLite Micro's, CMSIS-NN's or ESP-NN's. None of Vela's forms helps them, and
# ESP-NN has no grouped convolution. Its .onnx has the same layers, so that one quantizer serves both files.

MCU_TFLITE_INT8 = Stages(
    open=UNDO_CONVERTER,
    simplify=(
        *TIDY,
        *FOLD_BACKWARDS,
        *FOLD_FORWARDS,
        if_faster(pools.average_pool_as_depthwise),
        dense.centre_logits,
        if_inexact(dense.dense_as_convolution),
        *OPEN_GATES,
        *FOLD_SHUFFLES,
    ),
    prepare=(*NPU_ONNX_INT8.prepare, unless_inexact(dense.head_as_dense)),
    lower=(
        *CLOSE_FLOAT_GATES,
        selections.gather_as_transpose,
        selections.gather_as_slices,
        gpu_layers.split_groups,
        if_faster(upsampling.transposed_as_subpixel),
        activations.unfuse_transposed,
        concats.concat_as_tree,
        response_norm.open_response_norm,
        centring.unframe_pixels,
        pools.halving_as_pool,
        layout.merge_reshapes,
    ),
)
MCU_ONNX_INT8 = replace(MCU_TFLITE_INT8, lower=NPU_ONNX_INT8.lower)

# A net "as written" gets only what any converter does, and what it takes to get raw pixels in.

CONVERT = (
    slices.split_as_slices,
    slices.open_strided_slice,
    layout.merge_reshapes,
    layout.fold_pad,
    activations.fuse_relu,
    affine.fold_into_previous_layer,
)
PLAIN_FLOAT = Stages(
    simplify=(*CONVERT, pixels.centre_pixels, affine.fold_into_next_layer), lower=(layout.merge_reshapes,)
)
PLAIN_INT8 = Stages(
    simplify=(*CONVERT, affine.fold_into_next_layer),
    lower=(affine.fold_into_previous_layer, affine.fold_into_next_layer, layout.merge_reshapes),
)
PLAIN_CPU_ONNX_INT8 = replace(
    PLAIN_INT8, simplify=(*CONVERT, pixels.frame_pixels, affine.fold_into_next_layer)
)
PLAIN_CPU_TFLITE_INT8 = replace(
    PLAIN_CPU_ONNX_INT8, lower=(*PLAIN_INT8.lower, if_small(pixels.convert_pixels_through_float))
)
PLAIN_GPU_TFLITE_FLOAT = replace(PLAIN_FLOAT, legalize=FIT_GPU_DELEGATE)
PLAIN_GPU_TFLITE_INT8 = replace(PLAIN_INT8, legalize=FIT_GPU_DELEGATE)
