"""From raw pixels into the first convolution, with the normalization exact at its padded border."""

from dataclasses import replace

import numpy as np

from edgeproof.export.rewrites.constants import Affine, affine_chain, as_affine
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import CONVOLUTIONS, FLOAT32, NO_PADS, Op, Tensor, constant
from edgeproof.graph.layers import scale_inputs, shift_inputs
from edgeproof.quantize.integer import INT8, SIGNED_PIXELS
from edgeproof.support.arrays import Array


def frame_pixels(edit: Editor, op: Op) -> Tensor | None:
    """conv(pad(x * s + t, 0)) = conv'(pad(x, -t / s)): a frame in the colour that normalizes to zero."""
    if not (normalization := _normalization(edit, op)):
        return None
    x, colour = normalization.x, -normalization.shift / normalization.scale
    if colour.min() < 0 or colour.max() > 255:
        return None
    for axis in (1, 2):
        before, length = op.window.pads[axis - 1][0], reach_of(op, axis)
        if axis == 2:  # in whole strides, or folding the columns would copy the image again to pad it
            length += -length % op.window.stride[1]
        after = max(0, length - before - x.shape[axis])  # a stride may never reach the far border
        parts = [_strip(x, axis, before, colour), x, _strip(x, axis, after, colour)]
        x = edit.concat([part for part in parts if part.size], axis)
    folded = scale_inputs(shift_inputs(op, normalization.shift), normalization.scale)
    return edit.clone(folded, x, window=replace(op.window, pads=NO_PADS))


def centre_pixels(edit: Editor, op: Op) -> Tensor | None:
    """conv(x * s + t, W) = conv(x + t / s, W * s), with t / s a whole row long so that vectors are full."""
    normalization = _normalization(edit, op)
    if not normalization or normalization.x.shape[2] == 1:
        return None
    x = normalization.x
    row = _strip(x, 1, 1, normalization.shift / normalization.scale)
    return edit.clone(scale_inputs(op, normalization.scale), edit.binary("ADD", x, row))


def convert_pixels_through_float(edit: Editor, op: Op) -> Tensor | None:
    """int8(uint8) = int8(float(uint8)). XNNPACK takes those two; LiteRT's kernel for the one is slow."""
    if op.kind != "QUANTIZE" or op.input.dtype != np.uint8:
        return None
    return edit.clone(op, _in_float(edit, op.input))


def convert_pixels_through_int8(edit: Editor, op: Op) -> Tensor | None:
    """half(uint8) = half(int8(uint8)). XNNPACK has kernels for those two, and a slow loop for the one."""
    if op.kind != "DEQUANTIZE" or op.input.dtype != np.uint8:
        return None
    if all(reader.kind == "QUANTIZE" for reader in edit.consumers(op.output)):
        return None
    signed = replace(op.input, name=f"{op.input.name}/int8", dtype=INT8, quantization=SIGNED_PIXELS)
    edit.register(Op("QUANTIZE", (edit.clone(op),), (signed,)))
    return edit.clone(op, signed)


def scale_pixels_in_table(edit: Editor, op: Op) -> Tensor | None:
    """float(frame(int8(x))) * s = float(frame(int8(x * s))), in steps of s. XNNPACK makes one lookup table
    of all that leads from uint8 to int8, so the product is then free."""
    affine = as_affine(op) if op.activation == "NONE" else None
    widening = affine and edit.private_producer(affine.x, "DEQUANTIZE")
    if not (affine and widening and affine.scales_only and np.ptp(affine.scale) == 0 < affine.scale[0]):
        return None
    integers = _scaled_pixels(edit, widening.input, affine.scale[:1].astype(np.float32))
    return integers and edit.clone(widening, integers)


def _scaled_pixels(edit: Editor, x: Tensor, step: Array) -> Tensor | None:
    """The same integers in that step, if `x` holds int8 pixels or their frame."""
    if not x.quantization or (x.step, x.quantization.zero_point) != (1, SIGNED_PIXELS.zero_point):
        return None
    scaled = replace(x, quantization=replace(SIGNED_PIXELS, scale=step))
    if x.is_constant:
        return scaled
    if maker := edit.private_producer(x, "QUANTIZE"):
        inputs = [edit.binary("MUL", _in_float(edit, maker.input), constant(step[0]))]
    elif maker := edit.private_producer(x, "CONCATENATION"):
        inputs = list(filter(None, (_scaled_pixels(edit, part, step) for part in maker.inputs)))
    if not maker or len(inputs) < len(maker.inputs):
        return None
    edit.register(replace(maker, inputs=tuple(inputs), outputs=(scaled,)))
    return scaled


def _in_float(edit: Editor, x: Tensor) -> Tensor:
    if not x.quantization:
        return x
    real = replace(x, name=f"{x.name}/float", dtype=FLOAT32, quantization=None)
    edit.register(Op("DEQUANTIZE", (x,), (real,)))
    return real


def reach_of(op: Op, axis: int) -> int:
    """How many rows or columns a convolution reads, its padding included."""
    return (op.output.shape[axis] - 1) * op.window.stride[axis - 1] + op.window.span[axis - 1]


def _normalization(edit: Editor, op: Op) -> Affine | None:
    """What stands between the pixels and a padded convolution, if the weights cannot take its shift."""
    if op.kind not in CONVOLUTIONS or not op.has_weights or op.window.pads == NO_PADS:
        return None
    chain = affine_chain(edit, op.input)
    return chain if chain.x in edit.images and not chain.scales_only and chain.scale.all() else None


def _strip(x: Tensor, axis: int, thickness: int, colour: Array) -> Tensor:
    return constant(np.broadcast_to(colour, (*x.shape[:axis], thickness, *x.shape[axis + 1 :])))
