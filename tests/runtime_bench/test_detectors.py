"""Detectors in `bench`, `compare` and the reports."""

import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import edgeproof
from benchmarks.in_process import in_this_process
from edgeproof.runtime_bench.accuracy import MeanApScore
from edgeproof.runtime_bench.compare.outputs import compare_outputs
from edgeproof.runtime_bench.compare.pairing import prepared_like
from edgeproof.runtime_bench.model import Hints, Model, with_decoders
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.scoring import open_data
from edgeproof.spec.labels import Labels
from edgeproof.spec.mean_ap import AveragePrecision, paired_score
from edgeproof.spec.model import Output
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


def test_decode_none_leaves_any_file_with_its_raw_outputs(folder, tmp_path):
    for path in (built(folder, "yolov8"), detectors.write_detector(tmp_path / "net.onnx", metadata=True)):
        assert [one.name for one in Model.open(path, Hints(decode="none")).spec.judged] == ["output0"]


def test_push_finds_a_foreign_detectors_labels_without_running_it(folder, tmp_path):
    assert (
        Model.open(detectors.write_detector(tmp_path / "a.onnx", metadata=True)).labels.names
        == detectors.NAMES
    )
    (tmp_path / "names").write_text("r\ng\nb")
    assert Model.open(folder / "yolov8.onnx", Hints(labels=tmp_path / "names")).labels.names == (
        "r",
        "g",
        "b",
    )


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
    assert capsys.readouterr().err.count("--decode is not applied to") == 2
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
    assert "from the same weights, the new file loses an estimated" in out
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
    assert any("output (output0) has" in finding.message for finding in findings)
    assert not compare_outputs(cpu, old, Model.open(built(folder, layout, "tflite")), photos, 0)[1]


def test_outputs_that_make_the_decoder_raise_fail(cpu, folder, tmp_path):
    picky = detectors.DECODER.replace("    rows,", "    assert cells[:, 4:].max() > 0\n    rows,")
    (tmp_path / "cells.py").write_text(picky)
    old = Model.open(built(folder, "raw"), Hints(decode=str(tmp_path / "cells.py")))
    old = old.for_data(photos := open_data(folder / "plain"))
    new = Model.open(blinded(old.artifact.path, tmp_path / "new.onnx"))
    vars(new)["spec"] = old.spec  # as if the first few photos had passed
    [finding] = compare_outputs(cpu, old, new, photos, 0)[1]
    assert finding.fails and "the new file cannot be decoded" in finding.message


def test_bench_gives_map_everywhere_and_two_results_are_a_pair(run_cli, clock, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, data = built(folder, "yolov8"), ("--data", folder / "squares/data.yaml")
    status, out, _ = run_cli("bench", old, *data, "--json", "old.json", "--html", "page.html")
    score = Results.read(tmp_path / "old.json").runs[0].measurements[0].mean_ap
    assert status == 0 and 70 < score.figure.low < score.figure.value < score.figure.high < score.at_50 + 1
    assert score.figure.value == pytest.approx(np.mean([one.value for one in score.classes]))
    for text in (out, *((tmp_path / name).read_text() for name in ("page.html", "page.md"))):
        assert all(
            f"{value:.1f}" in text for value in (score.figure.low, *(one.value for one in score.classes))
        )
    assert str(score.figure.value) in (tmp_path / "page.csv").read_text()

    run_cli("bench", blinded(old, tmp_path / "new.onnx", colours=[1]), *data, "--json", "new.json")
    reports = "--markdown", "c.md", "--junit", "c.xml", "--history", "c.jsonl"
    status, out, _ = run_cli("compare", "old.json", "new.json", *reports)
    assert status == 1
    for text in (out, (tmp_path / "c.md").read_text(), (tmp_path / "c.xml").read_text()):
        assert f"mAP50-95 fell from {score.figure.value:.1f}" in text and "the AP of green fell" in text
    [point] = json.loads((tmp_path / "c.jsonl").read_text())["files"]
    assert point["mean_ap"] == pytest.approx(score.figure.value - score.classes[1].value / 3, abs=0.5)
    assert run_cli("compare", "old.json", "new.json", "--max-drop", 100)[0] == 0
    assert run_cli("compare", "new.json", "old.json")[0] == 0


def test_labels_tell_x_from_y_and_boxes_without_a_decoder_ask_for_one(clock, folder, tmp_path):
    path = detectors.write_detector(tmp_path / "net.onnx", "boxes-scores", coordinates="yxyx")
    data = folder / "squares/data.yaml"
    score = edgeproof.bench(path, data=data, decode="boxes-scores", **FED).runs[0].measurements[0].mean_ap
    assert score.figure.value > 70 and tuple(one.name for one in score.classes) == detectors.NAMES
    with pytest.raises(EdgeproofError, match=r"has boxes.* Add decode="):
        edgeproof.bench(path, data=data, **FED)


def test_stored_replicates_give_the_bounds_of_the_live_test_in_any_order_of_classes():
    random, names = np.random.default_rng(0), np.array(["a", "b", "c", "d"])

    def stored(values, replicates, order, photos="same"):
        found = AveragePrecision(99, np.arange(4), np.full(4, 30), *[values[order]] * 2, replicates[:, order])
        output = Output(
            name="detections", shape=(1, 4), kind="boxes", labels=Labels(names=tuple(names[order]))
        )
        return output, found, MeanApScore.of(output, found, "photos", photos)

    values = random.uniform(20, 60, 4)
    replicates = values + random.normal(0, 2, (16, 4))
    worse = values - 3, replicates - 3 + random.normal(0, 0.1, (16, 4))
    output, before, old = stored(values, replicates, [0, 1, 2, 3])
    live = paired_score(output, before, stored(*worse, [0, 1, 2, 3])[1], 0.05)
    paired = stored(*worse, [2, 0, 3, 1])[2].against(old, 0.05)
    assert 2 < live.least_loss < 3  # though each one's own interval is far wider
    assert (paired.least_loss, paired.most_loss) == pytest.approx((live.least_loss, live.most_loss), abs=0.01)
    assert stored(*worse, [0, 1, 2, 3], "others")[2].against(old, 0.05) is None


def test_classes_of_one_photo_each_leave_the_map_as_unsure_as_a_mean_of_so_many():
    values = np.random.default_rng(0).uniform(0, 100, 16)
    found = AveragePrecision(
        16, np.arange(16), np.ones(16, int), values, values, np.where(np.eye(16), np.nan, values)
    )
    score = MeanApScore.of(Output(name="d", shape=(1, 16), labels=Labels.numbered(16)), found, "photos", "")
    assert score.figure.high - score.figure.value == pytest.approx(2.131 * values.std(ddof=1) / 4, rel=1e-3)
    halved = replace(found, values=values / 2, without_each_group=found.without_each_group / 2)
    worse = MeanApScore.of(Output(name="d", shape=(1, 16), labels=Labels.numbered(16)), halved, "photos", "")
    assert worse.against(score, 0.025).least_loss == pytest.approx(score.figure.low / 2, rel=1e-3)


def test_the_summary_tells_of_boxes_and_another_decoder_replaces_all_files(command, folder, tmp_path):
    line = f"build {folder}/raw.onnx --pixels 0..1 --resize pad --out {tmp_path}/out --decode"
    status, out, _ = command(f"{line} {folder}/cells.py --data {folder}/squares/data.yaml")
    words = " ".join(out.split())
    assert status == 0 and "mAP50-95 mAP50 kept % drift" in words
    assert "Boxes are read by cells.py from the output" in words and "--draw drawn --decode" in words
    (tmp_path / "other.py").write_text(detectors.DECODER + "NMS_IOU = 0.3")
    command(f"{line} {tmp_path}/other.py --data {folder}/squares/data.yaml --format onnx")
    assert [path.suffix for path in tmp_path.glob("out/raw.*")] == [".onnx"]


def test_train_takes_neither_boxes_nor_a_detector(folder, colour_photos, tmp_path):
    with pytest.raises(EdgeproofError, match=r"has boxes.* Only classifiers"):
        edgeproof.train("lenet", folder / "squares/data.yaml", out=tmp_path / "a.keras")
    model = detectors.write_detector(tmp_path / "net.onnx", metadata=True)
    with pytest.raises(EdgeproofError, match=r"is an export.* Only classifiers"):
        edgeproof.train(model, colour_photos, out=tmp_path / "a.keras")


def test_a_detectors_labels_belong_to_the_file_and_to_no_output(folder):
    path = built(folder, "yolov8", "tflite")
    with zipfile.ZipFile(path) as archive:
        assert (
            archive.read("labels.txt") == (path.parent / "labels.txt").read_bytes() == b"red\ngreen\nblue\n"
        )
    metadata = metadata_entry(path.read_bytes(), "TFLITE_METADATA")
    assert metadata.count(b"labels.txt") == 1
    assert b"to be read by yolov8 (xywh in pixels)" in metadata
