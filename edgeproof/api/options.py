"""The options that several functions take."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeAlias, runtime_checkable

from edgeproof.api.declarations import PYTHON_ONLY, Option, PathLike, as_path
from edgeproof.spec import choices

if TYPE_CHECKING:
    from edgeproof.spec.manifest import Manifest


class KerasModel(Protocol):
    """A keras.Model, which would take seconds to import."""

    def get_weights(self) -> Any: ...


@runtime_checkable
class Built(Protocol):
    """What `build` and `shrink` return."""

    @property
    def folder(self) -> Path: ...
    @property
    def manifest(self) -> "Manifest": ...


Samples: TypeAlias = PathLike | Any  # arrays, images and iterables of many libraries have no common type

MODEL = "The model"
ZOO = "A model of the zoo"
PREPROCESSING = "Preprocessing and labels (by default, what the model or its file shows)"
DEVICES = "Boards, phones and simulators"
MORE = "More"

MODEL_HELP = "Your .keras, .h5, .onnx or .tflite file, a SavedModel, or a name from `edgeproof list`."
IN_MEMORY = "Also arrays, PIL images, a tf.data.Dataset or another iterable, or (inputs, ground truth)."
TARGET_HELP = (
    "cpu, gpu, sim:BOARD, sim:CORE, ssh:HOST, adb, adb:SERIAL, micro, ethos-u55 or ethos-u85. "
    "`edgeproof devices` lists them."
)
TARGET_WORDS = ("cpu", "gpu", "adb", "micro")
SEEDS, THREADS = (0, 2**31 - 1), (1, 256)
SPARSITY, CLUSTERS = 0.75, 16  # of --prune and --cluster


def _as_text(value: object) -> str:
    """Of a name, or else a path."""
    return value if isinstance(value, str) else str(as_path(value))


def _existing_file(value: object) -> Path:
    if not (path := as_path(value)).is_file():
        raise ValueError("should be a file that exists")
    return path


def _existing_folder(value: object) -> Path:
    if not (path := as_path(value)).is_dir():
        raise ValueError("should be a folder that exists")
    return path


def _sides(value: Any) -> int | tuple[int, ...]:
    parts = value.lower().split("x") if isinstance(value, str) else value
    try:
        sides = [float(side) for side in (parts if isinstance(parts, Iterable) else [parts])]
    except (TypeError, ValueError):
        sides = []
    if len(sides) not in (1, 2) or not all(side.is_integer() for side in sides):
        raise ValueError("should be like 224, or like 48x192 for height and width")
    return tuple(map(int, sides)) if sides[1:] else int(sides[0])


def _joined(value: object) -> str:
    """A choice for each input or output, as the layer below takes them: "left=0..1,right=0..1"."""
    if isinstance(value, Mapping):
        value = [f"{name}={choice}" for name, choice in value.items()]
    parts: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(part, str) for part in parts):
        raise ValueError("should be text, or a dict of it by name")
    return ",".join(parts)


def _parsed_below(value: object) -> object:
    return value


# Building

For: TypeAlias = Annotated[
    choices.Device,
    Option(
        "The kind of device: a CPU, a GPU, an NPU or a microcontroller. The last two get int8 throughout."
    ),
]
MaxDrop: TypeAlias = Annotated[
    float,
    Option(
        "The accuracy that a file may lose, in points of top-1, mAP50-95, F1 or IoU. The limits on its "
        "distance from the original's outputs grow in proportion. 100 allows any loss.",
        "POINTS",
    ),
]
Tile: TypeAlias = Annotated[
    bool, Option("With --for mcu: compute large feature maps in strips, to save RAM.", group=MORE)
]
Jobs: TypeAlias = Annotated[
    int | None,
    Option("How many models to build at a time.", "N", MORE, within=(1, 256), default="as many as fit"),
]
Ray: TypeAlias = Annotated[str | None, Option("Spread the work over this Ray cluster.", "ADDRESS", MORE)]
Name: TypeAlias = Annotated[str | None, Option("The files' name.", group=PYTHON_ONLY, default="the model's")]
Verbose: TypeAlias = Annotated[bool, Option("Show the libraries' own logs.", group=MORE)]

# The model

Size: TypeAlias = Annotated[
    int | tuple[int, int] | None,
    Option("The input's height and width.", "PX|HxW", MODEL, default="the model's", convert=_sides),
]
Head: TypeAlias = Annotated[
    str | Mapping[str, str] | None,
    Option(
        "Add a softmax or a sigmoid to the output, or keep it as it is. For several outputs: "
        "NAME=sigmoid,NAME=keep.",
        "keep|softmax|sigmoid",
        MODEL,
        default="a softmax for a classifier's logits",
        in_python="Also a dict by output name.",
        words=("keep", "softmax", "sigmoid"),
        convert=_joined,
    ),
]
Decode: TypeAlias = Annotated[
    PathLike | None,
    Option(
        "How a detector's outputs become boxes: yolov5, yolov8, end2end, boxes-scores, or a Python file of "
        "yours, which is run. none reads them as plain values.",
        "LAYOUT|FILE.py",
        MODEL,
        default="what the model shows",
        words=("none",),
        convert=_as_text,
    ),
]
TrustCode: TypeAlias = Annotated[
    bool, Option("Run Python code that is stored in the model, such as a Lambda layer's.", group=MODEL)
]
Layers: TypeAlias = Annotated[
    PathLike | None, Option("A Python file that defines the model's custom layers. It is run.", "FILE", MODEL)
]

Weights: TypeAlias = Annotated[
    PathLike | None,
    Option(
        "Random weights, a checkpoint, or a repository on Hugging Face.",
        "random|FILE|hf:REPO",
        ZOO,
        default="the published ones",
        words=("random",),
        convert=_as_text,
    ),
]
Width: TypeAlias = Annotated[float | None, Option("The width multiplier, where the paper has one.", "W", ZOO)]
Classes: TypeAlias = Annotated[int | None, Option("The number of classes.", "N", ZOO)]
Activation: TypeAlias = Annotated[
    str | None, Option("In place of the paper's: relu6, leaky_relu, silu, ...", "NAME", ZOO)
]
Groups: TypeAlias = Annotated[
    int | None, Option("The groups in the convolutions of shufflenet_v1 or alexnet.", "N", ZOO)
]
Shuffle: TypeAlias = Annotated[bool, Option("The channel shuffle of shufflenet_v1.", group=ZOO)]

# Preprocessing

Pixels: TypeAlias = Annotated[
    str | list[str] | Mapping[str, str] | None,
    Option(
        "The pixel values that the model takes: 0..255, 0..1, -1..1, imagenet or caffe. For several inputs, "
        "name each.",
        "[INPUT=]RANGE",
        PREPROCESSING,
        in_python="Also a dict by input name.",
        words=("imagenet", "caffe"),
        convert=_joined,
    ),
]
Mean: TypeAlias = Annotated[
    choices.ChannelValues | None,
    Option(
        "Subtracted from each pixel: one value or three, in 0..1 or 0..255. Red is first, even with --bgr.",
        "R,G,B",
        PREPROCESSING,
        convert=_parsed_below,
    ),
]
Std: TypeAlias = Annotated[
    choices.ChannelValues | None,
    Option(
        "What each pixel is then divided by, in the same range and order.",
        "R,G,B",
        PREPROCESSING,
        convert=_parsed_below,
    ),
]
Bgr: TypeAlias = Annotated[
    bool | None,
    Option("The model takes blue first. Files that edgeproof builds still take RGB.", group=PREPROCESSING),
]
Resize: TypeAlias = Annotated[
    choices.Fit | None, Option("How a photo is brought to the input's size.", group=PREPROCESSING)
]
Crop: TypeAlias = Annotated[
    float | None, Option("The share of a photo's short side that a crop keeps.", "FRACTION", PREPROCESSING)
]
Resample: TypeAlias = Annotated[choices.Filter | None, Option("The resizing filter.", group=PREPROCESSING)]
PadColor: TypeAlias = Annotated[
    choices.Color | None,
    Option(
        "The colour around a padded photo, such as 114.", "GREY|R,G,B", PREPROCESSING, convert=_parsed_below
    ),
]
Labels: TypeAlias = Annotated[
    PathLike | Iterable[object] | None,
    Option(
        "The class names, one on each line.",
        "FILE",
        PREPROCESSING,
        in_python="Also a list of them.",
        convert=_parsed_below,
    ),
]
OpenSize: TypeAlias = Annotated[
    int,
    Option(
        "The input's height and width, if the file leaves them open.", "PX", PREPROCESSING, within=(1, 4096)
    ),
]

# Measuring

Targets: TypeAlias = Annotated[
    str | list[str], Option(f"Where to measure: {TARGET_HELP}", "TARGET", words=TARGET_WORDS)
]
Threads: TypeAlias = Annotated[int, Option("The threads that each file runs on.", "N", within=THREADS)]
Data: TypeAlias = Annotated[
    Samples | None,
    Option(
        "Samples with ground truth, to measure accuracy on: a folder for each class, a detection data set, "
        "masks, a CSV file or an .npz of arrays.",
        "PATH",
        in_python=IN_MEMORY,
    ),
]
Images: TypeAlias = Annotated[
    int | None, Option("Use only this many samples of --data, chosen at random.", "N", within=(1, None))
]
Ghz: TypeAlias = Annotated[
    float | None,
    Option(
        "The clock rate of a simulated core, in GHz.",
        "GHZ",
        DEVICES,
        within=(0.01, 10),
        default="its usual one",
    ),
]
Timeout: TypeAlias = Annotated[
    float, Option("The seconds that a target may take to answer.", "SECONDS", DEVICES, within=(1, 86_400))
]
Python: TypeAlias = Annotated[str, Option("The Python to run on an ssh: target.", "PATH", DEVICES)]
Accelerator: TypeAlias = Annotated[
    choices.Accelerator, Option("What runs the file on a phone.", group=DEVICES)
]
BenchmarkBinary: TypeAlias = Annotated[
    PathLike | None,
    Option(
        "LiteRT's benchmark_model for the phone.",
        "FILE",
        DEVICES,
        default="Google's download",
        convert=_existing_file,
    ),
]
OnnxBinary: TypeAlias = Annotated[
    PathLike | None,
    Option("ONNX Runtime's onnxruntime_perf_test for the phone.", "FILE", DEVICES, convert=_existing_file),
]
Libraries: TypeAlias = Annotated[
    PathLike | None,
    Option(
        "A folder of the .so files that those two programs need.", "DIR", DEVICES, convert=_existing_folder
    ),
]
