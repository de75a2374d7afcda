"""One hash of all that decides a build's bytes. No path is in it, so it is the same on every machine."""

import hashlib
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from edgeproof import __version__
from edgeproof.data import Dataset
from edgeproof.models.source import SavedNet, Source, ZooNet
from edgeproof.spec.artifact import sha256_of

_TOOLS = ("tensorflow", "keras", "numpy", "ai-edge-litert", "onnx", "onnxruntime", "pillow")
_PACKAGES = ("support", "graph", "spec", "data", "models", "quantize", "export")


def tool_versions() -> dict[str, str]:
    return {"edgeproof": __version__} | {tool: version(tool) for tool in _TOOLS}


@cache
def code_sha256() -> str:
    """The version does not move with each edit of a checkout."""
    folders = (Path(str(files(f"edgeproof.{package}"))) for package in _PACKAGES)
    sources = (
        sha256_of(path)
        for folder in folders
        for pattern in ("*.py", "*.jinja")
        for path in sorted(folder.rglob(pattern))
    )
    return hashlib.sha256(repr((tool_versions(), *sources)).encode()).hexdigest()


def inputs_sha256(source: Source, options: object, datasets: Sequence[Dataset]) -> str:
    """`options` hold no path."""
    net: object = None
    if isinstance(source.net, ZooNet):
        net = source.net.variant.name, source.net.arguments
    elif isinstance(source.net, SavedNet) and source.net.layers:
        net = sha256_of(source.net.layers)
    decode = source.request.decoding
    # The card holds a decoder's name.
    decoder = (decode.name, sha256_of(decode)) if isinstance(decode, Path) else source.request.decode
    request = replace(source.request, model="", weights=None, labels=None, layers=None, decode=None)
    known = {field.name: getattr(source, field.name) for field in fields(source)} | {
        "net": net,
        "request": (request, decoder),
    }
    parts = code_sha256(), known, options, [dataset.sha256() for dataset in datasets]
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()
