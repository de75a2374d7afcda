"""Each importer against its publisher's own code, on seeded weights. references/make.py recorded it."""

from collections import defaultdict

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.weights import choosing
from edgeproof.models.weights.published import PUBLISHED
from edgeproof.models.zoo import load
from tests.models import nets
from tests.models.references import seeded

RECORDS = seeded.read("timm") | seeded.read("torchvision") | seeded.read("keras")
CHECKPOINTS = {each.source: (name, each) for name, checkpoints in PUBLISHED.items() for each in checkpoints}
# The smallest net of each layout that test_published.py does not cover with real weights.
SAMPLE = (
    "alexnet-owt",
    "vgg11",
    "googlenet",
    "inception_v4",
    "inception_resnet_v2",
    "xception_weights",
    "resnetv2_18",
    "resnet152v2",
    "se_resnet101",
    "seresnext50",
    "dpn68",
    "mobilenetv1_100",
    "mobilenet_2_5_224",
    "kernels_0.35_224",
    "tf_mobilenetv3_small",
    "mobilenetv4_conv_medium",
    "shufflenetv2_x0.5",
    "NASNet-mobile",
)


def _tensors(source):
    return {name: seeded.tensor(name, shape, gain) for name, shape, gain in RECORDS[source]["tensors"]}


def _write(tensors, source, folder):
    """As .h5, or with PyTorch's names and arrays as safetensors."""
    if source.endswith(".h5"):
        path, layers = folder / "weights.h5", defaultdict(list)
        with h5py.File(path, "w") as file:
            for name, array in tensors.items():
                layer = name.rpartition("/")[0]
                file[f"{layer}/{name}"] = array
                layers[layer].append(name)
            file.attrs["layer_names"] = list(layers)
            for layer, names in layers.items():
                file[layer].attrs["weight_names"] = names
    else:
        save_file(tensors, path := folder / "weights.safetensors")
    return path


@pytest.fixture
def difference(tmp_path, monkeypatch):
    """The largest distance from the reference's logits when `tensors` is what downloads from `source`."""

    def measure(source, tensors):
        (name, checkpoint), record = CHECKPOINTS[source], RECORDS[source]
        path = _write(tensors, source, tmp_path)
        monkeypatch.setattr(choosing, "fetch", lambda _: path)
        model = load(resolve(ModelRequest(name, source, checkpoint.width)))
        path.unlink()
        ours = nets.logits(model, [seeded.pixels(record["size"])])[0, seeded.KEPT_LOGITS]
        return np.abs(ours - record["logits"]).max()

    return measure


def _source(part):
    (source,) = (source for source in RECORDS if part in source)
    return source


@pytest.mark.parametrize(
    "source",
    RECORDS if nets.WHOLE_ZOO else list(map(_source, SAMPLE)),
    ids=lambda source: source.split("/")[-1],
)
def test_logits_equal_the_reference(source, difference):
    assert difference(source, _tensors(source)) < 1e-4


def test_two_swapped_layers_of_one_shape_would_show(difference):
    source = _source("shufflenetv2_x0.5")
    tensors = _tensors(source)
    first, second = "stage2.1.branch2.3.weight", "stage2.2.branch2.3.weight"
    assert difference(source, tensors | {first: tensors[second], second: tensors[first]}) > 1e-2


def test_every_checkpoint_has_a_record():
    assert set(RECORDS) == {source for source, (_, each) in CHECKPOINTS.items() if each.size in (None, 224)}


def test_resize_and_crop_are_the_publishers():
    stated = {
        source: (each["fraction"], each["resample"]) for source, each in RECORDS.items() if "fraction" in each
    }
    assert stated == {
        source: (each.fraction, each.resample)
        for source, (_, each) in CHECKPOINTS.items()
        if each.publisher != "keras"
    }
