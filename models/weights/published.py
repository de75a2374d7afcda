"""Every published ImageNet checkpoint that loads, by variant. The first that fits the width and size is used."""

from functools import partial

from edgeproof.core.preprocess import PIXEL_RANGES
from edgeproof.models.weights import layouts
from edgeproof.models.weights.checkpoint import Checkpoint

_SIGNED = PIXEL_RANGES["-1..1"]
_apache = partial(Checkpoint, licence="Apache-2.0")
_mobilenet = partial(_apache, layout=layouts.MOBILENET)

PUBLISHED: dict[str, tuple[Checkpoint, ...]] = {
    "mobilenet_v1": (_mobilenet("hf:timm/mobilenetv1_100.ra4_e3600_r224_in1k", normalization=_SIGNED),),
    "mobilenet_v2": (_mobilenet("hf:timm/mobilenetv2_100.ra_in1k"),),
    "mobilenet_v3_small": (_mobilenet("hf:timm/mobilenetv3_small_100.lamb_in1k"),),
    "mobilenet_v3_large": (_mobilenet("hf:timm/mobilenetv3_large_100.ra_in1k"),),
    **{
        f"resnet{depth}": (_apache(f"hf:timm/resnet{depth}.a1_in1k", layouts.RESNET, fraction=0.95),)
        for depth in (18, 34, 50, 101, 152)
    },
}
