"""MobileNetV4-Conv-S (Qin et al. 2024, arXiv 2404.10518), untrained: a net that the zoo does not have."""

from pathlib import Path

_STEM = (3, 2, 32), (3, 2, 32), (1, 1, 32), (3, 2, 96), (1, 1, 64)  # kernel, stride and filters
# The kernels of the depthwise layers before and after the expansion, or 0; the stride, expansion and filters.
_BLOCKS = (
    (5, 5, 2, 3, 96),
    *[(0, 3, 1, 2, 96)] * 4,
    (3, 0, 1, 4, 96),
    (3, 3, 2, 6, 128),
    (5, 5, 1, 4, 128),
    (0, 5, 1, 4, 128),
    (0, 5, 1, 3, 128),
    *[(0, 3, 1, 4, 128)] * 2,
)


def save_mobilenet_v4_small(path: Path, side: int) -> None:
    """With TensorFlow's "same" padding, which spares the stock file any pad of its own."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    x = image = keras.Input((side, side, 3))
    for kernel, stride, filters in _STEM:
        x = layers.Conv2D(filters, kernel, stride, "same", activation="relu")(x)
    for before, after, stride, expansion, filters in _BLOCKS:
        y = layers.DepthwiseConv2D(before, padding="same")(x) if before else x
        y = layers.Conv2D(expansion * x.shape[-1], 1, activation="relu")(y)
        y = layers.DepthwiseConv2D(after, stride, "same", activation="relu")(y) if after else y
        y = layers.Conv2D(filters, 1)(y)
        x = x + y if x.shape == y.shape else y
    x = layers.GlobalAveragePooling2D()(layers.Conv2D(960, 1, activation="relu")(x))
    x = layers.Dense(1000, "softmax")(layers.Dense(1280, "relu")(x))
    keras.Model(image, x).save(path)
