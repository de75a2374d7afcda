"""Which file `edgeproof app` takes, and what it does to its folder."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgeproof
from edgeproof.apps import interface, web_runtime
from edgeproof.spec.artifact import sha256_of
from edgeproof.support.errors import EdgeproofError
from tests.apps import cases
from tests.runtime_bench import peers, tiny

pytestmark = pytest.mark.usefixtures("no_child")
TESTS = Path(__file__).parents[1]


@pytest.fixture
def runtime(tmp_path):
    """In place of onnxruntime-web."""
    (tmp_path / "package/dist").mkdir(parents=True)
    for name in ("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"):
        (tmp_path / "package/dist" / name).write_text(name)
    return tmp_path / "package"


@pytest.fixture
def model(tmp_path):
    return cases.classifier(tmp_path / "model")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_takes_the_fewest_bits_of_a_format_that_the_language_runs(tmp_path, runtime):
    files = tiny.write_all(tmp_path / "tiny")

    def taken(lang, given=tmp_path / "tiny"):
        app = edgeproof.app(given, lang=lang, out=tmp_path / lang, runtime=runtime if lang == "web" else None)
        assert [path.read_bytes() for path in app.folder.glob("tiny.*.[to][fn]*")] == [app.model.read_bytes()]
        return app.model.name.removeprefix("tiny.")

    assert [*map(taken, ("python", "kotlin", "web"))] == ["int8.tflite", "int8.tflite", "int8.onnx"]
    assert taken("web", files["float32.onnx"]) == "float32.onnx"
    files["int8.tflite"].unlink()
    assert taken("python") == "float32.tflite"
    files["float32.tflite"].unlink()
    assert taken("python") == "int8.onnx"
    with pytest.raises(EdgeproofError, match=r'lang="kotlin" needs a \.tflite file'):
        taken("kotlin")


@pytest.mark.parametrize(
    ("file", "manifest"),
    [("export/card_format_1.tflite", "export/manifest_format_1.json"), ("spec/stored/card-2.tflite", None)],
)
def test_released_files_serve(tmp_path, python, made_up, file, manifest):
    (folder := tmp_path / "built").mkdir()
    stored = json.loads((TESTS / (manifest or "export/manifest_format_2.json")).read_text())
    model = Path(shutil.copy(TESTS / file, folder))
    entry = next(one for one in stored["files"] if one["format"] == "tflite")
    entry |= {"name": model.name, "sha256": sha256_of(model)}
    (folder / "manifest.json").write_text(json.dumps(stored))
    app, photo = edgeproof.app(folder, lang="python", out=tmp_path / "app"), made_up["photos"].samples[0]
    assert python(app.paths[0], photo).stdout.strip() == json.dumps(
        edgeproof.predict(model, photo)[0].to_dict()
    )


def test_a_rebuild_updates_untouched_files_and_keeps_edits_that_it_can(tmp_path, model, command):
    line = f"app {model} --lang python --out {tmp_path}/app"
    assert command(line)[0] == 0
    script = tmp_path / "app/predict.py"
    script.write_text(edited := script.read_text() + "# mine\n")
    (tmp_path / "app/notes.txt").write_text("mine")
    cases.classifier(model, seed=1, labels=("a", "b", "c"))
    status, printed, _ = command(line)
    assert status == 0 and "predict.py (kept, with your edits)" in printed and script.read_text() == edited
    assert (tmp_path / "app/made_up.float32.tflite").read_bytes() == (model / "model.tflite").read_bytes()

    before = contents(tmp_path / "app")
    cases.classifier(model, name="renamed")  # for which the script has to change
    status, _, errors = command(line)
    assert status == 2 and f"would overwrite {script}," in errors and contents(tmp_path / "app") == before
    script.unlink()
    assert command(line)[0] == 0
    names = {path.name for path in (tmp_path / "app").glob("[!.]*")}
    assert names == {"predict.py", "renamed.float32.tflite", "renamed.labels.json", "notes.txt"}


@pytest.mark.parametrize("kind", ["file", "link", "folder"])
def test_what_it_did_not_write_is_left_alone(tmp_path, model, kind):
    (out := tmp_path / "app").mkdir()
    path = out / "made_up.labels.json"
    {"file": path.touch, "link": lambda: path.symlink_to(tmp_path / "elsewhere"), "folder": path.mkdir}[
        kind
    ]()
    with pytest.raises(EdgeproofError, match="would overwrite"):
        edgeproof.app(model, lang="python", out=out)
    assert [*out.iterdir()] == [path] and not (tmp_path / "elsewhere").exists()


def test_apps_share_a_folder_with_each_other_and_with_the_build(tmp_path):
    files = tiny.write_all(folder := tmp_path / "tiny")
    before = contents(folder)
    written = [edgeproof.app(folder, lang=lang, out=folder) for lang in ("kotlin", "python")]
    edgeproof.app(files["float32.tflite"], lang="python", out=folder)
    edgeproof.app(files["float32.tflite"], lang="kotlin", out=folder)
    assert before.items() <= contents(folder).items()
    assert all(path.exists() for app in written for path in app.paths)


def test_an_own_decoder_runs_only_if_it_is_named(made_up, tmp_path, runtime, capsys):
    case = made_up["own decoder"]
    raw = edgeproof.app(case.folder, lang="python", out=tmp_path / "raw")
    assert "pass decode=" in capsys.readouterr().err and "decoder" not in raw.paths[0].read_text()
    edgeproof.app(case.folder, lang="python", out=tmp_path / "python", decode=case.decode)
    assert (tmp_path / "python/decoder.py").read_text() == cases.DECODER
    assert len(edgeproof.app(case.folder, lang="kotlin", out=tmp_path / "none", decode="none").paths) == 2
    for lang, stub in (("kotlin", "OwnModelDecoder.kt"), ("web", "decoder.js")):
        app = edgeproof.app(
            case.folder, lang=lang, out=tmp_path / lang, runtime=runtime if lang == "web" else None
        )
        assert f"Port its decode to the function in {stub}" in str(app)
        assert [path.name for path in app.paths if b"TODO" in path.read_bytes()] == [stub]


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ("absent --lang python --out app", "absent does not exist"),
        (". --lang python --out app", "holds no .tflite or .onnx file"),
        ("foreign --lang python --out app", "does not say how to resize"),
        ("model --lang swift --out app", "swift"),
        ("model --lang python --out model/model.onnx", "is not a folder"),
        ("model --lang python --out model/model.onnx/app", "Cannot write to"),
        ("model --lang web --out app --runtime model", "has no dist/"),
        ("model --lang kotlin --out app --runtime model", "is for --lang web"),
        ("model --lang web --out app", "Install Node.js"),
    ],
)
def test_a_slip_is_named(tmp_path, model, command, monkeypatch, arguments, told):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "foreign").mkdir()
    tiny.write_head(tmp_path / "foreign/head.tflite")
    status, _, errors = command(f"app {arguments}")
    assert status == 2 and told in errors and not (tmp_path / "app").exists()


def test_a_runtime_that_is_not_the_pinned_one_is_refused(tmp_path, runtime, monkeypatch):
    with tarfile.open(tmp_path / "other.tgz", "w:gz") as archive:
        archive.add(runtime, "package")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    for script, told in (
        (f"cp {tmp_path}/other.tgz .", "npm gave another"),
        ("echo offline >&2; false", "offline"),
    ):
        peers.write_script(tmp_path / "bin/npm", script)
        with pytest.raises(EdgeproofError, match=told):
            web_runtime.runtime_files()


def test_the_script_names_a_file_that_it_cannot_take(made_up, python, tmp_path):
    np.save(tmp_path / "turned.npy", np.zeros((2, 4, 5)))
    for name, told in (("classifier", "Cannot read"), ("integers", "takes the shape (1, 5, 4, 1)")):
        app = edgeproof.app(made_up[name].folder, lang="python", out=tmp_path / name)
        done = python(app.paths[0], tmp_path / "turned.npy")
        assert done.returncode == 2 and told in done.stderr and "Traceback" not in done.stderr


@given(st.lists(st.text(max_size=6) | st.sampled_from(["a_1", "a1", "A 1", "a_2", "a", "class", "boxes"])))
def test_any_names_become_identifiers_that_differ(names):
    found = list(interface._identifiers(names, "output"))
    assert all(name.isidentifier() and name.isascii() and name not in ("class", "boxes") for name in found)
    assert len({name.replace("_", "") for name in found}) == len(names)


def test_it_imports_no_tensorflow(tmp_path, model):
    line = [
        "-X",
        "importtime",
        "-m",
        "edgeproof",
        "app",
        model,
        "--lang",
        "kotlin",
        "--out",
        tmp_path / "app",
    ]
    trace = subprocess.run([sys.executable, *line], capture_output=True, text=True, check=True).stderr
    assert "edgeproof.apps" in trace and " tensorflow" not in trace and " keras" not in trace
