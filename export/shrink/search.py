"""The search: prune in steps with a short training after each, and then distil for the time that is left."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.samples import Samples
from edgeproof.export.reference import outputs_of
from edgeproof.export.shrink.allocation import Pruner
from edgeproof.export.shrink.checkpoint import Candidate, Checkpoint
from edgeproof.export.shrink.splits import decoded
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.teacher import DistilSettings, Teacher, distil
from edgeproof.export.training.job import FOR_TRAINING
from edgeproof.export.training.loop import CHECKPOINT_SECONDS, decay
from edgeproof.graph.runner import Runner
from edgeproof.spec.check import distance_doubt, most_points, retrained_distance
from edgeproof.spec.decoding import as_judged
from edgeproof.spec.evaluator import evaluate
from edgeproof.spec.figures import OutputCheck
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.tradeoff import Costs, Loss
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.parallel import core_count
from edgeproof.support.progress import note, share_done, step
from edgeproof.support.ray_cluster import RETRIES, connected

_SPREAD = 0.5  # of a student's true loss, as a share of what its distance tells
_FOR_ROUNDING = 1.1  # times the distance, which int8 will add to

_CORES_EACH = 2
_FEWEST, _MOST = 2, 4  # candidates at a step. There are seldom more sizes of input to choose from.

STEP_VIEWS, LAST_VIEWS = 20_000, 300_000  # after which more training gains little
_RECUTS = 3  # of a candidate whose real file is over its limits
_STUBBORNNESS = 1.5  # what a real file has beyond a rough one shrinks more slowly than the rest
_STEP = 1.5  # times as fast, or as small
_LONG_STEP, _FAR_UNDER = 2.0, 0.3  # while the loss is under this share of --max-drop
_STEPS_SHARE = 0.3  # of the time. The last training has the rest.
_WORTHWHILE = 3  # times its overhead. A step with less time is merged with the next.
_OPEN_STEPS = 4  # that are expected where no budget says how many
_HEALED = 0.55  # the share of a briefly trained candidate's loss that is left after a long training
_STEEPNESS = 1.5  # the loss grows about as this power of the speed
_AIM = 0.9  # of --max-drop
_NEAR = 1.05  # a ratio of costs that is not worth another cut
_NEGLIGIBLE = 0.1  # points, which are not worth a long training
# The layers with the first so many of the weights take a quarter of the work, and gain little from it.
_FROZEN = 0.01


class LossEstimator:
    """How many points a candidate loses, as far as the samples that the search chooses on can tell."""

    def __init__(self, original: Student, dataset: Dataset, is_seen: bool, folder: Path) -> None:
        """If the original was trained on the samples, it is right too often, so their labels are no guide."""
        self._dataset, self._is_seen, self._folder = dataset, is_seen, folder
        self._outputs = original.spec.judged
        self._samples: dict[object, Samples] = {}
        run = Runner(original.graph).on_sample
        self._expected = outputs_of(
            "the original", original.spec, run, self._decoded(original.spec), folder / "chosen-on"
        )

    def loss(self, student: Student) -> Loss:
        """In the output that loses most."""
        samples = self._decoded(student.spec)
        actual = map(as_judged(student.spec), map(Runner(student.graph).on_sample, samples.inputs))
        checks = evaluate(self._outputs, actual, self._expected, samples.truths).result()
        return max(map(self._loss_in, self._outputs, checks), key=lambda loss: loss.points)

    def provable(self, max_drop: float, samples: int) -> float:
        """The largest loss that a final check on so many samples can show to be within `max_drop`."""
        return max_drop / max(distance_doubt(output, samples) for output in self._outputs)

    def _loss_in(self, output: Output, check: OutputCheck) -> Loss:
        """The distance decides. Labels move that only as far as they rule it out."""
        points = _FOR_ROUNDING * retrained_distance(output, check).points
        if (score := check.score) and not self._is_seen:
            points = float(np.clip(points, score.least_loss, most_points(score)))
        return Loss(points=points, error=_SPREAD * abs(points), distance=str(check.distance))

    def _decoded(self, spec: ModelSpec) -> Samples:
        if (key := spec.inputs[0].shape) not in self._samples:
            path = self._folder / f"choosing-{len(self._samples)}"
            self._samples[key] = decoded(self._dataset, spec, path)
        return self._samples[key]


@dataclass(frozen=True)
class Workers:
    """Where several candidates train at once: on this machine's threads, or on a Ray cluster."""

    cores: int
    distil_all: Callable[[Sequence[Student], DistilSettings], list[Student]]

    @property
    def count(self) -> int:
        return max(_FEWEST, min(self.cores // _CORES_EACH, _MOST))


@contextmanager
def open_workers(teacher: Teacher, address: str | None) -> Iterator[Workers]:
    def here(students: Sequence[Student], settings: DistilSettings) -> list[Student]:
        with ThreadPoolExecutor(len(students)) as threads:  # TensorFlow and LiteRT let go of the GIL
            return list(threads.map(lambda student: distil(student, teacher, settings), students))

    if not address:
        yield Workers(core_count(), here)
        return
    with connected(address) as ray:
        resources, shared = ray.cluster_resources(), ray.put(teacher)
        gpus = min(1.0, resources.get("GPU", 0) / _MOST)
        task = ray.remote(max_retries=RETRIES, num_gpus=gpus, runtime_env={"env_vars": FOR_TRAINING})(distil)

        def there(students: Sequence[Student], settings: DistilSettings) -> list[Student]:
            try:
                return list(ray.get([task.remote(student, shared, settings) for student in students]))
            except ray.exceptions.RayError as error:
                raise EdgeproofError(
                    f"Training failed on the cluster: {type(getattr(error, 'cause', error)).__name__}. "
                    "Check that each node has this version of edgeproof and enough memory."
                ) from None

        yield Workers(int(resources.get("CPU", 1)), there)


@dataclass(frozen=True)
class _Aim:
    """Of one step. Any but the last may land a little beside its limits."""

    limits: Array
    exact: bool

    def is_missed_by(self, candidate: Candidate) -> bool:
        return self._share(candidate) > (1 if self.exact else math.sqrt(_STEP))

    def demerit(self, candidate: Candidate) -> tuple[bool, float]:
        slowness = 1 if self.exact else self._share(candidate) ** _STEEPNESS
        return self.is_missed_by(candidate), max(candidate.loss.points, 1e-3) * slowness

    def _share(self, candidate: Candidate) -> float:
        return float((candidate.costs.vector / self.limits).max())


@dataclass
class Search:
    """Each move follows from the checkpoint and the clock, so a search that was killed can go on."""

    checkpoint: Checkpoint
    pruner: Pruner
    estimator: LossEstimator
    teacher: Teacher
    workers: Workers
    seconds: float  # by the checkpoint's clock, at which it must end
    overhead: float  # the seconds that a step takes beside its training: a guess, and then the last one's
    seed: int

    def within(self, limits: Array, real_costs: Callable[[Student], Costs]) -> None:
        """The last candidate is then the best that meets the limits, if any does.

        A candidate's rough file may be faster than its real one, which shows before the long training.
        """
        self._step_down(limits, _STEPS_SHARE * self._left)
        for _ in range(_RECUTS):
            with step("Timing the candidate's int8 file"):
                real = real_costs(self._last.student)
            if real.fits(limits):
                break
            self._step_down(self._last.costs.vector * (limits / real.vector) ** _STUBBORNNESS, 0.0)
        is_finished = self._last.stage == "distilled" and self._last.done == 1
        has_new_time = self._left > self.overhead + self.seconds / 4
        if self._last.loss.points > _NEGLIGIBLE and (has_new_time or not is_finished):
            self._distil(self._last, self._left)

    def _step_down(self, limits: Array, seconds: float) -> None:
        steps_end = self.checkpoint.seconds + seconds
        while (to_go := (self._last.costs.vector / limits).max()) > 1:
            seconds = max(0.0, steps_end - self.checkpoint.seconds)
            steps = max(1, min(round(math.log(to_go, _STEP)), int(seconds / (_WORTHWHILE * self.overhead))))
            parent, short_of = self._last, to_go ** (1 - 1 / steps)
            self._step(parent, _Aim(limits * short_of, exact=steps == 1), seconds / steps)
            if (self._last.costs.vector / limits).max() >= to_go:
                return

    def fastest(self, max_drop: float) -> None:
        """Step down until the loss is too large, and then close in on `max_drop` with two long trainings."""
        seconds = max(_STEPS_SHARE * self._left / _OPEN_STEPS, 1.5 * self.overhead)
        while self._left > max(seconds, (1 - _STEPS_SHARE) * self.seconds) and not self._distilled():
            parent = self._last
            if _HEALED * parent.loss.points > _AIM * max_drop:
                break
            is_easy = parent.loss.points < _FAR_UNDER * max_drop
            ms = parent.costs.ms / (_LONG_STEP if is_easy else _STEP)
            self._step(parent, _Aim(_in_ms(ms), exact=False), seconds)
            if self._last.costs.ms * _NEAR > parent.costs.ms:
                break
        rounds = 2 if self._left > 6 * self.overhead or self._distilled() else 1
        while (done := sum(one.done == 1 for one in self._distilled())) < rounds:
            end = self.checkpoint.seconds + self._left / (rounds - done)
            start = self._last if self._last.done < 1 else self._nearest_to(max_drop)
            if start.stage == "original":
                return
            self._distil(start, end - self.checkpoint.seconds)

    def _nearest_to(self, max_drop: float) -> Candidate:
        """The candidate that should lose a little under `max_drop` once it is distilled."""
        last = self._last
        expected = max(last.loss.points * (1 if last.stage == "distilled" else _HEALED), 1e-3)
        ms = last.costs.ms * np.clip(
            (expected / max(_AIM * max_drop, 1e-3)) ** (1 / _STEEPNESS), 1 / _STEP, _STEP
        )
        slower = [one for one in reversed(self.checkpoint.candidates) if one.costs.ms * _NEAR >= ms]
        parent = min(slower or self.checkpoint.candidates[:1], key=lambda one: one.costs.ms)
        if parent.costs.ms <= ms * _NEAR:
            return parent
        return self._promising(parent, _Aim(_in_ms(ms), exact=False), 1)[0]

    def _step(self, parent: Candidate, aim: _Aim, seconds: float) -> None:
        started = self.checkpoint.seconds
        found = self._promising(parent, aim, self.workers.count)
        self.overhead = self.checkpoint.seconds - started
        if (seconds := min(seconds - self.overhead, self._left)) > 0:
            with step(f"Training {len(found)} candidate{'s' * bool(found[1:])}"):
                settings = self._settings(seconds, STEP_VIEWS)
                students = self.workers.distil_all([one.student for one in found], settings)
            found += [self._judged(student, one.costs) for student, one in zip(students, found, strict=True)]
        self._record(min(found, key=aim.demerit))

    def _promising(self, parent: Candidate, aim: _Aim, count: int) -> list[Candidate]:
        """The best before any training. From one size to the next they get better and then worse."""
        found: list[Candidate] = []
        with step("Pruning"):
            for student, costs in self.pruner.candidates(parent.student, parent.costs, aim.limits, aim.exact):
                found.append(newest := self._judged(student, costs))
                if len(found) > count and max(found, key=aim.demerit) is newest:
                    break
        found.sort(key=aim.demerit)
        return [one for one in found[:count] if aim.is_missed_by(one) == aim.is_missed_by(found[0])]

    def _judged(self, student: Student, costs: Costs) -> Candidate:
        return Candidate(student, "pruned", costs, self.estimator.loss(student))

    def _distil(self, start: Candidate, seconds: float) -> None:
        """If it ends worse than it started, the start stands."""
        saved, earlier = self.checkpoint.seconds, start.done % 1  # the share that a killed run did

        def watch(share: float, so_far: Callable[[], Student]) -> None:
            nonlocal saved
            show(done := earlier + (1 - earlier) * share)
            if share < 1 and self.checkpoint.seconds > saved + CHECKPOINT_SECONDS:
                self.checkpoint.add(replace(start, student=so_far(), stage="distilled", done=done))
                saved = self.checkpoint.seconds

        unchanged = Candidate(start.student, "distilled", start.costs, self.estimator.loss(start.student))
        if seconds <= 0:
            note("No time is left to distil it. Raise --minutes for a more accurate file.")
            return self.checkpoint.add(replace(unchanged, undistilled="no time"))
        with share_done("Distilling") as show:
            settings = replace(self._settings(seconds, LAST_VIEWS), rate=decay(earlier), frozen=_FROZEN)
            student = distil(start.student, self.teacher, settings, watch)
        if (loss := self.estimator.loss(student)).points >= unchanged.loss.points:
            note(f"{seconds:.0f} s of distilling gained nothing, so it stays as it was.")
            return self.checkpoint.add(replace(unchanged, undistilled="no gain"))
        return self._record(replace(unchanged, student=student, loss=loss))

    def _settings(self, seconds: float, views: int) -> DistilSettings:
        return DistilSettings(views, self.seed * 1000 + len(self.checkpoint.candidates), seconds)

    def _record(self, candidate: Candidate) -> None:
        self.checkpoint.add(candidate)
        tried, speedup = candidate.tried, self.checkpoint.candidates[0].costs.ms / candidate.costs.ms
        size = f" at {tried.size[0]}x{tried.size[1]}" if tried.size else ""
        note(
            f"{self.checkpoint.seconds / 60:4.1f} min: {tried.stage} to {speedup:.2f} times as fast{size}, "
            f"in {tried.costs.kb:,.0f} kB. "
            f"It loses about {tried.loss.points:.1f} points ({tried.loss.distance})."
        )

    def _distilled(self) -> list[Candidate]:
        return [one for one in self.checkpoint.candidates if one.stage == "distilled"]

    @property
    def _last(self) -> Candidate:
        return self.checkpoint.candidates[-1]

    @property
    def _left(self) -> float:
        return self.seconds - self.checkpoint.seconds


def _in_ms(ms: float) -> Array:
    return np.array([ms, math.inf, math.inf])
