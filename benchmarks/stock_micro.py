"""The stock converter's full-integer file, as the guides for microcontrollers and NPUs make it.

It ends as the original does, in its softmax. It takes normalized pixels, so the app does work that ours do.
"""

from pathlib import Path
from typing import Any

from benchmarks.stock import for_one_sample, stock_folder
from edgeproof.data.samples import Samples
from edgeproof.data.stand_ins import CALIBRATION_PHOTOS, stand_ins
from edgeproof.export.profiles import NPU
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.source import SavedNet, Source
from edgeproof.support.child import in_child


def full_integer_file(source: Source, calibration: Samples) -> Path:
    """`source` has its spec."""
    side, origin = source.spec.inputs[0].shape[1], calibration.origin
    name = f"{source.name}-{side}-{source.weights.sha256 or 'random'}-{origin.source}-{origin.count}"
    if not (path := stock_folder(name) / "full_integer.tflite").exists():
        is_onnx = isinstance(source.net, SavedNet) and source.net.path.suffix == ".onnx"
        write = _write_imported if is_onnx else _write
        in_child(f"Converting {source.name} with the stock tools", write, source, calibration, path)
    return path


def _write(source: Source, calibration: Samples, path: Path) -> None:
    import tensorflow as tf

    normalize = source.spec.image.normalization.apply if source.spec.image else lambda array: array
    shape = source.spec.inputs[0].shape
    converter = _converter(source)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([normalize(x).reshape(shape)] for (x,) in calibration.inputs)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())


def _write_imported(source: Source, calibration: Samples, path: Path) -> None:
    """The converter takes no .onnx. Our import, folded as it would fold it, gets its two int8 steps."""
    import tensorflow as tf
    from tensorflow.lite.python.convert import mlir_quantize
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    plan = RewritePlan(Files.TFLITE_INT8, profile=NPU, as_written=True)
    graph, _ = plan.after_quantizing(plan.before_quantizing(load_model(source).adapter.network.graph)[0])
    normalize, shape = source.spec.image.normalization.apply, graph.inputs[0].shape
    rows = [[normalize(x).reshape(shape)] for (x,) in calibration.inputs]
    calibrated = Calibrator(write_graph(graph)).calibrate(lambda: rows)
    path.write_bytes(
        mlir_quantize(calibrated, fully_quantize=True, input_data_type=tf.int8, output_data_type=tf.int8)
    )


def _converter(source: Source) -> Any:
    import keras
    import tensorflow as tf

    from edgeproof.models.zoo import load

    if not isinstance(source.net, SavedNet):
        whole = load(source, stand_ins(CALIBRATION_PHOTOS, 16, source.preprocess, source.seed))
        net = keras.Model(whole.get_layer("normalize").output, whole.output)
    elif source.net.path.is_dir():
        return tf.lite.TFLiteConverter.from_saved_model(str(source.net.path))
    else:
        net = load_model(source).adapter.network.model
    return tf.lite.TFLiteConverter.from_keras_model(for_one_sample(net))
