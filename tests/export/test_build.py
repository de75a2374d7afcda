"""The main job, on real weights."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.divergence import mean_kl
from edgeproof.data.photos import Photos
from edgeproof.export.pipeline import Build, Options, build
from edgeproof.export.summary import _faster_net, summary_of
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.quantize.settings import PLAIN
from edgeproof.runtime_bench.running import outputs, placements
from edgeproof.runtime_bench.targets import open_target
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import Manifest, Weights
from edgeproof.support.errors import CheckFailedError

FILES = [
    f"mobilenet_v2.{precision}.{format_}"
    for precision in ("float32", "int8")
    for format_ in ("tflite", "onnx")
]
MEDIAPIPE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgeproof-mediapipe/bin/python")
CLASSIFY = """
import json, sys
import mediapipe as mp
from mediapipe.tasks.python.vision import ImageClassifier
with ImageClassifier.create_from_model_path(sys.argv[1]) as classifier:
    best = classifier.classify(mp.Image.create_from_file(sys.argv[2])).classifications[0].categories[0]
print(json.dumps([best.category_name, best.score]))
"""


def test_the_folder_holds_what_the_manifest_lists(mobilenet_build):
    manifest = Manifest.read(mobilenet_build / "manifest.json")
    assert [file.name for file in manifest.files] == FILES
    assert sorted(path.name for path in mobilenet_build.iterdir()) == sorted(
        [*FILES, "labels.txt", "manifest.json"]
    )
    assert manifest.weights.licence
    for file in manifest.files:
        assert file.verification.images.stand_in
        assert file.verification.top1 is None
        assert bool(file.recipe.layers) == (file.precision == "int8")


def test_only_the_published_v2_on_a_cpu_is_told_of_v4(mobilenet_build):
    manifest = Manifest.read(mobilenet_build / "manifest.json")
    assert "mobilenet_v4 is faster" in str(summary_of(Build(mobilenet_build, manifest))[-1])
    for change in (
        {"weights": Weights(source="random", trained=False)},
        {"weights": Weights(source="mobilenet_v2.keras", trained=True)},
        {"name": "mobilenet_v2_96"},
        {"files": (manifest.files[-1].model_copy(update={"profile": "mcu"}),)},
    ):
        assert not _faster_net(manifest.model_copy(update=change))


def test_int8_takes_raw_pixels_and_runs_wholly_on_the_fast_path(mobilenet_build):
    graph = read_graph((mobilenet_build / FILES[2]).read_bytes())
    assert (graph.inputs[0].shape, graph.inputs[0].dtype) == ((1, 224, 224, 3), np.uint8)
    assert (graph.inputs[0].step, graph.inputs[0].quantization.zero_point) == (1, 0)
    assert (graph.outputs[0].shape, graph.outputs[0].dtype) == ((1, 1000), np.float32)
    with open_target("cpu") as target:
        tflite, onnx = placements(target, [mobilenet_build / name for name in FILES[2:]])
    assert (tflite.partitions, tflite.outside, onnx.outside) == (1, (), ())


def test_int8_without_images_keeps_its_accuracy_on_real_photos(mobilenet_build, shared_data):
    photos = Photos.open(shared_data / "imagenet/val").sample(200, seed=0)
    preprocess = Manifest.read(mobilenet_build / "manifest.json").preprocess
    with open_target("cpu") as target:
        answers = list(
            outputs(target, [mobilenet_build / name for name in FILES[1:]], zip(photos.pixels(preprocess)))
        )
    exact, *quantized = np.squeeze(answers).swapaxes(0, 1)
    assert np.mean(exact.argmax(1) == photos.classes(Labels.imagenet())) > 0.75
    for answer in quantized:
        assert mean_kl(exact, answer) < 0.008


def test_the_gate_stops_mobilenet_v3_under_a_plain_recipe(tmp_path, no_child):
    with pytest.raises(
        CheckFailedError, match=r"(?s)has a KL divergence of.*Nothing was written.*falls most at.*dB"
    ):
        build(
            "mobilenet_v3_small",
            Options(int8=True, formats=("tflite",), out=tmp_path / "out", settings=PLAIN),
        )
    assert not (tmp_path / "out").exists()


def test_mobilenet_v3_passes_with_the_default_recipe(tmp_path, shared_data, no_child):
    options = Options(int8=True, out=tmp_path, calibration=shared_data / "imagenet/calibration")
    for file in build("mobilenet_v3_small", options).manifest.files[2:]:
        assert (file.recipe.calibration.count, file.verification.images.count) == (150, 50)
        assert file.verification.kl < 0.05


@pytest.mark.peer
@pytest.mark.parametrize("name", FILES[::2])
def test_mediapipe_names_a_photo(mobilenet_build, shared_data, name):
    if not MEDIAPIPE.exists():
        pytest.skip("needs the MediaPipe environment that .ci/run makes")
    photo = next((shared_data / "imagenet/val/n01443537").iterdir())
    printed = subprocess.check_output([MEDIAPIPE, "-c", CLASSIFY, mobilenet_build / name, photo], text=True)
    label, score = json.loads(printed)
    assert (label, score > 0.3) == ("goldfish", True)
