"""From a Source to a Keras model that takes raw pixels and gives probabilities."""

from collections.abc import Iterable, Sequence
from importlib import import_module

import keras
import numpy as np

from edgeproof.core.arrays import Array, Pixels
from edgeproof.models.lowering import traced
from edgeproof.models.source import Source, ZooNet
from edgeproof.models.weights.filling import fill


def load(source: Source, photos: Sequence[Pixels] = ()) -> keras.Model:
    net = source.net
    assert isinstance(net, ZooNet) and net.file
    module, function = net.variant.function.split(".")
    build = getattr(import_module(f"edgeproof.models.families.{module}"), function)
    pixels = keras.Input(source.preprocess.shape, name="pixels")
    mean, std = np.array(source.normalization.mean), np.array(source.normalization.std)
    x = keras.layers.Rescaling((1 / std).tolist(), (-mean / std).tolist(), name="normalize")(pixels)
    logits = build(x, len(source.labels), **net.arguments)
    model = keras.Model(pixels, keras.layers.Softmax(name="probabilities")(logits), name=source.name)
    fill(model, net.file.path, net.file.layout)
    return model


def predict(model: keras.Model, images: Iterable[Pixels]) -> Array:
    """The model's output for each image."""
    function = traced(model)
    return np.concatenate([function(keras.ops.convert_to_tensor(image[None], "float32")) for image in images])
