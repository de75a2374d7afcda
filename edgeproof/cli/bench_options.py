"""Options of the commands that run model files."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from edgeproof.cli.model_options import DECODE_HELP, MEAN_HELP, PIXELS_HELP, STD_HELP

_FOREIGN = "Files that edgeproof did not build"
_DEVICES = "Boards and phones"

TARGET_HELP = (
    "cpu, gpu, sim:BOARD, sim:CORE, ssh:HOST, adb, adb:SERIAL, micro, ethos-u55 or ethos-u85. "
    "`edgeproof devices` lists them."
)

Target = Annotated[str, Option("--target", metavar="TARGET", help=TARGET_HELP)]
Targets = Annotated[
    list[str] | None,
    Option("--target", metavar="TARGET", help=f"{TARGET_HELP} May be repeated.", show_default="cpu"),
]
Threads = Annotated[int, Option(metavar="N", min=1, max=256, help="That each file runs on.")]
Ghz = Annotated[
    float | None, Option(min=0.01, max=10, help="The clock of a simulated core.", show_default="a usual one")
]
Data = Annotated[
    Path | None,
    Option(
        metavar="DIR|CSV|NPZ", help="Samples with their truths: class folders, boxes, masks, a CSV or arrays."
    ),
]
Decode = Annotated[str | None, Option(metavar="LAYOUT|FILE.py", help=DECODE_HELP)]
Images = Annotated[int | None, Option(min=1, help="Score only a seeded sample of this many.")]
Jobs = Annotated[
    int | None, Option(min=1, max=256, help="Builds at a time.", show_default="as cores and memory allow")
]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Build on this Ray cluster.")]

Pixels = Annotated[
    list[str] | None,
    Option(metavar="[INPUT=]RANGE", help=f"What the file takes: {PIXELS_HELP}", rich_help_panel=_FOREIGN),
]
Mean = Annotated[str | None, Option(metavar="R,G,B", help=MEAN_HELP, rich_help_panel=_FOREIGN)]
Std = Annotated[str | None, Option(metavar="R,G,B", help=STD_HELP, rich_help_panel=_FOREIGN)]
Bgr = Annotated[
    bool | None, Option(help="The file takes blue first.", show_default=False, rich_help_panel=_FOREIGN)
]
LabelFile = Annotated[
    Path | None, Option(metavar="FILE", help="One class name a line.", rich_help_panel=_FOREIGN)
]
Size = Annotated[
    int,
    Option(
        min=1, max=4096, help="Height and width, where the file leaves them open.", rich_help_panel=_FOREIGN
    ),
]

PadColor = Annotated[
    str | None,
    Option(
        metavar="GREY|R,G,B", help="The colour around a padded photo, such as 114.", rich_help_panel=_FOREIGN
    ),
]
Resize = Annotated[
    Literal["stretch", "crop", "pad"] | None,
    Option(help="How a photo is brought to size.", show_default="as `build` would", rich_help_panel=_FOREIGN),
]
Crop = Annotated[
    float | None,
    Option(metavar="FRACTION", help="The part of its short side that is kept.", rich_help_panel=_FOREIGN),
]
Resample = Annotated[
    Literal["bilinear", "antialiased", "bicubic", "nearest"] | None,
    Option(help="The filter that resizes.", rich_help_panel=_FOREIGN),
]

Timeout = Annotated[
    float,
    Option(
        min=1, max=86400, help="Seconds without an answer that count as a hang.", rich_help_panel=_DEVICES
    ),
]
Python = Annotated[str, Option(metavar="PATH", help="The board's Python.", rich_help_panel=_DEVICES)]
Accelerator = Annotated[
    Literal["cpu", "gpu", "nnapi", "npu"],
    Option(help="What runs the file on a phone.", rich_help_panel=_DEVICES),
]
BenchmarkBinary = Annotated[
    Path | None,
    Option(
        exists=True,
        dir_okay=False,
        help="A benchmark_model to use in place of Google's download.",
        rich_help_panel=_DEVICES,
    ),
]
OnnxBinary = Annotated[
    Path | None,
    Option(
        exists=True,
        dir_okay=False,
        help="An onnxruntime_perf_test built for the phone.",
        rich_help_panel=_DEVICES,
    ),
]
Libraries = Annotated[
    Path | None,
    Option(
        exists=True,
        file_okay=False,
        help="A folder of .so files that those programs need.",
        rich_help_panel=_DEVICES,
    ),
]
