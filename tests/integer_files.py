"""int8 files of small graphs under any profile, written without TensorFlow."""

from dataclasses import replace

import numpy as np
from ai_edge_litert.schema_py_generated import SoftmaxOptionsT

from edgeproof.data.samples import Samples
from edgeproof.export.compiler import Compiler
from edgeproof.export.naming import with_plain_names
from edgeproof.graph.graph import Tensor, Window, constant
from edgeproof.quantize.settings import PLAIN
from edgeproof.spec.manifest import Origin
from tests.blocks import Net
from tests.graphs import CLASSES, card_for, images_for

IMAGENET_MEAN = (123.675, 116.28, 103.53)


def stemmed(filters=16, colour=IMAGENET_MEAN, side=16, size=3, same=True, body=lambda net, x: x, seed=0):
    """A classifier whose first layer is padded and has a stride of 2."""
    net, pixels = Net(seed), Tensor("pixels", (1, side, side, 3))
    x = net.binary("ADD", net.binary("MUL", pixels, constant(1 / 64)), constant(np.divide(colour, -64)))
    pads = Window((size, size), (2, 2)).same_pads(x.shape) if same else ((size // 2,) * 2,) * 2
    x = body(net, net.conv(x, *net.filters(filters, size, 3), (2, 2), pads))
    weights, bias = net.filters(CLASSES, 1, x.size)
    logits = net.dense(net.reshape(x, (1, x.size)), weights.reshape(CLASSES, -1), bias)
    graph = net.graph(pixels, net.emit("SOFTMAX", [logits], options=SoftmaxOptionsT(beta=1.0)))
    return with_plain_names(replace(graph, images=frozenset([pixels])))


def compiler_of(graph, profile, card=None, inputs=None, stored=None, **options):
    inputs = inputs or [(image,) for image in images_for(graph, 16)]
    samples = None if stored else Samples(inputs, Origin(source="noise", count=len(inputs), stand_in=False))
    card = card or card_for(graph).model_copy(update={"trained": True})
    return Compiler(graph, card, samples, PLAIN, profile, stored, **options)


def int8_file(folder, graph, profile, format_="tflite", **options):
    folder.mkdir(exist_ok=True)
    return compiler_of(graph, profile, **options).write(folder, format_, "int8").path
