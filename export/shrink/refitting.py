"""Least squares, layer by layer, so that a pruned net computes what it can of its parent's values."""

from dataclasses import replace

import numpy as np

from edgeproof.export.shrink.channels import period
from edgeproof.export.shrink.cut import Cut
from edgeproof.export.shrink.lessons import Lessons
from edgeproof.export.shrink.tracing import Run, samples_that_fit
from edgeproof.graph.graph import Graph, Op
from edgeproof.graph.layers import filters_of, mixes_channels, reads_whole_pixels, with_filters
from edgeproof.support.arrays import Array

_SAMPLES = (16, 1024)
_MOST_ROWS = 10_000
_WIDEST = 2048  # inputs. Beyond it, all the pixels of a flattened map share one fit.


def refitted(cut: Cut, lessons: Lessons) -> Graph:
    """Each layer sees the errors of all those before it, and makes up for them."""
    parent, (pruned, heirs) = cut.parent.graph, cut.applied
    inputs = lessons.plain(cut.parent.spec, samples_that_fit(parent, _SAMPLES))
    theirs, ours = Run(parent, inputs), Run(pruned, inputs)
    ops = []
    for old in parent.ops:
        if op := heirs.get(old.output):
            if mixes_channels(op) and reads_whole_pixels(old):
                op = _refit(op, old, cut, theirs.values[old.input].numpy(), ours.values[op.input].numpy())
            ours.step(op)
            ops.append(op)
        theirs.step(old)
    return replace(pruned, ops=tuple(ops))


def _refit(op: Op, old: Op, cut: Cut, before: Array, now: Array) -> Op:
    """If before = now @ A + c at each pixel, the filters W A and the bias b + W c give the old outputs."""
    ties, writes = cut.ties.of[old.input], cut.kept[cut.ties.of[old.output]]
    reads = cut.kept[ties[: period(ties)] if len(ties) > _WIDEST and op.groups == 1 else ties]
    before, now = before.reshape(-1, len(reads)), now.reshape(-1, reads.sum())
    chosen = np.random.default_rng(0).permutation(len(now))[:_MOST_ROWS]
    by_group = zip(
        np.split(filters_of(old)[writes], op.groups),
        *(np.split(x, op.groups, -1) for x in (before[chosen], now[chosen], reads)),
        strict=True,
    )
    filters, shifts = [], []
    for own, theirs, ours, kept in by_group:
        matrix, offset = _regression(theirs, ours, kept, centred=not op.reads_zeros)
        taps = own.reshape(-1, len(offset))
        filters.append((taps @ matrix.T).reshape(len(own), own.shape[1], -1))
        shifts.append((taps @ offset).reshape(len(own), -1).sum(1))
    return with_filters(op, np.concatenate(filters), old.bias[writes] + np.concatenate(shifts))


def damping(channels: int, rows: int) -> float:
    """The share of each variance that is added to it. It matters where rows are as few as channels."""
    return 0.002 + 0.1 * (channels / rows) ** 2


def _regression(before: Array, now: Array, kept: Array, centred: bool) -> tuple[Array, Array]:
    """A ridge draws it towards the plain selection, so a few samples cannot lead it astray."""
    means = [x.mean(0) * centred for x in (before, now)]
    errors, now = before - means[0], now - means[1]
    errors[:, kept] -= now
    gram = (now.T @ now).astype(np.float64)
    squares = np.diag(gram)
    # A channel that the samples hardly show may be large in others, so it is damped as a usual one.
    ridge = damping(len(gram), len(now)) * np.maximum(squares, 0.1 * np.median(squares))
    matrix = np.linalg.solve(gram + np.diag(ridge + 1e-6 * squares.mean() + 1e-20), now.T @ errors)
    matrix[:, kept] += np.eye(len(gram))
    return matrix.astype(np.float32), means[0] - means[1] @ matrix
