"""edgeproof train"""

import shlex
from pathlib import Path
from typing import Annotated

from rich.text import Text
from typer import Argument, Option

import edgeproof
from edgeproof.cli import model_options
from edgeproof.cli.console import show
from edgeproof.support.text import printable

_SMALLER = "Smaller and faster files"


def command(
    model: Annotated[str, Argument(help="A variant or family from `edgeproof list`, or a .keras file.")],
    data: Annotated[Path, Option(metavar="DIR|CSV", help="Photos, one folder per class.")],
    out: Annotated[Path | None, Option(metavar="FILE", show_default="<model>_<data>.keras")] = None,
    epochs: Annotated[int | None, Option(show_default="8, or 20 from scratch; more for few photos")] = None,
    batch: Annotated[int | None, Option(show_default="8 to 64")] = None,
    learning_rate: Annotated[
        float | None, Option(show_default="0.0004, or 0.003 from random weights")
    ] = None,
    mirror: Annotated[
        bool | None, Option(help="Train on mirror images too.", show_default="where they keep their class")
    ] = None,
    seed: Annotated[int, Option(help="For the split, the order and the weights.")] = 0,
    qat: Annotated[bool, Option("--qat", help="Go on training in int8.", rich_help_panel=_SMALLER)] = False,
    all_int8: Annotated[
        bool, Option("--all-int8", help="Leave no layer in float, as build does.", rich_help_panel=_SMALLER)
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Zero most 1x1 weights.", rich_help_panel=_SMALLER)
    ] = False,
    sparsity: Annotated[
        float | None, Option(help="The share to prune.", show_default="0.75", rich_help_panel=_SMALLER)
    ] = None,
    cluster: Annotated[
        bool, Option("--cluster", help="Share a few values in each layer.", rich_help_panel=_SMALLER)
    ] = False,
    clusters: Annotated[
        int | None, Option(help="How many.", show_default="16", rich_help_panel=_SMALLER)
    ] = None,
    max_drop: Annotated[
        float, Option(metavar="POINTS", help="Of top-1 that these may cost.", rich_help_panel=_SMALLER)
    ] = 1.0,
    weights: model_options.Weights = None,
    width: model_options.Width = None,
    size: model_options.Size = None,
    groups: model_options.Groups = None,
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
) -> None:
    """Train or fine-tune a model on your photos."""
    keywords = locals().copy()
    trained = edgeproof.train(**keywords)
    then = f"edgeproof build {shlex.quote(str(trained.path))} {'--all-int8' if all_int8 else '--int8'}"
    show([*trained.parts(), "", "Next:", Text(f"  {printable(then)}")])
