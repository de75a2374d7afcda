"""A user's own Keras model, saved or in memory."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from edgeproof.core.errors import EdgeproofError
from edgeproof.core.labels import Labels
from edgeproof.core.manifest import Weights
from edgeproof.core.preprocess import Preprocess
from edgeproof.models.request import MAX_SIZE, ModelRequest
from edgeproof.models.response_norm import ResponseNorm
from edgeproof.models.source import RANDOM, Source, labels_for, pixel_range

_NORMALIZING = (layers.Rescaling, layers.Normalization)
_KEEPING_LOGITS = (
    layers.Dropout,
    layers.Flatten,
    layers.GlobalAveragePooling2D,
    layers.Identity,
    layers.Reshape,
)
_LARGEST_NORMALIZED = 10.0


def read_model(path: Path) -> keras.Model:
    """Each format of saved model is read here. No code in the file is run."""
    if path.suffix != ".keras":
        raise EdgeproofError(
            f'{path} is not a .keras file. Save the model with model.save("{path.stem}.keras").'
        )
    if not path.is_file():
        raise EdgeproofError(f"{path} does not exist. Check the path.")
    try:
        return keras.saving.load_model(path, {"ResponseNorm": ResponseNorm}, compile=False, safe_mode=True)
    except Exception as error:  # Keras passes on whatever a layer, the archive or HDF5 raises
        if re.search("Lambda|Could not locate", str(error)):
            raise EdgeproofError(
                f"{path} needs Python code of its own (a Lambda or a custom layer), "
                "which is never run from a file. Use Keras's layers, or build from the model in Python."
            ) from None
        raise EdgeproofError(f"{path} is damaged or is not a Keras 3 model. Save it again.") from error


def resolve_saved(request: ModelRequest) -> Source:
    zoo_options = request.width, request.groups, request.classes, request.activation
    if any(option is not None for option in zoo_options) or not request.shuffle:
        raise EdgeproofError(
            f"{request.model} has its own layers. "
            "Leave out --width, --groups, --classes, --activation and --no-shuffle."
        )
    if request.weights not in (None, "random"):
        raise EdgeproofError(f"{request.model} holds its own weights. Leave --weights out, or pass random.")
    path = Path(request.model).expanduser()
    labels = Labels.read(request.labels) if request.labels else None
    source = source_of(
        read_model(path),
        path.stem,
        request.pixels,
        labels,
        request.weights is None,
        request.size,
        request.seed,
    )
    if source.weights.trained:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        source = replace(source, weights=Weights(source=path.name, trained=True, sha256=sha256))
    return replace(source, net=path.absolute())


def source_of(
    model: keras.Model,
    name: str,
    pixels: str | None = None,
    labels: Labels | None = None,
    trained: bool = True,
    size: int | None = None,
    seed: int = 0,
) -> Source:
    """What a build needs to know of `model`. One that is not `trained` gets seeded random weights."""
    preprocess = _preprocess(model, name, size)
    if pixels is None and not _takes_raw_pixels(model, preprocess):
        raise EdgeproofError(
            f"{name} does not say which pixel range it expects. "
            "Pass --pixels 0..255, 0..1, -1..1 or imagenet."
        )
    if trained and _never_saw_data(model):
        raise EdgeproofError(
            f"{name} was never trained: its batch normalization has seen no data. "
            "Train it, or pass --weights random."
        )
    return Source(
        name=re.sub(r"[^\w.-]+", "_", name).strip(".-") or "model",
        preprocess=preprocess,
        normalization=pixel_range(pixels or "0..255", preprocess),
        labels=labels_for(model.outputs[0].shape[-1], labels),
        weights=Weights(source="a Keras model in memory", trained=True) if trained else RANDOM,
        imagenet=False,
        seed=seed,
        net=None,
    )


def gives_logits(model: keras.Model) -> bool:
    """Whether the output is one score a class, straight from a linear layer."""
    shape = model.outputs[0].shape
    if len(shape) != 2 or shape[1] < 2:
        return False
    for layer in reversed(list(_operations(model))):
        linear = getattr(layer, "activation", None) is keras.activations.linear
        if not (isinstance(layer, _KEEPING_LOGITS) or (linear and isinstance(layer, layers.Activation))):
            return linear or isinstance(layer, layers.BatchNormalization)
    return False


def _preprocess(model: keras.Model, name: str, size: int | None) -> Preprocess:
    """Images are stretched, as Keras's own loaders do."""
    inputs, outputs = getattr(model, "inputs", []), getattr(model, "outputs", [])
    if len(inputs) != 1 or len(outputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].shape[3] not in (1, 3):
        raise EdgeproofError(
            f"{name} is not a functional model from one image to one output. "
            "Start it with keras.Input((height, width, 3)), or 1 for grey."
        )
    _, height, width, channels = inputs[0].shape
    if size is not None and not (0 < size <= MAX_SIZE and {height, width} <= {size, None}):
        fix = "Leave --size out" if height and width else f"Use at most {MAX_SIZE}"
        raise EdgeproofError(f"{name} does not take images of --size {size}. {fix}.")
    if size is None and None in (height, width):
        raise EdgeproofError(f"{name} takes images of any size. Choose one with --size.")
    return Preprocess(height=height or size, width=width or size, channels=channels, fit="stretch")


def _takes_raw_pixels(model: keras.Model, preprocess: Preprocess) -> bool:
    """Whether the first layers bring 0..255 near zero. One that expects 0..1, say, does not."""
    x = np.array([0.0, 255.0], np.float32).reshape(2, 1, 1, 1).repeat(preprocess.channels, axis=3)
    for layer in _operations(model):
        if isinstance(layer, _NORMALIZING):
            x = np.asarray(layer.call(keras.ops.convert_to_tensor(x)))
        elif not type(layer).__name__.startswith(("Random", "Resizing", "CenterCrop")):
            break
    return bool(np.abs(x).max() <= _LARGEST_NORMALIZED)


def _never_saw_data(model: keras.Model) -> bool:
    norms = [layer for layer in _operations(model) if isinstance(layer, layers.BatchNormalization)]
    return bool(norms) and not any(np.any(layer.moving_mean) for layer in norms)


def _operations(model: keras.Model) -> Iterator[Any]:
    """Layers and keras.ops calls from input to output, with nested models opened."""
    for operation in getattr(model, "operations", model.layers):
        if isinstance(operation, keras.Model):
            yield from _operations(operation)
        elif not isinstance(operation, layers.InputLayer):
            yield operation
