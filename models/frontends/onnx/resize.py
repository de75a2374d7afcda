"""Resize and Upsample, in all their modes.

Along each axis a resize is a matrix, which ONNX Runtime shows when it resizes an identity matrix. If one of
TFLite's resizes has the same matrices, that one is used. Otherwise the matrices themselves are applied.
"""

import math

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


def resize(edit: Importer, node: Node) -> View:
    x, matrices = node.x, _matrices(node)
    if x.rank in (3, 4) and matrices and min(matrices) >= 2:
        for kind, options in _NATIVE:
            if all(_is_like(matrix, kind, options) for matrix in matrices.values()):
                size = (1, *node.shape[2:])[-2:]
                return from_nhwc(_resized(edit, edit.nhwc(x), size, kind, options), node.shape)
    for axis, matrix in matrices.items():
        is_selection = np.isin(matrix, (0, 1)).all()
        x = edit.take(x, axis, matrix.argmax(1)) if is_selection else _mixed(edit, x, axis, matrix)
    return x


def _matrices(node: Node) -> dict[int, Array]:
    """For each axis that changes, the weight of each old pixel in each new one."""
    old, new, grid = node.x.shape, node.shape, node.get("coordinate_transformation_mode")
    if grid == "tf_crop_and_resize":
        raise UnsupportedError("crops as it resizes")
    axes, stated = node.axes(default=range(len(old))), np.ravel(node.get("scales", ()))
    scales = dict(zip(axes, stated, strict=False))
    is_stretched = not scales and node.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if not (scales or is_stretched):
        pick = min if node.get("keep_aspect_ratio_policy") == "not_larger" else max
        if any(new[axis] != old[axis] * pick(node.get("sizes") / np.take(old, axes)) for axis in axes):
            raise UnsupportedError("keeps the aspect ratio at a size that is not whole")
    if grid == "align_corners" and any(not math.isclose(old[a] * s, new[a]) for a, s in scales.items()):
        raise UnsupportedError("aligns corners at a size that is not whole, on which runtimes disagree")
    changed = [axis for axis in axes if scales.get(axis, new[axis] / old[axis]) != 1 and old != new]
    return {axis: _matrix(node, old[axis], new[axis], scales.get(axis)) for axis in changed}


def _matrix(node: Node, old: int, new: int, scale: float | None) -> Array:
    empty = np.array([], np.float32)  # before opset 13, no input was optional
    settings = {"roi": empty} if node.opset >= 11 else {}
    settings["scales"] = empty if scale is None else np.array([1, 1, scale, 1], np.float32)
    if scale is None:
        settings["sizes"] = np.array([1, 1, new, old])
    alone = helper.make_node(node.proto.op_type, ["x", *settings], ["y"])
    left_out = "axes", "keep_aspect_ratio_policy", "scales"
    alone.attribute.extend(one for one in node.proto.attribute if one.name not in left_out)
    opset = max(node.opset, 9)  # where Upsample's scales became an input
    return run_alone(alone, opset, np.eye(old)[None, None], settings).reshape(new, old)


def _is_like(matrix: Array, kind: str, options: object) -> bool:
    (new, old), edit = matrix.shape, Builder()
    x = Tensor("x", (1, old, 1, old))
    [native] = Runner(edit.graph(x, _resized(edit, x, (new, 1), kind, options))).on_sample([np.eye(old)])
    return bool(np.abs(native.reshape(new, old) - matrix).max() <= _ROUNDING * old)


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
