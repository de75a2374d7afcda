"""The smallest net of each family, through the whole build. benchmarks/zoo.py builds every variant."""

import pytest

from edgeproof.export import pipeline
from edgeproof.export.pipeline import Options
from edgeproof.models.blocks import fully_connected
from edgeproof.models.catalog import FAMILIES, VARIANTS
from edgeproof.models.families import (
    alexnet,
    densenet,
    dpn,
    googlenet,
    inception_resnet,
    mobilenet,
    nasnet,
    resnet,
    xception,
)
from edgeproof.models.request import ModelRequest
from edgeproof.models.wiring import accumulate
from edgeproof.runtime_bench.running import placements
from edgeproof.runtime_bench.targets import open_target
from tests.models.nets import WHOLE_ZOO

SMALLEST = {
    "tdnn": {},
    "lenet5": {},
    "alexnet": {"size": 67},
    "zfnet": {"size": 63},
    "nin_cifar": {"size": 16},
    "vgg11": {"size": 32},
    "googlenet": {"size": 32},
    "inception_v2": {"size": 32},
    "inception_resnet_v1": {"size": 75},
    "xception": {"size": 32},
    "resnet20_cifar": {"size": 16},
    "plain20_cifar": {"size": 16},
    "preresnet18": {"size": 32},
    "resnext50_32x4d": {"size": 32},
    "se_resnet50": {"size": 32},
    "densenet_bc100_cifar": {"size": 16},
    "dpn68": {"size": 32},
    "mixnet100_cifar": {"size": 16},
    "mobilenet_v1": {"size": 64, "width": 0.25},
    "mobilenet_v4_small": {"size": 64, "width": 0.25},
    "efficientnet_b0": {"size": 64, "width": 0.25},
    "shufflenet_v2": {"size": 64, "width": 0.5},
    "nasnet_mobile": {"size": 32},
    "enas_macro": {"size": 16, "width": 0.125},
}
WITH_RESPONSE_NORM = ("alexnet", "zfnet", "googlenet")


@pytest.fixture
def shortened(monkeypatch):
    """Each kind of block stays, and comes twice a stage at most. The 4,096-wide layers get 256."""
    if WHOLE_ZOO:
        return
    monkeypatch.setitem(resnet.BLOCKS, 50, (2, 1, 2, 1))
    monkeypatch.setitem(dpn.DPNS, 68, dpn.DPNS[68]._replace(blocks=(2, 2, 2, 1)))
    monkeypatch.setitem(densenet.DENSENETS, 100, (12, (2, 2, 2)))
    monkeypatch.setitem(densenet.MIXNETS, 100, (12, (2, 2, 2)))
    monkeypatch.setattr(mobilenet, "EFFICIENTNET_B0", mobilenet.EFFICIENTNET_B0[:3])
    monkeypatch.setattr(nasnet, "MOBILE", (32, 1, 1056))
    for table in (googlenet.GOOGLENET, googlenet.BN_INCEPTION):
        monkeypatch.setitem(table, "inception4", table["inception4"][-1:])

    def follow_each_once(x, stages, activation, follow=inception_resnet.follow_stages):
        return follow(x, {name: list(dict.fromkeys(steps)) for name, steps in stages.items()}, activation)

    monkeypatch.setattr(inception_resnet, "follow_stages", follow_each_once)
    monkeypatch.setattr(xception, "accumulate", lambda x, blocks, join: accumulate(x, blocks[:1], join))
    monkeypatch.setattr(
        alexnet, "fully_connected", lambda x, units, **more: fully_connected(x, min(units, 256), **more)
    )


def test_every_family_is_here():
    assert {VARIANTS[name].family for name in SMALLEST} == set(FAMILIES)


@pytest.mark.parametrize("name", SMALLEST)
def test_both_formats_pass_in_float32_and_int8_and_run_on_the_tuned_path(name, tmp_path, no_child, shortened):
    request = ModelRequest(name, "random", classes=100, **SMALLEST[name])
    build = pipeline.build(request, Options(int8=True, out=tmp_path))  # raises if a file fails its check

    files = {"".join(path.suffixes[-2:]): path for path in build.paths}
    assert set(files) == {".float32.tflite", ".float32.onnx", ".int8.tflite", ".int8.onnx"}
    with open_target("cpu") as cpu:
        tflite, onnx = placements(cpu, [files[".int8.tflite"], files[".int8.onnx"]])
    assert tflite.partitions == 1, tflite.outside
    if name not in WITH_RESPONSE_NORM:
        assert not onnx.in_float
    for path in build.paths:
        path.unlink()  # pytest would keep them, and some are large
