"""What the user asks of `shrink`."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeproof.export.options import Options
from edgeproof.export.tiling.budget import RamBudget
from edgeproof.spec.manifest import Device
from edgeproof.spec.tradeoff import Costs
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError


@dataclass(frozen=True)
class Budget:
    """With no limit, the aim is the fastest file within --max-drop."""

    faster: float | None = None
    max_ms: float | None = None
    max_kb: float | None = None
    max_ram_kb: float | None = None

    def __post_init__(self) -> None:
        if self.faster is not None and not 1 < self.faster < math.inf:
            raise EdgeproofError(f"--faster {self.faster:g} is out of range. Give a factor over 1, like 3.")
        for flag, value in self._flags().items():
            if not 0 < value < math.inf:
                raise EdgeproofError(f"{flag} {value:g} is out of range. Give a number over 0.")
        if self.faster and self.max_ms:
            raise EdgeproofError("--faster and --max-ms both limit the time. Leave one out.")

    def __bool__(self) -> bool:
        return bool(self._flags())

    def __str__(self) -> str:
        return " ".join(f"{flag} {value:g}" for flag, value in self._flags().items())

    def limits(self, original: Costs) -> Array:
        """As Costs.vector, with infinity for what is free."""
        ms = original.ms / self.faster if self.faster else self.max_ms
        return np.array([limit or math.inf for limit in (ms, self.max_kb, self.max_ram_kb)])

    def met_by(self, costs: Costs, original: Costs) -> "Budget":
        """The nearest budget that such a file meets."""
        faster = math.floor(100 * original.ms / costs.ms) / 100
        return Budget(
            self.faster and max(1.01, min(self.faster, faster)),
            self.max_ms and max(self.max_ms, float(f"{1.005 * costs.ms:.3g}")),
            self.max_kb and max(self.max_kb, math.ceil(costs.kb)),
            self.max_ram_kb and max(self.max_ram_kb, math.ceil(costs.ram_kb)),
        )

    def _flags(self) -> dict[str, float]:
        return {f"--{name.replace('_', '-')}": one for name, one in vars(self).items() if one is not None}


@dataclass(frozen=True)
class ShrinkOptions:
    data: Path
    budget: Budget = Budget()
    max_drop: float = 1.0
    minutes: float = 15.0
    target: str = "cpu"
    for_: Device = "cpu"
    keep_size: bool = False
    held_out: Path | None = None  # samples that the model was not trained on
    out: Path | None = None  # by default artifacts/<name>_shrunk
    ray: str | None = None
    tile: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.minutes < math.inf:
            raise EdgeproofError(f"--minutes {self.minutes:g} is out of range. Give a number over 0.")
        _ = self.build  # which checks the rest

    @property
    def build(self) -> Options:
        ram = RamBudget(self.budget.max_ram_kb if self.for_ == "mcu" else None, self.tile, is_strict=False)
        return Options(int8=True, max_drop=self.max_drop, for_=self.for_, ram=ram)

    def folder_for(self, name: str) -> Path:
        return self.out or self.build.folder_for(f"{name}_shrunk")
