import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

import edgeproof
from benchmarks.in_process import in_this_process
from edgeproof.data.photos import Photos
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.spec.boxes import iou
from tests import detectors
from tests.runtime_bench import tiny


def test_every_file_gives_the_true_probabilities_in_order(cpu, tiny_files):
    pictures = tiny.pictures(4)
    for picture, results in zip(pictures, outputs(cpu, [*tiny_files.values()], zip(pictures)), strict=True):
        np.testing.assert_allclose(np.squeeze(results), [tiny.expected(picture)] * len(tiny_files), atol=3e-3)


def test_several_inputs_and_outputs_keep_their_order_and_shapes(cpu, tmp_path):
    tiny.check_pair(cpu, *(tiny.write_pair(tmp_path / name) for name in ("pair.tflite", "pair.onnx")))


def test_prints_the_likeliest_classes_of_a_folder(run_cli, tiny_files, tiny_photos):
    status, out, _ = run_cli("predict", tiny_files["int8.onnx"], tiny_photos / "green", "--top", 2)
    lines = out.splitlines()
    assert (status, len(lines)) == (0, 6)
    assert lines[0].endswith("1.png")
    assert lines[1].split() == [f"{tiny.expected(tiny.pictures(6)[1]).max():.1%}", "green"]


def test_json_of_a_classifier_has_its_three_keys(run_cli, tiny_files, tiny_photos):
    photo = tiny_photos / "green/1.png"
    _, out, _ = run_cli("predict", tiny_files["float32.tflite"], photo, "--json", "--top", 1)
    best = {"index": 1, "label": "green", "probability": pytest.approx(tiny.expected(tiny.pictures(6)[1])[1])}
    assert json.loads(out) == {"image": str(photo), "untrained": False, "classes": [best]}


def test_values_of_arrays_are_shown_and_saved_by_name(run_cli, tmp_path):
    arrays, path = tiny.pair_arrays(), tiny.write_pair(tmp_path / "pair.tflite")
    np.savez(tmp_path / "in.npz", left=arrays["left"], right=arrays["right"])
    status, out, _ = run_cli("predict", path, tmp_path / "in.npz", "--save", tmp_path / "out.npz")
    source, scaled, *_ = out.splitlines()
    assert (status, source) == (0, f"{tmp_path / 'in.npz'}[0]")
    np.testing.assert_allclose(np.array(scaled.split()[1:], float), arrays["scaled"][0], rtol=1e-5)
    with np.load(tmp_path / "out.npz") as saved:
        assert saved.files == ["scaled", "difference"]
        for name in saved.files:
            np.testing.assert_array_equal(saved[name], arrays[name], strict=True)
    last = json.loads(run_cli("predict", path, tmp_path / "in.npz", "--json")[1].splitlines()[-1])
    assert (last["sample"], "classes" in last) == (2, False)
    assert last["outputs"]["difference"]["values"] == arrays["difference"][2].tolist()


def test_scores_and_masks_are_shown_as_what_they_are(run_cli, tiny_photos, tmp_path):
    def lines(path):
        out = run_cli("predict", path, tiny_photos / "green/1.png", "--pixels", "0..255", "--top", 2)[1]
        return [line.rpartition(": ")[2].strip() for line in out.splitlines()[1:]]

    heading, *scores = lines(tiny.write_head(tmp_path / "tags.tflite", "LOGISTIC"))
    assert heading == "independent scores"
    assert sum(float(line.partition("%")[0]) for line in scores) > 150
    assert lines(tiny.write_mask(tmp_path / "mask.tflite"))[1:] == ["100.0%  1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.npz", "--save", "in.npz"], "left alone"),
        (["in.npz", "--save", "out.txt"], "Name an .npz file"),
        (["in.npz", "nan.npz", "--save", "out.npz"], "NaN or infinity in sample 0"),
        (["photo.png"], "an .npz with an array for each"),
        (["in.npz", "--crop", "2"], "out of range"),
    ],
)
def test_bad_input_leaves_all_files_as_they_were(run_cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    arrays, path = tiny.pair_arrays(), tiny.write_pair(tmp_path / "pair.tflite")
    np.savez("in.npz", **arrays)
    np.savez("nan.npz", **arrays | {"left": arrays["left"] * np.nan})
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    status, _, err = run_cli("predict", path, *arguments)
    assert (status, message in err) == (2, True)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_untrained_file_says_so(run_cli, tiny_photos, tmp_path):
    path = tiny.write_tflite(tmp_path / "m.tflite", tiny.float_graph(), tiny.card(trained=False))
    assert "untrained" in run_cli("predict", path, tiny_photos / "red/0.png")[1]


@pytest.mark.parametrize("name", ["missing.jpg", "text.jpg"])
def test_a_photo_that_cannot_be_read(run_cli, tiny_files, tmp_path, name):
    (tmp_path / "text.jpg").write_text("no picture")
    status, out, err = run_cli("predict", tiny_files["int8.tflite"], tmp_path / name)
    assert (status, out) == (2, "")
    assert f"Cannot read the image {tmp_path / name}" in err


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_a_built_file_names_real_photos_away_from_its_manifest(
    run_cli, mobilenet_build, shared_data, tmp_path, suffix
):
    path = shutil.copy(mobilenet_build / f"mobilenet_v2.int8.{suffix}", tmp_path / f"copy.{suffix}")
    photos, labels = (
        Photos.open(shared_data / "imagenet/val").sample(20, seed=0),
        Model.open(path).spec.labels,
    )
    status, out, _ = run_cli("predict", path, *photos.paths, "--json")
    named = [json.loads(line)["classes"][0]["label"] for line in out.splitlines()]
    assert status == 0
    assert (
        sum(name == labels.names[truth] for name, truth in zip(named, photos.classes(labels), strict=True))
        >= 14
    )


def test_a_file_that_is_not_its_manifests_is_refused(run_cli, mobilenet_build, tiny_photos, tmp_path):
    shutil.copy(mobilenet_build / "manifest.json", tmp_path)
    path = tmp_path / "mobilenet_v2.int8.tflite"
    content = bytearray((mobilenet_build / path.name).read_bytes())
    content[2_000_000:2_004_096] = bytes(4096)
    path.write_bytes(content)
    for arguments in (("predict", path, tiny_photos), ("bench", path), ("compare", mobilenet_build, path)):
        status, _, err = run_cli(*arguments)
        assert status == 2
        assert "SHA-256 in its manifest" in err


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("detector")
    path = detectors.write_detector(tmp_path / "squares.onnx")
    options = {"decode": "yolov8", "pixels": "0..1", "labels": detectors.NAMES, "pad_color": 20}
    with in_this_process():
        return edgeproof.build(path, format="onnx", out=tmp_path / "built", **options).file()


def overlaps(boxes, truths):
    return iou(np.array([[one.left, one.top, one.right, one.bottom] for one in boxes]), truths)


def test_boxes_are_in_the_upright_photo_however_it_is_given(detector, tmp_path):
    picture, truths, classes = detectors.photo(0)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(path := tmp_path / "turned.png", exif=exif)
    for given in (path, picture, np.asarray(picture)):
        [found] = edgeproof.predict(detector, given)
        shared = overlaps(found.boxes, truths)
        assert len(found.boxes) == len(truths) and shared.max(1).min() > 0.7
        assert [box.label for box in found.boxes] == [
            detectors.NAMES[one] for one in classes[shared.argmax(1)]
        ]


def test_boxes_are_printed_in_place_of_raw_values(run_cli, detector, tmp_path):
    picture, truths, _ = detectors.photo(1)
    picture.save(path := tmp_path / "a.png")
    found = json.loads(run_cli("predict", detector, path, "--json")[1])
    assert list(found) == ["image", "untrained", "boxes"] and len(found["boxes"]) == len(truths)
    best = found["boxes"][0]
    corners = [f"{best[side]:.0f}" for side in ("left", "top", "right", "bottom")]
    lines = run_cli("predict", detector, path)[1].splitlines()
    assert lines[2].split() == [f"{best['score']:.1%}", best["label"], *corners]
    assert "no box with a score of 1" in run_cli("predict", detector, path, "--min-score", 1)[1]


def test_drawings_overwrite_only_earlier_drawings(detector, tmp_path):
    photos = [tmp_path / "photos" / name for name in ("a.png", "more/a.png", "drawn/a.png")]
    for seed, path in enumerate(photos):
        path.parent.mkdir(parents=True, exist_ok=True)
        detectors.photo(seed)[0].save(path)
    before = [path.read_bytes() for path in photos]
    for _ in range(2):
        found = edgeproof.predict(detector, tmp_path / "photos", draw=tmp_path / "photos/drawn")
        assert [one.drawing.name for one in found] == ["a-2.png", "a-3.png", "a-4.png"]
    assert [path.read_bytes() for path in photos] == before
    [again] = edgeproof.predict(detector, found[0].drawing, draw=tmp_path / "photos/drawn")
    assert again.drawing != found[0].drawing
    box, drawn = found[0].boxes[0], Image.open(found[0].drawing)
    assert drawn.size == (384, 256)  # a small photo is enlarged
    assert min(drawn.getpixel((box.left + box.right, 2 * box.bottom - 1))) > 100  # the frame's light colour


@pytest.mark.parametrize(("resize", "is_edge_tinted"), [("pad", True), ("stretch", True), ("crop", False)])
def test_a_mask_is_drawn_where_it_lies_in_the_photo(tmp_path, resize, is_edge_tinted):
    pixels = np.zeros((400, 800, 3), np.uint8)
    pixels[:, :400, 0] = pixels[:, 400:, 1] = 200
    model = tiny.write_mask(tmp_path / "mask.tflite")
    [found] = edgeproof.predict(model, Image.fromarray(pixels), pixels="0..255", resize=resize, draw=tmp_path)
    is_tinted = np.any(np.asarray(Image.open(found.drawing)) != pixels, axis=2)[200]
    assert (is_tinted[:400].any(), is_tinted[400:600].all(), is_tinted[-1]) == (False, True, is_edge_tinted)


def test_a_classifier_has_nothing_to_draw(run_cli, tiny_files, tiny_photos, tmp_path):
    status, _, err = run_cli("predict", tiny_files["int8.onnx"], tiny_photos, "--draw", tmp_path / "drawn")
    assert (status, "no boxes and no mask" in err, (tmp_path / "drawn").exists()) == (2, True, False)
