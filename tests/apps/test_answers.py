"""The generated code gives what `predict` does: in a bare Python, in Chromium and on a JVM."""

import json
import re
import subprocess
import sys
from symtable import symtable

import numpy as np
import pytest
from PIL import Image

import edgeproof
from edgeproof.data.images import read_image, read_pixels
from edgeproof.data.sample_photos import sample_photo
from edgeproof.runtime_bench import drawing
from edgeproof.runtime_bench.model import Model
from tests import detectors
from tests.apps import runners
from tests.apps.cases import Case

pytestmark = pytest.mark.usefixtures("no_child")

MADE_UP = (
    *("photos", "resizes", "classifier", "readings", "masks", "integers", "own decoder"),
    *("yolov5", "yolov5 logits", "yolov8 and more", "yolov8 integers", "end2end", "boxes-scores"),
)
BUILT = "mobilenet", "detector", "keyword spotter"
PORTED = {
    "decoder.js": """export function decode([table], height) {
        return Array.from({ length: table.length / 7 }, (_, i) => {
            const [corners, scores] = [table.slice(7 * i, 7 * i + 4), table.slice(7 * i + 4, 7 * i + 7)];
            const score = Math.max(...scores);
            return { corners: corners.map((one) => one * height), index: scores.indexOf(score), score };
        });
    }""",
    "Decoder.kt": """outputs[0].asList().chunked(7).map { row ->
        val (left, top, right, bottom) = row.map { it * height }
        val scores = row.drop(4)
        Candidate(Corners(left, top, right, bottom), scores.indexOf(scores.max()), scores.max())
    }""",
}


@pytest.fixture(scope="session")
def built(root, mobilenet_build, shared_data):
    """By `build` itself. The detector is for an NPU, so that its output has parts."""
    (folder := root / "built").mkdir()
    photos = [folder / "cat.jpg", folder / "coffee.png", folder / "squares.png"]
    sample_photo("skimage/data/chelsea.png").save(photos[0])
    sample_photo("skimage/data/coffee.png").rotate(90, expand=True).save(photos[1])
    detectors.photo(0)[0].resize((301, 187)).save(photos[2])
    data = detectors.write_photos(folder / "squares", train=12, val=12)
    detector = edgeproof.build(
        detectors.write_detector(folder / "squares.onnx", metadata=True),
        for_="npu",
        data=data,
        out=folder / "detector",
    )
    assert detector.manifest.files[-1].quantization.outputs[0].parts
    np.savez(folder / "words.npz", x=np.load(shared_data / "keywords/test.npz")["x"][::200], y=np.zeros(4))
    spotter = edgeproof.build(
        shared_data / "models/keyword_spotter",
        int8=True,
        calibration=shared_data / "keywords/calibration.npy",
        out=folder / "spotter",
    )
    return {
        "mobilenet": Case(mobilenet_build, tuple(photos[:2])),
        "detector": Case(detector.folder, tuple(photos[2:])),
        "keyword spotter": Case(spotter.folder, (folder / "words.npz",)),
    }


def write(case, lang, out):
    """The app, and what `predict` says with the same file."""
    app = edgeproof.app(case.folder, lang=lang, out=out, decode=case.decode if lang == "python" else None)
    return app, edgeproof.predict(app.model, case.samples, decode=case.decode)


def as_json(prediction):
    return json.loads(json.dumps(prediction.to_dict()))


def assert_close(found, expected, tolerance=1e-4):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_close(found[key], value, tolerance)
    elif isinstance(expected, list) and expected and isinstance(expected[0], dict):
        assert [one["index"] for one in found] == [one["index"] for one in expected]
        for one, other in zip(found, expected, strict=True):
            assert_close(one, other, tolerance)
    elif isinstance(expected, str):
        assert found == expected
    else:
        np.testing.assert_allclose(np.ravel(found), np.ravel(expected), atol=tolerance, rtol=1e-5)


def tolerance_of(sample):
    """Pixels are exact, but that a browser may round a 16-bit level the other way."""
    return 1 if getattr(sample[0], "name", None) == "deep.png" else 1e-4


def assert_pixels(app, sample, tensors):
    model = Model.open(app.model)
    if model.spec.image:
        [expected] = model.encode((read_pixels(model.spec.image.preprocess, sample[0]),))
        assert_close(tensors[0], expected.astype(float), tolerance_of(sample))


def over_photo(prediction, output):
    """The mask that `predict --draw` paints, with its background."""
    classes = drawing._classes_of(output, prediction.outputs[output.name])
    classes[classes < 0] = 0 if output.has_background else -1
    photo = read_image(prediction.path)
    return drawing._onto_photo(classes, prediction.spec.image.preprocess, photo, photo)


def check_python(python, case, out):
    app, expected = write(case, "python", out)
    done = python(app.paths[0], *case.samples)
    assert done.stdout.splitlines() == [json.dumps(one.to_dict()) for one in expected], done.stderr


@pytest.mark.parametrize("name", MADE_UP)
def test_python_prints_what_predict_does(made_up, python, tmp_path, name):
    check_python(python, made_up[name], tmp_path)


@pytest.mark.parametrize("name", ["readings", "yolov8 integers"])
def test_python_runs_an_onnx_file_if_there_is_no_other(made_up, python, tmp_path, name):
    case = made_up[name]
    check_python(python, Case(case.folder / "model.onnx", case.samples), tmp_path)


@pytest.mark.peer  # the builds are those that the browser and the JVM need
@pytest.mark.parametrize("name", BUILT)
def test_python_on_built_models(built, python, tmp_path, name):
    check_python(python, built[name], tmp_path)


def test_python_lays_a_mask_over_the_photo(made_up, python, tmp_path):
    _, (expected, _) = write(made_up["masks"], "python", tmp_path)
    script = f"from predict import *; print(Model().mask(Image.open('{expected.path}')).tolist())"
    mask = json.loads(python("-c", script, cwd=tmp_path).stdout)
    assert mask == over_photo(expected, expected.spec.outputs[0]).tolist() and mask[0][0] == -1


def globals_read_in(scope):
    yield from (one.get_name() for one in scope.get_symbols() if one.is_referenced() and one.is_global())
    for inner in scope.get_children():
        yield from globals_read_in(inner)


def test_python_passes_a_linter_and_holds_nothing_unused(made_up, tmp_path):
    for name, case in made_up.items():
        app = edgeproof.app(case.folder, lang="python", out=tmp_path / name, decode=case.decode)
        code = app.paths[0].read_text()
        module = symtable(code.replace("from __future__ import annotations", ""), "predict.py", "exec")
        defined = {one.get_name() for one in module.get_symbols() if one.is_assigned()}
        assert defined - set(globals_read_in(module)) == set()
    rules = "--isolated", "--select=E,F,W,B,UP,SIM", "--ignore=E501", "--no-cache"
    subprocess.run(
        [sys.executable, "-m", "ruff", "check", *rules, *tmp_path.glob("*/predict.py")], check=True
    )


@pytest.mark.peer
@pytest.mark.parametrize("name", [*MADE_UP, *BUILT])
def test_the_page_gives_the_same_answers(request, root, browser, name):
    case = request.getfixturevalue("built" if name in BUILT else "made_up")[name]
    app, predictions = write(case, "web", root / "sites" / name.replace(" ", "-"))
    if case.decode:
        (app.folder / "decoder.js").write_text(PORTED["decoder.js"])
    browser.open(app.folder)
    samples = runners.samples_of(case.samples, predictions[0].spec)
    for sample, prediction in zip(samples, predictions, strict=True):
        answer, tensors = browser.answer(sample)
        assert_pixels(app, sample, tensors)
        expected = as_json(prediction)
        expected = {key: expected[key] for key in expected.keys() & {"classes", "boxes", "outputs"}}
        if name in BUILT and "classes" in expected:  # the float layers of an int8 file may round another way
            expected["classes"], answer["classes"] = expected["classes"][:1], answer["classes"][:1]
        assert_close(answer, expected, 0.03 if name in BUILT else tolerance_of(sample))
        for guess in expected.get("classes", []) + expected.get("boxes", []):
            assert guess["label"] in browser.text("#answer")
        for output in filter(lambda one: one.is_mask, prediction.spec.outputs):
            mask, painted = answer["outputs"][output.name]["mask"], over_photo(prediction, output)
            cells = Image.fromarray(np.int32(mask["indices"]).reshape(mask["height"], mask["width"]))
            per_pixel = np.divide(cells.size, [mask["right"] - mask["left"], mask["bottom"] - mask["top"]])
            extent = (np.array([(0, 0), painted.shape[::-1]]) - [mask["left"], mask["top"]]) * per_pixel
            laid = cells.transform(
                painted.shape[::-1], Image.Transform.EXTENT, tuple(extent.flat), fillcolor=-1
            )
            assert np.mean(np.asarray(laid) == painted) > 0.97  # a pixel's centre may lie on a cell's edge
    assert not browser.complaints


@pytest.mark.peer
def test_kotlin_gives_the_same_answers(made_up, built, tmp_path, subtests):
    """One test, since the compiler is slow to start."""
    written = {name: write(case, "kotlin", tmp_path / name) for name, case in (made_up | built).items()}
    stub = written["own decoder"][0].paths[1]
    unported = stub.read_text()
    stub.write_text(re.sub(r"TODO\(.*", PORTED["Decoder.kt"], unported))
    stub.with_name("Unported.kt").write_text(unported.replace("fun decode", "fun unported"))
    apps = {
        name: (app.folder, list(runners.samples_of((made_up | built)[name].samples, predictions[0].spec)))
        for name, (app, predictions) in written.items()
    }
    for name, results in runners.run_in_kotlin(apps, tmp_path).items():
        app, predictions = written[name]
        with subtests.test(name):
            for sample, (answer, tensors), prediction in zip(
                apps[name][1], results, predictions, strict=True
            ):
                assert_pixels(app, sample, tensors)
                check_kotlin(answer, prediction)


def check_kotlin(answer, prediction):
    """It has a part for each output that an app reads, with a class around them if there are several."""
    expected, outputs = as_json(prediction), prediction.spec.judged
    for found, output in zip(answer.values() if outputs[1:] else [answer], outputs, strict=True):
        described = expected.get("outputs", {}).get(output.name)
        if output.kind == "boxes":
            assert expected["boxes"]
            assert_close(found, expected["boxes"])
        elif not described:
            assert_close(found, expected["classes"])
        elif "best" in described:
            assert_close(found if output.is_vector else found["shares"], described["best"])
        elif not output.is_mask:
            assert_close(found, described["values"])
        if output.is_mask:
            assert np.mean(found["overPhoto"] == over_photo(prediction, output)) > 0.97
