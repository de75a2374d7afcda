"""A zoo of tiny "pretrained" backbones, for `train` to a budget."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import keras
import numpy as np

from edgeproof.export.training.selection import backbones
from edgeproof.models import blocks
from edgeproof.models.resolving import outline
from edgeproof.spec.manifest import Weights
from edgeproof.support.errors import EdgeproofError

CHANNELS = {"mobilenet_v3_small": 8, "mobilenet_v4_small": 12, "mobilenet_v3_large": 16}


def _resolve(request):
    if request.model not in CHANNELS or request.width != 1:
        raise EdgeproofError(f"{request.model} could not be downloaded. Check the network.")
    return replace(outline(request), weights=Weights(source="made up", trained=True))


def _load(source):
    """Its features are mixtures of the colours. Most of its weights are in its last two layers."""
    width, random = CHANNELS[source.net.variant.name], np.random.default_rng(0)
    pixels = keras.Input((224, 224, 3), name="pixels")
    x = keras.layers.Rescaling(1 / 255)(pixels)
    for stride, channels in zip((2, 2, 2, 2, 1, 1, 1, 1), [width] * 6 + [8 * width] * 2, strict=True):
        x = blocks.conv_bn(x, channels, 1, stride)
    model = keras.Model(pixels, x)
    for layer in (one for one in model.layers if hasattr(one, "kernel")):
        reads, writes = layer.kernel.shape[2:]
        mixtures = np.eye(reads)[:, np.arange(writes) % reads] + random.normal(
            0, 0.1 / reads, (reads, writes)
        )
        layer.kernel.assign(mixtures[None, None])
    return model


@contextmanager
def tiny_backbones():
    """The others cannot be fetched."""
    with patch.multiple(backbones, resolve=_resolve, load=_load):
        yield
