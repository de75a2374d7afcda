"""Run .tflite files with Google's `benchmark_model`, classic or new."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from edgeproof.data.samples import Sample
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.placement import XNNPACK, Placement
from edgeproof.runtime_bench.profiling.op_profile import OpTime
from edgeproof.runtime_bench.signature import tflite_op_count
from edgeproof.runtime_bench.targets.android.phone import Phone
from edgeproof.runtime_bench.targets.android.printout import Printout, PrintoutError
from edgeproof.runtime_bench.targets.base import Case, NoOutputsError, Pace, Survey
from edgeproof.runtime_bench.worker import unpack
from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.choices import Accelerator
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.scratch import temporary_folder

_NEW_BANNER = b"BENCHMARK RESULTS"
_WHOLLY = {"use_cpu": False, "require_full_delegation": True}  # the new program does not tell of a fallback
_FLAGS: dict[tuple[str, Accelerator], dict[str, object]] = {
    ("classic", "cpu"): {"use_xnnpack": True},
    ("classic", "gpu"): {"use_gpu": True},
    ("classic", "nnapi"): {"use_nnapi": True},
    ("new", "cpu"): {"use_cpu": True},
    ("new", "gpu"): {"use_gpu": True, **_WHOLLY},
    ("new", "npu"): {
        "use_npu": True,
        "dispatch_library_path": ".",
        "compiler_plugin_library_path": ".",
        **_WHOLLY,
    },
}
_BRIEFLY: dict[str, object] = {"num_runs": 1, "min_secs": 0, "warmup_runs": 1, "warmup_min_secs": 0}


class BenchmarkModel:
    def __init__(self, phone: Phone, program: Path, accelerator: Accelerator) -> None:
        self._phone, self._program, self._accelerator = phone, program, accelerator
        self._generation = "new" if _NEW_BANNER in program.read_bytes() else "classic"
        self._run_seconds: dict[Case, float] = {}
        if (self._generation, accelerator) not in _FLAGS:
            raise EdgeproofError(
                f"{program} is the {self._generation} benchmark_model, which has no {accelerator}. "
                "Leave out --benchmark-binary."
            )

    def survey(self, case: Case) -> Survey:
        doing = f"Loading {case.model.name}"
        # The watch on memory is a thread of its own, so it stays out of the timed rounds.
        with self._run(
            doing, case, **_BRIEFLY | {"min_secs": 0.2, "report_peak_memory_footprint": True}
        ) as said:
            self._run_seconds[case] = said.summary.mean / 1e3
            back_end = f", {said.gpu_back_end}" if said.gpu_back_end else ""
            return Survey(
                runtime=f"LiteRT ({self._generation} benchmark_model{back_end})",
                load_ms=said.load_ms,
                peak_memory_mb=said.peak_memory_mb,
                placement=self._placement(said, case.model),
                pinned_to=self._phone.big_cores(case.threads),
                program_sha256=sha256_of(self._program),
            )

    def round(self, case: Case, pace: Pace) -> Round:
        expected = min(pace.seconds + 2 * pace.turns * self._run_seconds.get(case, 0), pace.max_seconds)
        flags = {"num_runs": pace.turns, "min_secs": pace.seconds, "max_secs": pace.max_seconds}
        with self._run(f"Timing {case.model.name}", case, expected, **flags, warmup_min_secs=0.2) as said:
            return Round(summary=said.summary)

    def trace(self, case: Case) -> list[OpTime]:
        flag = "use_profiler" if self._generation == "new" else "enable_op_profiling"
        with self._run(
            f"Profiling {case.model.name}", case, **_BRIEFLY | {"num_runs": 10, flag: True}
        ) as said:
            return said.op_times

    def outputs(self, model: Model, samples: Sequence[Sample]) -> list[Outputs]:
        """The program takes one sample for each start."""
        if self._generation == "new":
            raise NoOutputsError(
                "The new benchmark_model writes no outputs, so it cannot score samples. "
                "Use the classic one, which is the default except on an NPU."
            )
        phone, doing = self._phone, f"Running {model.name}"
        names = _input_names(model)
        commands = [
            self._command(
                Case(model),
                **_BRIEFLY | {"warmup_runs": 0},
                input_layer_value_files=",".join(f"{name}:in/{index}{name}" for name in names),
                output_filepath=f"out/{index}",
            )
            for index in range(len(samples))
        ]
        with temporary_folder() as folder:
            inputs, outputs = Path(folder, "in"), Path(folder, "out")
            inputs.mkdir()
            for index, sample in enumerate(samples):
                for name, tensor in zip(names, model.encode(sample), strict=True):
                    (inputs / f"{index}{name}").write_bytes(tensor.tobytes())
            phone.shell(doing, "rm -rf in out && mkdir out")
            phone.adb.push(inputs, f"{phone.folder}/in")
            with self._reading(doing, model, phone.run(doing, commands, 1, accelerator=self._accelerator)):
                phone.adb.pull(f"{phone.folder}/out", outputs)
                return [_read_outputs(model, outputs / str(index)) for index in range(len(samples))]

    def _command(self, case: Case, **flags: object) -> list[str]:
        model = case.model
        flags |= _FLAGS[self._generation, self._accelerator]
        flags |= {"graph": self._phone.place(model.artifact.path), "num_threads": case.threads}
        if self._generation == "classic":
            shapes = (",".join(map(str, tensor.shape or (1,))) for tensor in model.inputs)
            flags |= {"input_layer": ",".join(_input_names(model)), "input_layer_shape": ":".join(shapes)}
        if self._accelerator == "gpu" and not model.allows_float16:
            flags |= (
                {"gpu-precision": "fp32"}
                if self._generation == "new"
                else {"gpu_precision_loss_allowed": False}
            )
        if self._accelerator == "nnapi" and model.allows_float16:
            flags |= {"nnapi_allow_fp16": True}
        words = (f"--{flag}={str(value).lower()}" for flag, value in flags.items())
        return [self._phone.place(self._program), *words]

    def _run(
        self, doing: str, case: Case, expected: float = 0.0, /, **flags: object
    ) -> AbstractContextManager[Printout]:
        text = self._phone.run(
            doing, [self._command(case, **flags)], case.threads, expected, self._accelerator
        )
        return self._reading(doing, case.model, text)

    @contextmanager
    def _reading(self, doing: str, model: Model, text: str) -> Iterator[Printout]:
        try:
            said = Printout(text)
            said.check()
            self._placement(said, model)
            yield said
        except PrintoutError as error:
            raise self._phone.adb.failure(doing, str(error)) from None

    def _placement(self, said: Printout, model: Model) -> Placement | None:
        ops = tflite_op_count(model.artifact)
        if self._accelerator == "cpu":
            return said.placement(XNNPACK, ops)
        engine = self._accelerator.upper()
        if self._generation == "new":
            return Placement(engine=engine, ops=ops, delegated=ops)
        if (placement := said.placement(engine, ops)) and placement.delegated:
            return placement
        raise PrintoutError(f"nothing shows that the {engine} ran it, so the times would be the CPU's")


def _input_names(model: Model) -> list[str]:
    """The program takes inputs in the graph's order, so their real names need not be escaped."""
    return [f"x{index}" for index in range(len(model.inputs))]


def _read_outputs(model: Model, path: Path) -> Outputs:
    """They lie end to end in the file, in the graph's order."""
    layout = [(shape, tensor.dtype) for shape, tensor in zip(model.output_shapes, model.outputs, strict=True)]
    size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout)
    if not path.exists() or path.stat().st_size != size:
        raise PrintoutError("an output is missing or cut off, perhaps because the device is full")
    return model.decode(unpack(layout, path.read_bytes()))
