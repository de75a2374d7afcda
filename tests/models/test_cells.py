from typing import get_args

import keras
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeproof.models.cells import Cell, Operation, cell, sample_cell

SEEDS = st.integers(0, 2**32)


def test_a_seed_names_one_cell_for_good():
    assert sample_cell(0, nodes=2) == Cell((((1, "sep7"), (0, "sep5")), ((2, "sep7"), (1, "sep5"))))


@given(SEEDS, st.integers(1, 8))
def test_nodes_read_only_earlier_states_and_none_is_wasted(seed, nodes):
    design = sample_cell(seed, nodes)
    assert len(design.nodes) == nodes
    assert all(state < own for own, node in enumerate(design.nodes, 2) for state, _ in node)
    read = {state for node in design.nodes for state, _ in node}
    assert sorted([*read, *design.output_states]) == list(range(nodes + 2))


def test_the_whole_search_space_is_reached():
    edges = {edge for seed in range(300) for edge in sample_cell(seed).nodes[-1]}
    assert edges == {(state, operation) for state in range(6) for operation in get_args(Operation)}
    assert {each for node in sample_cell(1, 9, ("sep3", "max3")).nodes for _, each in node} == {
        "sep3",
        "max3",
    }


@settings(max_examples=10)
@given(SEEDS, st.integers(5, 8))
def test_any_cell_builds_as_normal_and_as_reduction(seed, size):
    design, half = sample_cell(seed, nodes=3), (size + 1) // 2
    x = keras.Input((size, size, 3))
    reduced = cell(None, x, design, 6, stride=2)
    normal = cell(x, reduced, design, 6)
    assert reduced.shape == normal.shape == (None, half, half, 6 * len(design.output_states))
