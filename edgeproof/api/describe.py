"""The work of edgeproof.describe, and its result."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import RenderableType
from rich.table import Column, Table

from edgeproof.api import functions
from edgeproof.api.call import calling
from edgeproof.api.files import file_of
from edgeproof.api.models import is_held, request_for
from edgeproof.api.options import Built
from edgeproof.models import description
from edgeproof.models.description import Description
from edgeproof.models.frontends.resolving import refuse_zoo_options
from edgeproof.models.request import ModelRequest
from edgeproof.support.display import Printable
from edgeproof.support.text import printable


class DescribeResult(Printable, Description):
    def parts(self) -> Iterable[RenderableType]:
        return _summary(self), "", _stages(self)


def run(arguments: Mapping[str, Any]) -> DescribeResult:
    model = arguments["model"]
    with calling(functions.describe, arguments) as call:
        if is_held(model):
            refuse_zoo_options(request := call.make(ModelRequest, model="The model"))
            found = description.describe_model(model, request.size, request.decoding)
        else:
            model = file_of(model, "float32") if isinstance(model, Built) else model
            found = description.describe(request_for(model, call))
        return DescribeResult(**dict(found))


def _summary(net: Description) -> Table:
    wiring, peak = net.wiring, net.peak_activation_bytes / 1000
    table = Table.grid(padding=(0, 2))
    for label, value in (
        ("Model", printable(net.name)),
        ("Paper", net.paper),
        (
            "Wiring",
            f"subset: {wiring.subset}; aggregation: {wiring.aggregation}; transform: {wiring.transform}",
        ),
        ("Input", _dimensions(net.input_shape) if len(net.inputs) == 1 else _ends(net.inputs)),
        ("Output", _ends(net.outputs)),
        ("Boxes", net.boxes and printable(net.boxes)),
        ("Parameters", f"{net.trainable_params:,} trainable, {net.params:,} in all"),
        ("MACs", f"{net.macs:,}"),
        ("Peak activations", f"{peak:,.0f} kB in float32, {peak / 4:,.0f} kB in int8"),
    ):
        if value:
            table.add_row(label, value)
    return table


def _stages(net: Description) -> Table:
    figures = (Column(title, justify="right") for title in ("Output", "Receptive field", "MACs", "Share"))
    table = Table("Stage", *figures, box=None, pad_edge=False)
    for stage in net.stages:
        table.add_row(
            printable(stage.name),
            _dimensions(stage.output_shape),
            _dimensions(stage.receptive_field) if stage.receptive_field else "whole image",
            f"{stage.macs:,}",
            f"{stage.macs / max(net.macs, 1):.1%}",
        )
    return table


def _ends(shapes: dict[str, tuple[int, ...]]) -> str:
    return "; ".join(
        f"{_dimensions(shape[1:] or shape)}, named {printable(name)}" for name, shape in shapes.items()
    )


def _dimensions(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
