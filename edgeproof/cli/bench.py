"""edgeproof bench"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import edgeproof
from edgeproof.cli import bench_options as options
from edgeproof.cli.console import show


def command(
    artifacts: Annotated[list[Path], Argument(help=".tflite or .onnx files, or folders of them.")],
    target: options.Targets = None,
    threads: Annotated[
        list[int] | None,
        Option(metavar="N", help="That each file runs on. May be repeated.", show_default="1"),
    ] = None,
    data: options.Data = None,
    images: options.Images = None,
    json: Annotated[
        Path | None, Option(metavar="FILE", help="Write all results and raw samples here.")
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page, with Markdown and CSV beside it.")
    ] = None,
    profile: Annotated[bool, Option("--profile", help="Time each op.")] = False,
    seconds: Annotated[float, Option(help="Of timed runs, for each file.")] = 2.0,
    rounds: Annotated[int, Option(help="Fresh processes to spread them over.")] = 5,
    mlperf: Annotated[bool, Option("--mlperf", help="Time by MLPerf Mobile's single-stream rule.")] = False,
    cooldown: Annotated[float, Option(help="Seconds of rest between --mlperf tests.")] = 300,
    seed: Annotated[int, Option(help="For the order of runs and the sample of --data.")] = 0,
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
    """Measure latency, memory and accuracy where the files will run."""
    keywords = locals().copy()
    edgeproof.bench(keywords.pop("artifacts"), on_result=lambda result: show(result.parts()), **keywords)
