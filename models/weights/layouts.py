"""How each publisher names a net's layers, and so in which order they run."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from edgeproof.support.arrays import Shape


@dataclass(frozen=True)
class Layout:
    """Layers run in the order of the first pattern that their names match, then by name, numbers as numbers.

    Only the order among layers of the same shape matters, which is why so little needs saying. With no
    patterns, the file's own order holds.
    """

    patterns: tuple[str, ...]
    renames: Mapping[str, str] = field(default_factory=dict)  # where the alphabet gives the wrong order
    auxiliary: str | None = None  # heads that only training uses
    flattened: Mapping[str, Shape] = field(default_factory=dict)  # dense layers that read channels first
    application: str | None = (
        None  # the keras.applications model whose layer names replace a file's older ones
    )

    def is_auxiliary(self, name: str) -> bool:
        return bool(self.auxiliary and re.match(self.auxiliary, name))

    def knows(self, name: str) -> bool:
        return self.is_auxiliary(name) or bool(re.match("|".join(self.patterns), name))

    def in_running_order(self, names: Iterable[str]) -> list[str]:
        needed = [name for name in names if not self.is_auxiliary(name)]
        return sorted(needed, key=self._position) if self.patterns else needed

    def _position(self, name: str) -> tuple[int, str]:
        part = next(index for index, pattern in enumerate(self.patterns) if re.match(pattern, name))
        for old, new in self.renames.items():
            name = re.sub(old, new, name)
        return part, re.sub(r"\d+", lambda number: number[0].zfill(4), name)


ALEXNET = Layout((r"features\.\d+$", r"classifier\.\d$"), flattened={"classifier.1": (256, 6, 6)})
DENSENET = Layout(
    (r"features\.(conv|norm)0$", r"features\.(denseblock|transition)", r"features\.norm5$", "classifier$"),
    renames={r"(denseblock|transition)(\d)": r"\2\1"},
)
DPN = Layout((r"features\.conv\d_", "classifier$"), renames={"c1x1_w": "a", "c3x3_b": "c1x1_b"})
GOOGLENET = Layout((r"conv\d\.", r"inception\d", "fc$"), auxiliary=r"aux\d")
INCEPTION_V3 = Layout(("Conv2d_", "Mixed_", "fc$"), renames={"branch5x5": "branch2"}, auxiliary="AuxLogits")
INCEPTION_V4 = Layout((r"features\.\d+\.", "last_linear$"))
INCEPTION_RESNET = Layout(
    (
        "conv2d_[1-4]",
        r"mixed_5b|repeat\.",
        "mixed_6a|repeat_1",
        "mixed_7a|repeat_2",
        "block8|conv2d_7b|classif$",
    )
)
MOBILENET = Layout(("conv_stem$|bn1$", r"blocks\.", "conv_head$|bn2$", "classifier$"))
MOBILENET_V4 = Layout(
    ("conv_stem$|bn1$", r"blocks\.", "conv_head$|norm_head$", "classifier$"),
    renames={"dw_start": "a", "pw_exp": "b", "dw_mid": "c", "pw_proj": "d"},
)
PRERESNET = Layout((r"stem\.conv$", r"stages\.", "norm$", r"head\.fc$"))
RESNET = Layout(("conv1|bn1$", r"layer\d\.", "fc$"))
SENET_CAFFE = Layout((r"layer\d\.", "last_linear$"))
SHUFFLENET = Layout((r"conv1\.", r"stage\d\.", r"conv5\.", "fc$"))
VGG = Layout((r"features\.\d+$", r"pre_logits\.", r"head\.fc$"))

AS_STORED = Layout(())
NASNET_MOBILE = Layout(
    ("stem_", "adjust_|normal_|reduction_|separable_", "predictions$"),
    renames={  # cell first; within it, the inputs' layers, then each node's left and right edge
        r"^(.*?)_(stem_\d|reduce_\d+|\d+)$": r"\2 \1",
        r"^reduce_(\d+)": r"\1+",
        "^stem_": " ",
        r"separable_conv_(\d)(?:_bn)?_[a-z]+_(left|right)(\d)": r"z\3\2\1",
    },
    application="NASNetMobile",
)
NASNET_LARGE = replace(NASNET_MOBILE, application="NASNetLarge")
