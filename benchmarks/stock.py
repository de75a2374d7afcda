"""The same networks through the stock tools, at their best correct settings.

A stock file takes normalized pixels and gives logits, so it is spared the normalization and the softmax that
ours are timed with.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from edgeproof.data import Dataset
from edgeproof.data.samples import Sample
from edgeproof.data.stand_ins import CALIBRATION_PHOTOS, stand_in_samples, stand_ins
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.source import SavedNet, Source
from edgeproof.support.arrays import Array, Pixels
from edgeproof.support.child import in_child
from edgeproof.support.environment import NO_TELEMETRY
from edgeproof.support.logs import cache_folder

FILES = ("float32.tflite", "float32.onnx", "int8.tflite", "int8.onnx")
TIMING_IMAGES = 4  # to calibrate a file that is only timed
_OPSET = 14  # the first with HardSwish


def stock_folder(name: str) -> Path:
    """Where what these versions of the tools make is kept for the next run."""
    tools = "-".join(version(tool) for tool in ("tensorflow", "tf2onnx", "onnxruntime"))
    folder = cache_folder() / "stock" / tools / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def run_original(
    source: Source, calibration: Dataset, data: Dataset
) -> tuple[list[Sample], list[tuple[Array, ...]]]:
    """The samples in `data`, and the outputs for each from the model's own runtime."""
    loaded = load_model(source, calibration=calibration)
    samples = [sample for sample, _ in data.examples(loaded.spec, with_truths=False)]
    return samples, list(map(loaded.adapter.run, samples))


def stock_files(source: Source, images: Sequence[Pixels], tag: str) -> dict[str, Path]:
    """Those files of a net in the zoo that the tools can make, calibrated on `images`, which `tag` names."""
    return _kept(source, tag, write_all, images)


def stock_files_of_saved(source: Source, calibration: Dataset | None) -> dict[str, Path]:
    """The same of a saved model, with float32 ends as it has them. By default calibrated on stand-ins."""
    return _kept(source, calibration.sha256()[:16] if calibration else "timing", _write_saved, calibration)


def stock_float16_file(source: Source) -> Path:
    path = stock_folder(f"{source.name}-{source.weights.sha256 or 'random'}") / "float16.tflite"
    if not path.exists():
        in_child(f"Converting {source.name} with the stock tools", _write_float16, source, path)
    return path


def _write_float16(source: Source, path: Path) -> None:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(_bare_network(source))
    converter.optimizations, converter.target_spec.supported_types = [tf.lite.Optimize.DEFAULT], [tf.float16]
    path.write_bytes(converter.convert())


def _kept(source: Source, tag: str, write: Callable[..., None], calibration: object) -> dict[str, Path]:
    size = f"-at-{source.request.size}" if source.request.size else ""
    folder = stock_folder(f"{source.name}-{source.weights.sha256 or 'random'}{size}-{tag}")
    if not (folder / "done").exists():
        in_child(f"Converting {source.name} with the stock tools", write, source, calibration, folder)
        (folder / "done").touch()
    return {name: folder / name for name in FILES if (folder / name).exists()}


def write_all(source: Source, images: Sequence[Pixels], folder: Path) -> None:
    import tensorflow as tf

    model, batches = _bare_network(source), list(normalized(source, images))
    _write_tflite(partial(tf.lite.TFLiteConverter.from_keras_model, model), batches, folder)
    # From Keras, tf2onnx writes an invalid graph for a grouped convolution.
    if any(getattr(layer, "groups", 1) > 1 for layer in model.layers[1].layers):
        _onnx_from_tflite(folder)
    else:
        _onnx_from_keras(model, folder)
    _quantize_onnx(folder, iter(batches))


def _write_saved(source: Source, calibration: Dataset | None, folder: Path) -> None:
    """The converter takes no .tflite or .onnx, so their Graph gets the two steps with which it quantizes."""
    import onnx
    import tensorflow as tf
    from tensorflow.lite.python.convert import mlir_quantize
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    assert isinstance(source.net, SavedNet)
    saved, adapter = source.net.path, load_model(source, calibration=calibration).adapter
    if calibration:
        samples = [sample for sample, _ in calibration.examples(adapter.spec, with_truths=False)]
    else:
        samples = stand_in_samples(adapter.spec, CALIBRATION_PHOTOS, TIMING_IMAGES, seed=0).inputs
    batches = [adapter.batches(sample)[0] for sample in samples]
    if saved.suffix in (".tflite", ".onnx"):
        shutil.copyfile(saved, folder / f"float32{saved.suffix}")
        calibrator = Calibrator(write_graph(adapter.network.graph))  # which needs float32 weights
        (folder / "int8.tflite").write_bytes(mlir_quantize(calibrator.calibrate(lambda: _rows(batches))))
    elif saved.is_dir():
        _write_tflite(partial(tf.lite.TFLiteConverter.from_saved_model, str(saved)), batches, folder)
    else:
        model = for_one_sample(adapter.network.model)
        _write_tflite(partial(tf.lite.TFLiteConverter.from_keras_model, model), batches, folder)
    if saved.suffix == ".onnx":  # weights with a scale for each channel need opset 13
        onnx.save(onnx.version_converter.convert_version(onnx.load(saved), _OPSET), folder / "float32.onnx")
    else:
        _onnx_from_tflite(folder)
    try:
        onnx.checker.check_model(folder / "float32.onnx")
    except onnx.checker.ValidationError:  # tf2onnx has no GELU
        (folder / "float32.onnx").unlink()
    else:
        _quantize_onnx(folder, iter(batches))


def normalized(source: Source, images: Iterable[Pixels]) -> Iterator[Array]:
    return (source.normalization.apply(image[None]) for image in images)


def _bare_network(source: Source) -> Any:
    import keras

    from edgeproof.models.zoo import load

    whole = load(source, stand_ins(CALIBRATION_PHOTOS, 16, source.preprocess, source.seed))
    ends = whole.get_layer("normalize").output, whole.get_layer("probabilities").input
    return for_one_sample(keras.Model(*ends))


def for_one_sample(model: Any) -> Any:
    from edgeproof.models.frontends.keras_inference import keras_of

    keras = keras_of(model)
    image = keras.Input(model.input_shape[1:], batch_size=1, name="image")
    return keras.Model(image, model(image))


def _write_tflite(new_converter: Callable[[], Any], batches: Sequence[Array], folder: Path) -> None:
    import tensorflow as tf

    (folder / "float32.tflite").write_bytes(new_converter().convert())
    converter = new_converter()
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: _rows(batches)
    (folder / "int8.tflite").write_bytes(converter.convert())


def _rows(batches: Iterable[Array]) -> Iterator[list[Array]]:
    return ([batch] for batch in batches)


def _onnx_from_keras(model: Any, folder: Path) -> None:
    import tensorflow as tf
    import tf2onnx

    signature = [tf.TensorSpec(model.input_shape, name="image")]
    function = tf.function(lambda image: model(image, training=False))
    tf2onnx.convert.from_function(function, signature, opset=_OPSET, output_path=str(folder / "float32.onnx"))


def _onnx_from_tflite(folder: Path) -> None:
    import tf2onnx

    tflite, onnx = str(folder / "float32.tflite"), str(folder / "float32.onnx")
    tf2onnx.convert.from_tflite(tflite, opset=_OPSET, output_path=onnx)


def _quantize_onnx(folder: Path, calibration: Iterator[Array]) -> None:
    """Pre-processed, per channel and u8u8: the defaults score 0.1%, and u8s8 is wrong without VNNI."""
    import onnx

    os.environ.update(NO_TELEMETRY)
    from onnxruntime import quantization

    prepared = folder / "prepared.onnx"
    quantization.quant_pre_process(folder / "float32.onnx", prepared, skip_symbolic_shape=True)
    name = onnx.load(prepared).graph.input[0].name

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Array] | None:
            return next(({name: image} for image in calibration), None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        prepared,
        folder / "int8.onnx",
        Reader(),
        per_channel=True,
        activation_type=unsigned,
        weight_type=unsigned,
    )
    prepared.unlink()


def edge_quantizer_file(source: Source, images: Sequence[Pixels], float_file: Path) -> Path:
    """ai-edge-quantizer's static int8 recipe."""
    path = float_file.with_name("edge_quantizer.tflite")
    if not path.exists():
        in_child("Running ai-edge-quantizer", _edge_quantize, source, images, float_file, path)
    return path


def _edge_quantize(source: Source, images: Sequence[Pixels], float_file: Path, path: Path) -> None:
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_quantizer import quantizer, recipe

    [(key, signature)] = Interpreter(str(float_file)).get_signature_list().items()
    samples = [{signature["inputs"][0]: image} for image in normalized(source, images)]
    tool = quantizer.Quantizer(str(float_file), recipe.static_wi8_ai8())
    tool.quantize(tool.calibrate({key: samples})).export_model(str(path))
