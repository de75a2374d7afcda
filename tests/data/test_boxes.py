"""Labelled boxes in each format and layout, their classes in a model, and the faults that they may have."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from edgeproof.data import open_dataset
from edgeproof.export.sampling import Sampling
from edgeproof.spec.boxes import GroundTruth
from edgeproof.spec.detector import Detector
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ImageInput, ModelSpec, Output
from edgeproof.spec.preprocess import Preprocess, check_resizing
from edgeproof.study import cluster
from edgeproof.support.errors import EdgeproofError

SIZE = 200, 100
PETS = Labels(names=("cat", "dog"))
CORNERS = [50, 20, 150, 60]
DOG = "1 0.5 0.4 0.5 0.4\n"


def coco(name="b.jpg", categories=((3, "cat"), (7, "dog")), size=SIZE, **box):
    image = {"id": 9, "file_name": name, "width": size[0], "height": size[1]}
    box = {"image_id": 9, "category_id": 7, "bbox": [50, 20, 100, 40], "segmentation": [[1, 2]]} | box
    keys = "id", "name", "supercategory"
    listed = [dict(zip(keys, category, strict=False)) for category in categories]
    return json.dumps({"images": [image], "annotations": [box], "categories": listed})


def voc(name="dog", corners=(51, 21, 150, 60), size=SIZE, more=""):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    sides = "<width>{}</width><height>{}</height>".format(*size)
    one = f"<object><name>{name}</name>{more}<bndbox>{box}</bndbox></object>"
    return f"<annotation><size>{sides}</size>{one}</annotation>"


ULTRALYTICS = {
    "images/train/a.jpg": None,
    "images/val/b.jpg": None,
    "labels/train/a.txt": "never read",
    "labels/val/b.txt": DOG,
    "labels/val.cache": "",
    "data.yaml": "path: /elsewhere\ntrain: [images/train]\nval: val.txt\ntest:\nnames:\n  1: dog\n  0: cat\n",
    "val.txt": "./images/val/b.jpg\n",
}
ROBOFLOW = {
    "train/images/a.jpg": None,
    "valid/images/b.jpg": None,
    "valid/labels/b.txt": DOG,
    "README.roboflow.txt": "Exported",
    "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test\nnc: 2\nnames: [cat, dog]",
}
COCO = {
    "train2017/a.jpg": None,
    "val2017/b.jpg": None,
    "annotations/instances_train2017.json": coco("a.jpg", bbox="never read"),
    "annotations/instances_val2017.json": coco(),
    "annotations/person_keypoints_val2017.json": coco(category_id=3),
}
ROBOFLOW_COCO = {
    "train/a.jpg": None,
    "train/_annotations.coco.json": coco("a.jpg"),
    "valid/b.jpg": None,
    "valid/_annotations.coco.json": coco(
        categories=((0, "dog", "none"), (1, "cat", "dog"), (2, "dog", "dog")), category_id=2
    ),
}
VOC = {
    "JPEGImages/a.jpg": None,
    "JPEGImages/b.jpg": None,
    "Annotations/a.xml": "never read",
    "Annotations/b.xml": voc(),
    "ImageSets/Main/train.txt": "a\n",
    "ImageSets/Main/val.txt": "b\n",
    "ImageSets/Main/dog_val.txt": "a -1\n",
    "labels.txt": "__ignore__\n_background_\ncat\ndog\n",
}
WITH_SPLITS = [
    *((files, "") for files in (ULTRALYTICS, ROBOFLOW, COCO, ROBOFLOW_COCO, VOC)),
    *((files, "data.yaml") for files in (ULTRALYTICS, ROBOFLOW)),
]
ONE_SPLIT = [
    (ULTRALYTICS, "images/val"),
    (ROBOFLOW, "valid"),
    (ROBOFLOW, "valid/images"),
    (COCO, "val2017"),
    (COCO, "annotations/instances_val2017.json"),
    (ROBOFLOW_COCO, "valid"),
    ({"obj/b.jpg": None, "obj/b.txt": DOG, "obj.names": "cat\ndog"}, "obj"),
    ({"b.jpg": None, "b.txt": DOG, "classes.txt": "cat\ndog"}, ""),
    ({"images/b.jpg": None, "result.json": coco("C:\\upload\\b.jpg")}, "result.json"),
    ({"images/b.jpg": None, "result.json": coco("images/b.jpg")}, ""),
    ({"b.jpg": None, "b.xml": voc(size=(0, 0)), "classes.txt": "cat\ndog"}, ""),
]


def write(root, files):
    for seed, (name, text) in enumerate(files.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", SIZE, seed).save(root / name) if text is None else (root / name).write_text(text)
    return root


def spec_of(labels=PETS, size=SIZE):
    preprocess = Preprocess(width=size[0], height=size[1], fit="stretch")
    return ModelSpec(
        inputs=(ImageInput(name="x", preprocess=preprocess, normalization=None),),
        outputs=(Output(name="y", shape=(1, 4 + len(labels), 10)),),
        detector=Detector(layout="yolov8", labels=labels, outputs=("y",)),
    )


def truths(path, labels=PETS):
    return [GroundTruth.unpacked(rows) for _, (rows,) in open_dataset(path).examples(spec_of(labels))]


def one_photo(root, label):
    """With a label in whichever format, or a dict of files."""
    name = {"{": "coco.json", "<": "b.xml"}.get(str(label)[:1], "labels/b.txt")
    files = label if isinstance(label, dict) else {name: label}
    return write(root, {"images/b.jpg" if "labels/" in "".join(files) else "b.jpg": None, **files})


@pytest.mark.parametrize(("files", "name"), WITH_SPLITS + ONE_SPLIT)
def test_each_layout_gives_the_box_and_the_names(tmp_path, capsys, files, name):
    path = write(tmp_path, files) / name
    [truth] = truths(path, Labels(names=("Dog", "bird", "cat")))
    np.testing.assert_allclose(truth.boxes, [CORNERS])
    assert (truth.classes, open_dataset(path).box_labels, capsys.readouterr().err) == ([0], PETS, "")
    assert truths(path, Labels.numbered(2))[0].classes == [1]
    with pytest.raises(EdgeproofError, match="has boxes, and no classes"):
        open_dataset(path).class_names()


@pytest.mark.parametrize(("files", "name"), WITH_SPLITS)
def test_val_is_scored_and_train_calibrates(tmp_path, files, name):
    path = write(tmp_path, files) / name
    both, alone = (Sampling.of(*paths, True, 10, 0) for paths in ((path, None), (None, path)))
    sets = *pickle.loads(pickle.dumps(both)).candidates(), *alone.candidates(), open_dataset(path, None)
    assert [sorted(one.stem for one in photos.paths) for photos in sets] == [["b"], ["a"], ["a"], ["a", "b"]]
    assert len({photos.sha256() for photos in sets[:2]}) == 2


@pytest.mark.parametrize(("files", "name"), WITH_SPLITS + ONE_SPLIT)
def test_a_cluster_gets_the_same_data_set(tmp_path, files, name):
    path, node = write(tmp_path / "here", files) / name, tmp_path / "node"
    for sent, content in cluster._samples(path):
        (node / sent).parent.mkdir(parents=True, exist_ok=True)
        (node / sent).write_bytes(content)
    assert open_dataset(node / cluster._name(path)).sha256() == open_dataset(path).sha256()


@pytest.mark.parametrize(
    "label",
    [
        DOG + "\n" + DOG,
        "1.0\t0.5 0.4 0.5 0.4 0.87",  # with a confidence
        "1 0.25 0.2 0.75 0.3 0.5 0.6",  # a polygon
        "1 0.25 0.4 0.5 0.2 0.75 0.4 0.5 0.6 0.9",  # a turned box, with a confidence
        "1 0.5 0.4 0.5 0.4 0.3 0.3 2 0 0 0",  # with keypoints
        {"labels/b.txt": "1 0.5 0.4 0.5 0.4 0.3 0.3", "data.yaml": "names: [cat, dog]\nkpt_shape: [1, 2]"},
        {"labels/b.txt": DOG, "data.yaml": "val: images\nnames: [no, dog]"},
        coco(size=(400, 200), bbox=["100", 40, 200, 80]),  # resized since
        voc(more="<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"),
    ],
)
def test_each_form_of_a_box(tmp_path, label):
    [truth] = truths(one_photo(tmp_path, label))
    np.testing.assert_allclose(truth.boxes, [CORNERS])
    assert (truth.classes, truth.is_crowd) == ([1], [False])


@pytest.mark.parametrize("label", [coco(iscrowd=1), voc(more="<difficult>1</difficult>")])
def test_crowds(tmp_path, label):
    assert truths(one_photo(tmp_path, label))[0].is_crowd == [True]


@pytest.mark.parametrize(
    "label", ["1 0.5 0.5 1.02 1", coco(bbox=[-2, 0, 204, 101]), voc(corners=(0, 0, 201, 101))]
)
def test_a_slight_overshoot_is_clipped(tmp_path, label):
    np.testing.assert_allclose(truths(one_photo(tmp_path, label))[0].boxes, [[0, 0, *SIZE]])


def test_empty_and_missing_files_are_photos_with_no_object_and_a_stray_is_told_once(tmp_path, capsys):
    others = {"images/c.jpg": None, "labels/c.txt": "", "images/d.jpg": None, "labels/e.txt": DOG}
    photos = open_dataset(one_photo(tmp_path, {"labels/b.txt": DOG, **others}))
    for _ in range(2):
        assert [len(rows) - 1 for _, (rows,) in photos.examples(spec_of())] == [1, 0, 0]
    assert capsys.readouterr().err.count("e.txt has no photo") == 1


@pytest.mark.parametrize(
    ("label", "model", "place"),
    [
        (coco(categories=[(18, "dog")], category_id=18), Labels.numbered(80), 16),
        (coco(categories=[(18, "dog")], category_id=18), Labels.numbered(90), 17),
        (coco(categories=[(18, "dog")], category_id=18), Labels.numbered(91), 18),
        (ROBOFLOW_COCO["valid/_annotations.coco.json"], Labels.numbered(3), 2),
        (ROBOFLOW_COCO["valid/_annotations.coco.json"], Labels(names=("dog", "cat", "dog")), 2),
        (voc("tvmonitor"), Labels.coco(), 62),
        (voc("pottedplant"), Labels.numbered(80), 58),
        ({"labels/b.txt": DOG, "classes.txt": "cat\ndgo"}, PETS, 1),
    ],
)
def test_classes_find_their_place_in_the_model(tmp_path, label, model, place):
    assert truths(one_photo(tmp_path, label), model)[0].classes == [place]


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (DOG + "1 100 40 100 40", r"b.txt, line 2, has 100, 40.*pixels, divide"),
        ("1 0.5 1.3 0.5 0.4", "b.txt, line 1, has 1.3"),
        (DOG + "1 0.5 nan 0.5 0.4", "line 2, has nan"),
        ("dog 0.5 0.4 0.5 0.4", "line 1, is not a box"),
        ("1 0.5 0.4 0.5 0.4 0.3 0.3 0.9", "keypoints, or a polygon"),
        ("2 0.5 0.4 0.5 0.4", "line 1: there is no class 2, since the model has 2"),
        ("", "has a box in its labels"),
        ({"labels/b.jpg.txt": DOG}, "b.jpg.txt has no photo"),
        ({"labels/b.txt": DOG, "classes.txt": "Hund\nKatze"}, "line 1: Katze is not one of the model's"),
        ({"labels/b.txt": DOG, "data.yaml": "nc: 3\nnames: [a, b]"}, "another `nc`"),
        (coco(bbox=[50, 20, 190, 60]), r"annotations\[0\]: the box .* 200 x 100"),
        (coco(bbox=[0.2, 0.2, 0.5, 0.4]), "has them in pixels"),
        (coco(bbox=[1, 2]), r"annotations\[0\].bbox"),
        (coco(category_id=4), "category_id 4 is unknown"),
        (coco(image_id=4), "image_id 4 has no photo"),
        (coco("gone.jpg"), "gone.jpg, which are not near it"),
        (coco(size=(100, 200), bbox=[9, 9, 9, 9]), "Turn the photo"),
        (coco()[:-5], "is not UTF-8 JSON"),
        (voc(corners=(150, 21, 51, 60)), "b.xml, object 1: the box"),
        (voc(corners=("", 21, 51, 60)), "b.xml, object 1, has no box"),
        (voc()[:-5], "b.xml is not XML"),
        ('<!DOCTYPE a [<!ENTITY b "dog">]>' + voc("&b;"), "declares entities"),
    ],
)
def test_bad_labels_are_named(tmp_path, label, message):
    with pytest.raises(EdgeproofError, match=message):
        truths(one_photo(tmp_path, label))


def test_a_model_with_no_names_and_other_classes_is_not_guessed_at(tmp_path):
    with pytest.raises(EdgeproofError, match="unclear which is which"):
        truths(write(tmp_path, ROBOFLOW), Labels.numbered(5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "is not YAML"),
        ("- 1", "not a YOLO"),
        ("names: [a]", "no photos"),
        ("val: gone", "gone, which is not"),
    ],
)
def test_a_bad_yaml_is_told(tmp_path, text, message):
    with pytest.raises(EdgeproofError, match=message):
        open_dataset(write(tmp_path, {"data.yaml": text}) / "data.yaml")


def test_the_hash_covers_boxes_and_names(tmp_path):
    changes = {}, {"valid/labels/b.txt": "0" + DOG[1:]}, {"data.yaml": "val: valid/images\nnames: [dog, cat]"}
    assert len({open_dataset(write(tmp_path, ROBOFLOW | change)).sha256() for change in changes}) == 3


def test_a_model_with_no_decoder_gets_the_photos_alone(tmp_path, capsys):
    photos, spec = (
        open_dataset(one_photo(tmp_path, "1 9 9 9 9")),
        spec_of().model_copy(update={"detector": None}),
    )
    photos.note_unscored(spec)
    assert [truth for _, truth in photos.examples(spec)] == [(None,)]
    assert "--decode" in capsys.readouterr().err


def test_class_folders_with_boxes_in_them_stay_classes(tmp_path):
    photos = open_dataset(write(tmp_path, {"cat/a.jpg": None, "cat/a.txt": DOG, "dog/b.jpg": None}))
    assert (photos.classes(PETS), photos.has_boxes) == ([0, 1], True)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("is_of_stored", [False, True])
def test_a_box_covers_its_object_in_a_turned_photo(tmp_path, orientation, is_of_stored):
    stored, exif = Image.new("L", SIZE), Image.Exif()
    stored.paste(255, (10, 20, 70, 50))
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(tmp_path / "b.png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "b.png"))
    labelled = stored if is_of_stored else upright
    left, top, right, bottom = labelled.getbbox()
    write(tmp_path, {"b.xml": voc(corners=(left + 1, top + 1, right, bottom), size=labelled.size)})
    [(_, (rows,))] = open_dataset(tmp_path).examples(spec_of(size=upright.size))
    np.testing.assert_allclose(GroundTruth.unpacked(rows).boxes, [upright.getbbox()], atol=1e-4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    fit=st.sampled_from(["stretch", "crop", "pad"]),
    fraction=st.sampled_from([1.0, 0.8]),
    size=st.tuples(st.integers(60, 200), st.integers(60, 200)),
)
def test_boxes_go_into_the_input_as_pixels_do_and_come_back(fit, fraction, size):
    preprocess = Preprocess(width=48, height=40, channels=1, fit=fit, fraction=fraction, resample="nearest")
    box, photo = np.tile(size, 2) // 2 + [-15, -9, 5, 18], Image.new("L", size)
    photo.paste(255, tuple(box.tolist()))
    inside = preprocess.to_input(box, size)
    np.testing.assert_allclose(Image.fromarray(preprocess.apply(photo)[..., 0]).getbbox(), inside, atol=0.501)
    np.testing.assert_allclose(preprocess.to_photo(inside, size), box)


@pytest.mark.parametrize(("colour", "pixel"), [(None, [0] * 3), (114, [114] * 3), ("1, 2,3", [1, 2, 3])])
def test_the_letterbox_takes_a_colour(colour, pixel):
    preprocess = Preprocess(width=8, height=8).overridden("pad", None, None, colour)
    assert preprocess.apply(Image.new("RGB", SIZE, "white"))[0, 0].tolist() == pixel


@pytest.mark.parametrize(("fit", "colour"), [(None, "grey"), (None, 256), (None, (1, 2)), ("crop", 0)])
def test_a_bad_colour_is_told(fit, colour):
    with pytest.raises(EdgeproofError, match="--pad-color"):
        check_resizing(fit, None, None, colour)
