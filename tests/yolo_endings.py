"""The endings of YOLO exports, op for op, behind two levels of random weights."""

from dataclasses import replace

import numpy as np
from ai_edge_litert.schema_py_generated import ReducerOptionsT, SoftmaxOptionsT

from edgeproof.export.naming import with_plain_names
from edgeproof.graph.graph import Graph, Tensor, constant
from edgeproof.spec.artifact import Card
from edgeproof.spec.detector import Detector
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import Output
from tests.blocks import Net
from tests.graphs import card_for

HEIGHT, WIDTH, CLASSES = 48, 64, 3
_STRIDES, _BINS = (8, 16), 4


def _centres(level):
    """Of its cells, as (x or y, cell)."""
    return np.indices(level.shape[1:3])[::-1].reshape(2, -1) + 0.5


def _channels_first(net, x):
    return net.reshape(net.transpose(x, (0, 3, 1, 2)), (1, x.channels, x.size // x.channels))


def _by_convolution(net, shares):
    return net.conv(shares, np.arange(_BINS).reshape(1, 1, 1, -1))


def _by_sum(net, shares):
    weighted = net.binary("MUL", shares, constant(np.arange(_BINS)))
    return net.emit("SUM", [weighted, constant([3], np.int32)], shares.shape[:3], options=ReducerOptionsT())


def _yolov8_parts(net, levels, unit, mean=_by_convolution):
    heads = [net.concat([net.layer(x, 4 * _BINS), net.layer(x, CLASSES)]) for x in levels]
    joined = net.concat([_channels_first(net, head) for head in heads], axis=2)
    count = joined.channels
    bins = net.transpose(net.reshape(net.slice(joined, 0, 4 * _BINS, 1), (1, 4, _BINS, count)), (0, 1, 3, 2))
    shares = net.emit("SOFTMAX", [bins], options=SoftmaxOptionsT(beta=1.0))
    distances = net.reshape(mean(net, shares), (1, 4, count))
    anchors = constant(np.hstack([_centres(x) for x in levels])[None])
    near = net.binary("SUB", anchors, net.slice(distances, 0, 2, 1))
    far = net.binary("ADD", anchors, net.slice(distances, 2, 4, 1))
    boxes = [net.binary("DIV", net.binary("ADD", near, far), constant(2)), net.binary("SUB", far, near)]
    strides = np.repeat(_STRIDES, [x.size // x.channels for x in levels])
    scores = net.emit("LOGISTIC", [net.slice(joined, 4 * _BINS, joined.shape[1], 1)])
    return [net.binary("MUL", net.concat(boxes, axis=1), constant(strides / unit)), scores]


def yolov8(net, levels):
    return [net.concat(_yolov8_parts(net, levels, 1), axis=1)]


def yolov8_normalized(net, levels):
    return [net.concat(_yolov8_parts(net, levels, np.tile([[WIDTH], [HEIGHT]], (2, 1))), axis=1)]


def boxes_and_scores(net, levels):
    return [net.transpose(part, (0, 2, 1)) for part in _yolov8_parts(net, levels, 1, _by_sum)]


def yolov8_segmenter(net, levels):
    """With the coefficients of its masks, and their prototypes."""
    coefficients = net.concat([_channels_first(net, net.layer(x, 2)) for x in levels], axis=2)
    return [net.concat([*_yolov8_parts(net, levels, 1), coefficients], axis=1), net.layer(levels[0], 2)]


def _yolov5(net, levels, arranged):
    fields, tables = 5 + CLASSES, []
    for x, stride in zip(levels, _STRIDES, strict=True):
        cells = x.size // x.channels
        head, grid, anchors = arranged(
            net.reshape(net.layer(x, 2 * fields), (1, cells, 2, fields)),
            _centres(x).T.reshape(1, cells, 1, 2) - 1,
            stride * np.array([[[[0.5, 0.7], [1.0, 0.8]]]]),
        )
        y = net.emit("LOGISTIC", [head])
        xy, wh = (net.binary("MUL", net.slice(y, start, start + 2), constant(2)) for start in (0, 2))
        xy = net.binary("MUL", net.binary("ADD", xy, constant(grid)), constant(stride))
        wh = net.binary("MUL", net.emit("SQUARE", [wh]), constant(anchors))
        tables.append(net.reshape(net.concat([xy, wh, net.slice(y, 4, fields)]), (1, 2 * cells, fields)))
    return [net.concat(tables, axis=1)]


def yolov5_by_cell(net, levels):
    """As in its TFLite export."""
    return _yolov5(net, levels, lambda *tensors: tensors)


def yolov5_by_anchor(net, levels):
    """As in its ONNX export."""

    def arranged(head, *constants):
        return net.transpose(head, (0, 2, 1, 3)), *(values.swapaxes(1, 2) for values in constants)

    return _yolov5(net, levels, arranged)


LAYOUTS = {
    yolov8: {"layout": "yolov8"},
    yolov8_normalized: {"layout": "yolov8", "normalized": True},
    yolov5_by_cell: {"layout": "yolov5"},
    yolov5_by_anchor: {"layout": "yolov5"},
    boxes_and_scores: {"layout": "boxes-scores"},
    yolov8_segmenter: None,
}


def network(ending):
    net, pixels = Net(0), Tensor("pixels", (1, HEIGHT, WIDTH, 3))
    x = net.binary("ADD", net.binary("MUL", pixels, constant(1 / 64)), constant(-2))
    levels = [
        net.conv(x, *net.filters(8, stride, 3), (stride, stride), activation="RELU") for stride in _STRIDES
    ]
    graph = Graph.between([pixels], ending(net, levels), net.producers)
    return with_plain_names(replace(graph, images=frozenset([pixels])))


def card_of(graph, layout=None):
    outputs = tuple(Output(name=f"output{i}", shape=y.shape) for i, y in enumerate(graph.outputs))
    names = tuple(output.name for output in outputs)
    detector = layout and Detector(
        labels=Labels.numbered(CLASSES), outputs=names, coordinates="xywh", **layout
    )
    spec = card_for(graph).spec.model_copy(update={"outputs": outputs, "detector": detector})
    return Card(name="net", precision="float32", trained=True, spec=spec)
