"""Vela, Arm's compiler for its Ethos-U NPUs, and what it reports of a file."""

import csv
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Literal, NamedTuple

from edgeproof.runtime_bench.placement import OpName
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import log_path, log_stream
from edgeproof.support.scratch import temporary_folder

_KIB = 1024  # the unit of its memory figures
_OP = re.compile(r"^ +(CPU|NPU): (\w+) = (.*?)(?: \((?:in|out)puts .*)?$", re.MULTILINE)


@dataclass(frozen=True)
class Npu:
    family: str
    macs: int  # a cycle
    sizes: tuple[int, ...]  # the numbers of MACs that it is made with
    system: str  # in Vela's own vela.ini
    ghz: float  # that system's clock

    @property
    def name(self) -> str:
        return f"{self.family}-{self.macs}"


NPUS = {
    npu.family: npu
    for npu in (
        Npu("ethos-u55", 128, (32, 64, 128, 256), "Ethos_U55_High_End_Embedded", 0.5),
        Npu("ethos-u85", 256, (128, 256, 512, 1024, 2048), "Ethos_U85_SYS_DRAM_Mid", 1.0),
    )
}


class Layer(NamedTuple):
    op: OpName
    cycles: int
    macs: int


@dataclass(frozen=True)
class Report:
    cycles: int
    sram_bytes: int
    flash_bytes: int  # in the external memory, which may be DRAM
    on_npu: tuple[OpName, ...]  # Vela's own ops: a softmax is some thirty
    on_cpu: tuple[OpName, ...]
    layers: tuple[Layer, ...]


def npu_named(name: str) -> Npu:
    """As in "ethos-u55", or with its number of MACs, "ethos-u55-256"."""
    sized = (replace(npu, macs=macs) for npu in NPUS.values() for macs in npu.sizes)
    known = NPUS | {npu.name: npu for npu in sized}
    if name not in known:
        raise EdgeproofError(f"--target {name} is unknown. Use one of {', '.join(known)}.")
    return known[name]


def vela_version() -> str:
    try:
        return version("ethos-u-vela")
    except PackageNotFoundError:
        raise EdgeproofError('Vela is not installed. Run: pip install ".[ethos]"') from None


def compile_for(npu: Npu, path: Path, goal: Literal["Performance", "Size"], timeout: float) -> Report:
    """With the activations in SRAM, and the weights outside it."""
    with temporary_folder() as folder:
        shutil.copyfile(path, folder / "model.tflite")  # Vela goes by the suffix, and names its reports so
        command = [sys.executable, "-P", "-m", "ethosu.vela", "model.tflite", "--output-dir", "."]
        command += ["--accelerator-config", npu.name, "--optimise", goal]
        command += ["--config", "Arm/vela.ini", "--system-config", npu.system, "--memory-mode", "Shared_Sram"]
        command += ["--show-cpu-operations", "--verbose-performance"]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=timeout, check=False)
        except subprocess.TimeoutExpired:
            raise EdgeproofError(
                f"Vela did not finish {path.name} in {timeout:.0f} s. If it is just slow, raise --timeout."
            ) from None
        with log_stream() as log:
            log.write(done.stdout + done.stderr)
        if done.returncode or not (summary := _rows(folder, "*_summary_*.csv")):
            raise EdgeproofError(
                f"Vela cannot compile {path.name}. Build it with --for npu. For details, see {log_path()}."
            )
        return _report(done.stdout.decode(errors="replace"), summary[0], _rows(folder, "*_per-layer.csv"))


def _rows(folder: Path, pattern: str) -> list[dict[str, str]]:
    texts = (path.read_text("utf-8", "replace") for path in folder.glob(pattern))
    return [row for text in texts for row in csv.DictReader(text.splitlines())]


def _report(printed: str, summary: dict[str, str], layers: list[dict[str, str]]) -> Report:
    def used(*memories: str) -> int:
        return round(_KIB * sum(float(summary[f"{memory}_memory_used"]) for memory in memories))

    ops = [(place, OpName(kind=kind, name=name)) for place, kind, name in _OP.findall(printed)]
    return Report(
        cycles=round(float(summary["cycles_total"])),
        sram_bytes=used("sram"),
        flash_bytes=used("off_chip_flash", "dram"),
        on_npu=tuple(op for place, op in ops if place == "NPU"),
        on_cpu=tuple(op for place, op in ops if place == "CPU"),
        layers=tuple(
            Layer(OpName(kind=row["Original Operator"], name=row["Name"]), cycles, int(row["MAC Count"]))
            for row in layers
            if (cycles := int(row["Op Cycles"]))
        ),
    )
