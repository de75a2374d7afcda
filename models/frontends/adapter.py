"""A network as its files will be: with the normalization in front of each image, and any head behind."""

from dataclasses import dataclass, replace

import numpy as np
from ai_edge_litert.schema_py_generated import SoftmaxOptionsT

from edgeproof.data.samples import Sample
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import FLOAT32, Graph, Op, Tensor, constant
from edgeproof.models.frontends.network import Network, Signature
from edgeproof.spec.model import ImageInput, Input, ModelSpec, Output
from edgeproof.spec.predictions import by_position, in_own_order, squashed
from edgeproof.spec.preprocess import Normalization
from edgeproof.support.arrays import Array, channels_last


@dataclass(frozen=True)
class Adapter:
    """`run` does with the original what `graph` does with its conversion, so that each checks the other."""

    network: Network
    spec: ModelSpec

    def batches(self, sample: Sample) -> list[Array]:
        return list(map(_batch, self.spec.inputs, self.network.inputs, sample))

    def run(self, sample: Sample) -> tuple[Array, ...]:
        return tuple(map(_closed, self.spec.outputs, self.network.run(self.batches(sample))))

    def graph(self) -> Graph:
        original = self.network.graph
        edit = Editor(original)
        edit.scope = "model/normalize"
        inputs = [Tensor(end.name, end.shape) for end in self.spec.inputs]
        for end, own, x, old in zip(
            self.spec.inputs, self.network.inputs, inputs, original.inputs, strict=True
        ):
            if isinstance(end, ImageInput):
                x = _normalized(edit, x, end.normalization)
                x = edit.transpose(x, (0, 3, 1, 2)) if own.channels_first else edit.reshape(x, old.shape)
            edit.redirect(old, _cast(edit, x, old.dtype))
        edit.scope = "model/head"
        outputs = [
            _headed(edit, y, output) for y, output in zip(edit.outputs, self.spec.outputs, strict=True)
        ]
        return Graph.between(inputs, outputs, edit.producers)


def _batch(end: Input, own: Signature, values: Array) -> Array:
    if isinstance(end, ImageInput):
        values = end.normalization.apply(values) if end.normalization else values
        values = np.moveaxis(values, -1, -3) if own.channels_first else values
    return np.asarray(values, np.float32).reshape(own.shape)


def _closed(output: Output, values: Array) -> Array:
    if output.added:
        values = in_own_order(output, squashed(by_position(output, values), output.added))
    return np.asarray(values, np.float32).reshape(output.shape)


def _normalized(edit: Editor, x: Tensor, normalization: Normalization | None) -> Tensor:
    if not normalization:
        return x
    mean, std = np.array(normalization.mean), np.array(normalization.std)
    if np.any(std != 1):
        x = edit.binary("MUL", x, constant(1 / std))
    if mean.any():
        x = edit.binary("ADD", x, constant(-mean / std))
    return edit.gather(x, np.array([2, 1, 0])) if normalization.bgr else x


def _headed(edit: Editor, y: Tensor, output: Output) -> Tensor:
    y = _cast(edit, y, FLOAT32)
    if output.added == "softmax" and output.channels_first:
        order = channels_last(len(y.shape))
        y = edit.transpose(_softmax(edit, edit.transpose(y, order)), np.argsort(order).tolist())
    elif output.added == "softmax":
        y = _softmax(edit, edit.reshape(y, (1, output.width)) if output.is_vector else y)
    elif output.added == "sigmoid":
        y = edit.emit("LOGISTIC", [y])
    return edit.reshape(y, output.shape)


def _softmax(edit: Editor, rows: Tensor) -> Tensor:
    return edit.emit("SOFTMAX", [rows], options=SoftmaxOptionsT(beta=1.0))


def _cast(edit: Editor, x: Tensor, dtype: np.dtype[np.generic]) -> Tensor:
    if x.dtype == dtype:
        return x
    edit.register(Op("CAST", (x,), (y := replace(x, name=f"{edit.scope}/cast", dtype=dtype, data=None),)))
    return y
