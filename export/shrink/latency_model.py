"""What a student's int8 file will cost, foretold from its layers' widths."""

from statistics import fmean

import numpy as np
from scipy.optimize import nnls

from edgeproof.graph.graph import Graph
from edgeproof.support.arrays import Array

# A phone CPU's cycles for each kind of work that `Workload.work` counts. The target's own times correct them.
_USUAL_CYCLES = np.array([0.035, 0.25, 0.5, 6.0, 0.6, 0.05, 500.0])
_TRUST = 0.03  # in those: doubling one is as unlikely as a time that is off by this share
_INPUT_TILE, _OUTPUT_TILE, _DEPTHWISE_TILE = 4, 16, 8  # channels that ARM's kernels take at once
_BYTES_A_FILTER, _BYTES_AN_OP = 12, 250  # a bias and two scales; names, shapes and options


class Workload:
    """A Graph's work, size and memory, were its tensors of other widths.

    `widths` has each tensor's channels, and `alive` a flag for each op. Both may have rows for many choices.
    """

    def __init__(self, graph: Graph) -> None:
        ops = graph.ops
        self.tensors = [*graph.inputs, *(op.output for op in ops)]
        self.widths, self.alive = np.array([x.channels for x in self.tensors]), np.ones(len(ops), bool)
        places, self._first = {x: index for index, x in enumerate(self.tensors)}, len(graph.inputs)
        self._inputs = np.array([places[op.input] for op in ops])
        self._pixels = np.array([x.size // x.channels for x in self.tensors])
        self._is_depthwise = np.array([op.has_weights and op.kind == "DEPTHWISE_CONV_2D" for op in ops])
        self._is_dense = np.array([op.has_weights for op in ops]) & ~self._is_depthwise
        self._is_other = np.array([not op.has_weights and op.kind != "RESHAPE" for op in ops])
        self._taps = np.array([np.prod(op.window.size) for op in ops])
        self._sweeps = np.array([op.macs // op.inputs[1].size if op.has_weights else 0 for op in ops])
        self._groups = np.array(
            [op.groups if dense else 1 for op, dense in zip(ops, self._is_dense, strict=True)]
        )
        self._born = np.arange(len(self.tensors)) - self._first
        last_reads = {x: step for step, op in enumerate(ops) for x in op.variables}
        dies = np.array([last_reads.get(x, len(ops)) for x in self.tensors])
        steps = np.arange(len(ops))
        self._is_held = ((self._born[:, None] <= steps) & (steps <= dies[:, None])).astype(np.float32)

    def work(self, widths: Array, alive: Array) -> Array:
        """Dense and depthwise MACs, layers' outputs, taps to fetch, other ops' values, weights, and ops."""
        reads, writes = widths[..., self._inputs], widths[..., self._first :]
        fan_in = _rounded_up(reads / self._groups, _INPUT_TILE)
        filters = _rounded_up(writes / self._groups, _OUTPUT_TILE) * self._groups
        taps, sizes = self._sweeps * self._taps, widths * self._pixels
        kinds = (
            self._is_dense * taps * fan_in * filters,
            self._is_depthwise * taps * _rounded_up(writes, _DEPTHWISE_TILE),
            self._sweeps * writes,
            self._is_dense * (self._taps > 1) * taps * filters / _OUTPUT_TILE,
            self._is_other * np.maximum(sizes[..., self._inputs], sizes[..., self._first :]),
            self._weights(widths),
            np.ones_like(writes),
        )
        return np.stack([(kind * alive).sum(-1) for kind in kinds], -1)

    def file_bytes(self, widths: Array, alive: Array) -> Array:
        filters = (self._is_dense | self._is_depthwise) * widths[..., self._first :]
        return np.asarray(
            ((self._weights(widths) + _BYTES_A_FILTER * filters + _BYTES_AN_OP) * alive).sum(-1)
        )

    def live_bytes(self, widths: Array, alive: Array) -> Array:
        """While each op runs."""
        exists = alive[..., np.maximum(self._born, 0)] | (self._born < 0)
        return np.asarray((widths * self._pixels * exists).astype(np.float32) @ self._is_held * alive)

    def _weights(self, widths: Array) -> Array:
        fan_in = self._is_dense * widths[..., self._inputs] / self._groups + self._is_depthwise
        return np.asarray(self._taps * fan_in * widths[..., self._first :])


class LatencyModel:
    """Milliseconds for each kind of work, fitted to all the files that were measured on the target."""

    def __init__(self) -> None:
        self._rates: list[Array] = []  # each file's usual cycles of each kind, over its time

    def add(self, graph: Graph, ms: float) -> None:
        load = Workload(graph)
        self._rates.append(load.work(load.widths, load.alive) * _USUAL_CYCLES / ms)

    def ms_per_unit(self) -> Array:
        cycles_a_ms = fmean(rates.sum() for rates in self._rates)
        rows = np.vstack([np.array(self._rates) / cycles_a_ms, _TRUST * np.eye(len(_USUAL_CYCLES))])
        wanted = np.concatenate([np.ones(len(self._rates)), np.full(len(_USUAL_CYCLES), _TRUST)])
        return np.asarray(nnls(rows, wanted)[0] * _USUAL_CYCLES / cycles_a_ms)


def _rounded_up(counts: Array, tile: int) -> Array:
    return np.asarray(np.ceil(counts / tile) * tile)
