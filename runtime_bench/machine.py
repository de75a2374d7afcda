"""The hardware that a figure belongs to, and the state that it was in."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

from pydantic import ConfigDict, Field

from edgeproof.spec.record import Record

Emulation: TypeAlias = Literal["emulated", "software-rendered", "simulated", "estimated"]

SIMULATED = "Simulated cycles are estimated from counted instructions. Caches and memory are left out."
SIMULATED_BOARD = (
    "A simulated board's cycles are estimated from counted instructions and cache misses. Its costs are "
    "fitted, and its error measured, on ncnn's kernels and not on this runtime's."
)
ESTIMATED = "Cycles and memory are Vela's estimates. Nothing was run, and ops on the CPU are left out."
_CAVEATS: dict[Emulation | None, str] = {"simulated": SIMULATED_BOARD, "estimated": ESTIMATED}

_CPU_INFO = "/proc/cpuinfo"
_BOARD = "/proc/device-tree/model"
_LOAD = "/proc/loadavg"
_GOVERNORS = "/sys/devices/system/cpu/cpufreq/policy*/scaling_governor"
_CLOCKS = "/sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq"
_TEMPERATURES = "/sys/class/thermal/thermal_zone*/temp"
_BATTERIES = "/sys/class/power_supply/BAT*/status"
LINUX_FILES = (_CPU_INFO, _BOARD, _LOAD, _GOVERNORS, _CLOCKS, _TEMPERATURES, _BATTERIES)

# The instruction sets by which the runtimes choose their kernels.
_FEATURES = (
    *("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8"),
    *("neon", "asimd", "asimdhp", "asimddp", "i8mm", "sve", "sme"),
)


class Machine(Record):
    """Equal for two runs on the same hardware."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    system: str
    arch: str
    cpu: str
    cores: int
    features: tuple[str, ...] = ()
    device: str | None = None  # a phone's or a board's model
    accelerator: str | None = None  # what ran the model, if not the CPU
    # Its outputs count. Its clock says nothing of any device, but a simulated core has times of its own.
    emulation: Emulation | None = Field(default=None, alias="stand_in")
    ghz: float | None = None  # at which a simulated core's cycles become times

    @property
    def has_times(self) -> bool:
        return self.emulation is None or self.caveat is not None

    @property
    def is_simulated_core(self) -> bool:
        """Without a board, and so without caches or memory."""
        return self.emulation == "simulated" and not self.device

    @property
    def caveat(self) -> str | None:
        """Where its times come from a model of the hardware: what a reader must know of that."""
        return SIMULATED if self.is_simulated_core else _CAVEATS.get(self.emulation)

    def __str__(self) -> str:
        cpu = self.cpu + (f" at {self.ghz:g} GHz" if self.ghz else "")
        cores = f"{self.cores} core{'s' * (self.cores != 1)}"
        parts = (self.device, self.accelerator, cpu, cores, " ".join(self.features))
        return ", ".join(filter(None, parts)) + (f" ({self.emulation})" if self.emulation else "")


class State(Record):
    """None where the system does not tell."""

    load: float | None = None  # runnable processes, over the last minute
    governor: str | None = None
    mhz: float | None = None
    celsius: float | None = None
    on_battery: bool | None = None
    thermal_status: int | None = None  # Android's: 0 is not throttled


def linux_machine(system: str, arch: str, files: Mapping[str, str], emulation: Emulation | None) -> Machine:
    def field(name: str) -> list[str]:
        return re.findall(rf"^(?:{name})\s*: *(.+)$", files.get(_CPU_INFO, ""), re.MULTILINE)

    flags = {flag for line in field("flags|Features") for flag in line.split()}
    parts = ", ".join(f"ARM part {part}" for part in dict.fromkeys(field("CPU part")))
    return Machine(
        system=system,
        arch=arch,
        cpu=parts or next(iter(field("model name")), arch),
        cores=len(field("processor")),
        features=tuple(feature for feature in _FEATURES if feature in flags),
        device=files.get(_BOARD, "").strip("\0\n") or None,
        emulation=emulation,
    )


def linux_state(files: Mapping[str, str]) -> State:
    def words(pattern: str) -> list[str]:
        return [
            text.split()[0] for name, text in files.items() if fnmatchcase(name, pattern) and text.strip()
        ]

    def highest(pattern: str, unit: float) -> float | None:
        return max(
            (float(word) / unit for word in words(pattern) if re.fullmatch(r"[\d.]+", word)), default=None
        )

    return State(
        load=highest(_LOAD, 1),
        governor="/".join(sorted(set(words(_GOVERNORS)))) or None,
        mhz=highest(_CLOCKS, 1000),
        celsius=highest(_TEMPERATURES, 1000),
        on_battery="Discharging" in words(_BATTERIES) if words(_BATTERIES) else None,
    )
