"""What a net costs, counted on its Graph."""

import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

from edgeproof.graph.graph import CONVOLUTIONS, POOLS, WEIGHTED, Graph, Op, Tensor
from edgeproof.models.stages import LAYER_NAME
from edgeproof.spec.record import Record

_VIEWS = frozenset({"PAD", "RESHAPE"})  # runtimes do these in place, or inside the next op
_UNKNOWN = (sys.maxsize,)  # the resolution, until a map shows it


class Stage(Record):
    name: str
    output_shape: tuple[int, ...]
    receptive_field: (
        tuple[int, int] | None
    )  # in input pixels; None once the whole image is pooled or flattened
    macs: int
    pointwise_macs: int  # the part of them in 1x1 convolutions
    weights: int  # of its kernels


@dataclass(frozen=True)
class _Field:
    size: tuple[float, ...] = (1, 1)
    step: tuple[float, ...] = (1, 1)  # input pixels between neighbouring outputs

    @property
    def pixels(self) -> tuple[int, int]:
        height, width = (max(1, round(side)) for side in self.size)
        return height, width


def macs(graph: Graph) -> int:
    """Multiply-adds of convolutions and dense layers."""
    return sum(op.macs for op in graph.ops)


def params(graph: Graph) -> int:
    """The kernels and biases of convolutions and dense layers."""
    return sum(x.size for op in graph.ops if op.has_weights for x in op.inputs[1:])


def peak_activations(graph: Graph) -> int:
    """The most values that are alive at once when the ops run one at a time."""
    stored: dict[Tensor, Tensor] = {}
    first_use = dict.fromkeys(graph.inputs, 0)
    last_use = dict(first_use)
    for index, op in enumerate(graph.ops):
        last_use.update((stored.get(tensor, tensor), index) for tensor in op.variables)
        if op.kind in _VIEWS:
            stored[op.output] = stored.get(op.input, op.input)
        else:
            first_use.update(dict.fromkeys(op.outputs, index))
            last_use.update(dict.fromkeys(op.outputs, index))
    changes = [0] * (len(graph.ops) + 1)
    for tensor, index in first_use.items():
        changes[index] += tensor.size
        changes[last_use[tensor] + 1] -= tensor.size
    return max(accumulate(changes))


def widest_kept_map(graph: Graph) -> int:
    """The values of the largest map, were the expansion inside a linear bottleneck never held whole.

    So Table 3 of the MobileNetV2 paper counts. Those are the maps around a depthwise layer that is projected.
    """
    expanded: set[Tensor] = set()
    for op in graph.ops:
        is_projection = op.kind == "CONV_2D" and op.activation == "NONE" and op.window.size == (1, 1)
        spatial = graph.producers.get(op.input) if is_projection else None
        if spatial and spatial.kind == "DEPTHWISE_CONV_2D" and op.output.channels < op.input.channels:
            pad = graph.producers.get(spatial.input)
            expanded |= {spatial.output, pad.input if pad and pad.kind == "PAD" else spatial.input}
    maps = (op.output for op in graph.ops if op.kind not in _VIEWS)
    return max((x.size for x in maps if x not in expanded), default=0)


def stages(graph: Graph) -> tuple[Stage, ...]:
    """The net's own stages if its layers are named after them, or else one for each resolution."""
    fields = _receptive_fields(graph)
    groups = _by_name(graph) or _by_resolution(graph, fields)
    return tuple(
        Stage(
            name=name,
            output_shape=ops[-1].output.shape[1:],
            receptive_field=(round(field.size[0]), round(field.size[1]))
            if (field := fields.get(ops[-1].output))
            else None,
            macs=sum(op.macs for op in ops),
            pointwise_macs=sum(op.macs for op in ops if op.kind in CONVOLUTIONS and op.window.size == (1, 1)),
            weights=sum(op.inputs[1].size for op in ops if op.kind in WEIGHTED),
        )
        for name, ops in groups.items()
    )


def _receptive_fields(graph: Graph) -> dict[Tensor, _Field]:
    """The widest window on the input behind each map. A squeeze-excite gate does not count."""
    fields = dict.fromkeys(graph.inputs, _Field())
    for op in graph.ops:
        known = [fields[tensor] for tensor in op.variables if tensor in fields]
        if not known or len(op.output.shape) < 4 or op.kind == "MEAN":
            continue
        size = tuple(map(max, zip(*(field.size for field in known), strict=True)))
        step = tuple(map(max, zip(*(field.step for field in known), strict=True)))
        if op.kind in CONVOLUTIONS | POOLS:
            size = tuple(
                n + (span - 1) * gap for n, span, gap in zip(size, op.window.span, step, strict=True)
            )
            step = tuple(gap * stride for gap, stride in zip(step, op.window.stride, strict=True))
        elif op.kind == "RESHAPE" and len(op.input.shape) == 4:  # a rewrite may trade pixels for channels
            zooms = (old / new for old, new in zip(op.input.shape[1:3], op.output.shape[1:3], strict=True))
            before, step = step, tuple(gap * zoom for gap, zoom in zip(step, zooms, strict=True))
            size = tuple(n + gap - earlier for n, gap, earlier in zip(size, step, before, strict=True))
        fields.update(dict.fromkeys(op.outputs, _Field(size, step)))
    return fields


def _by_name(graph: Graph) -> dict[str, list[Op]]:
    """An op without a layer's name belongs with the ops that it feeds, or at the end with the last stage."""
    names = {op: name for op in graph.ops if (name := _stage_name(op))}
    if not names:
        return {}
    last = next(reversed(names.values()))
    for op in reversed(graph.ops):
        readers = [reader for tensor in op.outputs for reader in graph.consumers.get(tensor, ())]
        names.setdefault(op, names[readers[0]] if readers else last)
    groups = defaultdict(list)
    for op in graph.ops:
        groups[names[op]].append(op)
    return groups


def _stage_name(op: Op) -> str | None:
    """A fused op lists all its layers, which may straddle two stages. The one with the kernel decides."""
    layers = list(LAYER_NAME.finditer(op.output.name))
    weighted = [layer for layer in layers if layer["kind"] in ("conv", "dense")]
    return (weighted or layers)[0]["stage"] if layers else None


def _by_resolution(graph: Graph, fields: dict[Tensor, _Field]) -> dict[str, list[Op]]:
    end = max((index + 1 for index, op in enumerate(graph.ops) if op.output in fields), default=0)
    groups = defaultdict(list)
    size: tuple[int, ...] = max((x.shape[1:3] for x in graph.inputs if len(x.shape) == 4), default=_UNKNOWN)
    for index, op in enumerate(graph.ops):
        if op.output in fields and op.kind in CONVOLUTIONS | POOLS:
            size = min(size, op.output.shape[1:3])
        groups["x".join(map(str, size)) if index < end and size < _UNKNOWN else "head"].append(op)
    return groups
