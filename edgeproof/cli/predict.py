"""edgeproof predict"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgeproof.cli import bench_options as options
from edgeproof.cli.console import show, stdout


def command(
    artifact: Annotated[Path, Argument(help="A .tflite or .onnx file.")],
    inputs: Annotated[list[Path], Argument(help="Photos, folders of them, or .npy and .npz files.")],
    top: Annotated[int, Option(help="How many classes or scores to show.")] = 5,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object for each sample.")] = False,
    save: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Keep the raw outputs here, by name.")
    ] = None,
    min_score: Annotated[float, Option(help="The least score of a box that is shown.")] = 0.25,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Save each photo here, with its boxes or its mask.")
    ] = None,
    target: options.Target = "cpu",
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
    timeout: options.Timeout = 120,
    python: options.Python = "python3",
    benchmark_binary: options.BenchmarkBinary = None,
) -> None:
    """Show what a file gives for each sample: classes, boxes, scores or values."""
    keywords = locals().copy()
    del keywords["as_json"]
    from edgeproof.api.predict import each_prediction

    for prediction in each_prediction(keywords.pop("artifact"), **keywords):
        if as_json:
            stdout.out(json.dumps(prediction.to_dict()))
        else:
            show(prediction.parts())
