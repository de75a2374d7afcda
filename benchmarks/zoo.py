"""Build and verify every variant of the zoo, in both formats, in float32 and int8.

    python -m benchmarks.zoo [MODEL...]

Weights are random, so that nothing is downloaded. A variant that has passed is kept in --results and is not
built again, so an interrupted run resumes. Delete that file to start over. Exits with 1 if a variant fails.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from edgeproof.core.errors import EdgeproofError
from edgeproof.core.progress import note
from edgeproof.core.record import Record
from edgeproof.export.options import Options
from edgeproof.export.pipeline import build
from edgeproof.models.catalog import VARIANTS, find
from edgeproof.models.description import describe
from edgeproof.models.request import ModelRequest
from edgeproof.runtime_bench.running import placements
from edgeproof.runtime_bench.targets import open_target

HEADER = """\
| Model (untrained) | Input | Parameters | MMACs | float32 error | int8 KL, TFLite | ONNX | XNNPACK parts |
|---|---|--:|--:|--:|--:|--:|--:|"""


class Row(Record):
    name: str
    input_shape: tuple[int, ...]
    params: int
    macs: int
    float32_error: float  # the worse of the two formats
    int8_kl: dict[str, float]
    partitions: int | None  # of the int8 .tflite

    def __str__(self) -> str:
        return (
            f"| {self.name} | {'x'.join(map(str, self.input_shape))} | {self.params:,} "
            f"| {self.macs / 1e6:,.2f} | {self.float32_error:.0e} "
            f"| {self.int8_kl['tflite']:.4f} | {self.int8_kl['onnx']:.4f} | {self.partitions} |"
        )


def measure(name: str) -> Row:
    request = ModelRequest(name, weights="random")
    with tempfile.TemporaryDirectory() as folder, open_target("cpu") as cpu:
        files = build(request, Options(int8=True, out=Path(folder))).manifest.files
        int8 = {file.format: file for file in files if file.precision == "int8"}
        (placement,) = placements(cpu, [Path(folder, int8["tflite"].name)])
    net = describe(request)
    return Row(
        name=name,
        input_shape=net.input_shape,
        params=net.trainable_params,
        macs=net.macs,
        float32_error=max(file.verification.max_difference for file in files if file.precision == "float32"),
        int8_kl={format_: file.verification.kl for format_, file in int8.items()},
        partitions=placement.partitions if placement else None,
    )


def run(names: list[str], results: Path) -> bool:
    """Prints the table a row at a time, and tells whether all passed."""
    results.parent.mkdir(parents=True, exist_ok=True)
    results.touch()
    rows = {row.name: row for row in map(Row.model_validate_json, results.read_text().splitlines())}
    print(HEADER)
    for name in names:
        if name not in rows:
            try:
                rows[name] = measure(name)
            except EdgeproofError as error:
                note(f"{name}: {error}")
            else:
                with results.open("a") as file:
                    file.write(rows[name].model_dump_json() + "\n")
        print(rows.get(name, f"| {name} | FAILED |"), flush=True)
    return rows.keys() >= set(names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="by default, all")
    parser.add_argument("--results", type=Path, default=Path(".cache/zoo.jsonl"))
    arguments = parser.parse_args()
    try:
        names = [find(model).name for model in arguments.models or VARIANTS]
    except EdgeproofError as error:
        parser.error(str(error))
    sys.exit(0 if run(names, arguments.results) else 1)


if __name__ == "__main__":
    main()
