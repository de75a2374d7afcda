"""Mixed precision's ladder, and the build that climbs it."""

import math
from pathlib import Path

import numpy as np
import pytest

import edgeproof
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.graph import Graph, Tensor
from edgeproof.quantize import mixed
from edgeproof.quantize.assignment import PHONES
from edgeproof.quantize.quantizer import Quantizer
from edgeproof.quantize.settings import Settings
from edgeproof.support.errors import CheckFailedError
from tests.blocks import Net
from tests.quantize.nets import WIDTH, dense, noise_for, spec_of


def differences(*gaps):
    """Each output is the difference of two layers, whose weights are so far apart. Idle layers add work."""
    net, x, outputs = Net(0), Tensor("x", (1, 8)), []
    for gap in gaps:
        hidden = dense(net, x)
        weights, change = (net.filters(WIDTH, 1, WIDTH)[0][:, 0, 0] for _ in range(2))
        twins = (net.dense(hidden, one, activation="RELU") for one in (weights, weights + gap * change))
        outputs.append(dense(net, net.binary("SUB", *twins), 2, "NONE"))
    outputs.append(dense(net, dense(net, dense(net, dense(net, x))), 2, "NONE"))
    return Graph.between([x], outputs, net.producers)


def offered(graph, max_drop):
    quantizer = Quantizer(graph, spec_of(graph), noise_for(graph, 64), Settings(max_drop=max_drop))
    files = [write_graph(quantizer.result(PHONES).graph)]
    while quantizer.keep_more_in_float(PHONES):
        files.append(write_graph(quantizer.result(PHONES).graph))
    return files


def test_a_higher_limit_is_offered_every_file_that_a_lower_one_is():
    graph = differences(0.01, 0.03, 0.1)
    low, middle, high = (offered(graph, max_drop) for max_drop in (1, 3, 100))
    assert set(low) <= set(middle) <= set(high) and len(low) < len(high)


def test_a_file_that_fails_its_check_gets_more_float_layers(tmp_path, monkeypatch, no_child):
    """The calibration samples are made to promise that int8 does no harm."""
    monkeypatch.setattr(mixed, "_NEAR_FAILING", math.inf)
    Path(model := tmp_path / "net.tflite").write_bytes(write_graph(differences(0.02, 0.02)))
    rows = np.random.default_rng(0).normal(size=(120, 8))

    def float_layers(**options):
        built = edgeproof.build(model, int8=True, calibration=rows, out=tmp_path / "out", **options)
        return len(built.manifest.files[-1].recipe.float_layers)

    assert float_layers() > float_layers(max_drop=100)
    with pytest.raises(CheckFailedError, match="Try int8=True alone") as refusal:
        float_layers(all_int8=True)
    assert "accepts this file" not in str(refusal.value)
