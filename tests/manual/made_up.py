"""A reader's folder: tiny models and samples, under the names that the manual uses."""

import shutil

import keras
import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests import colours, detectors
from tests.manual.pages import ROOT, blocks

CLAIMS = """\
[[claim]]
says = "Twice the side is four times the work"
source = "Arithmetic"
paper = 4.0
of = "full channels=4 repeats=1 size=16"
over = "full channels=4 repeats=1 size=8"
quick = true
"""


def write_folder(folder):
    colours.write_photos(folder / "photos", count=25)
    shutil.copy(folder / "photos/red/0.png", folder / "cat.jpg")
    _write_keras_classifier(folder / "model.keras")
    (folder / "base").mkdir()
    for copy in ("base/model.keras", "mobilenet_v2.keras"):
        shutil.copy(folder / "model.keras", folder / copy)
    _write_onnx_classifier(folder / "resnet.onnx")
    _write_array_models(folder)
    _write_detectors(folder)
    (folder / "tiny.toml").write_text(CLAIMS)


def _write_keras_classifier(path):
    """A threshold on the pixels lets a trial find their range. Its channels repeat, for `shrink`."""
    layers, copies = keras.layers, np.tile(np.eye(3), 8)
    model = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Conv2D(copies.shape[1], 3, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(3),
        ]
    )
    blur, threshold = np.tile(copies / 9, (3, 3, 1, 1)), np.full(copies.shape[1], 85)
    model.set_weights([blur / 64, -threshold / 64, copies[::-1].T, np.zeros(3)])  # folders sort as b, g, r
    model.save(path)


def _write_onnx(path, nodes, weights, side):
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, 3, side, side))
    output = helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, None)
    constants = [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, path.stem, [image], [output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def _write_onnx_classifier(path):
    nodes = [
        helper.make_node("Conv", ["image", "swap"], ["colours"]),
        helper.make_node("GlobalAveragePool", ["colours"], ["means"]),
        helper.make_node("Flatten", ["means"], ["output"]),
    ]
    _write_onnx(path, nodes, {"swap": 3 * np.eye(3)[::-1, :, None, None]}, side=16)


def _write_array_models(folder):
    keras.utils.set_random_seed(0)
    random, layers = np.random.default_rng(0), keras.layers

    spectrogram = keras.Input((6, 4))
    weights = keras.initializers.Identity(8.0)
    word = layers.Dense(4, "softmax", kernel_initializer=weights)(
        layers.GlobalAveragePooling1D()(spectrogram)
    )
    keras.Model(spectrogram, word).save(folder / "keywords.keras")
    words = random.integers(0, 4, 80)
    spectrograms = np.eye(4)[words, None] + random.normal(0, 0.2, (80, 6, 4))
    np.save(folder / "spectrograms.npy", spectrograms[:40])
    np.savez(folder / "test.npz", x=spectrograms[40:], y=words[40:])

    rgb, depth = keras.Input((4, 4, 3), name="rgb"), keras.Input((4, 4, 1), name="depth")
    distance = layers.Dense(1)(layers.Flatten()(layers.Concatenate()([rgb, depth])))
    keras.Model([rgb, depth], distance).save(folder / "rgbd.keras")
    np.savez(
        folder / "samples.npz", rgb=random.integers(0, 256, (40, 4, 4, 3)), depth=random.random((40, 4, 4, 1))
    )


def _write_detectors(folder):
    detectors.write_photos(folder / "coco", train=8, val=8)
    detectors.photo(0)[0].save(folder / "coffee.jpg")
    detectors.write_detector(folder / "best.onnx", metadata=True)
    [decoder] = blocks(ROOT / "docs/detectors.md", "python")
    (folder / "fastestdet.py").write_text(decoder)
    _write_fastestdet(folder / "fastestdet.onnx")


def _write_fastestdet(path):
    """In each cell: objectness, its centre, a square's usual size, and how much there is of each colour."""
    side, cell, square = detectors.SIDE, detectors.CELL, 12
    fields = np.vstack([np.ones(3), np.zeros((4, 3)), np.eye(3)])
    centre = np.arctanh(0.5)
    size = np.log(square / (side - square))  # through a sigmoid, its share of the side
    weights = {
        "excess": 20 * (2 * np.eye(3) - 1)[:, :, None, None],
        "threshold": np.full(3, -5),
        "sums": np.multiply.outer(fields, np.full((cell, cell), 1 / 14 / cell**2)),
        "biases": [0, centre, centre, size, size, 0, 0, 0],
    }
    nodes = [
        helper.make_node("Conv", ["image", "excess", "threshold"], ["colours"]),
        helper.make_node("Relu", ["colours"], ["marks"]),
        helper.make_node("Conv", ["marks", "sums", "biases"], ["output"], strides=[cell, cell]),
    ]
    _write_onnx(path, nodes, weights, side)
