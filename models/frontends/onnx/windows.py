"""Where a convolution or a pool looks, with ONNX's meaning of `pads`, `auto_pad` and `ceil_mode`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from edgeproof.graph.builder import Builder
from edgeproof.graph.graph import NO_PADS, Tensor, Window
from edgeproof.models.frontends.onnx.node import Node, UnsupportedError
from edgeproof.support.arrays import Array, Shape

T = TypeVar("T")


@dataclass(frozen=True)
class Sweep:
    """A window's way along one axis."""

    side: int = 1  # of the map
    stops: int = 1
    size: int = 1
    stride: int = 1
    dilation: int = 1
    pads: tuple[int, int] = (0, 0)

    @property
    def reach(self) -> int:
        """From the first tap of the first stop to the last of the last."""
        return (self.stops - 1) * self.stride + (self.size - 1) * self.dilation + 1

    @property
    def places(self) -> Array:
        """For each stop, where its taps fall in the map."""
        starts = np.arange(self.stops) * self.stride - self.pads[0]
        return np.asarray(starts[:, None] + np.arange(self.size) * self.dilation)

    def is_within(self, margins: tuple[int, int] = (0, 0)) -> Array:
        """For each of `places`, whether it is on the map or in these margins."""
        return (self.places >= -margins[0]) & (self.places < self.side + margins[1])

    def trimmed(self) -> Self:
        """With the far pads that the last stop reaches: fewer than declared, or by `ceil_mode` more."""
        return replace(self, pads=(self.pads[0], max(self.reach - self.pads[0] - self.side, 0)))


def sweeps_of(node: Node, sizes: Sequence[int], swept: Shape, result: Shape) -> list[Sweep]:
    """As the node declares them, for each spatial axis."""
    count, mode = len(sizes), node.get("auto_pad")
    strides, dilations = (node.integers(name, [1] * count) for name in ("strides", "dilations"))
    pads = (mode == "NOTSET" and node.integers("pads")) or [0] * 2 * count
    pairs = zip(pads[:count], pads[count:], strict=True)
    sweeps = list(map(Sweep, swept[2:], result[2:], sizes, strides, dilations, pairs))
    if not mode.startswith("SAME"):
        return sweeps
    if any(sweep.stops != math.ceil(sweep.side / sweep.stride) for sweep in sweeps):
        raise UnsupportedError(f"pads by {mode} in a way on which runtimes disagree")
    return [replace(sweep, pads=halves(sweep.reach - sweep.side, mode)) for sweep in sweeps]


def halves(total: int, mode: str) -> tuple[int, int]:
    """Only SAME_UPPER puts the odd pixel last."""
    fewer, more = max(total, 0) // 2, (max(total, 0) + 1) // 2
    return (fewer, more) if mode == "SAME_UPPER" else (more, fewer)


def window_of(sweeps: Sequence[Sweep]) -> Window:
    rows, columns = pair(sweeps, Sweep())
    return Window(
        (rows.size, columns.size),
        (rows.stride, columns.stride),
        (rows.pads, columns.pads),
        (rows.dilation, columns.dilation),
    )


def pair(by_axis: Sequence[T], missing: T) -> tuple[T, T]:
    """A sequence is a map one row high."""
    return (missing, *by_axis)[-2], by_axis[-1]


def is_native(window: Window, x: Tensor) -> bool:
    """Whether TFLite has a word for its padding."""
    return window.pads in (NO_PADS, window.same_pads(x.shape))


def padded(edit: Builder, x: Tensor, pads: Sequence[Sequence[int]]) -> Tensor:
    """With rows and columns of zeros. A negative count crops."""
    by_axis = np.array([(0, 0), *pads, (0, 0)])
    cut = np.maximum(-by_axis, 0)
    x = edit.crop(x, cut[:, 0].tolist(), tuple((x.shape - cut.sum(1)).tolist()))
    return edit.pad(x, np.maximum(by_axis, 0).tolist()) if by_axis.max() > 0 else x
