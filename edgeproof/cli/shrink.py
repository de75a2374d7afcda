"""edgeproof shrink"""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import edgeproof
from edgeproof.cli import model_options
from edgeproof.cli.bench_options import TARGET_HELP
from edgeproof.cli.console import show


def _limit(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False, rich_help_panel="Budget")


def command(
    model: Annotated[str, Argument(help=model_options.MODEL_HELP)],
    data: Annotated[
        Path, Option(metavar="DIR|CSV|NPZ", help="Samples of its task, with their truths or without.")
    ],
    faster: Annotated[float | None, _limit("X", "So many times as fast as its own int8 file.")] = None,
    max_ms: Annotated[float | None, _limit("T", "Milliseconds on one thread of the target.")] = None,
    max_kb: Annotated[float | None, _limit("N", "The size of the int8 .tflite.")] = None,
    max_ram_kb: Annotated[
        float | None, _limit("N", "With --for mcu, its arena. Otherwise the peak of its activations.")
    ] = None,
    max_drop: model_options.MaxDrop = 1.0,
    minutes: Annotated[float, Option(metavar="M", help="The most that the run may take.")] = 15.0,
    target: Annotated[str, Option(help=f"Where it must be fast: {TARGET_HELP}")] = "cpu",
    for_: Annotated[
        Literal["cpu", "gpu", "npu", "mcu"], Option("--for", help="The kind of device, as in build.")
    ] = "cpu",
    tile: model_options.Tile = True,
    keep_size: Annotated[bool, Option("--keep-size", help="Leave the input's size as it is.")] = False,
    held_out: Annotated[
        Path | None,
        Option(metavar="DIR|CSV|NPZ", help="Samples to check on, if the model was trained on --data."),
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", show_default="artifacts/<name>_shrunk")] = None,
    seed: Annotated[int, Option(help="For the split and the views of the samples.")] = 0,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train candidates on this Ray cluster.")
    ] = None,
    weights: model_options.Weights = None,
    width: model_options.Width = None,
    size: model_options.Size = None,
    groups: model_options.Groups = None,
    head: model_options.Head = None,
    decode: model_options.Decode = None,
    pixels: model_options.Pixels = None,
    mean: model_options.Mean = None,
    std: model_options.Std = None,
    bgr: model_options.Bgr = None,
    labels: model_options.Labels = None,
    resize: model_options.Resize = None,
    crop: model_options.Crop = None,
    resample: model_options.Resample = None,
    pad_color: model_options.PadColor = None,
    trust_code: model_options.TrustCode = False,
    layers: model_options.Layers = None,
) -> None:
    """Make a model faster or smaller on your own task. With no budget, as fast as --max-drop allows."""
    keywords = locals().copy()
    shrunk = edgeproof.shrink(**keywords)
    from edgeproof.export.summary import next_steps

    show([*shrunk.parts(), "", *next_steps(shrunk)])
