"""`bench --data` on every kind of output."""

import numpy as np
import pytest
from PIL import Image

from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.scoring import open_data, score
from tests.runtime_bench import tiny

RAW = Hints(pixels="0..255")


def scored(cpu, path, data, hints=RAW):
    data = open_data(data)
    return score(cpu, Model.open(path, hints).for_data(data), data)


def test_each_output_of_values_gets_its_error(run_cli, tmp_path):
    arrays = tiny.pair_arrays(120)
    np.savez(tmp_path / "data.npz", **arrays | {"scaled": arrays["scaled"] + 0.25})
    arguments = "--data", tmp_path / "data.npz", "--seconds", 0, "--rounds", 1, "--json", tmp_path / "r.json"
    status, out, err = run_cli("bench", tiny.write_pair(tmp_path / "pair.tflite"), *arguments)
    assert status == 0, err
    (found,) = Results.read(tmp_path / "r.json").runs[0].measurements
    assert [(one.output, one.task, one.samples) for one in found.scores] == [
        ("scaled", "error", 120),
        ("difference", "error", 120),
    ]
    assert [one.figure.value for one in found.scores] == pytest.approx([0.25, 0], abs=1e-6)
    assert (found.accuracy, len(found.scores[0].counts)) == (None, 50)
    assert "0.25 (0.25-0.25)" in out


def test_independent_scores_get_their_f1(cpu, tmp_path):
    """The model gives each picture its one colour, and half of them are said to have a second."""
    tags = np.tile(np.eye(3), (4, 1))
    tags[:6] += np.roll(tags[:6], 1, axis=1)
    np.savez(tmp_path / "data.npz", x=tiny.pictures(12), y=tags)
    path = tiny.write_head(tmp_path / "tags.tflite", "LOGISTIC", bias=-2)
    (found,) = scored(cpu, path, tmp_path / "data.npz").scores
    assert (found.task, found.figure.value) == ("F1", pytest.approx(100 * 2 * 12 / (12 + 18)))
    assert found.figure.low < found.figure.value < found.figure.high


def test_a_mask_gets_its_iou(cpu, tmp_path):
    """The picture is red all over, and its mask says that a quarter is green."""
    mask = np.zeros((tiny.SIZE, tiny.SIZE), np.uint8)
    mask[: tiny.SIZE // 4] = 1
    for folder, pixels in (("images", tiny.pictures(1)[0]), ("masks", mask)):
        (tmp_path / "data" / folder).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "data" / folder / "a.png")
    (found,) = scored(cpu, tiny.write_mask(tmp_path / "mask.tflite"), tmp_path / "data").scores
    assert (found.task, found.figure.value) == ("IoU", (75 + 0) / 2)


def test_single_label_samples_of_its_width_make_logits_classes(cpu, tiny_photos, tmp_path):
    path = tiny.write_head(tmp_path / "logits.tflite")
    np.savez(tmp_path / "data.npz", x=tiny.pictures(6), y=[0, 1, 2, 0, 1, 0])
    assert scored(cpu, path, tmp_path / "data.npz").accuracy.correct == (True,) * 5 + (False,)
    # Sorted, the folders are blue, green and red, so only green is where the model has it.
    assert sum(scored(cpu, path, tiny_photos).accuracy.correct) == 2


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        ("ours", "splits", "which are not classes. Name one of them, like"),
        ("logits.tflite", "splits", "which are not classes. Name one of them, like"),
        ("ours", "splits/val/red", "has no ground truth for an output"),
        ("pair.tflite", "splits/val", "an .npz with an array for each, by name"),
        ("pair.tflite", "right.npz", "nothing for the input left"),
    ],
)
def test_data_that_does_not_fit_is_refused_at_once(run_cli, tiny_files, tmp_path, model, data, message):
    for split in ("train", "val"):
        tiny.write_photos(tmp_path / "splits" / split)
    np.savez(tmp_path / "right.npz", right=tiny.pair_arrays()["right"])
    write = {"logits.tflite": tiny.write_head, "pair.tflite": tiny.write_pair}.get(model)
    path = write(tmp_path / model) if write else tiny_files["int8.tflite"]
    status, out, err = run_cli("bench", path, "--data", tmp_path / data, "--pixels", "0..255")
    assert (status, out) == (2, "")
    assert message in err
