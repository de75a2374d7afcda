"""`describe`: what a net is and what it costs. Keras runs in a child process."""

import math
from dataclasses import replace

from edgeproof.core.child import in_child
from edgeproof.core.record import Record
from edgeproof.models import cost
from edgeproof.models.classification import classify
from edgeproof.models.request import ModelRequest, outline
from edgeproof.models.source import Source, ZooNet
from edgeproof.models.variant import Wiring


class Description(Record):
    name: str
    family: str | None
    paper: str | None
    wiring: Wiring
    input_shape: tuple[int, ...]
    params: int  # BN's statistics and fixed weights included
    trainable_params: int
    macs: int
    peak_activation_bytes: int  # in float32; int8 needs a quarter
    stages: tuple[cost.Stage, ...]


def describe(request: ModelRequest) -> Description:
    """Needs neither weights nor a network."""
    doing = f"Describing {request.model}"
    if request.names_a_file:
        return in_child(doing, describe_saved, request)
    return in_child(doing, describe_source, outline(request))


def describe_saved(request: ModelRequest) -> Description:
    from edgeproof.models.saved import resolve_saved

    return describe_source(resolve_saved(replace(request, weights="random", pixels="0..255")))


def describe_source(source: Source) -> Description:
    from edgeproof.models.loading import assemble
    from edgeproof.models.lowering import lower_shapes

    model = assemble(source)
    graph = lower_shapes(model)
    variant = source.net.variant if isinstance(source.net, ZooNet) else None
    return Description(
        name=source.name,
        family=variant.family if variant else None,
        paper=variant.paper if variant else None,
        wiring=variant.wiring if variant else classify(graph),
        input_shape=source.preprocess.shape,
        params=model.count_params(),
        trainable_params=sum(math.prod(weight.shape) for weight in model.trainable_weights),
        macs=cost.macs(graph),
        peak_activation_bytes=4 * cost.peak_activations(graph),
        stages=cost.stages(graph),
    )
