"""Run .onnx files with `onnxruntime_perf_test`."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

from edgeproof.data.samples import Sample
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.placement import Placement, ort_placement
from edgeproof.runtime_bench.profiling.op_profile import OpTime, ort_op_times
from edgeproof.runtime_bench.targets.android.phone import Phone
from edgeproof.runtime_bench.targets.base import Case, NoOutputsError, Pace, Survey
from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.choices import Accelerator
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.scratch import temporary_folder

_WHOLLY = ("-C", "session.disable_cpu_ep_fallback|1")
_PROVIDERS: dict[Accelerator, tuple[str, ...]] = {
    "cpu": ("-e", "cpu"),
    "gpu": ("-e", "webgpu", *_WHOLLY),
    "nnapi": ("-e", "nnapi", *_WHOLLY),
    "npu": ("-e", "qnn", "-i", "backend_path|libQnnHtp.so offload_graph_io_quantization|0", *_WHOLLY),
}
_WARM_UP_RUNS = 3
# A run's name, seconds, memory, CPU usage and index. The usage is -1 if all runs fit in one clock tick.
_RESULT = re.compile(r",([\d.e+-]+),\d+,-?\d+,\d+$", re.MULTILINE)


class PerfTest:
    def __init__(self, phone: Phone, program: Path, accelerator: Accelerator) -> None:
        self._phone, self._program, self._accelerator = phone, program, accelerator
        self._run_seconds: dict[Case, float] = {}

    def survey(self, case: Case) -> Survey:
        doing = f"Loading {case.model.name}"
        text = self._gauge(doing, case)
        load = re.search(r"Session creation time cost: *(\S+) s", text)
        peak = re.search(r"Peak working set size: *(\d+) bytes", text)
        if not load:
            raise self._phone.adb.failure(doing, "its output is cut off or holds no timings")
        return Survey(
            runtime="ONNX Runtime (onnxruntime_perf_test)",
            load_ms=float(load[1]) * 1e3,
            peak_memory_mb=int(peak[1]) / 1e6 if peak else None,
            placement=self._placement(doing, case),
            pinned_to=self._phone.big_cores(case.threads),
            program_sha256=sha256_of(self._program),
        )

    def round(self, case: Case, pace: Pace) -> Round:
        """The program runs for a count or for a time, not both, so the count comes from a first look."""
        doing = f"Timing {case.model.name}"
        if case not in self._run_seconds:
            self._gauge(doing, case)
        each = self._run_seconds[case]
        runs = min(max(pace.turns, math.ceil(1.1 * pace.seconds / each)), pace.max_turns * pace.max_burst)
        runs = min(runs, math.ceil(pace.max_seconds / each))
        _, seconds = self._run(doing, case, _WARM_UP_RUNS + runs, expected=2 * runs * each)
        return Round(ms=tuple(1e3 * run for run in seconds[_WARM_UP_RUNS:]))

    def trace(self, case: Case) -> list[OpTime]:
        doing = f"Profiling {case.model.name}"
        if self._accelerator != "cpu":
            raise EdgeproofError(
                "ONNX Runtime times ops only on the CPU. Leave out --accelerator or --profile."
            )
        self._run(doing, case, 10, "-u", "optimized.onnx", "-p", "trace")
        self._phone.shell(doing, "mv trace*.json events")
        try:
            return ort_op_times(json.loads(self._fetch("events", case)), self._fetch("optimized.onnx", case))
        except ValueError:
            raise self._phone.adb.failure(
                doing, "its profile is cut off, perhaps because the device is full"
            ) from None

    def outputs(self, model: Model, samples: Sequence[Sample]) -> list[Outputs]:
        raise NoOutputsError(
            f"onnxruntime_perf_test writes no outputs, so {model.name} cannot be scored on a phone. "
            "Score it on an ARM board, with --target ssh:HOST."
        )

    def _gauge(self, doing: str, case: Case) -> str:
        text, seconds = self._run(doing, case, _WARM_UP_RUNS)
        self._run_seconds[case] = min(seconds)
        return text

    def _placement(self, doing: str, case: Case) -> Placement:
        if self._accelerator != "cpu":  # all of it, or the run would have failed
            return Placement(engine=self._accelerator.upper(), ops=1, delegated=1)
        self._run(doing, case, 1, "-u", "optimized.onnx")
        return ort_placement(self._fetch("optimized.onnx", case))

    def _run(
        self, doing: str, case: Case, runs: int, *flags: str, expected: float = 0.0
    ) -> tuple[str, list[float]]:
        """What it printed, and each run's seconds from its result file."""
        phone = self._phone
        command = [phone.place(self._program), "-I", "-m", "times", "-r", str(runs), "-x", str(case.threads)]
        command += ["-o", "99", *_PROVIDERS[self._accelerator], *flags]
        if self._accelerator == "nnapi":
            command += ["-i", "NNAPI_FLAG_CPU_DISABLED" + " NNAPI_FLAG_USE_FP16" * case.model.allows_float16]
        command += [phone.place(case.model.artifact.path), "runs"]
        phone.shell(doing, "rm -f runs")
        text = phone.run(doing, [command], case.threads, expected, self._accelerator)
        seconds = _RESULT.findall(phone.shell(doing, "cat runs; true"))
        if len(seconds) != runs:
            raise phone.adb.failure(doing, f"its results are cut off, with {len(seconds)} of {runs} runs")
        return text, [float(run) for run in seconds]

    def _fetch(self, name: str, case: Case) -> bytes:
        with temporary_folder() as folder:
            local = Path(folder, name)
            self._phone.adb.pull(
                f"{self._phone.folder}/{name}", local, case.model.artifact.path.stat().st_size
            )
            return local.read_bytes()
