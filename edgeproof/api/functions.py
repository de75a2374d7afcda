"""The public functions. Each signature is the one declaration of its options, and of its command's.

The first paragraph of a docstring heads the command's help too. Options are listed in the order of the
signature, so those that matter most come first.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias, Union, overload

from edgeproof import api
from edgeproof.api import options
from edgeproof.api.declarations import PYTHON_ONLY, Argument, Option, PathLike, public
from edgeproof.api.options import (
    IN_MEMORY,
    MODEL_HELP,
    MORE,
    SEEDS,
    TARGET_HELP,
    TARGET_WORDS,
    THREADS,
    Built,
    KerasModel,
    Samples,
)
from edgeproof.spec.choices import Device, Format, Language

_SPEED = "Speed and size"
_BUDGET = "Budget (with none, as fast as the allowed loss permits)"
_TO_BUDGET = "Budget (with one, it chooses the network and writes its files)"
_COMPRESSION = "Smaller and faster files"
_TIMING = "Timing"
_GATE = "What counts as a regression"
_REPORTS = "Reports"
_LIMITS = (0, 1_000_000)
_MAX_MS = "The latency on one thread of the target, in ms."
_MAX_KB = "The size of the int8 .tflite, in kB."
_MAX_RAM_KB = "The peak of its activations or, with --for mcu, its arena, in kB."
_FAST_ON = f"Where it must be fast: {TARGET_HELP}"
_MINUTES = "The most minutes that the whole run may take."

_Model: TypeAlias = Annotated[
    PathLike | KerasModel, Argument(MODEL_HELP, "MODEL", in_python="Also a Keras model.")
]
_Compared: TypeAlias = Union[PathLike, Built, "api.bench.BenchResult"]
_OnResult: TypeAlias = Annotated[
    Callable[[Any], object] | None,
    Option("Is called with each result, even if the function then raises.", group=PYTHON_ONLY),
]


@overload
def build(
    model: Annotated[
        PathLike | KerasModel, Argument(MODEL_HELP, "MODEL...", in_python="Also a Keras model, or a list.")
    ],
    *,
    int8: Annotated[bool, Option("Write int8 files beside the float32 ones.")] = False,
    calibration: Annotated[
        Samples | None,
        Option(
            "Typical inputs, from which int8 takes its ranges: a folder of photos, or an .npy or .npz file.",
            "PATH",
            default="a part of --data or synthetic images",
            in_python=IN_MEMORY,
        ),
    ] = None,
    data: options.Data = None,
    max_drop: options.MaxDrop = 1.0,
    for_: options.For = "cpu",
    format: Annotated[Format | None, Option("Write only this format.", default="both")] = None,
    out: Annotated[PathLike | None, Option("The folder to write.", "DIR", default="artifacts/NAME")] = None,
    float16: Annotated[bool, Option("Write files with float16 weights too.", group=_SPEED)] = False,
    half_math: Annotated[
        bool | None,
        Option(
            "Write a float16 .tflite that computes in half precision on ARMv8.2. Turned off, all float "
            "arithmetic stays in float32.",
            group=_SPEED,
            default="half precision only in the float layers of an int8 .tflite, where they can bear it",
        ),
    ] = None,
    all_int8: Annotated[
        bool, Option("As --int8, but leave no layer in float. The outputs stay float32.", group=_SPEED)
    ] = False,
    tune: Annotated[
        bool, Option("Time equivalent variants of each file, and keep the fastest.", group=_SPEED)
    ] = False,
    target: Annotated[
        str | None,
        Option(f"Where to tune: {TARGET_HELP}", "TARGET", _SPEED, default="cpu", words=TARGET_WORDS),
    ] = None,
    max_ram_kb: Annotated[
        float | None,
        Option("With --for mcu: the most kB of RAM that TFLite Micro's arena may take.", "KB", _SPEED),
    ] = None,
    pixels: options.Pixels = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = None,
    resize: options.Resize = None,
    crop: options.Crop = None,
    resample: options.Resample = None,
    pad_color: options.PadColor = None,
    labels: options.Labels = None,
    size: options.Size = None,
    head: options.Head = None,
    decode: options.Decode = None,
    trust_code: options.TrustCode = False,
    layers: options.Layers = None,
    weights: options.Weights = None,
    width: options.Width = None,
    classes: options.Classes = None,
    activation: options.Activation = None,
    groups: options.Groups = None,
    shuffle: options.Shuffle = True,
    calibration_images: Annotated[int, Option("The most samples to calibrate on.", "N", MORE)] = 200,
    tile: options.Tile = True,
    seed: Annotated[
        int, Option("Seeds the choice of samples, and random weights.", "N", MORE, within=SEEDS)
    ] = 0,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    verbose: options.Verbose = False,
    name: options.Name = None,
    on_result: _OnResult = None,
) -> "api.build.BuildResult": ...
@overload
def build(model: list[Any], **keywords: Any) -> "list[api.build.BuildResult]": ...
@public
def build(model: Any, **keywords: Any) -> Any:
    """Export a model as TFLite and ONNX files, checked against the original.

    If a file fails its check, this raises CheckFailedError and writes none.
    A list of models gives a list of results.
    """
    return api.build.run({"model": model, **keywords})


@public
def train(
    model: Annotated[
        PathLike | KerasModel | None,
        Argument(
            "A name from `edgeproof list`, or a .keras file.",
            "[MODEL]",
            default="the best backbone within the budget",
            in_python="Also a Keras model.",
        ),
    ] = None,
    data: Annotated[
        Samples | None,
        Option(
            "Photos in a folder for each class, or a CSV file of photos and classes.",
            "PATH",
            in_python="Also (images, classes), or an iterable of such pairs.",
        ),
    ] = None,
    *,
    out: Annotated[
        PathLike | None,
        Option(
            "The .keras file to write or, with a budget, the folder.",
            "PATH",
            default="MODEL_DATA.keras, or artifacts/DATA",
        ),
    ] = None,
    max_ms: Annotated[float | None, Option(_MAX_MS, "MS", _TO_BUDGET)] = None,
    max_kb: Annotated[float | None, Option(_MAX_KB, "KB", _TO_BUDGET)] = None,
    max_ram_kb: Annotated[float | None, Option(_MAX_RAM_KB, "KB", _TO_BUDGET)] = None,
    target: Annotated[
        str | None, Option(_FAST_ON, "TARGET", _TO_BUDGET, default="cpu", words=TARGET_WORDS)
    ] = None,
    for_: Annotated[
        Device | None, Option("The kind of device to build for.", group=_TO_BUDGET, default="cpu")
    ] = None,
    minutes: Annotated[float | None, Option(_MINUTES, "MINUTES", _TO_BUDGET, default="12")] = None,
    epochs: Annotated[
        int | None,
        Option(
            "Passes over the photos.",
            "N",
            within=(0, 10_000),
            default="8, or 20 from random weights; more if there are few photos",
        ),
    ] = None,
    batch: Annotated[
        int | None, Option("Photos in each step.", "N", within=(2, 4096), default="8 to 64, by their number")
    ] = None,
    learning_rate: Annotated[
        float | None,
        Option("The peak learning rate.", "RATE", default="0.0004, or 0.003 from random weights"),
    ] = None,
    mirror: Annotated[
        bool | None, Option("Train on mirrored photos too.", default="if mirroring keeps their classes")
    ] = None,
    qat: Annotated[bool, Option("End with quantization-aware training.", group=_COMPRESSION)] = False,
    all_int8: Annotated[bool, Option("With --qat: leave no layer in float.", group=_COMPRESSION)] = False,
    prune: Annotated[bool, Option("Zero most weights of the 1x1 convolutions.", group=_COMPRESSION)] = False,
    sparsity: Annotated[
        float | None,
        Option("The share that --prune zeroes.", "FRACTION", _COMPRESSION, default=f"{options.SPARSITY}"),
    ] = None,
    cluster: Annotated[
        bool, Option("Leave each layer a few distinct weights, so that files compress.", group=_COMPRESSION)
    ] = False,
    clusters: Annotated[
        int | None,
        Option(
            "How many --cluster leaves.", "N", _COMPRESSION, within=(2, 256), default=f"{options.CLUSTERS}"
        ),
    ] = None,
    max_drop: Annotated[
        float, Option("The points of top-1 accuracy that these may cost.", "POINTS", _COMPRESSION)
    ] = 1.0,
    size: options.Size = None,
    weights: options.Weights = None,
    width: options.Width = None,
    activation: options.Activation = None,
    groups: options.Groups = None,
    shuffle: options.Shuffle = True,
    pixels: options.Pixels = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = None,
    resize: options.Resize = None,
    crop: options.Crop = None,
    resample: options.Resample = None,
    pad_color: options.PadColor = None,
    labels: options.Labels = None,
    seed: Annotated[int, Option("Seeds the split, the order and the weights.", "N", MORE, within=SEEDS)] = 0,
    verbose: options.Verbose = False,
) -> "api.train.TrainResult | api.train.BudgetResult":
    """Train a classifier on your photos: the best within a budget, or one you name.

    With a budget it writes checked files, as `build` does, and the float model.
    Without one it writes a .keras file, and the result can be given to `build`.
    A Keras model is copied, and left as it is.
    """
    return api.train.run(locals())


@public
def shrink(
    model: _Model,
    data: Annotated[
        Samples, Option("Samples of its task, with or without ground truth.", "PATH", in_python=IN_MEMORY)
    ],
    *,
    max_drop: options.MaxDrop = 1.0,
    minutes: Annotated[float, Option(_MINUTES, "MINUTES")] = 15.0,
    target: Annotated[str, Option(_FAST_ON, "TARGET", words=TARGET_WORDS)] = "cpu",
    for_: options.For = "cpu",
    out: Annotated[
        PathLike | None, Option("The folder to write.", "DIR", default="artifacts/NAME_shrunk")
    ] = None,
    faster: Annotated[
        float | None, Option("This many times as fast as the unshrunk model's int8 file.", "TIMES", _BUDGET)
    ] = None,
    max_ms: Annotated[float | None, Option(_MAX_MS, "MS", _BUDGET)] = None,
    max_kb: Annotated[float | None, Option(_MAX_KB, "KB", _BUDGET)] = None,
    max_ram_kb: Annotated[float | None, Option(_MAX_RAM_KB, "KB", _BUDGET)] = None,
    pixels: options.Pixels = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = None,
    resize: options.Resize = None,
    crop: options.Crop = None,
    resample: options.Resample = None,
    pad_color: options.PadColor = None,
    labels: options.Labels = None,
    size: options.Size = None,
    head: options.Head = None,
    decode: options.Decode = None,
    trust_code: options.TrustCode = False,
    layers: options.Layers = None,
    weights: options.Weights = None,
    width: options.Width = None,
    activation: options.Activation = None,
    groups: options.Groups = None,
    shuffle: options.Shuffle = True,
    keep_size: Annotated[bool, Option("Never lower the input's resolution.", group=MORE)] = False,
    held_out: Annotated[
        Samples | None,
        Option(
            "Other samples to check on, if the model was trained on --data.",
            "PATH",
            MORE,
            in_python=IN_MEMORY,
        ),
    ] = None,
    tile: options.Tile = True,
    seed: Annotated[int, Option("Seeds the split and the augmentation.", "N", MORE, within=SEEDS)] = 0,
    ray: options.Ray = None,
    verbose: options.Verbose = False,
    name: options.Name = None,
) -> "api.shrink.ShrinkResult":
    """Make a model faster or smaller on your task, by pruning and distilling.

    It writes checked files, as `build` does. If the budget cannot be met, it
    raises CheckFailedError and writes none. A Keras model is left as it is.
    """
    return api.shrink.run(locals())


@public
def predict(
    file: Annotated[
        PathLike | Built,
        Argument("A .tflite or .onnx file.", "FILE", in_python="Also a build, whose smallest .tflite runs."),
    ],
    inputs: Annotated[
        Samples,
        Argument(
            "Photos, folders of them, or .npy and .npz files.",
            "INPUT...",
            in_python="Also arrays, PIL images, or an iterable of them.",
        ),
    ],
    *,
    top: Annotated[int, Option("How many classes or scores to show.", "N", within=(1, None))] = 5,
    min_score: Annotated[
        float, Option("Show only boxes of this score or more.", "SCORE", within=(0, 1))
    ] = 0.25,
    draw: Annotated[
        PathLike | None, Option("Save each photo here, with its boxes or its mask.", "DIR")
    ] = None,
    save: Annotated[PathLike | None, Option("Save the raw outputs here, by name.", "FILE.npz")] = None,
    target: Annotated[str, Option(f"Where to run: {TARGET_HELP}", "TARGET", words=TARGET_WORDS)] = "cpu",
    pixels: options.Pixels = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = None,
    resize: options.Resize = None,
    crop: options.Crop = None,
    resample: options.Resample = None,
    pad_color: options.PadColor = None,
    labels: options.Labels = None,
    size: options.OpenSize = 224,
    decode: options.Decode = None,
    timeout: options.Timeout = 120,
    python: options.Python = "python3",
    benchmark_binary: options.BenchmarkBinary = None,
    verbose: options.Verbose = False,
) -> "api.predict.Predictions":
    """Run a file on photos or arrays, and show its classes, boxes or values."""
    return api.predict.run(locals())


@public
def app(
    folder: Annotated[
        PathLike | Built,
        Argument(
            "A build's folder, whose int8 file is taken, or one file.", "FOLDER", in_python="Also a build."
        ),
    ],
    *,
    lang: Annotated[Language, Option("A script for a board, a class for Android, or a static page.")],
    out: Annotated[PathLike, Option("The folder for the code, with the model beside it.", "DIR")],
    decode: options.Decode = None,
    runtime: Annotated[
        PathLike | None,
        Option("An unpacked copy of onnxruntime-web, for --lang web.", "DIR", default="npm fetches one"),
    ] = None,
    verbose: options.Verbose = False,
) -> "api.app.AppResult":
    """Write the code that runs a built model in Python, on Android or on the web."""
    return api.app.run(locals())


@public
def bench(
    files: Annotated[
        PathLike | Built | Sequence[PathLike | Built],
        Argument(".tflite or .onnx files, or folders of them.", "FILE...", in_python="Also builds."),
    ],
    *,
    target: options.Targets = "cpu",
    threads: Annotated[
        int | list[int], Option("The threads that each file runs on.", "N", within=THREADS)
    ] = 1,
    data: options.Data = None,
    images: options.Images = None,
    profile: Annotated[bool, Option("Time each op too.")] = False,
    json: Annotated[
        PathLike | None, Option("All results and raw timings, as JSON.", "FILE", _REPORTS)
    ] = None,
    html: Annotated[
        PathLike | None, Option("A web page, with Markdown and CSV beside it.", "FILE", _REPORTS)
    ] = None,
    seconds: Annotated[
        float, Option("The seconds for which each file is timed.", "SECONDS", _TIMING, within=(0, 3600))
    ] = 2.0,
    rounds: Annotated[
        int, Option("How many fresh processes that time is spread over.", "N", _TIMING, within=(1, 1000))
    ] = 5,
    mlperf: Annotated[bool, Option("Time by MLPerf Mobile's single-stream rule.", group=_TIMING)] = False,
    cooldown: Annotated[
        float,
        Option("With --mlperf: the seconds of rest between two tests.", "SECONDS", _TIMING, within=(0, 3600)),
    ] = 300.0,
    pixels: options.Pixels = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = None,
    resize: options.Resize = None,
    crop: options.Crop = None,
    resample: options.Resample = None,
    pad_color: options.PadColor = None,
    labels: options.Labels = None,
    size: options.OpenSize = 224,
    decode: options.Decode = None,
    ghz: options.Ghz = None,
    timeout: options.Timeout = 120,
    python: options.Python = "python3",
    accelerator: options.Accelerator = "cpu",
    benchmark_binary: options.BenchmarkBinary = None,
    onnx_binary: options.OnnxBinary = None,
    libraries: options.Libraries = None,
    seed: Annotated[int, Option("Seeds the order of the runs and the choice of samples.", "N", MORE)] = 0,
    verbose: options.Verbose = False,
    on_result: _OnResult = None,
) -> "api.bench.BenchResult":
    """Measure the files' latency, memory and accuracy where they will run.

    If a file or a target fails, or on Ctrl-C, `on_result` still gets all that
    was finished.
    """
    return api.bench.run(locals())


@public
def compare(
    old: Annotated[
        _Compared,
        Argument(
            "A model file, a folder of them, or the JSON results of `edgeproof bench`.",
            "OLD",
            in_python="Also what `build` or `bench` returned.",
        ),
    ],
    new: Annotated[_Compared, Argument("The same, after the change.", "NEW")],
    *,
    target: options.Targets = "cpu",
    threads: options.Threads = 1,
    data: options.Data = None,
    images: options.Images = None,
    seconds: Annotated[
        float,
        Option(
            "The most seconds of timing for each pair. It ends once the verdict is clear.",
            "SECONDS",
            within=(0, 86_400),
        ),
    ] = 45.0,
    threshold: Annotated[
        float | None,
        Option(
            "A slowdown of over this many percent.",
            "PERCENT",
            _GATE,
            within=(0.01, 1_000_000),
            default="3, or 1 on a simulated core",
        ),
    ] = None,
    max_growth: Annotated[
        float,
        Option(
            "A file, or its RAM or flash, growing by over this many percent.",
            "PERCENT",
            _GATE,
            within=_LIMITS,
        ),
    ] = 1.0,
    max_drop: Annotated[
        float,
        Option(
            "A significant loss of over this many points of top-1, mAP, F1 or IoU.",
            "POINTS",
            _GATE,
            within=_LIMITS,
        ),
    ] = 0.0,
    max_ms: Annotated[
        float | None, Option("A new median latency of over this many ms.", "MS", _GATE, within=_LIMITS)
    ] = None,
    gate_latency: Annotated[
        bool, Option("Whether a slowdown counts. If not, it is only reported.", group=_GATE)
    ] = True,
    gate_timed: Annotated[
        bool,
        Option("Whether a timed slowdown counts. If not, only simulated cycles do.", group=_GATE),
    ] = True,
    markdown: Annotated[
        PathLike | None, Option("Markdown that fits a pull request's comment.", "FILE", _REPORTS)
    ] = None,
    summary: Annotated[
        PathLike | None, Option("Append that Markdown here.", "FILE", _REPORTS, envvar="GITHUB_STEP_SUMMARY")
    ] = None,
    junit: Annotated[PathLike | None, Option("JUnit XML.", "FILE", _REPORTS)] = None,
    json: Annotated[
        PathLike | None, Option("The whole comparison, with raw timings.", "FILE", _REPORTS)
    ] = None,
    github_benchmark: Annotated[
        PathLike | None, Option("JSON for github-action-benchmark.", "FILE", _REPORTS)
    ] = None,
    bencher: Annotated[PathLike | None, Option("JSON for Bencher.", "FILE", _REPORTS)] = None,
    history: Annotated[
        PathLike | None, Option("Append one line of JSON to this history.", "FILE", _REPORTS)
    ] = None,
    chart: Annotated[
        PathLike | None, Option("Draw the history as .svg, .png or .pdf.", "FILE", _REPORTS)
    ] = None,
    commit: Annotated[
        str | None, Option("The new files' name in the history.", "NAME", _REPORTS, default="git's HEAD")
    ] = None,
    pixels: options.Pixels = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = None,
    resize: options.Resize = None,
    crop: options.Crop = None,
    resample: options.Resample = None,
    pad_color: options.PadColor = None,
    labels: options.Labels = None,
    size: options.OpenSize = 224,
    decode: options.Decode = None,
    ghz: options.Ghz = None,
    timeout: options.Timeout = 120,
    python: options.Python = "python3",
    accelerator: options.Accelerator = "cpu",
    benchmark_binary: options.BenchmarkBinary = None,
    onnx_binary: options.OnnxBinary = None,
    libraries: options.Libraries = None,
    verbose: options.Verbose = False,
    on_result: _OnResult = None,
) -> "api.compare.CompareResult":
    """Tell whether new files are slower, larger or less accurate than old.

    A regression raises nothing: the result's `regressed` tells.
    """
    return api.compare.run(locals())


@public
def describe(
    model: Annotated[
        PathLike | Built | KerasModel,
        Argument(MODEL_HELP, "MODEL", in_python="Also a Keras model, or a build."),
    ],
    *,
    size: options.Size = None,
    decode: options.Decode = None,
    trust_code: options.TrustCode = False,
    layers: options.Layers = None,
    width: options.Width = None,
    classes: options.Classes = None,
    activation: options.Activation = None,
    groups: options.Groups = None,
    shuffle: options.Shuffle = True,
    verbose: options.Verbose = False,
) -> "api.describe.DescribeResult":
    """Show a model's inputs, outputs, parameters, MACs, memory and stages."""
    return api.describe.run(locals())
