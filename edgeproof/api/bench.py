"""The work of edgeproof.bench, and its result."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from edgeproof.api import functions
from edgeproof.api.call import calling
from edgeproof.api.files import Files, path_of, paths_of
from edgeproof.api.options import Built
from edgeproof.api.running import data_of
from edgeproof.runtime_bench.bench import Plan
from edgeproof.runtime_bench.model import Hints
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.tables import render
from edgeproof.runtime_bench.targets import TargetOptions
from edgeproof.study.benching import ResultFiles, bench_paths
from edgeproof.support.display import Printable
from edgeproof.support.errors import EdgeproofError


class BenchResult(Printable, Results):
    def parts(self) -> Iterable[RenderableType]:
        return render(self)


def run(arguments: Mapping[str, Any]) -> BenchResult:
    with calling(functions.bench, arguments) as call:
        paths = _paths(call.get("files", ()))
        written = ResultFiles(call.get("json"), call.get("html"))

        def keep(results: Results) -> None:
            try:  # the files come first: a closed pipe, as after `| head`, ends the command
                written.write(results)
            finally:
                call.report(BenchResult(**dict(results)))

        hints, access = call.make(Hints), call.make(TargetOptions)
        plan = call.make(Plan, threads=tuple(call.all_of("threads")), data=data_of(call, paths[0]))
        return BenchResult(**dict(bench_paths(paths, call.all_of("target"), plan, hints, access, keep)))


def _paths(files: Files | Iterable[Files]) -> list[Path]:
    if isinstance(files, Built):
        return paths_of(files)
    if isinstance(files, str) or not isinstance(files, Iterable):
        return [path_of(files, "files=")]
    if not (paths := [path for one in files for path in _paths(one)]):
        raise EdgeproofError("files= is empty. Give .tflite or .onnx files, or folders of them.")
    return paths
