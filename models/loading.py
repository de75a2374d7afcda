"""From a Source to a Keras model that takes raw pixels and gives probabilities."""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import keras
import numpy as np

from edgeproof.core.arrays import Array, Pixels
from edgeproof.models.lowering import traced
from edgeproof.models.saved import gives_logits, read_model
from edgeproof.models.source import RANDOM, Source, ZooNet
from edgeproof.models.weights.conditioning import randomize
from edgeproof.models.weights.filling import fill
from edgeproof.models.wiring import Transform

_CONDITIONING_PHOTOS = 16

# Keras walks a model recursively, and a net may be 1,202 layers deep.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 50_000))


def load(source: Source, photos: Sequence[Pixels] = ()) -> keras.Model:
    """The deployable model. `photos` are needed only for random weights, which are scaled on them."""
    if isinstance(source.net, Path):
        return deployable(read_model(source.net), source, photos)
    assert source.net, "a model that the caller holds goes to `deployable`"
    model = assemble(source)
    if source.net.file:
        fill(model, source.net.file.path, source.net.file.layout)
    else:
        randomize(model, _batch(photos), source.seed)
    return model


def assemble(source: Source) -> keras.Model:
    """The deployable model with whatever weights come with it: Keras's initial ones, for a net of the zoo."""
    if isinstance(source.net, Path):
        model = read_model(source.net)
        return _around(model, source, gives_logits(model))
    assert isinstance(source.net, ZooNet)
    file, name = source.net.variant.function.split(".")
    net = getattr(import_module(f"edgeproof.models.families.{file}"), name)
    return _around(partial(net, classes=len(source.labels), **source.net.arguments), source, logits=True)


def deployable(model: keras.Model, source: Source, photos: Sequence[Pixels] = ()) -> keras.Model:
    """A user's model between its normalization and, if it gives logits, a softmax. It is left as it is."""
    if source.weights == RANDOM:
        model = keras.models.clone_model(model)
        mean, std = (
            np.array(values, np.float32) for values in (source.normalization.mean, source.normalization.std)
        )
        randomize(model, (_batch(photos) - mean) / std, source.seed)
    return _around(model, source, gives_logits(model))


def predict(model: keras.Model, images: Iterable[Pixels]) -> Array:
    """The model's output for each image."""
    function = traced(model)
    return np.concatenate([function(keras.ops.convert_to_tensor(image[None], "float32")) for image in images])


def _around(net: Transform, source: Source, logits: bool) -> keras.Model:
    pixels = keras.Input(source.preprocess.shape, name="pixels")
    mean, std = np.array(source.normalization.mean), np.array(source.normalization.std)
    x = net(keras.layers.Rescaling((1 / std).tolist(), (-mean / std).tolist(), name="normalize")(pixels))
    x = keras.tree.flatten(x)[0]
    scope = re.sub(r"[^A-Za-z0-9]", "_", source.name).lstrip("_") or "model"  # as TensorFlow allows
    return keras.Model(pixels, keras.layers.Softmax(name="probabilities")(x) if logits else x, name=scope)


def _batch(photos: Sequence[Pixels]) -> Array:
    if len(photos) < 2:
        raise ValueError("Random weights are scaled on photos. Pass at least two.")
    return np.stack(photos[:_CONDITIONING_PHOTOS])
