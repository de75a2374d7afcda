"""What `torch.save` writes, in the zip form and the older one, read without PyTorch.

Both hold a pickle, and the tensors' storages beside it. Each name that rebuilds a tensor is bound to a
function here, and any other to a placeholder. So nothing that the file names is imported or run.
"""

import math
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from edgeproof.models.limits import require_size
from edgeproof.models.weights.inert_pickle import InertUnpickler, Keys, Placeholder, dicts_in
from edgeproof.support.arrays import Array, Shape
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import printable, some_of

_MAGIC = 0x1950A86A20F9469CFC6C  # the older form's first pickle
_BFLOAT16 = "u2"  # numpy has no such type. It is the upper half of a float32.
_STORAGES = {
    "FloatStorage": "f4",
    "DoubleStorage": "f8",
    "HalfStorage": "f2",
    "BFloat16Storage": _BFLOAT16,
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
# Of tensors that are never a net's weights. Their item's size is all that it takes to pass over them.
_OTHER_STORAGES = {
    "ComplexFloatStorage": "V8",
    "ComplexDoubleStorage": "V16",
    "QInt8Storage": "V1",
    "QUInt8Storage": "V1",
    "QInt32Storage": "V4",
    "UntypedStorage": "V1",
}
_USUAL_KEYS = (
    "state_dict",
    "model_state_dict",
    "model",
    "net",
)  # where a training checkpoint keeps the weights
_AVERAGED = re.compile(r"(?i)(?<![a-z])(ema|swa)(?![a-z])")  # in the key of a running average of the weights
_FIX = "Save just the weights: torch.save(model.state_dict(), FILE)."


@dataclass(frozen=True)
class _Tensor:
    key: str  # of its storage
    offset: int
    shape: Shape
    strides: Shape


_StateDict: TypeAlias = dict[str, _Tensor]


class _Unpickler(InertUnpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, str] = {}  # of each storage

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _Tensor(
                    storage.key, storage.offset + offset, shape, strides
                )
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch.nn.parameter", "Parameter":
                return lambda tensor, *_: tensor
            case "torch._tensor", "_rebuild_from_type_v2":  # `rebuild` is from here too, so it is inert
                return lambda rebuild, _class, arguments, _attributes: rebuild(*arguments)
            case "torch" | "torch.cuda" | "torch.storage", _ if name in _STORAGES | _OTHER_STORAGES:
                return (_STORAGES | _OTHER_STORAGES)[name]
        return super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # the older form stores a module's class so, with its source
            return pid[1]
        _, dtype, key, _device, count, *rest = pid
        self.dtypes[key] = dtype
        part = rest[0] if rest else None  # the older form may name a part of a storage: (key, offset, count)
        return _Tensor(key, part[1] if part else 0, (count,), (1,))


def read_state_dict(path: Path) -> dict[str, Array]:
    """In float32."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        state, storages = (_from_zip if is_zip else _from_pickles)(file, path)
    require_size(path, sum(4 * math.prod(tensor.shape) for tensor in state.values()))
    # DataParallel and torch.compile each put a name of their own in front.
    return {
        re.sub(r"^(module\.|_orig_mod\.)+", "", name): _values(tensor, storages[tensor.key])
        for name, tensor in state.items()
    }


def _from_zip(file: IO[bytes], path: Path) -> tuple[_StateDict, dict[str, Array]]:
    with zipfile.ZipFile(file) as archive:
        require_size(path, sum(entry.file_size for entry in archive.infolist()))
        names = archive.namelist()
        root = names[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as pickled:
            unpickler = _Unpickler(pickled)
            state = _weights_in(unpickler.load(), path)
        is_big = f"{root}/byteorder" in names and archive.read(f"{root}/byteorder") == b"big"
        return state, {
            key: np.frombuffer(archive.read(f"{root}/data/{key}"), "<>"[is_big] + unpickler.dtypes[key])
            for key in {tensor.key for tensor in state.values()}
        }


def _from_pickles(file: IO[bytes], path: Path) -> tuple[_StateDict, dict[str, Array]]:
    """Five pickles, and then each storage behind its length."""
    if (first := _Unpickler(file).load()) != _MAGIC:
        raise _no_weights(first, path, "is a Python pickle, and not a file of PyTorch")
    _protocol, _machine = _Unpickler(file).load(), _Unpickler(file).load()
    unpickler = _Unpickler(file)
    state, storages = _weights_in(unpickler.load(), path), {}
    wanted = {tensor.key for tensor in state.values()}
    for key in _Unpickler(file).load():
        dtype = np.dtype("<" + unpickler.dtypes[key])
        size = int.from_bytes(file.read(8), "little") * dtype.itemsize
        if file.tell() + size > path.stat().st_size:
            raise EOFError("a tensor is cut off")
        if key in wanted:
            storages[key] = np.frombuffer(file.read(size), dtype)
        else:
            file.seek(size, os.SEEK_CUR)
    return state, storages


def _weights_in(saved: Any, path: Path) -> _StateDict:
    """A training checkpoint keeps them under some key, beside the optimizer's state and whatever else."""
    states = {_written(keys): _tensors_of(one) for keys, one in dicts_in(saved) if _is_state_dict(keys, one)}
    if not states:
        raise _no_weights(saved, path, "holds something other than tensors by name")
    trained = [place for place in states if not _AVERAGED.search(place)] or list(states)
    usual = [place for key in _USUAL_KEYS for place in trained if place == _written((key,))]
    if not usual and trained[1:]:
        raise EdgeproofError(
            f"{path} holds several sets of weights, at {some_of(trained)}. "
            f"Save one alone: torch.save(checkpoint{printable(trained[0])}, FILE)."
        )
    chosen = (usual or trained)[0]
    if len(states) > 1:
        note(f"Using the weights at {printable(chosen)}, of the {len(states)} sets in {path.name}.")
    return states[chosen]


def _tensors_of(entries: dict[Any, Any]) -> _StateDict:
    return {name: one for name, one in entries.items() if isinstance(name, str) and isinstance(one, _Tensor)}


def _is_state_dict(keys: Keys, entries: dict[Any, Any]) -> bool:
    """An optimizer's or a loss's tensors are not named after layers."""
    tensors = _tensors_of(entries)
    is_whole_file = not keys and 0 < len(tensors) == len(entries)
    return is_whole_file or any(name.endswith(".weight") for name in tensors)


def _written(keys: Keys) -> str:
    """As Python indexes by them."""
    return "".join(f"[{key!r}]" for key in keys)


def _no_weights(saved: object, path: Path, otherwise: str) -> EdgeproofError:
    named = next((one.origin for _, one in dicts_in(saved) if isinstance(one, Placeholder)), None)
    cause = f"names {printable(named)}, which is no tensor, and has no state_dict" if named else otherwise
    return EdgeproofError(f"{path} {cause}. {_FIX}")


def _values(tensor: _Tensor, storage: Array) -> Array:
    size = storage.itemsize
    strides = [stride * size for stride in tensor.strides]
    # Unlike as_strided, this checks that the tensor lies inside its storage.
    values: Array = np.ndarray(tensor.shape, storage.dtype, storage, tensor.offset * size, strides)
    if storage.dtype.str[1:] == _BFLOAT16:
        return np.asarray(values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)
