"""Dull photos of parts, some with a defect, and networks that find it."""

import numpy as np

from edgeproof.graph.graph import Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.quantizer import quantize
from edgeproof.spec.model import ImageInput, ModelSpec, Output
from edgeproof.spec.preprocess import Preprocess
from tests.blocks import Net

SIDE = 12
RED = 250, 40, 30
DEFECT = 0, slice(4, 7), slice(4, 7)


def photos(count, seed=0, defect=None):
    random = np.random.default_rng(seed)
    greys, tints = (
        random.integers(100, 160, (count, 1, SIDE, SIDE, 1)),
        random.integers(-25, 25, (count, 1, SIDE, SIDE, 3)),
    )
    pixels = (greys + tints).astype(np.uint8)
    if defect:
        pixels[:, *DEFECT] = defect
    return [(photo,) for photo in pixels]


def inspector(loudness=1.0):
    """Two logits for each pixel: of a good one, from its brightness, and of a defect, from its redness.

    Redness stays under 0.2 on good parts, and is 0.8 on a defect. Its channel holds `loudness` times that.
    """
    net, pixels = Net(0), Tensor("pixels", (1, SIDE, SIDE, 3))
    brightness, redness = np.array([1, 1, 1]) / 765, np.array([2, -1, -1]) / 510
    hidden = net.conv(pixels, np.reshape([brightness, redness * loudness], (2, 1, 1, 3)), activation="RELU")
    weights = np.reshape([[20, 0], [0, 20 / loudness]], (2, 1, 1, 2))
    return net, pixels, net.conv(hidden, weights, np.array([-7, -10]))


def in_int8(graph, samples, settings, **output):
    image = ImageInput(name="pixels", preprocess=Preprocess(height=SIDE, width=SIDE), normalization=None)
    spec = ModelSpec(inputs=(image,), outputs=(Output(name="y", shape=graph.outputs[0].shape, **output),))
    return quantize(graph, spec, samples, settings).graph


def at_defect(graph):
    """The outputs at a pixel of the defect."""
    [outputs] = Runner(graph).on_sample(photos(1, seed=1, defect=RED)[0])
    return outputs[DEFECT][0, 0]
