"""Local response normalization, which Keras lacks."""

import keras
import tensorflow as tf

from edgeproof.models.blocks import Tensor
from edgeproof.models.stages import named


class ResponseNorm(keras.layers.Layer):  # type: ignore[misc]
    """x / (2 + 0.0001 * the sum of x² over five neighbouring channels)^0.75"""

    def call(self, x: Tensor) -> Tensor:
        return tf.nn.local_response_normalization(x, depth_radius=2, bias=2.0, alpha=1e-4, beta=0.75)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape


keras.saving.register_keras_serializable("edgeproof")(ResponseNorm)


def response_norm(x: Tensor) -> Tensor:
    return ResponseNorm(name=named("lrn"))(x)
