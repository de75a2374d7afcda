"""Labelled boxes in any format: which class of a model each one is, and where it lies in the input."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from edgeproof.data.images import Orientation, orientation_of
from edgeproof.spec.boxes import GroundTruth, sizes
from edgeproof.spec.labels import Labels
from edgeproof.spec.preprocess import Corners, Preprocess, Size
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import plain_name, printable, some_of

ClassId: TypeAlias = int | str  # as a label gives it: YOLO's number, COCO's category id, or VOC's name

OVERSHOOT = 0.05  # of a photo's side. Real exports go a little past the edge, and are clipped.

_LEAST_PIXELS = 2  # a coordinate from here on is no share of a side
_PLACEHOLDER = re.compile(r"(class[ _]?)?\d+", re.IGNORECASE)  # Ultralytics's, where a data set has no names
_VOC_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


class LabelledBox(NamedTuple):
    corners: Corners
    class_id: ClassId
    where: str  # its file and its place there, for a message
    is_crowd: bool = False


class Annotations(ABC):
    """The labels of a set of photos. Nothing is parsed until it is asked for."""

    in_pixels: ClassVar[bool] = True

    def __init__(self, source: Path) -> None:
        self.source = source
        self._told: set[str] = set()

    @property
    @abstractmethod
    def names(self) -> Mapping[ClassId, str]:
        """Of the classes, in their order. Empty if the labels only number them."""

    @abstractmethod
    def boxes_in(self, photo: Path) -> Sequence[LabelledBox]: ...

    @abstractmethod
    def size_of(self, photo: Path) -> Size | None:
        """The width and height that its boxes count in, if the labels state any."""

    @abstractmethod
    def fingerprint(self, photo: Path) -> str:
        """Changes with the photo's boxes, and never fails on bad ones."""

    def class_fingerprint(self) -> str:
        """Of the names, where they are kept apart from the boxes."""
        return ""

    @abstractmethod
    def strays(self) -> Sequence[str]:
        """The labels that have no photo."""

    @abstractmethod
    def files(self) -> Iterable[Path]:
        """All that another machine needs to read the same labels."""

    @property
    def labels(self) -> Labels | None:
        return Labels(names=tuple(self.names.values())) if _are_real(self.names.values()) else None

    def places_in(self, model: Labels, photos: Iterable[Path]) -> dict[ClassId, int]:
        """Of each class in those photos, among the model's. Reads all their labels, so that faults show."""
        first_boxes: dict[ClassId, LabelledBox] = {}
        reach = 0.0
        for photo in photos:
            for box in self.boxes_in(photo):
                first_boxes.setdefault(box.class_id, box)
                reach = max(reach, *box.corners)
        self._check_strays(has_boxes=bool(first_boxes))
        if not first_boxes:
            return {}
        if self.in_pixels and reach < _LEAST_PIXELS:
            raise EdgeproofError(
                f"The boxes of {self.source} run from 0 to {reach:.2g}, and its format has them in pixels. "
                "Multiply them by the photo's width and height."
            )
        places = self._places(model)
        for class_id, box in first_boxes.items():
            if not 0 <= places.get(class_id, -1) < len(model):
                raise self._unknown_class(box, model)
        return {class_id: places[class_id] for class_id in first_boxes}

    def ground_truth(self, photo: Path, places: Mapping[ClassId, int], preprocess: Preprocess) -> GroundTruth:
        boxes, orientation = self.boxes_in(photo), orientation_of(photo)
        shares = self._shares(photo, boxes, orientation)
        has_area = sizes(shares).all(1)
        return GroundTruth(
            preprocess.to_input(shares[has_area] * np.tile(orientation.size, 2), orientation.size),
            classes=np.array([places[box.class_id] for box in boxes], np.intp)[has_area],
            is_crowd=np.array([box.is_crowd for box in boxes], bool)[has_area],
            photo=np.array(preprocess.placement(orientation.size)),
        )

    def _shares(self, photo: Path, boxes: Sequence[LabelledBox], orientation: Orientation) -> Array:
        """Of the upright photo's sides. They hold for a photo that was resized after it was labelled."""
        width, height = self.size_of(photo) or orientation.size
        shares: Array = np.reshape([box.corners for box in boxes], (-1, 4)) / [width, height, width, height]
        for box, corners in zip(boxes, shares, strict=True):
            if not (np.all(abs(corners - 0.5) <= 0.5 + OVERSHOOT) and np.all(corners[:2] <= corners[2:])):
                left, top, right, bottom = (f"{corner:g}" for corner in box.corners)
                raise EdgeproofError(
                    f"{box.where}: the box from ({left}, {top}) to ({right}, {bottom}) does not lie in "
                    f"{printable(photo.name)}, which is {width} x {height}. Fix the box, or the stated size."
                )
        shares = shares.clip(0, 1)
        own_width, own_height = orientation.size
        is_sideways = (width - height) * (own_width - own_height) < 0
        if is_sideways and orientation.swaps_sides:
            return orientation.upright(shares)
        if is_sideways and boxes and (height, width) == orientation.size:
            raise EdgeproofError(
                f"{boxes[0].where} is for a photo of {width} x {height}, and {photo} is {height} x {width}. "
                "Turn the photo as it was labelled, or swap the stated width and height."
            )
        return shares

    def _places(self, model: Labels) -> Mapping[ClassId, int]:
        if not self.labels:
            return self._numbered_places(len(model))
        if _are_real(model.names):
            return self._named_places(model)
        if len(self.names) == len(model):
            return self._in_order()
        return self._places_among(len(model))

    def _in_order(self) -> Mapping[ClassId, int]:
        return {class_id: place for place, class_id in enumerate(self.names)}

    def _numbered_places(self, classes: int) -> Mapping[ClassId, int]:
        """For labels that have numbers for names."""
        if not self.names:
            return {place: place for place in range(classes)}
        if len(self.names) == classes:
            return self._in_order()
        self._tell(
            f"{self.source} has {len(self.names)} classes, and the model {classes}: going by their numbers."
        )
        return {class_id: int(re.sub(r"\D", "", name)) for class_id, name in self.names.items()}

    def _named_places(self, model: Labels) -> Mapping[ClassId, int]:
        found, in_order = self._by_name(model), self._in_order()
        # A name may stand twice in the model's list, as that of Roboflow's dummy category does.
        for skipped in (0, 1):
            if model.names[skipped:] == tuple(self.names.values()):
                return {class_id: place + skipped for class_id, place in in_order.items()}
        # A few are spelt otherwise, and the rest show that the order is the same.
        is_same_list = len(self.names) == len(model) and found.items() <= in_order.items()
        if is_same_list and len(model) / 2 <= len(found) < len(model):
            pairs = [
                f"{self.names[one]} as {model.names[in_order[one]]}" for one in in_order if one not in found
            ]
            self._tell(f"In {self.source}, reading {some_of(pairs)}, which has its place in the model.")
            return in_order
        return found

    def _places_among(self, classes: int) -> Mapping[ClassId, int]:
        """For a model with no names, and another number of classes than the labels."""
        coco = Labels.coco()
        if classes == len(coco) and len(found := self._by_name(coco)) == len(self.names):
            self._tell(
                f"Assuming that the model's {classes} classes are COCO's. "
                "If they are not, pass --labels FILE."
            )
            return found
        raise EdgeproofError(
            f"{self.source} has {len(self.names)} classes, and the model has {classes} with no names, so it "
            "is unclear which is which. List the model's in --labels FILE, or check --decode."
        )

    def _by_name(self, model: Labels) -> dict[ClassId, int]:
        spelt = Labels(names=tuple(map(_spelling, model.names)))
        found = {
            one: model.places_of(name) or spelt.places_of(_spelling(name)) for one, name in self.names.items()
        }
        return {class_id: places[0] for class_id, places in found.items() if len(places) == 1}

    def _unknown_class(self, box: LabelledBox, model: Labels) -> EdgeproofError:
        if self.labels and box.class_id in self.names:
            return EdgeproofError(
                f"{box.where}: {printable(self.names[box.class_id])} is not one of the model's classes "
                f"({some_of(list(model.names), 5)}). Rename it, or list the model's in --labels FILE."
            )
        is_unlisted = bool(self.names) and box.class_id not in self.names
        owner, count = ("the data set", len(self.names)) if is_unlisted else ("the model", len(model))
        return EdgeproofError(
            f"{box.where}: there is no class {printable(str(box.class_id))}, since {owner} has {count}. "
            f"Number them from 0 to {count - 1}, or give the labels that the model was trained on."
        )

    def _check_strays(self, has_boxes: bool) -> None:
        if not (strays := self.strays()):
            return
        others = f" ({len(strays)} labels have none)" * (len(strays) > 1)
        message = (
            f"{printable(strays[0])} has no photo{others}. Give each label its photo's name, or remove it."
        )
        if not has_boxes:
            raise EdgeproofError(message)
        self._tell(message)

    def _tell(self, message: str) -> None:
        """Once, however often the photos are read."""
        if message not in self._told:
            self._told.add(message)
            note(message)


def _are_real(names: Iterable[str]) -> bool:
    return not all(map(_PLACEHOLDER.fullmatch, names))


def _spelling(name: str) -> str:
    """Darknet and Pascal VOC have their own for some of COCO's classes, such as pottedplant."""
    joined = re.sub("[ -]", "", plain_name(name))
    return _VOC_SPELLINGS.get(joined, joined)
