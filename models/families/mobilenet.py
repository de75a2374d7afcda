"""MobileNet v1 (Howard et al. 2017), v2 (Sandler et al. 2018) and v3 (Howard et al. 2019)."""

from functools import partial

from edgeproof.models.blocks import (
    Tensor,
    Unit,
    channels,
    classifier,
    conv_bn,
    dropout,
    fully_connected,
    global_pool,
    squeeze_excite,
)
from edgeproof.models.stages import stage
from edgeproof.models.wiring import add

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
                x = inverted_residual(x, block_unit, expanded, _round(filters * width), size, stride, excite)
                nominal = filters
    with stage("head"):
        x = global_pool(unit(x, _round(6 * nominal * width)))
        x = fully_connected(x, 1280 if large else 1024, activation=activation)
        return fully_connected(dropout(x, 0.2), classes)


def inverted_residual(
    x: Tensor, unit: Unit, expanded: int, filters: int, size: int, stride: int, excite: bool = False
) -> Tensor:
    """Expand, filter depthwise, and project without an activation; add the input where the shapes agree."""
    y = x if expanded == channels(x) else unit(x, expanded)
    y = unit(y, expanded, size, stride, groups=expanded)
    if excite:
        y = squeeze_excite(y, _round(expanded / 4), gate="hard_sigmoid")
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
