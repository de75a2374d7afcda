"""Fit one layer, on the inputs that the int8 network really gives it, to the float network's outputs."""

from dataclasses import dataclass, replace

import numpy as np

from edgeproof.graph.graph import Op, Quantization, constant
from edgeproof.graph.layers import filters_of, stored_layout, with_filters
from edgeproof.quantize.integer import real_values
from edgeproof.quantize.rounding import pair_stride, round_gptq, round_to_nearest, weight_steps
from edgeproof.quantize.scales import MAX_BIAS, MAX_MULTIPLIER
from edgeproof.quantize.settings import Settings
from edgeproof.support.arrays import Array

_BLOCK = 576  # inputs fitted at once, so that time and memory grow only linearly with a layer's fan-in
_SAMPLES = 4096, 8192  # the fewest patches and the most
_SAMPLES_PER_WEIGHT = 16  # of one filter, between those bounds
_DEPTHWISE_SAMPLES = 1024  # its filters have few weights
_MIN_MULTIPLIER = 2**-30  # XNNPACK requantizes down to 2^-32
_LEAST_STEP = np.float32(1e-20)  # of a dead filter, since XNNPACK takes no scale of zero
_MOST_ERROR = 6  # median deviations, or four standard ones
_FOR_MEDIANS = 512  # patches
_DISTRUST = 10  # samples for each unknown at which half of a refit is believed


@dataclass(frozen=True)
class Patches:
    inputs: Array  # (groups, samples, fan-in), real values
    targets: Array  # (groups, samples, filters), before the activation


def draw_patches(
    op: Op, inputs: Array, targets: Array, random: np.random.Generator, weights: Array | None = None
) -> Patches:
    """The patches that `op` reads at random positions, and what it should make of them.

    With `weights`, a position's chance goes by its own.
    """
    fan_in = op.weights.size // op.output.channels
    positions = targets.size // op.output.channels
    is_depthwise = op.kind == "DEPTHWISE_CONV_2D"
    wanted = _DEPTHWISE_SAMPLES if is_depthwise else np.clip(_SAMPLES_PER_WEIGHT * fan_in, *_SAMPLES)
    chances = None if weights is None else weights.ravel() / weights.sum(dtype=np.float64)
    chosen = np.sort(random.choice(positions, min(positions, wanted), replace=False, p=chances))
    if op.kind == "FULLY_CONNECTED":
        patches = real_values(op.input, inputs.reshape(positions, 1, fan_in)[chosen])
    else:
        patches = _patches(op, inputs.reshape(-1, *inputs.shape[2:]), chosen)
    by_group = patches.reshape(len(chosen), patches.shape[1], op.groups, -1).transpose(2, 0, 1, 3)
    outputs = targets.reshape(positions, op.groups, -1)[chosen].transpose(1, 0, 2)
    return Patches(np.ascontiguousarray(by_group).reshape(op.groups, len(chosen), fan_in), outputs)


def _patches(op: Op, inputs: Array, chosen: Array) -> Array:
    images, *corner = np.unravel_index(chosen, (len(inputs), *op.output.shape[1:3]))
    taps = np.indices(op.window.size).reshape(2, -1)
    rows, columns = (_read_at(op, axis, corner[axis][:, None], taps[axis]) for axis in (0, 1))
    inside = (rows >= 0) & (rows < inputs.shape[1]) & (columns >= 0) & (columns < inputs.shape[2])
    patches = real_values(op.input, inputs[images[:, None], rows * inside, columns * inside])
    patches[~inside] = 0
    return patches


def _read_at(op: Op, axis: int, outputs: Array, taps: Array) -> Array:
    """Where along one axis of the input each tap reads, for each output. Outside the input are zeros."""
    stride, pad = op.window.stride[axis], op.window.pads[axis][0]
    if op.kind != "TRANSPOSE_CONV":
        return np.asarray(outputs * stride - pad + taps * op.window.dilation[axis])
    places, between_pixels = np.divmod(outputs + pad - taps, stride)
    return np.where(between_pixels, -1, places)


def fit_layer(op: Op, patches: Patches, settings: Settings, is_dynamic: bool = False) -> Op:
    """`op` with int8 weights, or with refitted float ones if it stays in float and is not dynamic."""
    filters = filters_of(op)
    weights = filters.reshape(op.groups, -1, filters[0].size).transpose(0, 2, 1).copy()
    _, count, fan_in = patches.inputs.shape
    if settings.weigh_detections:
        patches = _winsorized(patches, weights)
    mean_input, mean_target = patches.inputs.mean(1, keepdims=True), patches.targets.mean(1, keepdims=True)
    centred = np.subtract(patches.inputs, mean_input, out=patches.inputs)

    def bias() -> Array:
        if settings.correct_bias:
            return np.asarray((mean_target - mean_input @ weights)[:, 0])
        return op.bias.reshape(op.groups, -1)

    def safe_steps() -> Array:
        steps = weight_steps(weights, stride)
        steps = np.maximum(steps, _LEAST_STEP) if is_dynamic else _safe_steps(op, steps, bias())
        return np.full_like(steps, steps.max()) if has_one_scale else steps

    has_one_scale = settings.one_dense_scale and op.kind == "FULLY_CONNECTED"
    stride, is_integer, steps = pair_stride(op), is_dynamic or bool(op.output.quantization), None
    if settings.refit:
        # What the layer still owes its targets. With few samples for each unknown, most of that is chance.
        owed = (patches.targets - mean_target - centred @ weights) / (1 + _DISTRUST * fan_in / count)
    for start in range(0, fan_in, _BLOCK) if settings.refit or settings.gptq else ():
        inputs, block = centred[..., start : start + _BLOCK], weights[:, start : start + _BLOCK]
        before, gram = block.copy(), _gram(inputs, settings.damping)
        if settings.refit:
            block += np.linalg.solve(gram, inputs.transpose(0, 2, 1) @ owed / count)
        if settings.gptq and is_integer:
            steps = safe_steps() if steps is None else steps
            block[...] = round_gptq(block, steps, gram, stride) * steps[:, None]
        if settings.refit and start + _BLOCK < fan_in:
            owed -= inputs @ (block - before)
    if is_integer:
        steps = safe_steps() if steps is None else steps
        weights = round_to_nearest(weights, steps, stride) * steps[:, None]  # also bounds pairs across blocks
    layer = with_filters(op, weights.transpose(0, 2, 1).reshape(filters.shape), bias().ravel())
    if steps is None:
        return layer
    return with_integer_weights(layer, steps.ravel()[: 1 if has_one_scale else None])


def _winsorized(patches: Patches, weights: Array) -> Patches:
    """A detector's ranges clip some background, whose large errors would decide a least-squares fit."""
    said = patches.inputs @ weights
    errors = patches.targets - said
    some = errors[:, :: max(1, errors.shape[1] // _FOR_MEDIANS)]
    usual = np.median(some, 1, keepdims=True)
    reach = _MOST_ERROR * np.median(np.abs(some - usual), 1, keepdims=True)
    return Patches(patches.inputs, said + np.clip(errors, usual - reach, usual + reach))


def _gram(centred: Array, damping: float) -> Array:
    """Damped by how few samples there are for each unknown, so that the fit holds on other images."""
    _, count, fan_in = centred.shape
    gram = centred.transpose(0, 2, 1) @ centred / count
    diagonal = np.einsum("gii->gi", gram)
    damping += fan_in / count
    diagonal += damping * (diagonal + diagonal.mean(1, keepdims=True)) / 2 + 1e-20
    return np.asarray(gram)


def _safe_steps(op: Op, steps: Array, bias: Array) -> Array:
    """Wide enough for the bias to fit in int32, and within what XNNPACK can requantize."""
    input_step, output_step = op.input.step, op.output.step
    steps = np.maximum(steps, np.abs(bias) / (input_step * MAX_BIAS))
    ratio = output_step / input_step
    return np.asarray(np.clip(steps, _MIN_MULTIPLIER * ratio, MAX_MULTIPLIER * ratio), np.float32)


def with_integer_weights(layer: Op, steps: Array) -> Op:
    """Between float tensors, that makes it a dynamic-range layer, whose bias stays in float."""
    by_filter = Quantization(steps, axis=3 if layer.kind == "DEPTHWISE_CONV_2D" else 0)
    weights = stored_layout(layer, np.rint(filters_of(layer) / steps[:, None, None]))
    bias = constant(layer.bias)
    if layer.input.quantization:
        bias_steps = steps * np.float32(layer.input.step)
        integers = np.clip(np.rint(layer.bias / bias_steps), -MAX_BIAS, MAX_BIAS)
        bias = constant(integers, np.int32, Quantization(bias_steps))
    return replace(layer, inputs=(layer.input, constant(weights, np.int8, by_filter), bias))
