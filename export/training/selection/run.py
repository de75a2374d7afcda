"""The work of `train` to a budget, in a child process: rank, train the best, and write its files."""

import hashlib
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
import numpy as np

from edgeproof.data.stand_ins import CALIBRATION_PHOTOS, stand_in_samples
from edgeproof.export.budget import Meter
from edgeproof.export.cache_key import code_sha256
from edgeproof.export.exporter import Exporter
from edgeproof.export.folder import Folders
from edgeproof.export.training.augmentation import resized
from edgeproof.export.training.classification import Examples, Hyperparameters
from edgeproof.export.training.fine_tuning import step_back
from edgeproof.export.training.job import TrainingJob
from edgeproof.export.training.loop import note_gpu
from edgeproof.export.training.probe import features_of
from edgeproof.export.training.selection import SMALLEST_SIZE, SelectionOptions, TrainingData
from edgeproof.export.training.selection.backbones import FULL_SIZE, SIZES, Candidate, Net, at_size
from edgeproof.export.training.selection.ranking import Backbones, Prober, Ranker
from edgeproof.export.training.selection.sizing import Sizer
from edgeproof.export.training.selection.teaching import (
    Batches,
    StudentsBatches,
    Teacher,
    TeachersBatches,
    fit_within,
)
from edgeproof.export.training.storing import Storer
from edgeproof.models.lowering import lower
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import file_name
from edgeproof.runtime_bench.targets import Target
from edgeproof.spec.manifest import Manifest
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import Preprocess
from edgeproof.spec.record import Document
from edgeproof.spec.significance import balanced_mean
from edgeproof.spec.tradeoff import Costs, Probed, Ranking, Selection
from edgeproof.support.arrays import Array
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from edgeproof.support.progress import note, step

_STATE = "selection.json"
_MOST_RANKED, _RANKED_A_CLASS = 1500, 10  # photos. More would only make the ranking slower.
_RANKING_SECONDS, _RANKING_SHARE = 90, 0.4  # of the time, after either of which no more is begun
# The first that can be had. Fine-tuned, MobileNetV3-Large alone does as well as an ensemble.
_TEACHERS = Net("mobilenet_v3_large"), Net("mobilenet_v4_small")
_TRAINING_PASSES = 4  # of inference take as long as a training step does, for each photo
_WORTH_TEACHING = 8  # epochs of the teacher, for which there must be time
_CLEAR_LEAD = 0.95  # times the student's log loss, under which a teacher's must be
_PATIENCE = 8  # times the usual epochs, for which a student still gains from its teacher
_FEWEST_SECONDS = 10  # of training. Less would end before the learning rate has fallen.
# Writing the files takes so many seconds, and the time of so many inferences: at all, and a held-out photo.
_WRITING_SECONDS, _WRITING_PASSES, _CHECKING_PASSES = 15, 7000, 20
_SCORED, _SLACK = 256, 0.02  # training photos, and the accuracy that so few may lack by chance
_SMALLER_TRIED = 3  # inputs, if the real file is over the budget


class RunState(Document):
    format: int = 1
    key: str
    seconds: float = 0.0  # that are spent
    ranking: Ranking
    mirror: bool
    writing_seconds: float  # that are kept for the files


class BudgetRun:
    def __init__(
        self,
        request: ModelRequest,
        options: SelectionOptions,
        data: TrainingData,
        target: Target,
        folders: Folders,
    ) -> None:
        self._request, self._options, self._data, self._target = request, options, data, target
        self._work, self._staging = folders.work, folders.out.staging
        self._backbones = Backbones(request)
        self._limits = options.budget.limits()
        # All networks see the same square, so the photos are decoded once, at the largest size.
        side = max(FULL_SIZE, self._size or 0)
        square = request.resized(Preprocess(height=side, width=side, resample="bicubic"))
        self._examples = Examples.of(data.photos, square, data.labels)
        self._prober = Prober(self._examples.subset(_ranked_on(data, request.seed)))
        # Fixed pictures make the same rough files in every run, whose simulated counts are then cached.
        spec = ModelSpec.classifier(square, None, data.labels)
        rough = stand_in_samples(spec, CALIBRATION_PHOTOS, count=2, seed=0)
        self._meter = Meter(rough, target, options.build, self._staging)
        known = code_sha256(), replace(request, labels=None), data.labels, data.photos.sha256()
        # A file that fails its check can be accepted with a higher --max-drop, without training again.
        asked = replace(options, data=Path(), out=None, training=replace(options.training, max_drop=0))
        self._key = hashlib.sha256(repr((known, asked)).encode(errors="replace")).hexdigest()

    def finish(self, started: float, show: Callable[[Ranking], None]) -> Manifest:
        """`started` is by the clock of `time.time`."""
        self._started = started
        self._state = self._resumed() or self._ranked()
        self._save_state()
        show(ranking := self._state.ranking)
        chosen = self._candidate(ranking.probed[ranking.chosen])
        job = self._job(chosen)
        model = chosen.keras_model(self._prober.probe(chosen))
        start = model.get_weights()
        if epochs := self._train(model, chosen, job):
            least = ranking.probed[ranking.chosen].accuracy / 100 - _SLACK
            step_back(model, start, partial(self._accuracy, model, chosen.preprocess), least)
        manifest, costs = self._written(model, job, math.ceil(epochs))
        selection = Selection(
            ranking=ranking,
            epochs=epochs,
            is_cut_short=epochs < job.epochs,
            costs=costs,
            minutes=self._seconds / 60,
        )
        return manifest.model_copy(update={"selection": selection})

    def _resumed(self) -> RunState | None:
        path = self._work / _STATE
        if not path.exists() or (state := RunState.read(path)).key != self._key:
            return None
        self._started -= state.seconds
        note(f"Resuming after {state.seconds / 60:.1f} minutes.")
        return state

    def _save_state(self) -> None:
        self._state.model_copy(update={"seconds": self._seconds}).write(self._work / _STATE)

    def _ranked(self) -> RunState:
        options, target, prober = self._options, self._target, self._prober
        seconds = min(_RANKING_SECONDS, _RANKING_SHARE * 60 * options.minutes) - self._seconds
        sizer, limits = Sizer(self._meter, self._data.labels), self._meter.with_margins(self._limits)
        ranker = Ranker(self._backbones, sizer, prober, limits, self._size, time.monotonic() + seconds)
        if not (best := ranker.best()):
            raise self._out_of_reach(sizer.measured)
        passes = _WRITING_PASSES + _CHECKING_PASSES * len(self._data.held_out)
        writing_seconds = _WRITING_SECONDS + passes * prober.seconds_a_photo(best)
        with step("Trying other sizes"):
            student = ranker.best_student()  # before the teacher is ranked, which may fit as well
            if teacher := self._teacher_for(best, ranker, self._seconds_left - writing_seconds):
                best = student
            if ranker.has_time:
                ranker.add_faster(best)
        order = sorted(ranker.probed, key=lambda one: ranker.probed[one].costs.ms)
        ranking = Ranking(
            target=target.name,
            simulated=target.simulated,
            estimate_error=target.estimate_error.mean if target.estimate_error else None,
            budget=str(options.budget),
            max_ms=options.budget.max_ms,
            photos=prober.photos,
            probed=tuple(ranker.probed[one] for one in order),
            chosen=order.index(best),
            teacher=order.index(teacher) if teacher else None,
            left_out=self._backbones.left_out,
        )
        mirror = options.training.mirror
        return RunState(
            key=self._key,
            ranking=ranking,
            mirror=prober.mirror_keeps_classes(best) if mirror is None else mirror,
            writing_seconds=writing_seconds,
        )

    def _teacher_for(self, best: Candidate, ranker: Ranker, seconds: float) -> Candidate | None:
        """None unless there is time for one, and it is clearly better than the best that fits."""
        backbones = filter(None, map(self._backbones.get, _TEACHERS))
        if self._options.training.epochs == 0 or not (backbone := next(backbones, None)):
            return None
        teacher = backbone.whole()
        an_epoch = _TRAINING_PASSES * self._prober.seconds_a_photo(teacher) * len(self._examples)
        if seconds < _WORTH_TEACHING * an_epoch:
            return None
        return teacher if ranker.rank(teacher).log_loss < _CLEAR_LEAD * ranker.probed[best].log_loss else None

    def _train(self, model: keras.Model, chosen: Candidate, job: TrainingJob) -> float:
        """It gives the number of epochs."""
        if not job.epochs:
            return 0
        note_gpu()
        ranking = self._state.ranking
        settings = replace(Hyperparameters.of(job), mirror=self._state.mirror)
        if ranking.teacher is None:
            return self._fit(model, Batches(self._examples, chosen.preprocess, settings))

        larger = self._candidate(ranking.probed[ranking.teacher])
        teacher = larger.keras_model(self._prober.probe(larger))
        self._fit(teacher, TeachersBatches(self._examples, larger.preprocess, settings))
        if replace(larger, size=chosen.size) == chosen:
            model.set_weights(teacher.get_weights())
        patient = replace(settings, epochs=job.options.epochs or _PATIENCE * job.epochs)
        tuned = Teacher(lower(teacher), larger.preprocess)
        return self._fit(model, StudentsBatches(self._examples, chosen.preprocess, patient, tuned))

    def _fit(self, model: keras.Model, batches: Batches) -> float:
        checkpoint = self._work / f"{self._key[:16]}-{file_name(batches.title)}.npz"
        if self._seconds_to_train < _FEWEST_SECONDS and not checkpoint.exists():
            return 0
        seconds = batches.share_of_time * self._seconds_to_train
        return fit_within(seconds, model, batches, checkpoint, self._save_state)

    def _accuracy(self, model: keras.Model, preprocess: Preprocess) -> float:
        """On photos that it trained on: they show a failed training, and the held-out ones stay unseen."""
        some = self._examples.subset(self._examples.drawn(_SCORED))
        answers = features_of(lower(model), [resized(pixels, preprocess) for pixels in some.pixels])
        return balanced_mean(answers.argmax(1) == some.classes, some.classes)

    def _written(self, model: keras.Model, job: TrainingJob, epochs: int) -> tuple[Manifest, Costs]:
        """Trained weights may need float layers that the rough file lacked. The input then gives way."""
        size = job.source.preprocess.height
        for attempt in range(1 + _SMALLER_TRIED):
            with step("Quantizing"):
                storer = Storer(job, model, self._staging)
                reference = storer.reference()
                exporter_for = partial(Exporter, reference, staging=self._staging)
                exporter, costs = self._meter.within(self._limits, exporter_for)
            if costs.fits(self._limits):
                break
            if attempt == _SMALLER_TRIED or self._size or size == SMALLEST_SIZE:
                raise self._refusal("The trained file", costs)
            aim = size / math.sqrt((costs.vector / self._limits).max())
            _, size = min((abs(one - aim), one) for one in SIZES if one < size)
            note(f"The trained file is over {self._options.budget}, so its input shrinks to {size} pixels.")
            smaller = job.source.preprocess.model_copy(update={"height": size, "width": size})
            model, job = at_size(model, size), replace(job, source=job.source.as_classifier(smaller))

        manifest = exporter.checked_files(self._key)
        # The others have their own ends or scales, which a later build could not take over.
        is_for_cpu = self._options.for_ == "cpu"
        graph, recipe = exporter.int8_network() if is_for_cpu else storer.calibrated(reference)
        path = self._staging / self._options.model_file.name
        storer.write(path, storer.checked(graph, recipe, reference.expected), epochs)
        return manifest.model_copy(update={"weights": resolve(ModelRequest(str(path))).weights}), costs

    def _out_of_reach(self, measured: Mapping[Candidate, Costs]) -> EdgeproofError:
        if not measured:
            return EdgeproofError(
                "No backbone's weights are in the cache, and none could be downloaded. Check the network. "
                "Without one, name a model and give --weights FILE or --weights random."
            )
        nearest = min(measured, key=lambda one: (measured[one].vector / self._limits).max())
        return self._refusal(f"The least file, of the first layers of {nearest},", measured[nearest])

    def _refusal(self, file: str, costs: Costs) -> CheckFailedError:
        budget = self._options.budget
        ms, kb, ram_kb = costs.vector / self._meter.with_margins(np.ones(3))
        return CheckFailedError(
            f"{budget} cannot be met on {self._target.name}. {file} takes {costs.ms:.3g} ms, in "
            f"{math.ceil(costs.kb):,} kB and {math.ceil(costs.ram_kb):,} kB of RAM. Nothing was written. "
            f"Relax the budget to {budget.met_by(Costs(ms=ms, kb=kb, ram_kb=ram_kb))}."
        )

    def _candidate(self, probed: Probed) -> Candidate:
        if not (backbone := self._backbones.get(Net(probed.backbone, probed.width))):
            raise EdgeproofError(
                f"The run began with {probed}. Restore its weights, or choose another --out."
            )
        return Candidate(backbone, probed.depth, probed.size)

    def _job(self, chosen: Candidate) -> TrainingJob:
        data, options = self._data, self._options
        source = replace(chosen.backbone.source.as_classifier(chosen.preprocess), name=options.name)
        return TrainingJob(source, data.labels, data.photos, data.held_out, options.training)

    @property
    def _size(self) -> int | None:
        assert not isinstance(self._request.size, tuple)
        return self._request.size

    @property
    def _seconds(self) -> float:
        return time.time() - self._started

    @property
    def _seconds_left(self) -> float:
        return 60 * self._options.minutes - self._seconds

    @property
    def _seconds_to_train(self) -> float:
        return self._seconds_left - self._state.writing_seconds


def _ranked_on(data: TrainingData, seed: int) -> Array:
    """The places of those photos, in order."""
    photos, most = data.photos, max(_MOST_RANKED, _RANKED_A_CLASS * len(data.labels))
    chosen = set(photos.sample(most, seed, evenly=True).paths)
    return np.flatnonzero([path in chosen for path in photos.paths])
