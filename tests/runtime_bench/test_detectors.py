"""Detectors in `bench`, `compare` and the reports."""

import shutil
import zipfile

import onnx
import pytest
from onnx import numpy_helper

import edgeproof
from benchmarks.in_process import in_this_process
from edgeproof.runtime_bench.compare.outputs import compare_outputs
from edgeproof.runtime_bench.compare.pairing import prepared_like
from edgeproof.runtime_bench.model import Hints, Model, with_decoders
from edgeproof.runtime_bench.scoring import open_data
from edgeproof.spec.tflite_metadata import metadata_entry
from edgeproof.support.errors import EdgeproofError
from tests import detectors

pytestmark = pytest.mark.usefixtures("no_child")

FED = {"pixels": "0..1", "resize": "pad"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Labelled photos, and builds of a YOLOv8, of an end-to-end model, and of one with its own decoder."""
    folder = tmp_path_factory.mktemp("detectors")
    detectors.write_photos(folder / "squares", train=4)
    decoder = detectors.write_decoder(folder / "cells.py")
    shutil.copytree(folder / "squares/images/val", folder / "plain")
    with in_this_process():
        for layout, decode in (("yolov8", "yolov8"), ("end2end", "end2end"), ("raw", decoder)):
            model = detectors.write_detector(folder / f"{layout}.onnx", layout)
            options = {"labels": detectors.NAMES, **FED}
            edgeproof.build(model, decode=decode, out=folder / layout, **options)
    return folder


def built(folder, layout, suffix="onnx"):
    return folder / layout / f"{layout}.float32.{suffix}"


def blinded(source, path, colours=(0, 1, 2)):
    """A copy whose first layer no longer marks the pixels of those colours."""
    model = onnx.load(source)
    tensor = next(one for one in model.graph.initializer if sorted(one.dims) == [1, 1, 3, 3])
    weights = numpy_helper.to_array(tensor).copy()
    weights[list(colours)] = 0
    tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("layout", detectors.LAYOUTS)
@pytest.mark.parametrize("normalized", [False, True])
def test_a_foreign_files_values_settle_its_variant(layout, normalized, folder, tmp_path, capsys):
    path = detectors.write_detector(tmp_path / "net.onnx", layout, normalized=normalized)
    model = Model.open(path, Hints(decode=layout, **FED)).for_data(open_data(folder / "plain"))
    assert (model.spec.detector.layout, model.spec.detector.normalized) == (layout, normalized)
    assert f"net.onnx as {model.spec.detector}" in capsys.readouterr().err


def test_ultralytics_metadata_gives_the_layout_the_names_the_range_and_the_letterbox(tmp_path):
    model = Model.open(detectors.write_detector(tmp_path / "net.onnx", metadata=True))
    assert (model.spec.detector.layout, model.spec.labels.names) == ("yolov8", detectors.NAMES)
    assert (model.normalizations[0].std, model.spec.image.preprocess.pad_color) == ((255,), (114, 114, 114))


def test_a_card_runs_no_code_unless_the_command_names_it(folder, capsys):
    [model] = with_decoders([Model.open(built(folder, "raw"))])
    assert not model.spec.has_boxes
    assert "pass --decode cells.py" in capsys.readouterr().err
    [model] = with_decoders([Model.open(built(folder, "raw"), Hints(decode=str(folder / "cells.py")))])
    assert (model.spec.has_boxes, model.spec.labels.names) == (True, detectors.NAMES)


def test_decode_serves_one_of_our_files_that_was_built_without(folder, tmp_path):
    result = edgeproof.build(folder / "raw.onnx", out=tmp_path, format="onnx", **FED)
    assert not Model.open(result.paths[0]).spec.detector
    assert Model.open(result.paths[0], Hints(decode=str(folder / "cells.py"))).spec.detector.classes == 3


def test_decode_passes_by_the_files_that_it_does_not_fit_but_not_all(folder, tiny_files, capsys):
    hints = Hints(decode=str(folder / "cells.py"), pixels="0..1")
    paths = built(folder, "yolov8"), next(iter(tiny_files.values())), built(folder, "raw")
    own, classifier, decoded = with_decoders([Model.open(path, hints) for path in paths])
    assert (own.spec.detector.layout, classifier.spec.detector, decoded.spec.has_boxes) == (
        "yolov8",
        None,
        True,
    )
    assert capsys.readouterr().err.count("--decode passes") == 2
    with pytest.raises(EdgeproofError, match="was built to be read by yolov8"):
        with_decoders([Model.open(paths[0], hints)])
    with pytest.raises(EdgeproofError, match=r"--decode end2end reads .* Use --decode yolov8"):
        with_decoders([Model.open(folder / "yolov8.onnx", Hints(decode="end2end", **FED))])


def test_a_foreign_file_borrows_the_reading_of_ours_in_its_own_units(cpu, folder, tmp_path):
    ours = Model.open(built(folder, "yolov8"))
    theirs = prepared_like(Model.open(detectors.write_detector(tmp_path / "net.onnx", normalized=True)), ours)
    change, _ = compare_outputs(cpu, ours, theirs, open_data(folder / "plain"), 0)
    [distance] = (one.distance for one in change.distances)
    assert (theirs.spec.detector.normalized, theirs.spec.labels.names) == (True, detectors.NAMES)
    assert (distance.metric, distance.agreement) == ("box drift", 100)
    assert distance.value < 0.01


@pytest.mark.parametrize("layout", ["yolov8", "end2end"])
def test_without_labels_the_drift_holds_files_of_the_same_weights(layout, run_cli, clock, folder, tmp_path):
    old, photos = built(folder, layout), ("--data", folder / "plain")
    status, out, _ = run_cli("compare", old, built(folder, layout, "tflite"), *photos, "--max-growth", 1000)
    assert "FAILED, outputs" not in out
    assert "keeps 100.0% of the old one's" in out
    status, out, _ = run_cli("compare", old, blinded(old, tmp_path / "new.onnx"), *photos)
    assert status == 1
    assert "from the same weights, the new file moves its detections" in out
    assert "keeps 0.0% of" in out


@pytest.mark.parametrize("layout", ["yolov8", "end2end"])
def test_a_ruined_file_does_not_pass_for_want_of_boxes(layout, cpu, folder, tmp_path):
    (tmp_path / "faint").mkdir()
    for seed in range(8):  # too pale for any box, and not for the raw outputs
        detectors.photo(seed)[0].point(lambda value: 0.3 * value).save(tmp_path / f"faint/{seed}.png")
    old, photos = Model.open(built(folder, layout)), open_data(tmp_path / "faint")
    ruined = Model.open(blinded(old.artifact.path, tmp_path / "new.onnx"))
    change, findings = compare_outputs(cpu, old, ruined, photos, 0)
    assert change.distances[0].distance.detections == 0
    assert any("output0 has" in finding.message for finding in findings)
    assert not compare_outputs(cpu, old, Model.open(built(folder, layout, "tflite")), photos, 0)[1]


def test_a_detectors_labels_belong_to_the_file_and_to_no_output(folder):
    path = built(folder, "yolov8", "tflite")
    with zipfile.ZipFile(path) as archive:
        assert (
            archive.read("labels.txt") == (path.parent / "labels.txt").read_bytes() == b"red\ngreen\nblue\n"
        )
    metadata = metadata_entry(path.read_bytes(), "TFLITE_METADATA")
    assert metadata.count(b"labels.txt") == 1
    assert b"to be read by yolov8 (xywh in pixels)" in metadata
