"""From a model and its samples to a smaller one's files."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.schema_py_generated import SoftmaxOptionsT

import edgeproof
from edgeproof.data import open_dataset
from edgeproof.data.samples import Samples
from edgeproof.export import budget
from edgeproof.export.shrink import search
from edgeproof.export.shrink import teacher as teaching
from edgeproof.export.shrink.checkpoint import Checkpoint
from edgeproof.export.shrink.groups import Cut, dependency_groups
from edgeproof.export.shrink.importance import rank_channels
from edgeproof.export.shrink.reconstruction import reconstructed
from edgeproof.export.shrink.search import LossEstimator
from edgeproof.export.shrink.splits import Splits
from edgeproof.export.shrink.student import Student
from edgeproof.export.shrink.teacher import Teacher
from edgeproof.export.training.job import held_out_of
from edgeproof.graph.flatbuffer import read_graph, write_graph
from edgeproof.graph.gpu_delegates import obstacles
from edgeproof.graph.graph import Tensor
from edgeproof.graph.memory import peak_bytes
from edgeproof.graph.runner import Runner
from edgeproof.models.cost import macs
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.machine import SIMULATED
from edgeproof.runtime_bench.timing import Timing
from edgeproof.spec.manifest import Manifest, Origin
from edgeproof.spec.model import ArrayInput, ModelSpec, Output
from edgeproof.spec.tradeoff import Loss
from edgeproof.study.findings import Findings
from edgeproof.study.report.page import page_of
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from tests import detectors
from tests.blocks import Net
from tests.colours import write_photos
from tests.runtime_bench import peers

WIDTH = 48


@pytest.fixture(autouse=True)
def counted(monkeypatch, no_child, tmp_path):
    """Times are counts of MACs and trainings end by their views, so that no clock decides a test."""

    def time_files(target, paths, *_):
        counts = (macs(read_graph(path.read_bytes())) for path in paths)
        return [Timing((Round(ms=(count / 1e6,), cycles=count),)) for count in counts]

    monkeypatch.setattr(budget, "time_files", time_files)
    monkeypatch.setattr(search, "STEP_VIEWS", 64)
    monkeypatch.setattr(search, "LAST_VIEWS", 64)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), count=25)


def write_colour_net(path, width=WIDTH):
    """Its channels are mixtures of the three colours, so a few would do."""
    net, pixels = Net(0), Tensor("pixels", (1, 20, 20, 3))
    mixtures = net.random.uniform(0, 1, (width, 3))
    x = net.conv(pixels, np.tile(mixtures[:, None, None], (1, 3, 3, 1)) / 9 / 255, activation="RELU")
    logits = net.dense(net.mean(x), 20 * np.linalg.pinv(mixtures))
    path.write_bytes(
        write_graph(net.graph(pixels, net.emit("SOFTMAX", [logits], options=SoftmaxOptionsT(1.0))))
    )
    return path


def perceptron(rank):
    """Its hidden layer has so many different units, each several times."""
    net, x = Net(0), Tensor("x", (1, 24))
    units = np.resize(net.random.normal(size=(rank, 24)), (WIDTH, 24))
    hidden = net.dense(x, units * net.random.uniform(0.5, 2, (WIDTH, 1)), activation="RELU")
    return net.graph(x, net.dense(hidden, net.random.normal(size=(4, WIDTH))))


def teacher_of(graph, count=60):
    spec = ModelSpec(inputs=(ArrayInput(name="x", shape=(1, 24)),), outputs=(Output(name="y", shape=(1, 4)),))
    rows = np.random.default_rng(0).normal(size=(count, 1, 24)).astype(np.float32)
    samples = Samples([(row,) for row in rows], Origin(source="rows", count=count, stand_in=False))
    return Teacher(Student.of(graph, spec), samples, seed=0)


def relative_error(graph, original):
    rows = np.random.default_rng(1).normal(size=(200, 24))
    ours, theirs = (Runner(one)(rows)[0] for one in (graph, original))
    return np.std(ours - theirs) / theirs.std(0).mean()


def cut_to(teacher, width):
    groups = dependency_groups(teacher.original.graph)
    [ranking] = rank_channels(teacher.original, groups, teacher)
    return Cut(teacher.original, groups, ~np.isin(np.arange(groups.count), ranking.groups[:-width]))


def test_ranking_and_refitting_find_the_channels_that_stand_in_for_the_rest():
    teacher = teacher_of(graph := perceptron(rank=6))
    cut = cut_to(teacher, 8)
    assert relative_error(cut.applied[0], graph) > 0.5
    assert relative_error(reconstructed(cut, teacher), graph) < 0.06


@pytest.mark.parametrize(("rate", "most"), [(0.01, 0.9), (10.0, 2.5)])
def test_distilling_on_few_samples_gains_and_recovers_from_a_rate_that_diverges(monkeypatch, rate, most):
    monkeypatch.setattr(teaching, "_RATE", rate)
    teacher = teacher_of(graph := perceptron(rank=6), count=20)
    start = cut_to(teacher, 16).student()
    trained = teaching.distil(start, teacher, teaching.DistilSettings(views=2400, seed=0))
    assert relative_error(trained.graph, graph) < most * relative_error(start.graph, graph)


def test_a_budget_is_met_and_the_float_file_is_taken_again(tmp_path, photos, command):
    model = write_colour_net(tmp_path / "net.tflite")
    before = model.read_bytes()
    line = f"shrink net.tflite --data {photos} --pixels 0..255 --labels names --faster 3 --max-ram-kb 5"
    Path("names").write_text("red\ngreen\nblue")
    status, printed, _ = command(line)
    folder = Path("artifacts/net_shrunk")
    manifest = Manifest.read(folder / "manifest.json")
    small = read_graph((folder / "net.int8.tflite").read_bytes())
    assert (status, model.read_bytes(), len(manifest.files)) == (0, before, 4)
    assert 3 * macs(small) <= macs(read_graph(before)) and peak_bytes(small) <= 5000
    assert {(file.verification.top1, file.verification.original_top1) for file in manifest.files} == {
        (100, 100)
    }
    assert "that the search never saw" in printed and "<svg" in (folder / "report.html").read_text()
    simulated = manifest.model_copy(
        update={"tradeoff": manifest.tradeoff.model_copy(update={"simulated": True})}
    )
    assert SIMULATED in page_of(Findings.of_search(simulated))
    assert [path.name for path in Path("artifacts").iterdir()] == ["net_shrunk"]

    again = edgeproof.build(folder / "net.float32.tflite", format="tflite", data=photos).manifest
    assert (again.preprocess, again.spec.labels) == (manifest.preprocess, manifest.spec.labels)
    assert again.files[0].verification.top1 == 100
    assert (
        command(f"report {folder}/manifest.json")[0] == 0 and "| original |" in Path("report.md").read_text()
    )
    status, _, errors = command(f"shrink {folder}/net.float32.tflite --data {photos} --out {folder}")
    assert status == 2 and "could replace net.float32.tflite" in errors


def write_wide_detector(path, copies=8):
    """Each mark of a colour stands several times."""
    model = detectors.detector("raw")
    first, *heads = (node.input for node in model.graph.node if node.op_type == "Conv")
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        if tensor.name in first:
            values = values.repeat(copies, 0)
        elif any(tensor.name == head[1] for head in heads):
            values = values.repeat(copies, 1) / copies
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    del model.graph.value_info[:]
    onnx.save(model, path)
    return path


def test_a_detector_is_judged_by_its_boxes_even_after_a_kill(monkeypatch, tmp_path):
    data = detectors.write_photos(tmp_path / "squares", train=40, val=12)
    options = {"decode": detectors.write_decoder(tmp_path / "cells.py"), "pixels": "0..1", "resize": "pad"}
    options |= {"faster": 1.8, "max_drop": 30, "out": "out"}

    def add_and_stop(checkpoint, candidate, add=Checkpoint.add):
        add(checkpoint, candidate)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "add", add_and_stop)
        edgeproof.shrink(model := write_wide_detector(tmp_path / "wide.onnx"), data, **options)
    shrunk = edgeproof.shrink(model, data, **options)
    spec, [check] = shrunk.manifest.spec, shrunk.manifest.files[-1].verification.outputs
    assert (spec.detector.file, spec.image.preprocess.height) == ("cells.py", detectors.SIDE)
    assert shrunk.tradeoff.tried[-1].loss.distance.startswith("box drift")
    assert check.score.task == "mAP" and check.score.value > 70
    assert "an mAP50-95 of" in Path("out/report.html").read_text()
    with pytest.raises(EdgeproofError, match="nothing to prune"):
        edgeproof.shrink(
            detectors.write_detector(tmp_path / "thin.onnx", "raw"), data, **options | {"out": "b"}
        )


def write_perceptron(rank):
    Path("net.tflite").write_bytes(write_graph(perceptron(rank)))
    return np.random.default_rng(0).normal(size=(100, 24)).astype(np.float32)


def test_with_no_labels_and_no_budget_a_killed_search_goes_on_to_the_fastest_file(monkeypatch, capsys):
    rows = write_perceptron(rank=6)

    def add_and_stop(checkpoint, candidate, add=Checkpoint.add):
        add(checkpoint, candidate)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "add", add_and_stop)
        edgeproof.shrink("net.tflite", rows, out="out")
    [first] = json.loads(Path(".out.checkpoints/journal.json").read_text())["entries"][1:]
    shrunk = edgeproof.shrink("net.tflite", rows, out="out")
    found = shrunk.tradeoff
    assert "Resuming after" in capsys.readouterr().err and found.tried[1].loss == Loss(
        **first["tried"]["loss"]
    )
    assert found.speedup(found.tried[found.chosen]) >= 3
    assert max(file.verification.outputs[0].distance.value for file in shrunk.manifest.files) < 0.1


def test_a_file_that_loses_too_much_is_never_written_whatever_the_search_believes(monkeypatch):
    rows = write_perceptron(rank=WIDTH)
    with pytest.raises(CheckFailedError, match=r"times as fast .* but it loses about .*\n.*Raise max_drop=1"):
        edgeproof.shrink("net.tflite", rows, faster=1.9, out="out")
    shutil.rmtree(".out.checkpoints")
    monkeypatch.setattr(LossEstimator, "_loss_in", lambda *_: Loss())
    with pytest.raises(CheckFailedError, match=r"but it has a relative error of .* on 12 arrays"):
        edgeproof.shrink("net.tflite", rows, faster=1.9, out="out")
    assert not Path("out").exists()


def test_a_real_file_that_is_slower_than_its_rough_one_is_cut_before_the_long_training(monkeypatch):
    def with_overhead(meter, exporter, measure=budget.Meter.real_costs):
        found = measure(meter, exporter)
        return found.model_copy(update={"ms": found.ms + overhead})

    overhead = 0.25 * macs(perceptron(rank=6)) / 1e6
    monkeypatch.setattr(budget.Meter, "real_costs", with_overhead)
    monkeypatch.setattr(search, "_NEGLIGIBLE", -1)
    found = edgeproof.shrink("net.tflite", write_perceptron(rank=6), faster=1.8, max_drop=100).tradeoff
    assert found.tried[0].costs.ms == pytest.approx(5 * overhead)  # --faster counts from the real file
    assert found.speedup(found.tried[found.chosen]) >= 1.8
    assert [one.stage for one in found.tried].count("distilled") == 1


def test_a_budget_that_is_met_already_prunes_nothing(capsys):
    shrunk = edgeproof.shrink("net.tflite", write_perceptron(rank=6), max_kb=100, for_="mcu")
    assert "meets max_kb=100 already" in capsys.readouterr().err
    assert [one.stage for one in shrunk.tradeoff.tried] == ["original"]
    assert {file.profile for file in shrunk.manifest.files} == {"mcu"}


def test_for_a_microcontroller_the_limit_on_ram_is_the_arena():
    data = write_perceptron(rank=6)
    with pytest.raises(CheckFailedError, match="kB of RAM"):  # its activations alone would fit
        edgeproof.shrink("net.tflite", data, max_ram_kb=1.5, for_="mcu", max_drop=100)
    shrunk = edgeproof.shrink("net.tflite", data, max_ram_kb=100, for_="mcu")
    [ram] = [file.ram for file in shrunk.manifest.files if file.ram]
    assert shrunk.tradeoff.tried[0].costs.ram_kb == ram.arena_bytes / 1000


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("net.tflite --faster 1", 2, "Give a factor over 1"),
        ("net.tflite --faster 2 --max-ms 3", 2, "Leave one out"),
        ("net.tflite --max-kb nan", 2, "--max-kb nan is out of range"),
        ("net.tflite --minutes 0", 2, "--minutes 0 is out of range"),
        ("net.tflite --target moon", 2, "--target moon is unknown"),
        ("net.tflite --data few", 2, "under 20 photos of red"),
        ("narrow.tflite --keep-size", 2, "nothing to prune"),
        ("net.tflite --faster 500", 1, "Relax the budget beyond --faster "),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(tmp_path, photos, command, arguments, status, message):
    write_colour_net(tmp_path / "net.tflite"), write_colour_net(tmp_path / "narrow.tflite", width=3)
    Path("names").write_text("red\ngreen\nblue")
    shutil.copytree(photos, "few", ignore=lambda folder, names: names[:6] if folder.endswith("red") else [])
    before = set(tmp_path.iterdir())
    outcome = command(f"shrink --data {photos} --pixels 0..255 --labels names {arguments}")
    assert (outcome[0], set(tmp_path.iterdir())) == (status, before) and message in outcome[2]


def test_the_check_takes_the_photos_that_train_held_out_and_no_photo_is_in_two_sets(photos):
    source, data = (
        resolve(ModelRequest(str(Path(__file__).parents[1] / "trained_format_1.keras"))),
        open_dataset(photos),
    )
    held_out, rest = held_out_of(data, 3, seed=7)
    figures = source.training.held_out.model_copy(update={"images": held_out.origin()})
    training = source.training.model_copy(update={"seed": 7, "photos": rest.origin(), "held_out": figures})
    splits = Splits.of(replace(source, training=training), data, None)
    assert splits.chooses_on_seen and set(splits.checking.paths) == set(held_out.paths)
    assert sorted([*splits.training.paths, *splits.choosing.paths, *splits.checking.paths]) == sorted(
        data.paths
    )
    assert not Splits.of(source, data, None).chooses_on_seen


@pytest.mark.peer
def test_candidates_train_on_a_ray_cluster(tmp_path):
    peers.require(namespaces=True)
    Path("inputs").mkdir()
    np.save("inputs/rows.npy", write_perceptron(rank=6))
    shutil.move("net.tflite", "inputs")
    private = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    scenario = [sys.executable, Path(__file__).parents[2] / "study/ray_scenario.py", tmp_path]
    line = "shrink hidden/net.tflite --data hidden/rows.npy --max-kb 4 --minutes 60 --out out"
    environment = os.environ | {
        "PATH": f"{os.environ['PATH']}:{peers.NATIVE}/bin",
        "LD_LIBRARY_PATH": peers.LIBRARIES,
    }
    ran = subprocess.run(
        [*private, *scenario, *line.split()], env=environment, capture_output=True, text=True, timeout=900
    )
    assert ran.returncode == 0 and "Training 1 candidate" in ran.stderr, ran.stderr
    assert Path("out/net.int8.tflite").stat().st_size <= 4000


def test_a_search_that_has_no_time_to_distil_says_so(monkeypatch, capsys):
    monkeypatch.setattr(search, "_NEGLIGIBLE", -1)
    shrunk = edgeproof.shrink("net.tflite", write_perceptron(rank=6), faster=1.8, minutes=1e-4, max_drop=100)
    assert shrunk.tradeoff.tried[-1].undistilled == "no time"
    assert "No time is left to distil" in capsys.readouterr().err and "not distilled" in str(shrunk)


def test_the_float_file_for_a_gpu_is_one_that_its_delegate_takes():
    net, x = Net(0), Tensor("x", (1, 6, 6, 4))
    grouped = net.layer(net.layer(x, 64, activation="RELU"), 64, groups=2, activation="RELU")
    graph = net.graph(x, net.layer(grouped, 2))
    Path("net.tflite").write_bytes(write_graph(graph))
    shrunk = edgeproof.shrink("net.tflite", net.random.normal(size=(100, 6, 6, 4)), max_kb=100, for_="gpu")
    written = shrunk.file("float32", "tflite")
    assert list(obstacles(graph)) and not list(obstacles(read_graph(written.read_bytes())))
    assert edgeproof.build(written, format="tflite", out="again").manifest.spec == shrunk.manifest.spec
