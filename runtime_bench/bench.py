"""Measure files on targets."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from edgeproof.data import Dataset
from edgeproof.runtime_bench.latency import latency_of
from edgeproof.runtime_bench.model import Model, ModelFile, with_decoders
from edgeproof.runtime_bench.profiling.profiler import profile_of
from edgeproof.runtime_bench.results import FileFacts, Measurement, Results, Run
from edgeproof.runtime_bench.scoring import require_truths, score
from edgeproof.runtime_bench.targets import Case, Pace, Target
from edgeproof.runtime_bench.targets.base import TargetLostError
from edgeproof.runtime_bench.timing import rounds_of
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note, step, track

# MLPerf Mobile's single stream: one query at a time, 1,024 of them and 60 s at least, 600 s at most.
SINGLE_STREAM = Pace(seconds=60, turns=1024, max_seconds=600, max_turns=2**31, max_burst=1)
_TOKEN_PACE = Pace(seconds=0, turns=1, max_burst=1)  # on an emulator, just to show that timing works


@dataclass(frozen=True)
class Plan:
    threads: tuple[int, ...] = (1,)
    seconds: float = 2.0  # of timed runs, for each file and thread count
    rounds: int = 5
    data: Dataset | None = None
    profile: bool = False
    mlperf: bool = False
    cooldown: float = 300.0  # seconds between two MLPerf-style tests
    seed: int = 0


def bench(
    targets: Sequence[Target],
    files: Sequence[ModelFile],
    plan: Plan,
    keep: Callable[[Results], None] = lambda _: None,
) -> Results:
    """Bad input and unreachable targets raise before any work starts. Later faults go into `Run.failures`.

    `keep` gets all that was finished, even on Ctrl-C.
    """
    models = list({model.artifact.path.resolve(): model for model in map(Model.open, files)}.values())
    for target, threads in product(targets, plan.threads):
        target.check_threads(threads)
    if plan.data:
        if not any(target.runs_files for target in targets):
            raise EdgeproofError(f"{targets[0].name} runs no file. To score --data, add --target micro.")
        models = with_decoders([model.for_data(plan.data) for model in models])
        require_truths(models, plan.data)
    facts = dict(zip(models, _facts_of(models), strict=True))
    sessions = [_Session(target, facts, plan) for target in targets]
    try:
        for session in sessions:
            session.measure()
    finally:
        results = Results.of(
            [one.run() for one in sessions], plan.seed, "mlperf" if plan.mlperf else "interleaved"
        )
        keep(results)
    return results


def surveyed(target: Target, case: Case, file: FileFacts, has_times: bool) -> Measurement:
    """All that loading a file shows."""
    survey = dict(target.survey(case))
    if not has_times:
        survey.update(load_ms=None, peak_memory_mb=None)
    return Measurement(file=file, threads=case.threads, **survey)


class _Session:
    """The measurements on one target, filled in step by step so that a fault loses only its own step."""

    def __init__(self, target: Target, facts: dict[Model, FileFacts], plan: Plan) -> None:
        self._target, self._facts, self._plan = target, facts, plan
        self._run = Run(target=target.name, machine=target.machine(), before=target.state())
        self._found: dict[Case, Measurement] = {}
        self._failures: list[str] = []
        self._has_times = self._run.machine.has_times
        if plan.mlperf and self._run.machine.caveat:
            raise EdgeproofError(
                f"{target.name} is {self._run.machine.emulation}, and MLPerf's rule is for devices. "
                "Leave --mlperf out."
            )
        refusals = {model: target.refusal(model) for model in facts}
        self._models = [model for model, refusal in refusals.items() if not refusal]
        for refusal in dict.fromkeys(filter(None, refusals.values())):
            if not self._models:
                raise EdgeproofError(refusal)
            note(f"Leaving out some files. {refusal}")

    def run(self) -> Run:
        return self._run.model_copy(
            update={
                "measurements": tuple(self._found.values()),
                "failures": tuple(dict.fromkeys(self._failures)),
            }
        )

    def measure(self) -> None:
        try:
            self._survey()
            if self._plan.mlperf and self._has_times:
                self._time_single_streams()
            elif self._found:
                self._time_interleaved()
            self._run = self._run.model_copy(update={"after": self._target.state()})
            if self._plan.data and self._target.runs_files:
                self._score(self._plan.data)
            if self._plan.profile and self._has_times:
                self._profile()
        except EdgeproofError as error:
            self._failures.append(str(error))
        except KeyboardInterrupt:
            self._failures.append("Interrupted.")
            raise

    def _survey(self) -> None:
        """A file that cannot run shows here, alone in its process, and stays out of the shared rounds."""
        cases = [
            Case(model, threads) for model in self._models for threads in dict.fromkeys(self._plan.threads)
        ]
        for case in track(cases, f"Loading on {self._target.name}"):
            with self._attempt():
                self._found[case] = surveyed(self._target, case, self._facts[case.model], self._has_times)

    def _time_interleaved(self) -> None:
        cases, plan = list(self._found), self._plan
        count, pace = plan.rounds, Pace(plan.seconds * len(cases) / plan.rounds)
        if not self._has_times:
            count, pace = 1, _TOKEN_PACE
        with self._attempt():
            rounds = islice(rounds_of(self._target, cases, pace, plan.seed), count)
            for taken in track(rounds, f"Timing on {self._target.name}", count):
                for case, one in zip(cases, taken, strict=True):
                    self._update(case, rounds=(*self._found[case].rounds, one))
            for case in cases if self._has_times else ():
                self._update(case, latency=latency_of(self._found[case].rounds))

    def _time_single_streams(self) -> None:
        for index, case in enumerate(list(self._found)):
            if index:
                with step(f"Cooling down for {self._plan.cooldown:.0f} s"):
                    time.sleep(self._plan.cooldown)
            with (
                self._attempt(),
                step(f"Timing {case.model.name} for at least {SINGLE_STREAM.seconds:.0f} s"),
            ):
                rounds = self._target.round([case], SINGLE_STREAM, self._plan.seed)
                self._update(case, rounds=tuple(rounds), latency=latency_of(rounds))

    def _score(self, data: Dataset) -> None:
        for model in self._models:
            if (cases := [case for case in self._found if case.model is model]) and not model.untrained:
                with self._attempt():
                    scores = score(self._target, model, data)
                    for case in cases:
                        self._update(case, **scores._asdict())

    def _profile(self) -> None:
        for case in track(list(self._found), f"Profiling on {self._target.name}"):
            with self._attempt():
                self._update(case, profile=profile_of(self._target, case.model, case.threads))

    def _update(self, case: Case, **fields: object) -> None:
        self._found[case] = self._found[case].model_copy(update=fields)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except TargetLostError:
            raise
        except EdgeproofError as error:
            self._failures.append(str(error))


def _facts_of(models: Sequence[Model]) -> Iterator[FileFacts]:
    for model in models:
        namesakes = [other.artifact.path.absolute() for other in models if other.name == model.name]
        root = Path(os.path.commonpath([path.parent for path in namesakes]))
        yield FileFacts.of(model.artifact, model.artifact.path.absolute().relative_to(root).as_posix())
