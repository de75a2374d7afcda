"""Half arithmetic on LiteRT's GPU delegate, with a software driver that has float16."""

import numpy as np
import pytest

from edgeproof.export.compiler import Compiler
from edgeproof.export.profiles import GPU
from edgeproof.quantize.settings import PLAIN
from edgeproof.runtime_bench.running import outputs, placements
from edgeproof.runtime_bench.targets import open_target
from tests.graphs import images_for, run_tflite
from tests.half_nets import card_of, error_of, in_half, loud_layer_norm, network


@pytest.mark.peer
@pytest.mark.parametrize("rescales", [True, False])
def test_a_loud_layer_norm_is_right_there_only_if_it_is_rescaled(rescales, software_gpu, tmp_path):
    graph = network(loud_layer_norm)
    images = images_for(graph, 6)
    samples, expected = list(zip(images)), run_tflite(graph, images)
    compiler = Compiler(graph, card_of(graph), None, PLAIN, GPU, half_math=True, range_samples=samples)
    draft = compiler.write(tmp_path, "tflite", "float16", rescales=rescales)
    with open_target("gpu") as gpu:
        assert [one.share for one in placements(gpu, [draft.path])] == [1]
        there = np.reshape(list(outputs(gpu, [draft.path], samples)), expected.shape)
    error = error_of(there, expected)
    assert (error < 0.01) == rescales
    assert error_of(in_half(draft.half_graph, images), expected) == pytest.approx(error, rel=0.5)
