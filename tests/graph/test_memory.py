from dataclasses import replace
from itertools import permutations

import numpy as np
from hypothesis import given, strategies

from edgeproof.graph.builder import Builder
from edgeproof.graph.graph import Graph, Tensor
from edgeproof.graph.memory import in_leanest_order, peak_bytes


def widened(build, x, channels, **window):
    return build.conv(x, np.ones((channels, 1, 1, x.channels)), **window)


def runs(graph):
    places = {op.output: place for place, op in enumerate(graph.ops)}
    return all(places.get(x, -1) < places[op.output] for op in graph.ops for x in op.variables)


def test_a_shortcut_stays_alive_and_a_pad_is_a_copy():
    build, x = Builder(), Tensor("x", (1, 2, 2, 1))
    residual = build.graph(x, build.binary("ADD", x, widened(build, widened(build, x, 5), 1)))
    assert peak_bytes(residual, itemsize=1) == 4 + 20 + 4
    assert peak_bytes(residual) == 4 * 28
    assert peak_bytes(build.graph(x, widened(build, x, 1, pads=((1, 1), (1, 1)))), itemsize=1) == 16 + 16


def test_the_branch_with_the_bulge_goes_first():
    build, x = Builder(), Tensor("x", (1, 1, 1, 1))
    graph = build.graph(x, build.concat([widened(build, x, 8), widened(build, widened(build, x, 30), 1)]))
    assert (peak_bytes(graph, 1), peak_bytes(in_leanest_order(graph), 1)) == (39, 32)


@given(strategies.lists(strategies.tuples(strategies.integers(0, 4), strategies.integers(1, 20)), max_size=5))
def test_no_order_is_leaner(layers):
    build, tensors = Builder(), [Tensor("x", (1, 1, 1, 3))]
    for source, channels in layers:
        tensors.append(widened(build, tensors[source % len(tensors)], channels))
    read = {op.input for op in build.producers.values()}
    graph = Graph.between(tensors[:1], [x for x in tensors if x not in read], build.producers)
    orders = filter(runs, (replace(graph, ops=ops) for ops in permutations(graph.ops)))
    leanest = in_leanest_order(graph)
    assert runs(leanest) and set(leanest.ops) == set(graph.ops)
    assert peak_bytes(leanest) == min(map(peak_bytes, orders))
