"""The work of edgeproof.predict, and its result."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import RenderableType

from edgeproof.api import functions
from edgeproof.api.call import Call, calling
from edgeproof.api.declarations import as_path
from edgeproof.api.files import file_of, path_of
from edgeproof.api.options import Built, Samples
from edgeproof.api.running import file_ends
from edgeproof.api.samples import all_of
from edgeproof.data.memory import Reader, is_picture
from edgeproof.data.memory_files import write_picture, write_rows
from edgeproof.runtime_bench import predict as running
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.prediction import Prediction
from edgeproof.runtime_bench.targets import TargetOptions, open_target
from edgeproof.support.arrays import Array
from edgeproof.support.display import Printable

_SHOWN = 10


class Predictions(Printable, list[Prediction]):
    """One for each sample, in order."""

    @property
    def outputs(self) -> dict[str, Array]:
        """By name, with the samples along the first axis."""
        return {name: np.stack([one.outputs[name] for one in self]) for name in self[0].outputs}

    def parts(self) -> Iterable[RenderableType]:
        yield from chain.from_iterable(one.parts() for one in self[:_SHOWN])
        yield from [f"and {len(self) - _SHOWN:,} more"] if self[_SHOWN:] else []


def run(arguments: Mapping[str, Any]) -> Predictions:
    return Predictions(each_prediction(arguments))


def each_prediction(arguments: Mapping[str, Any]) -> Iterator[Prediction]:
    """As they come, so that memory does not grow with their number."""
    file, inputs = arguments["file"], arguments["inputs"]
    with calling(functions.predict, arguments) as call:
        path = file_of(file) if isinstance(file, Built) else path_of(file, "file=")
        model = Model.open(path, call.make(Hints))
        paths, held = _paths(inputs, model, call), call.folder_for("inputs")
        with open_target(call["target"], call.make(TargetOptions)) as target:
            found = call.make(running.predict, target=target, file=model, inputs=paths)
            for index, one in enumerate(found):
                yield replace(one, path=None, index=index) if one.path and held in one.path.parents else one


def _paths(inputs: Samples, model: Model, call: Call) -> list[Path]:
    folder = call.folder_for("inputs")
    paths: list[Path] = []
    rows = all_of(Reader("inputs=", lambda: file_ends(model)).rows(inputs), "inputs=")
    for are_pictures, group in groupby(rows, lambda row: is_picture(next(iter(row.values())))):
        if not are_pictures:
            (own := folder / f"from_{len(paths)}").mkdir()
            paths.append(write_rows(group, own))
            continue
        for picture, *_ in map(dict.values, group):
            is_path = isinstance(picture, str | os.PathLike)
            paths.append(as_path(picture) if is_path else write_picture(picture, folder, len(paths)))
    return paths
