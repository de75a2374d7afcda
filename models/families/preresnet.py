"""Pre-activation ResNet (He et al. 2016): nothing but additions lies on the path from input to output."""

from functools import partial
from typing import Literal

from edgeproof.models.blocks import (
    Tensor,
    activate,
    bn_conv,
    channels,
    classifier,
    conv,
    conv_bn,
    max_pool,
    norm,
)
from edgeproof.models.families.resnet import BLOCKS
from edgeproof.models.stages import stage
from edgeproof.models.wiring import add


def preresnet(
    x: Tensor,
    classes: int,
    depth: int,
    port: Literal["timm", "keras"] | None = None,
    activation: str = "relu",
) -> Tensor:
    """Published weights need their `port`'s layout. Neither has the authors' BN in the stem."""
    if port == "keras":
        return _keras_port(x, classes, BLOCKS[depth], activation)
    with stage("stem"):
        x = conv(x, 64, 7, 2) if port else conv_bn(x, 64, 7, 2, activation=activation)
        x = max_pool(x, padding="symmetric")
    return _stages(x, classes, 64, BLOCKS[depth], depth >= 50, activation)


def cifar_preresnet(
    x: Tensor, classes: int, depth: int, bottleneck: bool, activation: str = "relu"
) -> Tensor:
    with stage("stem"):
        x = conv(x, 16, 3)
    blocks = (depth - 2) // (9 if bottleneck else 6)
    return _stages(x, classes, 16, (blocks,) * 3, bottleneck, activation)


def residual(
    x: Tensor, inner: int, stride: int = 1, bottleneck: bool = False, activation: str = "relu"
) -> Tensor:
    """x + F(activation(norm(x))). Where the shape changes, a 1x1 on the activated input stands for x."""
    unit = partial(bn_conv, activation=activation)
    activated = activate(norm(x), activation)
    if bottleneck:
        y = unit(unit(conv(activated, inner), inner, 3, stride), 4 * inner)
    else:
        y = unit(conv(activated, inner, 3, stride), inner, 3)
    return add([x if channels(x) == channels(y) else conv(activated, channels(y), 1, stride), y])


def _stages(
    x: Tensor, classes: int, filters: int, depths: tuple[int, ...], bottleneck: bool, activation: str
) -> Tensor:
    for level, blocks in enumerate(depths):
        with stage(f"stage{level + 1}"):
            for block in range(blocks):
                x = residual(x, filters << level, 2 if level and not block else 1, bottleneck, activation)
    with stage("head"):
        return classifier(activate(norm(x), activation), classes)


def _keras_port(x: Tensor, classes: int, depths: tuple[int, ...], activation: str) -> Tensor:
    """ResNetV2 strides at the end of a stage, and has a bias wherever no BN follows at once."""
    unit = partial(conv_bn, activation=activation)
    with stage("stem"):
        x = max_pool(conv(x, 64, 7, 2, bias=True), padding=1)
    for level, blocks in enumerate(depths):
        inner = 64 << level
        with stage(f"stage{level + 1}"):
            for block in range(blocks):
                stride = 2 if level < 3 and block == blocks - 1 else 1
                activated = activate(norm(x), activation)
                if not block:
                    x = conv(activated, 4 * inner, bias=True)
                y = conv(unit(unit(activated, inner), inner, 3, stride), 4 * inner, bias=True)
                x = add([max_pool(x, 1, 2) if stride == 2 else x, y])
    with stage("head"):
        return classifier(activate(norm(x), activation), classes)
