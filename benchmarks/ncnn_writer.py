"""A Graph in ncnn's format, with the fusions that its own tools, ncnnoptimize and ncnn2int8, make.

It knows the ops of the mobile classifiers. A layer's settings are numbered, as in ncnn's operators.md.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeproof.export.rewrites import activations, affine, concats, layout, selections, slices
from edgeproof.graph.editor import apply_rule
from edgeproof.graph.graph import CONVOLUTIONS, POOLS, Graph, Op, Tensor, Window

Settings = dict[int, float | Sequence[float]]

# They leave one op for each of ncnn's layers.
_RULES = (
    slices.split_as_slices,
    slices.open_strided_slice,
    selections.shuffle_as_gather,
    layout.merge_reshapes,
    layout.fold_pad,
    affine.fold_into_previous_layer,
    concats.fold_across_concat,
    activations.fuse_relu,
)
_MAGIC = "7767517"
_ARRAY = -23300  # less a setting's number, where its value is a list
_FLOAT32_TAG = bytes(4)
_FUSED: dict[str, Settings] = {
    "NONE": {},
    "RELU": {9: 1},
    "RELU6": {9: 3, 10: (0.0, 6.0)},
    "HARD_SWISH": {9: 6, 10: (1 / 6, 0.5)},
}
_BINARY_OPS = {"ADD": 0, "MUL": 2}
_REQUANTIZES = 100  # added to a layer's kind of scales


@dataclass
class _Layer:
    kind: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    settings: Settings = field(default_factory=dict)


class NcnnNet:
    def __init__(self, graph: Graph) -> None:
        for rule in _RULES:
            graph = apply_rule(graph, rule)
        self.graph = graph

    def definition(self, int8: bool) -> str:
        """The text of the .param file."""
        layers = list(_with_splits([_Layer("Input", [], [*self.graph.inputs]), *self._layers(int8)]))
        blobs = {x: f"blob{index}" for index, x in enumerate(y for layer in layers for y in layer.outputs)}
        lines = [_MAGIC, f"{len(layers)} {len(blobs)}"]
        for index, layer in enumerate(layers):
            counts = f"{len(layer.inputs)} {len(layer.outputs)}"
            names = (blobs[x] for x in (*layer.inputs, *layer.outputs))
            settings = map(_setting, layer.settings, layer.settings.values())
            lines.append(" ".join((layer.kind, f"layer{index}", counts, *names, *settings)))
        return "\n".join(lines) + "\n"

    def weights(self) -> bytes:
        """The .bin file of the float definition."""
        parts = []
        for op in (op for op in self.graph.ops if op.has_weights):
            order = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2)}.get(op.kind)
            parts += [_FLOAT32_TAG, op.weights.transpose(order or (0, 1)).tobytes(), op.bias.tobytes()]
        return b"".join(parts)

    def _layers(self, int8: bool) -> Iterator[_Layer]:
        for op in self.graph.ops:
            if op.has_weights:
                yield self._weighted(op, int8)
            elif op.kind == "HARD_SWISH":
                assert self._hard_swish_behind(self.graph.producers[op.input]), f"{op} follows no layer"
            elif op.kind == "SLICE" and op.input.shape[:-1] == op.output.shape[:-1]:
                yield from self._parts(op)
            else:
                kind, settings = _plain(op)
                y = op.output if op.activation == "NONE" else Tensor("", op.output.shape)
                yield _Layer(kind, [*op.variables], [y], settings)
                if y is not op.output:
                    yield _Layer({"RELU": "ReLU"}[op.activation], [y], [op.output])

    def _weighted(self, op: Op, int8: bool) -> _Layer:
        hard_swish = self._hard_swish_behind(op)
        y, activation = (hard_swish.output, "HARD_SWISH") if hard_swish else (op.output, op.activation)
        if not _is_convolution(op):
            kind, settings = "InnerProduct", {0: y.channels, 1: 1, 2: op.weights.size}
        else:
            kind = "Convolution" if op.groups == 1 else "ConvolutionDepthWise"
            settings = {0: y.channels, 5: 1, 6: op.weights.size, **_window(op.window, stride=3, left=4)}
            (top, bottom), (_, right) = op.window.pads
            settings |= {14: top, 15: right, 16: bottom} | ({7: op.groups} if op.groups > 1 else {})
        if int8:
            settings[8] = 1 if kind == "ConvolutionDepthWise" else 2  # scales by group, or by filter
            if _is_convolution(op) and all(map(_is_convolution, self.graph.consumers[y])):
                settings[8] += _REQUANTIZES
                # int8 saturates by 6 anyway, and ncnn's fast depthwise kernels take no ReLU6.
                activation = "RELU" if activation == "RELU6" else activation
        return _Layer(kind, [op.input], [y], settings | _FUSED[activation])

    def _hard_swish_behind(self, op: Op) -> Op | None:
        readers = self.graph.consumers[op.output]
        can_fuse = op.has_weights and op.activation == "NONE"
        return readers[0] if can_fuse and [reader.kind for reader in readers] == ["HARD_SWISH"] else None

    def _parts(self, op: Op) -> Iterator[_Layer]:
        """One layer, in place of the first, for the slices that share out a map's channels."""
        parts = self.graph.consumers[op.input]
        if op is parts[0]:
            outputs = [part.output for part in sorted(parts, key=lambda part: part.inputs[1].value[-1])]
            yield _Layer("Slice", [op.input], outputs, {0: [y.channels for y in outputs]})


def _is_convolution(op: Op) -> bool:
    """On a single pixel, it becomes a dense layer."""
    return op.kind in CONVOLUTIONS and op.input.size > op.input.channels


def _plain(op: Op) -> tuple[str, Settings]:
    """An op without weights."""
    if op.kind in _BINARY_OPS:
        scalar = [x.value.item() for x in op.inputs if x.is_constant]
        return "BinaryOp", {0: _BINARY_OPS[op.kind]} | ({1: 1, 2: scalar[0]} if scalar else {})
    if op.kind in POOLS:
        (top, bottom), (_, right) = op.window.pads
        pads = {5: 1, 13: top, 14: right, 15: bottom}  # and none to round the size up
        return "Pooling", {
            0: int(op.kind == "AVERAGE_POOL_2D"),
            **_window(op.window, stride=2, left=3),
            **pads,
        }
    if op.is_spatial_mean:
        return "Pooling", {0: 1, 4: 1}
    if op.spatial_pads:
        return "Padding", dict(enumerate(np.ravel(op.spatial_pads).tolist()))
    if op.kind == "SLICE":
        _, top, left, _ = op.inputs[1].value.tolist()
        _, height, width, channels = op.output.shape
        return "Crop", {0: left, 1: top, 3: width, 4: height, 5: channels}
    if op.kind == "GATHER":
        groups, _, _ = selections.block_transpose(op.inputs[1].value)
        return "ShuffleChannel", {0: groups}
    return {"CONCATENATION": "Concat", "RELU": "ReLU"}[op.kind], {}


def _window(window: Window, stride: int, left: int) -> Settings:
    """A square one. The arguments are the numbers of these settings."""
    return {1: window.size[1], stride: window.stride[1], left: window.pads[1][0]}


def _with_splits(layers: Sequence[_Layer]) -> Iterator[_Layer]:
    """A blob has one reader, so a Split hands out a tensor that has more."""
    for layer in layers:
        yield layer
        for y in layer.outputs:
            uses = [(other, place) for other in layers for place, x in enumerate(other.inputs) if x is y]
            if len(uses) > 1:
                copies = [Tensor("", y.shape) for _ in uses]
                for (reader, place), copy in zip(uses, copies, strict=True):
                    reader.inputs[place] = copy
                yield _Layer("Split", [y], copies)


def _setting(number: int, value: float | Sequence[float]) -> str:
    def text(one: float) -> str:
        return f"{one:e}" if isinstance(one, float) else str(one)

    if isinstance(value, Sequence):
        return f"{_ARRAY - number}={','.join(map(text, (len(value), *value)))}"
    return f"{number}={text(value)}"
