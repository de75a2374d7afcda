"""What quantization-aware training sees is what the runtime computes."""

import numpy as np
from hypothesis import given, settings

from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.export.training.compression import FakeQuantized
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.quantize.settings import PLAIN
from tests.graphs import classifier, images_for, quantize_classifier, run_tflite, seeds, stacks


@settings(max_examples=15)
@given(stacks, seeds)
def test_the_network_starts_as_the_int8_network(stack, seed):
    graph = RewritePlan(Files.TFLITE_INT8).before_quantizing(classifier(stack, seed))[0]
    images = images_for(graph, 8)
    int8 = quantize_classifier(graph, images, PLAIN).graph
    network = FakeQuantized(int8, keep_zeros=False)
    simulated, real = network([images.astype(np.float32)], training=False)[0], run_tflite(int8, images)
    assert np.abs(simulated - real).mean() <= max(1e-4, 0.7 * np.abs(run_tflite(graph, images) - real).mean())
    assert write_graph(network.graph()) == write_graph(int8)
