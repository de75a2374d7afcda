"""Inception-ResNet v1 and v2 (Szegedy et al. 2016). v2 is the released net; v1 was never released."""

from collections.abc import Sequence

from edgeproof.models.blocks import (
    Tensor,
    Unit,
    activate,
    channels,
    classifier,
    conv,
    dropout,
    fully_connected,
    global_pool,
    norm,
    scale,
)
from edgeproof.models.families.inception import V3_STEM, follow_stages, reduction_a
from edgeproof.models.families.paths import (
    COLUMN3,
    COLUMN7,
    ROW3,
    ROW7,
    Step,
    average,
    maximum,
    module,
    same,
    valid,
)
from edgeproof.models.stages import stage
from edgeproof.models.wiring import add


def inception_resnet_v1(x: Tensor, classes: int, activation: str = "relu") -> Tensor:
    """As ported from FaceNet, with its sixth 8x8 block and its 512-wide embedding."""
    a = [same(32)], [same(32), same(32, 3)], [same(32), same(32, 3), same(32, 3)]
    b = [same(128)], [same(128), same(128, ROW7), same(128, COLUMN7)]
    c = [same(192)], [same(192), same(192, ROW3), same(192, COLUMN3)]
    stages = {
        "stem": [*V3_STEM[:-1], valid(256, 2)],
        "grid35": [residual(a, 0.17, activation)] * 5,
        "grid17": [reduction_a(192, 192, 256), *[residual(b, 0.1, activation)] * 10],
        "grid8": [reduction_b(256, 256), *[residual(c, 0.2, activation)] * 5, residual(c, 1.0, None)],
    }
    x = follow_stages(x, stages, activation)
    with stage("head"):
        embedding = norm(fully_connected(dropout(global_pool(x), 0.2), 512, bias=False), 1e-3)
        return fully_connected(embedding, classes)


def inception_resnet_v2(x: Tensor, classes: int, activation: str = "relu") -> Tensor:
    first = module(
        [same(96)], [same(48), same(64, 5)], [same(64), same(96, 3), same(96, 3)], [average(), same(64)]
    )
    a = [same(32)], [same(32), same(32, 3)], [same(32), same(48, 3), same(64, 3)]
    b = [same(192)], [same(128), same(160, ROW7), same(192, COLUMN7)]
    c = [same(192)], [same(192), same(224, ROW3), same(256, COLUMN3)]
    stages = {
        "stem": V3_STEM,
        "grid35": [first, *[residual(a, 0.17, activation)] * 10],
        "grid17": [reduction_a(256, 256, 384), *[residual(b, 0.1, activation)] * 20],
        "grid8": [
            reduction_b(288, 320),
            *[residual(c, 0.2, activation)] * 9,
            residual(c, 1.0, None),
            same(1536),
        ],
    }
    x = follow_stages(x, stages, activation)
    with stage("head"):
        return classifier(x, classes, drop=0.2)


def residual(paths: Sequence[Sequence[Step]], factor: float, activation: str | None) -> Step:
    """activation(x + factor * linear 1x1(the paths, concatenated))"""

    def step(unit: Unit, x: Tensor) -> Tensor:
        y = conv(module(*paths)(unit, x), channels(x), bias=True)
        return activate(add([x, scale(y, factor)]), activation)

    return step


def reduction_b(narrow: int, wide: int) -> Step:
    return module(
        [same(256), valid(384, 2)],
        [same(256), valid(narrow, 2)],
        [same(256), same(narrow, 3), valid(wide, 2)],
        [maximum()],
    )
