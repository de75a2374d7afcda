"""Put a checkpoint into a net: every array is used and every weight filled, or it is an error."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import keras

from edgeproof.models.stages import LAYER_NAME
from edgeproof.models.weights.layouts import Layout
from edgeproof.models.weights.readers import read_layers
from edgeproof.support.arrays import Array, Shape
from edgeproof.support.errors import EdgeproofError

Signature: TypeAlias = frozenset[tuple[str, Shape]]


def fill(model: keras.Model, path: Path, layout: Layout) -> None:
    """The net's n-th layer of each shape gets the checkpoint's n-th layer of that shape."""
    stored = read_layers(path)
    if layout.application:
        twin = getattr(keras.applications, layout.application)(weights=None)
        current_names = [layer.name for layer in twin.layers if layer.weights]
        if len(stored) != len(current_names):
            raise _misfit(model, path, f"it has {len(stored)} layers with weights, not {len(current_names)}")
        stored = dict(zip(current_names, stored.values(), strict=True))
    if foreign := [name for name in stored if not layout.knows(name)]:
        raise _misfit(model, path, f"the model has no place for its {foreign[0]}")
    waiting: dict[Signature, deque[str]] = defaultdict(deque)
    for name in layout.in_running_order(stored):
        waiting[_signature({role: array.shape for role, array in stored[name].items()})].append(name)

    for layer in _in_order_made(model):
        shapes = {weight.name: tuple(weight.shape) for weight in layer.weights}
        if isinstance(layer, keras.layers.DepthwiseConv2D):
            shapes["kernel"] = (*layer.kernel_size, 1, layer.kernel.shape[2])
        if not (names := waiting[_signature(shapes)]):
            raise _misfit(model, path, f"it has nothing for {layer.name} {tuple(layer.weights[0].shape)}")
        name = names.popleft()
        for weight in layer.weights:
            array = stored[name][weight.name]
            if weight.name == "kernel" and name in layout.flattened:
                array = _channels_last(array, layout.flattened[name])
            weight.assign(array.reshape(weight.shape).astype("float32", copy=False))
    if unused := [name for names in waiting.values() for name in names]:
        raise _misfit(model, path, f"{len(unused)} of its layers are left over, such as {unused[0]}")


def _signature(shapes: Mapping[str, Shape]) -> Signature:
    """A kernel counts as a matrix: one port's dense layer is another's convolution."""
    return frozenset((role, (math.prod(shape[:-1]), *shape[-1:])) for role, shape in shapes.items())


def _in_order_made(model: keras.Model) -> list[keras.Layer]:
    stages: dict[str, list[tuple[int, keras.Layer]]] = defaultdict(list)
    for layer in model.layers:
        if name := LAYER_NAME.fullmatch(layer.name):
            stages[name["stage"]].append((int(name["number"]), layer))
    ordered = [layer for layers in stages.values() for _, layer in sorted(layers, key=lambda pair: pair[0])]
    return [layer for layer in ordered if layer.weights]


def _channels_last(kernel: Array, features: Shape) -> Array:
    return kernel.reshape(*features, -1).transpose(1, 2, 0, 3)


def _misfit(model: keras.Model, path: Path, cause: str) -> EdgeproofError:
    return EdgeproofError(
        f"{path.name} does not hold weights for {model.name}: {cause}. "
        "Name the model, --width, --size and --classes that it was trained with."
    )
