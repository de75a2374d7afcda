"""The published ImageNet checkpoints, by variant. The first that fits the width and size is used."""

from collections.abc import Iterator
from functools import partial

from edgeproof.models.weights import layouts
from edgeproof.models.weights.checkpoint import Checkpoint
from edgeproof.models.weights.layouts import Layout
from edgeproof.spec.preprocess import PIXEL_RANGES, Normalization

_KERAS = "https://storage.googleapis.com/tensorflow/keras-applications"
_CAFFE_PORTS = "https://github.com/rwightman/pytorch-image-models/releases/download/v0.1-cadene"
_SIGNED = PIXEL_RANGES["-1..1"]
_DPN_PIXELS = Normalization(mean=(124.0, 117.0, 104.0), std=(1 / 0.0167,))
_TENSORFLOW = {"tensorflow": True}
_BSD = "BSD-3-Clause"


def _timm(name: str, layout: Layout) -> partial[Checkpoint]:
    return partial(Checkpoint, f"hf:timm/{name}", layout, "timm", licence="Apache-2.0")


def _torchvision(name: str, layout: Layout) -> partial[Checkpoint]:
    url = f"https://download.pytorch.org/models/{name}.pth"
    return partial(Checkpoint, url, layout, "torchvision", licence=_BSD, resample="bilinear")


def _keras(name: str, layout: Layout = layouts.AS_STORED) -> partial[Checkpoint]:
    url = f"{_KERAS}/{name}.h5"
    return partial(
        Checkpoint, url, layout, "keras", licence="Apache-2.0", normalization=_SIGNED, resample="bilinear"
    )


def _keras_mobilenet(name: str, width: float, *sizes: int) -> Iterator[Checkpoint]:
    """One checkpoint for each size that was trained, then the one of 224 pixels for all other sizes."""
    for size in (*sizes, None):
        yield _keras(name.format(size or 224))(width=width, size=size, arguments=_TENSORFLOW)


def _tensorflow_v3(name: str, width: float = 1.0) -> Checkpoint:
    return _timm(f"tf_mobilenetv3_{name}.in1k", layouts.MOBILENET)(
        normalization=_SIGNED, resample="bilinear", width=width, arguments=_TENSORFLOW
    )


_V1_NAMES = {0.25: "2_5", 0.5: "5_0", 0.75: "7_5", 1.0: "1_0"}
_V2_NAME = "mobilenet_v2/mobilenet_v2_weights_tf_dim_ordering_tf_kernels"
_SHUFFLENETS = {
    0.5: ("x0.5-f707e7126e", 224 / 256),
    1.0: ("x1-5666bf0f80", 224 / 256),
    1.5: ("x1_5-3c479a10", 224 / 232),
    2.0: ("x2_0-8be3c8ee", 224 / 232),
}
_resnet = partial(_timm, layout=layouts.RESNET)
_mobilenet = partial(_timm, layout=layouts.MOBILENET)
_mobilenet_v4 = partial(_timm, layout=layouts.MOBILENET_V4)

# fmt: off
PUBLISHED: dict[str, tuple[Checkpoint, ...]] = {
    "alexnet_torchvision": (_torchvision("alexnet-owt-7be5be79", layouts.ALEXNET)(size=224),),
    **{f"vgg{n}": (_timm(f"vgg{n}.tv_in1k", layouts.VGG)(licence=_BSD, resample="bilinear", size=224),)
       for n in (11, 13, 16, 19)},
    "googlenet_torchvision": (_torchvision("googlenet-1378be20", layouts.GOOGLENET)(normalization=_SIGNED),),
    "inception_v3": (_timm("inception_v3.tv_in1k", layouts.INCEPTION_V3)(normalization=_SIGNED),),
    "inception_v4": (_timm("inception_v4.tf_in1k", layouts.INCEPTION_V4)(normalization=_SIGNED),),
    "inception_resnet_v2": (_timm("inception_resnet_v2.tf_in1k", layouts.INCEPTION_RESNET)(
        normalization=_SIGNED, fraction=0.8975),),
    "xception": (_keras("xception/xception_weights_tf_dim_ordering_tf_kernels")(licence="MIT"),),
    **{f"resnet{n}": (_resnet(f"resnet{n}.a1_in1k")(fraction=0.95),) for n in (18, 34, 50, 101, 152)},
    **{f"preresnet{n}": (_timm(f"resnetv2_{n}.{recipe}_in1k", layouts.PRERESNET)(
        normalization=_SIGNED, fraction=fraction, arguments={"port": "timm"}),)
       for n, recipe, fraction in (
           (18, "ra4_e3600_r224", 0.9), (34, "ra4_e3600_r224", 0.9), (50, "a1h", 0.95), (101, "a1h", 0.95))},
    "preresnet152": (_keras("resnet/resnet152v2_weights_tf_dim_ordering_tf_kernels")(
        arguments={"port": "keras"}),),
    "resnext50_32x4d": (_resnet("resnext50_32x4d.a1_in1k")(fraction=0.95),),
    "resnext101_32x4d": (_resnet("resnext101_32x4d.gluon_in1k")(),),
    "resnext101_64x4d": (_resnet("resnext101_64x4d.gluon_in1k")(),),
    "se_resnet50": (_resnet("seresnet50.a1_in1k")(fraction=0.95),),
    **{f"se_resnet{n}": (Checkpoint(f"{_CAFFE_PORTS}/se_resnet{n}-{sha256}.pth", layouts.SENET_CAFFE, "timm",
                                    "Apache-2.0", resample="bilinear", arguments={"caffe": True}),)
       for n, sha256 in ((101, "7e38fcc6"), (152, "d17c99b7"))},
    "se_resnext50_32x4d": (_resnet("seresnext50_32x4d.racm_in1k")(),),
    "se_resnext101_32x4d": (_resnet("seresnext101_32x4d.gluon_in1k")(),),
    "senet154": (_resnet("senet154.gluon_in1k")(),),
    **{f"densenet{n}": (_timm(f"densenet{n}.tv_in1k", layouts.DENSENET)(),) for n in (121, 161, 169, 201)},
    **{f"dpn{n}": (_timm(f"dpn{n}.mx_in1k", layouts.DPN)(normalization=_DPN_PIXELS),)
       for n in (68, 92, 98, 131)},
    "mobilenet_v1": (
        _mobilenet("mobilenetv1_100.ra4_e3600_r224_in1k")(normalization=_SIGNED),
        _mobilenet("mobilenetv1_125.ra4_e3600_r224_in1k")(normalization=_SIGNED, fraction=0.9, width=1.25),
        *(checkpoint for width, name in _V1_NAMES.items()
          for checkpoint in _keras_mobilenet(f"mobilenet/mobilenet_{name}_{{}}_tf", width, 128, 160, 192)),
    ),
    "mobilenet_v2": (
        _mobilenet("mobilenetv2_100.ra_in1k")(),
        _mobilenet("mobilenetv2_050.lamb_in1k")(width=0.5),
        _mobilenet("mobilenetv2_140.ra_in1k")(width=1.4),
        *(checkpoint for width in (0.35, 0.5, 0.75, 1.0)
          for checkpoint in _keras_mobilenet(f"{_V2_NAME}_{width}_{{}}", width, 96, 128, 160, 192)),
        *(checkpoint for width in (1.3, 1.4)
          for checkpoint in _keras_mobilenet(f"{_V2_NAME}_{width}_{{}}", width)),
    ),
    "mobilenet_v3_small": (
        _mobilenet("mobilenetv3_small_100.lamb_in1k")(),
        _mobilenet("mobilenetv3_small_075.lamb_in1k")(width=0.75),
        _mobilenet("mobilenetv3_small_050.lamb_in1k")(width=0.5),
        _tensorflow_v3("small_100"),
    ),
    "mobilenet_v3_large": (
        _mobilenet("mobilenetv3_large_100.ra_in1k")(),
        _tensorflow_v3("large_100"),
        _tensorflow_v3("large_075", 0.75),
    ),
    "mobilenet_v4_small": (
        _mobilenet_v4("mobilenetv4_conv_small.e2400_r224_in1k")(),
        _mobilenet_v4("mobilenetv4_conv_small_050.e3000_r224_in1k")(normalization=_SIGNED, width=0.5),
    ),
    "mobilenet_v4_medium": (_mobilenet_v4("mobilenetv4_conv_medium.e500_r256_in1k")(fraction=0.95),),
    "mobilenet_v4_large": (_mobilenet_v4("mobilenetv4_conv_large.e600_r384_in1k")(fraction=0.95),),
    "efficientnet_b0": (_mobilenet("efficientnet_b0.ra_in1k")(),),
    "shufflenet_v2": tuple(
        _torchvision(f"shufflenetv2_{name}", layouts.SHUFFLENET)(width=width, fraction=fraction)
        for width, (name, fraction) in _SHUFFLENETS.items()
    ),
    "nasnet_mobile": (_keras("nasnet/NASNet-mobile", layouts.NASNET_MOBILE)(),),
    "nasnet_large": (_keras("nasnet/NASNet-large", layouts.NASNET_LARGE)(),),
}
# fmt: on
