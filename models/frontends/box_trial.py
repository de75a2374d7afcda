"""Where a detector does not say how it is fed and read, photos with labelled boxes may.

A reading is a whole ModelSpec. Readings are compared photo by photo, in growing rounds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.images import UnreadableImageError, read_image
from edgeproof.data.photos import Photos
from edgeproof.data.truths import TruthOf, truth_readers
from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.colour_order import DOUBTFUL_LEAD, LEAST_GAIN
from edgeproof.models.frontends.network import Network
from edgeproof.spec.boxes import Detections, GroundTruth, iou
from edgeproof.spec.decoding import Decoder
from edgeproof.spec.layouts import Answers
from edgeproof.spec.mean_ap import MeanAp
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.significance import CLEAR_LEAD, balanced_z
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import track

FEW_PHOTOS = 4  # whose values show a layout, and which a hopeless reading gets
_ROUNDS = FEW_PHOTOS, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192  # the photos seen so far
_ENOUGH_PHOTOS = 20  # to tell most readings apart
_HOPELESS = 0.1, 0.3  # of the leader's fit: on the first few photos, and on more
_SOME_FIT = 0.02  # FastestDet's is 0.26, and YOLOv5n's 0.38
_NOTHING = Detections(np.empty((0, 4)), np.empty(0), np.empty(0, np.intp))


def fit_of(found: Detections, boxes: Array, classes: Array) -> float:
    """A soft F1 of one photo, from 0 to 1. It tells readings apart on fewer photos than AP does."""
    # Roughly the share of mAP's thresholds, 0.5 to 0.95, that each pair reaches.
    reached = np.clip(2 * iou(found.boxes, boxes) - 0.9, 0, 1) * (found.classes[:, None] == classes)
    hits = (reached * found.scores[:, None]).max(0, initial=0).sum()
    return float(2 * hits / (found.scores @ found.scores + len(boxes) or 1))


def labelled_photos(sets: Iterable[Dataset | None]) -> Photos | None:
    """Some that have objects: of the first set that has enough, or else of the one with most."""
    most = None
    for photos in (one for one in sets if isinstance(one, Photos) and one.has_boxes):
        shuffled = photos.sample(len(photos), seed=0).photos
        with_objects = (one for one in shuffled if one.annotations and one.annotations.boxes_in(one.path))
        chosen = replace(photos, photos=tuple(islice(with_objects, _ROUNDS[-1])))
        if len(chosen) >= _ENOUGH_PHOTOS:
            return chosen
        most = max(filter(None, (most, chosen)), key=len, default=None)
    return most


class UnfitLabelsError(EdgeproofError):
    """The photos' labels are not of this model's classes."""


class _Outcome(NamedTuple):
    """Of one reading on one photo."""

    found: Detections
    truth: GroundTruth
    fit: float


class BoxTrial:
    def __init__(self, network: Network, photos: Photos) -> None:
        self._network, self.photos = network, photos
        self._outcomes: dict[ModelSpec, dict[int, _Outcome]] = defaultdict(dict)  # by the photo's index
        self._decoders: dict[ModelSpec, Decoder] = {}
        self._truth_readers: dict[tuple[object, ...], TruthOf] = {}

    def enter(
        self, plain: ModelSpec, readings_of: Callable[[Answers], Sequence[ModelSpec]]
    ) -> list[ModelSpec]:
        """Those that the first photos' outputs allow, scored on them. Raises if the labels fit none."""
        answers = dict(islice(self._answers(plain), FEW_PHOTOS))
        if not answers:
            self.photos.readable()  # raises
        entered, faults = [], []
        for reading in readings_of(list(answers.values())):
            try:
                self._truth_reader(reading)
            except EdgeproofError as fault:
                faults.append(fault)
                continue
            entered.append(reading)
            for index, outputs in answers.items():
                self._record(reading, index, outputs)
        if faults and not entered:
            raise UnfitLabelsError(str(faults[0]))
        return entered

    def race(self, readings: Sequence[ModelSpec], most: int = _ROUNDS[-1]) -> list[ModelSpec]:
        """Those that no other clearly beats on so many photos, best first."""
        left = list(readings)
        for count in self._rounds(left, most):
            left.sort(key=lambda one: -self.fit(one, count))
            least = _HOPELESS[count > FEW_PHOTOS] * self.fit(left[0], count) if self.has_skill(left[0]) else 0
            left[1:] = [
                one for one in left[1:] if self.fit(one, count) >= least and not self.beats(left[0], one)
            ]
            if len(left) == 1 and self.has_skill(left[0]):
                break
        return left

    def challenge(
        self,
        default: ModelSpec,
        rivals: Sequence[ModelSpec],
        least: int = _ROUNDS[1],
        most: int = _ROUNDS[-1],
    ) -> ModelSpec | None:
        """The best rival, if it beats the default or is likely to. One that cannot gain much is dropped."""
        left = [default, *rivals]
        for count in self._rounds(left, most):
            if count < min(least, len(self.photos)):  # too few for a standard error
                continue
            left[1:] = sorted(
                (one for one in left[1:] if self._may_gain(one, default)),
                key=lambda one: -self.fit(one, count),
            )
            if len(left) == 1 or self.beats(left[1], default):
                break
        best = left[1] if left[1:] else None
        return best if best and self.has_skill(best) and self.beats(best, default, DOUBTFUL_LEAD) else None

    def beats(self, reading: ModelSpec, other: ModelSpec, lead: float = CLEAR_LEAD) -> bool:
        """By so many standard errors, by enough to matter, and in mAP too."""
        own, theirs = self._paired_fits(reading, other)
        is_ahead = balanced_z(own - theirs, np.zeros(len(own))) >= lead
        if not (is_ahead and own.sum() >= (1 + LEAST_GAIN) * theirs.sum()):
            return False
        return self.mean_ap(reading, other) > self.mean_ap(other, reading)

    def has_skill(self, reading: ModelSpec) -> bool:
        return self.fit(reading) >= _SOME_FIT

    def fit(self, reading: ModelSpec, count: int = _ROUNDS[-1]) -> float:
        """Its mean over the first photos, as far as it was tried on them."""
        fits = [one.fit for index, one in self._outcomes[reading].items() if index < count]
        return sum(fits) / max(1, len(fits))

    def mean_ap(self, *readings: ModelSpec) -> float:
        """Of the first, on the photos that all were tried on."""
        scorer = MeanAp()
        for index in self._shared(*readings):
            scorer.add(*self._outcomes[readings[0]][index][:2])
        result = scorer.result(with_jackknife=False)
        return result.mean if result else 0.0

    def figures(self, reading: ModelSpec, *rival: ModelSpec) -> str:
        """Such as "a mAP of 34.1 against 17.2 on 16 photos"."""
        against = "".join(f" against {self.mean_ap(one, reading):.1f}" for one in rival)
        count = len(self._shared(reading, *rival))
        return f"a mAP of {self.mean_ap(reading, *rival):.1f}{against} on {count} photos"

    def _may_gain(self, rival: ModelSpec, default: ModelSpec) -> bool:
        own, theirs = self._paired_fits(rival, default)
        gains = own - theirs
        return bool(gains.sum() + DOUBTFUL_LEAD * np.linalg.norm(gains) > LEAST_GAIN * theirs.sum())

    def _paired_fits(self, *pair: ModelSpec) -> Array:
        shared = self._shared(*pair)
        by_reading = (self._outcomes[reading] for reading in pair)
        return np.array([[outcomes[index].fit for index in shared] for outcomes in by_reading])

    def _shared(self, *readings: ModelSpec) -> list[int]:
        return sorted(set.intersection(*(set(self._outcomes[one]) for one in readings)))

    def _rounds(self, left: list[ModelSpec], most: int) -> Iterator[int]:
        """Before each, the readings that are `left` have seen so many photos, each decoded once for all."""
        seen = 0
        for count in sorted({min(count, most, len(self.photos)) for count in _ROUNDS}):
            for index in track(range(seen, count), f"Trying {len(left)} ways to preprocess and decode"):
                self._try(index, [one for one in left if index not in self._outcomes[one]])
            yield (seen := count)

    def _try(self, index: int, readings: Sequence[ModelSpec]) -> None:
        by_image = defaultdict(list)
        for reading in readings:
            by_image[reading.inputs].append(reading)
        firsts = [alike[0] for alike in by_image.values()]
        for alike, outputs in zip(by_image.values(), self._run(index, firsts), strict=False):
            for reading in alike:
                self._record(reading, index, outputs)

    def _answers(self, plain: ModelSpec) -> Iterator[tuple[int, Sequence[Array]]]:
        return ((index, one) for index in range(len(self.photos)) for one in self._run(index, [plain]))

    def _run(self, index: int, specs: Sequence[ModelSpec]) -> Iterator[Sequence[Array]]:
        """The outputs for each, or none if the photo cannot be read. The build tells of that."""
        if not specs:
            return
        try:
            photo = read_image(self.photos.photos[index].path)
        except UnreadableImageError:
            return
        resizes = [self.photos.input_in(spec).preprocess for spec in specs]
        pixels = {resize: resize.apply(photo) for resize in set(resizes)}
        for spec, resize in zip(specs, resizes, strict=True):
            yield self._runner.on_sample(Adapter(self._network, spec).batches((pixels[resize],)))

    def _record(self, reading: ModelSpec, index: int, outputs: Sequence[Array]) -> None:
        truth = GroundTruth.unpacked(self._truth_reader(reading)(self.photos.photos[index]))
        if reading not in self._decoders:  # each runs the user's file
            self._decoders[reading] = Decoder(reading)
        try:
            found = self._decoders[reading](outputs).detections.within(truth.photo)
        except EdgeproofError:  # a wrong range may overflow. In the right one, the build meets it again.
            found = _NOTHING
        fit = fit_of(found, truth.boxes[~truth.is_crowd], truth.classes[~truth.is_crowd])
        self._outcomes[reading][index] = _Outcome(found, truth, fit)

    def _truth_reader(self, reading: ModelSpec) -> TruthOf:
        """Making one reads all the labels."""
        key = self.photos.input_in(reading).preprocess, reading.labels
        if key not in self._truth_readers:
            truth_of, *_ = truth_readers(self.photos, reading)
            assert truth_of
            self._truth_readers[key] = truth_of
        return self._truth_readers[key]

    @cached_property
    def _runner(self) -> Runner:
        """Often twice as fast as the original."""
        return Runner(self._network.graph)
