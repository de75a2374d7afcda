"""Numbers, several labels and masks, as people keep them beside their photos."""

import numpy as np
import pytest
from PIL import Image

from edgeproof.data import open_dataset
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ImageInput, ModelSpec, Output
from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.errors import EdgeproofError

IMAGE = ImageInput(name="x", preprocess=Preprocess(height=4, width=4, fit="stretch"), normalization=None)
AGE, POINT = Output(name="age", shape=(1, 1)), Output(name="point", shape=(1, 2))
TAGS = Output(name="y", shape=(1, 3), kind="scores", labels=Labels(names=("cat", "in door", "night")))
MOOD = Output(name="mood", shape=(1, 2), kind="classes", labels=Labels(names=("glad", "sad")))


def truths(path, *outputs):
    examples = open_dataset(path).examples(ModelSpec(inputs=(IMAGE,), outputs=outputs))
    return [[None if one is None else one.tolist() for one in truth] for _, truth in examples]


def table(folder, text):
    for name in "ab":
        Image.new("RGB", (4, 4)).save(folder / f"{name}.png")
    (folder / "truths.csv").write_text(text)
    return folder / "truths.csv"


@pytest.mark.parametrize(
    ("text", "outputs", "expected"),
    [
        ("a.png,31.5\nb.png,-2", [AGE], [[[31.5]], [[-2]]]),
        ("file;Age\na.png;31,5\nb.png;\N{MINUS SIGN}2", [AGE], [[[31.5]], [[-2]]]),
        (",path,x,y\n0,a.png,1,2\n1,b.png,3,4e1", [POINT], [[[1, 2]], [[3, 40]]]),
        ("a.png,1,2,3\nb.png,4,5,6", [AGE, POINT], [[[1], [2, 3]], [[4], [5, 6]]]),
        (
            "path,mood,age\na.png,Sad,3\nb.png,glad,4",
            [AGE, POINT, MOOD],
            [[[3], None, [1]], [[4], None, [0]]],
        ),
        ("a.png,cat|in door\nb.png,", [TAGS], [[[1, 1, 0]], [[0, 0, 0]]]),
        ('path,tags\na.png,"cat, in door"\nb.png,night cat', [TAGS], [[[1, 1, 0]], [[1, 0, 1]]]),
        ("path,night,cat,in door\na.png,0,1,1\nb.png,TRUE,FALSE,0", [TAGS], [[[1, 1, 0]], [[0, 0, 1]]]),
    ],
)
def test_a_table_gives_each_output_its_truth(tmp_path, text, outputs, expected):
    assert truths(table(tmp_path, text), *outputs) == expected


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        ("a.png,31\nb.png,old", AGE, "'old' for b.png, and the output age needs a number"),
        ("a.png,31\nb.png,nan", AGE, "'nan' for b.png"),
        ("a.png;1,234\nb.png;5", AGE, "may mark thousands or decimals"),
        ("a.png,1,2,3\nb.png,4,5,6", POINT, "3 columns beside the paths, and the model gives 2"),
        ("a.png,cat|dog\nb.png,cat", TAGS, "dog names none"),
        ("a.png,cat\na.png,night", TAGS, "lists a photo twice"),
    ],
)
def test_a_table_that_does_not_fit_says_why(tmp_path, text, output, message):
    with pytest.raises(EdgeproofError, match=message):
        truths(table(tmp_path, text), output)


def masked(root, levels, mode="L"):
    for folder in ("Images", "masks"):
        (root / folder).mkdir()
    Image.new("RGB", (8, 8)).save(root / "Images/a.jpg")
    mask = Image.fromarray(np.kron(np.reshape(levels, (2, 2)), np.ones((4, 4))).astype(np.uint8))
    if mode == "P":
        mask.putpalette(bytes(range(255, -1, -1)) * 3)
    mask.convert(mode).save(root / "masks/a_mask.png")
    return root


@pytest.mark.parametrize(
    ("levels", "mode", "width", "expected"),
    [
        ([0, 255, 255, 0], "L", 1, [[0], [1], [1], [0]]),
        ([0, 255, 255, 0], "RGB", 2, [0, 1, 1, 0]),
        ([0, 1, 1, 0], "L", 1, [[0], [1], [1], [0]]),
        ([0, 2, 255, 1], "P", 3, [0, 2, -1, 1]),
    ],
)
def test_a_mask_is_read_at_the_outputs_size(tmp_path, levels, mode, width, expected):
    output = Output(name="mask", shape=(1, 2, 2, width), kind="classes" if width > 1 else "scores")
    assert truths(masked(tmp_path, levels, mode), output) == [[expected]]


def test_a_mask_that_is_missing_or_has_other_classes_is_told(tmp_path):
    with pytest.raises(EdgeproofError, match="has the class 7, and the output mask has 3"):
        truths(masked(tmp_path, [0, 1, 2, 7]), Output(name="mask", shape=(1, 2, 2, 3), kind="classes"))
    Image.new("RGB", (8, 8)).save(tmp_path / "Images/b.jpg")
    with pytest.raises(EdgeproofError, match=r"b\.jpg has no mask"):
        open_dataset(tmp_path)
