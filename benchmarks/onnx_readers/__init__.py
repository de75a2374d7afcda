"""Other programs' readings of an .onnx file. `.ci/onnx-readers` installs them."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from edgeproof.support.arrays import Array

ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgeproof-onnx-readers")
RUNTIMES = ("opencv4", "opencv5", "openvino")  # beside the compilers "qnn" and "tensorrt"
_PROGRAM = Path(__file__).with_name("reader.py")


@dataclass(frozen=True)
class Job:
    model: bytes
    inputs: Mapping[str, Array] = field(default_factory=dict)  # by name, with an axis of samples in front


@dataclass(frozen=True)
class Reading:
    error: str = ""
    outputs: Sequence[Array] = ()  # of a runtime, with an axis of samples in front
    left_out: Sequence[tuple[str, str]] = ()  # by a compiler: each node's type and name


def is_installed(reader: str) -> bool:
    return (ROOT / reader / "installed").exists()


def read_with(reader: str, jobs: Sequence[Job]) -> list[Reading]:
    """In one process for as long as it lives, since starting one takes longer than reading a small file."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(index)) for index in range(len(jobs))]
        for folder, job in zip(folders, jobs, strict=True):
            folder.mkdir()
            (folder / "model.onnx").write_bytes(job.model)
            outputs = onnx.load_from_string(job.model).graph.output
            (folder / "outputs.json").write_text(json.dumps([output.name for output in outputs]))
            np.savez(folder / "inputs.npz", **job.inputs)
        readings: list[Reading] = []
        while rest := folders[len(readings) :]:
            command = [ROOT / reader / "bin/python", "-I", _PROGRAM, reader, *rest]
            ended = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
            readings += filter(None, map(_reading, rest))
            if len(readings) < len(folders):
                readings.append(Reading(error=f"It ended with {ended.returncode}. {ended.stderr[-500:]}"))
        return readings


def _reading(folder: Path) -> Reading | None:
    if (path := folder / "outputs.npz").exists():
        return Reading(outputs=list(np.load(path).values()))
    if (path := folder / "nodes.json").exists():
        return Reading(left_out=[(kind, name) for kind, name in json.loads(path.read_text())])
    return Reading(error=path.read_text()) if (path := folder / "error.txt").exists() else None
