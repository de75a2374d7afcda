"""How far the new file's outputs are from the old one's, and when that fails."""

import numpy as np
import pytest

import edgeproof
from edgeproof.runtime_bench.accuracy import Accuracy, TaskScore
from edgeproof.runtime_bench.compare.checks import checked
from edgeproof.runtime_bench.compare.comparison import Change, Comparison, Limits
from edgeproof.runtime_bench.compare.outputs import compare_outputs
from edgeproof.runtime_bench.compare.pairing import _options_for
from edgeproof.runtime_bench.compare.statistics import is_real_fall
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.scoring import open_data
from edgeproof.runtime_bench.targets.base import NoOutputsError
from edgeproof.runtime_bench.targets.local import LocalTarget
from edgeproof.spec.model import Output
from edgeproof.spec.preprocess import PIXEL_RANGES, Normalization
from edgeproof.spec.tasks import TASKS
from tests.runtime_bench import made_up, tiny


def with_weights(card, sha256, **spec):
    return card.model_copy(update={"weights_sha256": sha256, "spec": card.spec.model_copy(update=spec)})


def pair(path, gain=2.0, weights="a", precision="float32"):
    spec = Model.open(tiny.write_pair(path)).spec
    return tiny.write_pair(path, gain, with_weights(tiny.card(precision), weights, **dict(spec)))


def compared(target, old, new, data=None, max_drop=0.0):
    return compare_outputs(target, Model.open(old), Model.open(new), open_data(data), max_drop)


def test_every_report_says_how_far_and_only_the_same_weights_fail(run_cli, clock, tmp_path):
    old, reports = (
        pair(tmp_path / "old.tflite"),
        ("--json", tmp_path / "c.json", "--markdown", tmp_path / "c.md"),
    )
    status, out, _ = run_cli("compare", old, pair(tmp_path / "retrained.tflite", 2.4, "b"), *reports)
    (change,) = Comparison.read(tmp_path / "c.json").changes
    scaled, difference = (one.distance for one in change.outputs.distances)
    assert (status, change.outputs.same_weights, change.outputs.samples.stand_in) == (0, False, True)
    assert (scaled.value, difference.value) == (pytest.approx(0.2, abs=0.02), 0)
    for text in (out, (tmp_path / "c.md").read_text()):
        assert f"scaled differs by {scaled}" in text
        assert f"The outputs differ: {scaled}" in text
        assert "random noise" in text
    status, out, _ = run_cli("compare", old, pair(tmp_path / "damaged.tflite", 2.4))
    assert status == 1
    assert "FAILED, outputs: from the same weights, the output scaled has outputs 1.20 times as large" in out


@pytest.mark.parametrize(("gain", "max_drop", "fails"), [(2.24, 0, False), (2.4, 0, True), (2.4, 1, False)])
def test_the_limit_has_room_for_the_noise_of_both_files(cpu, tmp_path, gain, max_drop, fails):
    arrays = tiny.pair_arrays(40)
    np.savez(tmp_path / "x.npz", right=arrays["right"], left=arrays["left"])
    files = pair(tmp_path / "old.tflite"), pair(tmp_path / "new.tflite", gain)
    change, findings = compared(cpu, *files, tmp_path / "x.npz", max_drop)
    assert (change.samples.count, change.samples.stand_in, bool(findings)) == (40, False, fails)


@pytest.mark.parametrize(("precision", "fails"), [("float32", True), ("int8", False)])
def test_an_output_that_noise_hardly_moves_does_not_fail_an_int8_file(cpu, tmp_path, precision, fails):
    old, new = pair(tmp_path / "old.tflite", 0.01), pair(tmp_path / "new.tflite", 0.02, precision=precision)
    assert bool(compared(cpu, old, new)[1]) == fails


def test_nan_fails_and_is_no_traceback(cpu, tmp_path):
    _, (finding,) = compared(cpu, pair(tmp_path / "old.tflite"), pair(tmp_path / "new.tflite", np.nan))
    assert (finding.fails, finding.message) == (True, "the new file gives NaN or infinity")


def test_a_softmax_that_only_one_file_has_is_no_regression(cpu, tiny_photos, tmp_path):
    values = (Output(name="embedding", shape=(1, 3)),)
    old = tiny.write_tflite(tmp_path / "old.tflite", tiny.float_graph(), with_weights(tiny.card(), "a"))
    new = tiny.write_head(tmp_path / "new.tflite", about=with_weights(tiny.card(), "a", outputs=values))
    change, findings = compared(cpu, old, new, tiny_photos / "red")
    assert (change.farthest.value, findings) == (pytest.approx(0, abs=1e-6), [])
    assert "only the old file ends in a softmax" in change.remarks[0]


def test_a_foreign_file_is_fed_what_ours_was_built_for(cpu, tmp_path):
    image = tiny.card().spec.image.model_copy(update={"normalization": PIXEL_RANGES["0..1"]})
    ours = tiny.write_onnx(tmp_path / "ours.onnx", with_weights(tiny.card(), "a", inputs=(image,)))
    theirs = tiny.write_tflite(tmp_path / "theirs.tflite", tiny.float_graph(step=1 / 255))
    change, _ = compared(cpu, theirs, ours)
    assert (change.farthest.value, str(change.samples)) == (pytest.approx(0, abs=1e-6), "32 synthetic images")
    assert "given pixels as 0..1" in change.remarks[0]
    wrong, findings = compared(cpu, Model.open(theirs, Hints(pixels="-1..1")), ours)
    assert (wrong.farthest.value > 0.01, findings) == (True, [])


def test_other_signatures_are_named(cpu, tiny_files, tmp_path):
    classifier = tiny_files["float32.tflite"]
    wider = Model.open(tiny.write_head(tmp_path / "wider.tflite", width=5), Hints(pixels="0..255"))
    for new, words in ((pair(tmp_path / "pair.tflite"), "takes pixels [1, 16, 16, 3]"), (wider, "[1, 5]")):
        change, findings = compared(cpu, classifier, new)
        assert (change.distances, findings) == ((), [])
        assert "not compared: the signatures differ" in change.remarks[0]
        assert words in change.remarks[0]


def test_this_machine_stands_in_for_a_target_without_outputs(tmp_path):
    class Mute(LocalTarget):
        def outputs(self, *_):
            raise NoOutputsError

    change, _ = compared(Mute("adb"), pair(tmp_path / "old.tflite"), pair(tmp_path / "new.onnx"))
    assert change.farthest.value == 0
    assert change.remarks == ("adb gives no outputs for these files, so this machine's CPU ran them",)


def error_score(errors):
    counts = np.stack([np.square(errors), np.ones(len(errors))], axis=1)
    return TaskScore.of("age", "error", counts, "data", len(errors), "same")


def test_chance_seldom_makes_a_worse_figure_real():
    random = np.random.default_rng(0)
    shared = random.normal(size=(40, 1, 50))
    pairs = [[*map(error_score, two)] for two in shared + random.normal(0, 0.3, (40, 2, 50))]
    assert sum(is_real_fall(old.paired_counts(new), TASKS["error"], tests=1) for old, new in pairs) <= 4


@pytest.mark.parametrize(("factor", "max_drop", "fails"), [(1.3, 0, [True]), (1.3, 40, []), (0.7, 0, [])])
def test_a_larger_error_fails_as_top_1_does(factor, max_drop, fails):
    errors = np.random.default_rng(0).normal(size=50)
    old, new = (made_up.measurement(scores=(error_score(errors * k),)) for k in (1, factor))
    change = Change(target="cpu", machine=made_up.MACHINE, old=old, new=new, verdict="same")
    assert [one.fails for one in checked(change, Limits(max_drop=max_drop), 1).findings] == fails


def failures(old, new, max_drop=0):
    change = Change(target="cpu", machine=made_up.MACHINE, old=old, new=new, verdict="same")
    return [one.message for one in checked(change, Limits(max_drop=max_drop), 1).findings if one.fails]


def test_a_class_that_falls_fails_though_top_1_rises():
    classes = np.repeat([0, 1], [250, 50])

    def scored(right_in_common, right_in_rare):
        ranks = np.repeat(
            [1, 2, 1, 2], [right_in_common, 250 - right_in_common, right_in_rare, 50 - right_in_rare]
        )
        accuracy = Accuracy.of(ranks, "photos", "same", classes=classes, names={0: "good", 1: "defect"})
        return made_up.measurement().model_copy(update={"accuracy": accuracy})

    [message] = failures(scored(200, 45), scored(230, 30))
    assert "the recall of defect fell from 90.0 to 60.0" in message
    assert not failures(scored(200, 45), scored(230, 43))


@pytest.mark.parametrize(
    ("task", "old", "new"),
    [
        ("F1", [[90, 2], [100, 2]], [[95, 0], [100, 2]]),
        ("error", [[900, 0.01], [1, 1]], [[800, 0.04], [1, 1]]),
    ],
)
def test_a_rare_tag_or_a_small_quantity_that_gets_worse_fails_though_the_whole_gains(task, old, new):
    scores = (
        TaskScore.of("y", task, np.tile(one, (50, 1, 1)), "data", 300, "same", "ab") for one in (old, new)
    )
    [message] = failures(*(made_up.measurement(scores=(score,)) for score in scores))
    assert f"the {task} of b in the output y" in message


def test_errors_that_were_stored_pooled_are_still_compared_with_those_of_each_quantity():
    by_quantity = TaskScore.of("age", "error", np.tile([[4, 4], [1, 1]], (50, 1, 1)), "data", 50, "same")
    old, new = (made_up.measurement(scores=(score,)) for score in (error_score(np.ones(50)), by_quantity))
    assert "the error of the output age rose from 1 to 2" in failures(old, new)[0]


def test_a_built_file_is_held_to_the_model_that_it_was_built_from(cpu, tmp_path, no_child):
    original = tiny.write_pair(tmp_path / "pair.tflite")
    built = edgeproof.build(original, format="tflite", out=tmp_path / "out")
    assert compared(cpu, original, built.file())[0].same_weights
    assert not compared(cpu, tiny.write_pair(tmp_path / "other.tflite", 2.4), built.file())[0].same_weights


def test_a_foreign_file_gets_any_preprocessing_that_ours_was_built_for():
    for normalization in (
        PIXEL_RANGES["0..1"].in_order(bgr=True),
        Normalization(mean=(90, 100, 110), std=(50, 60, 70)),
    ):
        assert Hints(**_options_for(normalization)).pixel_options.normalization("x", 3) == normalization
