"""`--target sim:BOARD` and `sim:CORE`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from edgeproof.runtime_bench import worker
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.machine import Machine, State
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.placement import Placement
from edgeproof.runtime_bench.profiling.op_profile import KERNEL_EVENT, Arithmetic, OpTime, ort_op_times
from edgeproof.runtime_bench.targets.base import Case, Pace, Survey, TargetOptions
from edgeproof.runtime_bench.targets.channel import Channel
from edgeproof.runtime_bench.targets.hosted import HostedTarget
from edgeproof.runtime_bench.targets.sim.blocks import Tallies, instructions_in, spans_in, table_of, together
from edgeproof.runtime_bench.targets.sim.boards import Board, hardware_named, memory_bytes
from edgeproof.runtime_bench.targets.sim.counts import Count, CountCache, simulator_sha256
from edgeproof.runtime_bench.targets.sim.cycles import Pipeline
from edgeproof.runtime_bench.targets.sim.install import installed
from edgeproof.runtime_bench.targets.sim.nodes import tallies_by_node
from edgeproof.runtime_bench.targets.sim.toolchain import Toolchain, counter_settings
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.parallel import core_count
from edgeproof.support.scratch import temporary_folder


class SimTarget(HostedTarget):
    """Outputs come from the runtimes as they are. Counts come from one lasting worker, on the hollow ones."""

    simulated = True
    most_workers = core_count()

    def __init__(self, name: str, options: TargetOptions) -> None:
        found = hardware_named(name)
        super().__init__(f"sim:{found.name}", options)
        self._ghz = found.ghz if options.ghz is None else options.ghz
        if not 0 < self._ghz < math.inf:
            raise EdgeproofError(f"--ghz {self._ghz} is not a clock rate. Give one like 2.4.")
        # Memory keeps its speed at any clock, so only a board's cycles depend on that.
        self._board = replace(found, ghz=self._ghz) if isinstance(found, Board) else None
        self.estimate_error = self._board.error if self._board else None
        self.hardware = self._board or found
        self.core = found.core if isinstance(found, Board) else found
        self._counter: Channel | None = None
        self._counter_cleanup = ExitStack()
        self._cleanup.callback(self._end_counter)

    def check_threads(self, threads: int) -> None:
        if threads != 1:
            raise EdgeproofError(
                f"{self.name} simulates one core, so it cannot run {threads} threads. "
                "Leave --threads out, or time them on a device."
            )

    def machine(self) -> Machine:
        _ = self._tools  # a set-up that fails does so before any other work
        return Machine(
            system="Linux",
            arch="aarch64",
            cpu=str(self.core),
            cores=1,
            features=self.core.features,
            device=self._board.title if self._board else None,
            emulation="simulated",
            ghz=self._ghz,
        )

    def state(self) -> State:
        return State()

    def start(self) -> Channel:
        return self._start(self._tools.python(self.core), {})

    def survey(self, case: Case) -> Survey:
        count = self._count(case)
        return Survey(
            runtime=count.runtime,
            load_ms=None,
            peak_memory_mb=None,
            placement=count.placement,
            program_sha256=simulator_sha256(self.hardware),
            instructions=count.instructions,
            cycles=count.cycles,
            memory_bytes=count.memory_bytes,
            memory_share=count.memory_share,
            estimate_error=self.estimate_error,
        )

    def placements(self, models: Sequence[Model]) -> list[Placement | None]:
        return [self._count(Case(model)).placement for model in models]

    def round(self, cases: Sequence[Case], pace: Pace, seed: int) -> list[Round]:
        return [self._round_of(self._count(case)) for case in cases]

    def peak_gmacs(self) -> dict[Arithmetic, float]:
        return {"float": self.core.float_peak * self._ghz, "int8": self.core.int8_peak * self._ghz}

    def trace(self, case: Case) -> list[OpTime] | None:
        if case.model.artifact.format == "tflite":
            return None
        with self._loaded(case) as (counter, _):
            traced = self._steady_spans(counter, case.model)
            plan = counter.ask(f"Profiling {case.model.name}", "plan")  # which also stops the profiler
            untraced = together(self._spans(counter, case.model, cold=False))
        self._pipeline.cycles(untraced)  # times all blocks in one call
        nodes = list(tallies_by_node(plan["events"], traced, untraced))
        turns = defaultdict(list)  # a node in a loop runs more than once
        for event, tallies in nodes:
            turns[event["name"].removesuffix(KERNEL_EVENT)].append(tallies)
        ops = ort_op_times((event for event, _ in nodes), plan["payload"])
        estimates = (self._estimate(together(turns[op.name])) for op in ops)
        return [
            op.model_copy(update={"ms": self._ms(estimate["cycles"]), **estimate})
            for op, estimate in zip(ops, estimates, strict=True)
        ]

    def _round_of(self, count: Count) -> Round:
        cycles = max(count.cycles, 1)  # an op that only renames a tensor may take none that is counted
        return Round(
            ms=(self._ms(cycles),),
            cycles=cycles,
            memory_bytes=count.memory_bytes,
            memory_share=count.memory_share,
        )

    def _estimate(self, tallies: Tallies) -> dict[str, Any]:
        """The fields that a count shares with an op."""
        pipeline, table = self._pipeline.cycles(tallies), table_of(tallies)
        if not self._board:
            return {"cycles": round(self.core.slowdown * pipeline.sum())}
        cycles = float(self._board.costs.cycles(pipeline, table, self._ghz).sum())
        waiting = cycles - self._board.costs.pace * float(pipeline.sum())
        return {
            "cycles": round(cycles),
            "memory_bytes": memory_bytes(table),
            "memory_share": round(waiting / max(cycles, 1), 4),
        }

    def _ms(self, cycles: int) -> float:
        return cycles / self._ghz / 1e6

    def _count(self, case: Case) -> Count:
        self.check_threads(case.threads)
        if count := self._cache.get(case.model):
            return count
        with self._loaded(case) as (counter, runtime):
            placement = self.inspect(counter, case.model)
            tallies = together(self._steady_spans(counter, case.model))
        count = Count(
            runtime=runtime,
            placement=placement,
            instructions=instructions_in(tallies),
            **self._estimate(tallies),
        )
        self._cache.put(case.model, count)
        return count

    @contextmanager
    def _loaded(self, case: Case) -> Iterator[tuple[Channel, str]]:
        """The counting worker, once it has loaded the file and run it once, and the runtime's name."""
        if not self._counter:
            settings = counter_settings(self._counts, self._board)
            settings["PYTHONPATH"] = str(self._tools.hollow_runtimes)
            channel = self._start(self._tools.python(self.core, counting=True), settings)
            self._counter = self._counter_cleanup.enter_context(channel)
        try:
            yield self._counter, self.load(self._counter, case, trace=True)["runtime"]
            self._counter.ask(f"Unloading {case.model.name}", "unload")
        except BaseException:
            self._end_counter()  # so that the next file gets a sound one
            raise

    def _steady_spans(self, counter: Channel, model: Model) -> list[Tallies]:
        """Of an inference that finds the caches as the one before it left them."""
        spans = self._spans(counter, model, cold=True)
        if self._board and self._board.feels_cold_start(table_of(together(spans))):
            return self._spans(counter, model, cold=False)
        return spans

    def _spans(self, counter: Channel, model: Model, cold: bool) -> list[Tallies]:
        self._counts.write_bytes(b"")  # so that an earlier count cannot pass for this one
        counter.ask(f"Counting {model.name}", "count", cold=cold)
        if not (spans := spans_in(self._counts.read_text("ascii"))):
            raise counter.failure(f"nothing was counted. Delete {self._tools.root} to set it up again.")
        return spans

    def _start(self, python: Sequence[str], settings: dict[str, str]) -> Channel:
        """None of the user's environment goes along: a runtime's settings in it would change the counts."""
        environment = {"PYTHONHASHSEED": "0", "TMPDIR": str(self._counts.parent), **settings}
        command = [*python, worker.__file__]
        return Channel(command, self.name, "python", self.options.timeout, environment=environment)

    def _end_counter(self) -> None:
        self._counter = None
        self._counter_cleanup.close()

    @cached_property
    def _tools(self) -> Toolchain:
        return installed()

    @cached_property
    def _pipeline(self) -> Pipeline:
        return Pipeline(self._tools, self.core)

    @cached_property
    def _cache(self) -> CountCache:
        return CountCache(self.hardware)

    @cached_property
    def _counts(self) -> Path:
        return self._cleanup.enter_context(temporary_folder()) / "counts"
