import io
import json
import zipfile

import pytest

from edgeproof.spec.model import Output
from edgeproof.spec.yolo_metadata import YoloMetadata
from tests import detectors

ENTRIES = {
    "stride": 32,
    "task": "detect",
    "imgsz": [640, 640],
    "names": {0: "cat", 1: "crème brûlée", 2: "it's"},
}
NAMES = tuple(ENTRIES["names"].values())


def tflite_with(files):
    content = io.BytesIO(b"\0\0\0\0TFL3" + bytes(100))
    with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(
    ("files", "task"),
    [
        ({"metadata.json": json.dumps(ENTRIES, indent=2)}, "detect"),
        ({"labels.txt": "a\nb", "temp_meta.txt": str(ENTRIES)}, "detect"),
        ({"meta.txt": str({"stride": 32, "names": list(NAMES)})}, None),
    ],
)
def test_each_form_in_a_tflite(files, task):
    found = YoloMetadata.in_file(tflite_with(files))
    assert (found.labels.names, found.task) == (NAMES, task)


def test_an_onnx_file():
    assert (
        YoloMetadata.in_file(detectors.detector(metadata=True).SerializeToString()).labels.names
        == detectors.NAMES
    )
    assert not YoloMetadata.in_file(detectors.detector().SerializeToString())


@pytest.mark.parametrize("names", ["", "{", "[]", "{1: 'cat'}", "3", "[" * 5000, "{[]: 1}", "[str(1)]"])
def test_other_names_are_no_metadata(names):
    assert not YoloMetadata.of({"stride": "32", "names": names})


def test_a_tflite_with_no_zip_or_a_damaged_one():
    content = tflite_with({"metadata.json": json.dumps(ENTRIES)})
    assert not YoloMetadata.in_tflite(content[:108])
    assert not YoloMetadata.in_tflite(content[:160] + bytes(20) + content[180:])


@pytest.mark.parametrize(
    ("task", "shape", "layouts"),
    [
        ("detect", (1, 7, 8400), ("yolov8",)),
        ("detect", (1, 300, 6), ("end2end",)),
        (None, (1, 25200, 8), ("yolov5",)),
        (None, (1, 25200, 40), ()),  # YOLOv5's segmenter
        (None, (1, 3), ()),
        ("obb", (1, 300, 7), ()),
    ],
)
def test_the_layouts_that_it_allows(task, shape, layouts):
    metadata = YoloMetadata.of({"stride": 32, "names": list(NAMES)} | ({"task": task} if task else {}))
    assert metadata.layouts([Output(name="y", shape=shape)]) == layouts
