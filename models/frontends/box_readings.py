"""The ways to feed and read a detector that its options and its metadata leave open. Each is a ModelSpec."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from edgeproof.data import Dataset
from edgeproof.data.photos import Photos
from edgeproof.models.frontends.inputs import PixelRanges
from edgeproof.models.frontends.network import Network
from edgeproof.models.source import Source
from edgeproof.spec.detector import Detector, Layout
from edgeproof.spec.labels import Labels
from edgeproof.spec.layouts import (
    LAYOUTS,
    Answers,
    by_shapes,
    by_values,
    detectors_for,
    named,
    usual_preprocess,
    with_detector,
    wrong_label_count,
)
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import PIXEL_RANGES, Normalization
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable


class Readings:
    """`plain` takes one image, with no normalization yet. The data `sets` may name its classes."""

    def __init__(
        self,
        network: Network,
        source: Source,
        plain: ModelSpec,
        ranges: PixelRanges,
        sets: Sequence[Dataset | None],
    ) -> None:
        assert plain.image
        self.network, self.plain, self.preprocess = network, plain, plain.image.preprocess
        self._source, self._sets = source, sets
        self.decode, yolo = source.request.decoding, network.yolo
        self.layouts: Sequence[Layout] = yolo.layouts(plain.outputs) if yolo else LAYOUTS
        if isinstance(self.decode, str):
            self._require_plain_boxes()
            self.layouts = [self.decode]
        self.is_detector = bool(self.decode or (yolo and self.layouts))  # on the user's word, or the file's
        self.has_yolos_range = bool(yolo and not ranges.presumed)
        if self.has_yolos_range:
            own = source.request.pixel_options.in_order(PIXEL_RANGES["0..1"], self.preprocess.channels)
            ranges = PixelRanges(network.name, {"0..1": own}, "0..1")
        self.ranges = replace(ranges, is_order_open=False) if yolo else ranges

    @cached_property
    def fitting(self) -> list[Detector]:
        """By the outputs' shapes."""
        return [] if isinstance(self.decode, Path) else by_shapes(self.plain.outputs, self.layouts)

    def fed(self, normalization: Normalization) -> ModelSpec:
        """With no detector yet."""
        layout = "yolov8" if self.network.yolo else self.fitting[0].layout if self.fitting else "file"
        preprocess = self._source.request.resized(usual_preprocess(layout, self.preprocess))
        return with_image(self.plain, normalization=normalization, preprocess=preprocess)

    def of(self, fed: ModelSpec, answers: Answers) -> list[ModelSpec]:
        """Those that its outputs allow, the likeliest first. Raises for a wrong --decode or --labels."""
        if self.fitting and not self._source.weights.trained:
            found = by_values(self.fitting, fed, answers) or self.fitting
        elif self.decode:
            found = detectors_for(self.decode, fed, answers, self.network.name)
        else:
            found = by_values(self.fitting, fed, answers)
        readings, stated = self._labelled(fed, found), self._source.stated_labels
        if found and stated and not readings:
            raise wrong_label_count(stated, found[0], self.network.name)
        return readings

    def in_other_layouts(self, fed: ModelSpec, answers: Answers) -> list[ModelSpec]:
        others = [layout for layout in LAYOUTS if layout not in self.layouts]
        return self._labelled(fed, by_values(by_shapes(fed.outputs, others), fed, answers))

    def _labelled(self, fed: ModelSpec, detectors: Sequence[Detector]) -> list[ModelSpec]:
        return [with_detector(fed, one) for one in map(self._with_labels, detectors) if one]

    def _with_labels(self, detector: Detector) -> Detector | None:
        """None if those that the user states do not fit."""
        if self._source.stated_labels:
            return named(detector, self._source.stated_labels)
        if own := named(detector, self.network.yolo.labels if self.network.yolo else None):
            return own
        if detector.layout == "end2end":
            detector = named(detector, Labels.numbered(self._classes_chosen_among)) or detector
        nearby = self._source.nearby_labels  # which may be another model's
        of_data = (one.box_labels for one in self._sets if isinstance(one, Photos))
        candidates = nearby if nearby and len(nearby) == detector.classes else None, *of_data
        return next(filter(None, (named(detector, labels) for labels in candidates)), detector)

    @cached_property
    def _classes_chosen_among(self) -> int:
        """A list of detections shows only the classes that were found. The op that picks them sees all."""
        picks = [op for op in self.network.graph.ops if op.kind in ("ARG_MAX", "REDUCE_MAX")]
        return picks[-1].input.size // picks[-1].output.size if picks else 0

    def _require_plain_boxes(self) -> None:
        if (yolo := self.network.yolo) and yolo.task not in (None, "detect"):
            raise EdgeproofError(
                f"The task of {self.network.name} is {printable(str(yolo.task))}, and --decode {self.decode} "
                "is for plain boxes. Leave --decode out, or write your own --decode FILE.py."
            )


def with_image(spec: ModelSpec, **changes: object) -> ModelSpec:
    return spec.model_copy(update={"inputs": (spec.inputs[0].model_copy(update=changes),)})


def normalization_of(spec: ModelSpec) -> Normalization:
    assert spec.image and spec.image.normalization
    return spec.image.normalization
