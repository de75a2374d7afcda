"""DenseNet-BC (Huang et al. 2016), and on its frame the Mixed Link Network (Wang et al. 2018)."""

from functools import partial

from edgeproof.models.blocks import (
    Tensor,
    activate,
    average_pool,
    bn_conv,
    channels,
    classifier,
    conv,
    conv_bn,
    max_pool,
    norm,
)
from edgeproof.models.stages import stage
from edgeproof.models.wiring import Transform, accumulate, chain, concat, fork, identity, mixed

# depth: growth rate, layers of each block. The nets of three blocks are for CIFAR.
DENSENETS = {
    100: (12, (16, 16, 16)),
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
}
MIXNETS = {
    100: (12, (16, 16, 16)),
    105: (32, (6, 12, 20, 12)),
    121: (40, (6, 12, 24, 16)),
    141: (48, (6, 12, 30, 20)),
}


def densenet(x: Tensor, classes: int, depth: int, activation: str = "relu") -> Tensor:
    """Each layer reads all earlier outputs, concatenated."""
    growth, sizes = DENSENETS[depth]
    layer = partial(bottleneck, growth=growth, activation=activation)
    blocks = [partial(accumulate, transforms=[layer] * size, aggregation=concat) for size in sizes]
    return _frame(x, classes, growth, list(blocks), activation)


def mixnet(x: Tensor, classes: int, depth: int, activation: str = "relu") -> Tensor:
    """Each layer has an inner link, added onto the newest channels, and an outer link, concatenated."""
    growth, sizes = MIXNETS[depth]
    link = partial(bottleneck, growth=growth, activation=activation)

    def layer(x: Tensor) -> Tensor:
        return concat([fork(x, (identity, link), mixed(growth, onto="last")), link(x)])

    return _frame(
        x, classes, growth, [partial(chain, transforms=[layer] * size) for size in sizes], activation
    )


def bottleneck(x: Tensor, growth: int, activation: str = "relu") -> Tensor:
    return bn_conv(bn_conv(x, 4 * growth, activation=activation), growth, 3, activation=activation)


def _frame(x: Tensor, classes: int, growth: int, blocks: list[Transform], activation: str) -> Tensor:
    with stage("stem"):
        if len(blocks) == 3:
            x = conv(x, 2 * growth, 3)
        else:
            x = max_pool(conv_bn(x, 2 * growth, 7, 2, activation=activation), padding="symmetric")
    for number, block in enumerate(blocks, 1):
        with stage(f"block{number}"):
            x = block(x)
        if number < len(blocks):
            with stage(f"transition{number}"):
                x = average_pool(bn_conv(x, channels(x) // 2, activation=activation))
    with stage("head"):
        return classifier(activate(norm(x), activation), classes)
