"""The model that training starts from. It takes raw pixels and gives probabilities."""

import keras
import numpy as np
import tensorflow as tf
from sklearn.linear_model import LogisticRegression

from edgeproof.export.training.classification import Examples
from edgeproof.export.training.job import TrainingJob
from edgeproof.models.frontends.keras_model import KerasNetwork
from edgeproof.models.frontends.network import Network
from edgeproof.models.source import Source
from edgeproof.models.zoo import assemble, load, with_pixel_input
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import step, track

_HEAD_PHOTOS = 5000  # at most, beyond one for each class


def starting_model(job: TrainingJob, examples: Examples) -> keras.Model:
    source = job.source
    if job.network:
        return _from_file(source, job.network)
    return _with_new_head(load(source), len(job.labels), examples) if job.fine_tunes else assemble(source)


def _from_file(source: Source, network: Network) -> keras.Model:
    is_keras_3 = isinstance(network, KerasNetwork) and isinstance(network.model, keras.Model)
    if not (
        isinstance(network, KerasNetwork)
        and is_keras_3
        and network.inputs[0].shape[1:] == source.preprocess.shape
    ):
        raise EdgeproofError(
            f"{network.name} is not a Keras 3 model of (height, width, channels), so it cannot be trained. "
            "Build it as it is, or train a net of the zoo."
        )
    assert source.spec
    [output] = source.spec.outputs
    head = output.added or (None if not output.logits else "softmax" if output.width > 1 else "sigmoid")
    return network.model if source.training else with_pixel_input(network.model, source, head)


def _with_new_head(pretrained: keras.Model, classes: int, examples: Examples) -> keras.Model:
    """It starts as the best linear classifier on the frozen features, so no wild gradient spoils them."""
    features = next(layer for layer in reversed(pretrained.layers) if layer.weights).input
    if len(features.shape) > 2:
        features = keras.layers.Flatten(name="features")(features)
    head = keras.layers.Dense(classes, name="classes")
    model = keras.Model(
        pretrained.input, keras.layers.Softmax(name="probabilities")(head(features)), name="model"
    )

    firsts = np.unique(examples.classes, return_index=True)[1]
    chosen = np.union1d(firsts, examples.drawn(_HEAD_PHOTOS))
    extract = tf.function(keras.Model(pretrained.input, features), reduce_retracing=True, autograph=False)
    batches = np.array_split(chosen, -(-len(chosen) // 32))
    values = np.concatenate([extract(examples.take(batch)) for batch in track(batches, "Computing features")])
    mean = values.mean(0)
    spread = np.linalg.norm(values - mean, axis=1).mean() or 1.0
    with step("Fitting the new last layer"):
        fit = LogisticRegression(C=10, max_iter=300, class_weight="balanced").fit(
            (values - mean) / spread, examples.classes[chosen]
        )
    kernel, bias = fit.coef_.T / spread, fit.intercept_
    if classes == 2:  # scikit-learn then gives only the difference
        kernel, bias = kernel * [-0.5, 0.5], bias * [-0.5, 0.5]
    head.set_weights([kernel, bias - mean @ kernel])
    return model
