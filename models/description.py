"""`describe`: what a net is and what it costs. Keras runs in a child process."""

import math
from pathlib import Path
from typing import Any

from edgeproof.graph.graph import Graph
from edgeproof.models import cost
from edgeproof.models.frontends.loading import open_network
from edgeproof.models.frontends.network import Network, OpenSides
from edgeproof.models.frontends.reading import read_network
from edgeproof.models.frontends.resolving import saved_net
from edgeproof.models.frontends.tflite import TfliteNetwork
from edgeproof.models.request import ModelRequest, Size
from edgeproof.models.resolving import outline
from edgeproof.models.source import HeldNet, Source, ZooNet
from edgeproof.models.topology import classify
from edgeproof.models.variant import Variant, Wiring
from edgeproof.spec.layouts import Decode, by_shapes, detectors_for
from edgeproof.spec.model import ArrayInput, ImageInput, Input, ModelSpec, Output
from edgeproof.spec.preprocess import default_preprocess
from edgeproof.spec.record import Record
from edgeproof.support.child import deep_recursion, in_child
from edgeproof.support.file_kinds import ONNX, TFLITE, kind_of_file


class Description(Record):
    name: str
    family: str | None
    paper: str | None
    wiring: Wiring
    input_shape: tuple[int, ...]  # of the first, without its batch
    inputs: dict[str, tuple[int, ...]]  # by name, with their batch
    outputs: dict[str, tuple[int, ...]]
    params: int  # BN's statistics and fixed weights included
    trainable_params: int
    macs: int
    peak_activation_bytes: int  # in float32; int8 needs a quarter
    stages: tuple[cost.Stage, ...]
    boxes: str | None = None  # a detector's layout and classes, by --decode or by its metadata
    widest_kept_bytes: int | None = None  # of one map in float32, with expansions in strips


def describe(request: ModelRequest) -> Description:
    """Needs neither weights nor a network."""
    doing = f"Describing {request.model}"
    if request.names_a_file:
        return in_child(doing, describe_saved, request)
    return in_child(doing, describe_source, outline(request))


def describe_saved(request: ModelRequest) -> Description:
    net = saved_net(request)
    path, sides, decode = net.path, OpenSides(request.size), request.decoding
    kind = kind_of_file(path) if path.is_file() else None
    if kind == ONNX:
        from edgeproof.models.frontends.onnx.outline import OnnxOutline

        return _of_network(path.stem, OnnxOutline(path, sides), decode)
    if kind == TFLITE:
        return _of_network(
            path.stem, TfliteNetwork(path.name, path.read_bytes(), sides, float_only=False), decode
        )
    return _of_network(path.stem, read_network(net, sides), decode)


def describe_model(model: Any, size: Size | None = None, decode: Decode | None = None) -> Description:
    """A Keras model in memory."""
    with deep_recursion():
        return _of_network(model.name, open_network(HeldNet(model), model.name, OpenSides(size)), decode)


def _of_network(name: str, network: Network, decode: Decode | None) -> Description:
    first = network.inputs[0]
    shape = first.image_shape if len(first.shape) == 4 else None
    ends = {"inputs": dict(network.inputs), "outputs": dict(network.outputs)}
    description = _description(name, network.graph, *network.count_params())
    more = {"input_shape": shape or first.shape[1:], "boxes": _boxes(network, decode)}
    return description.model_copy(update=ends | more)


def _boxes(network: Network, decode: Decode | None) -> str | None:
    """As far as the shapes show. Only a build has the photos that tell the rest."""
    (first, *others), yolo = network.inputs, network.yolo
    outputs = tuple(Output(name=name, shape=shape) for name, shape in network.outputs)
    if not decode:
        layouts = yolo.layouts(outputs) if yolo else ()
        return f"{' or '.join(layouts)}, {len(yolo.labels)} classes" if yolo and layouts else None
    inputs: list[Input] = [ArrayInput(name=end.name, shape=end.shape) for end in network.inputs]
    if first.image_shape and not others:
        height, width, channels = first.image_shape
        preprocess = default_preprocess(height, width, channels, imagenet=False)
        inputs = [ImageInput(name=first.name, preprocess=preprocess, normalization=None)]
    spec = ModelSpec(inputs=tuple(inputs), outputs=outputs)
    fitting = [] if isinstance(decode, Path) else by_shapes(outputs, [decode])
    detector, *_ = fitting or detectors_for(decode, spec, [network.at_zero], network.name)
    if decode == "end2end":
        return f"end2end, {len(yolo.labels)} classes" if yolo else decode
    return f"{detector.file or detector.layout}, {detector.classes} classes"


def describe_source(source: Source) -> Description:
    from edgeproof.models.lowering import lower_shapes
    from edgeproof.models.zoo import assemble

    assert isinstance(source.net, ZooNet)
    model = assemble(source)
    trainable = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    return _description(source.name, lower_shapes(model), model.count_params(), trainable, source.net.variant)


def _description(
    name: str, graph: Graph, params: int, trainable: int, variant: Variant | None = None
) -> Description:
    return Description(
        name=name,
        family=variant.family if variant else None,
        paper=variant.paper if variant else None,
        wiring=variant.wiring if variant else classify(graph),
        input_shape=graph.inputs[0].shape[1:],
        inputs={"pixels": graph.inputs[0].shape},
        outputs={"probabilities": graph.outputs[0].shape},
        params=params,
        trainable_params=trainable,
        macs=cost.macs(graph),
        peak_activation_bytes=4 * cost.peak_activations(graph),
        widest_kept_bytes=4 * cost.widest_kept_map(graph),
        stages=cost.stages(graph),
    )
