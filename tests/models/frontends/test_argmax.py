"""An output that An ArgMax makes the holds classes, and not numbers."""

import json

import keras
import pytest

import edgeproof
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.models.lowering import lower
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.support.errors import EdgeproofError
from tests.colours import COLOURS
from tests.models.frontends.test_preprocessing import POOLED, colour_net, labelled, spec_of

pytestmark = pytest.mark.usefixtures("no_child")
RGB = 0, 1, 2
BLURRED = "p = GlobalAveragePool(a) m = Add(a, p) s = Sub(m, a)"  # each pixel has the photo's colour


def scores_of(built):
    return [
        (one.score.task, one.score.original, one.score.value)
        for file in built.manifest.files
        for one in file.verification.outputs
    ]


@pytest.mark.parametrize(
    ("ending", "shape"),
    [
        ("y = ArgMax<axis=1, keepdims=0>(s)", "[1,4,4]"),
        ("i = ArgMax<axis=1>(s) y = Cast<to=2>(i)", "[1,1,4,4]"),
    ],
)
def test_a_segmenter_is_scored_on_its_masks(tmp_path, command, ending, shape):
    path = colour_net(tmp_path, f"{BLURRED} {ending}", shape, RGB, "uint8" if "Cast" in ending else "int64")
    data, out = labelled(tmp_path, "masks"), tmp_path / "out"
    built = edgeproof.build(path, pixels="0..1", data=data, labels=COLOURS, int8=True, out=out)
    [output] = built.manifest.spec.outputs
    assert (output.kind, output.ids, output.labels.names) == ("classes", 3, COLOURS)
    assert all(task == "IoU" and min(figures) > 80 for task, *figures in scores_of(built))
    assert (out / "labels.txt").read_text().split() == [*COLOURS]
    for file in (path, built.file()):
        _, shown, _ = command(f"predict {file} {data}/images/0.png --pixels 0..1 --labels {out}/labels.txt")
        assert "a class at each position" in shown and "100.0%  blue" in shown


def test_a_classifier_is_scored_on_its_classes(tmp_path, command):
    path = colour_net(tmp_path, f"{POOLED} y = ArgMax<axis=1, keepdims=0>(f)", "[1]", RGB, "int64")
    data = labelled(tmp_path, "classes")
    built = edgeproof.build(path, pixels="0..1", data=data, labels=COLOURS, int8=True, out=tmp_path / "out")
    assert built.manifest.spec.outputs[0].shape == (1,)
    assert all(task == "top-1" and min(figures) > 90 for task, *figures in scores_of(built))
    _, shown, _ = command(f"predict {built.file()} {data}/green/0.png --json")
    assert [guess["label"] for guess in json.loads(shown)["classes"]] == ["green"]
    with pytest.raises(EdgeproofError, match="An ArgMax makes the"):
        spec_of(path, pixels="0..1", head="softmax")


def test_an_id_that_is_computed_with_is_a_value(tmp_path):
    path = colour_net(tmp_path, "i = ArgMax<axis=1>(a) c = Cast<to=1>(i) y = Mul(c, b)", "[1,1,4,4]", RGB)
    assert spec_of(path, pixels="0..1").outputs[0].kind == "values"


def test_keras_models_saved_models_and_tflite_files_show_theirs_too(tmp_path):
    x = keras.Input((4, 6, 3))
    model = keras.Model(x, keras.ops.argmax(keras.layers.Conv2D(5, 1)(x), axis=-1))
    model.save(tmp_path / "net.keras")
    model.export(str(tmp_path / "served"), verbose=False)
    (tflite := tmp_path / "net.tflite").write_bytes(write_graph(lower(model)))
    specs = [spec_of(tmp_path / name, pixels="0..1") for name in ("net.keras", "served", "net.tflite")]
    for spec in (*specs, Model.open(tflite, Hints("0..1")).spec):
        assert (spec.outputs[0].ids, spec.outputs[0].sides) == (5, (4, 6))
