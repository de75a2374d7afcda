"""Channel shuffles folded into the weights around them.

A convolution can read its channels in any order, and write them in any order. So each selection is traced to
the layers that made its channels, and sorted; then each of those layers writes its channels in the order in
which they are picked. What is left is slices.
"""

import numpy as np

from edgeproof.export.rewrites.selections import block_transpose, gathered, runs_in
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import Op, Tensor
from edgeproof.graph.layers import filters_of, is_channelwise, take_filters, with_filters
from edgeproof.support.arrays import Array


def merge_gathers(edit: Editor, op: Op) -> Tensor | None:
    """x[..., a][..., b] = x[..., a[b]]"""
    if (outer := gathered(op)) is None:
        return None
    before = edit.producer(op.input)
    if (inner := gathered(before)) is None or before is None:
        return None
    return edit.gather(before.input, inner[outer])


def gather_before_concat(edit: Editor, op: Op) -> Tensor | None:
    """concat(a, b)[..., some] = concat(a[..., some of a], b[..., some of b])[..., order]"""
    channels = gathered(op) if op.kind == "GATHER" else None
    concat = edit.producer(op.input, "CONCATENATION") if channels is not None else None
    if channels is None or not concat or not _joins_channels(concat):
        return None
    used, order = np.unique(channels, return_inverse=True)
    if len(used) == op.input.channels:
        return None
    starts = np.cumsum([0, *(part.channels for part in concat.inputs[:-1])])
    picks = (
        used[(used >= start) & (used < start + part.channels)] - start
        for part, start in zip(concat.inputs, starts, strict=True)
    )
    parts = [edit.gather(part, pick) for part, pick in zip(concat.inputs, picks, strict=True) if len(pick)]
    return edit.gather(edit.concat(parts, concat.axis), order)


def gather_after_concat(edit: Editor, op: Op) -> Tensor | None:
    """concat(a[..., order], b) = concat(a, b)[..., order, and then b's channels]"""
    if not _joins_channels(op):
        return None
    parts, orders = zip(*(_sorted(edit, part) for part in op.inputs), strict=True)
    if parts == op.inputs:
        return None
    starts = np.cumsum([0, *(part.channels for part in parts[:-1])])
    order = np.concatenate([order + start for order, start in zip(orders, starts, strict=True)])
    return edit.gather(edit.concat(parts, op.axis), order)


def gather_after_channelwise(edit: Editor, op: Op) -> Tensor | None:
    """f(x[..., order]) = f(x)[..., order], for an f that treats each channel alone."""
    if not is_channelwise(op):
        return None
    x, order = _sorted(edit, op.input)
    if x is op.input:
        return None
    return edit.gather(edit.clone(take_filters(op, np.argsort(order)) if op.has_weights else op, x), order)


def fold_gather_into_next_layer(edit: Editor, op: Op) -> Tensor | None:
    """conv(x[..., order], W) = conv(x, W[..., order⁻¹]). A grouped layer sorts only within each group."""
    if (
        op.kind == "DEPTHWISE_CONV_2D"
        or not op.has_weights
        or op.input.channels != op.groups * op.inputs[1].channels
    ):
        return None
    before = edit.producer(op.input, "GATHER")
    if (channels := gathered(before)) is None or before is None:
        return None
    by_group = channels.reshape(op.groups, -1)
    ordered = np.sort(by_group).ravel()
    if np.array_equal(ordered, channels) or by_group.shape[1] % op.groups:
        return None  # uneven blocks would take many slices, which are slower than one transpose
    columns = np.argsort(by_group, kind="stable").repeat(op.output.channels // op.groups, axis=0)
    layer = with_filters(op, np.take_along_axis(filters_of(op), columns[:, None], axis=2), op.bias)
    return edit.clone(layer, edit.gather(before.input, ordered))


def fold_gathers_into_previous_layer(edit: Editor, op: Op) -> Tensor | None:
    """conv(x, W)[..., order] = conv(x, W[order]). A grouped layer sorts only within each group."""
    readers = edit.consumers(op.input) if op.kind == "GATHER" else []
    picks = [pick for reader in readers if (pick := gathered(reader)) is not None]
    if (
        len(picks) < len(readers)
        or all(len(runs_in(pick)) == 1 for pick in picks)
        or op.input in edit.outputs
    ):
        return None
    if not (chain := _back_to_convolution(edit, op.input)):
        return None
    wanted = np.concatenate(picks)
    if sorted(wanted) != list(range(op.input.channels)):
        return None
    order = wanted[np.argsort(wanted // (len(wanted) // chain[0].groups), kind="stable")]
    places = np.argsort(order)
    if (order == np.arange(len(order))).all() or (
        chain[0].groups > 1 and not block_transpose(places[wanted])
    ):
        return None
    y = chain[0].input
    for link in chain:
        y = edit.clone(take_filters(link, order) if link.has_weights else link, y)
    results = {reader: edit.gather(y, places[pick]) for reader, pick in zip(readers, picks, strict=True)}
    for reader in readers:
        if reader is not op:
            edit.substitute(reader.output, results[reader])
    return results[op]


def _back_to_convolution(edit: Editor, x: Tensor) -> list[Op]:
    """The convolution that makes the channels of `x` and the ops that they pass, if no other reads them."""
    chain, op = [], edit.producer(x)
    while op and is_channelwise(op):
        chain.append(op)
        op = edit.private_producer(op.input)
    return [op, *reversed(chain)] if op and op.kind == "CONV_2D" and op.has_weights else []


def _sorted(edit: Editor, x: Tensor) -> tuple[Tensor, Array]:
    """(y, order), where x = y[..., order] and y picks its channels in rising order."""
    before = edit.producer(x, "GATHER")
    if (channels := gathered(before)) is None or before is None or (np.diff(channels) >= 0).all():
        return x, np.arange(x.channels)
    return edit.gather(before.input, np.sort(channels)), np.argsort(np.argsort(channels, kind="stable"))


def _joins_channels(op: Op) -> bool:
    return (
        op.kind == "CONCATENATION"
        and op.axis == len(op.output.shape) - 1
        and op.variables == op.inputs
        and op.activation == "NONE"
    )
