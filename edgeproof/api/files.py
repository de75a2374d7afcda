"""Model files as `bench`, `compare`, `predict` and `describe` take them: paths, or what `build` gave."""

import os
from pathlib import Path
from typing import TypeAlias

from edgeproof.api.declarations import PathLike, as_path
from edgeproof.api.options import Built
from edgeproof.spec.artifact import sha256_of
from edgeproof.spec.manifest import Format, Precision
from edgeproof.support.errors import EdgeproofError

PRECISIONS: tuple[Precision, ...] = ("int8", "float16", "float32")  # the fewest bits first

Files: TypeAlias = PathLike | Built


def path_of(file: object, title: str) -> Path:
    if isinstance(file, str | os.PathLike):
        return as_path(file)
    raise EdgeproofError(
        f"{title} is a {type(file).__name__}. Give a .tflite or .onnx file, or what edgeproof.build returns."
    )


def paths_of(built: Built) -> list[Path]:
    """A later build into the same folder must not be taken for this one."""
    paths = [built.folder / file.name for file in built.manifest.files]
    for path, file in zip(paths, built.manifest.files, strict=True):
        if not (path.is_file() and sha256_of(path) == file.sha256):
            raise EdgeproofError(f"{path} has changed since that build. Give each build its own out= folder.")
    return paths


def file_of(built: Built, precision: Precision | None = None, format_: Format | None = None) -> Path:
    """Of those that fit, a .tflite before an .onnx, and then the fewest bits."""
    fitting = [
        (file.format != "tflite", PRECISIONS.index(file.precision), path)
        for file, path in zip(built.manifest.files, paths_of(built), strict=True)
        if precision in (None, file.precision) and format_ in (None, file.format)
    ]
    if not fitting:
        wanted, names = (
            " ".join(filter(None, (precision, format_))),
            (one.name for one in built.manifest.files),
        )
        raise EdgeproofError(f"That build has no {wanted} file, but {', '.join(names)}.")
    return min(fitting)[-1]
