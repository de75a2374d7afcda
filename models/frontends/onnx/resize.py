"""Resize and Upsample, in all their modes.

A resize works on each axis alone, and ONNX Runtime shows how. If one of TFLite's resizes does the same to
some noise, that one is used. Otherwise pixels are picked, or multiplied by the resized identity matrix.
"""

import math
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx import helper

from edgeproof.graph.builder import Builder
from edgeproof.graph.graph import Tensor, constant
from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.onnx.importer import Importer, from_nhwc, with_side
from edgeproof.models.frontends.onnx.node import Node, UnsupportedError
from edgeproof.models.frontends.onnx.products import product
from edgeproof.models.frontends.onnx.runtime import run_alone
from edgeproof.models.frontends.onnx.views import View
from edgeproof.models.frontends.onnx.windows import pair
from edgeproof.models.limits import MAX_SIZE
from edgeproof.support.arrays import Array

_NATIVE = [
    (kind, options(**grid))
    for kind, options in (
        ("RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT),
        ("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT),
    )
    for grid in ({"halfPixelCenters": True}, {}, {"alignCorners": True})
]
_ROUNDING = 2 * float(np.finfo(np.float32).eps)  # of a coordinate, for each pixel from the origin
_NOISE_COLUMNS = 8


@dataclass(frozen=True)
class _Axis:
    """One that a node resizes."""

    node: Node
    index: int
    scale: float | None  # None where the node states sizes

    @property
    def old(self) -> int:
        return self.node.x.shape[self.index]

    @property
    def new(self) -> int:
        return self.node.shape[self.index]

    def resized(self, columns: Array) -> Array:
        """As the node does it."""
        empty = np.array([], np.float32)  # before opset 13, no input was optional
        settings = {"roi": empty} if self.node.opset >= 11 else {}
        if self.scale is None:
            settings |= {"scales": empty, "sizes": np.array([1, 1, self.new, columns.shape[1]])}
        else:
            settings["scales"] = np.array([1, 1, self.scale, 1], np.float32)
        alone = helper.make_node(self.node.proto.op_type, ["x", *settings], ["y"])
        left_out = "axes", "keep_aspect_ratio_policy", "scales"
        alone.attribute.extend(one for one in self.node.proto.attribute if one.name not in left_out)
        opset = max(self.node.opset, 9)  # where Upsample's scales became an input
        return run_alone(alone, opset, columns[None, None], settings).reshape(self.new, -1)

    def is_like(self, kind: str, options: object) -> bool:
        noise, edit = np.random.default_rng(0).random((self.old, _NOISE_COLUMNS)), Builder()
        x = Tensor("x", (1, self.old, 1, _NOISE_COLUMNS))
        [native] = Runner(edit.graph(x, _resized(edit, x, (self.new, 1), kind, options))).on_sample([noise])
        return bool(np.abs(native[0, :, 0] - self.resized(noise)).max() <= _ROUNDING * self.old)


def resize(edit: Importer, node: Node) -> View:
    x, axes = node.x, _changed_axes(node)
    if x.rank in (3, 4) and axes and all(axis.index >= 2 for axis in axes):
        for kind, options in _NATIVE:
            if all(axis.is_like(kind, options) for axis in axes):
                size = pair(node.shape[2:], 1)
                return from_nhwc(_resized(edit, edit.nhwc(x), size, kind, options), node.shape)
    for axis in axes:
        if node.get("mode") == "nearest":
            x = edit.take(x, axis.index, axis.resized(np.arange(axis.old)[:, None]).ravel().astype(int))
        elif axis.old <= MAX_SIZE:
            x = _mixed(edit, x, axis.index, axis.resized(np.eye(axis.old)))
        else:
            raise UnsupportedError(f"filters over {MAX_SIZE} values in a way that TFLite has no op for")
    return x


def _changed_axes(node: Node) -> list[_Axis]:
    old, new, grid = node.x.shape, node.shape, node.get("coordinate_transformation_mode")
    if grid == "tf_crop_and_resize":
        raise UnsupportedError("crops as it resizes")
    named = node.axes(default=range(len(old)))
    scales = dict(zip(named, np.ravel(node.get("scales", ())), strict=False))
    pick = {"not_larger": min, "not_smaller": max}.get(node.get("keep_aspect_ratio_policy"))
    if pick and not scales:
        scale = pick(node.get("sizes") / np.take(old, named))
        if not np.allclose(np.take(old, named) * scale, np.take(new, named)):
            raise UnsupportedError("keeps the aspect ratio at a size that is not whole")
    is_whole = all(np.isclose(old[axis] * scale, new[axis]) for axis, scale in scales.items())
    if grid == "align_corners" and not is_whole:
        raise UnsupportedError("aligns corners at a size that is not whole, on which runtimes disagree")
    changed = [axis for axis in named if scales.get(axis, new[axis] / old[axis]) != 1 and old != new]
    return [_Axis(node, axis, scales.get(axis)) for axis in changed]


def _resized(edit: Builder, x: Tensor, size: tuple[int, ...], kind: str, options: object) -> Tensor:
    return edit.emit(kind, [x, constant(size, np.int32)], (x.shape[0], *size, x.channels), options=options)


def _mixed(edit: Importer, x: View, axis: int, matrix: Array) -> View:
    """The product of `matrix` with `x` along `axis`, where the values lie."""
    order = x.order([axis])
    stored = edit.arranged(x, order)
    before = math.prod(stored.shape[: order.index(axis)])
    columns = View.of(stored, (before, x.shape[axis], stored.size // before // x.shape[axis]))
    y = product(edit, matrix, columns, with_side(columns.shape, 1, len(matrix)))
    return View.of(y.tensor, with_side(x.shape, axis, len(matrix)), order)
