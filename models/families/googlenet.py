"""GoogLeNet (Szegedy et al. 2014) and BN-Inception, or Inception v2 (Ioffe and Szegedy 2015).

The auxiliary classifiers serve only in training, and are left out.
"""

from functools import partial

from edgeproof.models.blocks import Tensor, Unit, classifier, conv_act, conv_bn, max_pool
from edgeproof.models.families.paths import Step, average, follow, maximum, module, same
from edgeproof.models.response_norm import response_norm
from edgeproof.models.stages import stage
from edgeproof.models.wiring import Transform, identity

# 1x1, 3x3 reduce, 3x3, 5x5 reduce, 5x5, pool projection
GOOGLENET = {
    "inception3": ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    "inception4": (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    "inception5": ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
}
# 1x1, 3x3 reduce, 3x3, double 3x3 reduce, double 3x3, pool projection. A module without a 1x1 has stride 2.
BN_INCEPTION = {
    "inception3": ((64, 64, 64, 64, 96, 32), (64, 64, 96, 64, 96, 64), (0, 128, 160, 64, 96, 0)),
    "inception4": (
        (224, 64, 96, 96, 128, 128),
        (192, 96, 128, 96, 128, 128),
        (160, 128, 160, 128, 160, 128),
        (96, 128, 192, 160, 192, 128),
        (0, 128, 192, 192, 256, 0),
    ),
    "inception5": ((352, 192, 320, 160, 224, 128), (352, 192, 320, 192, 224, 128)),
}


def googlenet(x: Tensor, classes: int, torchvision: bool = False, activation: str = "relu") -> Tensor:
    """torchvision's has BN in place of LRN, 3x3 in place of 5x5, and a 2x2 as its last pool."""
    unit: Unit = partial(conv_bn, epsilon=1e-3) if torchvision else conv_act
    unit = partial(unit, activation=activation)
    x = _stem(x, unit, identity if torchvision else response_norm)
    for name, rows in GOOGLENET.items():
        with stage(name):
            if name != "inception3":
                x = max_pool(x, 2 if torchvision and name == "inception5" else 3, padding="ceil")
            x = follow([_inception(row, 3 if torchvision else 5) for row in rows], unit, x)
    with stage("head"):
        return classifier(x, classes, drop=0.4)


def inception_v2(x: Tensor, classes: int, activation: str = "relu") -> Tensor:
    """The convolutions keep their biases, as in the Caffe model."""
    unit = partial(conv_bn, activation=activation, bias=True)
    x = _stem(x, unit, identity)
    last = BN_INCEPTION["inception5"][-1]
    for name, rows in BN_INCEPTION.items():
        with stage(name):
            pools = [maximum(1, "same") if row == last else average("symmetric") for row in rows]
            x = follow(list(map(_bn_inception, rows, pools)), unit, x)
    with stage("head"):
        return classifier(x, classes)


def _stem(x: Tensor, unit: Unit, normalize: Transform) -> Tensor:
    with stage("stem"):
        x = normalize(max_pool(unit(x, 64, 7, 2), padding="ceil"))
        return max_pool(normalize(unit(unit(x, 64), 192, 3)), padding="ceil")


def _inception(row: tuple[int, ...], large: int) -> Step:
    single, reduce3, three, reduce5, five, projection = row
    return module(
        [same(single)],
        [same(reduce3), same(three, 3)],
        [same(reduce5), same(five, large)],
        [maximum(1, "same"), same(projection)],
    )


def _bn_inception(row: tuple[int, ...], pool: Step) -> Step:
    single, reduce3, three, reduce_double, double, projection = row
    stride = 1 if single else 2
    paths = (
        [same(reduce3), same(three, 3, stride)],
        [same(reduce_double), same(double, 3), same(double, 3, stride)],
    )
    if single:
        return module([same(single)], *paths, [pool, same(projection)])
    return module(*paths, [maximum(2, "same")])
