"""ShuffleNet v1 (Zhang et al. 2017) and v2 (Ma et al. 2018)."""

import math
from functools import partial

from keras import ops

from edgeproof.models import blocks
from edgeproof.models.blocks import (
    Tensor,
    Unit,
    activate,
    average_pool,
    channels,
    classifier,
    conv_bn,
    max_pool,
)
from edgeproof.models.stages import stage
from edgeproof.models.wiring import add, concat

REPEATS = (4, 8, 4)
# groups: the channels of stage 2, which double with each stage
V1 = {1: 144, 2: 200, 3: 240, 4: 272, 8: 384}
# width: the channels of stage 2, and of the last convolution
V2 = {0.5: (48, 1024), 1.0: (116, 1024), 1.5: (176, 1024), 2.0: (244, 2048)}


def shufflenet_v1(
    x: Tensor,
    classes: int,
    groups: int = 3,
    width: float = 1.0,
    shuffle: bool = True,
    excite: bool = False,
    activation: str = "relu",
) -> Tensor:
    """The stem's width and the classifier without a bias are those of the authors' release."""
    unit = partial(conv_bn, activation=activation)

    def divisible(filters: float) -> int:
        return groups * math.ceil(round(filters / groups, 6))

    x = _stem(x, unit, divisible(24 * (width if width < 1 else int(width))))
    for level, repeats in enumerate(REPEATS):
        filters = divisible(V1[groups] * width) << level
        inner = divisible(filters / 4)
        with stage(f"stage{level + 2}"):
            for block in range(repeats):
                # The stem is too narrow for groups.
                y = unit(x, inner, groups=groups if level or block else 1)
                if shuffle and groups > 1:
                    y = blocks.shuffle(y, groups)
                y = _depthwise(y, unit, 1 if block else 2)
                y = unit(y, filters if block else filters - channels(x), groups=groups, activation=None)
                if excite:
                    y = blocks.squeeze_excite(y, max(1, channels(y) // 16))
                x = activate(
                    add([x, y]) if block else concat([average_pool(x, 3, 2, "symmetric"), y]), activation
                )
    with stage("head"):
        return classifier(x, classes, bias=False)


def shufflenet_v2(x: Tensor, classes: int, width: float = 1.0, activation: str = "relu") -> Tensor:
    unit = partial(conv_bn, activation=activation)
    first, last = V2[width]
    x = _stem(x, unit, 24)
    for level, repeats in enumerate(REPEATS):
        half = (first << level) // 2
        with stage(f"stage{level + 2}"):
            for block in range(repeats):
                left, right = ops.split(x, 2, axis=-1) if block else (unit(_depthwise(x, unit, 2), half), x)
                right = unit(_depthwise(unit(right, half), unit, 1 if block else 2), half)
                x = blocks.shuffle(concat([left, right]), 2)
    with stage("head"):
        return classifier(unit(x, last), classes)


def _stem(x: Tensor, unit: Unit, filters: int) -> Tensor:
    with stage("stem"):
        return max_pool(unit(x, filters, 3, 2), padding="symmetric")


def _depthwise(x: Tensor, unit: Unit, stride: int) -> Tensor:
    return unit(x, channels(x), 3, stride, groups=channels(x), activation=None)
