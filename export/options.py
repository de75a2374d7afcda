"""What a build is asked to make."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from edgeproof.data.arrays import ARRAY_SUFFIXES
from edgeproof.export.profiles import PROFILES, Profile, profile_for
from edgeproof.export.tiling.budget import RamBudget
from edgeproof.quantize.settings import Settings
from edgeproof.spec.artifact import FORMATS
from edgeproof.spec.manifest import (
    Device,
    Format,
    Precision,
)
from edgeproof.support.errors import EdgeproofError


@dataclass(frozen=True)
class Options:
    """What to make of a model."""

    int8: bool = False
    float16: bool = False
    formats: tuple[Format, ...] = FORMATS
    out: Path | None = None  # by default artifacts/<name>
    calibration: Path | None = None
    calibration_images: int = 200  # at most
    data: Path | None = None
    max_drop: float = 1.0
    all_int8: bool = False  # implies int8
    as_written: bool = False  # also write each file without our rewrites, to compare
    tune: str | None = None  # the target on which candidates are timed
    settings: Settings = Settings()  # noqa: RUF009 (it is frozen)
    for_: Device = "cpu"  # "npu" and "mcu" imply int8
    # Half-precision arithmetic on ARMv8.2. True asks it of the float16 .tflite, and implies float16. None
    # allows it in an int8 .tflite's float layers, where they can bear it. False keeps to float32.
    half_math: bool | None = None
    ram: RamBudget = RamBudget()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        if not (math.isfinite(self.max_drop) and 0 <= self.max_drop <= 100):
            raise EdgeproofError(f"--max-drop {self.max_drop:g} is out of range. Give points, from 0 to 100.")
        if self.calibration_images < 1:
            raise EdgeproofError(f"--calibration-images {self.calibration_images} is too few. Use 1 or more.")
        if not self.formats or not set(self.formats) <= set(FORMATS):
            raise EdgeproofError(f"--format {', '.join(self.formats)} is unknown. Use tflite or onnx.")
        if self.for_ not in PROFILES:
            raise EdgeproofError(f"--for {self.for_} is unknown. Use one of {', '.join(PROFILES)}.")
        if self.half_math and ("tflite" not in self.formats or self.for_ not in ("cpu", "gpu")):
            raise EdgeproofError(
                "--half-math is for a .tflite on a CPU or a GPU. "
                "Leave it out, or leave out --format and --for."
            )
        if self.ram and ("tflite" not in self.formats or not self.profile.for_micro):
            flag = "--max-ram-kb" if self.ram.tile else "--no-tile"
            fix = "Leave out --format onnx." if self.profile.for_micro else "Leave it out, or give --for mcu."
            raise EdgeproofError(f"{flag} is for a microcontroller's .tflite. {fix}")
        # Arrays also say what the inputs are, which a float file needs to know too.
        has_photos = self.calibration and self.calibration.suffix.lower() not in ARRAY_SUFFIXES
        if has_photos and "int8" not in self.precisions:
            raise EdgeproofError("--calibration is only for int8 files. Add --int8, or leave it out.")

    def folder_for(self, name: str) -> Path:
        return self.out or Path("artifacts", name)

    @property
    def precisions(self) -> tuple[Precision, ...]:
        wanted: dict[Precision, bool] = {
            "float32": True,
            "float16": self.float16 or bool(self.half_math),
            "int8": self.int8 or not self.profile.allows_float_ops,
        }
        return tuple(precision for precision, is_wanted in wanted.items() if is_wanted)

    @property
    def profile(self) -> Profile:
        return profile_for(self.for_, self.all_int8)

    @property
    def files(self) -> list[tuple[bool, Precision, Format]]:
        """Whether each is as written, its precision and its format."""
        return list(product(sorted({False, self.as_written}), self.precisions, self.formats))
