"""From a folder of photos to the best classifier within a budget."""

import shutil
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgeproof
from edgeproof.data.photos import Photos
from edgeproof.export import budget
from edgeproof.export.training import probe
from edgeproof.export.training.selection import ANY_MODEL, TrainingData, run, teaching
from edgeproof.export.training.selection.backbones import USUAL
from edgeproof.export.training.selection.ranking import Backbones, Prober
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.runner import Runner
from edgeproof.models.cost import macs
from edgeproof.models.request import ModelRequest
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.timing import Timing
from edgeproof.spec.manifest import Manifest
from edgeproof.study.report import selections
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from tests import backbones
from tests.colours import write_photos

SELECTED = Path(__file__).parents[1] / "spec/stored/manifest-3-selected.json"


def ms_of(path):
    return macs(read_graph(path.read_bytes())) / 1e6


@pytest.fixture(autouse=True)
def counted(monkeypatch, no_child, tmp_path):
    """A million MACs take a ms, and no clock ends the ranking."""

    def time_files(target, paths, *_):
        return [Timing((Round(ms=(ms,), cycles=round(1e6 * ms)),)) for ms in map(ms_of, paths)]

    monkeypatch.setattr(budget, "time_files", time_files)
    monkeypatch.setattr(run, "_RANKING_SECONDS", 10_000)
    monkeypatch.chdir(tmp_path)
    with backbones.tiny_backbones():
        yield


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("data") / "colours", count=22)


def test_one_command_gives_the_largest_input_that_fits_and_a_report(photos, command):
    status, printed, errors = command(f"train --data {photos} --max-ms 0.3 --epochs 1")
    folder = Path("artifacts/colours")
    manifest = Manifest.read(folder / "manifest.json")
    found, size = manifest.selection, manifest.preprocess.height
    assert (status, len(manifest.files), found.epochs, found.is_cut_short) == (0, 4, 1, False)
    assert found.costs.ms == ms_of(folder / "colours.int8.tflite") <= 0.3
    assert found.costs.ms * ((size + 16) / size) ** 2 > 0.3
    fitting = [one for one in found.ranking.probed if one.fits]
    assert found.ranking.probed[found.ranking.chosen] == min(fitting, key=lambda one: one.log_loss)
    assert errors.index("log loss") < errors.index("Quantizing")
    said = " ".join(printed.split())
    assert "this machine's CPU" in said and "top-1 is 100.0% (95% interval: 6" in said
    assert "<svg" in (folder / "report.html").read_text()
    assert [path.name for path in Path("artifacts").iterdir()] == ["colours"]

    again = edgeproof.build(folder / "colours.keras", int8=True, format="tflite", data=photos, out="again")
    assert again.manifest.preprocess == manifest.preprocess
    assert again.manifest.files[-1].verification.top1 == 100
    assert command(f"report {folder}/manifest.json")[0] == 0 and "log loss" in Path("report.md").read_text()


def test_a_killed_distillation_goes_on_without_ranking_again(photos, monkeypatch, capsys):
    def fit_and_stop(seconds, model, batches, checkpoint, on_saving):
        def stop():
            on_saving()
            if batches.title == "Distilling":
                raise KeyboardInterrupt

        return teaching.fit_within(seconds, model, batches, checkpoint, stop)

    monkeypatch.setattr(run, "_CLEAR_LEAD", np.inf)
    monkeypatch.setattr(teaching, "CHECKPOINT_SECONDS", -1)
    options = {"data": photos, "max_ms": 0.1, "epochs": 1, "out": "out"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run, "fit_within", fit_and_stop)
        edgeproof.train(**options)
    monkeypatch.delattr(Prober, "scores")
    trained = edgeproof.train(**options)
    assert "Distilling: resuming from step 1 of 7" in capsys.readouterr().err
    assert (trained.selection.epochs, trained.training.held_out.top1) == (1, 100)
    assert "distilled from mobilenet_v3_large at 224" in " ".join(str(trained).split())
    assert keras.saving.load_model(trained.path).input_shape[1] == trained.manifest.preprocess.height


def test_a_training_that_goes_wrong_is_taken_back(photos, monkeypatch, capsys):
    def fit(self, model, batches):
        head = model.get_layer("classes")
        head.set_weights([-9 * weights for weights in head.get_weights()])
        return 1

    monkeypatch.setattr(run.BudgetRun, "_fit", fit)
    trained = edgeproof.train("mobilenet_v3_small", photos, max_kb=100, size=64)
    assert (trained.training.held_out.top1, trained.manifest.preprocess.height) == (100, 64)
    assert "so 0% of its change is kept" in capsys.readouterr().err


def test_a_real_file_that_is_slower_than_its_rough_one_gets_a_smaller_input(photos, monkeypatch):
    def slower(meter, exporter, measure=budget.Meter.real_costs):
        costs = measure(meter, exporter)
        return costs.model_copy(update={"ms": 1.5 * costs.ms})

    monkeypatch.setattr(budget.Meter, "real_costs", slower)
    trained = edgeproof.train("mobilenet_v3_small", photos, max_ms=0.8, epochs=0)
    ranking = trained.selection.ranking
    assert trained.manifest.preprocess.height < ranking.probed[ranking.chosen].size
    assert 0.6 < trained.selection.costs.ms <= 0.8


def test_a_limit_on_size_cuts_the_backbone_and_no_time_to_train_is_told(photos, monkeypatch):
    monkeypatch.delitem(backbones.CHANNELS, "mobilenet_v3_small")
    trained = edgeproof.train(data=photos, max_kb=12, size=48, minutes=0.01)
    found, said = trained.selection, " ".join(str(trained).split())
    assert trained.file("int8", "tflite").stat().st_size <= 12_000
    assert found.ranking.probed[found.ranking.chosen].cut_to and trained.manifest.preprocess.height == 48
    assert (found.epochs, found.is_cut_short) == (0, True) and "cut its training short" in said
    assert "mobilenet_v3_small" in found.ranking.left_out and "could not be fetched" in said


def test_for_a_microcontroller_the_arena_fits(photos):
    trained = edgeproof.train("mobilenet_v3_small", photos, max_ram_kb=12, for_="mcu", epochs=0)
    [ram] = [file.ram for file in trained.manifest.files if file.ram]
    assert ram.arena_bytes == 1000 * trained.selection.costs.ram_kb <= 12_000
    assert not trained.selection.is_cut_short
    assert {one.backbone for one in trained.selection.ranking.probed if one.fits} == {"mobilenet_v3_small"}


def test_a_budget_that_nothing_meets_gives_one_that_is_met(photos):
    with pytest.raises(CheckFailedError, match=r"cannot be met on cpu.* budget to max_ms=") as refusal:
        edgeproof.train(data=photos, max_ms=1e-4, epochs=0)
    assert not list(Path().iterdir())
    least = float(str(refusal.value).rpartition("=")[2].rstrip("."))
    assert least / 1.1 < edgeproof.train(data=photos, max_ms=least, epochs=0).selection.costs.ms <= least


def test_with_no_weights_at_all_it_says_so(photos, monkeypatch):
    monkeypatch.setattr(backbones, "CHANNELS", {})
    with pytest.raises(EdgeproofError, match="none could be downloaded"):
        edgeproof.train(data=photos, max_ms=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a model, or give --max-ms"),
        ("mobilenet --minutes 3", "--minutes is for training to a budget"),
        ("--max-ms 0", "--max-ms 0 is out of range"),
        ("--max-ms 1 --minutes 0", "--minutes 0 is out of range"),
        ("--max-ms 1 --size 8", "--size is one number from 32"),
        ("--max-ms 1 --width 0.5", "describe one network"),
        ("--max-ms 1 --qat", "--qat cannot go with --max-ms 1"),
        ("--max-ms 1 --out net.keras", "--out names a folder"),
        ("--max-ms 1 --target moon", "--target moon is unknown"),
        ("--max-ms 1 --data few", "under 20 photos of red"),
        ("--max-ms 1 --data one", "class"),
        ("own.keras --max-ms 1", "`edgeproof shrink`"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(tmp_path, photos, command, arguments, message):
    shutil.copytree(photos, "few", ignore=lambda folder, names: names[:3] if folder.endswith("red") else [])
    shutil.copytree(photos / "red", "one/red")
    shutil.copy(SELECTED.with_name("trained-2.keras"), "own.keras")
    before = set(tmp_path.iterdir())
    status, _, errors = command(f"train --data {photos} {arguments}")
    assert (status, set(tmp_path.iterdir())) == (2, before) and message in " ".join(errors.split())


def test_the_final_figure_is_of_photos_that_are_neither_ranked_nor_trained_on(photos):
    data = TrainingData.of(photos, ModelRequest(ANY_MODEL))
    assert sorted([*data.photos.paths, *data.held_out.paths]) == sorted(Photos.open(photos).paths)


def test_a_candidate_is_the_same_as_a_graph_and_in_keras_at_any_depth_and_size():
    random, whole = np.random.default_rng(0), Backbones(ModelRequest(ANY_MODEL)).get(USUAL[0]).whole()
    for candidate in (replace(whole, size=40), replace(whole, depth=6, size=104)):
        fitted = probe.LinearProbe(
            random.normal(size=(candidate.features.outputs[0].channels, 3)), np.ones(3)
        )
        images = random.uniform(0, 255, (2, *candidate.preprocess.shape)).astype(np.float32)
        expected = candidate.keras_model(fitted)(images)
        np.testing.assert_allclose(Runner(candidate.graph(fitted))(images)[0][:, 0], expected, atol=1e-4)


@given(st.lists(st.integers(5, 40), min_size=2, max_size=4))
def test_each_fold_has_a_run_of_every_class(sizes):
    classes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    folds = probe.folds_of(classes)
    for one in range(len(sizes)):
        own = folds[classes == one]
        assert (np.diff(own) >= 0).all() and np.ptp(np.bincount(own, minlength=5)) <= 1


@pytest.mark.parametrize("count", [2, 4])
def test_cross_validation_is_not_fooled_by_features_that_can_be_learnt_by_heart(count):
    classes, noise = np.arange(200) % count, np.random.default_rng(0).normal(size=(200, 400))
    telling = noise + 20 * np.eye(count, 400)[classes]
    chance, certain = (probe.log_loss(probe.cross_validated(x, classes), classes) for x in (noise, telling))
    assert chance == pytest.approx(np.log(count), rel=0.05) and certain < 0.01


@pytest.mark.parametrize(("ms", "is_told"), [(8.0, False), (9.0, True)])
def test_an_estimate_within_its_error_of_the_budget_is_told(ms, is_told):
    ranking = Manifest.read(SELECTED).selection.ranking
    ranking = ranking.model_copy(update={"estimate_error": 0.2, "max_ms": 10.0})
    assert ["--max-ms 8.33" in line for line in selections.risk_of(ranking, ms)] == [True] * is_told
