"""A map that is cut into bands of channels, for lookup tables, stays so from one convolution to the next.

Slices and concats make a call for each pixel of each band, which costs more than the tables do.
"""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Op, Tensor
from edgeproof.graph.layers import is_dense_convolution, take_filters
from edgeproof.quantize.costs import CHANNEL_TILE, joins_behind


def convolve_each_band(edit: Editor, op: Op) -> Tensor | None:
    """conv(x, W)[..., band] = conv(x, W[band]), where nothing reads the whole."""
    band = _band_of(op)
    layer = edit.producer(op.input) if band and op.output.quantization else None
    if not (band and layer and is_dense_convolution(layer)) or op.input in edit.outputs:
        return None
    readers = edit.consumers(op.input)
    widths = [reader.output.channels for reader in readers]
    if not (all(map(_band_of, readers)) and _fill_tiles(widths) and sum(widths) <= op.input.channels):
        return None
    return edit.clone(take_filters(layer, np.array(band)), shape=op.output.shape)


def depthwise_on_each_band(edit: Editor, op: Op) -> Tensor | None:
    """depthwise(concat(a, b), W) = concat(depthwise(a, W[a]), depthwise(b, W[b]))"""
    parts = _parts_of(edit.private_producer(op.input)) if op.is_layer and op.output.quantization else {}
    if not (parts and _fill_tiles(map(len, parts)) and joins_behind(op, len(parts))):
        return None
    return edit.concat(
        [
            edit.clone(take_filters(op, np.array(band)), part, shape=(*op.output.shape[:-1], len(band)))
            for band, part in parts.items()
        ]
    )


def band_from_concat(edit: Editor, op: Op) -> Tensor | None:
    """concat(a, b)[..., the channels of a] = a"""
    band = _band_of(op)
    return _parts_of(edit.producer(op.input)).get(band) if band else None


def _band_of(op: Op) -> range | None:
    """The channels of a slice that keeps every pixel."""
    if op.kind != "SLICE" or len(op.variables) != 1 or op.input.shape[:-1] != op.output.shape[:-1]:
        return None
    start = int(op.inputs[1].value[-1])
    return range(start, start + op.output.channels)


def _parts_of(op: Op | None) -> dict[range, Tensor]:
    """By their channels, if it is a concat along those."""
    if not op or op.kind != "CONCATENATION" or op.activation != "NONE" or op.inputs != op.variables:
        return {}
    if op.axis != len(op.output.shape) - 1:
        return {}
    stops = accumulate(part.channels for part in op.inputs)
    return {range(stop - part.channels, stop): part for part, stop in zip(op.inputs, stops, strict=True)}


def _fill_tiles(widths: Iterable[int]) -> bool:
    """As well as the whole does, so that no lane is added."""
    return sum(width % CHANNEL_TILE > 0 for width in widths) <= 1
