"""From a Keras model to a Graph, through TensorFlow's converter."""

from typing import Any

import keras
import tensorflow as tf

from edgeproof.core.flatbuffer import read_graph
from edgeproof.core.graph import Graph


def traced(model: keras.Model) -> Any:
    """The model as a function of one image, with today's weights as constants."""

    values = model.get_weights()

    def run(pixels: Any) -> Any:
        constants = [
            (weight, tf.constant(value)) for weight, value in zip(model.weights, values, strict=True)
        ]
        with keras.StatelessScope(constants):
            return model(pixels, training=False)

    image = tf.TensorSpec((1, *model.input_shape[1:]), tf.float32, name="pixels")
    return tf.function(run, autograph=False).get_concrete_function(image)


def lower(model: keras.Model) -> Graph:
    return read_graph(tf.lite.TFLiteConverter.from_concrete_functions([traced(model)]).convert())
