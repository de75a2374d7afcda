"""PyTorch's own files, which make.py saved in exports/ and checkpoints/, are read without it."""

import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from edgeproof.models.weights.readers import read_layers
from edgeproof.models.weights.torch_file import read_state_dict
from edgeproof.support.errors import EdgeproofError

EXPORTS = Path(__file__).parent / "exports"
CHECKPOINTS = Path(__file__).parent / "checkpoints"
FORMS = "zip", "older"


def refusal(path):
    with pytest.raises(EdgeproofError) as error:
        read_layers(path)
    return str(error.value)


@pytest.mark.parametrize("form", FORMS)
def test_tensors_of_each_type_and_layout(form):
    table = np.arange(24).reshape(2, 3, 4)
    expected = dict.fromkeys(("whole", "float16", "bfloat16", "float64", "int64"), table)
    expected |= {"part": table[1, :, 1:3], "turned": table.transpose(2, 0, 1), "parameter": table + 1}
    state = read_state_dict(EXPORTS / f"tensors.{form}.pth")
    np.testing.assert_equal(state, expected | {"scalar": 7, "empty": []})
    assert {array.dtype for array in state.values()} == {np.dtype(np.float32)}


def test_a_training_checkpoint_gives_its_weights():
    layers = read_layers(EXPORTS / "checkpoint.pth")
    assert layers.keys() == {"0", "1"} and layers["0"]["kernel"].shape == (1, 1, 1, 2)
    np.testing.assert_equal(layers["1"]["moving_variance"], [1, 1])


@pytest.mark.parametrize("name", ["objects.zip", "objects.older", "nested", "flat", "averaged", "listed"])
def test_the_weights_are_found_under_any_key_and_beside_any_object(name):
    state = read_state_dict(CHECKPOINTS / f"{name}.pth")
    np.testing.assert_equal(state, {"0.weight": [[0, 1, 2], [3, 4, 5]], "0.bias": [6, 7]})


def test_two_nets_in_one_checkpoint_are_not_chosen_between():
    message = refusal(CHECKPOINTS / "two.pth")
    assert "at ['teacher'], ['student']" in message and "torch.save(checkpoint['teacher'], FILE)" in message


def test_nothing_runs_in_a_checkpoint_that_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(CHECKPOINTS / "objects.zip.pth") as archive:
        assert b"mkdir" in archive.read("objects.zip/data.pkl")
    assert read_state_dict(CHECKPOINTS / "objects.zip.pth") and not list(tmp_path.iterdir())


def test_a_whole_module_is_refused():
    message = refusal(EXPORTS / "module.pth")
    assert "names torch.nn.modules.container.Sequential" in message and "state_dict()" in message


@pytest.mark.parametrize("form", FORMS)
def test_nothing_in_a_pickle_runs(tmp_path, form):
    class Copying:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "ran"))

    path, content = tmp_path / "net.pth", pickle.dumps({"weight": Copying()}, 2)
    path.write_bytes(content)
    if form == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("net/data.pkl", content)
    assert "names shutil.copy, which is no tensor" in refusal(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("share", [0.1, 0.5, 0.99])
def test_a_file_that_is_cut_off(tmp_path, form, share):
    content = (EXPORTS / f"tensors.{form}.pth").read_bytes()
    (path := tmp_path / "net.pt").write_bytes(content[: int(share * len(content))])
    assert "is damaged" in refusal(path)


def test_a_tensor_may_not_reach_past_its_storage(tmp_path):
    with (
        zipfile.ZipFile(EXPORTS / "checkpoint.pth") as whole,
        zipfile.ZipFile(path := tmp_path / "net.pth", "w") as archive,
    ):
        for name in whole.namelist():
            archive.writestr(name, whole.read(name)[: 4 if name.endswith("data/0") else None])
    assert "is not laid out as a plain state_dict" in refusal(path)
