"""Checkpoint files of three kinds, read into one form."""

import re
from collections import defaultdict
from pathlib import Path
from typing import TypeAlias

import numpy as np

from edgeproof.models.weights.torch_file import read_state_dict
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.file_kinds import HDF5, PICKLE, SAFETENSORS, TORCH, ZIP, kind_of_file, unreadable
from edgeproof.support.text import first_line

# For each layer, its arrays by Keras's names for them. Kernels are (height, width, in, out) or (in, out).
Layers: TypeAlias = dict[str, dict[str, Array]]

_STATE_DICT = "a plain state_dict of PyTorch", (TORCH, ZIP, PICKLE)
_FORMATS: dict[str, tuple[str, tuple[str, ...]]] = {  # what each suffix stands for, and its kinds of file
    ".safetensors": ("a checkpoint of timm", (SAFETENSORS,)),
    ".pth": _STATE_DICT,
    ".pt": _STATE_DICT,
    ".h5": ("the weights of keras.applications", (HDF5,)),
}
SUFFIXES = tuple(_FORMATS)
# How the readers tell of a file that is not whole.
_SIGNS_OF_DAMAGE = "truncated|deserializing header|BadZipFile|EOFError|UnpicklingError"
_NORM_ROLES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def read_layers(path: Path) -> Layers:
    try:
        if path.suffix == ".h5":
            layers = _from_keras(path)
        else:
            layers = _from_state(
                _read_safetensors(path) if path.suffix == ".safetensors" else read_state_dict(path)
            )
    except EdgeproofError:
        raise
    except Exception as error:  # each reader has errors of its own
        raise _explained(path, error) from None
    if not all(np.isfinite(array).all() for arrays in layers.values() for array in arrays.values()):
        raise EdgeproofError(
            f"{path} holds NaN or infinity. Name a checkpoint from before training diverged."
        )
    return layers


def damaged(path: Path, cause: str) -> EdgeproofError:
    return EdgeproofError(f"{path} is damaged ({cause}). Delete {path.resolve()} and download it again.")


def _explained(path: Path, error: Exception) -> EdgeproofError:
    wanted, kinds = _FORMATS[path.suffix]
    if kind_of_file(path) not in kinds:
        return unreadable(path, wanted, kinds, "Name a checkpoint with the suffix of its format.")
    if re.search(_SIGNS_OF_DAMAGE, cause := first_line(error)):
        return damaged(path, cause)
    return EdgeproofError(f"{path} is not laid out as {wanted} ({cause}). Save the weights so, in float32.")


def _read_safetensors(path: Path) -> dict[str, Array]:
    from safetensors.numpy import load_file

    return load_file(path)


def _from_state(state: dict[str, Array]) -> Layers:
    """From PyTorch's names and its (out, in, height, width)."""
    layers: Layers = defaultdict(dict)
    for key, array in state.items():
        name, _, role = key.rpartition(".")
        if role == "num_batches_tracked":
            continue
        if f"{name}.running_mean" in state:
            role = _NORM_ROLES[role]
        elif role == "weight":
            role, array = "kernel", array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
        layers[name][role] = array
    return dict(layers)


def _from_keras(path: Path) -> Layers:
    """From the HDF5 layout of keras.applications. Only arrays are read, so nothing in the file can run."""
    import h5py

    layers = {}
    with h5py.File(path, "r") as file:
        root = file.get("model_weights", file)
        for name in root.attrs["layer_names"]:
            group = root[name]
            if arrays := [np.asarray(group[key]) for key in group.attrs["weight_names"]]:
                layers[Path(group.name).name] = _by_role(arrays)
    return layers


def _by_role(arrays: list[Array]) -> dict[str, Array]:
    """By position, as Keras itself loads them: the names in these files changed from version to version."""
    first, last = arrays[0], arrays[-1]
    if first.ndim == 1:
        return dict(zip(_NORM_ROLES.values(), arrays, strict=True))
    if len(arrays) == 2 and last.ndim == 4:
        return {"depthwise_kernel": first, "pointwise_kernel": last}
    if first.shape[3:] == (1,):  # depthwise
        first = first.swapaxes(2, 3)
    return {"kernel": first, "bias": last} if len(arrays) == 2 else {"kernel": first}
