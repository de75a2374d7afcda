"""`--half-math`, on a network whose first weights half arithmetic would flush to zero."""

import numpy as np
import pytest
from hypothesis import given, settings

from edgeproof.export import compiler, half_check
from edgeproof.export.pipeline import Options, build_model
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.quantize.half_range import in_half_range
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from tests.graphs import classifier, images_for, run_tflite, seeds, stacks

pytestmark = pytest.mark.usefixtures("no_child")


def faint_then_loud():
    """Its first weights and most of its probabilities are under 0.00006, and some values are over 65,504."""
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(8, 3, activation="relu", use_bias=False) for _ in range(3)]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2000, activation="softmax")]
    model = keras.Sequential([keras.Input((12, 12, 3)), *layers, *head])
    for layer, scale in zip([*layers, head[1]], [2e-4, 1e4, 1e4, 1e-4], strict=True):
        layer.kernel.assign(layer.kernel * scale)
    head[1].bias.assign(np.r_[10.0, np.zeros(1999)])
    return model


def built(folder):
    options = Options(half_math=True, formats=("tflite",), out=folder)
    return build_model(faint_then_loud(), "net", options, pixels="0..255")


@settings(max_examples=15)
@given(stack=stacks, seed=seeds)
def test_bringing_values_into_range_changes_no_output(stack, seed):
    graph, _ = RewritePlan(Files.TFLITE_HALF).before_quantizing(classifier(stack, seed))
    images = images_for(graph, 3)
    rescaled = in_half_range(graph, [(image,) for image in images])
    np.testing.assert_allclose(run_tflite(rescaled, images), run_tflite(graph, images), atol=1e-5)


@pytest.mark.peer
def test_the_file_is_right_in_real_half_arithmetic(tmp_path, simulator):
    files = {file.name: file for file in built(tmp_path / "out").manifest.files}
    assert [name for name, file in files.items() if file.in_half_math] == ["net.float16.tflite"]
    half = files["net.float16.tflite"]
    assert half.in_half_math.kl < 1e-4
    assert half.in_half_math.max_difference > half.verification.max_difference  # so it was not float32


@pytest.mark.peer
def test_a_file_that_is_wrong_only_in_half_arithmetic_is_not_written(tmp_path, simulator, monkeypatch):
    monkeypatch.setattr(compiler, "in_half_range", lambda graph, _: graph)
    with pytest.raises(CheckFailedError, match=r"In half arithmetic|NaN or infinity"):
        built(tmp_path / "out")
    assert not list(tmp_path.rglob("*.tflite"))


def test_without_the_simulator_nothing_is_written(tmp_path, monkeypatch):
    def refuse(_):
        raise EdgeproofError("It needs x86-64 Linux.")

    monkeypatch.setattr(half_check, "open_target", refuse)
    with pytest.raises(EdgeproofError, match=r"must be checked on sim:cortex-a76\. It needs"):
        built(tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("others", [{"formats": ("onnx",)}, {"for_": "gpu"}])
def test_it_needs_a_tflite_for_a_cpu(others):
    with pytest.raises(EdgeproofError, match=r"is for a \.tflite on a CPU"):
        Options(half_math=True, **others)
