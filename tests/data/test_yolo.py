"""A detection data set gives its photos, and its label files are not taken for broken ones."""

import pytest
from PIL import Image

from edgeproof.data import open_dataset
from edgeproof.support.errors import EdgeproofError

BOX = "0 0.5 0.5 0.25 1e-1\n"
ULTRALYTICS = {
    "images/train/a.jpg": None,
    "images/val/b.jpg": None,
    "labels/train/a.txt": "",
    "labels/val/b.txt": BOX,
    "labels/val.cache": "",
    "data.yaml": "path: /elsewhere\ntrain: [images/train]\nval: val.txt\ntest:\n",
    "val.txt": "./images/val/b.jpg\n",
}
ROBOFLOW = {
    "train/images/a.jpg": None,
    "train/labels/a.txt": BOX,
    "valid/images/b.jpg": None,
    "README.roboflow.txt": "Exported",
    "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n",
}
DARKNET = {"obj/a.jpg": None, "obj/a.txt": BOX, "obj/b.jpg": None, "obj.names": "cat"}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(root / name) if text is None else (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("files", "name"),
    [(ULTRALYTICS, ""), (ULTRALYTICS, "data.yaml"), (ROBOFLOW, ""), (ROBOFLOW, "data.yaml"), (DARKNET, "")],
)
def test_each_layout_gives_its_photos_and_no_classes(tmp_path, capsys, files, name):
    photos = open_dataset(write(tmp_path, files) / name, split=None)
    assert [path.name for path in photos.paths] == ["a.jpg", "b.jpg"]
    assert photos.has_boxes and not (photos.names or photos.splits or capsys.readouterr().err)
    with pytest.raises(EdgeproofError, match="has boxes, and no classes"):
        photos.class_names()


def test_class_folders_with_boxes_in_them_stay_classes(tmp_path):
    photos = open_dataset(write(tmp_path, {"cat/a.jpg": None, "cat/a.txt": BOX, "dog/b.jpg": None}))
    assert (photos.strata(), photos.has_boxes) == (["cat", "dog"], True)


@pytest.mark.parametrize(
    ("text", "message"), [("[", "is not YAML"), ("- 1", "not a YOLO"), ("val: gone", "gone, which is not in")]
)
def test_a_bad_yaml_is_told(tmp_path, text, message):
    with pytest.raises(EdgeproofError, match=message):
        open_dataset(write(tmp_path, {"data.yaml": text}) / "data.yaml")
