"""The same weights on a smaller picture."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgeproof.graph.graph import (
    CONVOLUTIONS,
    ELEMENTWISE,
    NO_PADS,
    POOLS,
    REDUCTIONS,
    Graph,
    Op,
    Tensor,
    with_operands,
)
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Shape

_SMALLEST_SIDE = 16
_SIZES_AN_OCTAVE = 8


def smaller_inputs(graph: Graph, spec: ModelSpec) -> Iterator[tuple[Graph, ModelSpec]]:
    """From large to small. There are none if the outputs' shapes, or any weights, depend on the size.

    A detector's boxes do, even where its outputs keep their shapes.
    """
    if spec.detector or not (image := spec.image):
        return
    height, width, _ = image.preprocess.shape
    side = short = min(height, width)
    while side > _SMALLEST_SIDE:
        step = max(4, 2 ** math.floor(math.log2(side - 1)) // _SIZES_AN_OCTAVE)
        side = (side - 1) // step * step
        size = {"height": round(height * side / short), "width": round(width * side / short)}
        smaller = image.model_copy(update={"preprocess": image.preprocess.model_copy(update=size)})
        if resized := with_input_shape(graph, smaller.shape):
            yield resized, spec.model_copy(update={"inputs": (smaller,)})


def with_input_shape(graph: Graph, shape: Shape) -> Graph | None:
    """None if its weights or its outputs depend on that. The ops keep their order."""
    [image] = graph.inputs
    new, ops = {image: replace(image, shape=shape)}, []
    for op in graph.ops:
        changed = replace(op, inputs=tuple(new.get(x, x) for x in op.inputs))
        if any(new[x].shape != x.shape for x in op.variables if x in new):
            if not (found := _on_other_sides(op, changed)) or min(found[1]) < 1:
                return None
            new[op.output] = replace(op.output, shape=found[1])
            changed = replace(found[0], outputs=(new[op.output],))
        ops.append(changed)
    outputs = tuple(new.get(y, y) for y in graph.outputs)
    is_same = [y.shape for y in outputs] == [y.shape for y in graph.outputs]
    return Graph(tuple(ops), (new[image],), outputs) if is_same else None


def _on_other_sides(old: Op, op: Op) -> tuple[Op, Shape] | None:
    """`op` is `old` on inputs of another height and width. This gives it and its output's shape."""
    x, y = op.input, old.output
    if len(x.shape) != 4:
        return None
    if op.kind in CONVOLUTIONS | POOLS:
        window = op.window
        if op.kind in POOLS and window.size == old.input.shape[1:3] and y.shape[1:3] == (1, 1):
            window = replace(window, size=(x.shape[1], x.shape[2]), pads=NO_PADS)
        elif window.pads != NO_PADS and window.pads == window.same_pads(old.input.shape):
            window = replace(window, pads=window.same_pads(x.shape))
        return replace(op, window=window), (y.shape[0], *window.output_size(x.shape), y.channels)
    if op.kind in ELEMENTWISE:
        maps = {one.shape[1:3] for one in op.inputs if one.size > one.channels}
        return (op, _like(y, x if x.size > x.channels else op.variables[-1])) if len(maps) <= 1 else None
    if op.kind in REDUCTIONS and op.kind != "SUM" and op.reduced_axes == [1, 2]:
        return op, y.shape
    if op.kind in ("PAD", "PADV2", "MIRROR_PAD"):
        return op, tuple(map(int, np.add(x.shape, op.inputs[1].value.sum(1))))
    # What is left keeps each pixel where it is.
    if any(one.shape[:3] != y.shape[:3] for one in old.variables) or len(y.shape) != 4:
        return None
    if op.kind == "SLICE":
        return with_operands(op, op.inputs[1].value, _like(y, x)), _like(y, x)
    if op.kind == "CONCATENATION":
        return (op, _like(y, x)) if len({one.shape[:3] for one in op.inputs}) == 1 else None
    on_each_pixel = op.kind in ("FULLY_CONNECTED", "LOCAL_RESPONSE_NORMALIZATION", "SOFTMAX")
    on_channels = (op.kind == "GATHER" and op.axis == 3) or (op.kind in REDUCTIONS and op.reduced_axes == [3])
    return (op, _like(y, x)) if on_each_pixel or on_channels else None


def _like(y: Tensor, x: Tensor) -> Shape:
    return *x.shape[:3], y.channels
