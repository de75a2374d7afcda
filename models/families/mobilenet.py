"""MobileNet v1 (Howard et al. 2017), v2 (Sandler et al. 2018), v3 (Howard et al. 2019) and v4 (Qin et al.
2024), and EfficientNet (Tan and Le 2019), which is made of the same block."""

from functools import partial
from typing import Literal

from edgeproof.models.blocks import (
    Tensor,
    Unit,
    activate,
    channels,
    classifier,
    conv_bn,
    dropout,
    fully_connected,
    global_pool,
    norm,
    squeeze_excite,
)
from edgeproof.models.stages import stage
from edgeproof.models.wiring import Transform, add, identity

# channels, repeats, first stride
V1 = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
# expansion, channels, repeats, first stride
V2 = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
# For each stage, its blocks: kernel, expanded channels, channels, squeeze-excite, hard-swish, stride
V3_SMALL = (
    ((3, 16, 16, True, False, 2),),
    ((3, 72, 24, False, False, 2), (3, 88, 24, False, False, 1)),
    ((5, 96, 40, True, True, 2), (5, 240, 40, True, True, 1), (5, 240, 40, True, True, 1)),
    ((5, 120, 48, True, True, 1), (5, 144, 48, True, True, 1)),
    ((5, 288, 96, True, True, 2), (5, 576, 96, True, True, 1), (5, 576, 96, True, True, 1)),
)
V3_LARGE = (
    ((3, 16, 16, False, False, 1),),
    ((3, 64, 24, False, False, 2), (3, 72, 24, False, False, 1)),
    ((5, 72, 40, True, False, 2), (5, 120, 40, True, False, 1), (5, 120, 40, True, False, 1)),
    ((3, 240, 80, False, True, 2), (3, 200, 80, False, True, 1), *[(3, 184, 80, False, True, 1)] * 2),
    ((3, 480, 112, True, True, 1), (3, 672, 112, True, True, 1)),
    ((5, 672, 160, True, True, 2), (5, 960, 160, True, True, 1), (5, 960, 160, True, True, 1)),
)
# For each stage, its universal inverted bottlenecks: the depthwise kernels before and after the expansion
# (0 for none), expansion, channels. The first of a stage has stride 2.
# fmt: off
V4 = {
    "small": (
        ((5, 5, 3, 96), *[(0, 3, 2, 96)] * 4, (3, 0, 4, 96)),
        ((3, 3, 6, 128), (5, 5, 4, 128), (0, 5, 4, 128), (0, 5, 3, 128), *[(0, 3, 4, 128)] * 2),
    ),
    "medium": (
        ((3, 5, 4, 80), (3, 3, 2, 80)),
        ((3, 5, 6, 160), *[(3, 3, 4, 160)] * 2, (3, 5, 4, 160), (3, 3, 4, 160), (3, 0, 4, 160),
         (0, 0, 2, 160), (3, 0, 4, 160)),
        ((5, 5, 6, 256), (5, 5, 4, 256), *[(3, 5, 4, 256)] * 2, (0, 0, 4, 256), (3, 0, 4, 256),
         (3, 5, 2, 256), (5, 5, 4, 256), *[(0, 0, 4, 256)] * 2, (5, 0, 2, 256)),
    ),
    "large": (
        ((3, 5, 4, 96), (3, 3, 4, 96)),
        ((3, 5, 4, 192), *[(3, 3, 4, 192)] * 3, (3, 5, 4, 192), *[(5, 3, 4, 192)] * 5, (3, 0, 4, 192)),
        (*[(5, 5, 4, 512)] * 4, (5, 0, 4, 512), (5, 3, 4, 512), *[(5, 0, 4, 512)] * 2, (5, 3, 4, 512),
         (5, 5, 4, 512), *[(5, 0, 4, 512)] * 3),
    ),
}
# fmt: on
# kernel, expansion, channels, repeats, first stride
EFFICIENTNET_B0 = (
    (3, 1, 16, 1, 1),
    (3, 6, 24, 2, 2),
    (5, 6, 40, 2, 2),
    (3, 6, 80, 3, 2),
    (5, 6, 112, 3, 1),
    (5, 6, 192, 4, 2),
    (3, 6, 320, 1, 1),
)


def mobilenet_v1(
    x: Tensor,
    classes: int,
    width: float = 1.0,
    activation: str = "relu6",
    tensorflow: bool = False,
    separable: bool = True,
    shallow: bool = False,
) -> Tensor:
    """The paper's ablations: full convolutions (Table 4), and no repeats at 14x14 (Table 5)."""
    unit = _unit(activation, tensorflow)
    with stage("stem"):
        x = unit(x, max(1, int(32 * width)), 3, 2)
    for number, (filters, repeats, first_stride) in enumerate(V1, 1):
        with stage(f"stage{number}"):
            for block in range(1 if shallow and filters == 512 else repeats):
                stride, own = 1 if block else first_stride, max(1, int(filters * width))
                x = (
                    unit(unit(x, channels(x), 3, stride, groups=channels(x)), own)
                    if separable
                    else unit(x, own, 3, stride)
                )
    with stage("head"):
        return classifier(x, classes)


def mobilenet_v2(
    x: Tensor, classes: int, width: float = 1.0, activation: str = "relu6", tensorflow: bool = False
) -> Tensor:
    unit = _unit(activation, tensorflow)
    with stage("stem"):
        x = unit(x, _round(32 * width), 3, 2)
    for number, (expansion, filters, repeats, stride) in enumerate(V2, 1):
        with stage(f"stage{number}"):
            for block in range(repeats):
                expanded = expansion * channels(x)
                x = inverted_residual(x, unit, expanded, _round(filters * width), 3, 1 if block else stride)
    with stage("head"):
        return classifier(unit(x, _round(1280 * max(1.0, width))), classes, drop=0.2)


def mobilenet_v3(
    x: Tensor,
    classes: int,
    large: bool,
    width: float = 1.0,
    activation: str = "hard_swish",
    tensorflow: bool = False,
) -> Tensor:
    unit = _unit(activation, tensorflow)
    with stage("stem"):
        x = unit(x, _round(16 * max(1.0, width)), 3, 2)
    nominal = 16  # the input's channels at width 1
    for number, blocks in enumerate(V3_LARGE if large else V3_SMALL, 1):
        with stage(f"stage{number}"):
            for size, expanded, filters, excite, hard, stride in blocks:
                block_unit = unit if hard else partial(unit, activation="relu")
                expanded = _round(channels(x) * expanded / nominal)
                excitation = partial(squeeze_excite, squeezed=_round(expanded / 4), gate="hard_sigmoid")
                gate = excitation if excite else identity
                x = inverted_residual(x, block_unit, expanded, _round(filters * width), size, stride, gate)
                nominal = filters
    with stage("head"):
        x = global_pool(unit(x, _round(6 * nominal * width)))
        x = fully_connected(x, 1280 if large else 1024, activation=activation)
        return fully_connected(dropout(x, 0.2), classes)


def mobilenet_v4(
    x: Tensor,
    classes: int,
    scale: Literal["small", "medium", "large"],
    width: float = 1.0,
    activation: str = "relu",
) -> Tensor:
    """The nets that the paper calls Conv, which have no attention."""
    unit = partial(conv_bn, activation=activation)
    with stage("stem"):
        x = unit(x, _round((24 if scale == "large" else 32) * max(1.0, width)), 3, 2)
    with stage("stage1"):  # while channels are few, full 3x3 convolutions take the place of depthwise ones
        if scale == "small":
            for expanded, filters in (32, 32), (96, 64):
                x = unit(unit(x, _round(expanded * width), 3, 2), _round(filters * width))
        else:
            x = unit(unit(x, 4 * channels(x), 3, 2), _round(48 * width), activation=None)
    for number, blocks in enumerate(V4[scale], 2):
        with stage(f"stage{number}"):
            for block, (before, after, expansion, filters) in enumerate(blocks):
                expanded, stride = expansion * channels(x), 1 if block else 2
                x = universal_bottleneck(x, unit, expanded, _round(filters * width), before, after, stride)
    with stage("head"):
        x = global_pool(unit(x, _round(960 * width)))
        x = activate(norm(fully_connected(x, 1280, bias=False)), activation)
        return fully_connected(dropout(x, 0.2), classes)


def efficientnet_b0(x: Tensor, classes: int, width: float = 1.0, activation: str = "silu") -> Tensor:
    unit = partial(conv_bn, activation=activation)
    with stage("stem"):
        x = unit(x, _round(32 * width), 3, 2)
    for number, (size, expansion, filters, repeats, first_stride) in enumerate(EFFICIENTNET_B0, 1):
        with stage(f"stage{number}"):
            for block in range(repeats):
                expanded, stride = expansion * channels(x), 1 if block else first_stride
                gate = partial(squeeze_excite, squeezed=channels(x) // 4, activation=activation)
                x = inverted_residual(x, unit, expanded, _round(filters * width), size, stride, gate)
    with stage("head"):
        return classifier(unit(x, _round(1280 * width)), classes, drop=0.2)


def inverted_residual(
    x: Tensor, unit: Unit, expanded: int, filters: int, size: int, stride: int, gate: Transform = identity
) -> Tensor:
    """Expand, filter depthwise, and project without an activation; add the input where the shapes agree."""
    y = x if expanded == channels(x) else unit(x, expanded)
    y = gate(unit(y, expanded, size, stride, groups=expanded))
    y = unit(y, filters, activation=None)
    return add([x, y]) if stride == 1 and channels(x) == filters else y


def universal_bottleneck(
    x: Tensor, unit: Unit, expanded: int, filters: int, before: int, after: int, stride: int
) -> Tensor:
    """An inverted residual that may filter depthwise before the expansion, after it, or in neither place."""
    y = x
    if before:
        y = unit(y, channels(x), before, 1 if after else stride, groups=channels(x), activation=None)
    y = unit(y, expanded)
    if after:
        y = unit(y, expanded, after, stride, groups=expanded)
    y = unit(y, filters, activation=None)
    return add([x, y]) if stride == 1 and channels(x) == filters else y


def _unit(activation: str, tensorflow: bool) -> Unit:
    """Weights that were trained in TensorFlow need its padding and its epsilon."""
    unit = partial(conv_bn, activation=activation)
    return partial(unit, padding="same", epsilon=1e-3) if tensorflow else unit


def _round(filters: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    nearest = max(8, int(filters + 4) // 8 * 8)
    return nearest if nearest >= 0.9 * filters else nearest + 8
