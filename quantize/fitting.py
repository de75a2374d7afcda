"""Quantize the weights front to back, so that each layer can make up for the errors before it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.gates import gates_in
from edgeproof.graph.graph import BOUNDS, Graph, Op, Tensor
from edgeproof.quantize.activations import Activations, peak_from_here_on
from edgeproof.quantize.integer import IntegerGraph, real_values
from edgeproof.quantize.layer_fit import draw_patches, fit_layer
from edgeproof.quantize.salience import Salience
from edgeproof.quantize.settings import Settings
from edgeproof.quantize.statistics import TINY
from edgeproof.support.arrays import Array
from edgeproof.support.progress import track

MAX_SAMPLES = 256
_MEMORY = 300_000_000  # bytes of activations
_BYTES_PER_VALUE = 5  # one network's float32 and the other's int8
_MIN_SAMPLES = 8  # however large the maps: those have many patches each
_NOISE_SAMPLES = 4  # on which each layer's error is reported


@dataclass(frozen=True)
class Fit:
    graph: Graph
    noise: dict[Op, float]  # for each layer: the power of the error in its output, over that of the signal


def fit_weights(
    graph: Graph,
    integer_net: IntegerGraph,
    samples: Sequence[Sample],
    settings: Settings,
    salience: Salience | None = None,
    dynamic: Collection[Tensor] = (),
) -> Fit:
    """Early layers have large maps and few weights; samples join the walk as the maps shrink.

    The float layers that make `dynamic` get int8 weights too.
    """
    random = np.random.default_rng(0)
    floats, integers = Activations(graph), Activations(integer_net.graph)
    peaks, most, joined = peak_from_here_on(graph), min(len(samples), MAX_SAMPLES), 0
    ops, noise = [], {}
    # A fit would give each channel of a gate a function of its own, which no table or float kernel has.
    kept = {gate.layer for gate in gates_in(graph)}
    as_they_are = settings.without("refit", "gptq", "correct_bias")
    for op in track(integer_net.graph.ops, "Fitting the int8 weights"):
        original = integer_net.originals.get(op, graph.ops[0] if not joined else None)
        if original:
            room = min(most, max(_MIN_SAMPLES, _MEMORY // (_BYTES_PER_VALUE * peaks[original])))
            # Newcomers are run from the start, so they wait until they double the count or complete it.
            doubles, completes = room >= 2 * joined, joined < room == most
            if doubles or completes:
                newcomers = [samples[i] for i in range(joined, room)]
                floats.add_samples(newcomers)
                integers.add_samples(newcomers)
                joined = room
        if original is None or op not in integer_net.originals:
            integers.advance(op)
        elif op.has_weights:
            [targets] = floats.compute(replace(original, activation="NONE"))
            weights = salience.by_pixel(op.output, joined) if salience else None
            patches = draw_patches(op, integers.values[op.input], targets, random, weights)
            op = fit_layer(op, patches, as_they_are if original in kept else settings, op.output in dynamic)
            if original.activation != "NONE":
                np.clip(targets, *BOUNDS[original.activation], out=targets)
            floats.advance(original, [targets])
            del targets
            integers.advance(op)
        else:
            floats.advance(original)
            integers.advance(op)
        ops.append(op)
        if original and op.has_weights:
            actual = real_values(op.output, integers.values[op.output][:_NOISE_SAMPLES])
            noise[op] = _noise_ratio(floats.values[original.output][:_NOISE_SAMPLES], actual)
    return Fit(replace(integer_net.graph, ops=tuple(ops)), noise)


def _noise_ratio(expected: Array, actual: Array) -> float:
    error = actual - expected
    return float(np.vdot(error, error) / max(np.vdot(expected, expected), TINY))
