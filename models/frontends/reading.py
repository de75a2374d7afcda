"""Tell a saved model's format by its content, and read it."""

import re
import traceback
import zipfile
import zlib
from pathlib import Path

from edgeproof.models.frontends.network import Network, OpenSides
from edgeproof.models.source import SavedNet
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.file_kinds import HDF5, ONNX, TFLITE, TORCH, ZIP, kind_of_file, unreadable
from edgeproof.support.text import first_line, printable

_READABLE = TFLITE, ONNX, ZIP, HDF5
_FIX = "Name a .keras, .h5, .onnx or .tflite file, or a SavedModel."
_TORCH_FIX = 'Build the file that torch.onnx.export(model.eval(), (example,), "model.onnx") writes.'
# How HDF5, protobuf and TensorFlow's checkpoints tell of a file that is not whole.
_SIGNS_OF_DAMAGE = "truncated file|bad object header|wrong B-tree|DecodeError: Error parsing|DataLossError"
_FIXES = {
    "Could not (locate|interpret)|Unknown (activation|function|object)": (
        "Name the Python file that defines it with --layers FILE."
    ),
    "marshal|unknown opcode": "Its Lambda layers load only in the version of Python that saved them.",
    "Unrecognized keyword arg": "Another version of Keras saved it. Export a SavedModel from that one.",
}


def read_network(net: SavedNet, sides: OpenSides) -> Network:
    try:
        return _read(net, sides)
    except EdgeproofError:
        raise
    except Exception as error:  # the libraries pass on whatever a layer, an archive or HDF5 raises
        traceback.print_exc()
        raise _explained(net.path, error) from None


def _read(net: SavedNet, sides: OpenSides) -> Network:
    """Each reader imports what only it needs."""
    path = net.path
    if path.is_dir():
        from edgeproof.models.frontends.saved_model import read_saved_model

        return read_saved_model(path, path.name, sides, net.trust_code)
    kind = kind_of_file(path)
    if kind == TFLITE:
        from edgeproof.models.frontends.tflite import TfliteNetwork

        return TfliteNetwork(path.name, path.read_bytes(), sides)
    if kind == ONNX:
        from edgeproof.models.frontends.onnx.network import OnnxNetwork

        return OnnxNetwork(path, sides)
    if kind in (ZIP, HDF5):
        from edgeproof.models.frontends.keras_file import read_keras

        return read_keras(net, kind == HDF5, sides)
    raise unreadable(path, "a model that can be built", _READABLE, _TORCH_FIX if kind == TORCH else _FIX)


def _explained(path: Path, error: BaseException) -> EdgeproofError:
    """Keras wraps an error once for each layer around it, so the inner ones tell the most."""
    chain = [error]
    while inner := chain[0].__cause__ or chain[0].__context__:
        chain.insert(0, inner)
    for one in chain:
        cause = first_line(one)
        if isinstance(one, zipfile.BadZipFile | zlib.error) or re.search(_SIGNS_OF_DAMAGE, cause):
            return EdgeproofError(f"{path} is damaged ({cause}). Copy or save it again.")
        if isinstance(one, NameError) and one.name:
            return EdgeproofError(
                f"Code in {path} uses {printable(one.name)}, which the file does not hold. "
                "Define or import it in a Python file, and name that with --layers FILE."
            )
        if fix := next((fix for sign, fix in _FIXES.items() if re.search(sign, cause)), None):
            return EdgeproofError(f"{path} does not load ({cause}). {fix}")
    return EdgeproofError(
        f"{path} does not load ({first_line(chain[0])}). "
        "Add --verbose to see where, or export a SavedModel from the program that made it."
    )
