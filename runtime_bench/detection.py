"""How a file's boxes are read: by its card, by --decode, by its metadata, or as its counterpart's are."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from edgeproof.data import Dataset
from edgeproof.data.photos import Photos
from edgeproof.data.samples import Sample
from edgeproof.data.stand_ins import CALIBRATION_PHOTOS, stand_in_samples
from edgeproof.runtime_bench.foreign import Hints
from edgeproof.spec.artifact import Artifact
from edgeproof.spec.boxes import GroundTruth
from edgeproof.spec.decoding import Decoder
from edgeproof.spec.detector import Detector, Layout
from edgeproof.spec.labels import Labels
from edgeproof.spec.layouts import (
    NO_DECODING,
    Answers,
    by_shapes,
    by_values,
    detectors_for,
    named,
    with_detector,
)
from edgeproof.spec.mean_ap import MeanAp
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.tflite_metadata import packed_labels
from edgeproof.spec.yolo_metadata import YoloMetadata
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import printable

_PHOTOS = 6  # whose outputs show the layout
_UNSEEN_CLASSES = 1000  # that an end-to-end model with no labels may have: it only shows those that it finds


class MisfitError(EdgeproofError):
    """--decode does not read this file, and may be meant for another."""


@dataclass(frozen=True)
class LayoutProbe:
    """A file's outputs on a few photos, and what they show."""

    artifact: Artifact
    spec: ModelSpec  # with a detector only if the card has one
    hints: Hints
    yolo: YoloMetadata | None
    photos: Dataset | None  # or else stand-ins
    run: Callable[[Iterable[Sample]], Answers]

    def detector(self) -> Detector | None:
        built, decode = self.spec.detector, self.hints.decoding
        if self.hints.decode == NO_DECODING:
            return built.unjudged() if built else None
        if not decode:
            return built or self._unasked()
        if not built:
            return self._told(self._likeliest(self._decoded_by(decode)))
        if built.layout == decode:
            return built
        if built.layout != "file" or not isinstance(decode, Path):
            fix = f"Pass --decode {printable(built.file)}" if built.file else "Leave --decode out"
            raise MisfitError(f"{self._name} was built to be read by {printable(str(built))}. {fix}.")
        [found] = self._decoded_by(decode)
        if found.file != built.file:
            note(f"{self._name} was built with {printable(str(built))}, and is now read by {found}.")
        return found

    @property
    def _name(self) -> str:
        return self.artifact.path.name

    @cached_property
    def _some_photos(self) -> Dataset | None:
        return self.photos.sample(_PHOTOS, seed=0) if self.photos else None

    @cached_property
    def _answers(self) -> Answers:
        if not self.spec.image:
            return []
        if self._some_photos:
            return self.run(sample for sample, _ in self._some_photos.examples(self.spec, with_truths=False))
        return self.run(stand_in_samples(self.spec, CALIBRATION_PHOTOS, _PHOTOS, seed=0).inputs)

    def _decoded_by(self, decode: Layout | Path) -> list[Detector]:
        answers = self._answers
        try:
            found = detectors_for(decode, self.spec, answers, self._name)
        except EdgeproofError as error:
            raise MisfitError(str(error)) from None
        return self._labelled(found)

    def _unasked(self) -> Detector | None:
        like = self.hints.like
        layouts = self.yolo.layouts(self.spec.outputs) if self.yolo else ()
        if like and like.layout != "file":
            layouts = layouts or (like.layout,)
        if not (layouts and self.spec.image):
            return None
        found = self._labelled(by_values(by_shapes(self.spec.outputs, layouts), self.spec, self._answers))
        if found or like:  # a ruined file shows no layout, and must be seen to have lost its boxes
            return self._told(self._likeliest(found) if found else like)
        note(f"{self._name} does not give the boxes that its metadata tells of. Read them with --decode.")
        return None

    def _labelled(self, detectors: Sequence[Detector]) -> list[Detector]:
        """Those that fit the card's labels or the user's, if there are any."""
        built, path = self.spec.detector, self.hints.labels
        stated = built.labels if built else Labels.read(path) if path else None
        if not (stated and detectors):
            return list(map(self._with_any_labels, detectors))
        if fitting := list(filter(None, (named(one, stated) for one in detectors))):
            return fitting
        fix = "Name its own --decode" if built else "Give each class one line of --labels"
        raise MisfitError(
            f"There are {len(stated)} labels, and {self._name} gives {detectors[0].classes} classes. {fix}."
        )

    def _with_any_labels(self, detector: Detector) -> Detector:
        sources = (
            self.yolo.labels if self.yolo else None,
            packed_labels(self.artifact.path.read_bytes(), detector.classes),
            self.hints.like.labels if self.hints.like else None,
            self.photos.box_labels if isinstance(self.photos, Photos) else None,
            Labels.numbered(_UNSEEN_CLASSES) if detector.layout == "end2end" else None,
        )
        return next(filter(None, (named(detector, labels) for labels in sources)), detector)

    def _likeliest(self, detectors: Sequence[Detector]) -> Detector:
        """Values cannot tell x from y. Labelled boxes can, and so can the counterpart."""
        photos, like = self._some_photos, self.hints.like or detectors[0]
        likeliest_first = sorted(detectors, key=lambda one: one.coordinates != like.coordinates)
        if detectors[1:] and isinstance(photos, Photos) and photos.has_boxes:
            return max(likeliest_first, key=lambda one: self._mean_ap(one, photos))
        return likeliest_first[0]

    def _mean_ap(self, detector: Detector, photos: Photos) -> float:
        spec, mean_ap = with_detector(self.spec, detector), MeanAp()
        decoder = Decoder(spec)
        with suppress(EdgeproofError):  # the boxes are of other classes than this reading has
            for outputs, (_, (truth, *_)) in zip(self._answers, photos.examples(spec), strict=True):
                if truth is not None:
                    mean_ap.add(decoder(outputs).detections, GroundTruth.unpacked(truth))
        found = mean_ap.result(with_jackknife=False)
        return found.mean if found else 0.0

    def _told(self, detector: Detector | None) -> Detector | None:
        if detector and detector.layout != "file":
            note(f"Reading the boxes of {self._name} as {detector}.")
        return detector
