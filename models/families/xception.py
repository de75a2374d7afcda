"""Xception (Chollet 2016)."""

from functools import partial

from edgeproof.models.blocks import Tensor, activate, classifier, conv_bn, max_pool, norm, separable
from edgeproof.models.stages import stage
from edgeproof.models.wiring import accumulate, add

EPSILON = 1e-3


def xception(x: Tensor, classes: int, activation: str = "relu") -> Tensor:
    unit = partial(conv_bn, activation=None, epsilon=EPSILON, padding="valid")

    def separables(x: Tensor, *filters: int, activate_first: bool = True) -> Tensor:
        for index, count in enumerate(filters):
            x = norm(separable(activate(x, activation) if index or activate_first else x, count), EPSILON)
        return x

    def reduction(x: Tensor, *filters: int, activate_first: bool = True) -> Tensor:
        y = max_pool(separables(x, *filters, activate_first=activate_first), padding="same")
        return add([unit(x, filters[-1], 1, 2), y])

    with stage("entry"):
        x = unit(unit(x, 32, 3, 2, activation=activation), 64, 3, activation=activation)
        x = reduction(reduction(reduction(x, 128, 128, activate_first=False), 256, 256), 728, 728)
    with stage("middle"):
        x = accumulate(x, [lambda x: separables(x, 728, 728, 728)] * 8, add)
    with stage("exit"):
        x = activate(separables(reduction(x, 728, 1024), 1536, 2048, activate_first=False), activation)
    with stage("head"):
        return classifier(x, classes, drop=0.5)
