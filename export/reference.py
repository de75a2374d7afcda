"""The Keras model's part in a build: its Graph, and the answers that every file is held to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeproof.core.arrays import Array, Pixels
from edgeproof.core.errors import EdgeproofError
from edgeproof.core.graph import Graph
from edgeproof.export.naming import with_plain_names
from edgeproof.models.source import Source
from edgeproof.quantize.stand_ins import CALIBRATION_PHOTOS, stand_ins

_CONDITIONING_CROPS = 16


@dataclass(frozen=True)
class Reference:
    graph: Graph
    outputs: Array  # (images, outputs)


def reference_of(source: Source, images: Sequence[Pixels], model: Any = None) -> Reference:
    """Imports TensorFlow, so it runs in a child process unless the caller holds the `model`."""
    from edgeproof.models.loading import deployable, load, predict
    from edgeproof.models.lowering import lower

    count = 0 if source.weights.trained else _CONDITIONING_CROPS
    photos = stand_ins(CALIBRATION_PHOTOS, count, source.preprocess, source.seed)
    whole = load(source, photos) if model is None else deployable(model, source, photos)
    outputs = predict(whole, images).reshape(len(images), -1)
    if not np.isfinite(outputs).all():
        raise EdgeproofError(f"{source.name} gives NaN or infinity in Keras. Check its weights and --pixels.")
    return Reference(with_plain_names(lower(whole)), outputs)
