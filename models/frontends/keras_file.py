"""A .keras or .h5 file, read by the Keras that it was written for."""

import io
import json
import shutil
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py

from edgeproof.models.frontends.keras_model import KerasNetwork
from edgeproof.models.frontends.network import OpenSides
from edgeproof.models.frontends.own_code import custom_objects, in_scope
from edgeproof.models.frontends.screening import screen_layers, screen_links
from edgeproof.models.limits import require_size
from edgeproof.models.response_norm import ResponseNorm
from edgeproof.models.source import SavedNet
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.scratch import temporary_folder
from edgeproof.support.user_code import names_in_file

# Modules of Keras's applications that have layers of their own.
_APPLICATIONS = ("convnext", "inception_resnet_v2")
_MEMBERS = ("config.json", "metadata.json", "model.weights.h5")


def read_keras(net: SavedNet, is_hdf5: bool, sides: OpenSides) -> KerasNetwork:
    path = net.path
    version, config = _from_hdf5(path) if is_hdf5 else _from_archive(path)
    keras = import_module("keras" if int(version.split(".")[0]) >= 3 else "tf_keras")
    names = {"ResponseNorm": ResponseNorm} | (names_in_file(net.layers, "--layers") if net.layers else {})
    objects = _application_layers(keras) | custom_objects(names)
    registered = keras.utils.get_custom_objects()
    screen_layers(path, config, {*dir(keras.layers), *objects, *registered}, net.trust_code)
    with temporary_folder() as folder, in_scope(keras, names):
        # Keras goes by the suffix, and may unpack an archive beside it.
        copy = shutil.copyfile(path, folder / ("model.h5" if is_hdf5 else "model.keras"))
        model = keras.models.load_model(str(copy), objects, compile=False, safe_mode=not net.trust_code)
    loss = (config.get("compile_config") or {}).get("loss")  # never loaded: it may be the user's own code
    with keras.utils.custom_object_scope(objects):
        return KerasNetwork(path.name, model, sides, loss, config.get("build_config"))


def _from_hdf5(path: Path) -> tuple[str, Any]:
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise EdgeproofError(
                f"{path} holds weights and no model. Save the whole of it with model.save(), "
                f"or name a model of the zoo and add --weights {path}."
            )
        screen_links(path, file)
        version = file.attrs.get("keras_version", "2")
        config = json.loads(file.attrs["model_config"])
        config["compile_config"] = json.loads(file.attrs.get("training_config", "{}"))
        return version.decode() if isinstance(version, bytes) else version, config


def _from_archive(path: Path) -> tuple[str, Any]:
    with zipfile.ZipFile(path) as archive:
        require_size(path, sum(entry.file_size for entry in archive.infolist()))
        if inner := next((name for name in archive.namelist() if name.endswith("keras_model.h5")), None):
            raise EdgeproofError(f"{path} is an archive. Unpack it, and name its {inner}.")
        if missing := [name for name in _MEMBERS if name not in archive.namelist()]:
            raise EdgeproofError(
                f"{path} is a zip archive without the {missing[0]} of a .keras file. "
                "Unpack it and name the model in it, or save the model whole with model.save()."
            )
        with h5py.File(io.BytesIO(archive.read("model.weights.h5")), "r") as file:
            screen_links(path, file)
        return json.loads(archive.read("metadata.json"))["keras_version"], json.loads(
            archive.read("config.json")
        )


def _application_layers(keras: Any) -> dict[str, Any]:
    modules = (import_module(f"{keras.__name__}.src.applications.{name}") for name in _APPLICATIONS)
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__
    }
