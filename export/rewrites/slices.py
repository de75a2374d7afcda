"""Splits, stacks and strided slices as ops that the other rewrites, the quantizer and XNNPACK all know."""

import numpy as np
from ai_edge_litert.schema_py_generated import StridedSliceOptionsT

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import FLOAT32, Op, Tensor, constant


def split_as_slices(edit: Editor, op: Op) -> Tensor | None:
    """split(x)[i] = slice(x, the i-th part)"""
    if op.kind not in ("SPLIT", "SPLIT_V") or len(op.variables) != 1:
        return None
    axis, start, slices = op.inputs[0 if op.kind == "SPLIT" else 2].value.item(), 0, []
    for part in op.outputs:
        slices.append(edit.slice(op.input, start, start + part.shape[axis], axis))
        start += part.shape[axis]
    for part, piece in zip(op.outputs[1:], slices[1:], strict=True):
        if edit.consumers(part) or part in edit.outputs:
            edit.substitute(part, piece)
    return slices[0]


def pack_as_concat(edit: Editor, op: Op) -> Tensor | None:
    """stack(a, b) = concat(a, b), once each has the new axis."""
    if op.kind != "PACK" or op.variables != op.inputs:
        return None
    axis, shape = op.options.axis % len(op.output.shape), op.input.shape
    return edit.concat([edit.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in op.inputs], axis)


def open_strided_slice(edit: Editor, op: Op) -> Tensor | None:
    """x[:, a::s, b::s] = depthwise(slice(x, a, b), 1, stride=s), or the slice alone where s is 1."""
    if op.kind != "STRIDED_SLICE" or len(op.variables) != 1:
        return None
    x, options, (starts, _, strides) = (
        op.input,
        op.options,
        (tensor.value.tolist() for tensor in op.inputs[1:]),
    )
    if options.ellipsisMask or options.newAxisMask or min(strides) < 1:
        return None
    begin = [0] * len(x.shape)
    for axis, start in enumerate(starts):
        if not options.beginMask >> axis & 1:
            begin[axis] = slice(start, None).indices(x.shape[axis])[0]
    if max(strides) == 1:
        kept = iter(op.output.shape)
        shape = tuple(1 if options.shrinkAxisMask >> axis & 1 else next(kept) for axis in range(len(x.shape)))
        return edit.reshape(edit.crop(x, begin, shape), op.output.shape)
    if (
        options.shrinkAxisMask
        or x.dtype != FLOAT32
        or not len(x.shape) == len(strides) == 4
        or strides[3] != 1
    ):
        return None
    sides = zip(x.shape, begin, op.output.shape, strides, strict=True)
    x = edit.crop(x, begin, tuple(min(side - start, count * stride) for side, start, count, stride in sides))
    return edit.depthwise(x, np.ones((1, 1, 1, x.channels)), stride=(strides[1], strides[2]))


def five_axes_as_strided(edit: Editor, op: Op) -> Tensor | None:
    """slice(x) = strided_slice(x, stride=1). On five axes the first needs TFLite 2.5, and the second 2.3."""
    if op.kind != "SLICE" or len(op.variables) != 1 or len(op.input.shape) != 5:
        return None
    begin = op.inputs[1].value
    bounds = (constant(row, np.int32) for row in (begin, begin + op.output.shape, np.ones_like(begin)))
    return edit.emit("STRIDED_SLICE", [op.input, *bounds], op.output.shape, options=StridedSliceOptionsT())
