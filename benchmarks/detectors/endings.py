"""NanoDet with the endings that Ultralytics exports, since no trained YOLOv8 or YOLO26 is at hand.

    python -m benchmarks.detectors.endings nanodet.onnx FOLDER [--names data.yaml]

Like a YOLO, both files take RGB in 0..1. Given the classes' names, they get Ultralytics's metadata too.
"""

import argparse
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import onnx
import yaml
from onnx import TensorProto, helper, numpy_helper, version_converter

from edgeproof.models.frontends.onnx.dataflow import replace_nodes

Ending = Literal["v8", "topk"]

_OPSET = 17
_SIDE, _STRIDES, _CLASSES, _BINS = 320, (8, 16, 32), 80, 8
_ANCHORS = sum((_SIDE // stride) ** 2 for stride in _STRIDES)
_KEPT = 300  # Ultralytics's max_det
_MEAN, _STD = np.array([123.675, 116.28, 103.53]) / 255, np.array([58.395, 57.12, 57.375]) / 255  # R, G, B


class _Nodes:
    """Adds a node to the graph, and gives its outputs' names. An input that is no name becomes a constant."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._serial = graph, count()

    def __call__(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        name = f"/head/{kind}_{next(self._serial)}"
        results = [f"{name}_output_{index}" for index in range(outputs)]
        self._graph.node.append(helper.make_node(kind, map(self._named, inputs), results, name, **attributes))
        return results if outputs > 1 else results[0]

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"/head/Constant_{next(self._serial)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def with_ending(nanodet: Path, ending: Ending, names: Sequence[str] = ()) -> onnx.ModelProto:
    """`v8` gives [1, 84, 2100]: centres and sizes in pixels, then the scores. `topk` gives [1, 300, 6]: left,
    top, right and bottom in pixels, the score and the class. Without `names` there is no metadata."""
    model = version_converter.convert_version(onnx.load(nanodet), _OPSET)
    graph, node = model.graph, _Nodes(model.graph)
    _take_rgb(graph, node)
    bins, logits = _joined_levels(graph, node)
    corners = _corners(node, bins)
    if ending == "v8":
        corners = node("Div", node("Add", *corners), 2.0), node("Sub", *reversed(corners))
    strides = np.concatenate([np.full((_SIDE // stride) ** 2, float(stride)) for stride in _STRIDES])
    boxes = node("Mul", node("Concat", *corners, axis=1), strides[None])
    y = node("Concat", boxes, node("Sigmoid", logits), axis=1)
    if ending == "topk":
        _best_detections(node, y)
    graph.node[-1].output[0] = "output0"
    shape = (1, 4 + _CLASSES, _ANCHORS) if ending == "v8" else (1, _KEPT, 6)
    del graph.output[:], graph.value_info[:]
    graph.output.append(helper.make_tensor_value_info("output0", TensorProto.FLOAT, shape))
    replace_nodes(graph, graph.node)
    if names:
        helper.set_model_props(model, _metadata(ending, names))
    onnx.checker.check_model(model, full_check=True)
    return model


def _take_rgb(graph: onnx.GraphProto, node: _Nodes) -> None:
    """The order and the std go into the first layer. The mean cannot, since that layer pads."""
    stem = next(one for one in graph.node if one.op_type == "Conv")
    weights = next(one for one in graph.initializer if one.name == stem.input[1])
    values = numpy_helper.to_array(weights)[:, ::-1] / _STD[:, None, None]
    weights.CopyFrom(numpy_helper.from_array(values.astype(np.float32), weights.name))
    graph.input[0].name = "images"
    stem.input[0] = node("Sub", "images", _MEAN[None, :, None, None])


def _joined_levels(graph: onnx.GraphProto, node: _Nodes) -> tuple[str, str]:
    """The logits of the distances' bins and those of the classes, each as [1, channels, anchors]."""
    heads = [one.output[0] for one in graph.node if one.op_type == "Conv" and "gfl_cls" in one.input[1]]
    rows = [node("Reshape", head, [1, _CLASSES + 4 * _BINS, -1]) for head in heads]
    logits, bins = node("Split", node("Concat", *rows, axis=2), [_CLASSES, 4 * _BINS], axis=1, outputs=2)
    return bins, logits


def _corners(node: _Nodes, bins: str) -> tuple[str, str]:
    """Left and top, then right and bottom, in cells. Each distance is the expectation over its bins."""
    by_bin = node("Transpose", node("Reshape", bins, [1, 4, _BINS, _ANCHORS]), perm=[0, 2, 1, 3])
    values = np.arange(_BINS, dtype=float).reshape(1, _BINS, 1, 1)
    distances = node("Reshape", node("Conv", node("Softmax", by_bin, axis=1), values), [1, 4, _ANCHORS])
    near, far = (node("Slice", distances, [start], [start + 2], [1]) for start in (0, 2))
    cells = [np.indices((_SIDE // stride,) * 2)[::-1].reshape(1, 2, -1) for stride in _STRIDES]
    anchors = np.concatenate(cells, axis=2) + 0.5
    return node("Sub", anchors, near), node("Add", anchors, far)


def _best_detections(node: _Nodes, y: str) -> None:
    """The best anchors by their best class, and then the best pairs of such an anchor and a class."""

    def rows(x: str, index: str, width: int) -> str:
        return node("GatherElements", x, node("Tile", node("Unsqueeze", index, [-1]), [1, 1, width]), axis=1)

    boxes, scores = node("Split", node("Transpose", y, perm=[0, 2, 1]), [4, _CLASSES], axis=-1, outputs=2)
    _, anchors = node("TopK", node("ReduceMax", scores, axes=[-1], keepdims=0), [_KEPT], outputs=2)
    best, pairs = node("TopK", node("Flatten", rows(scores, anchors, _CLASSES)), [_KEPT], outputs=2)
    chosen = node("GatherElements", anchors, node("Div", pairs, _CLASSES), axis=1)
    classes = node("Cast", node("Unsqueeze", node("Mod", pairs, _CLASSES), [-1]), to=TensorProto.FLOAT)
    node("Concat", rows(boxes, chosen, 4), node("Unsqueeze", best, [-1]), classes, axis=-1)


def _metadata(ending: Ending, names: Sequence[str]) -> dict[str, str]:
    """Ultralytics writes each value as Python's `str` of it."""
    entries = {
        "description": "NanoDet with the ending of an Ultralytics model",
        "stride": max(_STRIDES),
        "task": "detect",
        "head": "Detect",
        "batch": 1,
        "imgsz": [_SIDE, _SIDE],
        "names": dict(enumerate(names)),
        "args": {"batch": 1, "dynamic": False, "simplify": True, "opset": _OPSET, "nms": False},
        "channels": 3,
        "end2end": ending == "topk",
    }
    return {key: str(value) for key, value in entries.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nanodet", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--names", type=Path, metavar="data.yaml")
    arguments = parser.parse_args()
    names = yaml.safe_load(arguments.names.read_text())["names"].values() if arguments.names else ()
    for ending in get_args(Ending):
        model = with_ending(arguments.nanodet, ending, list(names))
        onnx.save(model, arguments.folder / f"nanodet_{ending}.onnx")


if __name__ == "__main__":
    main()
