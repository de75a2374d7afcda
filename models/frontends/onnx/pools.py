"""Pools. TFLite's have one or two axes, no dilation, and "same" padding or none."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from edgeproof.graph.graph import NO_PADS, POOLS, Tensor, Window
from edgeproof.models.frontends.onnx.importer import Importer, from_nhwc
from edgeproof.models.frontends.onnx.node import Node, UnsupportedError
from edgeproof.models.frontends.onnx.views import View
from edgeproof.models.frontends.onnx.windows import Sweep, is_native, padded, sweeps_of, window_of
from edgeproof.support.arrays import Array


def max_pool(edit: Importer, node: Node) -> View:
    if node.shapes[1:]:
        raise UnsupportedError("also gives the places of its maxima")
    sweeps = [sweep.trimmed() for sweep in _sweeps(node)]
    if not _has_kernel(sweeps):
        return _tap_by_tap(edit, "MAXIMUM", node.x, sweeps)
    x, window = edit.nhwc(node.x), window_of(sweeps)
    if not is_native(window, x):
        x = padded(edit, x, window.pads) if _is_rectified(edit, x) else _with_edges(edit, node.x, sweeps)
        window = replace(window, pads=NO_PADS)
    return from_nhwc(edit.pool("MAX_POOL_2D", x, window), node.shape)


def average_pool(edit: Importer, node: Node) -> View:
    """Pads count where `count_include_pad` says so. Those that `ceil_mode` adds never do."""
    declared = _sweeps(node)
    sweeps = [sweep.trimmed() for sweep in declared]
    inside = _taps([sweep.is_within() for sweep in declared])
    with_pads = _taps([sweep.is_within(sweep.pads) for sweep in declared])
    counted = with_pads if node.get("count_include_pad") else inside
    is_dilated, taps = any(sweep.dilation > 1 for sweep in sweeps), math.prod(node.get("kernel_shape"))
    if is_dilated and node.get("count_include_pad") and counted.min() < taps:
        raise UnsupportedError("dilates a window that hangs over the edge, on which runtimes disagree")
    if not _has_kernel(sweeps):
        return edit.combine("MUL", _tap_by_tap(edit, "ADD", node.x, sweeps), 1 / counted)
    x, window = edit.nhwc(node.x), window_of(sweeps)
    if window == Window():  # an adaptive pool that finds its size already
        return node.x
    if is_native(window, x) and np.all(counted == inside):
        return from_nhwc(edit.pool("AVERAGE_POOL_2D", x, window), node.shape)
    y = edit.pool("AVERAGE_POOL_2D", padded(edit, x, window.pads), replace(window, pads=NO_PADS))
    return edit.combine("MUL", from_nhwc(y, node.shape), taps / counted)


def _sweeps(node: Node) -> list[Sweep]:
    sweeps = sweeps_of(node, node.get("kernel_shape"), node.x.shape, node.shape)
    if not all(sweep.is_within().any(1).all() for sweep in sweeps):
        raise UnsupportedError("has a window that holds nothing but padding")
    return sweeps


def _has_kernel(sweeps: Sequence[Sweep]) -> bool:
    return len(sweeps) <= 2 and all(sweep.dilation == 1 for sweep in sweeps)


def _taps(counts_by_axis: Sequence[Array]) -> Array:
    """For each output pixel, how many taps count."""
    return np.asarray(reduce(np.multiply.outer, [counts.sum(1) for counts in counts_by_axis]))


def _tap_by_tap(edit: Importer, kind: str, x: View, sweeps: Sequence[Sweep]) -> View:
    """The sum or the maximum over each window, along one axis after the other."""
    for axis, sweep in enumerate(sweeps, 2):
        is_inside = sweep.is_within()
        # A tap in the padding reads another of its window, which changes no maximum. A sum masks it.
        stand_ins = np.take_along_axis(sweep.places, is_inside.argmax(1)[:, None], 1)
        taps = [edit.take(x, axis, picks) for picks in np.where(is_inside, sweep.places, stand_ins).T]
        if kind == "ADD":
            masks = is_inside.T.reshape(sweep.size, -1, *(1,) * (x.rank - axis - 1)).astype(np.float32)
            taps = list(map(partial(edit.combine, "MUL"), taps, masks))
        x = reduce(partial(edit.combine, kind), taps)
    return x


def _with_edges(edit: Importer, x: View, sweeps: Sequence[Sweep]) -> Tensor:
    """A zero would win over negative values. The edge is in the window already."""
    for axis, sweep in enumerate(sweeps, 2):
        x = edit.take(x, axis, np.pad(np.arange(sweep.side), sweep.pads, "edge"))
    return edit.nhwc(x)


def _is_rectified(edit: Importer, x: Tensor) -> bool:
    op = edit.producers.get(x)
    if op and op.kind in POOLS | {"CONCATENATION", "PAD", "RESHAPE"}:
        return all(_is_rectified(edit, part) for part in op.inputs if part.dtype == x.dtype)
    return op is not None and op.kind in ("RELU", "RELU6")
