"""What a build does with its folder and its photos, on a network that takes a moment."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import tracemalloc
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgeproof.data.samples import Samples, spooled
from edgeproof.export import compiler, tuning
from edgeproof.export.checker import verify
from edgeproof.export.folder import open_folder
from edgeproof.export.pipeline import Options, build_model
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.runtime_bench.latency import Interval
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.targets import Case, open_target
from edgeproof.spec.artifact import Artifact
from edgeproof.spec.manifest import Manifest, Origin
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from tests.colours import COLOURS, colour_model
from tests.runtime_bench.peers import eventually

pytestmark = pytest.mark.usefixtures("no_child")
LAUNCHER = Path(__file__).parents[2] / "export/build.py"
TFLITE = Options(formats=("tflite",))


def build(out, options=TFLITE, model=None, name="colours", **changes):
    return build_model(
        model or colour_model(), name, replace(options, out=out, **changes), "0..1", COLOURS, head="softmax"
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def photos(colour_photos):
    return colour_photos


@pytest.fixture(scope="module")
def first_build(tmp_path_factory, photos):
    return build(tmp_path_factory.mktemp("first"), Options(int8=True, float16=True, data=photos))


@pytest.fixture
def out(first_build, tmp_path):
    """A folder that holds an earlier build."""
    return shutil.copytree(first_build.folder, tmp_path / "out")


def test_data_alone_is_split_between_calibration_and_scoring(first_build):
    assert len(first_build.paths) == 6
    for file in first_build.manifest.files:
        checked = file.verification
        assert (checked.top1, checked.original_top1, checked.images.count) == (100, 100, 24)
    assert file.recipe.calibration.count == 24


def test_a_photo_is_not_decoded_again_for_each_file(tmp_path, photos, monkeypatch):
    opened, open_image = Counter(), Image.open
    monkeypatch.setattr(Image, "open", lambda path, **kw: opened.update([path]) or open_image(path, **kw))
    build(tmp_path, Options(int8=True, calibration=photos / "red"))
    assert len(opened) == 16 and max(opened.values()) == 3  # for the range, for copies, and for all files


def test_copies_of_scored_photos_never_calibrate(tmp_path, photos):
    calibration = shutil.copytree(photos / "red", tmp_path / "calibration")
    for index in range(5):
        Image.new("RGB", (20, 20), (60 * index, 250 - 60 * index, 250 * (index % 2))).save(
            calibration / f"new{index}.png"
        )
    built = build(tmp_path / "out", int8=True, calibration=calibration, data=photos)
    assert built.manifest.files[-1].recipe.calibration.count == 5


def test_the_same_inputs_give_the_same_bytes(first_build, tmp_path, photos):
    build(tmp_path, Options(int8=True, float16=True, data=photos))
    assert contents(tmp_path) == contents(first_build.folder)


def test_trained_weights_of_ones_own_get_no_stand_ins(tmp_path):
    with pytest.raises(EdgeproofError, match="int8 needs photos like those"):
        build(tmp_path, int8=True)


def test_a_model_that_only_guesses_is_not_written(tmp_path, photos):
    with pytest.raises(CheckFailedError, match=r"itself scores 0.0%.*--pixels"):
        build(tmp_path, model=colour_model(order=(1, 2, 0)), data=photos)


def test_all_int8_is_integer_up_to_the_logits_or_is_refused(tmp_path, photos):
    ops = read_graph(build(tmp_path, all_int8=True, data=photos).paths[-1].read_bytes()).ops
    assert [op.kind for op in ops if op.output.dtype == np.float32] == ["DEQUANTIZE", "SOFTMAX"]
    with pytest.raises(EdgeproofError, match=r"GELU at .* has no int8 kernel"):
        build(tmp_path, model=colour_model("gelu"), all_int8=True, data=photos)


@pytest.mark.parametrize(
    ("precision", "message"),
    [("float32", "differs from the original by"), ("float16", "over --max-drop 1")],
)
def test_a_wrong_file_fails_the_build_and_the_earlier_one_stays(out, photos, monkeypatch, precision, message):
    def write_wrongly(graph, card, *options, write=compiler.write_tflite):
        if card.precision == precision:
            graph.ops[-2].weights[...] *= -1
        return write(graph, card, *options)

    before = contents(out)
    monkeypatch.setattr(compiler, "write_tflite", write_wrongly)
    with pytest.raises(CheckFailedError, match=message):
        build(out, float16=True, data=photos)
    assert contents(out) == before


def test_a_full_disk_leaves_the_earlier_build(out, monkeypatch):
    def write_bytes(path, content, write=Path.write_bytes):
        if path.name == "manifest.json":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    before = contents(out)
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    with pytest.raises(EdgeproofError, match=r"Cannot write to .*No space left"):
        build(out)
    assert contents(out) == before


def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file/out"):
        with pytest.raises(EdgeproofError, match="Cannot write to"):
            build(path)


def test_a_second_build_into_one_folder_is_refused(out):
    with open_folder(out, "colours") as first:
        with pytest.raises(EdgeproofError, match="Another build is writing"):
            build(out)
        assert first.staging.is_dir()


def test_another_models_folder_is_refused(out):
    with pytest.raises(EdgeproofError, match="holds a build of colours"):
        build(out, name="other")


@pytest.mark.parametrize("name", ["labels.txt", "manifest.json"])
def test_the_users_own_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(EdgeproofError, match=f"would overwrite .*{name}"):
        build(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_files_of_the_same_weights_stay_and_those_of_other_weights_go(out):
    (out / "notes.txt").write_text("mine")
    build(out)
    assert len(Manifest.read(out / "manifest.json").files) == 6
    build(out, model=colour_model(order=(0, 2, 1)))
    assert sorted(contents(out)) == ["colours.float32.tflite", "labels.txt", "manifest.json", "notes.txt"]


def test_a_file_that_is_not_the_manifests_is_refused(out):
    with (out / "colours.int8.tflite").open("r+b") as file:
        file.seek(600)
        file.write(b"damage")
    with pytest.raises(EdgeproofError, match="SHA-256"):
        Artifact.open(out / "colours.int8.tflite")


@pytest.mark.parametrize(
    ("ratio", "chosen"), [(0.8, "without convert_pixels_through_float"), (1.2, "the default")]
)
def test_tuning_keeps_the_fastest_form_and_records_it(tmp_path, photos, monkeypatch, ratio, chosen):
    def ratios(target, leader, drafts):
        values = {name: ratio if name == "without convert_pixels_through_float" else 1.0 for name in drafts}
        return {name: Interval(value=one, low=one - 0.05, high=one + 0.05) for name, one in values.items()}

    monkeypatch.setattr(tuning, "_ratios", ratios)
    built = build(tmp_path, int8=True, data=photos, tune="cpu")
    assert built.manifest.files[-1].recipe.tuning[-1] == f"chosen on cpu: {chosen}"
    first = read_graph(built.paths[-1].read_bytes()).ops[0]
    assert first.kind == ("QUANTIZE" if ratio < 1 else "DEQUANTIZE")
    assert len(contents(tmp_path)) == 4


@pytest.mark.peer
def test_tuning_on_a_simulated_core_keeps_the_form_with_the_fewest_cycles(simulator, tmp_path, photos):
    def cycles(tune):
        built = build(tmp_path / str(bool(tune)), int8=True, data=photos, tune=tune)
        with open_target("sim:cortex-a76") as core:
            survey = core.survey(Case(Model.open(built.paths[-1])))
        return survey.cycles, built.manifest.files[-1].recipe.tuning

    (default, _), (tuned, (*tried, chosen)) = cycles(None), cycles("sim:cortex-a76")
    ratios = [float(re.search(r": (\S+) of the default's simulated time", line)[1]) for line in tried]
    assert tuned / default == pytest.approx(min(1, *ratios), abs=0.001)
    assert chosen.startswith("chosen on sim:cortex-a76")


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_a_file_with_a_card_of_format_1_keeps_its_labels_and_its_preprocessing(suffix):
    stored = Path(__file__).with_name(f"card_format_1.{suffix}")
    spec = Model.open(stored).spec
    assert (spec.labels.names, spec.outputs[0].shape) == (COLOURS, (1, 3))
    assert (spec.image.preprocess.fit, spec.image.preprocess.antialias) == ("stretch", True)


def launch(folder, *arguments):
    command = [sys.executable, LAUNCHER, *arguments]
    return subprocess.Popen(
        command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mobilnet", "mobilenet"),
        ("lenet5 --weights random --int8 --calibration nowhere", "nowhere is not a folder"),
        ("lenet5 --weights random --data .", "holds no JPEG"),
        ("lenet5 --weights random --max-drop nan", "out of range"),
        ("lenet5 --weights random --target adb", "Add --tune"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(tmp_path, arguments, message):
    process = launch(tmp_path, *arguments.split())
    printed, errors = process.communicate()
    assert (process.returncode, printed, errors.count("\n"), contents(tmp_path)) == (2, "", 1, {})
    assert message in errors


def test_the_command_tunes_and_prints_its_table_and_ctrl_c_leaves_that_build_whole(tmp_path):
    arguments = "lenet5_modern", "--weights", "random", "--int8", "--format", "tflite"
    printed, errors = launch(tmp_path, *arguments, "--tune").communicate()
    assert "lenet5_modern.int8.tflite (untrained)" in printed
    assert "chosen on cpu" in printed
    assert "edgeproof push artifacts/lenet5_modern/lenet5_modern.int8.tflite" in printed
    assert all(line.endswith("...") for line in errors.splitlines())

    folder = tmp_path / "artifacts/lenet5_modern"
    before, process = contents(folder), launch(tmp_path, *arguments, "--seed", "1")
    eventually(lambda: any(folder.glob(".*/*.tflite")), seconds=120)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate()
    assert (process.returncode, errors.splitlines()[-1], contents(folder)) == (130, "Interrupted.", before)


def test_scoring_takes_no_more_memory_for_more_images(tmp_path):
    spec = ModelSpec(inputs=(), outputs=(Output(name="y", shape=(1, 1000), kind="classes"),))

    def peak(count):
        origin, row = Origin(source="many", count=count, stand_in=False), np.full(1000, 0.001)
        tracemalloc.start()
        rows = spooled(((row,) for _ in range(count)), tmp_path / "outputs")
        verify(spec, Samples(rows, origin), rows, rows, max_drop=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(3000) < 1.1 * peak(300)
