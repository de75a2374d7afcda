"""Stacks of one kind of block, for the papers' experiments on single layers. They are not in the zoo."""

from edgeproof.models import blocks
from edgeproof.models.blocks import Padding, Tensor, activate, classifier, conv_bn
from edgeproof.models.stages import stage
from edgeproof.models.wiring import Transform, add, chain


def full(
    x: Tensor,
    classes: int,
    channels: int,
    kernel: int = 3,
    groups: int = 1,
    stride: int = 1,
    padding: Padding = "symmetric",
    repeats: int = 10,
) -> Tensor:
    def block(x: Tensor) -> Tensor:
        return conv_bn(x, channels, kernel, stride, groups=groups, padding=padding)

    return _stack(x, classes, channels, block, repeats)


def separable(x: Tensor, classes: int, channels: int, repeats: int = 10) -> Tensor:
    def block(x: Tensor) -> Tensor:
        return conv_bn(conv_bn(x, channels, 3, groups=channels), channels)

    return _stack(x, classes, channels, block, repeats)


def factorized(x: Tensor, classes: int, channels: int, repeats: int = 10) -> Tensor:
    return _stack(
        x, classes, channels, lambda x: conv_bn(conv_bn(x, channels, (1, 3)), channels, (3, 1)), repeats
    )


def expansion(x: Tensor, classes: int, channels: int, inner: int, repeats: int = 10) -> Tensor:
    return _stack(x, classes, channels, lambda x: conv_bn(conv_bn(x, inner), channels), repeats)


def parallel(x: Tensor, classes: int, channels: int, paths: int, repeats: int = 10) -> Tensor:
    return _stack(x, classes, channels, lambda x: add([conv_bn(x, channels) for _ in range(paths)]), repeats)


def bottleneck(
    x: Tensor, classes: int, channels: int, inner: int, groups: int = 1, bare: bool = False, repeats: int = 10
) -> Tensor:
    """ResNet's unit or, with `groups`, ResNeXt's. A `bare` one has no ReLU and no shortcut."""
    activation = None if bare else "relu"

    def block(x: Tensor) -> Tensor:
        y = conv_bn(conv_bn(x, inner, activation=activation), inner, 3, groups=groups, activation=activation)
        y = conv_bn(y, channels, activation=None)
        return y if bare else activate(add([x, y]))

    return _stack(x, classes, channels, block, repeats)


def shuffled(x: Tensor, classes: int, channels: int, inner: int, groups: int, repeats: int = 10) -> Tensor:
    def block(x: Tensor) -> Tensor:
        y = blocks.shuffle(conv_bn(x, inner, groups=groups), groups)
        y = conv_bn(y, inner, 3, groups=inner, activation=None)
        return activate(add([x, conv_bn(y, channels, groups=groups, activation=None)]))

    return _stack(x, classes, channels, block, repeats)


def _stack(x: Tensor, classes: int, channels: int, block: Transform, repeats: int) -> Tensor:
    with stage("stem"):
        x = conv_bn(x, channels)
    with stage("blocks"):
        x = chain(x, [block] * repeats)
    with stage("head"):
        return classifier(x, classes)
