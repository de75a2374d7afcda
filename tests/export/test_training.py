"""From photos to a phone-ready file in two commands."""

import gzip
import itertools
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import psutil
import pytest
from PIL import Image

from edgeproof.export.compiler import Compiler
from edgeproof.export.pipeline import Options, build
from edgeproof.export.training import classification, train
from edgeproof.export.training.classification import Examples, Scorer
from edgeproof.export.training.job import TrainingOptions, plan_job
from edgeproof.export.training.trainables import KerasTrainable
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.models.request import ModelRequest
from edgeproof.models.trained import stored_int8, training_of
from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from tests.colours import COLOURS, write_photos
from tests.runtime_bench.peers import eventually, is_gone

TFLITE = ("tflite",)


def pointwise_net(folder, groups=1):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Conv2D(32, 3, 2, activation="relu"),
            layers.Conv2D(32, 3, groups=groups, activation="relu"),
            layers.Conv2D(96, 1, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(3),
        ]
    ).save(folder / "start.keras")
    return ModelRequest(str(folder / "start.keras"), pixels="-1..1")


def trained(folder, photos, groups=1, **recipe):
    recipe = TrainingOptions(epochs=4, batch=8, learning_rate=0.01, **recipe)
    return train(pointwise_net(folder, groups), photos, folder / "net.keras", recipe)


def weights_in(path):
    return keras.saving.load_model(path).get_weights()


def pointwise(path):
    graph = read_graph(path.read_bytes())
    sparse = [op.inputs[0].value for op in graph.ops if op.kind == "DENSIFY"]
    return (
        sparse or [op.weights for op in graph.ops if op.has_weights and op.weights.shape == (96, 1, 1, 32)]
    )[0]


def test_fine_tune_then_build_with_no_flags_and_no_photos(
    tmp_path, colour_photos, command, no_child, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(colour_photos, "paint")
    status, printed, _ = command("train mobilenet_v3_small --data paint --size 64 --epochs 2")
    assert (status, printed.splitlines()[-1]) == (
        0,
        "  edgeproof build mobilenet_v3_small_paint.keras --int8",
    )
    shutil.rmtree("paint")
    status, printed, _ = command("build mobilenet_v3_small_paint.keras --int8 --out out")
    assert status == 0 and "held-out photos that network scored" in printed
    printed = command(f"predict out/mobilenet_v3_small_paint.int8.onnx {colour_photos}/red --json --top 1")[1]
    assert sum(json.loads(line)["classes"][0]["label"] == "red" for line in printed.splitlines()) > 13
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mobilenet_v3_small_paint.keras", "out"]
    assert sorted(zipfile.ZipFile("mobilenet_v3_small_paint.keras").namelist()) == [
        *(
            "config.json",
            "edgeproof/int8.tflite",
            "edgeproof/training.json",
            "metadata.json",
            "model.weights.h5",
        )
    ]


@pytest.mark.parametrize(("model", "size"), [("mobilenet_v2", 128), ("resnet20_cifar", 32)])
def test_small_photos_are_not_blown_up_to_imagenets_size(colour_photos, model, size):
    assert plan_job(ModelRequest(model), colour_photos, TrainingOptions()).source.preprocess.shape == (
        size,
        size,
        3,
    )


def write_stripes(root, count=60):
    """Lying or standing, at any spacing and phase, so that no pixel by itself tells the class."""
    random = np.random.default_rng(0)
    for name, index in itertools.product(("lying", "standing"), range(count)):
        wave = np.sin(np.arange(32) * random.uniform(0.9, 1.5) + random.uniform(0, 7))
        ground = np.kron(random.uniform(70, 185, (4, 4)), np.ones((8, 8)))
        pixels = ground + 70 * (wave[:, None] if name == "lying" else wave)
        (root / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{index}.png")
    return root


def test_a_cnn_learns_from_scratch_with_the_shipped_settings_and_its_seed_decides_its_weights(
    tmp_path, no_child
):
    request, photos = ModelRequest("lenet5_modern"), write_stripes(tmp_path / "stripes")
    first, again = (
        train(request, photos, tmp_path / f"{name}.keras", TrainingOptions(epochs=8)) for name in "ab"
    )
    assert [one.original for one in first.training.recalls] == [100, 100]
    np.testing.assert_equal(weights_in(first.path), weights_in(again.path))


def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(
    tmp_path, colour_photos, no_child, monkeypatch, capsys
):
    whole = weights_in(trained(tmp_path, colour_photos, groups=4).path)
    request, recipe = ModelRequest(str(tmp_path / "start.keras"), pixels="-1..1"), TrainingOptions(4, 8, 0.01)

    def stop(self, step):
        if step == 13:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(KerasTrainable, "after_step", stop)
        patch.setattr(classification, "CHECKPOINT_SECONDS", 0)
        train(request, colour_photos, tmp_path / "again.keras", recipe)
    again = train(request, colour_photos, tmp_path / "again.keras", recipe)
    assert "Resuming from step 12 of 20" in capsys.readouterr().err
    for ours, theirs in zip(weights_in(again.path), whole, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_killing_the_command_ends_its_child_and_keeps_the_checkpoint(tmp_path, colour_photos):
    command = [
        sys.executable,
        "-m",
        "edgeproof",
        "train",
        "tdnn",
        "--data",
        colour_photos,
        "--epochs",
        "9999",
    ]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        eventually(lambda: any(tmp_path.glob(".*/[0-9a-f]*.npz")), seconds=120)
        [child] = process.children()
        process.kill()
    eventually(lambda: is_gone(child.pid))
    assert not any(tmp_path.glob("*.keras"))


def test_qat_betters_a_poor_start_and_its_ranges_reach_both_formats(
    tmp_path, colour_photos, no_child, monkeypatch
):
    def poorly(self, calibrate=Compiler.int8_network):
        graph, recipe = calibrate(self)
        last = [op for op in graph.ops if op.has_weights][-1]
        last.weights[...] = last.weights * 0.9
        return graph, recipe

    with monkeypatch.context() as patch:
        patch.setattr(Compiler, "int8_network", poorly)
        patch.setattr("edgeproof.quantize.optimization.qat.LEARNING_RATE", 0.5)
        result = trained(tmp_path, colour_photos, groups=4, qat=True)
    assert "qat" in result.training.recipe.passes
    tflite, onnx = build(str(result.path), Options(int8=True, out=tmp_path / "out")).paths[2:]
    stored = [op.output.step for op in read_graph(stored_int8(result.path)).ops if op.has_weights]
    assert [op.output.step for op in read_graph(tflite.read_bytes()).ops if op.has_weights] == stored
    assert all(np.float32(step).tobytes() in onnx.read_bytes() for step in stored)


def test_pruned_weights_stay_zero_in_int8_and_are_stored_sparse_in_float(tmp_path, colour_photos, no_child):
    result = trained(tmp_path, colour_photos, sparsity=0.75, qat=True)
    for path in build(str(result.path), Options(int8=True, formats=TFLITE, out=tmp_path / "out")).paths:
        assert 0.75 <= np.mean(pointwise(path) == 0) < 0.8
        assert any(op.kind == "DENSIFY" for op in read_graph(path.read_bytes()).ops) == (
            "float32" in path.name
        )
    with pytest.raises(EdgeproofError, match="is pruned, and --cluster"):
        plan_job(ModelRequest(str(result.path)), colour_photos, TrainingOptions(epochs=0, clusters=4))


def test_a_model_that_pruning_ruins_is_not_written(tmp_path, colour_photos, no_child):
    start = ModelRequest(str(trained(tmp_path, colour_photos).path))
    recipe = TrainingOptions(epochs=1, batch=8, learning_rate=1e-9, sparsity=0.99)
    with pytest.raises(CheckFailedError, match=r"After --prune, the model .* Nothing was written"):
        train(start, write_photos(tmp_path / "more", count=100), tmp_path / "pruned.keras", recipe)
    assert not (tmp_path / "pruned.keras").exists()


def test_five_held_out_photos_cannot_prove_a_compressed_model(tmp_path, colour_photos, no_child):
    with pytest.raises(CheckFailedError, match=r"from 100.0% to 100.0% and has a KL .* on 5 photos"):
        trained(tmp_path, colour_photos, clusters=4)


def test_clustered_weights_stay_few_in_int8(tmp_path, colour_photos, no_child):
    result = trained(tmp_path, colour_photos, clusters=4, max_drop=10)  # which five photos can prove
    floats, integers = build(str(result.path), Options(int8=True, formats=TFLITE, out=tmp_path / "out")).paths
    assert len(np.unique(pointwise(floats))) == 4
    assert max(len(np.unique(row)) for row in pointwise(integers)) <= 5  # a bounded pair may move one
    assert len(gzip.compress(pointwise(integers))) < 0.5 * 96 * 32

    again = train(
        ModelRequest(str(result.path)), colour_photos, tmp_path / "again.keras", TrainingOptions(epochs=0)
    )
    assert again.training.clusters == 4
    np.testing.assert_equal(weights_in(again.path), weights_in(result.path))
    with pytest.raises(EdgeproofError, match="is clustered, and --qat"):
        plan_job(ModelRequest(str(result.path)), colour_photos, TrainingOptions(epochs=0, qat=True))


@pytest.mark.parametrize(("kernel", "mirrors"), [([[1, 1], [-1, -1]], True), ([[1, -1], [1, -1]], False)])
def test_mirroring_is_used_only_where_it_keeps_the_class(kernel, mirrors):
    model = keras.Sequential(
        [keras.Input((2, 2, 1)), keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")]
    )
    model.set_weights([np.reshape(kernel, (4, 1)), np.zeros(1)])
    images = np.random.default_rng(0).uniform(0, 255, (20, 2, 2, 1))
    classes = (np.sum(images[..., 0] * kernel, (1, 2)) > 0).astype(int)
    examples = Examples(images, classes, Preprocess(height=2, width=2, channels=1))
    assert Scorer(KerasTrainable(model), examples).mirror_keeps_classes() == mirrors


def test_the_shipped_lenet_builds_offline_and_reads_digits(
    tmp_path, shared_data, command, no_child, monkeypatch
):
    monkeypatch.setattr("socket.socket.connect", None)
    built = build("lenet5", Options(int8=True, out=tmp_path / "out"))
    assert built.manifest.files[-1].held_out.top1 > 98.5
    subprocess.run(["tar", "-xf", shared_data / "mnist.tar.xz", "mnist/test/7"], cwd=tmp_path, check=True)
    printed = command(f"predict {built.paths[-1]} {tmp_path}/mnist/test/7 --json --top 1")[1]
    assert np.mean([json.loads(line)["classes"][0]["label"] == "7" for line in printed.splitlines()]) > 0.98


def test_a_rare_class_is_learned_and_its_recall_is_told(tmp_path, no_child):
    photos = write_photos(tmp_path / "photos", count=80)
    for path in sorted((photos / "blue").iterdir())[6:]:
        path.unlink()
    training = trained(tmp_path, photos).training
    assert {one.name: one.original for one in training.recalls} == dict.fromkeys(COLOURS, 100)
    assert "  100.0%  blue, of 1 photo" in training.summary()


def test_a_stored_model_of_format_1_builds_and_its_held_out_figures_gate_it(tmp_path, no_child):
    stored = Path(__file__).with_name("trained_format_1.keras")
    assert training_of(stored).spec.labels.names == ("blue", "green", "red")
    assert len(build(str(stored), Options(int8=True, formats=TFLITE, out=tmp_path)).paths) == 2
    with pytest.raises(CheckFailedError, match="against the original on 6 photos"):
        build(str(stored), Options(int8=True, formats=TFLITE, out=tmp_path, max_drop=0))


def test_a_calibration_is_never_used_with_other_weights(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("trained_format_1.keras")) as stored:
        entries = {name: stored.read(name) for name in stored.namelist()}
    with zipfile.ZipFile(tmp_path / "net.keras", "w") as changed:
        for name, content in entries.items():
            changed.writestr(name, content + b"\0" * name.endswith(".h5"))
    with pytest.raises(EdgeproofError, match="changed or damaged after training"):
        build(str(tmp_path / "net.keras"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out mine.keras", "would overwrite mine.keras"),
        ("--out net.h5", "does not end in .keras"),
        ("--sparsity 0.5", "sparse kernels need 0.67"),
        ("--cluster --qat", "Use --cluster alone"),
        ("--learning-rate nan", "out of range"),
        ("--epochs 0", "starts from random weights"),
        ("--labels four.txt", "too few different photos of pink"),
    ],
)
def test_bad_input_is_refused_before_any_work(
    tmp_path, colour_photos, command, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    Path("mine.keras").write_text("mine")
    Path("four.txt").write_text("red\ngreen\nblue\npink")
    status, _, errors = command(f"train tdnn --data {colour_photos} {arguments}")
    assert (status, len(list(tmp_path.iterdir()))) == (2, 2) and message in errors
