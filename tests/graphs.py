"""Small random classifiers, and ways to run them."""

from dataclasses import replace

import numpy as np
import onnxruntime
from ai_edge_litert.schema_py_generated import SoftmaxOptionsT
from hypothesis import strategies

from edgeproof.export.naming import with_plain_names
from edgeproof.export.writers.onnx_file import write_onnx
from edgeproof.graph.graph import Tensor, constant
from edgeproof.graph.runner import Runner
from edgeproof.quantize.assignment import PHONES
from edgeproof.quantize.quantizer import quantize
from edgeproof.spec.artifact import Card
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.lazy import Lazy
from tests.blocks import INTEGER_BLOCKS, Net

CLASSES = 10

seeds = strategies.integers(0, 2**31)
stacks = strategies.lists(strategies.sampled_from(INTEGER_BLOCKS), min_size=1, max_size=3)


def classifier(blocks, seed, net_type=Net):
    """Raw pixels, normalization, a stem, the blocks, and a head that sees every position."""
    net = net_type(seed)
    pixels = Tensor("pixels", (1, net.pick(11, 12, 16), net.pick(11, 12, 14), net.pick(1, 3)))
    colour = net.random.integers(100, 140, pixels.channels)
    x = net.binary("ADD", net.binary("MUL", pixels, constant(1 / 64)), constant(-colour / 64))
    x = net.layer(x, 8, net.pick(3, 5), net.pick(1, 2), activation="RELU")
    for block in blocks:
        x = block(net, x)
    weights, bias = net.filters(CLASSES, 1, x.size)
    logits = net.dense(net.reshape(x, (1, x.size)), weights.reshape(CLASSES, -1), bias)
    graph = net.graph(pixels, net.emit("SOFTMAX", [logits], options=SoftmaxOptionsT(beta=1.0)))
    return with_plain_names(replace(graph, images=frozenset([pixels])))


def images_for(graph, count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *graph.inputs[0].shape[1:]), np.uint8)


def card_for(graph, precision="float32"):
    _, height, width, channels = graph.inputs[0].shape
    preprocess = Preprocess(height=height, width=width, channels=channels)
    return Card(
        name="net",
        precision=precision,
        trained=False,
        spec=ModelSpec.classifier(preprocess, None, Labels.numbered(CLASSES)),
    )


def quantize_classifier(graph, images, settings, devices=PHONES):
    return quantize(graph, card_for(graph).spec, Lazy(lambda image: (image,), images), settings, devices)


def run_tflite(graph, images):
    return Runner(graph)(images)[0].reshape(len(images), -1)


def run_onnx(graph, images, precision="float32"):
    session = onnxruntime.InferenceSession(write_onnx(graph, card_for(graph, precision)))
    feeds = ({"pixels": image[None].astype(graph.inputs[0].dtype)} for image in images)
    return np.array([session.run(None, feed)[0].ravel() for feed in feeds])
