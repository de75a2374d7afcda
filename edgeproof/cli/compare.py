"""edgeproof compare"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import edgeproof
from edgeproof.cli import bench_options as options
from edgeproof.cli.console import show
from edgeproof.support.errors import CheckFailedError


def _report(about: str, **settings: Any) -> Any:
    return Option(help=about, rich_help_panel="Reports", **{"metavar": "FILE", **settings})


def _limit(about: str, metavar: str) -> Any:
    return Option(help=about, metavar=metavar, rich_help_panel="What fails")


def command(
    old: Annotated[Path, Argument(help="A model file, a folder of them, or a results.json from `bench`.")],
    new: Annotated[Path, Argument(help="The same, after the change.")],
    target: options.Targets = None,
    threads: options.Threads = 1,
    seconds: Annotated[float, Option(help="Time budget for each file's verdict.")] = 45,
    data: options.Data = None,
    images: options.Images = None,
    threshold: Annotated[
        float | None, _limit("A slowdown beyond this: 3, or 1 on a simulated core.", "PERCENT")
    ] = None,
    max_growth: Annotated[
        float, _limit("A file, or its arena, SRAM or flash, that grows by more.", "PERCENT")
    ] = 1,
    max_drop: Annotated[
        float, _limit("A loss of top-1, mAP, F1 or IoU beyond this and chance.", "POINTS")
    ] = 0,
    max_ms: Annotated[float | None, _limit("A new file whose median is longer.", "MS")] = None,
    gate_latency: Annotated[
        bool, Option(help="Whether a slower file fails, or is only reported.", rich_help_panel="What fails")
    ] = True,
    gate_timed: Annotated[
        bool,
        Option(help="The same for timed targets alone: cycles still fail.", rich_help_panel="What fails"),
    ] = True,
    markdown: Annotated[Path | None, _report("Markdown, short enough for a comment.")] = None,
    summary: Annotated[Path | None, _report("Append Markdown here.", envvar="GITHUB_STEP_SUMMARY")] = None,
    junit: Annotated[Path | None, _report("JUnit XML.")] = None,
    json: Annotated[Path | None, _report("The whole comparison, with raw samples.")] = None,
    github_benchmark: Annotated[Path | None, _report("JSON for github-action-benchmark.")] = None,
    bencher: Annotated[Path | None, _report("JSON for Bencher.")] = None,
    history: Annotated[Path | None, _report("Append one line of JSON here.")] = None,
    chart: Annotated[Path | None, _report("Draw the history as .svg, .png or .pdf.")] = None,
    commit: Annotated[str, _report("NEW's name in the history.", metavar="NAME", show_default="HEAD")] = "",
    decode: options.Decode = None,
    pixels: options.Pixels = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = None,
    labels: options.LabelFile = None,
    size: options.Size = 224,
    resize: options.Resize = None,
    crop: options.Crop = None,
    resample: options.Resample = None,
    pad_color: options.PadColor = None,
    ghz: options.Ghz = None,
    timeout: options.Timeout = 120,
    python: options.Python = "python3",
    accelerator: options.Accelerator = "cpu",
    benchmark_binary: options.BenchmarkBinary = None,
    onnx_binary: options.OnnxBinary = None,
    libraries: options.Libraries = None,
) -> None:
    """Tell whether NEW is slower, larger or less accurate than OLD, and how its outputs differ.

    Exit 1 on a regression.
    """
    keywords = locals().copy()
    if edgeproof.compare(on_result=lambda result: show(result.parts()), **keywords).regressed:
        raise Exit(CheckFailedError.exit_code)
