"""Inception v3 (Szegedy et al. 2015) and v4 (Szegedy et al. 2016), as released, without auxiliary heads."""

from collections.abc import Mapping, Sequence
from functools import partial

from edgeproof.models.blocks import Tensor, classifier, conv_bn
from edgeproof.models.families.paths import (
    COLUMN3,
    COLUMN7,
    ROW3,
    ROW7,
    Step,
    average,
    follow,
    maximum,
    module,
    same,
    valid,
)
from edgeproof.models.stages import stage


def _both_ways(filters: int) -> Step:
    return module([same(filters, ROW3)], [same(filters, COLUMN3)])


def _v3_grid35(projection: int) -> Step:
    return module(
        [same(64)],
        [same(48), same(64, 5)],
        [same(64), same(96, 3), same(96, 3)],
        [average("symmetric"), same(projection)],
    )


def _v3_grid17(inner: int) -> Step:
    return module(
        [same(192)],
        [same(inner), same(inner, ROW7), same(192, COLUMN7)],
        [same(inner), same(inner, COLUMN7), same(inner, ROW7), same(inner, COLUMN7), same(192, ROW7)],
        [average("symmetric"), same(192)],
    )


def reduction_a(*inner: int) -> Step:
    """From 35x35 to 17x17. The widths are the v4 paper's k, l and m."""
    return module([valid(384, 2)], [same(inner[0]), same(inner[1], 3), valid(inner[2], 2)], [maximum()])


V3_STEM = [valid(32, 2), valid(32), same(64, 3), maximum(), same(80), valid(192), maximum()]
V3_REDUCTION_B = module(
    [same(192), valid(320, 2)],
    [same(192), same(192, ROW7), same(192, COLUMN7), valid(192, 2)],
    [maximum()],
)
V3_GRID8 = module(
    [same(320)],
    [same(384), _both_ways(384)],
    [same(448), same(384, 3), _both_ways(384)],
    [average("symmetric"), same(192)],
)
V3 = {
    "stem": V3_STEM,
    "grid35": [_v3_grid35(projection) for projection in (32, 64, 64)],
    "grid17": [reduction_a(64, 96, 96), *(_v3_grid17(inner) for inner in (128, 160, 160, 192))],
    "grid8": [V3_REDUCTION_B, V3_GRID8, V3_GRID8],
}

V4_STEM = [
    *V3_STEM[:3],
    module([maximum()], [valid(96, 2)]),
    module([same(64), valid(96)], [same(64), same(64, ROW7), same(64, COLUMN7), valid(96)]),
    module([valid(192, 2)], [maximum()]),
]
V4_GRID35 = module(
    [same(96)], [same(64), same(96, 3)], [same(64), same(96, 3), same(96, 3)], [average(), same(96)]
)
V4_GRID17 = module(
    [same(384)],
    [same(192), same(224, ROW7), same(256, COLUMN7)],
    [same(192), same(192, COLUMN7), same(224, ROW7), same(224, COLUMN7), same(256, ROW7)],
    [average(), same(128)],
)
V4_REDUCTION_B = module(
    [same(192), valid(192, 2)],
    [same(256), same(256, ROW7), same(320, COLUMN7), valid(320, 2)],
    [maximum()],
)
V4_GRID8 = module(
    [same(256)],
    [same(384), _both_ways(256)],
    [same(384), same(448, COLUMN3), same(512, ROW3), _both_ways(256)],
    [average(), same(256)],
)
V4 = {
    "stem": V4_STEM,
    "grid35": [V4_GRID35] * 4,
    "grid17": [reduction_a(192, 224, 256), *[V4_GRID17] * 7],
    "grid8": [V4_REDUCTION_B, *[V4_GRID8] * 3],
}


def inception(x: Tensor, classes: int, version: int, activation: str = "relu") -> Tensor:
    x = follow_stages(x, {3: V3, 4: V4}[version], activation)
    with stage("head"):
        return classifier(x, classes, drop=0.2)


def follow_stages(x: Tensor, stages: Mapping[str, Sequence[Step]], activation: str) -> Tensor:
    for name, steps in stages.items():
        with stage(name):
            x = follow(steps, partial(conv_bn, activation=activation, epsilon=1e-3), x)
    return x
