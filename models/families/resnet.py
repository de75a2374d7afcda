"""ResNet (He et al. 2015), and on its frame ResNeXt (Xie et al. 2016) and SENet (Hu et al. 2017)."""

from functools import partial

from keras import ops

from edgeproof.models.blocks import (
    Tensor,
    Unit,
    activate,
    channels,
    classifier,
    conv_bn,
    max_pool,
    squeeze_excite,
)
from edgeproof.models.stages import stage
from edgeproof.models.wiring import add

BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
SE_REDUCTION = 16


def resnet(
    x: Tensor,
    classes: int,
    depth: int,
    groups: int = 1,
    group_width: int = 64,
    excite: bool = False,
    caffe: bool = False,
    activation: str = "relu",
) -> Tensor:
    """With `groups` of `group_width` channels it is ResNeXt, and with `excite` an SE net.

    The authors' `caffe` models stride in a bottleneck's first 1x1. Later weights stride in its 3x3 ("v1.5").
    """
    unit = partial(conv_bn, activation=activation)
    with stage("stem"):
        x = max_pool(unit(x, 64, 7, 2), padding="ceil" if caffe else "symmetric")
    for level, blocks in enumerate(BLOCKS[depth]):
        inner = groups * group_width << level
        with stage(f"stage{level + 1}"):
            for block in range(blocks):
                stride = 2 if level and not block else 1
                if depth < 50:
                    y = basic(x, unit, inner, stride)
                else:
                    strides = (stride, 1) if caffe else (1, stride)
                    y = bottleneck(x, unit, (inner, inner, 256 << level), strides, groups)
                if excite:
                    y = squeeze_excite(y, channels(y) // SE_REDUCTION, activation=activation)
                x = activate(add([_projection(x, unit, channels(y), stride), y]), activation)
    with stage("head"):
        return classifier(x, classes)


def senet154(x: Tensor, classes: int, activation: str = "relu") -> Tensor:
    """SE-ResNeXt-152 64x4d with a stem of three 3x3s, halved first 1x1s, and 3x3 projections at stride 2."""
    unit = partial(conv_bn, activation=activation)
    with stage("stem"):
        x = max_pool(unit(unit(unit(x, 64, 3, 2), 64, 3), 128, 3), padding="symmetric")
    for level, blocks in enumerate(BLOCKS[152]):
        filters = 256 << level
        with stage(f"stage{level + 1}"):
            for block in range(blocks):
                stride = 2 if level and not block else 1
                y = bottleneck(x, unit, (filters // 2, filters, filters), (1, stride), groups=64)
                y = squeeze_excite(y, filters // SE_REDUCTION, activation=activation)
                x = activate(add([_projection(x, unit, filters, stride, 3 if level else 1), y]), activation)
    with stage("head"):
        return classifier(x, classes, drop=0.2)


def cifar_resnet(
    x: Tensor, classes: int, depth: int, plain: bool = False, activation: str = "relu"
) -> Tensor:
    """6n + 2 layers. The shortcuts have no weights (option A), so the `plain` twin has the same count."""
    unit = partial(conv_bn, activation=activation)
    with stage("stem"):
        x = unit(x, 16, 3)
    for level in range(3):
        with stage(f"stage{level + 1}"):
            for block in range((depth - 2) // 6):
                stride = 2 if level and not block else 1
                y = basic(x, unit, 16 << level, stride)
                x = activate(y if plain else add([_subsample(x) if stride == 2 else x, y]), activation)
    with stage("head"):
        return classifier(x, classes)


def basic(x: Tensor, unit: Unit, filters: int, stride: int) -> Tensor:
    return unit(unit(x, filters, 3, stride), filters, 3, activation=None)


def bottleneck(
    x: Tensor, unit: Unit, filters: tuple[int, int, int], strides: tuple[int, int], groups: int
) -> Tensor:
    x = unit(x, filters[0], 1, strides[0])
    x = unit(x, filters[1], 3, strides[1], groups=groups)
    return unit(x, filters[2], activation=None)


def _projection(x: Tensor, unit: Unit, filters: int, stride: int, size: int = 1) -> Tensor:
    return x if channels(x) == filters else unit(x, filters, size, stride, activation=None)


def _subsample(x: Tensor) -> Tensor:
    """Every other pixel, with zeros for the new channels."""
    half = channels(x) // 2
    return ops.pad(x[:, ::2, ::2, :], ((0, 0), (0, 0), (0, 0), (half, half)))
