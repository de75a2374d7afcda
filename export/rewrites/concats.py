"""Concatenations that copy each value once, in a form that XNNPACK takes."""

from edgeproof.export.rewrites.constants import as_affine
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Op, Tensor
from edgeproof.graph.layers import scale_outputs
from edgeproof.quantize.costs import MAX_PARTS


def merge_concats(edit: Editor, op: Op) -> Tensor | None:
    """concat(concat(a, b), c) = concat(a, b, c)"""
    if op.kind != "CONCATENATION" or op.activation != "NONE":
        return None
    parts: list[Tensor] = []
    for part in op.inputs:
        inner = edit.private_producer(part, "CONCATENATION")
        parts += inner.inputs if inner and (inner.axis, inner.activation) == (op.axis, "NONE") else [part]
    return edit.concat(parts, op.axis) if len(parts) > len(op.inputs) else None


def concat_as_tree(edit: Editor, op: Op) -> Tensor | None:
    """concat(a, b, c, d, e) = concat(concat(a, b), c, d, e), where a and b are the smallest neighbours."""
    if op.kind != "CONCATENATION" or len(op.inputs) <= MAX_PARTS or op.variables != op.inputs:
        return None
    parts = list(op.inputs)
    while len(parts) > MAX_PARTS:
        count = min(MAX_PARTS, len(parts) - MAX_PARTS + 1)
        sizes = [sum(part.size for part in parts[i : i + count]) for i in range(len(parts) - count + 1)]
        start = sizes.index(min(sizes))
        parts[start : start + count] = [edit.concat(parts[start : start + count], op.axis)]
    return edit.emit(op.kind, parts, op.output.shape, axis=op.axis, activation=op.activation)


def fold_across_concat(edit: Editor, op: Op) -> Tensor | None:
    """concat(conv(a), conv(b)) * s + t = concat(conv'(a), conv'(b))"""
    affine = as_affine(op)
    concat = edit.private_producer(affine.x, "CONCATENATION") if affine else None
    if not (affine and concat) or concat.axis != len(op.output.shape) - 1 or concat.activation != "NONE":
        return None
    parts, start = [], 0
    for part in concat.inputs:
        layer = edit.private_producer(part)
        if not (layer and layer.has_weights and layer.activation == "NONE"):
            return None
        own, start = slice(start, start + part.channels), start + part.channels
        parts.append(
            edit.clone(scale_outputs(layer, affine.scale[own], affine.shift[own]), activation=op.activation)
        )
    return edit.concat(parts, concat.axis)
