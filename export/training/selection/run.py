"""The work of `train` to a budget, in a child process: rank, train the best, and write its files."""

import hashlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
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
from edgeproof.export.training.fine_tuning import for_fine_tuning
from edgeproof.export.training.job import TrainingJob
from edgeproof.export.training.loop import note_gpu
from edgeproof.export.training.selection import SMALLEST_SIZE, SelectionOptions, Task
from edgeproof.export.training.selection.backbones import FULL_SIZE, SIZE_STEP, Candidate, Net, at_size
from edgeproof.export.training.selection.ranking import Backbones, Prober, Ranker
from edgeproof.export.training.selection.sizing import Sizer
from edgeproof.export.training.selection.teaching import Batches, TaughtBatches, Teacher, fit_within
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
from edgeproof.spec.tradeoff import Costs, Probed, Ranking, Selection
from edgeproof.support.arrays import Array
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from edgeproof.support.progress import note, step

_JOURNAL = "selection.json"
_MOST_RANKED, _RANKED_A_CLASS = 1500, 10  # photos. More would only make the ranking slower.
_RANKING_SECONDS, _RANKING_SHARE = 90, 0.4  # of the time, after either of which no more is begun
# The first is fine-tuned, which it does fastest for its accuracy. The second errs elsewhere.
_TEACHERS = Net("mobilenet_v4_small"), Net("mobilenet_v3_large")
_TEACHERS_SHARE = 0.25  # of the time to train, at most
_TRAINING_PASSES = 5  # of inference take as long as a training step does, for each photo
_WORTH_TEACHING = 12  # epochs of the first teacher, for which there must be time
_CLEAR_LEAD = 0.95  # times the student's log loss, under which a teacher's must be
_PATIENCE = 8  # times the usual epochs, for which a student still gains from its teachers
_FEWEST_SECONDS = 10  # of training. Less would end before the learning rate has fallen.
# Writing the files takes so many seconds, and as long again as so many inferences.
_WRITING_SECONDS, _WRITING_PASSES = 15, 10_000
_SMALLER_TRIED = 3  # inputs, if the real file is over the budget


class _Journal(Document):
    format: int = 1
    key: str
    seconds: float = 0.0  # that are spent
    ranking: Ranking
    teachers: tuple[int, ...]
    mirror: bool
    writing_seconds: float  # that are kept for the files


class Run:
    def __init__(
        self, request: ModelRequest, options: SelectionOptions, task: Task, target: Target, folders: Folders
    ) -> None:
        self._request, self._options, self._task, self._target = request, options, task, target
        self._work, self._staging = folders.work, folders.out.staging
        self._backbones = Backbones(request)
        self._limits = options.budget.limits()
        # All networks see the same square, so the photos are decoded once, at the largest size.
        side = max(FULL_SIZE, self._size or 0)
        square = request.resized(Preprocess(height=side, width=side, resample="bicubic"))
        self._examples = Examples.of(task.photos, square, task.labels)
        self._prober = Prober(self._examples.subset(_ranked_on(task, request.seed)))
        # Fixed pictures make the same rough files in every run, whose simulated counts are then cached.
        spec = ModelSpec.classifier(square, None, task.labels)
        rough = stand_in_samples(spec, CALIBRATION_PHOTOS, count=2, seed=0)
        self._meter = Meter(rough, target, options.build, self._staging)
        known = code_sha256(), replace(request, labels=None), task.labels, task.photos.sha256()
        # A file that fails its check can be accepted with a higher --max-drop, without training again.
        asked = replace(options, data=Path(), out=None, training=replace(options.training, max_drop=0))
        self._key = hashlib.sha256(repr((known, asked)).encode(errors="replace")).hexdigest()

    def finish(self, started: float, show: Callable[[Ranking], None]) -> Manifest:
        """`started` is by the clock of `time.time`."""
        self._started = started
        self._journal = journal = self._resumed() or self._ranked()
        self._save_journal()
        show(ranking := journal.ranking)
        chosen = self._candidate(ranking.probed[ranking.chosen])
        job = self._job(chosen)
        model, epochs = self._trained(chosen, job)
        manifest, costs = self._written(model, job, math.ceil(epochs))
        selection = Selection(
            ranking=ranking,
            teachers=journal.teachers,
            epochs=epochs,
            is_cut_short=epochs < job.epochs,
            costs=costs,
            minutes=self._seconds / 60,
        )
        return manifest.model_copy(update={"selection": selection})

    def _resumed(self) -> _Journal | None:
        path = self._work / _JOURNAL
        if not path.exists() or (journal := _Journal.read(path)).key != self._key:
            return None
        self._started -= journal.seconds
        note(f"Resuming after {journal.seconds / 60:.1f} minutes.")
        return journal

    def _save_journal(self) -> None:
        self._journal.model_copy(update={"seconds": self._seconds}).write(self._work / _JOURNAL)

    def _ranked(self) -> _Journal:
        options, target, prober = self._options, self._target, self._prober
        seconds = min(_RANKING_SECONDS, _RANKING_SHARE * 60 * options.minutes) - self._seconds
        sizer, limits = Sizer(self._meter, self._task.labels), self._meter.with_margins(self._limits)
        ranker = Ranker(self._backbones, sizer, prober, limits, self._size, time.monotonic() + seconds)
        if not (best := ranker.best()):
            raise self._out_of_reach(sizer.measured)
        writing_seconds = _WRITING_SECONDS + _WRITING_PASSES * prober.seconds[best]
        with step("Trying other sizes"):
            teachers = self._teachers_for(best, ranker, self._seconds_left - writing_seconds)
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
            left_out=self._backbones.left_out,
        )
        mirror = options.training.mirror
        return _Journal(
            key=self._key,
            ranking=ranking,
            teachers=tuple(map(order.index, teachers)),
            mirror=prober.mirror_keeps_classes(best) if mirror is None else mirror,
            writing_seconds=writing_seconds,
        )

    def _teachers_for(self, student: Candidate, ranker: Ranker, seconds: float) -> list[Candidate]:
        """None unless there is time for them, and one is clearly better than the student."""
        teachers: list[Candidate] = []
        if not ranker.has_time or self._options.training.epochs == 0:
            return teachers
        for backbone in filter(None, map(self._backbones.get, _TEACHERS)):
            teachers.append(backbone.whole())
            ranker.rank(backbone.whole())
            an_epoch = _TRAINING_PASSES * self._prober.seconds[teachers[0]] * len(self._examples)
            if seconds < _WORTH_TEACHING * an_epoch:
                return []
        least = min((ranker.probed[one].log_loss for one in teachers), default=math.inf)
        return teachers if least < _CLEAR_LEAD * ranker.probed[student].log_loss else []

    def _trained(self, chosen: Candidate, job: TrainingJob) -> tuple[keras.Model, float]:
        """And for how many epochs."""
        journal, settings = self._journal, replace(Hyperparameters.of(job), mirror=self._journal.mirror)
        model = chosen.keras_model(self._prober.probe(chosen))
        if not job.epochs:
            return model, 0
        note_gpu()
        if not journal.teachers:
            return model, self._fit("Fine-tuning", model, chosen, settings)

        tuned, *frozen = (self._candidate(journal.ranking.probed[place]) for place in journal.teachers)
        teacher = tuned.keras_model(self._prober.probe(tuned))
        self._fit("Fine-tuning a teacher", teacher, tuned, settings, share=_TEACHERS_SHARE)
        if replace(tuned, size=chosen.size) == chosen:
            model.set_weights(teacher.get_weights())
        teachers = [Teacher(lower(teacher), tuned.preprocess)]
        teachers += [Teacher(one.graph(self._prober.probe(one)), one.preprocess) for one in frozen]
        patient = replace(settings, epochs=job.options.epochs or _PATIENCE * job.epochs)
        return model, self._fit("Distilling", model, chosen, patient, teachers)

    def _fit(
        self,
        title: str,
        model: keras.Model,
        candidate: Candidate,
        settings: Hyperparameters,
        teachers: Sequence[Teacher] = (),
        share: float = 1.0,
    ) -> float:
        """In that `share` of the time that is left to train."""
        checkpoint = self._work / f"{self._key[:16]}-{file_name(title)}.npz"
        if self._seconds_to_train < _FEWEST_SECONDS and not checkpoint.exists():
            return 0
        preprocess = candidate.preprocess
        images = np.array(
            [resized(image, preprocess) for image in self._examples.some_images().astype(np.uint8)]
        )
        if teachers:  # they keep it general, as a step back towards its start otherwise does
            trainable, settings = for_fine_tuning(model, images, settings, kept=1.0)
            batches: Batches = TaughtBatches(self._examples, preprocess, settings, teachers)
        else:
            trainable, settings = for_fine_tuning(model, images, settings)
            batches = Batches(self._examples, preprocess, settings)
        seconds = share * self._seconds_to_train
        return fit_within(seconds, title, trainable, batches, settings, checkpoint, self._save_journal)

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
            excess = (costs.vector / self._limits).max()
            size = int(size / math.sqrt(excess)) // SIZE_STEP * SIZE_STEP
            if attempt == _SMALLER_TRIED or self._size or size < SMALLEST_SIZE:
                raise self._refusal("The trained file", costs)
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
        return CheckFailedError(
            f"{budget} cannot be met on {self._target.name}. {file} takes {costs.ms:.3g} ms, in "
            f"{math.ceil(costs.kb):,} kB and {math.ceil(costs.ram_kb):,} kB of RAM. Nothing was written. "
            f"Relax the budget beyond {budget.met_by(costs)}."
        )

    def _candidate(self, probed: Probed) -> Candidate:
        if not (backbone := self._backbones.get(Net(probed.backbone, probed.width))):
            raise EdgeproofError(
                f"The run began with {probed}. Restore its weights, or choose another --out."
            )
        return Candidate(backbone, probed.depth, probed.size)

    def _job(self, chosen: Candidate) -> TrainingJob:
        task, options = self._task, self._options
        source = replace(chosen.backbone.source.as_classifier(chosen.preprocess), name=options.name)
        return TrainingJob(source, task.labels, task.photos, task.held_out, options.training)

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
        return self._seconds_left - self._journal.writing_seconds


def _ranked_on(task: Task, seed: int) -> Array:
    """The places of those photos, in order."""
    photos, most = task.photos, max(_MOST_RANKED, _RANKED_A_CLASS * len(task.labels))
    chosen = set(photos.sample(most, seed, evenly=True).paths)
    return np.flatnonzero([path in chosen for path in photos.paths])
