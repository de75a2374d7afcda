"""float16 weights."""

from dataclasses import replace

import numpy as np

from edgeproof.graph.graph import FLOAT32, Graph, Op, Tensor, constant
from edgeproof.graph.half_floats import LARGEST

FLOAT16 = np.dtype(np.float16)


def fits_float16(tensor: Tensor) -> bool:
    return not tensor.is_constant or bool(np.abs(tensor.value).max(initial=0) <= LARGEST)


def with_half_weights(graph: Graph) -> Graph:
    """TFLite's form: each layer's weights and bias are stored as float16 and widened when the file loads."""
    ops = []
    for op in graph.ops:
        if op.has_weights and all(map(fits_float16, op.inputs)):
            widened = [Tensor("", stored.shape, FLOAT32) for stored in op.inputs[1:]]
            for stored, wide in zip(op.inputs[1:], widened, strict=True):
                ops.append(Op("DEQUANTIZE", (constant(stored.value, FLOAT16),), (wide,)))
            op = replace(op, inputs=(op.inputs[0], *widened))
        ops.append(op)
    return replace(graph, ops=tuple(ops))
