"""VGG (Simonyan and Zisserman 2014)."""

from functools import partial

from edgeproof.models.blocks import Tensor, conv_act, max_pool
from edgeproof.models.families.alexnet import dense_head
from edgeproof.models.stages import stage
from edgeproof.models.wiring import chain

FILTERS = (64, 128, 256, 512, 512)
# Table 1, columns A, B, D and E: the 3x3 convolutions of each stage.
REPEATS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def vgg(x: Tensor, classes: int, depth: int, activation: str = "relu") -> Tensor:
    for number, (filters, repeats) in enumerate(zip(FILTERS, REPEATS[depth], strict=True), 1):
        with stage(f"stage{number}"):
            layer = partial(conv_act, filters=filters, size=3, activation=activation)
            x = max_pool(chain(x, [layer] * repeats), 2)
    return dense_head(x, classes, activation)
