"""What the user asks of `shrink`."""

from dataclasses import dataclass
from pathlib import Path

from edgeproof.export.budget import Budget, require_minutes
from edgeproof.export.options import Options
from edgeproof.spec.manifest import Device


@dataclass(frozen=True)
class ShrinkOptions:
    data: Path
    budget: Budget = Budget()  # noqa: RUF009 (it is frozen). With none, the fastest within `max_drop`.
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
        require_minutes(self.minutes)
        _ = self.build  # which checks the rest

    @property
    def build(self) -> Options:
        return self.budget.build_options(self.for_, self.max_drop, self.tile)

    def folder_for(self, name: str) -> Path:
        return self.out or self.build.folder_for(f"{name}_shrunk")
