"""A wide map that is never held whole: patch-based inference, as in MCUNetV2 (Lin et al. 2021).

This is for an NPU, whose compiler tiles all else. A microcontroller's files have `export/tiling/`.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import CONVOLUTIONS, Op, Tensor

_STRIPS = 8  # TFLite Micro joins no more than 10
_FEWEST_ROWS = 2  # of a strip's output; with fewer, the rows that neighbours share double the work
_OPENED_MAPS, _PLAIN_MAPS = 3, 2  # held at once: x, its gate and their product; any layer's input and output


def gated_map_in_strips(edit: Editor, op: Op) -> Tensor | None:
    """conv(x * gate(x)) = concat(the same for each strip of rows), where x = conv(source).

    An opened swish holds three maps, and an NPU cannot stream through its fork. So where the widest map goes
    through one on its way to a strided layer, that is the peak.
    """
    strided = op.kind in CONVOLUTIONS and op.has_weights and op.window.stride[0] > 1
    product = edit.private_producer(op.input, "MUL") if strided else None
    if (
        not product
        or op.output.shape[1] < _STRIPS * _FEWEST_ROWS
        or not (ops := _opened_swish(edit, product))
    ):
        return None
    first, widest = ops[0], max(tensor.size for tensor in edit.producers)
    if first.input.size > op.input.size or _OPENED_MAPS * op.input.size <= _PLAIN_MAPS * widest:
        return None
    strips = []
    for rows in pairwise(np.linspace(0, op.output.shape[1], _STRIPS + 1).astype(int).tolist()):
        last, middle_rows = _for_rows(op, *rows)
        opening, source_rows = _for_rows(first, *middle_rows)
        x = edit.clone(opening, edit.slice(first.input, *source_rows, axis=1))
        made = {first.output: x}
        for step in ops[1:]:
            made[step.output] = edit.clone(step, *(made[one] for one in step.variables), shape=x.shape)
        strips.append(edit.clone(last, made[product.output]))
    return edit.concat(strips, axis=1)


def _opened_swish(edit: Editor, product: Op) -> list[Op]:
    """The convolution that makes x, the ops of its gate, and the product, if nothing else reads them."""
    for x, gate in (product.inputs, product.inputs[::-1]):
        ops = [product]
        while gate is not x and (step := edit.private_producer(gate)) and _is_pointwise(step):
            ops.insert(0, step)
            gate = step.input
        layer = edit.producer(x, *CONVOLUTIONS)
        is_private = set(edit.consumers(x)) <= set(ops) and x not in edit.outputs
        if gate is x and layer and layer.has_weights and is_private:
            return [layer, *ops]
    return []


def _is_pointwise(op: Op) -> bool:
    is_affine = op.kind == "DEPTHWISE_CONV_2D" and op.has_weights and not op.is_layer
    return (is_affine or op.kind == "LOGISTIC") and op.input.shape == op.output.shape


def _for_rows(layer: Op, start: int, stop: int) -> tuple[Op, tuple[int, int]]:
    """The layer that gives just these rows, and the rows of the input that it reads."""
    window, (batch, _, *rest), height = layer.window, layer.output.shape, layer.input.shape[1]
    top = start * window.stride[0] - window.pads[0][0]
    bottom = top + (stop - start - 1) * window.stride[0] + window.span[0]
    pads = (max(-top, 0), max(bottom - height, 0)), window.pads[1]
    output = replace(layer.output, shape=(batch, stop - start, *rest))
    part = replace(layer, outputs=(output,), window=replace(window, pads=pads))
    return part, (max(top, 0), min(bottom, height))
