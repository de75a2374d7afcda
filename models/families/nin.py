"""Network in Network (Lin et al. 2013), after the authors' Caffe models."""

from edgeproof.models.blocks import Padding, Tensor, average_pool, conv_act, dropout, global_pool, max_pool
from edgeproof.models.stages import stage


def nin(x: Tensor, classes: int, activation: str = "relu") -> Tensor:
    with stage("stage1"):
        x = max_pool(mlpconv(x, (96, 96, 96), 11, activation, 4, "valid"), padding="ceil")
    with stage("stage2"):
        x = max_pool(mlpconv(x, (256, 256, 256), 5, activation), padding="ceil")
    with stage("stage3"):
        x = dropout(max_pool(mlpconv(x, (384, 384, 384), 3, activation), padding="ceil"), 0.5)
    with stage("stage4"):
        return global_pool(mlpconv(x, (1024, 1024, classes), 3, activation))


def nin_cifar(x: Tensor, classes: int, activation: str = "relu") -> Tensor:
    with stage("stage1"):
        x = dropout(max_pool(mlpconv(x, (192, 160, 96), 5, activation), padding="ceil"), 0.5)
    with stage("stage2"):
        x = dropout(average_pool(mlpconv(x, (192, 192, 192), 5, activation), 3, 2, "same"), 0.5)
    with stage("stage3"):
        return global_pool(mlpconv(x, (192, 192, classes), 3, activation))


def mlpconv(
    x: Tensor,
    filters: tuple[int, int, int],
    size: int,
    activation: str,
    stride: int = 1,
    padding: Padding = "symmetric",
) -> Tensor:
    """A three-layer perceptron that slides over the image: one convolution, then two 1x1s."""
    x = conv_act(x, filters[0], size, stride, padding=padding, activation=activation)
    return conv_act(conv_act(x, filters[1], activation=activation), filters[2], activation=activation)
