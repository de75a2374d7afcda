"""How a detector is fed and read is settled from options, metadata and photos."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import yaml
from onnx import numpy_helper
from PIL import Image

import edgeproof
from edgeproof.data import open_dataset
from edgeproof.export.pipeline import Options, cache_key
from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.frontends.resolving import _spec_of_shrunk
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import PIXEL_RANGES, YOLO_GREY
from edgeproof.support.errors import EdgeproofError
from tests import detectors
from tests.detectors import LAYOUTS, NAMES

STATED = {"pixels": "0..1", "bgr": False, "resize": "pad"}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return detectors.write_photos(tmp_path_factory.mktemp("squares"))


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory, labelled):
    return shutil.copytree(labelled.parent / "images" / "val", tmp_path_factory.mktemp("plain") / "photos")


@pytest.fixture
def made(tmp_path):
    return lambda *layout, **options: detectors.write_detector(tmp_path / "net.onnx", *layout, **options)


@pytest.fixture
def settle(capsys):
    """Gives the spec, and what the user was told."""

    def run(model, data=None, **options):
        options |= {"decode": str(options["decode"])} if "decode" in options else {}
        spec = load_model(resolve(ModelRequest(str(model), **options)), data and open_dataset(data)).spec
        return spec, " ".join(capsys.readouterr().err.split())

    return run


def with_constants(path, by_shape):
    model = onnx.load(path)
    for shape, values in by_shape.items():
        last = [one for one in model.graph.initializer if tuple(one.dims) == shape and one.data_type == 1][-1]
        last.CopyFrom(numpy_helper.from_array(np.resize(values, shape).astype(np.float32), last.name))
    onnx.save(model, path)
    return path


def assert_reads_squares(spec, layout):
    assert (spec.detector.layout, spec.detector.labels.names) == (layout, NAMES)
    assert spec.image.normalization.in_order(False) == PIXEL_RANGES["0..1"]
    assert spec.image.preprocess.fit == "pad"
    assert {(output.kind, output.added) for output in spec.outputs} == {("values", None)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_labelled_photos_settle_everything(layout, made, settle, labelled):
    spec, told = settle(made(layout, normalized=True, transposed=True, bgr=True), labelled)
    assert_reads_squares(spec, layout)
    assert spec.detector.normalized and spec.image.normalization.bgr
    assert all(f"Using {option}" in told for option in (f"--decode {layout}", "--pixels 0..1", "--bgr"))


def test_a_decoder_finds_its_range_and_resize(made, settle, labelled, tmp_path):
    spec, told = settle(made("raw"), labelled, decode=detectors.write_decoder(tmp_path / "cells.py"))
    assert_reads_squares(spec, "file")
    assert not spec.image.normalization.bgr
    assert "Using --resize pad" in told and "expects RGB" in told


def test_classes_that_all_swap_with_the_colours_still_show_bgr(made, settle, tmp_path):
    data = detectors.write_photos(tmp_path / "set", train=16, val=1)
    for text in (data.parent / "labels").rglob("*.txt"):
        lines = text.read_text().splitlines(keepends=True)
        text.write_text("".join(line for line in lines if not line.startswith("1")))
    assert settle(made(bgr=True), data, resize="pad")[0].image.normalization.bgr


def test_an_order_that_is_only_likely_is_asked_for(made, settle, tmp_path):
    data = detectors.write_photos(tmp_path / "set", train=6, val=1)
    with pytest.raises(EdgeproofError, match=r"net.onnx may take BGR.*could be chance. Pass --bgr"):
        settle(made(bgr=True), data, pixels="0..1")


def test_ranges_that_tie_are_asked_for(made, settle, labelled):
    excess = 100 * (3 * np.eye(3) - 1)  # of a colour over the mean of the others, which ignores any offset
    model = with_constants(made(), {(3, 3, 1, 1): excess, (3,): -120})
    with pytest.raises(EdgeproofError, match=r"none clearly wins on 24 photos \(mAP: .*-1..1.*--pixels"):
        settle(model, labelled)


def test_the_scored_photos_are_not_chosen_on(made, settle, tmp_path):
    data = detectors.write_photos(tmp_path / "set", val=8)
    for text in (data.parent / "labels" / "val").iterdir():
        text.write_text("0 0.5 0.5 0.9 0.9\n")
    assert_reads_squares(settle(made(), data, **STATED)[0], "yolov8")


def test_what_is_stated_costs_a_few_runs(made, settle, labelled, monkeypatch):
    runs, run = [], Runner.on_sample
    monkeypatch.setattr(Runner, "on_sample", lambda *arguments: runs.append(1) or run(*arguments))
    _, told = settle(made(), labelled, decode="yolov8", **STATED)
    assert len(runs) == 4
    assert "Using" not in told


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "end2end"])
def test_metadata_settles_everything(layout, made, settle, unlabelled):
    spec, told = settle(made(layout, metadata=True), unlabelled)
    assert_reads_squares(spec, layout)
    assert spec.has_boxes and spec.image.preprocess.pad_color == YOLO_GREY
    assert f"Using --decode {layout} and --pixels 0..1, since net.onnx has Ultralytics's metadata." in told
    assert "RGB" not in told


def test_options_go_before_metadata(made, settle, unlabelled, tmp_path):
    (tmp_path / "names.txt").write_text("rot\ngrün\nblau\n", encoding="utf-8")
    options = {"labels": tmp_path / "names.txt", "resize": "stretch", "bgr": True}
    spec, _ = settle(made(metadata=True), unlabelled, **options)
    assert spec.labels.names == ("rot", "grün", "blau")
    assert (spec.image.preprocess.fit, spec.image.normalization.bgr) == ("stretch", True)


def test_decode_none_ignores_metadata_and_labels(made, settle, labelled):
    spec, told = settle(made(metadata=True), labelled, decode="none", pixels="0..1")
    assert not spec.detector and "--decode" not in told


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_another_task_is_no_detector(task, made, settle, labelled):
    model = made(metadata={"task": task})
    spec, told = settle(model, labelled, pixels="0..1")
    assert not spec.detector
    assert f"its task is {task}" in told and "--decode" not in told
    with pytest.raises(EdgeproofError, match=f"task of net.onnx is {task}.*FILE.py"):
        settle(model, labelled, decode="yolov8")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_looks_alone_make_no_detector(layout, made, settle, unlabelled):
    spec, told = settle(made(layout), unlabelled, pixels="0..1")
    assert not spec.detector and spec.image.preprocess.fit == "stretch"
    assert told.count("--decode") == 1 and f"--decode {layout} " in told


def test_outputs_that_no_layout_fits_are_left_alone(made, settle, labelled):
    spec, told = settle(made("raw"), labelled, pixels="0..1")
    assert not spec.detector and "--decode" not in told


@pytest.mark.parametrize("coordinates", ["xyxy", "yxyx"])
@pytest.mark.parametrize("photos", ["labelled", "unlabelled"])
def test_x_is_told_from_y(coordinates, photos, made, settle, request):
    model = made("boxes-scores", coordinates=coordinates)
    spec, _ = settle(model, request.getfixturevalue(photos), decode="boxes-scores", **STATED)
    assert spec.detector.coordinates == coordinates


def test_a_list_has_the_classes_that_the_photos_lack(made, settle, tmp_path):
    red = np.zeros((96, 96, 3), np.uint8)
    red[2:14, 2:14, 0] = 255
    (tmp_path / "red").mkdir()
    Image.fromarray(red).save(tmp_path / "red" / "0.png")
    spec, _ = settle(made("end2end"), tmp_path / "red", decode="end2end", **STATED)
    assert spec.labels.names == ("0", "1", "2")


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        (
            "yolov5",
            {"decode": "yolov8"},
            "net.onnx gives cannot be those of --decode yolov8. Use --decode yolov5",
        ),
        (
            "yolov8",
            {"decode": "yolov5"},
            "net.onnx gives cannot be those of --decode yolov5. Use --decode yolov8",
        ),
        ("yolov8", {"decode": "end2end"}, r"net.onnx gives \[1, 7, 72\]. Use --decode yolov8"),
        ("raw", {"decode": "yolov8"}, r"net.onnx gives \[1, 7, 6, 6\].*--decode FILE.py"),
        ("yolov8", {"decode": "yolo"}, "--decode yolo is unknown. Use yolov5, yolov8"),
        ("yolov8", {"decode": "absent.py"}, "absent.py does not exist"),
        ("yolov8", {"decode": "yolov8", "head": "sigmoid"}, "Leave --head out"),
    ],
)
def test_a_wrong_option_names_the_fix(layout, options, message, made, settle, unlabelled):
    with pytest.raises(EdgeproofError, match=message):
        settle(made(layout), unlabelled, **STATED, **options)


def test_a_layout_whose_values_pass_is_caught_by_its_map(made, settle, labelled):
    model = with_constants(made("yolov5"), {(8,): np.repeat([-6, -3.5, -3.5, -3.5], 2)})
    with pytest.raises(EdgeproofError, match=r"net\.onnx scores next to nothing.*Use --decode yolov5"):
        settle(model, labelled, decode="yolov8", **STATED)


def test_a_range_that_scores_far_less_is_caught(made, settle, labelled, tmp_path):
    decoder = detectors.write_decoder(tmp_path / "cells.py")
    with pytest.raises(EdgeproofError, match=r"net\.onnx scores clearly better.*Use --pixels 0\.\.1"):
        settle(made("raw"), labelled, decode=decoder, **STATED | {"pixels": "-1..1"})


def test_too_many_labels(made, settle, labelled, tmp_path):
    (tmp_path / "names.txt").write_text("a\nb\nc\nd\ne\n")
    with pytest.raises(EdgeproofError, match=r"There are 5 labels, and net\.onnx has 3 classes"):
        settle(made(), labelled, decode="yolov8", labels=tmp_path / "names.txt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("cells[:, :2]", "cells[:, :3]"), r"cells.py fails \(ValueError.*\[1, 7, 6, 6\]"),
        (
            ("centres + halves])", "centres + halves]) / width"),
            "mAP of 0.0.*cells.py gives corners in the input's",
        ),
    ],
)
def test_a_faulty_decoder_is_named(change, message, made, settle, labelled, tmp_path):
    (tmp_path / "cells.py").write_text(detectors.DECODER.replace(*change))
    with pytest.raises(EdgeproofError, match=message):
        settle(made("raw"), labelled, decode=tmp_path / "cells.py", bgr=False)


@pytest.mark.parametrize("has_labels", [False, True])
def test_no_detection_at_all(has_labels, made, settle, tmp_path):
    data = detectors.write_photos(tmp_path / "set", train=20, val=2)
    for path in data.parent.rglob("*.png"):
        Image.new("RGB", (96, 96)).save(path)
    if not has_labels:
        shutil.rmtree(data.parent / "labels")
    with pytest.raises(
        EdgeproofError, match=r"net.onnx detects nothing in 2 photos of .*Check --pixels and --decode"
    ):
        settle(made(), data if has_labels else data.parent / "images" / "val", decode="yolov8", **STATED)


def test_a_shrunk_detector_remembers_its_decoder(made, settle, unlabelled, tmp_path):
    decoder = detectors.write_decoder(tmp_path / "cells.py")
    spec, _ = settle(model := made("raw"), unlabelled, decode=decoder, **STATED)
    stored = ModelSpec.model_validate_json(spec.model_dump_json())

    def again(**options):
        return _spec_of_shrunk(stored, resolve(ModelRequest(str(model), **options)))

    assert again(decode=str(decoder)).has_boxes
    assert again().detector and not again().has_boxes
    with pytest.raises(EdgeproofError, match="stores how its outputs are read"):
        again(decode="yolov8")


def test_a_zoo_net_has_no_boxes():
    with pytest.raises(EdgeproofError, match=r"is a classifier.*Leave --decode out"):
        resolve(ModelRequest("mobilenet_v2", weights="random", decode="yolov8"))


def test_untrained_weights_are_judged_by_raw_outputs(made):
    source = resolve(ModelRequest(str(made()), decode="yolov8", pixels="0..1"))
    spec = load_model(replace(source, weights=source.weights.model_copy(update={"trained": False}))).spec
    assert spec.detector.layout == "yolov8" and spec.judged == spec.outputs


def test_the_cache_goes_by_a_decoders_text(made, tmp_path):
    def key(folder, text):
        (tmp_path / folder).mkdir()
        (decoder := tmp_path / folder / "cells.py").write_text(text)
        return cache_key(resolve(ModelRequest(str(made("raw")), decode=str(decoder))), Options())

    assert key("a", detectors.DECODER) == key("b", detectors.DECODER) != key("c", detectors.DECODER + "#")


@pytest.mark.usefixtures("no_child")
def test_a_detector_that_finds_nothing_in_the_sample_photos_still_builds(made, tmp_path):
    model = with_constants(made(metadata=True), {(3,): -19})
    built = edgeproof.build(model, out=tmp_path / "out", format="tflite")
    assert built.manifest.spec.labels.names == NAMES
    assert '"box drift"' not in built.manifest.to_json()


@pytest.mark.usefixtures("no_child")
def test_describe_names_the_layout(made, tmp_path):
    assert edgeproof.describe(made(metadata=True)).boxes == "yolov8, 3 classes"
    assert edgeproof.describe(made("yolov5"), decode="yolov5").boxes == "yolov5, 3 classes"
    assert edgeproof.describe(made("yolov5")).boxes is None
    decoder = detectors.write_decoder(tmp_path / "cells.py")
    assert edgeproof.describe(made("raw"), decode=decoder).boxes == "cells.py, 3 classes"
    with pytest.raises(EdgeproofError, match='Use decode="yolov8"'):
        edgeproof.describe(made(), decode="boxes-scores")


def test_photos_to_calibrate_on_may_be_labelled_for_another_model(made, tmp_path, capsys):
    others = detectors.write_photos(tmp_path / "others")
    others.write_text(yaml.safe_dump(yaml.safe_load(others.read_text()) | {"names": list("abcdefg")}))
    source = resolve(ModelRequest(str(made()), decode="yolov8", **STATED))
    assert load_model(source, calibration=open_dataset(others)).spec.detector.classes == len(NAMES)
    assert "only its photos are used" in capsys.readouterr().err
    with pytest.raises(EdgeproofError, match="has 7 classes"):
        load_model(source, data=open_dataset(others))


def test_an_int8_file_is_not_checked_on_photos_that_show_nothing(made, unlabelled, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    for seed in range(8):
        noise = np.random.default_rng(seed).integers(0, 60, (96, 96, 3), np.uint8)
        Image.fromarray(noise).save(empty / f"{seed}.png")
    options = {"decode": "yolov8", "calibration": unlabelled, "data": empty, "out": tmp_path / "out"}
    with pytest.raises(EdgeproofError, match="detects 0 objects in the 8 photos of empty"):
        edgeproof.build(made(), int8=True, **options, **STATED)
