"""A model of Keras 2 or 3, as it runs at inference."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from edgeproof.models.frontends.keras_inference import for_inference, keras_of
from edgeproof.models.frontends.losses import kinds_by_loss
from edgeproof.models.frontends.network import OpenSides, spread_of
from edgeproof.models.frontends.traced import TracedNetwork
from edgeproof.models.lowering import as_inputs_of, structure_of, traced
from edgeproof.support.arrays import Array, Shape
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import some_of


class KerasNetwork(TracedNetwork):
    def __init__(
        self, name: str, model: Any, sides: OpenSides, loss: Any = None, build_config: Any = None
    ) -> None:
        """`model` is left as it is. `loss` and `build_config` are its file's, if it was loaded from one."""
        loss = loss or getattr(model, "loss", None)
        if not getattr(model, "inputs", None):
            model = _with_inputs(name, model, sides, build_config or model.get_build_config())
        input_names, output_names = _names_of(model)
        if texts := [own for own, x in zip(input_names, model.inputs, strict=True) if x.dtype == "string"]:
            raise EdgeproofError(f"{name} takes text as {some_of(texts)}. Build the part that takes numbers.")
        inputs = [
            sides.settle(name, own, tuple(x.shape)) for own, x in zip(input_names, model.inputs, strict=True)
        ]
        self.model = model = for_inference(model)
        shapes = tuple(end.shape for end in inputs)
        function = traced(model, shapes) if isinstance(model, keras.Model) else _frozen(model, shapes)
        layers = {one.name: type(one).__name__ for one in model._flatten_layers() if not _is_container(one)}
        super().__init__(name, function, input_names, output_names, layers)
        self.losses = kinds_by_loss(loss, self.output_names)
        self.trained = not self._norms or any(np.any(norm.moving_mean.numpy()) for norm in self._norms)

    @property
    def _norms(self) -> list[Any]:
        return [layer for layer in self.model._flatten_layers() if hasattr(layer, "moving_mean")]

    def first_norm_spread(self, batches: Sequence[Array]) -> float | None:
        spreads: list[float] = []

        def watched(norm: Any, call: Callable[..., Any], x: Any, *_: Any, **__: Any) -> Any:
            if not spreads:
                spreads.append(spread_of(np.asarray(x), np.ravel(norm.axis)[0], norm.moving_variance.numpy()))
            return call(x, training=False)

        with ExitStack() as patches:
            for norm in self._norms:
                patches.enter_context(patch.object(norm, "call", partial(watched, norm, norm.call)))
            if self._norms:
                self.model(as_inputs_of(self.model, batches), training=False)
        return next(iter(spreads), None)

    def count_params(self) -> tuple[int, int]:
        return self.model.count_params(), sum(math.prod(w.shape) for w in self.model.trainable_weights)


def _is_container(layer: Any) -> bool:
    return hasattr(layer, "layers")


def _with_inputs(name: str, model: Any, sides: OpenSides, build_config: Any) -> Any:
    """A subclass of Model declares no inputs, but it remembers the shapes that it was first called with."""
    k = keras_of(model)

    def inputs_for(shapes: Any, own: str) -> Any:
        if isinstance(shapes, dict):
            return {key: inputs_for(shape, key) for key, shape in shapes.items()}
        if shapes and not isinstance(shapes[-1], int | None):
            return [inputs_for(shape, f"{own}_{index}") for index, shape in enumerate(shapes)]
        return k.Input(sides.reopened(shapes[1:]), name=own)

    try:
        inputs = inputs_for(build_config["input_shape"], "input")
        return k.Model(inputs, model(inputs))
    except (KeyError, TypeError) as error:  # it was never called, or its call() takes more than that
        raise EdgeproofError(
            f"{name} does not say what it takes. Wrap it: x = keras.Input((height, width, 3)); "
            "keras.Model(x, model(x))."
        ) from error


def _names_of(model: Any) -> tuple[list[str], list[str]]:
    """A dict's keys, or else the names of the layers."""

    def names(structure: Any, tensors: Sequence[Any]) -> list[str]:
        keys = {id(x): key for key, x in structure.items()} if isinstance(structure, dict) else {}
        return [str(keys.get(id(x), x._keras_history[0].name)) for x in tensors]

    inputs = structure_of(model, "inputs")
    return names(inputs, model.inputs), names(structure_of(model, "outputs"), model.outputs)


def _frozen(model: Any, shapes: Sequence[Shape]) -> Any:
    """A model of Keras 2, with its weights as constants."""

    def run(*batches: Any) -> list[Any]:
        outputs = model(as_inputs_of(model, batches), training=False)
        return [tf.cast(y, tf.float32) for y in tf.nest.flatten(outputs)]

    specs = (tf.TensorSpec(shape) for shape in shapes)
    return convert_variables_to_constants_v2(tf.function(run, autograph=False).get_concrete_function(*specs))
