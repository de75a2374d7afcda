"""edgeproof build"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import edgeproof
from edgeproof.cli import model_options
from edgeproof.cli.bench_options import TARGET_HELP, Data, Jobs, Ray
from edgeproof.cli.console import show

if TYPE_CHECKING:
    from edgeproof.export.pipeline import Build


def command(
    models: Annotated[list[str], Argument(metavar="MODEL...", help=model_options.MODEL_HELP)],
    int8: Annotated[bool, Option("--int8", help="Write int8 files too.")] = False,
    float16: Annotated[bool, Option("--float16", help="Write float16 files too.")] = False,
    half_math: Annotated[
        bool | None,
        Option(
            "--half-math/--no-half-math",
            help="Write a float16 .tflite that computes in half precision on ARMv8.2, or keep all arithmetic "
            "in float32.",
            show_default="only an int8 .tflite's float layers, where they can bear it",
        ),
    ] = None,
    all_int8: Annotated[
        bool, Option("--all-int8", help="int8 with no layer left in float, and float32 outputs.")
    ] = False,
    for_: Annotated[
        Literal["cpu", "gpu", "npu", "mcu"],
        Option("--for", help="The kind of device. npu and mcu imply int8, from input to output."),
    ] = "cpu",
    max_ram_kb: Annotated[
        float | None, Option(metavar="N", help="With --for mcu: the most that TFLite Micro's arena may take.")
    ] = None,
    tile: model_options.Tile = True,
    out: Annotated[Path | None, Option(metavar="DIR", show_default="artifacts/<name>")] = None,
    format: Annotated[Literal["tflite", "onnx"] | None, Option("--format", show_default="both")] = None,
    calibration: Annotated[
        Path | None,
        Option(metavar="DIR|NPY|NPZ", help="Samples to calibrate int8 on.", show_default="stand-ins"),
    ] = None,
    calibration_images: Annotated[int, Option(metavar="N", help="The most of them to use.")] = 200,
    data: Data = None,
    max_drop: model_options.MaxDrop = 1.0,
    tune: Annotated[
        bool, Option("--tune", help="Time the forms that a file can take; keep the fastest.")
    ] = False,
    target: Annotated[str | None, Option(help=f"Where to tune: {TARGET_HELP}", show_default="cpu")] = None,
    seed: Annotated[int, Option(help="For samples of photos and random weights.")] = 0,
    jobs: Jobs = None,
    ray: Ray = None,
    weights: model_options.Weights = None,
    width: model_options.Width = None,
    size: model_options.Size = None,
    groups: model_options.Groups = None,
    classes: model_options.Classes = None,
    head: model_options.Head = None,
    decode: model_options.Decode = None,
    pixels: model_options.Pixels = None,
    mean: model_options.Mean = None,
    std: model_options.Std = None,
    bgr: model_options.Bgr = None,
    labels: model_options.Labels = None,
    activation: model_options.Activation = None,
    shuffle: model_options.Shuffle = True,
    resize: model_options.Resize = None,
    crop: model_options.Crop = None,
    resample: model_options.Resample = None,
    pad_color: model_options.PadColor = None,
    trust_code: model_options.TrustCode = False,
    layers: model_options.Layers = None,
) -> None:
    """Write checked TFLite and ONNX files."""
    keywords = locals().copy()
    edgeproof.build(keywords.pop("models"), on_result=_summarize, **keywords)


def _summarize(built: "Build") -> None:
    from edgeproof.export.summary import summary_of

    show(summary_of(built))
