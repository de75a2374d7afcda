"""What `torch.save` writes, in the zip form and the older one, read without PyTorch.

Both hold a pickle, and the tensors' storages beside it. The pickle may name only what rebuilds a tensor, and
each such name is bound to a function here. So nothing that the file names is imported or run.
"""

import math
import pickle
import re
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from edgeproof.models.limits import require_size
from edgeproof.support.arrays import Array, Shape
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable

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
_WRAPPERS = "state_dict", "model_state_dict", "model"  # where a training checkpoint keeps the weights
_FIX = "Save just the weights: torch.save(model.state_dict(), FILE)."


@dataclass(frozen=True)
class _Tensor:
    key: str  # of its storage
    offset: int
    shape: Shape
    strides: Shape


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="utf-8")
        self.dtypes: dict[str, str] = {}  # of each storage
        self._path = path

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _Tensor(
                    storage.key, storage.offset + offset, shape, strides
                )
            case ("torch._utils", "_rebuild_parameter") | ("torch.nn.parameter", "Parameter"):
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _STORAGES:
                return _STORAGES[name]
        named = printable(f"{module}.{name}")
        raise EdgeproofError(f"{self._path} names {named}, which is no tensor, so it is not loaded. {_FIX}")

    def persistent_load(self, pid: Any) -> _Tensor:
        _, dtype, key, _device, count, *rest = pid
        self.dtypes[key] = dtype
        part = rest[0] if rest else None  # the older form may name a part of a storage: (key, offset, count)
        return _Tensor(key, part[1] if part else 0, (count,), (1,))


def read_state_dict(path: Path) -> dict[str, Array]:
    """In float32."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        saved, storages = (_from_zip if is_zip else _from_pickles)(file, path)
    if isinstance(saved, dict):
        saved = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), dict)), saved)
    if not (isinstance(saved, dict) and saved and all(isinstance(one, _Tensor) for one in saved.values())):
        raise EdgeproofError(f"{path} holds something other than tensors by name. {_FIX}")
    require_size(path, sum(4 * math.prod(tensor.shape) for tensor in saved.values()))
    # DataParallel and torch.compile each put a name of their own in front.
    return {
        re.sub(r"^(module\.|_orig_mod\.)+", "", name): _values(tensor, storages[tensor.key])
        for name, tensor in saved.items()
    }


def _from_zip(file: IO[bytes], path: Path) -> tuple[Any, dict[str, Array]]:
    with zipfile.ZipFile(file) as archive:
        require_size(path, sum(entry.file_size for entry in archive.infolist()))
        names = archive.namelist()
        root = names[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as pickled:
            unpickler = _Unpickler(pickled, path)
            saved = unpickler.load()
        is_big = f"{root}/byteorder" in names and archive.read(f"{root}/byteorder") == b"big"
        return saved, {
            key: np.frombuffer(archive.read(f"{root}/data/{key}"), "<>"[is_big] + dtype)
            for key, dtype in unpickler.dtypes.items()
        }


def _from_pickles(file: IO[bytes], path: Path) -> tuple[Any, dict[str, Array]]:
    """Five pickles, and then each storage behind its length."""
    if _Unpickler(file, path).load() != _MAGIC:
        raise EdgeproofError(f"{path} is a Python pickle, and not a file of PyTorch. {_FIX}")
    _protocol, _machine = _Unpickler(file, path).load(), _Unpickler(file, path).load()
    unpickler = _Unpickler(file, path)
    saved, storages = unpickler.load(), {}
    for key in _Unpickler(file, path).load():
        dtype = np.dtype("<" + unpickler.dtypes[key])
        size = int.from_bytes(file.read(8), "little") * dtype.itemsize
        if file.tell() + size > path.stat().st_size:
            raise EOFError("a tensor is cut off")
        storages[key] = np.frombuffer(file.read(size), dtype)
    return saved, storages


def _values(tensor: _Tensor, storage: Array) -> Array:
    size = storage.itemsize
    strides = [stride * size for stride in tensor.strides]
    # Unlike as_strided, this checks that the tensor lies inside its storage.
    values: Array = np.ndarray(tensor.shape, storage.dtype, storage, tensor.offset * size, strides)
    if storage.dtype.str[1:] == _BFLOAT16:
        return np.asarray(values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)
