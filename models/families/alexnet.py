"""AlexNet (Krizhevsky et al. 2012), its one-tower form (2014), and ZFNet (Zeiler and Fergus 2013)."""

from functools import partial

from edgeproof.models.blocks import Tensor, conv_act, dropout, fully_connected, max_pool
from edgeproof.models.response_norm import response_norm
from edgeproof.models.stages import stage


def alexnet(x: Tensor, classes: int, groups: int = 2, activation: str = "relu") -> Tensor:
    """The two groups are the paper's two GPUs, which meet only in the third convolution."""
    unit = partial(conv_act, activation=activation)
    with stage("stage1"):
        x = max_pool(response_norm(unit(x, 96, 11, 4, padding="valid")))
    with stage("stage2"):
        x = max_pool(response_norm(unit(x, 256, 5, groups=groups)))
    with stage("stage3"):
        x = max_pool(unit(unit(unit(x, 384, 3), 384, 3, groups=groups), 256, 3, groups=groups))
    return dense_head(x, classes, activation)


def alexnet_torchvision(x: Tensor, classes: int, activation: str = "relu") -> Tensor:
    unit = partial(conv_act, activation=activation)
    with stage("stage1"):
        x = max_pool(unit(x, 64, 11, 4, padding=2))
    with stage("stage2"):
        x = max_pool(unit(x, 192, 5))
    with stage("stage3"):
        x = max_pool(unit(unit(unit(x, 384, 3), 256, 3), 256, 3))
    return dense_head(x, classes, activation)


def zfnet(x: Tensor, classes: int, filters: tuple[int, int, int], activation: str = "relu") -> Tensor:
    """AlexNet with a smaller first kernel and stride, and no groups."""
    unit = partial(conv_act, activation=activation)
    with stage("stage1"):
        x = response_norm(max_pool(unit(x, 96, 7, 2, padding=1), padding="ceil"))
    with stage("stage2"):
        x = response_norm(max_pool(unit(x, 256, 5, 2, padding="valid"), padding="ceil"))
    with stage("stage3"):
        for count in filters:
            x = unit(x, count, 3)
        x = max_pool(x)
    return dense_head(x, classes, activation)


def dense_head(x: Tensor, classes: int, activation: str) -> Tensor:
    with stage("head"):
        for _ in range(2):
            x = dropout(fully_connected(x, 4096, activation=activation), 0.5)
        return fully_connected(x, classes)
