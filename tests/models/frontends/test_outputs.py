"""A file gives what the original gives. A head is added only on evidence, or when it is asked for."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from edgeproof.export.pipeline import Options, build, build_model
from edgeproof.models.request import ModelRequest
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from tests.colours import colour_model
from tests.models.frontends.test_formats import both, loaded, saved, small

pytestmark = pytest.mark.usefixtures("no_child")
LOSSES = keras.losses


@pytest.mark.parametrize(
    ("width", "ending", "loss", "head", "expected"),
    [
        (1, None, None, None, ("values", None, False)),
        (1, "sigmoid", "mse", None, ("values", None, False)),
        (1, None, LOSSES.BinaryCrossentropy(from_logits=True), None, ("classes", "sigmoid", False)),
        (3, None, LOSSES.BinaryCrossentropy(from_logits=True), None, ("scores", None, True)),
        (3, "sigmoid", None, None, ("scores", None, False)),
        (
            3,
            None,
            LOSSES.SparseCategoricalCrossentropy(from_logits=True),
            None,
            ("classes", "softmax", False),
        ),
        (3, None, LOSSES.categorical_crossentropy, "keep", ("classes", None, True)),
        (3, "log_softmax", None, None, ("classes", None, True)),
        (3, None, None, "sigmoid", ("scores", "sigmoid", False)),
        (3, "softmax", None, "softmax", ("classes", None, False)),
    ],
)
def test_the_ending_the_stored_loss_and_the_option_decide(
    tmp_path, capsys, width, ending, loss, head, expected
):
    model = small(keras, classes=width, head=ending)
    model.compile(loss=loss)
    [output] = loaded(saved(model, tmp_path / "net.keras"), pixels="0..1", head=head).spec.outputs
    assert (output.kind, output.added, output.logits) == expected
    assert (f"Adding a {output.added} to the model's output" in capsys.readouterr().err) == bool(
        output.added and not head
    )


@pytest.mark.parametrize("name", ["net.h5", "served"])
def test_keras_2_stores_its_loss_too(tmp_path, name):
    model = small(tf_keras, head=None)
    model.compile(loss=tf_keras.losses.CategoricalCrossentropy(from_logits=True))
    assert loaded(saved(model, tmp_path / name), pixels="0..1").spec.outputs[0].added == "softmax"


def test_classes_are_evidence_only_for_an_output_of_their_width(tmp_path, colour_photos):
    for model, added in (
        (colour_model(order=(2, 1, 0)), "softmax"),
        (small(keras, classes=8, head=None), None),
    ):
        path = saved(model, tmp_path / "net.keras")
        assert loaded(path, colour_photos, pixels="0..1").spec.outputs[0].added == added


def test_calibration_folders_that_the_model_cannot_tell_apart_are_no_evidence(tmp_path, colour_photos):
    for order, added in (((2, 1, 0), "softmax"), ((0, 0, 0), None)):
        path = saved(colour_model(order=order), tmp_path / "net.keras")
        assert loaded(path, calibration=colour_photos, pixels="0..1").spec.outputs[0].added == added


def two_by_three(k, as_dict=False):
    """Its names are in no alphabetical order."""
    k.utils.set_random_seed(0)
    window, gain = k.Input((20, 4), name="window"), k.Input((2,), name="gain")
    features = k.layers.Conv1D(8, 3, activation="relu")(window)
    joined = k.layers.Concatenate()([k.layers.GlobalAveragePooling1D()(features), gain])
    outputs = {
        "speed": k.layers.Dense(1, name="speed", bias_initializer=k.initializers.Constant(50))(joined),
        "kind": k.layers.Dense(3, name="kind")(joined),
        "trace": k.layers.Conv1D(2, 1, name="trace")(features),
    }
    if as_dict:
        return k.Model({"window": window, "gain": gain}, {f"{name}_out": y for name, y in outputs.items()})
    return k.Model([window, gain], list(outputs.values()))


@pytest.fixture(scope="module")
def arrays():
    random = np.random.default_rng(0)
    window, gain = random.normal(-40, 30, (80, 20, 4)), random.normal(0, 9, (80, 2))
    return {"window": window.astype(np.float32), "gain": gain.astype(np.float32)}


def test_several_inputs_and_outputs_keep_their_names_order_and_values(tmp_path, arrays):
    model = two_by_three(keras)
    model.compile(loss=["mse", LOSSES.SparseCategoricalCrossentropy(from_logits=True), "mae"])
    speed, kind, trace = (np.asarray(y) for y in model(list(arrays.values())))
    np.savez(tmp_path / "data.npz", **arrays, speed=speed + 2, kind=kind.argmax(1))
    request = ModelRequest(str(saved(model, tmp_path / "net.keras")))
    built = build(request, Options(int8=True, data=tmp_path / "data.npz", out=tmp_path / "out"))

    one = {name: values[:1] for name, values in arrays.items()}
    expected = {"speed": speed[:1], "kind": keras.ops.softmax(kind[:1]).numpy(), "trace": trace[:1]}
    for path in built.paths:
        if path.suffix == ".onnx":
            session = onnxruntime.InferenceSession(path)
            names = [end.name for end in (*session.get_inputs(), *session.get_outputs())]
            actual = dict(zip(expected, session.run(None, one), strict=True))
        else:
            interpreter = Interpreter(str(path))
            names = [
                end["name"] for end in interpreter.get_input_details() + interpreter.get_output_details()
            ]
            actual = interpreter.get_signature_runner()(**one)
        assert names == [*arrays, *expected]
        for name, values in expected.items():
            share = 0.05 if "int8" in path.name else 1e-5
            np.testing.assert_allclose(actual[name], values, atol=share * np.abs(values).max(), strict=True)
    scores = [
        one.score and (one.score.task, one.score.original)
        for one in built.manifest.files[0].verification.outputs
    ]
    assert scores == [("error", pytest.approx(2, abs=1e-3)), ("top-1", 100), None]


@both
def test_dicts_saved_models_and_tflite_files_name_their_ends(tmp_path, arrays, k):
    model = two_by_three(k, as_dict=True)
    expected = model({name: values[:1] for name, values in arrays.items()})
    model.export(str(tmp_path / "served"))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "served"), ["serving_default"])
    (tmp_path / "a.tflite").write_bytes(converter.convert())
    for path in (
        saved(model, tmp_path / "a.keras"),
        tmp_path / "served",
        tmp_path / "a.tflite",
    ):
        found = loaded(path)
        actual = found.adapter.run(tuple(arrays[end.name][0] for end in found.spec.inputs))
        assert len(actual) == len(found.adapter.graph().outputs) == 3
        for output, values in zip(found.spec.outputs, actual, strict=True):
            np.testing.assert_allclose(values, expected[output.name], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "head", "message"),
    [
        ({"int8": True}, None, "int8 needs samples of window, gain.*npz"),
        (
            {"int8": True, "calibration": "photos"},
            None,
            r"holds photos, and the model takes window \[1, 20, 4\]",
        ),
        ({"int8": True, "calibration": "one.npz"}, None, "too few different arrays"),
        ({}, "softmax", "does not name one of the outputs speed, kind, trace"),
        ({}, "speed=softmax", "the output speed, one value"),
    ],
)
def test_what_is_missing_is_named(tmp_path, colour_photos, arrays, options, head, message):
    np.savez(tmp_path / "one.npz", **{name: values[:1] for name, values in arrays.items()})
    places = {"photos": colour_photos, "one.npz": tmp_path / "one.npz"}
    options = Options(
        out=tmp_path / "out", **{key: places.get(value, value) for key, value in options.items()}
    )
    with pytest.raises(EdgeproofError, match=message):
        build_model(two_by_three(keras), "net", options, head=head)


def test_a_mask_is_scored_by_iou_and_gets_no_head(tmp_path):
    model = keras.Sequential([keras.Input((8, 12, 3)), keras.layers.Conv2D(1, 1)])
    model.set_weights([np.reshape([9.0, 0, -9], (1, 1, 3, 1)), np.zeros(1)])
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for index, photo in enumerate(np.random.default_rng(0).integers(0, 128, (12, 8, 12, 3), np.uint8) * 2):
        photo[..., 2] += 1
        Image.fromarray(photo).save(tmp_path / f"images/{index}.png")
        Image.fromarray(photo[..., 0] > photo[..., 2]).save(tmp_path / f"masks/{index}.png")
    built = build_model(
        model, "net", Options(int8=True, data=tmp_path, formats=("tflite",), out=tmp_path / ".out"), "0..1"
    )
    [output], [check] = built.manifest.spec.outputs, built.manifest.files[-1].verification.outputs
    assert (output.shape, output.added, check.score.task, check.score.original) == (
        (1, 8, 12, 1),
        None,
        "IoU",
        100,
    )
    assert check.score.value > 97 and not (built.folder / "labels.txt").exists()


def test_a_regressor_is_refused_with_its_measured_error(tmp_path, colour_photos):
    options = Options(int8=True, calibration=colour_photos, calibration_images=3, max_drop=0, out=tmp_path)
    with pytest.raises(CheckFailedError, match=r"has a relative error of \d\.\d%"):
        build_model(small(keras, classes=1, head=None), "age", options, "0..1")


def test_the_keyword_spotter_keeps_its_accuracy_in_int8(tmp_path, shared_data):
    calibration, data = shared_data / "keywords/calibration.npy", shared_data / "keywords/test.npz"
    options = Options(int8=True, calibration=calibration, data=data, out=tmp_path)
    built = build(str(shared_data / "models/keyword_spotter"), options)
    assert built.manifest.spec.inputs[0].kind == "array"
    for file in built.manifest.files:
        assert file.verification.original_top1 == 91.25 and file.verification.top1 > 90.25
