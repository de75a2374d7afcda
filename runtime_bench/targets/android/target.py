"""A phone as a target."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from edgeproof.data.samples import Sample
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.machine import Machine, State
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.placement import PROFILE_FOR
from edgeproof.runtime_bench.profiling.op_profile import OpTime
from edgeproof.runtime_bench.targets import refusals
from edgeproof.runtime_bench.targets.android.adb import Adb
from edgeproof.runtime_bench.targets.android.benchmark_model import BenchmarkModel
from edgeproof.runtime_bench.targets.android.perf_test import PerfTest
from edgeproof.runtime_bench.targets.android.phone import Phone
from edgeproof.runtime_bench.targets.base import Case, Pace, Survey, Target, TargetLostError, TargetOptions
from edgeproof.support.errors import EdgeproofError

_BATCH = 12  # input tensors on the phone at a time; their commands must fit in one line of an old adbd
_NO_PERF_TEST = (
    ".onnx files need an onnxruntime_perf_test built for the phone. Name one with --onnx-binary FILE."
)


class AndroidTarget(Target):
    def __init__(self, serial: str, options: TargetOptions) -> None:
        super().__init__(f"adb:{serial}" if serial else "adb", options)
        self.built_for = PROFILE_FOR.get(options.accelerator.upper(), "cpu")
        self._serial = serial

    def machine(self) -> Machine:
        accelerator = None if self.options.accelerator == "cpu" else self.options.accelerator.upper()
        return self._phone.machine().model_copy(update={"accelerator": accelerator})

    def state(self) -> State:
        return self._phone.state()

    def refusal(self, model: Model) -> str | None:
        if model.artifact.format == "onnx" and not self.options.onnx_binary:
            return _NO_PERF_TEST
        if self.options.accelerator == "nnapi":
            return refusals.by_nnapi(model.artifact)
        return refusals.for_bare_bytes(model.artifact, "QNN") if self.options.accelerator == "npu" else None

    def survey(self, case: Case) -> Survey:
        return self._program(case.model).survey(case)

    def round(self, cases: Sequence[Case], pace: Pace, seed: int) -> list[Round]:
        """Each case gets one turn, in a process of its own."""
        self._phone.wait_until_cool()
        each = replace(pace, seconds=pace.seconds / len(cases))
        order = random.Random(seed).sample(range(len(cases)), len(cases))
        rounds = {index: self._program(cases[index].model).round(cases[index], each) for index in order}
        return [rounds[index] for index in range(len(cases))]

    def outputs(self, models: Sequence[Model], samples: Iterable[Sample]) -> Iterator[tuple[Outputs, ...]]:
        count = max(1, _BATCH // max(len(model.inputs) for model in models))
        source = iter(samples)
        while batch := list(islice(source, count)):
            yield from zip(*[self._program(model).outputs(model, batch) for model in models], strict=True)

    def trace(self, case: Case) -> list[OpTime]:
        return self._program(case.model).trace(case)

    def _program(self, model: Model) -> BenchmarkModel | PerfTest:
        for library in sorted(self.options.libraries.glob("*.so")) if self.options.libraries else ():
            self._phone.place(library, library.name)
        return self._benchmark_model if model.artifact.format == "tflite" else self._perf_test

    @cached_property
    def _phone(self) -> Phone:
        phone = Phone(Adb.connect(self._serial, self.options.timeout))
        self._cleanup.callback(phone.close)
        return phone

    @cached_property
    def _benchmark_model(self) -> BenchmarkModel:
        from edgeproof.runtime_bench.targets.android.download import benchmark_model_for

        accelerator = self.options.accelerator
        generation = "new" if accelerator == "npu" else "classic"  # only the classic one writes outputs
        try:
            program = self.options.benchmark_binary or benchmark_model_for(self._phone.abi, generation)
        except EdgeproofError as error:
            raise TargetLostError(str(error)) from None  # or every file would wait for the same download
        return BenchmarkModel(self._phone, program, accelerator)

    @cached_property
    def _perf_test(self) -> PerfTest:
        if not self.options.onnx_binary:
            raise EdgeproofError(_NO_PERF_TEST)
        return PerfTest(self._phone, self.options.onnx_binary, self.options.accelerator)
