"""Settles how a detector is fed and read: by mAP on labelled photos, or else by its outputs' values."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.photos import Photos
from edgeproof.data.samples import Sample
from edgeproof.data.stand_ins import HELD_OUT_PHOTOS, stand_in_samples
from edgeproof.models.cost import macs
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.box_readings import Readings, normalization_of, with_image
from edgeproof.models.frontends.box_trial import (
    FEW_PHOTOS,
    BoxTrial,
    UnfitLabelsError,
    fit_of,
    labelled_photos,
)
from edgeproof.models.frontends.colour_order import in_order, take_order
from edgeproof.models.frontends.inputs import PixelRanges, possible_ranges, tell_rgb
from edgeproof.models.frontends.network import Network
from edgeproof.models.source import Source
from edgeproof.spec.boxes import CONFIDENT
from edgeproof.spec.decoding import Decoder
from edgeproof.spec.layouts import Answers, by_values, finds_objects, with_detector
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import BLACK, YOLO_GREY
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import printable, some_of

_FIRST_PHOTOS = 16  # on which the layout is settled, and a range leads
_MOST_PHOTOS = 200  # in which an object is looked for
_MOST_STAND_INS = 12
_POOR_FIT = 0.1  # under which the stated range is put to the test as well
# A resize gains a few points at most, so its trial gets only this much work: 32 photos of a YOLOv5n.
_RESIZING_MACS = 72e9
_RESIZINGS: Mapping[str, Mapping[str, Any]] = {
    "--resize pad --pad-color 114": {"fit": "pad", "pad_color": YOLO_GREY},
    "--resize pad --pad-color 0": {"fit": "pad", "pad_color": BLACK},
    "--resize stretch": {"fit": "stretch", "pad_color": BLACK},
}


class Detection:
    """Of a model of one image. `plain` has no normalization yet, and nothing is known of its outputs."""

    def __init__(
        self,
        network: Network,
        source: Source,
        plain: ModelSpec,
        ranges: PixelRanges,
        data: Dataset | None,
        calibration: Dataset | None,
    ) -> None:
        self._network, self._name, self._source = network, network.name, source
        self._data, self._calibration = data, calibration
        self._readings = Readings(network, source, plain, ranges, [data, calibration])
        self._ranges, request = self._readings.ranges, source.request
        self._is_resize_open = not (request.resize or request.crop or request.pad_color is not None)

    def spec(self) -> ModelSpec | None:
        """None for a model that nothing shows to be a detector."""
        if not (self._readings.decode or self._readings.fitting):
            return None
        spec = self._on_labelled_photos(self._calibration) if self._source.weights.trained else None
        if not spec and self._readings.is_detector:
            spec = self._by_values()
        if spec:
            self._require_no_head()
            self._tell(spec)
        return spec

    def tell_if_likely(self, spec: ModelSpec) -> None:
        """Of a model that is judged by its raw outputs."""
        raw, yolo = f"{self._name} is judged by its raw outputs", self._network.yolo
        if yolo and yolo.task != "classify" and not spec.outputs[0].is_vector:
            note(f"{raw}, which hold no plain boxes (its task is {printable(yolo.task or 'not stated')}).")
        elif self._readings.fitting and self._source.weights.trained:
            fed = self._readings.plain.model_copy(update={"inputs": spec.inputs})
            if found := by_values(self._readings.fitting, fed, self._answers(fed, next(self._batches(fed)))):
                note(
                    f"{raw}. They look like a detector's: --decode {found[0].layout} judges it by its boxes."
                )

    # With labels

    def _on_labelled_photos(self, calibration: Dataset | None) -> ModelSpec | None:
        """Photos to calibrate on may well have been labelled for another model."""
        if not (photos := labelled_photos(self._trial_sets(calibration))):
            return None
        try:
            return self._by_labels(BoxTrial(self._network, photos))
        except UnfitLabelsError:
            if not calibration or photos.root != calibration.root:
                raise
        note(f"The labels of {photos.root} are not of the model's classes, so only its photos are used.")
        return self._on_labelled_photos(None)

    def _trial_sets(self, calibration: Dataset | None) -> Iterator[Dataset | None]:
        """Those that will be scored come last. Where nothing is left to choose, they are as good as any."""
        yield calibration
        is_fed = self._ranges.presumed and not self._ranges.is_order_open
        is_settled = (
            self._readings.is_detector and is_fed and (self._network.yolo or not self._is_resize_open)
        )
        if isinstance(self._data, Photos) and not is_settled:
            yield self._data.train_split()
        yield self._data

    def _by_labels(self, trial: BoxTrial) -> ModelSpec | None:
        """The layout in the leading range, then the colours' order, the range, and last the resize."""
        if not (leader := self._leader(trial)):
            return None
        is_stated, leader = self._readings.is_detector, self._in_best_order(trial, leader)
        if is_stated and self._ranges.presumed and trial.fit(leader) < _POOR_FIT:
            self._require_no_better_range(trial, leader)
        if not trial.has_skill(leader):
            if is_stated:
                self._refuse(trial, leader)
            return None
        assert leader.detector
        if not is_stated:
            note(f"Using --decode {leader.detector.layout}, which scores {trial.figures(leader)}.")
        return self._best_resized(trial, self._in_best_range(trial, leader))

    def _leader(self, trial: BoxTrial) -> ModelSpec | None:
        """A wrong range may give any values, so a fault counts only where no range does well."""
        readings, faults = [], {}
        for name, normalization in self._ranges.likely.items():
            fed = self._readings.fed(normalization)
            try:
                readings += trial.enter(fed, partial(self._readings.of, fed))
            except EdgeproofError as fault:
                faults[name] = fault
        leader = trial.race(readings, _FIRST_PHOTOS)[0] if readings else None
        if leader and trial.has_skill(leader):
            return leader
        if leader and self._ranges.is_order_open:  # classes that differ only in colour may all be wrong
            blue_first = trial.race([in_order(one, bgr=True) for one in readings], _FIRST_PHOTOS)[0]
            if trial.has_skill(blue_first):
                return in_order(blue_first, bgr=False)
        usual = self._ranges.presumed or "0..1"
        if self._readings.decode and self._readings.fitting:
            self._require_no_other_layout(trial, self._readings.fed(self._ranges.candidates[usual]))
        if usual in faults:
            raise faults[usual]
        return leader

    def _in_best_order(self, trial: BoxTrial, leader: ModelSpec) -> ModelSpec:
        if not self._ranges.is_order_open:
            return leader
        bgr = not normalization_of(leader).bgr
        if not (rival := trial.challenge(leader, [in_order(leader, bgr)], least=_FIRST_PHOTOS)):
            return leader
        take_order(self._name, bgr, f"it has {trial.figures(rival, leader)}", trial.beats(rival, leader))
        self._ranges = self._ranges.in_order(bgr)
        return rival

    def _in_best_range(self, trial: BoxTrial, leader: ModelSpec) -> ModelSpec:
        if self._ranges.presumed:
            self._ranges.without_photos()  # which tells of it
            return leader
        names = {with_image(leader, normalization=one): name for name, one in self._ranges.candidates.items()}
        best, *tied = trial.race(list(names))
        if tied:
            scores = ", ".join(f"{names[one]} {trial.mean_ap(one):.1f}" for one in (best, *tied))
            raise self._ranges.undecided(len(trial.photos), f"mAP: {scores}")
        second = max((one for one in names if one != best), key=trial.fit)
        figures = trial.figures(best, second)
        note(f"Using --pixels {names[best]}, which clearly beats {names[second]}: {figures}.")
        return best

    def _best_resized(self, trial: BoxTrial, default: ModelSpec) -> ModelSpec:
        if not self._is_resize_open or self._network.yolo:
            return default
        own = trial.photos.input_in(default).preprocess
        options = {
            with_image(default, preprocess=own.model_copy(update=change)): option
            for option, change in _RESIZINGS.items()
        }
        most = max(_FIRST_PHOTOS, int(_RESIZING_MACS / max(1, macs(self._network.graph))))
        best = trial.challenge(default, [one for one in options if one != default], most=most)
        if not (best and trial.beats(best, default)):
            return default
        note(f"Using {options[best]}, which clearly scores better: {trial.figures(best, default)}.")
        self._is_resize_open = False
        return best

    def _require_no_other_layout(self, trial: BoxTrial, fed: ModelSpec) -> None:
        """Where the one of --decode scores next to nothing."""
        try:
            others = trial.enter(fed, partial(self._readings.in_other_layouts, fed))
        except EdgeproofError:  # the labels do not fit their classes
            return
        best = trial.race(others, _FIRST_PHOTOS)[0] if others else None
        if best and best.detector and trial.has_skill(best):
            raise EdgeproofError(
                f"{self._name} scores next to nothing with --decode {self._readings.decode}, and in another "
                f"layout {trial.figures(best)}. Use --decode {best.detector.layout}."
            )

    def _require_no_better_range(self, trial: BoxTrial, stated: ModelSpec) -> None:
        bgr = normalization_of(stated).bgr
        names = {
            with_image(stated, normalization=one.in_order(bgr or one.bgr)): name
            for name, one in possible_ranges(self._readings.preprocess.channels).items()
        }
        best = trial.challenge(stated, [one for one in names if one != stated], most=_FIRST_PHOTOS)
        if best and trial.beats(best, stated):
            raise EdgeproofError(
                f"{self._name} scores clearly better in another range: {trial.figures(best, stated)} of "
                f"{trial.photos.root}. Use --pixels {names[best]}."
            )

    def _refuse(self, trial: BoxTrial, best: ModelSpec) -> None:
        """It scores next to nothing. In a known range, a few photos do not show that to be a fault."""
        if self._ranges.presumed and len(trial.photos) < _FIRST_PHOTOS:
            return
        if self._ranges.presumed:
            self._by_values()  # raises if that is for want of any detection
        decode, ranges = (
            self._readings.decode,
            "--pixels" if self._ranges.presumed else "its --mean and --std",
        )
        boxes = (
            f"that {decode} gives corners in the input's pixels" if isinstance(decode, Path) else "--decode"
        )
        raise EdgeproofError(
            f"{self._name} itself scores {trial.figures(best)} of {trial.photos.root}. "
            f"Check {ranges}, the order of the classes, and {boxes}."
        )

    # Without labels

    def _by_values(self) -> ModelSpec | None:
        fed, is_trained = self._readings.fed(self._ranges.without_photos()), self._source.weights.trained
        count = 0
        for photos in self._batches(fed):
            answers, count = self._answers(fed, photos), count + len(photos)
            if not (readings := self._readings.of(fed, answers)):
                return None
            if not is_trained:
                break
            if finds_objects(readings[0], answers):
                return self._most_symmetric(readings, photos, answers)
        if is_trained and (samples := self._calibration or self._data):
            raise EdgeproofError(
                f"{self._name} detects nothing in {count} {samples.kind} of {samples.root}: no score reaches "
                f"{CONFIDENT}. Check --pixels and --decode, and that they show what it was trained to find. "
                "--decode none judges it by its raw outputs."
            )
        if is_trained:
            note(f"{self._name} detects nothing in the sample photos, so it is judged by its raw outputs.")
        assert readings[0].detector
        return with_detector(fed, readings[0].detector.unjudged())

    def _most_symmetric(
        self, readings: Sequence[ModelSpec], photos: Sequence[Sample], answers: Answers
    ) -> ModelSpec:
        """A mirror moves the boxes along x alone, which tells x from y."""
        layouts = [one.detector and one.detector.layout for one in readings]
        alike = [one for one, layout in zip(readings, layouts, strict=True) if layout == layouts[0]]
        if len(alike) == 1:
            return alike[0]
        mirrored = self._answers(alike[0], [(np.flip(pixels, -2),) for (pixels,) in photos])
        width = self._readings.preprocess.width

        def symmetry(reading: ModelSpec) -> float:
            decoder, total = Decoder(reading), 0.0
            for outputs, others in zip(answers, mirrored, strict=True):
                twins = decoder(others).detections.at_least(CONFIDENT)
                boxes = twins.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
                total += fit_of(decoder(outputs).detections, boxes, twins.classes)
            return total

        return max(alike, key=symmetry)

    def _batches(self, fed: ModelSpec) -> Iterator[list[Sample]]:
        """A few photos at a time: the user's, or the stand-ins that the files will be checked on."""
        photos: Iterator[Sample]
        if samples := self._calibration or self._data:
            photos = (one for one, _ in samples.sample(_MOST_PHOTOS, seed=0).examples(fed, with_truths=False))
        else:
            photos = iter(stand_in_samples(fed, HELD_OUT_PHOTOS, _MOST_STAND_INS, self._source.seed).inputs)
        while batch := list(islice(photos, FEW_PHOTOS)):
            yield batch

    def _answers(self, fed: ModelSpec, photos: Sequence[Sample]) -> Answers:
        return list(map(Adapter(self._network, fed).run, photos))

    # Either way

    def _require_no_head(self) -> None:
        if set(self._source.request.heads_for(self._network.output_names).values()) - {"keep"}:
            raise EdgeproofError(
                f"{self._name} is a detector, so no softmax or sigmoid is added. Leave --head out."
            )

    def _tell(self, spec: ModelSpec) -> None:
        assert spec.image and spec.detector
        taken = [f"--decode {spec.detector.layout}"] * bool(self._network.yolo and not self._readings.decode)
        if taken := taken + ["--pixels 0..1"] * self._readings.has_yolos_range:
            note(f"Using {' and '.join(taken)}, since {self._name} has Ultralytics's metadata.")
        if self._ranges.is_order_open and self._source.weights.trained:
            tell_rgb(self._name, normalization_of(spec))
        if spec.detector.layout != "file":
            note(f"Reading the boxes as {spec.detector}.")
        if self._is_resize_open:
            way = "letterboxed in grey" if spec.image.preprocess.fit == "pad" else "stretched"
            note(f"Photos are {way}. --resize and --pad-color set another way.")
        others = "" if self._source.stated_labels else " To rename them, pass --labels FILE."
        note(f"Classes, in order: {some_of(list(spec.detector.labels.names))}.{others}")
