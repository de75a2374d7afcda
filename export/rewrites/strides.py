"""Long strides, as in AlexNet's first layer, in the one form that an Ethos-U takes."""

from dataclasses import replace

from edgeproof.export.rewrites.layout import padded_by_rows
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import NO_PADS, Op, Tensor

_LONGEST_PADDED_STRIDE = 3


def pad_before_long_stride(edit: Editor, op: Op) -> Tensor | None:
    """conv(x, pads) = conv(pad(x)). The pad is on whole rows: Vela 5.2 fuses a plain one, and then fails."""
    window = op.window
    if op.kind != "CONV_2D" or window.pads == NO_PADS or max(window.stride) <= _LONGEST_PADDED_STRIDE:
        return None
    return edit.clone(op, padded_by_rows(edit, op.input, window.pads), window=replace(window, pads=NO_PADS))
