"""Compare model files by running old and new together."""

import random
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgeproof.data import Dataset
from edgeproof.runtime_bench.bench import surveyed
from edgeproof.runtime_bench.compare.checks import checked, judged
from edgeproof.runtime_bench.compare.comparison import Change, Comparison, Limits
from edgeproof.runtime_bench.compare.outputs import compare_outputs
from edgeproof.runtime_bench.compare.pairing import prepared_like
from edgeproof.runtime_bench.compare.statistics import FIRST_LOOK, paired_ratio
from edgeproof.runtime_bench.latency import Round, latency_of, log_ratios, ratio_of, stolen_share
from edgeproof.runtime_bench.model import NO_HINTS, Hints, Model, with_decoders
from edgeproof.runtime_bench.profiling.profiler import profile_of
from edgeproof.runtime_bench.results import FileFacts, Measurement
from edgeproof.runtime_bench.scoring import has_truths, score
from edgeproof.runtime_bench.targets import Case, Pace, Target
from edgeproof.runtime_bench.targets.base import TargetLostError
from edgeproof.spec.artifact import FORMATS, artifacts_in
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note, step

_PACE = Pace(seconds=0.35, max_burst=3)  # short turns: the closer a pair lies, the more drift it cancels
_BUSY = 0.05  # of the runs' time, taken by other programs: more than a quiet machine loses


@dataclass(frozen=True)
class ComparePlan:
    limits: Limits = field(default_factory=Limits)
    threads: int = 1
    seconds: float = 45.0  # for each file, after which its verdict stays inconclusive
    data: Dataset | None = None
    hints: Hints = NO_HINTS
    seed: int | None = None
    outputs: bool = True  # whether to measure how far those of old and new differ


def compare_on(targets: Sequence[Target], old: Path, new: Path, plan: ComparePlan) -> Comparison:
    """One report for all targets. The samples run on the first that can, as a simulated core is slow."""
    for target in targets:
        target.check_threads(plan.threads)
    runner = next((target for target in targets if target.runs_files), targets[0])
    plans = [plan if target is runner else replace(plan, data=None, outputs=False) for target in targets]
    return Comparison.joined(
        [compare_files(target, old, new, one) for target, one in zip(targets, plans, strict=True)]
    )


def compare_files(target: Target, old: Path, new: Path, plan: ComparePlan) -> Comparison:
    """`old` and `new` are files or folders. With nothing at `old`, the new files are measured alone."""
    pairs = _pairs(old, new, plan)
    models = [model for pair in pairs.values() for model in pair if model]
    scorable = {model for model in models if plan.data and has_truths(model, plan.data)}
    if plan.data and not scorable:
        plan.data.note_unscored(models[0].spec)
    trial = _Trial(target, plan, sum(all(pair) for pair in pairs.values()), scorable)
    changes = tuple(trial.change(name, *pair) for name, pair in pairs.items())
    return Comparison(limits=plan.limits, changes=changes, remarks=tuple(_remarks(changes)))


class _Trial:
    def __init__(self, target: Target, plan: ComparePlan, files: int, scorable: Set[Model]) -> None:
        self._target, self._plan, self._files, self._scorable = target, plan, files, scorable
        self._machine = target.machine()
        self._has_times = self._machine.has_times
        self._seeds = random.Random(plan.seed)
        if plan.limits.max_ms is not None and not self._has_times:
            raise EdgeproofError(
                f"{target.name} is {self._machine.emulation}, so --max-ms means nothing. Use real hardware."
            )

    def change(self, name: str, old: Model | None, new: Model | None) -> Change:
        cases = {
            side: Case(model, self._plan.threads) for side, model in (("old", old), ("new", new)) if model
        }
        change = Change(
            target=self._target.name,
            machine=self._machine,
            old=self._survey(cases["old"], name, scored=bool(new)) if old else None,
            new=self._survey(cases["new"], name, scored=True) if new else None,
            verdict="not timed" if old and new else "new" if new else "vanished",
        )
        if old and new and self._plan.outputs:
            outputs, findings = compare_outputs(
                self._target, old, new, self._plan.data, self._plan.limits.max_drop
            )
            change = change.model_copy(update={"outputs": outputs, "findings": tuple(findings)})
        if new and change.latest.exact:
            change = self._counted(change, cases)
        elif new and self._has_times:
            with step(f"Timing {name}"):
                change = self._timed(change, cases)
        if change.needs_reasons:
            change = self._profiled(change, cases)
        return checked(change, self._plan.limits, self._files)

    def _survey(self, case: Case, name: str, scored: bool) -> Measurement:
        if refusal := self._target.refusal(case.model):
            raise EdgeproofError(refusal)
        found = surveyed(self._target, case, FileFacts.of(case.model.artifact, name), self._has_times)
        if scored and self._plan.data and case.model in self._scorable:
            return found.model_copy(update=score(self._target, case.model, self._plan.data)._asdict())
        return found

    def _counted(self, change: Change, cases: Mapping[str, Case]) -> Change:
        """One round decides."""
        taken = self._target.round(list(cases.values()), _PACE, seed=0)
        rounds = {side: [one] for side, one in zip(cases, taken, strict=True)}
        if "old" in cases:
            change = judged(change, ratio_of(rounds["new"], rounds["old"]), self._plan.limits)
        return _with_rounds(change, rounds)

    def _timed(self, change: Change, cases: Mapping[str, Case]) -> Change:
        deadline = time.monotonic() + self._plan.seconds
        rounds: dict[str, list[Round]] = {side: [] for side in cases}
        while len(rounds["new"]) < FIRST_LOOK or (
            change.verdict == "inconclusive" and time.monotonic() < deadline
        ):
            # Each random order is followed by its mirror image, so that the order of loading cancels.
            seed = self._seeds.getrandbits(32)
            for sides in (list(cases), list(reversed(list(cases)))):
                taken = self._target.round([cases[side] for side in sides], _PACE, seed)
                for side, one in zip(sides, taken, strict=True):
                    rounds[side].append(one)
            if "old" in cases and len(rounds["new"]) >= FIRST_LOOK:
                ratio = paired_ratio(log_ratios(rounds["new"], rounds["old"]), self._files)
                change = judged(change, ratio, self._plan.limits)
        return _with_rounds(change, rounds)

    def _profiled(self, change: Change, cases: Mapping[str, Case]) -> Change:
        try:
            with step("Finding the ops that changed"):
                for side, case in cases.items():
                    profile = profile_of(self._target, case.model, case.threads, peaks=False)
                    change = _with(change, side, profile=profile)
        except TargetLostError:
            raise
        except EdgeproofError as error:  # the verdict stands without it
            note(f"The ops cannot be compared. {error}")
        return change


def _with(change: Change, side: str, **fields: object) -> Change:
    return change.model_copy(update={side: getattr(change, side).model_copy(update=fields)})


def _with_rounds(change: Change, rounds: Mapping[str, list[Round]]) -> Change:
    for side, taken in rounds.items():
        change = _with(change, side, rounds=tuple(taken), latency=latency_of(taken))
    return change


def _pairs(old: Path, new: Path, plan: ComparePlan) -> dict[str, tuple[Model | None, Model | None]]:
    """Two files are a pair whatever their names. In folders, files go by their path."""
    if new.is_file() and old.is_dir():
        old = old / new.name
    elif old.is_file() and new.is_dir():
        new = new / old.name
    olds = _models(old, plan) if _holds_models(old) else {}
    news = {} if olds and new.is_dir() and not _holds_models(new) else _models(new, plan)
    if old.is_file():
        olds = {new.name: olds[old.name]}
    for name in olds.keys() & news.keys():
        olds[name], news[name] = prepared_like(olds[name], news[name]), prepared_like(news[name], olds[name])
    if plan.data or plan.outputs:
        settled = iter(with_decoders([*olds.values(), *news.values()]))
        olds, news = ({name: next(settled) for name in side} for side in (olds, news))
    return {name: (olds.get(name), news.get(name)) for name in sorted(olds | news)}


def _holds_models(path: Path) -> bool:
    return path.is_file() or any(any(path.rglob(f"*.{format_}")) for format_ in FORMATS)


def _models(path: Path, plan: ComparePlan) -> dict[str, Model]:
    root = path if path.is_dir() else path.parent
    models = (Model.open(one, plan.hints).for_data(plan.data) for one in artifacts_in(path))
    return {model.artifact.path.relative_to(root).as_posix(): model for model in models}


def _remarks(changes: tuple[Change, ...]) -> Iterator[str]:
    if not (machine := changes[0].machine).has_times:
        yield f"The target is {machine.emulation}, so nothing was timed. The other checks count."
    if (stolen := stolen_share([one for change in changes for one in change.latest.rounds])) > _BUSY:
        yield (
            f"Other programs took {stolen:.0%} of the runs. "
            "The change is measured in CPU time, so only the ms are inflated."
        )
    if any(change.verdict == "inconclusive" for change in changes):
        yield "An inconclusive interval spans the threshold. Raise --seconds, or close other programs."
