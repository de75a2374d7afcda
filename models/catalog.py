"""The zoo: every net's name, paper and defaults. Nothing here imports Keras."""

from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

from edgeproof.models.variant import Task, Variant, Wiring
from edgeproof.spec.preprocess import PIXEL_RANGES, Normalization, Preprocess
from edgeproof.support.errors import EdgeproofError


def _imagenet(size: int, pixels: str = "imagenet") -> Task:
    return Task(Preprocess(height=size, width=size, fraction=0.875), 1000, PIXEL_RANGES[pixels])


IMAGENET, INCEPTION = _imagenet(224), _imagenet(299, "-1..1")
CIFAR = Task(Preprocess(height=32, width=32), 10)
# A 28x28 digit is padded, not resized, and its pixels run from -0.1 to 1.175.
DIGITS = Task(
    Preprocess(height=32, width=32, channels=1, fit="pad", fraction=28 / 32),
    10,
    Normalization(mean=(20.0,), std=(200.0,)),
)
PHONEMES = Task(Preprocess(height=16, width=15, channels=1, fit="stretch"), 3, PIXEL_RANGES["-1..1"])

PLAIN = Wiring()
BRANCHED = Wiring(transform="several paths")
RESIDUAL = Wiring("all earlier", "add")
BRANCHED_RESIDUAL = Wiring("all earlier", "add", "several paths")
DENSE = Wiring("all earlier", "concat")
MIXED = Wiring("all earlier", "mixed", "several paths")
CELLS = Wiring("two sampled", "add", "several paths")

PAPERS = {
    "alexnet": "Krizhevsky et al. 2012, ImageNet Classification with Deep Convolutional Neural Networks",
    "alexnet_torchvision": "Krizhevsky 2014, One Weird Trick for Parallelizing Convolutional Neural Networks",
    "densenet": "Huang et al. 2016, Densely Connected Convolutional Networks",
    "dpn": "Chen et al. 2017, Dual Path Networks",
    "efficientnet": "Tan and Le 2019, EfficientNet: Rethinking Model Scaling",
    "enas": "Pham et al. 2018, Efficient Neural Architecture Search via Parameter Sharing",
    "googlenet": "Szegedy et al. 2014, Going Deeper with Convolutions",
    "inception_v2": "Ioffe and Szegedy 2015, Batch Normalization",
    "inception_v3": "Szegedy et al. 2015, Rethinking the Inception Architecture for Computer Vision",
    "inception_v4": "Szegedy et al. 2016, Inception-v4, Inception-ResNet",
    "lenet": "LeCun et al. 1998, Gradient-Based Learning Applied to Document Recognition",
    "mixnet": "Wang et al. 2018, Mixed Link Networks",
    "mobilenet_v1": "Howard et al. 2017, MobileNets",
    "mobilenet_v2": "Sandler et al. 2018, MobileNetV2: Inverted Residuals and Linear Bottlenecks",
    "mobilenet_v3": "Howard et al. 2019, Searching for MobileNetV3",
    "mobilenet_v4": "Qin et al. 2024, MobileNetV4: Universal Models for the Mobile Ecosystem",
    "nasnet": "Zoph et al. 2017, Learning Transferable Architectures for Scalable Image Recognition",
    "nin": "Lin et al. 2013, Network in Network",
    "preresnet": "He et al. 2016, Identity Mappings in Deep Residual Networks",
    "resnet": "He et al. 2015, Deep Residual Learning for Image Recognition",
    "resnext": "Xie et al. 2016, Aggregated Residual Transformations for Deep Neural Networks",
    "senet": "Hu et al. 2017, Squeeze-and-Excitation Networks",
    "shufflenet_v1": "Zhang et al. 2017, ShuffleNet",
    "shufflenet_v2": "Ma et al. 2018, ShuffleNet V2",
    "tdnn": "Waibel et al. 1989, Phoneme Recognition Using Time-Delay Neural Networks",
    "vgg": "Simonyan and Zisserman 2014, Very Deep Convolutional Networks for Large-Scale Image Recognition",
    "xception": "Chollet 2016, Xception: Deep Learning with Depthwise Separable Convolutions",
    "zfnet": "Zeiler and Fergus 2013, Visualizing and Understanding Convolutional Networks",
}


def _net(
    name: str,
    function: str,
    wiring: Wiring,
    task: Task = IMAGENET,
    *,
    family: str = "",
    paper: str = "",
    smallest: int = 32,
    **arguments: object,
) -> Variant:
    """By default the family is named after the function's file, and the paper after the net or its family."""
    family = family or function.partition(".")[0]
    citation = PAPERS[paper] if paper else PAPERS.get(name) or PAPERS[family]
    return Variant(name, family, function, citation, wiring, task, arguments, smallest)


def _depths(variant: Variant, *depths: int) -> Iterable[Variant]:
    return (
        replace(variant, name=variant.name.format(n), arguments={**variant.arguments, "depth": n})
        for n in depths
    )


def _any_width(variant: Variant) -> Variant:
    return replace(variant, widths=None)


# fmt: off
_ZOO = (
    _net("tdnn", "lenet.tdnn", PLAIN, PHONEMES, family="tdnn", smallest=7),
    replace(_net("lenet5", "lenet.lenet5", PLAIN, DIGITS), shipped="MNIST"),
    _net("lenet5_modern", "lenet.lenet5_modern", PLAIN, DIGITS, smallest=16),
    replace(_net("alexnet", "alexnet.alexnet", BRANCHED, _imagenet(227), smallest=67), groups=(2, 1)),
    _net("alexnet_torchvision", "alexnet.alexnet_torchvision", PLAIN, smallest=63),
    _net("zfnet", "alexnet.zfnet", PLAIN, family="zfnet", smallest=63, filters=(384, 384, 256)),
    _net("zfnet_wide", "alexnet.zfnet", PLAIN, family="zfnet", smallest=63, filters=(512, 1024, 512)),
    _net("nin", "nin.nin", PLAIN, smallest=39),
    _net("nin_cifar", "nin.nin_cifar", PLAIN, CIFAR, smallest=4),
    *_depths(_net("vgg{}", "vgg.vgg", PLAIN), 11, 13, 16, 19),
    _net("googlenet", "googlenet.googlenet", BRANCHED),
    _net("googlenet_torchvision", "googlenet.googlenet", BRANCHED, torchvision=True),
    _net("inception_v2", "googlenet.inception_v2", BRANCHED, family="inception"),
    _net("inception_v3", "inception.inception", BRANCHED, INCEPTION, smallest=75, version=3),
    _net("inception_v4", "inception.inception", BRANCHED, INCEPTION, smallest=75, version=4),
    *(_net(f"inception_resnet_v{n}", f"inception_resnet.inception_resnet_v{n}", BRANCHED_RESIDUAL, INCEPTION,
           paper="inception_v4", smallest=75) for n in (1, 2)),
    _net("xception", "xception.xception", RESIDUAL, INCEPTION),
    *_depths(_net("resnet{}", "resnet.resnet", RESIDUAL), 18, 34, 50, 101, 152),
    *_depths(_net("resnet{}_cifar", "resnet.cifar_resnet", RESIDUAL, CIFAR, smallest=4),
             20, 32, 44, 56, 110, 1202),
    *_depths(_net("plain{}_cifar", "resnet.cifar_resnet", PLAIN, CIFAR, family="plain", paper="resnet",
                  smallest=4, plain=True), 20, 32, 44, 56, 110),
    *_depths(_net("preresnet{}", "preresnet.preresnet", RESIDUAL), 18, 34, 50, 101, 152, 200),
    *(_net(f"preresnet{n}_cifar", "preresnet.cifar_preresnet", RESIDUAL, CIFAR, smallest=4,
           depth=n, bottleneck=n > 110) for n in (110, 164, 1001)),
    *(_net(f"resnext{n}_{groups}x4d", "resnet.resnet", BRANCHED_RESIDUAL, family="resnext",
           depth=n, groups=groups, group_width=4) for n, groups in ((50, 32), (101, 32), (101, 64))),
    *_depths(_net("se_resnet{}", "resnet.resnet", RESIDUAL, family="senet", excite=True), 50, 101, 152),
    *_depths(_net("se_resnext{}_32x4d", "resnet.resnet", BRANCHED_RESIDUAL, family="senet",
                  excite=True, groups=32, group_width=4), 50, 101),
    _net("senet154", "resnet.senet154", BRANCHED_RESIDUAL, family="senet"),
    *_depths(_net("densenet{}", "densenet.densenet", DENSE), 121, 161, 169, 201),
    _net("densenet_bc100_cifar", "densenet.densenet", DENSE, CIFAR, smallest=4, depth=100),
    *_depths(_net("dpn{}", "dpn.dpn", MIXED), 68, 92, 98, 131),
    *_depths(_net("mixnet{}", "densenet.mixnet", MIXED, family="mixnet"), 105, 121, 141),
    _net("mixnet100_cifar", "densenet.mixnet", MIXED, CIFAR, family="mixnet", smallest=4, depth=100),
    _any_width(_net("mobilenet_v1", "mobilenet.mobilenet_v1", PLAIN)),
    _any_width(_net("mobilenet_v2", "mobilenet.mobilenet_v2", RESIDUAL)),
    *(_any_width(_net(f"mobilenet_v3_{size}", "mobilenet.mobilenet_v3", RESIDUAL, paper="mobilenet_v3",
                      large=size == "large")) for size in ("small", "large")),
    *(_any_width(_net(f"mobilenet_v4_{scale}", "mobilenet.mobilenet_v4", RESIDUAL, _imagenet(size),
                      family="mobilenet_v4", scale=scale))
      for scale, size in (("small", 224), ("medium", 256), ("large", 384))),
    _any_width(_net("efficientnet_b0", "mobilenet.efficientnet_b0", RESIDUAL, family="efficientnet")),
    replace(_net("shufflenet_v1", "shufflenet.shufflenet_v1", BRANCHED_RESIDUAL),
            widths=None, groups=(3, 1, 2, 4, 8), optional_shuffle=True),
    replace(_net("shufflenet_v2", "shufflenet.shufflenet_v2", DENSE), widths=(0.5, 1.0, 1.5, 2.0)),
    _net("nasnet_mobile", "nasnet.nasnet", CELLS, _imagenet(224, "-1..1"), large=False),
    _net("nasnet_large", "nasnet.nasnet", CELLS, _imagenet(331, "-1..1"), large=True),
    _any_width(_net("enas_macro", "enas.enas_macro", Wiring("sampled", "concat"), CIFAR, smallest=4)),
    _any_width(_net("enas_micro", "enas.enas_micro", CELLS, CIFAR, smallest=4)),
)
# fmt: on
VARIANTS = {variant.name: variant for variant in _ZOO}
# The variant that each family's name stands for: its first, unless another is the usual one.
FAMILIES = {variant.family: variant.name for variant in reversed(_ZOO)} | {
    "inception": "inception_v3",
    "inception_resnet": "inception_resnet_v2",
    "mobilenet": "mobilenet_v2",
    "resnet": "resnet50",
    "shufflenet": "shufflenet_v2",
    "vgg": "vgg16",
}


def find(name: str) -> Variant:
    """The variant of this name, or the one that this family stands for. Case, - and _ do not matter."""
    names = {_plain(key): value for key, value in (FAMILIES | {key: key for key in VARIANTS}).items()}
    if _plain(name) in names:
        return VARIANTS[names[_plain(name)]]
    nearest = get_close_matches(_plain(name), names, n=1, cutoff=0.5)
    guess = f" Did you mean {names[nearest[0]]}?" if nearest else ""
    raise EdgeproofError(f"There is no model named {name}.{guess} `edgeproof list` shows them all.")


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
