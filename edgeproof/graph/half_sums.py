"""A layer whose running sum is rounded to float16 after every term, as on ARMv8.2 and on a GPU.

That loses far more than one rounding of the result: terms that are small beside the sum are dropped, and the
sum may overflow on its way. But numpy takes a second for a MobileNet's terms. So the first samples measure
what each channel loses, and later ones get LiteRT's float32 sum plus noise of that size. Wherever noise
cannot stand for the loss, every term is added.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeproof.graph.builder import Builder
from edgeproof.graph.graph import Graph, Op
from edgeproof.graph.half_floats import LARGEST, to_half
from edgeproof.graph.layers import filters_of, with_filters
from edgeproof.graph.runner import Runner
from edgeproof.support.arrays import Array

MEASURED_SAMPLES = 4
_MEASURED_TERMS = 1_000_000  # of each such sample in one layer, which take a few milliseconds
_FEWEST_PIXELS = 16  # however many terms those are
_MOST_NOISE = 0.1  # of the signal's spread. Rounding alone comes to 0.02 in a sum of 25,000 terms.
_LEAST_SIZE = 0.01  # under which a flush makes the error, and says nothing of a channel when it is loud
_TERMS_AT_ONCE = 1 << 22  # that are copied out of the input, which bounds the memory
_BYTE_SPREAD = float(np.arange(-128, 128).std())


class HalfLayer:
    """Gives the layer's output before its activation. Its weights and its input must be halves already."""

    def __init__(self, op: Op, random: np.random.Generator) -> None:
        self._op, self._random = op, random
        self._in_float32 = Runner(_sums_and_sizes(op))
        self._pixels = op.output.size // op.output.channels
        self._gain = float(np.abs(filters_of(op)).sum((1, 2)).max())
        self._measured: list[Array] = []  # at some pixels: the sums, their sizes and their errors
        self._drift = self._spread = np.zeros(op.output.channels, np.float32)  # as shares of the size
        self._is_noise = True

    def __call__(self, x: Array) -> Array:
        op = self._op
        most = np.abs(x).max() * self._gain + np.abs(op.bias).max()  # that a running sum can reach
        if not (most < LARGEST and self._is_noise):
            return term_by_term(op, x, np.arange(self._pixels)).reshape(op.output.shape)
        sums, sizes = (values.reshape(self._pixels, -1) for values in self._in_float32.peek(x))
        if len(self._measured) == MEASURED_SAMPLES:
            return self._with_noise(sums, sizes).reshape(op.output.shape)
        count = min(self._pixels, max(_FEWEST_PIXELS, _MEASURED_TERMS // op.weights.size))
        pixels = self._random.choice(self._pixels, count, replace=False)
        exact = term_by_term(op, x, pixels)
        self._measured.append(np.stack([sums[pixels], sizes[pixels], exact - sums[pixels]]))
        self._fit_noise()
        noisy = self._with_noise(sums, sizes)
        noisy[pixels] = exact
        return noisy.reshape(op.output.shape)

    def _fit_noise(self) -> None:
        """By least squares, for each channel."""
        sums, sizes, errors = np.concatenate(self._measured, axis=1)
        squared_size = np.square(sizes).mean(0) + _LEAST_SIZE**2
        self._drift = (errors * sizes).mean(0) / squared_size
        self._spread = np.sqrt(np.square(errors - self._drift * sizes).mean(0) / squared_size)
        if len(self._measured) == MEASURED_SAMPLES:
            self._is_noise = errors.var(0).sum() <= _MOST_NOISE**2 * sums.var(0).sum()

    def _with_noise(self, sums: Array, sizes: Array) -> Array:
        """From random bytes, which take a fraction of the time of normal values."""
        noisy: Array = self._random.integers(-128, 128, sums.shape, np.int8) * (self._spread / _BYTE_SPREAD)
        noisy += self._drift
        noisy *= sizes
        noisy += sums
        return noisy


def _sums_and_sizes(op: Op) -> Graph:
    """Each sum, and about how large it gets on its way, as its errors do: √(sum² + bias² + Σ term²)."""
    net, x = Builder(), op.input
    sums = net.clone(op, activation="NONE")
    squared = with_filters(op, np.square(filters_of(op)), np.square(op.bias))
    terms = net.clone(squared, net.emit("SQUARE", [x]), activation="NONE")
    sizes = net.emit("SQRT", [net.binary("ADD", terms, net.emit("SQUARE", [sums]))])
    return Graph.between([x], [sums, sizes], net.producers)


def term_by_term(op: Op, x: Array, pixels: Array) -> Array:
    """The sums of these output pixels, in XNNPACK's order: from the bias on, rounded at each term."""
    filters, windows = filters_of(op), _windows(op, x)
    groups = 1 if op.kind == "FULLY_CONNECTED" else op.groups
    taps = np.arange(filters.shape[1])
    if op.kind == "DEPTHWISE_CONV_2D":  # its kernels go down the columns
        taps = taps.reshape(op.window.size).T.ravel()
    weights = filters[:, taps].reshape(groups, len(filters) // groups, -1)
    weights = np.ascontiguousarray(weights.transpose(2, 0, 1))  # term, group, filter

    def sums_of(some: Array) -> Array:
        read = windows[np.unravel_index(some, windows.shape[:3])].reshape(len(some), groups, -1, len(taps))
        terms = read[..., taps].transpose(3, 2, 0, 1).reshape(len(weights), len(some), groups, 1)
        sums = np.broadcast_to(op.bias.reshape(groups, -1), (len(some), *weights.shape[1:]))
        for values, factors in zip(terms, weights, strict=True):
            sums = to_half(sums + values * factors)  # float32 holds a product of two halves exactly
        return sums.reshape(len(some), -1)

    at_once = max(1, _TERMS_AT_ONCE // (len(weights) * groups))
    return np.concatenate([sums_of(pixels[at : at + at_once]) for at in range(0, len(pixels), at_once)])


def _windows(op: Op, x: Array) -> Array:
    """A view of what each output pixel reads: (batch, row, column, channel, tap's row, tap's column)."""
    if op.kind == "FULLY_CONNECTED":
        return x.reshape(1, 1, -1, op.inputs[1].channels, 1, 1)
    if op.kind == "TRANSPOSE_CONV":
        return sliding_window_view(_spread_out(op, x), op.window.size, (1, 2))[..., ::-1, ::-1]
    window = op.window
    spans = sliding_window_view(np.pad(x, [(0, 0), *window.pads, (0, 0)]), window.span, (1, 2))
    rows, columns, tap_rows, tap_columns = (slice(None, None, n) for n in (*window.stride, *window.dilation))
    return spans[:, rows, columns, :, tap_rows, tap_columns]


def _spread_out(op: Op, x: Array) -> Array:
    """The input of a transposed convolution with zeros between its pixels, for flipped filters to read."""
    window = op.window
    sides = np.add(op.output.shape[1:3], window.size) - 1
    spread = np.zeros((len(x), *sides, x.shape[3]), np.float32)
    rows, columns = (
        size - 1 - before + stride * np.arange(side)
        for size, (before, _), stride, side in zip(
            window.size, window.pads, window.stride, x.shape[1:3], strict=True
        )
    )
    spread[:, rows[:, None], columns] = x
    return spread
