"""What the papers say of their nets beyond the counts."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edgeproof.models.blocks import activate
from edgeproof.models.catalog import VARIANTS
from edgeproof.models.families import enas, lenet
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import outline
from edgeproof.models.response_norm import response_norm
from edgeproof.models.zoo import assemble
from tests.models import nets

# The authors' cifar10_macro_final.sh: for each layer an operation, then a bit for each earlier output.
ENAS_MACRO = (
    "0 30 010 2001 20000 311010 2000001 20110111 101110101 0000000000 20000010000 010011000011 "
    "2010000010110 10010001110101 011010100000100 2001000000010101 20100010011110010 200001010100101001 "
    "3011010000010101000 30110000000001100001 010010110001000001100 3010110010110110100100 "
    "01010100000000101001000 011000111010001010011000"
)
FIRST_OF_EACH_FUNCTION = {variant.function: variant for variant in reversed(VARIANTS.values())}.values()


def _part(model, first, last):
    return keras.Model(model.get_layer(first).input, model.get_layer(last).output)


@pytest.fixture(scope="module")
def lenet5():
    return assemble(outline(ModelRequest("lenet5")))


def test_lenet5_has_the_papers_parameters_in_each_layer(lenet5):
    counts = dict.fromkeys(("C1", "S2", "C3", "S4", "C5", "F6", "output"), 0)
    for weight in lenet5.trainable_weights:
        counts[weight.path.partition(".")[0]] += np.prod(weight.shape)
    assert list(counts.values()) == [156, 12, 1516, 32, 48120, 10164, 0]


def test_lenet5_pads_a_digit_and_reads_it_from_minus_a_tenth_to_1_175(lenet5):
    pixels = VARIANTS["lenet5"].task.preprocess.apply(Image.new("L", (28, 28), 255))
    expected = np.pad(np.full((28, 28), 1.175), 2, constant_values=-0.1)
    seen = lenet5.get_layer("normalize")(pixels[None].astype("float32"))
    np.testing.assert_allclose(seen[0, :, :, 0], expected, atol=1e-6)


def test_lenet5_c3_follows_the_connection_table(lenet5):
    c3 = keras.Model(lenet5.get_layer("S2.scale3").output, lenet5.get_layer("C3.scale2").output)
    one_map_lit = np.broadcast_to(np.eye(6, dtype="float32")[:, None, None], (6, 14, 14, 6))
    reached = np.asarray(c3(one_map_lit)).any(axis=(1, 2))
    assert ["".join(".X"[int(bit)] for bit in row) for row in reached] == [
        "X...XXX..XXXX.XX",
        "XX...XXX..XXXX.X",
        "XXX...XXX..X.XXX",
        ".XXX..XXXX..X.XX",
        "..XXX..XXXX.XX.X",
        "...XXX..XXXX.XXX",
    ]


def test_lenet5_ranks_classes_by_distance_to_their_prototypes(lenet5):
    features = np.random.default_rng(0).uniform(-0.2, 0.2, (4, 84)).astype("float32")
    distances = ((features[:, None] - lenet.prototypes(10)) ** 2).sum(axis=2)
    probabilities = _part(lenet5, "output.rbf1", "probabilities")(features)
    np.testing.assert_allclose(probabilities, keras.ops.softmax(-distances), atol=1e-5)


def test_scaled_tanh_fixes_one_and_minus_one():
    model = nets.model_of(lambda x: activate(x, "scaled_tanh"), (3,))
    np.testing.assert_allclose(model(np.array([[1.0, -1.0, 99.0]])), [[1, -1, 1.7159]], atol=1e-4)


def test_response_norm_is_alexnets_formula():
    x = np.random.default_rng(0).uniform(0, 100, (1, 1, 1, 9)).astype("float32")
    expected = x / (2 + 1e-4 * np.convolve(x.ravel() ** 2, np.ones(5), "same")) ** 0.75
    np.testing.assert_allclose(nets.model_of(response_norm, (1, 1, 9))(x), expected, rtol=1e-5)


def test_enas_macro_is_the_published_architecture():
    assert list(enas.MACRO) == [
        ((3, 3, 5, 5)[int(row[0])], tuple(index for index, bit in enumerate(row[1:]) if bit == "1"))
        for row in ENAS_MACRO.split()
    ]


@pytest.mark.parametrize(
    ("design", "published"),
    [(enas.NORMAL, "0200 0401 0411 1001 0211"), (enas.REDUCTION, "1010 0302 1131 1004 0311")],
)
def test_enas_micro_is_the_published_architecture(design, published):
    codes = ("sep3", "sep5", "avg3", "max3", "identity")
    nodes = (
        "".join(f"{state}{codes.index(operation)}" for state, operation in node) for node in design.nodes
    )
    assert " ".join(nodes) == published


def test_the_shuffle_ablation_removes_only_the_shuffles():
    whole, ablated = (nets.skeleton("shufflenet_v1", shuffle=shuffle).layers for shuffle in (True, False))
    kept = [layer.name for layer in whole if "shuffle" not in layer.name]
    assert sorted(layer.name for layer in ablated) == sorted(kept)
    assert len(kept) < len(whole)


@settings(max_examples=8)
@given(st.floats(0.05, 4), st.sampled_from(VARIANTS["shufflenet_v1"].groups))
def test_shufflenet_v1_builds_at_any_width(width, groups):
    assert nets.skeleton("shufflenet_v1", width=width, groups=groups).output_shape == (None, 1000)


@pytest.mark.parametrize(
    "variant",
    VARIANTS.values() if nets.WHOLE_ZOO else FIRST_OF_EACH_FUNCTION,
    ids=lambda variant: variant.name,
)
def test_each_net_takes_its_smallest_size_other_classes_and_another_activation(variant):
    model = nets.skeleton(variant.name, size=variant.smallest, classes=7, activation="selu")
    assert model.output_shape == (None, 7)
    assert all(min(layer.output.shape[1:]) > 0 for layer in model.layers)
    used = {layer.activation.__name__ for layer in model.layers if isinstance(layer, keras.layers.Activation)}
    gates = (
        {"hard_sigmoid", "relu"}
        if "v3_" in variant.name
        else {"sigmoid"}
        if variant.family in ("senet", "efficientnet")
        else set()
    )
    assert used == {"selu"} | gates
