"""The classes, functions and constants that a user's Keras model refers to and does not hold."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow as tf

_LIBRARIES = ("keras", "tf_keras", "tensorflow", "numpy", "builtins", "typing")


def names_in_model(model: Any) -> dict[str, Any]:
    """Its layers' classes, the functions that they hold, and all that its lambdas can see."""
    names: dict[str, Any] = {}
    for layer in model._flatten_layers():
        names |= getattr(getattr(layer, "function", None), "__globals__", {})
    for layer in model._flatten_layers():
        for value in (layer, *filter(callable, vars(layer).values())):
            definition = value if hasattr(value, "__qualname__") else type(value)
            names[definition.__name__] = definition
    return names


def custom_objects(names: Mapping[str, Any]) -> dict[str, Any]:
    """Those that Keras could not find by itself."""
    return {
        name: value
        for name, value in names.items()
        if callable(value) and str(getattr(value, "__module__", "builtins")).split(".")[0] not in _LIBRARIES
    }


@contextmanager
def in_scope(keras: Any, names: Mapping[str, Any]) -> Iterator[None]:
    """Lets `keras`, of version 2 or 3, find `names` while it makes layers from their configuration.

    A lambda is stored without its globals, so it gets these, and the usual names of the libraries.
    """
    usual = {"keras": keras, "K": keras.backend, "tf": tf, "tensorflow": tf, "np": np, "math": math}
    usual |= {name: getattr(keras, name) for name in ("backend", "layers", "ops") if hasattr(keras, name)}
    home = "python_utils" if keras.__name__ == "keras" else "generic_utils"
    utilities = import_module(f"{keras.__name__}.src.utils.{home}")
    load = utilities.func_load

    def load_with_names(*stored: Any, globs: Mapping[str, Any] | None = None, **more: Any) -> Any:
        return load(*stored, globs={**(globs or {}), **usual, **names}, **more)

    with (
        patch.object(utilities, "func_load", load_with_names),
        keras.utils.custom_object_scope(custom_objects(names)),
    ):
        yield
