"""Tiny detectors with made-up weights, which find red, green and blue squares, and photos for them.

They take RGB in 0..1, letterboxed to 96x96, and score a mAP near 90. Any other reading scores far less.
"""

import numpy as np
import onnx
import yaml
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

NAMES = ("red", "green", "blue")
LAYOUTS = ("yolov5", "yolov8", "end2end", "boxes-scores")
SIDE, CELL = 96, 16

_GRID = SIDE // CELL
_ZOOM = 2  # of a photo against the input
_PHOTO_CELLS = ((6, 4), (4, 6), (6, 6))  # across and down
_FULL = 6  # what a pixel of a square becomes
_USUAL_AREA = 144
# From a centre and a size to each kind of coordinates.
_CORNERS = np.array([[1, 0, -0.5, 0], [0, 1, 0, -0.5], [1, 0, 0.5, 0], [0, 1, 0, 0.5]])
_COORDINATES = {"xywh": np.eye(4), "xyxy": _CORNERS, "yxyx": _CORNERS[[1, 0, 3, 2]]}

# For the layout "raw", which no named one fits.
DECODER = f"""\
import numpy as np


def decode(outputs, height, width):
    cells = outputs[0].reshape({4 + len(NAMES)}, -1).T
    rows, columns = np.indices((height // {CELL}, width // {CELL})).reshape(2, -1)
    centres = (np.column_stack([columns, rows]) + 0.5) * {CELL} + cells[:, :2]
    halves = cells[:, 2:4] / 2
    return np.hstack([centres - halves, centres + halves]), 1 / (1 + np.exp(-cells[:, 4:].clip(-30, 30)))
"""


def photo(seed):
    """A picture, its boxes (left, top, right and bottom, in its own pixels), and their classes."""
    random = np.random.default_rng(seed)
    across, down = _PHOTO_CELLS[seed % len(_PHOTO_CELLS)]
    pixels = random.integers(0, 70, (down * CELL, across * CELL, 3), np.uint8)
    cells = random.choice(across * down, random.integers(2, 5), replace=False)
    boxes, classes = [], random.integers(0, len(NAMES), len(cells))
    for cell, colour in zip(cells, classes, strict=True):
        side = random.integers(10, 15)
        left, top = np.array(divmod(cell, down)) * CELL + random.integers(1, CELL - side, 2)
        pixels[top : top + side, left : left + side] = random.integers(0, 30)
        pixels[top : top + side, left : left + side, colour] = random.integers(220, 256)
        boxes.append([left, top, left + side, top + side])
    return Image.fromarray(pixels.repeat(_ZOOM, 0).repeat(_ZOOM, 1)), _ZOOM * np.array(boxes, float), classes


def write_photos(root, train=24, val=24):
    """In YOLO's layout. Gives its data.yaml."""
    for split, seeds in (("train", range(train)), ("val", range(1000, 1000 + val))):
        for folder in ("images", "labels"):
            (root / folder / split).mkdir(parents=True)
        for seed in seeds:
            picture, boxes, classes = photo(seed)
            picture.save(root / "images" / split / f"{seed}.png")
            shares = boxes @ np.linalg.inv(_CORNERS).T / np.tile(picture.size, 2)
            rows = np.column_stack([classes, shares])
            np.savetxt(root / "labels" / split / f"{seed}.txt", rows, "%d %.6f %.6f %.6f %.6f")
    settings = {"train": "images/train", "val": "images/val", "names": dict(enumerate(NAMES))}
    (root / "data.yaml").write_text(yaml.safe_dump(settings))
    return root / "data.yaml"


def write_decoder(path):
    path.write_text(DECODER)
    return path


def write_detector(path, layout="yolov8", **options):
    onnx.save(detector(layout, **options), path)
    return path


def detector(
    layout="yolov8",
    *,
    normalized=False,
    transposed=False,
    coordinates=None,
    bgr=False,
    metadata=False,
    logits=False,
    background=False,
    scores_first=False,
):
    """As ONNX. The last three are for boxes-scores. `metadata` is Ultralytics's, or a dict that changes it.

    yolov5 gives [1, 72, 8], yolov8 [1, 7, 72], end2end [1, 36, 6], boxes-scores [1, 72, 4] and [1, 72, 3],
    and raw [1, 7, 6, 6]. Those of 72 find each square twice, so they need NMS.
    """
    net = _Net(anchors=1 if layout in ("end2end", "raw") else 2, bgr=bgr)
    coordinates = coordinates or ("xywh" if layout.startswith("yolo") else "xyxy")
    own, ones = np.eye(len(NAMES)), np.ones((1, len(NAMES)))
    if layout == "raw":
        outputs = {"cells": net.node("Concat", net.offsets(np.eye(4)), net.logits(own), axis=1)}
    else:
        boxes = net.boxes(_COORDINATES[coordinates] / (SIDE if normalized else 1))
        scores = net.table(
            net.logits(np.vstack([0 * ones, own]), [0, -6, -6, -6]) if background else net.logits(own)
        )
        if not logits:
            scores = net.node("Softmax", scores, axis=1) if background else net.node("Sigmoid", scores)
        if layout == "yolov5":  # as in a real one, the classes' scores are not low where nothing is
            both = net.logits(np.vstack([ones, own - 0.5]), [-6, -0.7, -0.7, -0.7])
            scores = net.node("Sigmoid", net.table(both))
        parts = [boxes, scores]
        if layout == "end2end":
            index = net.node("Cast", net.node("ArgMax", scores, axis=1), to=TensorProto.FLOAT)
            parts = [boxes, net.node("ReduceMax", scores, axes=[1]), index]
        if layout == "boxes-scores":
            outputs = dict([("boxes", boxes), ("scores", scores)][:: -1 if scores_first else 1])
        else:
            outputs = {"output0": net.node("Concat", *parts, axis=1)}
        if transposed == (layout == "yolov8"):
            outputs = {name: net.node("Transpose", y, perm=[0, 2, 1]) for name, y in outputs.items()}
    model = net.model(outputs)
    if metadata:
        entries = {"stride": CELL, "names": dict(enumerate(NAMES))}
        if layout != "yolov5":
            entries |= {"task": "detect", "imgsz": [SIDE, SIDE], "end2end": layout == "end2end"}
        entries |= {} if metadata is True else metadata
        helper.set_model_props(model, {key: str(value) for key, value in entries.items()})
    return model


class _Net:
    """One layer marks the pixels of each colour. Each head then sums those marks over a cell."""

    def __init__(self, anchors, bgr):
        self._anchors, self._nodes, self._constants = anchors, [], []
        excess = 20 * (2 * np.eye(3) - 1)[:, :: -1 if bgr else 1, None, None]  # of one colour over the others
        self._marks = self.node("Clip", self.node("Conv", "images", excess, np.full(3, -5.0)), 0.0, 6.0)

    def node(self, kind, *inputs, **attributes):
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, map(self._named, inputs), [name], name, **attributes))
        return name

    def logits(self, colours, biases=(-6, -6, -6)):
        """Each rises with the area of a mix of colours. The second anchor is less sure."""
        weights = np.multiply.outer(colours, np.full((CELL, CELL), 9 / _USUAL_AREA))
        return self._head(weights, np.subtract.outer(biases, 0.5 * np.arange(self._anchors)))

    def offsets(self, matrix):
        """The centre from the marks' moments, and the side from the tangent to the root of their area."""
        down, across = np.indices((CELL, CELL)) - (CELL - 1) / 2
        side = np.full((CELL, CELL), 0.5 / _USUAL_AREA**0.5)
        weights = np.tensordot(matrix, [across / _USUAL_AREA, down / _USUAL_AREA, side, side], 1)
        sizes = _USUAL_AREA**0.5 / 2 + np.arange(self._anchors)
        return self._head(weights[:, None].repeat(3, 1), matrix @ np.outer([0, 0, 1, 1], sizes))

    def boxes(self, matrix):
        centres = (np.indices((_GRID, _GRID))[::-1].reshape(2, -1) + 0.5) * CELL
        anchors = np.tile(matrix[:, :2] @ centres, self._anchors)
        return self.node("Add", self.table(self.offsets(matrix)), anchors[None])

    def table(self, head):
        return self.node("Reshape", head, np.array([1, -1, self._anchors * _GRID**2]))

    def model(self, outputs):
        self._nodes += [helper.make_node("Identity", [y], [name]) for name, y in outputs.items()]
        image = helper.make_tensor_value_info("images", TensorProto.FLOAT, (1, 3, SIDE, SIDE))
        ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, "squares", [image], ends, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model, data_prop=True)

    def _head(self, weights, biases):
        weights = weights.repeat(self._anchors, 0) / _FULL
        return self.node("Conv", self._marks, weights, biases.ravel(), strides=[CELL, CELL])

    def _named(self, value):
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"constant_{len(self._constants)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, name))
        return name
