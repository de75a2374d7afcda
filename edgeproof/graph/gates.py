"""Swish and hard-swish in their opened form, which lets each channel have a scale of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edgeproof.graph.graph import Graph, Op, Tensor, Window
from edgeproof.support.arrays import Array

SLOPE_STEPS = 255  # that a constant of positive int8 values has
ALIKE = 1e-4  # as a share: slopes that were made equal differ by float32's rounding


@dataclass(frozen=True)
class Gate:
    """x * sigmoid(slopes * x), or x * relu6(slopes * x + 3). The slopes are positive."""

    layer: Op  # 1x1 and depthwise
    sigmoid: Op | None
    product: Op

    @property
    def x(self) -> Tensor:
        return self.layer.input

    @property
    def ops(self) -> tuple[Op, ...]:
        return tuple(filter(None, (self.layer, self.sigmoid, self.product)))

    @property
    def slopes(self) -> Array:
        return _real(self.layer.inputs[1]).ravel()

    @property
    def bands(self) -> list[slice]:
        """The stretches of channels that have one slope."""
        changes = ~np.isclose(self.slopes[1:], self.slopes[:-1], rtol=ALIKE, atol=0)
        starts = [0, *(np.flatnonzero(changes) + 1).tolist()]
        return list(map(slice, starts, [*starts[1:], self.x.channels]))


def gate_ending_in(product: Op, producers: Mapping[Tensor, Op]) -> Gate | None:
    if product.kind != "MUL" or len(product.variables) != 2:
        return None
    for x, opening in (product.inputs, product.inputs[::-1]):
        layer, sigmoid = producers.get(opening), None
        if layer and layer.kind == "LOGISTIC":
            layer, sigmoid = producers.get(layer.input), layer
        offset, activation = (0, "NONE") if sigmoid else (3, "RELU6")
        if layer and layer.activation == activation and _scales_and_shifts(layer, x, offset):
            return Gate(layer, sigmoid, product)
    return None


def gates_in(graph: Graph) -> Iterator[Gate]:
    return filter(None, (gate_ending_in(op, graph.producers) for op in graph.ops))


def _scales_and_shifts(op: Op, x: Tensor, offset: float) -> bool:
    is_pointwise = op.kind == "DEPTHWISE_CONV_2D" and op.has_weights and op.window == Window()
    if not (is_pointwise and len(op.inputs) == 3 and op.inputs[0] is x and op.output.shape == x.shape):
        return False
    weights, bias = op.inputs[1:]
    rounding = bias.quantization.scale if bias.quantization else 0
    return bool((weights.value > 0).all() and (np.abs(_real(bias) - offset) <= rounding + ALIKE).all())


def _real(stored: Tensor) -> Array:
    return stored.value * stored.quantization.scale if stored.quantization else stored.value
