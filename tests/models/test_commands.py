"""`edgeproof list` and `edgeproof describe`."""

import cProfile
import json
import pstats
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import keras
import pytest
from keras import layers

from edgeproof.graph.graph import Tensor
from edgeproof.models.catalog import FAMILIES, VARIANTS, find
from edgeproof.models.cost import widest_kept_map
from edgeproof.models.description import describe, describe_source
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import outline
from tests.blocks import Net


def test_list_shows_every_variant_with_its_weights(command):
    status, out, _ = command("list")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    assert status == 0 and set(VARIANTS) <= set(rows)
    assert rows["resnet50"] == ["resnet", "*", "224x224x3", "1000", "timm"]
    assert rows["shufflenet_v1"][-1] == "none"


def test_list_as_json_needs_no_tensorflow():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "edgeproof", "list", "--json"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported and not imported & {"keras", "tensorflow"}
    assert {(each["name"], each["family"]) for each in json.loads(result.stdout)} == {
        (variant.name, variant.family) for variant in VARIANTS.values()
    }


def test_names_forgive_spelling_and_a_family_stands_for_a_member():
    assert find("ResNet-18").name == "resnet18"
    assert (find("mobilenet").name, find("shufflenet").name) == ("mobilenet_v2", "shufflenet_v2")
    assert all(find(family).family == family for family in FAMILIES)


def test_describe_as_json_through_a_child_process(command):
    status, out, err = command("describe mobilenet --width 0.35 --json")
    net = json.loads(out)
    assert (status, err) == (0, "mobilenet stands for mobilenet_v2.\n")
    assert (net["trainable_params"], net["macs"]) == (1677128, 59285808)


def test_describe_prints_the_summary_and_each_stage(command, no_child):
    status, out, _ = command("describe lenet5")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert "Parameters 60,000 trainable, 60,840 in all" in lines
    assert "Wiring subset: previous; aggregation: identity; transform: single path" in lines
    assert any(line.startswith("Paper LeCun et al. 1998") for line in lines)
    assert "C3 10x10x16 14x14 150,000 45.7%" in lines
    assert "F6 84 whole image 10,080 3.1%" in lines


def test_receptive_fields_are_the_known_ones(no_child):
    def fields(name, **options):
        return [stage.receptive_field[0] for stage in describe(ModelRequest(name, **options)).stages[:-1]]

    assert fields("resnet18", size=64) == [11, 43, 99, 211, 435]
    assert fields("mobilenet_v1", width=0.25)[-1] == 315  # Araujo et al. 2019


def test_describe_a_users_model(tmp_path, no_child):
    pixels = keras.Input((16, 16, 3))
    x = layers.Conv2D(8, 3, padding="same")(pixels)
    x = layers.Add()([x, layers.Conv2D(8, 3, padding="same")(layers.Conv2D(32, 1, activation="relu")(x))])
    x = layers.GlobalAveragePooling2D()(layers.Conv2D(4, 3, 2, "same")(x))
    model = keras.Model(pixels, layers.Dense(5)(x))
    model.save(tmp_path / "mine.keras")

    net = describe(ModelRequest(str(tmp_path / "mine.keras")))
    assert (net.name, net.paper, net.wiring.aggregation) == ("mine", None, "add")
    assert net.trainable_params == model.count_params()
    assert [(stage.name, stage.output_shape, stage.receptive_field, stage.macs) for stage in net.stages] == [
        ("16x16", (16, 16, 8), (5, 5), 256 * (27 * 8 + 8 * 32 + 288 * 8)),
        ("8x8", (8, 8, 4), (7, 7), 64 * 72 * 4),
        ("head", (5,), None, 20),
    ]
    assert net.peak_activation_bytes == 4 * 256 * (8 + 32 + 8)  # the shortcut stays alive beside the branch
    assert net.widest_kept_bytes == 4 * 256 * 32  # no depthwise layer, so no expansion


def test_only_a_linear_bottleneck_spares_its_expansion():
    def widest(activation):
        net, x = Net(0), Tensor("x", (1, 8, 8, 4))
        expanded = net.spatial(net.layer(x, 24, activation="RELU6"), activation="RELU6")
        return widest_kept_map(net.graph(x, net.layer(expanded, 6, activation=activation)))

    assert (widest("NONE"), widest("RELU6")) == (64 * 6, 64 * 24)


@pytest.mark.parametrize(
    ("name", "depths"), [("resnet1202_cifar", (8, 20, 32)), ("preresnet1001_cifar", (11, 29, 47))]
)
def test_building_and_describing_cost_the_same_for_each_further_block(name, depths):
    source = outline(ModelRequest(name))

    def calls(depth):
        net = replace(source.net, arguments={**source.net.arguments, "depth": depth})
        with cProfile.Profile() as profile:
            describe_source(replace(source, net=net))
        return pstats.Stats(profile).total_calls

    calls(depths[0])  # fills Keras's caches
    first, second = (more - fewer for fewer, more in pairwise(map(calls, depths)))
    assert second == pytest.approx(first, rel=0.01)


def test_describe_counts_the_same_in_each_file_of_a_build(mobilenet_build, no_child):
    tflite, onnx, int8 = (
        describe(ModelRequest(str(mobilenet_build / f"mobilenet_v2.{kind}")))
        for kind in ("float32.tflite", "float32.onnx", "int8.tflite")
    )
    assert onnx == tflite
    assert (onnx.macs, onnx.stages[-2].receptive_field) == (300_774_272, (491, 491))
    assert (int8.inputs, int8.outputs) == (tflite.inputs, tflite.outputs)
    assert tflite.macs <= int8.macs < 1.1 * tflite.macs
