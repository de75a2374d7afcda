"""Pascal VOC's labels: an XML file for each photo."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from edgeproof.data.annotations import ClassId, LabelledBox
from edgeproof.data.label_files import LabelFiles, class_file_in
from edgeproof.spec.labels import Labels
from edgeproof.spec.preprocess import Size
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable, read_text

_CORNERS = "xmin", "ymin", "xmax", "ymax"
_BACKGROUNDS = (
    "background",
    "__background__",
    "_background_",
    "__ignore__",
)  # which lists of classes start with


class VocLabels(LabelFiles):
    """A `difficult` object counts as a crowd: to find it is neither right nor wrong."""

    suffix = ".xml"

    @staticmethod
    def folder_names(photos: str) -> Sequence[str]:
        is_usual = photos.lower() in ("jpegimages", "images", "img", "imgs")
        return ("Annotations", "annotations", "xmls", "labels") if is_usual else ()

    @staticmethod
    def is_one(start: bytes) -> bool:
        return b"<annotation" in start

    @cached_property
    def names(self) -> Mapping[ClassId, str]:
        """Sorted, as VOC's own are, unless a list that holds them all gives their order."""
        used = {str(box.class_id) for photo in self._photos for box in self.boxes_in(photo)}
        file = class_file_in(self.homes)
        listed = (
            [name for name in Labels.read(file).names if name.lower() not in _BACKGROUNDS] if file else []
        )
        in_order = sorted(used, key=int if all(map(str.isdecimal, used)) else str)
        return {name: name for name in (listed if used <= set(listed) else in_order)}

    def size_of(self, photo: Path) -> Size | None:
        """Labelling tools write 0 where they could not tell."""
        if not (file := self.file_of(photo)):
            return None
        root = _parsed(file)
        try:
            width, height = (round(float(root.findtext(f"size/{side}", ""))) for side in ("width", "height"))
        except (ValueError, OverflowError):
            return None
        return (width, height) if min(width, height) > 0 else None

    def boxes_in(self, photo: Path) -> Sequence[LabelledBox]:
        if not (file := self.file_of(photo)):
            return []
        objects = enumerate(_parsed(file).findall("object"), 1)
        return [_box(element, f"{printable(str(file))}, object {number}") for number, element in objects]


def _box(element: ElementTree.Element, where: str) -> LabelledBox:
    name = " ".join(element.findtext("name", "").split())
    try:
        left, top, right, bottom = (float(element.findtext(f"bndbox/{corner}", "")) for corner in _CORNERS)
    except ValueError:
        raise EdgeproofError(
            f"{where}, has no box. Give its <bndbox> a number in {', '.join(_CORNERS)}."
        ) from None
    if not name:
        raise EdgeproofError(f"{where}, has no class. Give it a <name>.")
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    # The first pixel is 1, and a box holds both of its corners. Many tools write 0 all the same.
    return LabelledBox(
        (left - 1 if left else 0, top - 1 if top else 0, right, bottom), name, where, is_difficult
    )


def _parsed(file: Path) -> ElementTree.Element:
    text = read_text(file).strip() or "<annotation/>"
    if "<!ENTITY" in text:  # which may expand without end
        raise EdgeproofError(f"{file} declares entities, which labels do not need. Remove its DOCTYPE.")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise EdgeproofError(f"{file} is not XML ({error}). Fix it, or export it again.") from None
    if root.tag != "annotation":
        raise EdgeproofError(f"{file} is not a Pascal VOC <annotation>. Export it in that format.")
    return root
