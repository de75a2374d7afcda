"""The first argument of `build`, `train` and `describe`: a name, a path or a Keras model."""

import os
import sys
from dataclasses import dataclass
from typing import Any

from edgeproof.api.call import Call
from edgeproof.api.declarations import as_path
from edgeproof.api.samples import ends_of
from edgeproof.data.memory import Ends
from edgeproof.models.frontends.loading import open_network
from edgeproof.models.frontends.network import OpenSides
from edgeproof.models.request import ModelRequest
from edgeproof.models.source import HeldNet, Source, ZooNet, file_name
from edgeproof.runtime_bench.signature import USUAL_SIZE
from edgeproof.support.arrays import Shape
from edgeproof.support.child import deep_recursion, in_child
from edgeproof.support.errors import EdgeproofError


def is_keras(model: object) -> bool:
    return hasattr(model, "get_weights")


def is_held(model: object) -> bool:
    """Whether it can be read where it is. On Keras's other backends, it is read from a copy in a file."""
    keras = sys.modules.get("keras")
    on_other_backend = keras and isinstance(model, keras.Model) and keras.backend.backend() != "tensorflow"
    return is_keras(model) and not on_other_backend


def request_for(model: Any, call: Call) -> ModelRequest:
    """A Keras model is saved for it."""
    if isinstance(model, str):
        return call.make(ModelRequest, model=model)
    if isinstance(model, os.PathLike):
        path = as_path(model)  # a bare name would be looked up in the zoo
        return call.make(
            ModelRequest, model=str(path if path.suffix or path.parent.name else path.absolute())
        )
    if not is_keras(model):
        raise EdgeproofError(
            f"The model is a {type(model).__name__}. Give a Keras model, a path, or a name of the zoo."
        )
    if not model.built:
        raise EdgeproofError(
            f"{model.name} has no weights yet. Start it with keras.Input((height, width, 3))."
        )
    path = call.folder_for("model") / f"{file_name(call.get('name', model.name))}.keras"
    with deep_recursion():
        model.save(str(path))
    return call.make(ModelRequest, model=str(path), trust_code=True)  # its code is the caller's own


def source_ends(source: Source) -> Ends:
    """This loads a saved model."""
    if source.spec:
        return ends_of(source.spec)
    if isinstance(source.net, HeldNet):
        with deep_recursion():
            return _network_ends(source)
    return in_child(f"Reading {source.name}", _network_ends, source)


@dataclass(frozen=True)
class _AnySides(OpenSides):
    """Before the samples are read, any size will do."""

    def _sides(self, title: str, sides: list[int | None], sample: Shape | None) -> list[int]:
        return super()._sides(title, sides, None) if self.size else [side or USUAL_SIZE for side in sides]


def _network_ends(source: Source) -> Ends:
    assert not isinstance(source.net, ZooNet)
    network = open_network(source.net, source.name, _AnySides(source.request.size))
    return Ends({end.name: end.shape[1:] for end in network.inputs}, network.output_names)
