"""A head whose channels are cut into parts, such as a detector's boxes and scores."""

import numpy as np

from edgeproof.export.rewrites.selections import gathered
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Op, Tensor
from edgeproof.graph.layers import is_dense_convolution, take_filters
from edgeproof.support.arrays import Array

_MOST_PARTS = 4  # each may leave most of a kernel's 16 filters idle


def split_head(edit: Editor, op: Op) -> Tensor | None:
    """conv(x, W)[..., part] = conv(x, W[part]). Nothing is copied, and each part gets a scale of its own."""
    readers = edit.consumers(op.input) if gathered(op) is not None else []
    parts = [part for reader in readers if (part := gathered(reader)) is not None]
    if not 0 < len(parts) == len(readers) <= _MOST_PARTS or op.input in edit.outputs:
        return None
    if np.bincount(np.concatenate(parts)).max() > 1:
        return None
    return _part_of(edit, edit.producer(op.input), parts[readers.index(op)])


def _part_of(edit: Editor, op: Op | None, channels: Array) -> Tensor | None:
    """Those of its output, if they come from layers through reshapes, a sigmoid or a concat of levels."""
    if not op or op.activation != "NONE":
        return None
    y = op.output
    shape = *y.shape[:-1], len(channels)
    if is_dense_convolution(op):
        return edit.clone(take_filters(op, channels), shape=shape)
    joins_levels = op.kind == "CONCATENATION" and op.axis < len(shape) - 1 and op.variables == op.inputs
    if op.kind == "RESHAPE" and op.input.channels % y.channels == 0:  # a pixel has a row for each anchor
        channels = np.arange(op.input.channels).reshape(-1, y.channels)[:, channels].ravel()
    elif not (joins_levels or op.kind == "LOGISTIC"):
        return None
    parts = [part for x in op.variables if (part := _part_of(edit, edit.private_producer(x), channels))]
    if len(parts) < len(op.variables):
        return None
    return edit.reshape(parts[0], shape) if op.kind == "RESHAPE" else edit.clone(op, *parts, shape=shape)
