"""The work of edgeproof.compare, and its result."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from edgeproof.api import functions
from edgeproof.api.call import Call, calling
from edgeproof.api.declarations import as_path
from edgeproof.api.files import Files, file_of, path_of, paths_of
from edgeproof.api.options import Built
from edgeproof.api.running import data_of
from edgeproof.runtime_bench.compare.comparison import Comparison, Limits
from edgeproof.runtime_bench.compare.live import ComparePlan
from edgeproof.runtime_bench.compare.paths import compare_paths
from edgeproof.runtime_bench.model import Hints
from edgeproof.runtime_bench.report.destinations import Reports
from edgeproof.runtime_bench.report.terminal import render
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.targets import TargetOptions
from edgeproof.spec.artifact import FORMATS, Artifact
from edgeproof.spec.manifest import MANIFEST_NAME
from edgeproof.support.display import Printable


class CompareResult(Printable, Comparison):
    def parts(self) -> Iterable[RenderableType]:
        return render(self)


def run(arguments: Mapping[str, Any]) -> CompareResult:
    old, new = arguments["old"], arguments["new"]
    with calling(functions.compare, arguments) as call:
        limits, reports, hints = call.make(Limits), call.make(Reports), call.make(Hints)
        name = new.manifest.name if isinstance(new, Built) else None
        before, after = _path(old, new, "old", name, call), _path(new, old, "new", name, call)
        plan = call.make(ComparePlan, limits=limits, hints=hints, data=data_of(call, after))
        comparison = compare_paths(before, after, plan, call.all_of("target"), call.make(TargetOptions))
        result = CompareResult(**dict(comparison))
        try:
            reports.write(comparison, call.get("commit", ""))
        finally:
            call.report(result)
        return result


def _path(side: Files | Results, other: object, keyword: str, name: str | None, call: Call) -> Path:
    if isinstance(side, Results):
        side.write(path := call.folder_for(keyword) / "results.json")
        return path
    if not isinstance(side, Built):
        return path_of(side, f"{keyword}=")
    if isinstance(other, Built):
        return _renamed(side, name or side.manifest.name, call.folder_for(keyword))
    if isinstance(other, str | os.PathLike) and as_path(other).suffix.lower()[1:] in FORMATS:
        artifact = Artifact.open(as_path(other))
        return file_of(side, artifact.card.precision if artifact.card else None, artifact.format)
    return paths_of(side)[0].parent


def _renamed(built: Built, name: str, folder: Path) -> Path:
    """Files are paired by their names, and Keras gives each new model another."""
    for path in paths_of(built):
        shutil.copyfile(path, folder / (name + path.name.removeprefix(built.manifest.name)))
    built.manifest.write(folder / MANIFEST_NAME)
    return folder
