"""A Keras model trains as its Graph, and fine-tuning never leaves it worse."""

import itertools

import keras
import numpy as np
import pytest

from edgeproof.export.training import trainer
from edgeproof.export.training.classification import cross_entropy
from edgeproof.export.training.fine_tuning import FoldedModel
from edgeproof.export.training.job import TrainingOptions, plan_job
from edgeproof.export.training.loop import Batch, Loop, Schedule
from edgeproof.graph.runner import Runner
from edgeproof.models import blocks
from edgeproof.models.request import ModelRequest
from tests.colours import colour_model


def every_kind_of_layer(x):
    x = blocks.conv_bn(blocks.conv_bn(x, 32), 32, 3, groups=32, activation="hard_swish")
    return blocks.conv_bn(blocks.squeeze_excite(x, 8), 16, 3, groups=2, bias=True)


def pre_activation(x):
    """Its layer has no bias, and more than its batch normalization reads it."""
    x = blocks.conv(x, 8)
    return x + blocks.activate(blocks.norm(x))


def net_with(block):
    keras.utils.set_random_seed(0)
    layers, pixels = keras.layers, keras.Input((66, 66, 3))
    x = blocks.conv_bn(layers.Rescaling(1 / 127.5, -1)(pixels), 4, 3, 8)
    x = block(x)
    model, random = keras.Model(pixels, layers.Softmax()(blocks.classifier(x, 3))), np.random.default_rng(0)
    for norm in (layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)):
        gamma, beta, mean = random.normal(0, [[1], [0.3], [0.3]], (3, norm.gamma.shape[0]))
        gamma[3:4] = 0
        norm.set_weights([gamma, beta, mean, random.uniform(0.01, 0.1, len(mean))])
    return model


def test_the_keras_model_answers_as_its_trained_graph_does():
    model, random = net_with(every_kind_of_layer), np.random.default_rng(0)
    images, classes = random.uniform(0, 255, (16, 66, 66, 3)).astype(np.float32), np.ones(16, int)
    kernels = {layer: layer.weights[0].numpy() for layer in model.layers if hasattr(layer, "kernel")}
    before, folded = model(images).numpy(), FoldedModel.of(model, images)
    batch = Batch([images], [], classes)
    list(Loop(folded, cross_entropy, Schedule(10, 0.02, 1)).run(itertools.repeat(batch)))
    folded.finish()
    after = model(images).numpy()
    np.testing.assert_allclose(after, Runner(folded.graph())(images)[0][:, 0], rtol=1e-3)
    assert (after[:, 1] > 2 * before[:, 1]).all()
    first, *_ = kernels
    unchanged = [layer for layer, kernel in kernels.items() if np.array_equal(layer.weights[0], kernel)]
    assert unchanged == [first]


def test_a_net_with_no_place_for_a_change_of_bias_is_not_folded():
    assert FoldedModel.of(net_with(pre_activation), np.zeros((2, 66, 66, 3), np.float32)) is None


@pytest.mark.parametrize(("damage", "kept"), [(0.2, 1.0), (1.5, 0.25), (50, 0.0)])
def test_only_as_much_of_a_harmful_change_is_kept_as_costs_nothing(
    tmp_path, colour_photos, monkeypatch, damage, kept
):
    colour_model(order=(2, 1, 0)).save(tmp_path / "start.keras")
    job = plan_job(
        ModelRequest(str(tmp_path / "start.keras"), pixels="0..1"), colour_photos, TrainingOptions(1)
    )
    *_, start, _ = job.network.model.get_weights()
    change = damage * (np.roll(start, 1, 1) - start)  # from a half on, it names the next colour
    monkeypatch.setattr(trainer, "fit", lambda *_: job.network.model.layers[-1].kernel.assign_add(change))
    training = trainer.Trainer(job, tmp_path).run(tmp_path / "net.keras")
    assert {one.original for one in training.recalls} == {100}
    np.testing.assert_allclose(job.network.model.get_weights()[-2], start + kept * change, atol=1e-5)
