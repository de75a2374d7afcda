"""Runs in a reader's own environment, which holds nothing else but numpy.

    python reader.py READER FOLDER...

Each folder has model.onnx, inputs.npz, and the outputs' names in outputs.json. It gets outputs.npz from a
runtime, nodes.json from a compiler, or error.txt.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np


def opencv(model: Path, feeds: list[dict[str, Any]]) -> list[list[Any]]:
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(str(model))
    outputs, rows = json.loads(model.with_name("outputs.json").read_text()), []
    for feed in feeds:
        for name, values in feed.items():
            # Without this, OpenCV takes the last of three axes for an image's channels.
            net.setInput(cv2.Mat(values, wrap_channels=False), name)
        rows.append([np.array(values) for values in net.forward(outputs)])
    return rows


def openvino(model: Path, feeds: list[dict[str, Any]]) -> list[list[Any]]:
    from openvino import Core

    # On a CPU that has bfloat16, it would compute in that.
    compiled = Core().compile_model(
        model, "CPU", {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    )
    return [list(compiled(feed).values()) for feed in feeds]


def qnn(model: Path) -> list[list[str]]:
    """Compiles for the NPU of a Snapdragon 8 Gen 3, and gives the type and name of each node left out."""
    import onnxruntime
    import onnxruntime_qnn as plugin

    if plugin.EP_NAME not in onnxruntime.get_available_providers():
        onnxruntime.register_execution_provider_library(plugin.EP_NAME, plugin.get_library_path())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(compiled := model.with_name("qnn.onnx")))
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.EP_NAME]
    chip = {"backend_path": plugin.get_qnn_htp_path(), "soc_model": "57", "htp_arch": "75"}
    options.add_provider_for_devices(devices, chip)
    session = onnxruntime.InferenceSession(model, options, enable_fallback=0)
    compiled.stat()
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name != plugin.EP_NAME]
    return [[node.op_type, node.name] for part in parts for node in part.get_nodes()]


def tensorrt(model: Path) -> list[list[str]]:
    """TensorRT for RTX builds an engine without a GPU. It takes all of a file or none."""
    import tensorrt_rtx_bindings as trt

    builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))
    network, config = builder.create_network(), builder.create_builder_config()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model.read_bytes()):
        raise RuntimeError(parser.get_error(0).desc())
    if builder.build_serialized_network(network, config) is None:
        raise RuntimeError("It parsed the file, but built no engine.")
    return []


RUNTIMES = {"opencv4": opencv, "opencv5": opencv, "openvino": openvino}
COMPILERS = {"qnn": qnn, "tensorrt": tensorrt}


def read(reader: str, folder: Path) -> None:
    model = folder / "model.onnx"
    if reader in COMPILERS:
        (folder / "nodes.json").write_text(json.dumps(COMPILERS[reader](model)))
        return
    inputs = dict(np.load(folder / "inputs.npz"))
    feeds = [dict(zip(inputs, sample, strict=True)) for sample in zip(*inputs.values(), strict=True)]
    np.savez(folder / "outputs.npz", *zip(*RUNTIMES[reader](model, feeds), strict=True))


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for folder in map(Path, sys.argv[2:]):
        try:
            read(sys.argv[1], folder)
        except Exception as error:
            (folder / "error.txt").write_text(str(error))
