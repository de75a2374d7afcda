"""Build one random model, and hold its files against Keras, apart from the build's own check."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from benchmarks.random_models.generator import Case, case_of
from edgeproof.export.pipeline import Build, Options, build
from edgeproof.models.request import ModelRequest
from edgeproof.spec.check import shortfall
from edgeproof.support.arrays import Array
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from edgeproof.support.text import first_line

MATCHES, COARSE = "matches Keras", "matches, but its int8 check needs more than the default --max-drop"
REFUSED, UNNAMED, WRONG, CRASHED = "refused by name", "refused without a name", "wrong", "crashed"
FAULTS = UNNAMED, WRONG, CRASHED

_COMPARED = 8  # samples
# Of an output's root mean square. Rounding to int8 costs about 0.02, and a wrong op near 1.
_LIMITS = {"float32": 1e-4, "int8": 0.2}


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""


def outcome_of(seed: int, folder: Path) -> Outcome:
    case = case_of(seed)
    try:
        built = _built(case, folder)
    except CheckFailedError as error:
        return Outcome(WRONG, first_line(error))
    except EdgeproofError as error:
        names = "|".join(layer.name for layer in case.model._flatten_layers(include_self=False))
        return Outcome(REFUSED if re.search(rf"\b({names})(\b|_\d)", str(error)) else UNNAMED, str(error))
    except Exception as error:  # any other is what this looks for
        return Outcome(CRASHED, first_line(error))
    expected = case.expected(_COMPARED)
    for file, path in zip(built.manifest.files, built.paths, strict=True):
        error = np.max([_relative_error(*pair) for pair in zip(_run(path, case), expected, strict=True)])
        if not error <= _LIMITS[file.precision]:
            return Outcome(WRONG, f"{file.name} is off by {error:.2g}")
    spec = built.manifest.spec
    causes = (
        shortfall(spec.outputs, file.precision, file.verification, 1.0) for file in built.manifest.files
    )
    return Outcome(COARSE, str(cause)) if (cause := next(filter(None, causes), None)) else Outcome(MATCHES)


def _built(case: Case, folder: Path) -> Build:
    case.model.save(path := str(folder / f"net{case.suffix}"))
    np.savez(samples := folder / "samples.npz", **case.samples)
    request = ModelRequest(path, pixels="0..1" if case.is_image else None, head="keep")
    return build(request, Options(int8=True, calibration=samples, max_drop=100, out=folder / "out"))


def _run(path: Path, case: Case) -> list[Array]:
    """Each output, for the first samples."""
    run = _run_tflite if path.suffix == ".tflite" else _run_onnx
    rows = [run(path, [one[n : n + 1] for one in case.samples.values()]) for n in range(_COMPARED)]
    return list(map(np.concatenate, zip(*rows, strict=True)))


def _run_tflite(path: Path, batches: Sequence[Array]) -> list[Array]:
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for end, batch in zip(interpreter.get_input_details(), batches, strict=True):
        interpreter.set_tensor(end["index"], batch.astype(end["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(end["index"]) for end in interpreter.get_output_details()]


def _run_onnx(path: Path, batches: Sequence[Array]) -> list[Array]:
    session = onnxruntime.InferenceSession(path)
    ends = zip(session.get_inputs(), batches, strict=True)
    feed = {end.name: batch.astype(np.uint8 if "uint8" in end.type else np.float32) for end, batch in ends}
    return list(session.run(None, feed))


def _relative_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1.0))
