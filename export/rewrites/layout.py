"""Reshapes and transposes that cancel, or that a layer can absorb."""


from edgeproof.core.editor import Editor
from edgeproof.core.graph import Op, Tensor


def merge_reshapes(edit: Editor, op: Op) -> Tensor | None:
    """reshape(reshape(x)) = reshape(x)"""
    if op.kind in ("SQUEEZE", "EXPAND_DIMS"):
        return edit.reshape(op.input, op.output.shape)
    if op.kind != "RESHAPE":
        return None
    if before := edit.producer(op.input, "RESHAPE"):
        return edit.reshape(before.input, op.output.shape)
    return op.input if op.input.shape == op.output.shape else None


def merge_transposes(edit: Editor, op: Op) -> Tensor | None:
    """transpose(transpose(x, p), q) = transpose(x, p[q]), and one that moves only axes of length 1 is a reshape."""
    if op.kind != "TRANSPOSE" or not op.inputs[1].is_constant:
        return None
    order = op.inputs[1].value
    if (before := edit.producer(op.input, "TRANSPOSE")) and before.inputs[1].is_constant:
        return edit.transpose(before.input, before.inputs[1].value[order])
    moved = [axis for axis in order if op.input.shape[axis] > 1]
    return edit.reshape(op.input, op.output.shape) if moved == sorted(moved) else None
