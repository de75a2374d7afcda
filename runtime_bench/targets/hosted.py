"""Targets that have Python, and so can run the worker."""

import math
import random
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import Any, TypeAlias

from edgeproof.data.samples import Sample
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.machine import LINUX_FILES, Machine, State, linux_machine, linux_state
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.placement import Placement, litert_placement, ort_placement
from edgeproof.runtime_bench.profiling.op_profile import OpTime, ort_op_times
from edgeproof.runtime_bench.targets.base import Case, Pace, Survey, Target
from edgeproof.runtime_bench.targets.channel import Channel
from edgeproof.runtime_bench.worker import pack, unpack
from edgeproof.support.arrays import Shape

_EMULATORS = ("qemu", "rosetta", "box64", "box86", "fex")
_BYTES_IN_ONE_PROCESS = 600_000_000  # of model files; their runtimes take two to three times that
_BURST_MS = 10.0
_WARM_SECONDS = 0.03
_CACHE_BLIND_MS = 50.0  # a run this long does not feel what the model before it left in the caches
_SPIN_SECONDS = 0.03  # for which the model before may keep its idle threads spinning
_LANE_SECONDS = 0.3  # that a worker takes to start. A job gets one more for each such stretch that it lasts.

_Lane: TypeAlias = Sequence[tuple[Model, Channel]]  # a worker for each model


class HostedTarget(Target):
    on_cpu = True
    most_workers = 1  # that run samples at once, where only their outputs matter

    @abstractmethod
    def start(self) -> Channel:
        """A fresh worker."""

    def place(self, model: Model) -> str:
        """The file's path, as a worker sees it."""
        return str(model.artifact.path.resolve())

    def load(self, worker: Channel, case: Case, trace: bool = False) -> dict[str, Any]:
        self._begin_loading(worker, case, trace)
        return self.finish_loading(worker, case.model)

    def engine(self, model: Model) -> dict[str, Any]:
        """Which of the worker's engines runs the file, and its settings."""
        return {"kind": "litert" if model.artifact.format == "tflite" else "onnxruntime"}

    def finish_loading(self, worker: Channel, model: Model) -> dict[str, Any]:
        return worker.receive()

    def describe(self) -> Any:
        with self.start() as worker:
            return worker.ask("Connecting", "describe", patterns=LINUX_FILES)

    def machine(self) -> Machine:
        facts = self.describe()
        emulated = PurePosixPath(facts["program"]).name.lower().startswith(_EMULATORS)
        return linux_machine(facts["system"], facts["arch"], facts["files"], "emulated" if emulated else None)

    def state(self) -> State:
        return linux_state(self.describe()["files"])

    def survey(self, case: Case) -> Survey:
        with self.start() as worker:
            loaded = self.load(worker, case)
            return Survey(
                runtime=loaded["runtime"],
                load_ms=loaded["load_ms"],
                peak_memory_mb=loaded["peak_bytes"] and loaded["peak_bytes"] / 1e6,
                placement=self.placement(worker, case.model, loaded),
                upgrade=worker.how_to_get(**loaded["missing"]) if "missing" in loaded else None,
            )

    def placements(self, models: Sequence[Model]) -> list[Placement | None]:
        with self.start() as worker:
            return [self.placement(worker, model) for model in models]

    def round(self, cases: Sequence[Case], pace: Pace, seed: int) -> list[Round]:
        rounds: dict[int, Round] = {}
        for group in _groups(cases, seed):
            timed = self._interleave([cases[i] for i in group], pace, len(group) / len(cases), seed)
            rounds.update(zip(group, timed, strict=True))
        return [rounds[index] for index in range(len(cases))]

    def outputs(self, models: Sequence[Model], samples: Iterable[Sample]) -> Iterator[tuple[Outputs, ...]]:
        """Samples go round the lanes, which run them while the host decodes more."""
        size = sum(model.artifact.path.stat().st_size for model in models)
        most = min(self.most_workers // len(models), _BYTES_IN_ONE_PROCESS // size)
        with ExitStack() as stack:
            idle, began = [self._open_lane(models, stack)], time.monotonic()
            busy: deque[_Lane] = deque()
            for sample in samples:
                if 0 < len(busy) < min(most, (time.monotonic() - began) / _LANE_SECONDS):
                    idle.append(self._open_lane(models, stack))
                lane, finished = (idle.pop(), None) if idle else (busy[0], _collect(busy.popleft()))
                for model, worker in lane:
                    worker.send(f"Running {model.name}", "run", **pack(model.encode(sample)))
                busy.append(lane)
                if finished:
                    yield finished
            yield from map(_collect, busy)

    def _open_lane(self, models: Sequence[Model], stack: ExitStack) -> _Lane:
        lane = [(model, stack.enter_context(self.start())) for model in models]
        for model, worker in lane:
            self._begin_loading(worker, Case(model))
        for model, worker in lane:
            self.finish_loading(worker, model)
        return lane

    def output_shapes(self, model: Model) -> tuple[Shape, ...]:
        with self.start() as worker:
            return tuple(map(tuple, self.load(worker, Case(model))["output_shapes"]))

    def trace(self, case: Case) -> list[OpTime] | None:
        if case.model.artifact.format == "tflite":
            return None
        doing = f"Profiling {case.model.name}"
        with self.start() as worker:
            run_seconds = self.load(worker, case, trace=True)["first_ms"] / 1e3
            runs = min(max(3, int(0.3 / run_seconds)), 20)
            worker.ask(doing, "warm", expected=2 * runs * run_seconds, seconds=0, runs=runs)
            plan = worker.ask(doing, "plan")
        return ort_op_times(plan["events"], plan["payload"])

    def _begin_loading(self, worker: Channel, case: Case, trace: bool = False) -> None:
        model = case.model
        worker.send(
            f"Loading {model.name}",
            "load",
            path=self.place(model),
            threads=case.threads,
            trace=trace,
            **pack(model.example()),
            **self.engine(model),
        )

    def placement(self, worker: Channel, model: Model, loaded: dict[str, Any] | None = None) -> Placement:
        # Tracing would add to the load time, so ONNX Runtime loads the file a second time for it.
        if not loaded or model.artifact.format == "onnx":
            self.load(worker, Case(model), trace=True)
        return self.inspect(worker, model)

    def inspect(self, worker: Channel, model: Model) -> Placement:
        """Of the file that was loaded last, with `trace`."""
        plan = worker.ask(f"Inspecting {model.name}", "plan")
        if model.artifact.format == "tflite":
            return litert_placement(plan)
        return ort_placement(plan["payload"])

    def _interleave(self, cases: Sequence[Case], pace: Pace, share: float, seed: int) -> list[Round]:
        doing = f"Timing {cases[0].model.name}" + (f" and {len(cases) - 1} more" if cases[1:] else "")
        with self.start() as worker:
            first_runs = sum(self.load(worker, case)["first_ms"] for case in cases) / 1e3
            warm_up = _WARM_SECONDS / max(1, len(cases) / 8)  # in a crowd, the first turns warm each other up
            estimates = worker.ask(doing, "warm", expected=2 * first_runs, seconds=warm_up)["ms"]
            bursts = [min(math.ceil(_BURST_MS / ms), pace.max_burst) for ms in estimates]
            settle = None
            if len(cases) > 1 and any(case.threads > 1 for case in cases):
                settle = _SPIN_SECONDS
            elif len(cases) > 1 and min(estimates) < _CACHE_BLIND_MS:
                settle = 0.0  # one run
            turn_seconds = 4 * (sum(estimates) + len(cases) * _BURST_MS) / 1e3
            reply = worker.ask(
                doing,
                "interleave",
                expected=min(
                    pace.seconds * share + pace.turns * turn_seconds, pace.max_seconds + turn_seconds
                ),
                bursts=bursts,
                settle=settle,
                turns=(pace.turns, pace.max_turns),
                seconds=(pace.seconds * share, pace.max_seconds),
                seed=seed,
            )
        return [
            Round(
                ms=_ms(wall),
                cpu_ms=_ms(cpu) if case.threads == 1 and self.on_cpu else (),
                burst=burst,
            )
            for case, wall, cpu, burst in zip(cases, reply["ns"], reply["cpu_ns"], bursts, strict=True)
        ]


def _groups(cases: Sequence[Case], seed: int) -> list[list[int]]:
    """The cases in a seeded order of loading, in as few processes as memory allows."""
    groups: list[list[int]] = []
    room = 0
    for index in random.Random(seed).sample(range(len(cases)), len(cases)):
        size = cases[index].model.artifact.path.stat().st_size
        if size > room:
            groups.append([])
            room = _BYTES_IN_ONE_PROCESS
        groups[-1].append(index)
        room -= size
    return groups


def _collect(lane: _Lane) -> tuple[Outputs, ...]:
    replies = [(model, worker.receive()) for model, worker in lane]
    return tuple(model.decode(unpack(reply["layout"], reply["payload"])) for model, reply in replies)


def _ms(nanoseconds: Sequence[int]) -> tuple[float, ...]:
    return tuple(max(ns, 1) / 1e6 for ns in nanoseconds)
