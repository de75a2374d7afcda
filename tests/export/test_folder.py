"""No command replaces or removes a file that edgeproof did not write, or that was changed since."""

import hashlib
import json
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

import edgeproof
from edgeproof.export import pipeline, shrink, training
from edgeproof.export.folder import open_folder
from edgeproof.spec.artifact import Artifact, sha256_of
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import Manifest, SourceFile
from edgeproof.support.errors import EdgeproofError
from tests.colours import COLOURS

HERE = Path(__file__).parent
STORED = HERE.parent / "spec/stored"
SAMPLE = Manifest.read(STORED / "manifest-2-mcu.json")
FLOAT, INT8, EXAMPLE = "colours.float32.onnx", "colours.int8.tflite", "colours_example.cc"
NAMES = FLOAT, INT8, EXAMPLE, "labels.txt", "manifest.json"


def publish(out, weights="a", names=(FLOAT, INT8), labels=COLOURS, model_sha256=None):
    """A build whose files hold their own names and `weights`."""

    def staged(name):
        (folder.staging / name).write_text(f"{name} of {weights}")
        return {"name": name, "sha256": sha256_of(folder.staging / name)}

    def entry(name):
        sources = (SourceFile(**staged(EXAMPLE)),) if name == INT8 else ()
        return SAMPLE.files[0].model_copy(update=staged(name) | {"sources": sources})

    output = SAMPLE.spec.outputs[0].model_copy(update={"labels": labels and Labels(names=labels)})
    with open_folder(out, SAMPLE.name) as folder:
        changes = {
            "files": tuple(map(entry, names)),
            "weights": SAMPLE.weights.model_copy(update={"sha256": model_sha256 or weights}),
            "spec": SAMPLE.spec.model_copy(update={"outputs": (output,)}),
        }
        folder.publish(SAMPLE.model_copy(update=changes))


def contents(folder):
    """A link stands as where it leads."""
    return {
        path.name: path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        for path in folder.iterdir()
    }


def as_built_anew(tmp_path, *arguments, **keywords):
    publish(tmp_path / "anew", *arguments, **keywords)
    return contents(tmp_path / "anew")


def edit(path):
    path.write_text("mine")


def link_to_it(path):
    path.symlink_to(path.rename(path.parent.parent / "kept") if path.exists() else __file__)


def link_to_nothing(path):
    path.unlink(missing_ok=True)
    path.symlink_to("nowhere")


def make_a_folder(path):
    path.unlink(missing_ok=True)
    path.mkdir()


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.mark.parametrize("is_rebuild", [False, True])
@pytest.mark.parametrize("take", [edit, link_to_it, link_to_nothing, make_a_folder])
@pytest.mark.parametrize("name", NAMES)
def test_a_file_of_the_users_stops_a_build_until_it_is_moved(tmp_path, out, name, take, is_rebuild):
    if is_rebuild:
        publish(out)
    take(out / name)
    before, other_labels = contents(out), COLOURS[::-1]
    with pytest.raises(EdgeproofError, match=f"would overwrite .*{name}.* Move or delete it"):
        publish(out, "b", labels=other_labels)
    assert contents(out) == before
    if name != "manifest.json" or not is_rebuild:  # without which the other files are nobody's
        (out / name).rename(tmp_path / "moved")
        publish(out, "b", labels=other_labels)
        assert contents(out) == as_built_anew(tmp_path, "b", labels=other_labels)


@pytest.mark.parametrize("take", [edit, link_to_it])
@pytest.mark.parametrize("name", [INT8, EXAMPLE, "labels.txt"])
def test_of_the_outdated_files_only_the_untouched_ones_are_removed(tmp_path, out, name, take):
    publish(out)
    take(out / name)
    mine = {name: contents(out)[name]}
    publish(out, "b", [FLOAT], labels=None)
    assert contents(out) == as_built_anew(tmp_path, "b", [FLOAT], labels=None) | mine


def test_a_file_with_the_very_bytes_of_the_build_stays_as_it_is(out):
    publish(out)
    link_to_it(out / "labels.txt")
    (out / "manifest.json").unlink()
    publish(out)
    assert (out / "labels.txt").is_symlink() and contents(out).keys() == set(NAMES)


@pytest.mark.parametrize("names", [[FLOAT], [INT8]], ids=["replaced", "removed"])
def test_the_model_itself_stays_though_a_build_wrote_it(out, names):
    publish(out)
    before = contents(out)
    with pytest.raises(EdgeproofError, match=f"{FLOAT}, which is its model"):
        publish(out, "b", names, model_sha256=sha256_of(out / FLOAT))
    assert contents(out) == before


def test_a_manifest_gives_no_right_to_a_file_outside_its_folder(tmp_path, out):
    publish(out)
    shutil.copy(out / FLOAT, tmp_path)
    manifest = out / "manifest.json"
    manifest.write_text(manifest.read_text().replace(FLOAT, f"../{FLOAT}"))
    publish(out, "b", [INT8])
    assert (tmp_path / FLOAT).exists()


@pytest.mark.parametrize("is_rebuild", [False, True])
def test_a_build_that_was_killed_at_any_move_is_no_obstacle(tmp_path, monkeypatch, is_rebuild):
    expected = as_built_anew(tmp_path, "c", [FLOAT])

    def replace(path, target, move=Path.replace):
        """Each copy is the folder as a kill at that moment leaves it."""
        killed.append(shutil.copytree(tmp_path / "out", tmp_path / f"killed{next(numbers)}"))
        return move(path, target)

    killed, numbers = [], count()
    if is_rebuild:
        publish(tmp_path / "out", names=[FLOAT, "colours.float16.onnx"], labels=COLOURS[::-1])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        publish(tmp_path / "out", "b")
    assert len(killed) == len(NAMES)
    for folder in killed:
        publish(folder, "c", [FLOAT])
        assert contents(folder) == expected


def test_a_build_that_failed_halfway_is_finished_but_not_over_a_file_of_the_users(tmp_path, out, monkeypatch):
    def replace(path, target, move=Path.replace):
        if path.name == INT8:
            raise OSError(5, "Input/output error")
        return move(path, target)

    publish(out)
    with monkeypatch.context() as patch, pytest.raises(EdgeproofError, match="Cannot write"):
        patch.setattr(Path, "replace", replace)
        publish(out, "b")
    edit(out / INT8)
    with pytest.raises(EdgeproofError, match=f"would overwrite .*{INT8}"), open_folder(out, SAMPLE.name):
        pass
    (out / INT8).unlink()
    with open_folder(out, SAMPLE.name):
        pass
    assert contents(out) == as_built_anew(tmp_path, "b")


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_labels_of_a_build_of_format_1_are_known_by_its_files(tmp_path, out, is_edited):
    model = shutil.copy(HERE / "card_format_1.onnx", out / FLOAT)
    manifest = json.loads((HERE / "manifest_format_1.json").read_text())
    manifest["files"][1]["sha256"] = hashlib.sha256(model.read_bytes()).hexdigest()
    (out / "manifest.json").write_text(json.dumps(manifest))
    (out / "labels.txt").write_text(
        "mine\n" if is_edited else Artifact.open(model).card.spec.labels.to_text()
    )
    with suppress(EdgeproofError):
        publish(out, labels=COLOURS[::-1])
    assert (out / "labels.txt").read_text() == ("mine\n" if is_edited else "blue\ngreen\nred\n")


@pytest.mark.parametrize("name", ["lenet5.int8.onnx", "lenet5_example.cc"])
def test_a_build_refuses_before_it_starts(out, monkeypatch, name):
    monkeypatch.setattr(pipeline, "in_child", lambda *_: pytest.fail("it started"))
    edit(out / name)
    with pytest.raises(EdgeproofError, match=f"would overwrite .*{name}"):
        edgeproof.build("lenet5", for_="mcu", out=out)


def test_shrink_refuses_before_it_starts(out, colour_photos, monkeypatch):
    monkeypatch.setattr(shrink, "in_child", lambda *_: pytest.fail("it started"))
    edit(out / "net.int8.onnx")
    with pytest.raises(EdgeproofError, match=r"would overwrite .*net.int8.onnx"):
        edgeproof.shrink(STORED / "trained-2.keras", colour_photos, name="net", out=out)


@pytest.mark.parametrize("when", ["before", "meanwhile"])
@pytest.mark.parametrize("take", [edit, link_to_it, link_to_nothing, None])
def test_training_replaces_only_a_model_that_is_as_it_was_trained(out, monkeypatch, take, when):
    def train_in_child(*arguments):
        assert when == "meanwhile" or not take
        arguments[-1].write_text("new")
        if take:
            take(path)

    path = shutil.copy(STORED / "trained-2.keras", out / "net.keras")
    monkeypatch.setattr(training, "in_child", train_in_child)
    if take and when == "before":
        take(path)
    with suppress(EdgeproofError):
        training.train("lenet5", out, path)
    assert (contents(out) == {"net.keras": b"new"}) == (take is None)
