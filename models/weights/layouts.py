"""How each publisher names a net's layers, and so in which order they run."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from edgeproof.core.arrays import Shape


@dataclass(frozen=True)
class Layout:
    """Layers run in the order of the first pattern that their names match, then by name, numbers as numbers.

    Only the order among layers of the same shape matters, which is why so little needs saying.
    """

    patterns: tuple[str, ...]
    renames: Mapping[str, str] = field(default_factory=dict)  # where the alphabet gives the wrong order
    auxiliary: str | None = None  # heads that only training uses
    flattened: Mapping[str, Shape] = field(default_factory=dict)  # dense layers that read channels first

    def is_auxiliary(self, name: str) -> bool:
        return bool(self.auxiliary and re.match(self.auxiliary, name))

    def knows(self, name: str) -> bool:
        return self.is_auxiliary(name) or any(re.match(pattern, name) for pattern in self.patterns)

    def in_running_order(self, names: Iterable[str]) -> list[str]:
        return sorted((name for name in names if not self.is_auxiliary(name)), key=self._position)

    def _position(self, name: str) -> tuple[int, str]:
        part = next(index for index, pattern in enumerate(self.patterns) if re.match(pattern, name))
        for old, new in self.renames.items():
            name = re.sub(old, new, name)
        return part, re.sub(r"\d+", lambda number: number[0].zfill(4), name)


MOBILENET = Layout(("conv_stem$|bn1$", r"blocks\.", "conv_head$|bn2$", "classifier$"))
KERAS_MOBILENET_V1 = Layout(
    ("conv1(_bn)?$", r"conv_[dp]w_\d+", "conv_preds$"), renames={r"conv_(.w)_(\d+)": r"\2\1"}
)
KERAS_MOBILENET_V2 = Layout(
    ("Conv1$|bn_Conv1$", "expanded_conv_", r"block_\d+_", "Conv_1(_bn)?$", "predictions$|Logits$"),
    renames={"_expand": "_a"},
)
RESNET = Layout(("conv1|bn1$", r"layer\d\.", "fc$"))
