"""Which rewrites each kind of file gets, and in what order."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Literal

from edgeproof.export.profiles import CPU, Profile
from edgeproof.export.rewrites import (
    activations,
    affine,
    centring,
    concats,
    dense,
    gates,
    gpu_layers,
    gpu_shapes,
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
from edgeproof.graph.editor import Rule, apply_rule
from edgeproof.graph.graph import Graph
from edgeproof.spec.manifest import Format, Precision

_MOST_GROWTH = 0.05  # of a file, for a rewrite that only gains time
_FEW_BYTES = 1024  # that any file can afford: its metadata takes more
_OP_BYTES = 200  # in a .tflite, with its output's name, shape and scale


class Files(Flag):
    NONE = 0
    TFLITE_FLOAT = auto()
    TFLITE_INT8 = auto()
    ONNX_FLOAT = auto()
    ONNX_INT8 = auto()
    TFLITE_HALF = auto()  # which computes in float16
    TFLITE = TFLITE_FLOAT | TFLITE_HALF | TFLITE_INT8
    ONNX = ONNX_FLOAT | ONNX_INT8
    FLOAT = TFLITE_FLOAT | TFLITE_HALF | ONNX_FLOAT
    INT8 = TFLITE_INT8 | ONNX_INT8
    ALL = TFLITE | ONNX

    @classmethod
    def of(cls, format_: Format, precision: Precision, half_math: bool = False) -> "Files":
        if half_math and (format_, precision) == ("tflite", "float16"):
            return cls.TFLITE_HALF
        return cls[f"{format_.upper()}_{'INT8' if precision == 'int8' else 'FLOAT'}"]


@dataclass(frozen=True)
class Rewrite:
    rule: Rule
    default: Files = Files.ALL  # where it measured faster
    tunable: Files = Files.NONE  # where that may depend on the device, so that `--tune` tries the other way
    suits: Literal["all", "cpus", "accelerators"] = "all"  # an NPU pays for added work and float ops
    optional: Files = Files.NONE  # where a profile may add it

    @property
    def name(self) -> str:
        return self.rule.__name__


# Once each, first. They undo what a converter made of a layer, and later rewrites may lead back to it.
OPEN = (
    Rewrite(upsampling.tiles_as_resize),
    Rewrite(sequences.sequence_as_row),
    Rewrite(kernels.grouped_as_depthwise),
    Rewrite(affine.open_pointwise_depthwise),
)
# These open the way for one another, and are repeated until none matches.
SIMPLIFY = (
    Rewrite(slices.split_as_slices),
    Rewrite(slices.open_strided_slice),
    Rewrite(slices.pack_as_concat),
    Rewrite(selections.shuffle_as_gather),
    Rewrite(layout.merge_reshapes),
    Rewrite(layout.merge_transposes),
    Rewrite(layout.fold_pad),
    Rewrite(activations.selu_as_leaky_elu),
    Rewrite(activations.softmax_outside_xnnpack, Files.TFLITE_HALF),
    Rewrite(activations.fuse_relu),
    Rewrite(activations.relu_before_concat),
    Rewrite(affine.fold_into_previous_layer),
    Rewrite(concats.fold_across_concat),
    Rewrite(linear.merge_convolutions),
    Rewrite(siblings.merge_sibling_convolutions, Files.ONNX),
    Rewrite(siblings.merge_sibling_convolutions, Files.TFLITE, suits="cpus"),
    Rewrite(pixels.frame_pixels, Files.INT8),
    Rewrite(pixels.centre_pixels, Files.FLOAT),
    Rewrite(affine.fold_into_next_layer),
    Rewrite(affine.delay_scale),
    Rewrite(affine.merge_affines),
    Rewrite(pools.pool_before_convolution),
    Rewrite(pools.pool_after_convolution),
    Rewrite(pools.average_pool_as_depthwise, Files.INT8, tunable=Files.ALL),
    Rewrite(linear.double_as_scale, Files.INT8),
    Rewrite(dense.centre_logits, Files.INT8),
    Rewrite(dense.dense_as_convolution, Files.INT8, suits="accelerators"),
    Rewrite(dense.dense_in_cnn_as_convolution, Files.INT8),
    Rewrite(gates.open_hard_swish, Files.INT8),
    Rewrite(gates.open_swish, Files.INT8),
    Rewrite(shuffles.merge_gathers),
    Rewrite(shuffles.gather_before_concat),
    Rewrite(shuffles.gather_after_concat),
    Rewrite(shuffles.gather_after_channelwise),
    Rewrite(shuffles.fold_gather_into_next_layer),
    Rewrite(concats.merge_concats),
)
# Once each, in this order. Most make new tensors, for which the quantizer has to find ranges.
PREPARE = (
    Rewrite(shuffles.fold_gathers_into_previous_layer),
    Rewrite(linear.sum_as_one_convolution, Files.TFLITE_INT8, tunable=Files.ALL, suits="cpus"),
    Rewrite(affine.affine_as_depthwise, Files.INT8 | Files.ONNX, tunable=Files.FLOAT),
    Rewrite(dense.convolution_as_dense, Files.NONE, tunable=Files.ONNX_FLOAT, suits="cpus"),
    Rewrite(centring.centre_on_grey, Files.NONE, optional=Files.INT8),
    Rewrite(kernels.depthwise_in_strips, Files.TFLITE, tunable=Files.TFLITE),
)
# Only in a .tflite for a GPU, and repeated until none matches: forms that LiteRT's delegate takes.
FIT_GPU: tuple[Rule, ...] = (
    kernels.merge_groups_to_16,
    gpu_layers.split_groups,
    gpu_layers.unfuse_transposed,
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
# These are exact on integers too. They come after the quantizer, so that both formats can share its work.
LOWER = (
    Rewrite(gates.close_plain_gate, Files.ONNX_INT8, suits="cpus"),
    Rewrite(gates.gate_as_tables, Files.TFLITE_INT8, tunable=Files.TFLITE_INT8, suits="cpus"),
    Rewrite(gates.slopes_as_product, Files.TFLITE_INT8, tunable=Files.INT8, suits="cpus"),
    Rewrite(gates.close_float_gate, Files.INT8),
    Rewrite(affine.fold_into_previous_layer, Files.INT8),
    Rewrite(affine.fold_into_next_layer, Files.INT8),
    Rewrite(tiles.even_out_shuffle, Files.TFLITE_INT8, tunable=Files.ALL, suits="cpus"),
    Rewrite(selections.gather_as_transpose, Files.TFLITE | Files.ONNX_INT8),
    Rewrite(selections.gather_as_slices, Files.TFLITE | Files.ONNX_INT8, tunable=Files.ONNX),
    Rewrite(upsampling.resize_as_concats, Files.TFLITE, tunable=Files.ALL, suits="cpus"),
    Rewrite(upsampling.transposed_as_subpixel, Files.ONNX_INT8, tunable=Files.ALL),
    Rewrite(concats.concat_as_tree, Files.TFLITE),
    Rewrite(activations.relu_as_requantize, Files.TFLITE_INT8),
    Rewrite(pools.fold_pad_into_max_pool, Files.ONNX),
    Rewrite(response_norm.open_response_norm),
    Rewrite(kernels.merge_groups_to_8, tunable=Files.ALL, suits="cpus"),
    Rewrite(kernels.merge_groups_to_16, Files.INT8, tunable=Files.ALL, suits="cpus"),
    # Again, for groups that have merged into one: OpenVINO folds that Gather itself, the wrong way round.
    Rewrite(shuffles.fold_gather_into_next_layer, Files.ONNX_FLOAT),
    Rewrite(tiles.round_up_depthwise, Files.ONNX, tunable=Files.ALL, suits="cpus"),
    Rewrite(
        tiles.round_up_filters, Files.TFLITE_FLOAT | Files.TFLITE_INT8, tunable=Files.TFLITE, suits="cpus"
    ),
    Rewrite(kernels.fold_two_columns, Files.TFLITE_INT8, tunable=Files.TFLITE_INT8, suits="cpus"),
    Rewrite(kernels.fold_four_columns, Files.ONNX_INT8, tunable=Files.ONNX_INT8, suits="cpus"),
    Rewrite(kernels.fold_strided_columns, Files.TFLITE_INT8, tunable=Files.INT8, suits="cpus"),
    Rewrite(kernels.fold_colours_into_columns, Files.ONNX_FLOAT, tunable=Files.ONNX_FLOAT),
    Rewrite(centring.unframe_pixels, Files.NONE, optional=Files.INT8),
    Rewrite(centring.centre_four_columns, Files.NONE, optional=Files.TFLITE_INT8),
    Rewrite(centring.convert_pixels_in_rows, Files.NONE, optional=Files.TFLITE_INT8),
    Rewrite(strides.pad_before_long_stride, Files.NONE, optional=Files.TFLITE_INT8),
    Rewrite(strips.gated_map_in_strips, Files.NONE, optional=Files.TFLITE_INT8),
    Rewrite(pixels.widen_frame, Files.INT8),
    Rewrite(layout.pad_apart, Files.TFLITE_HALF, tunable=Files.TFLITE_HALF),
    Rewrite(layout.pad_whole_rows, Files.TFLITE, tunable=Files.TFLITE),
    Rewrite(layout.merge_reshapes),
    Rewrite(pixels.convert_pixels_through_float, Files.TFLITE_INT8, Files.TFLITE_INT8, suits="cpus"),
)
# What any converter does, and what it takes to get raw pixels in. A net "as written" gets only these.
PLUMBING = {
    slices.split_as_slices,
    slices.open_strided_slice,
    layout.merge_reshapes,
    layout.fold_pad,
    activations.fuse_relu,
    affine.fold_into_previous_layer,
    affine.fold_into_next_layer,
    pixels.frame_pixels,
    pixels.centre_pixels,
    pixels.convert_pixels_through_float,
}
# A GPU has no shader for what these make, or no use for it.
NOT_ON_GPU = {
    pixels.frame_pixels,
    kernels.depthwise_in_strips,
    kernels.fold_colours_into_columns,
    layout.pad_whole_rows,
    selections.gather_as_slices,
    selections.gather_as_transpose,
    upsampling.transposed_as_subpixel,
}


@dataclass(frozen=True)
class RewritePlan:
    files: Files
    flipped: Collection[str] = ()  # rewrites that go the other way than by default
    profile: Profile = CPU
    as_written: bool = False

    def before_quantizing(self, graph: Graph) -> tuple[Graph, tuple[str, ...]]:
        """The rewritten graph, and the names of the rewrites that matched."""
        matched: list[str] = []
        graph = self._apply(OPEN, graph, matched)
        while graph is not (simpler := self._apply(SIMPLIFY, graph, matched)):
            graph = simpler
        graph = self._apply(PREPARE, graph, matched)
        if self.profile.on_gpu and self.files in Files.TFLITE:
            while graph is not (fitter := _applied(map(Rewrite, FIT_GPU), graph, matched)):
                graph = fitter
        return graph, tuple(dict.fromkeys(matched))

    def after_quantizing(self, graph: Graph) -> tuple[Graph, tuple[str, ...]]:
        matched: list[str] = []
        return self._apply(LOWER, graph, matched), tuple(dict.fromkeys(matched))

    @property
    def tunable(self) -> list[str]:
        return [
            rewrite.name for rewrite in (*OPEN, *SIMPLIFY, *PREPARE, *LOWER) if self.files in rewrite.tunable
        ]

    def _wants(self, rewrite: Rewrite) -> bool:
        if self.profile.on_gpu and (rewrite.suits == "cpus" or rewrite.rule in NOT_ON_GPU):
            return False
        on_cpu = self.files in Files.FLOAT or self.profile.runs_int8_on_cpu
        is_suited = rewrite.suits in ("all", "cpus" if on_cpu else "accelerators")
        if not is_suited or (self.as_written and rewrite.rule not in PLUMBING):
            return False
        is_skipped = self.files in Files.INT8 and rewrite.name in self.profile.skips
        is_added = self.files in rewrite.optional and rewrite.name in self.profile.adds
        is_default = is_added or (self.files in rewrite.default and not is_skipped)
        return is_default != (rewrite.name in self.flipped)

    def _apply(self, rewrites: Sequence[Rewrite], graph: Graph, matched: list[str]) -> Graph:
        return _applied(filter(self._wants, rewrites), graph, matched)


def _applied(rewrites: Iterable[Rewrite], graph: Graph, matched: list[str]) -> Graph:
    for rewrite in rewrites:
        rewritten = apply_rule(graph, rewrite.rule)
        if rewritten is not graph and not (rewrite.suits == "cpus" and _is_much_larger(rewritten, graph)):
            graph = rewritten
            matched.append(rewrite.name)
    return graph


def _is_much_larger(new: Graph, old: Graph) -> bool:
    before = _file_size(old)
    return _file_size(new) - before > max(_MOST_GROWTH * before, _FEW_BYTES)


def _file_size(graph: Graph) -> int:
    """Roughly, in bytes."""
    return sum(_OP_BYTES + sum(x.value.nbytes for x in op.inputs if x.is_constant) for op in graph.ops)
