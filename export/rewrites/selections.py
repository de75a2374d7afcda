"""Channel shuffles as a GATHER, which is easy to reason about, and back into forms that run fast."""

from functools import reduce

import numpy as np

from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Op, Tensor
from edgeproof.support.arrays import Array

_MAX_SLICES = 64
_LONGEST_CHAIN = 8  # of moves. An exporter writes five for a split of shuffled channels.


def gathered(op: Op | None) -> Array | None:
    """The channels that `op` picks from its input, if that is all that it does."""
    if (
        op is None
        or op.kind not in ("GATHER", "SLICE")
        or len(op.variables) != 1
        or op.inputs[0] is not op.input
    ):
        return None
    if op.input.shape[:-1] != op.output.shape[:-1]:
        return None
    if op.kind == "SLICE":
        return np.arange(op.output.channels) + int(op.inputs[1].value[-1])
    return op.inputs[1].value if op.axis == len(op.input.shape) - 1 and op.inputs[1].value.ndim == 1 else None


def runs_in(channels: Array) -> list[Array]:
    """The stretches of consecutive channels."""
    return np.split(channels, np.flatnonzero(np.diff(channels) != 1) + 1)


def block_transpose(channels: Array) -> tuple[int, int, int] | None:
    """(a, b, c), if the channels are those of an a x b x c array with its first two axes swapped."""
    c = len(runs_in(channels)[0])
    if c == len(channels) or channels[c] < c or channels[c] % c or len(channels) % channels[c]:
        return None
    a, b = len(channels) // int(channels[c]), int(channels[c]) // c
    return (
        (a, b, c)
        if np.array_equal(np.arange(a * b * c).reshape(a, b, c).swapaxes(0, 1).ravel(), channels)
        else None
    )


def shuffle_as_gather(edit: Editor, op: Op) -> Tensor | None:
    """Any reshapes, transposes and slices of x = x[..., channels], where they leave the pixels in place."""
    if op.kind != "RESHAPE" or not _is_static_move(op) or len(op.output.shape) < 2:
        return None
    chain = [op]
    while chain[0].input.shape[:-1] != op.output.shape[:-1]:
        before = edit.producer(chain[0].input)
        if not (before and _is_static_move(before) and len(chain) < _LONGEST_CHAIN):
            return None
        chain.insert(0, before)
    if all(link.kind == "RESHAPE" for link in chain):
        return None
    x = chain[0].input
    sources = reduce(_moved, chain, np.arange(x.size).reshape(x.shape)).reshape(-1, op.output.channels)
    within_pixels = np.array_equal(sources, sources[0] + np.arange(0, x.size, x.channels)[:, None])
    return edit.gather(x, sources[0]) if within_pixels else None


def gather_as_slices(edit: Editor, op: Op) -> Tensor | None:
    """x[..., channels] = concat(x[..., run] for each run of consecutive channels)"""
    channels = gathered(op) if op.kind == "GATHER" else None
    if channels is None:
        return None
    if len(runs := runs_in(channels)) > _MAX_SLICES:
        return _every_nth(edit, op.input, channels)
    return edit.concat([edit.slice(op.input, run[0], run[-1] + 1, -1) for run in runs], op.axis)


def gather_as_transpose(edit: Editor, op: Op) -> Tensor | None:
    """A shuffle is a transpose of rank 4, the most that mobile GPUs take, once the pixels are one axis."""
    channels = gathered(op) if op.kind == "GATHER" and op.input.shape == op.output.shape else None
    if channels is None or not (blocks := block_transpose(channels)):
        return None
    (a, b, c), pixels = blocks, op.input.size // op.input.channels
    if c == 1:
        swapped = edit.transpose(edit.reshape(op.input, (1, pixels, a, b)), (0, 1, 3, 2))
    else:
        swapped = edit.transpose(edit.reshape(op.input, (pixels, a, b, c)), (0, 2, 1, 3))
    return edit.reshape(swapped, op.output.shape)


def _every_nth(edit: Editor, x: Tensor, channels: Array) -> Tensor | None:
    """x[..., channels] as one slice, if they are evenly spread over all of x."""
    step, rest = divmod(x.channels, len(channels))
    if rest or not np.array_equal(channels, channels[0] + step * np.arange(len(channels))):
        return None
    column = edit.slice(edit.reshape(x, (x.size // step, step)), channels[0], channels[0] + 1, axis=1)
    return edit.reshape(column, (*x.shape[:-1], len(channels)))


def _is_static_move(op: Op) -> bool:
    if op.kind not in ("GATHER", "RESHAPE", "SLICE", "TRANSPOSE") or op.inputs[0].is_constant:
        return False
    return op.kind == "RESHAPE" or (len(op.variables) == 1 and len(op.inputs[1].shape) <= 1)


def _moved(values: Array, op: Op) -> Array:
    """What a static move makes of them."""
    match op.kind:
        case "TRANSPOSE":
            return values.transpose(op.inputs[1].value)
        case "SLICE":
            begin = op.inputs[1].value
            return values[tuple(map(slice, begin, begin + op.output.shape))]
        case "GATHER":
            return values.take(op.inputs[1].value, op.axis)
        case _:
            return values.reshape(op.output.shape)
