"""edgeproof build"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from rich.text import Text
from typer import Argument, Option

from edgeproof.cli import model_options
from edgeproof.cli.bench_options import TARGET_HELP
from edgeproof.cli.console import stdout
from edgeproof.core.errors import EdgeproofError


def command(
    models: Annotated[list[str], Argument(metavar="MODEL...", help=model_options.MODEL_HELP)],
    int8: Annotated[bool, Option("--int8", help="Write int8 files too.")] = False,
    float16: Annotated[bool, Option("--float16", help="Write float16 files too.")] = False,
    all_int8: Annotated[
        bool, Option("--all-int8", help="int8 with no layer left in float, for NPUs and microcontrollers.")
    ] = False,
    out: Annotated[Path | None, Option(metavar="DIR", show_default="artifacts/<name>")] = None,
    only: Annotated[Literal["tflite", "onnx"] | None, Option("--format", show_default="both")] = None,
    calibration: Annotated[
        Path | None, Option(metavar="DIR", help="Photos to calibrate int8 on.", show_default="stand-ins")
    ] = None,
    calibration_images: Annotated[int, Option(metavar="N", help="The most of them to use.")] = 200,
    data: Annotated[
        Path | None, Option(metavar="DIR|CSV", help="Photos to score, one folder per class.")
    ] = None,
    max_drop: Annotated[float, Option(metavar="POINTS", help="Of top-1 that a file may lose.")] = 1.0,
    tune: Annotated[
        bool, Option("--tune", help="Time the forms that a file can take; keep the fastest.")
    ] = False,
    target: Annotated[str | None, Option(help=f"Where to tune: {TARGET_HELP}", show_default="cpu")] = None,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="For samples of photos and random weights.")] = 0,
    weights: model_options.Weights = None,
    width: model_options.Width = None,
    size: model_options.Size = None,
    groups: model_options.Groups = None,
    classes: model_options.Classes = None,
    pixels: model_options.Pixels = None,
    labels: model_options.Labels = None,
    activation: model_options.Activation = None,
    shuffle: model_options.Shuffle = True,
    resize: model_options.Resize = None,
    crop: model_options.Crop = None,
    resample: model_options.Resample = None,
    trust_code: model_options.TrustCode = False,
    layers: model_options.Layers = None,
) -> None:
    """Write checked TFLite and ONNX files."""
    from edgeproof.core.artifact import FORMATS
    from edgeproof.export.options import Options
    from edgeproof.export.pipeline import build
    from edgeproof.export.summary import summary_of
    from edgeproof.models.request import ModelRequest, resolve

    if target and not tune:
        raise EdgeproofError("--target says where to tune. Add --tune, or measure with `edgeproof bench`.")
    options = Options(
        int8=int8,
        float16=float16,
        all_int8=all_int8,
        formats=(only,) if only else FORMATS,
        out=out,
        calibration=calibration,
        calibration_images=calibration_images,
        data=data,
        max_drop=max_drop,
        tune=(target or "cpu") if tune else None,
    )
    request = ModelRequest(
        "", weights, width, size, groups, classes, pixels, labels, seed, activation, shuffle
    )
    request = replace(
        request, resize=resize, crop=crop, resample=resample, trust_code=trust_code, layers=layers
    )
    sources = [resolve(replace(request, model=model), data) for model in dict.fromkeys(models)]
    if len({source.name for source in sources}) < len(sources):
        raise EdgeproofError("Two of these models have one name. Build them into different --out folders.")
    for source in sources:
        own = replace(options, out=out / source.name) if out and len(sources) > 1 else options
        for part in summary_of(build(source, own)):
            stdout.print(part, soft_wrap=isinstance(part, Text))
