"""What Ultralytics's exporters, and YOLOv5's, write into an .onnx or a .tflite."""

import ast
import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from edgeproof.spec.detector import Layout
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import Output

_MOST_BYTES = 1_000_000  # 10,000 classes take a third of that


@dataclass(frozen=True)
class YoloMetadata:
    labels: Labels
    task: str | None  # detect, segment, pose, obb or classify. YOLOv5 does not say.

    @classmethod
    def of(cls, entries: Mapping[str, Any]) -> Self | None:
        """In an .onnx, each value is Python's `str` of it."""
        names = _parsed(entries.get("names"))
        if isinstance(names, dict):  # by their number, which JSON makes a text
            by_number = {str(number): name for number, name in names.items()}
            names = [by_number.get(str(number)) for number in range(len(names))]
        if not ("stride" in entries and isinstance(names, list) and names and None not in names):
            return None
        labels = Labels(names=tuple(" ".join(str(name).split()) for name in names))
        return cls(labels, str(entries["task"]) if "task" in entries else None)

    @classmethod
    def in_onnx(cls, model: Any) -> Self | None:
        return cls.of({entry.key: entry.value for entry in model.metadata_props})

    @classmethod
    def in_tflite(cls, content: bytes) -> Self | None:
        """It is in a ZIP at the end, under a name that changes with the version."""
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                files = [archive.read(one) for one in archive.infolist() if one.file_size <= _MOST_BYTES]
        except (zipfile.BadZipFile, zlib.error):
            return None
        found = (_parsed(file.decode(errors="replace")) for file in files)
        return next(filter(None, (cls.of(entries) for entries in found if isinstance(entries, dict))), None)

    @classmethod
    def in_file(cls, content: bytes) -> Self | None:
        """Of either format."""
        if content[4:8] == b"TFL3":
            return cls.in_tflite(content)
        import onnx

        return cls.in_onnx(onnx.load_from_string(content))

    def layouts(self, outputs: Sequence[Output]) -> tuple[Layout, ...]:
        """Those that it may have, given its classes. None for another task, whose rows hold more."""
        sides = {side for output in outputs for side in output.shape[1:] if len(output.shape) == 3}
        if self.task is None:
            return ("yolov5",) if 5 + len(self.labels) in sides else ()
        # Only some versions say that a model is end to end, and with two classes the shapes do not tell.
        fields: dict[Layout, int] = {"end2end": 6, "yolov8": 4 + len(self.labels)}
        return tuple(layout for layout, count in fields.items() if count in sides and self.task == "detect")


def _parsed(value: Any) -> Any:
    """JSON, or a Python literal. No code is run."""
    if not isinstance(value, str):
        return value
    for parse in (json.loads, ast.literal_eval) if len(value) <= _MOST_BYTES else ():
        try:
            return parse(value)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            continue
    return None
