"""edgeproof.predict"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Annotated, Unpack

import numpy as np
from rich.console import RenderableType

from edgeproof.api.call import Call, calling, lists_keywords
from edgeproof.api.files import Built, Files, file_of, path_of
from edgeproof.api.keywords import File, Running, Samples, as_path, within
from edgeproof.api.running import access_of, file_ends
from edgeproof.api.samples import all_of
from edgeproof.data.memory import Reader, is_picture
from edgeproof.data.memory_files import write_picture, write_rows
from edgeproof.runtime_bench import predict as running
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.prediction import Prediction
from edgeproof.runtime_bench.targets import open_target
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


class PredictKeywords(Running, total=False):
    top: Annotated[int, within(1)]
    save: File | None
    min_score: Annotated[float, within(0, 1)]
    draw: File | None
    target: str


@lists_keywords
def predict(file: Files, inputs: Samples, **keywords: Unpack[PredictKeywords]) -> Predictions:
    """What a file gives for each sample. Of a build, its smallest .tflite runs.

    The keywords are the options of `edgeproof predict`.
    """
    return Predictions(each_prediction(file, inputs, **keywords))


def each_prediction(
    file: Files, inputs: Samples, **keywords: Unpack[PredictKeywords]
) -> Iterator[Prediction]:
    """As they come, so that memory does not grow with their number."""
    with calling(PredictKeywords, keywords) as call:
        path = file_of(file) if isinstance(file, Built) else path_of(file, "file=")
        model = Model.open(path, call.make(Hints))
        paths, held = _paths(inputs, model, call), call.folder_for("inputs")
        with open_target(call.get("target", "cpu"), access_of(call)) as target:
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
