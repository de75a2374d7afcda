"""Dual Path Networks (Chen et al. 2017): a residual path and a dense path share each block."""

from functools import partial
from typing import NamedTuple

from edgeproof.models.blocks import Tensor, Unit, activate, bn_conv, classifier, conv_bn, max_pool, norm
from edgeproof.models.stages import stage
from edgeproof.models.wiring import accumulate, fork, mixed

EPSILON = 1e-3


class Row(NamedTuple):
    stem: tuple[int, int]  # channels, kernel
    inner: int  # this and the next double with each stage
    residual: int
    groups: int
    blocks: tuple[int, ...]
    growth: tuple[int, ...]


DPNS = {
    68: Row((10, 3), 128, 64, 32, (3, 4, 12, 3), (16, 32, 32, 64)),
    92: Row((64, 7), 96, 256, 32, (3, 4, 20, 3), (16, 32, 24, 128)),
    98: Row((96, 7), 160, 256, 40, (3, 6, 20, 3), (16, 32, 32, 128)),
    131: Row((128, 7), 160, 256, 40, (4, 8, 28, 3), (16, 32, 32, 128)),
}


def dpn(x: Tensor, classes: int, depth: int, activation: str = "relu") -> Tensor:
    row = DPNS[depth]
    unit = partial(bn_conv, activation=activation, epsilon=EPSILON)
    with stage("stem"):
        x = max_pool(conv_bn(x, *row.stem, 2, activation=activation, epsilon=EPSILON), padding="symmetric")
    for level, (blocks, growth) in enumerate(zip(row.blocks, row.growth, strict=True)):
        residual, stride = row.residual << level, 2 if level else 1
        block = partial(
            _block, unit=unit, inner=row.inner << level, groups=row.groups, filters=residual + growth
        )
        projection = partial(unit, filters=residual + 2 * growth, stride=stride)
        with stage(f"stage{level + 1}"):
            x = fork(x, (projection, partial(block, stride=stride)), mixed(residual))
            x = accumulate(x, [block] * (blocks - 1), mixed(residual))
    with stage("head"):
        return classifier(activate(norm(x, EPSILON), activation), classes)


def _block(x: Tensor, unit: Unit, inner: int, groups: int, filters: int, stride: int = 1) -> Tensor:
    return unit(unit(unit(x, inner), inner, 3, stride, groups=groups), filters)
