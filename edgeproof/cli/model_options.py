"""The options that choose a model, shared by several commands. Each is a field of ModelRequest."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import typer

MODEL_HELP = "A variant or family from `edgeproof list`, or your .keras, .h5, .onnx, .tflite or SavedModel."
PIXELS_HELP = "0..255, 0..1, -1..1, imagenet or caffe. May be repeated, for several inputs."
DECODE_HELP = "How to read a detector's outputs: yolov5, yolov8, end2end, boxes-scores, a file, or none."
MEAN_HELP = "Taken from each pixel: one value or three, in 0..1 or in 0..255. Red is first, even with --bgr."
STD_HELP = "What each pixel is then divided by, in the same range and order."


def _option(flag: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Model", show_default=False, **more)


def _size(text: str) -> int | tuple[int, int]:
    height, is_pair, width = text.lower().partition("x")
    try:
        return (int(height), int(width)) if is_pair else int(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not like 224, or like 48x192 for height and width.") from None


Weights: TypeAlias = Annotated[
    str | None, _option("--weights", "random|FILE|hf:REPO", "In place of the published ImageNet weights.")
]
Width: TypeAlias = Annotated[
    float | None, _option("--width", "W", "Width multiplier, where the paper has one.")
]
Size: TypeAlias = Annotated[Any, _option("--size", "PX|HxW", "Height and width of the input.", parser=_size)]
Groups: TypeAlias = Annotated[int | None, _option("--groups", "G", "Groups of shufflenet_v1 or alexnet.")]
Classes: TypeAlias = Annotated[int | None, _option("--classes", "N", "Number of outputs.")]
Pixels: TypeAlias = Annotated[
    list[str] | None,
    _option("--pixels", "[INPUT=]RANGE", f"What your weights were trained on: {PIXELS_HELP}"),
]
Mean: TypeAlias = Annotated[str | None, _option("--mean", "R,G,B", MEAN_HELP)]
Std: TypeAlias = Annotated[str | None, _option("--std", "R,G,B", STD_HELP)]
Bgr: TypeAlias = Annotated[
    bool | None, _option("--bgr/--no-bgr", None, "The model takes blue first. Its files still take RGB.")
]
Labels: TypeAlias = Annotated[Path | None, _option("--labels", "FILE", "Class names, one a line.")]
Activation: TypeAlias = Annotated[
    str | None, _option("--activation", "NAME", "In place of the paper's: leaky_relu, selu, relu6, ...")
]
Shuffle: TypeAlias = Annotated[
    bool, _option("--shuffle/--no-shuffle", None, "The channel shuffle of shufflenet_v1.")
]
Tile: TypeAlias = Annotated[
    bool, _option("--tile/--no-tile", None, "With --for mcu: compute wide maps in strips, to save RAM.")
]
Resize: TypeAlias = Annotated[
    Literal["stretch", "crop", "pad"] | None, _option("--resize", None, "How a photo is brought to size.")
]
Crop: TypeAlias = Annotated[
    float | None, _option("--crop", "FRACTION", "The part of a photo's short side that is kept.")
]
Resample: TypeAlias = Annotated[
    Literal["bilinear", "antialiased", "bicubic", "nearest"] | None,
    _option("--resample", None, "The filter that resizes."),
]
PadColor: TypeAlias = Annotated[
    str | None, _option("--pad-color", "GREY|R,G,B", "The colour around a padded photo, such as 114.")
]
Head: TypeAlias = Annotated[
    str | None,
    _option("--head", "keep|softmax|sigmoid", "What goes behind the output. For several: NAME=sigmoid,..."),
]
Decode: TypeAlias = Annotated[str | None, _option("--decode", "LAYOUT|FILE.py", DECODE_HELP)]
MaxDrop: TypeAlias = Annotated[
    float,
    typer.Option(
        metavar="POINTS", help="Of top-1 or mAP50-95 that a file may lose, or times its metric's limit."
    ),
]
TrustCode: TypeAlias = Annotated[bool, _option("--trust-code", None, "Run code that is stored in the model.")]
Layers: TypeAlias = Annotated[
    Path | None, _option("--layers", "FILE", "A Python file that defines the model's own layers. It is run.")
]
