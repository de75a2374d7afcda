"""An ONNX value as a view of a Graph's tensor, in the sense of numpy's strides.

A reshape or a transpose changes only the view. Values move when an op needs them in an order that the tensor
does not have, and then once. So a map stays NHWC from one convolution to the next, whatever lies between.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from edgeproof.graph.graph import Tensor
from edgeproof.support.arrays import Array, Shape, channels_last

_MOST_AXES = 4  # that mobile GPUs take


class Run(NamedTuple):
    """So many steps through the tensor's flat values, each of `stride`."""

    length: int
    stride: int


@dataclass(frozen=True)
class View:
    tensor: Tensor
    # For each axis, the runs that its index counts through, slowest first. An axis of length 1 has none. One
    # that a reshape joined may have several: NHWC flattened as NCHW has a run of channels and one of pixels.
    axes: tuple[tuple[Run, ...], ...]

    @classmethod
    def of(cls, tensor: Tensor, shape: Shape, order: Sequence[int] | None = None) -> Self:
        """A value of `shape`, whose axes `tensor` holds in `order`. Axes of length 1 may be left out."""
        strides, stride = {}, 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], stride = stride, stride * shape[axis]
        assert stride == tensor.size, f"{tensor} does not hold {shape}"
        return cls(tensor, tuple((Run(n, strides[axis]),) if n > 1 else () for axis, n in enumerate(shape)))

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(run.length for run in runs) for runs in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    def on(self, tensor: Tensor) -> Self:
        """The same view of an elementwise op's result."""
        return replace(self, tensor=tensor)

    def transposed(self, order: Iterable[int]) -> Self:
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def reshaped(self, shape: Shape) -> Self | None:
        """None if a new axis ends inside a run that it does not divide."""
        waiting, axes = self.runs(range(self.rank)), []
        for side in shape:
            runs = []
            while side > 1:
                length, stride = waiting.pop(0)
                if side % length and length % side:
                    return None
                if length > side:
                    waiting.insert(0, Run(length // side, stride))
                    length, stride = side, stride * (length // side)
                runs.append(Run(length, stride))
                side //= length
            axes.append(tuple(runs))
        return replace(self, axes=tuple(axes))

    def runs(self, order: Iterable[int]) -> list[Run]:
        """Of these axes, with neighbours joined. With at most one for all axes, no value has to move."""
        joined: list[Run] = []
        for run in (run for axis in order for run in self.axes[axis]):
            if joined and joined[-1].stride == run.length * run.stride:
                run = Run(joined.pop().length * run.length, run.stride)
            joined.append(run)
        return joined

    def sorted_along(self, axis: int) -> tuple[Self, Array]:
        """(view, picks), where `view` counts `axis` in the tensor's own order, and self = view[picks]."""
        runs = self.axes[axis]
        ordered = by_stride(runs)
        places = np.arange(self.shape[axis]).reshape([run.length for run in ordered])
        axes = list(self.axes)
        axes[axis] = tuple(ordered)
        return replace(self, axes=tuple(axes)), places.transpose([*map(ordered.index, runs)]).ravel()

    def order(self, keep: Collection[int] = ()) -> list[int]:
        """The axes as the tensor holds them. Of over four, those of length 1 go, but for any to `keep`."""
        long = [axis for axis in range(self.rank) if self.axes[axis]]
        long.sort(key=lambda axis: -max(run.stride for run in self.axes[axis]))
        short = [axis for axis in range(self.rank) if axis not in long]
        orders = channels_last(self.rank), list(range(self.rank)), short + long
        fitting = [order for order in orders if [axis for axis in order if axis in long] == long]
        # An axis of length 1 may stand anywhere. Best is where the tensor keeps its channels.
        channels = self.tensor.channels
        best = max(fitting, key=lambda order: channels > 1 and self.shape[order[-1]] == channels)
        spare = [axis for axis in best if axis in short and axis not in keep]
        return [axis for axis in best if axis not in spare[: max(0, self.rank - _MOST_AXES)]]


def by_stride(runs: Iterable[Run]) -> list[Run]:
    """Slowest first, as the tensor holds them."""
    return sorted(runs, key=lambda run: -run.stride)
