"""An integer output whose fields have ranges far apart, such as pixels beside probabilities.

A tensor has one scale, on which pixels leave a probability no levels. So each part is divided where it is
computed, before it joins the others, and the app multiplies it back.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.graph.editor import Editor
from edgeproof.graph.graph import FLOAT32, Graph, Op, Tensor, constant
from edgeproof.graph.layers import scale_outputs
from edgeproof.quantize.ranges import Ranges
from edgeproof.quantize.statistics import TINY, observe
from edgeproof.spec.manifest import Part, part_scales
from edgeproof.spec.model import ModelSpec
from edgeproof.support.arrays import Array

_STEPS = 255  # between the lowest and the highest integer
_SUREST = 255 / 256  # the highest probability of a sigmoid in 8 bits
_ROOM = 1.1  # times further than on the samples that a part can go
_FAR_APART = 1.5  # the ratio of two ranges from which each is worth a scale of its own
_FEWEST_LEVELS = 8  # for a probability: no file with fewer is worth checking
_JOINED = "yolov5", "yolov8"  # the layouts that have coordinates and then scores


@dataclass(frozen=True)
class _Run:
    """Neighbouring fields, and the range that they need. It holds zero."""

    start: int
    stop: int
    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def is_probability(self) -> bool:
        return (self.low, self.high) == (0, _SUREST)


@dataclass(frozen=True)
class Fields:
    """Of one output, along the axis on which their ranges differ most."""

    axis: int
    runs: tuple[_Run, ...]
    is_bounded: bool  # by the image, and not by what the samples showed

    @property
    def span(self) -> float:
        return max(run.high for run in self.runs) - min(run.low for run in self.runs)

    @property
    def are_unlike(self) -> bool:
        return len(self.runs) > 1

    @property
    def starve_scores(self) -> bool:
        """If they share a scale."""
        return any(run.is_probability for run in self.runs) and _STEPS / self.span < _FEWEST_LEVELS

    def levelled(self) -> tuple[tuple[Part, ...], tuple[float, float]]:
        """The parts, each with its divisor for a scale, and the one range that they then fill."""
        lows, highs = np.array([(run.low, run.high) for run in self.runs]).T
        below = np.arange(_STEPS + 1)[:, None]  # the steps under zero, by each choice of the zero point
        steps = np.maximum(-lows / (below + TINY), highs / (_STEPS - below + TINY))
        best = int(np.log(steps).sum(1).argmin())
        # A sigmoid has no constant to divide, so the others take its step.
        step = float(steps[best, np.argmax([run.is_probability for run in self.runs])])
        parts = tuple(
            Part(axis=self.axis, start=run.start, stop=run.stop, scale=own / step)
            for run, own in zip(self.runs, steps[best], strict=True)
        )
        return parts, (-best * step, (_STEPS - best) * step)


@dataclass(frozen=True)
class Levelled:
    graph: Graph
    ranges: Ranges = field(default_factory=dict)  # of the tensors that boxes are copied through
    parts: dict[str, tuple[Part, ...]] = field(default_factory=dict)  # by output, with divisors for scales

    def spec_from(self, spec: ModelSpec) -> ModelSpec:
        """With which the quantizer finds the original's detections in this graph's outputs."""
        if not (spec.detector and self.parts):
            return spec
        shapes = {output.name: output.shape for output in spec.outputs}
        divisors = {name: part_scales(parts, shapes[name]) for name, parts in self.parts.items()}
        return spec.model_copy(update={"detector": spec.detector.of_divided(divisors)})


def pieces_of(graph: Graph, y: Tensor) -> Array:
    """For each value of `y`, a number for the tensor that it is copied from."""
    pieces = np.zeros(y.size, np.int32)
    for number, (_, places) in enumerate(_copied_into(graph, y, np.arange(y.size).reshape(y.shape))):
        pieces[places] = number
    return pieces.reshape(y.shape)


def measure_fields(graph: Graph, spec: ModelSpec, samples: Sequence[Sample]) -> dict[str, Fields]:
    """By name, of the outputs that hold boxes or are joined from several tensors."""
    sides = [_side_of_boxes(spec, output.name) for output in spec.outputs]
    pieces = {y: pieces_of(graph, y) for y in graph.outputs}
    extremes = {
        y: np.zeros((2, *y.shape), np.float32)
        for y, side in zip(graph.outputs, sides, strict=True)
        if y.dtype == FLOAT32 and (side or np.ptp(pieces[y]))
    }

    def visit(y: Tensor, values: Array) -> None:
        low, high = extremes[y]
        np.fmin(low, values, out=low)
        np.fmax(high, values, out=high)

    def along(axis: int, y: Tensor, side: int | None) -> Fields:
        by_field, lows, highs = (np.moveaxis(one, axis, 0) for one in (pieces[y], *extremes[y]))
        starts = np.flatnonzero(np.diff(by_field.reshape(len(by_field), -1), axis=0).any(1)) + 1
        runs = [
            _Run(start, stop, *_needed(float(lows[start:stop].min()), float(highs[start:stop].max()), side))
            for start, stop in pairwise([0, *starts.tolist(), len(by_field)])
        ]
        return Fields(axis, _merged(runs), is_bounded=side is not None)

    def most_unlike(y: Tensor, side: int | None) -> Fields:
        each = (along(axis, y, side) for axis in range(len(y.shape)))
        return max(each, key=lambda fields: fields.span / min(run.span for run in fields.runs))

    if extremes:
        observe(graph, list(extremes), samples, "Measuring the outputs' ranges", visit)
    outputs = zip(spec.outputs, graph.outputs, sides, strict=True)
    return {end.name: most_unlike(y, side) for end, y, side in outputs if y in extremes}


def levelled(graph: Graph, spec: ModelSpec, fields: Mapping[str, Fields], rescales: bool) -> Levelled:
    """Unless it `rescales`, each output keeps its values, and boxes are only held to the image."""
    edit, outputs, bounds, divided = Editor(graph), list(graph.outputs), {}, {}
    for place, (y, end) in enumerate(zip(graph.outputs, spec.outputs, strict=True)):
        if not (own := fields.get(end.name)) or (own.are_unlike and not rescales):
            continue
        parts, bound = own.levelled()
        if own.are_unlike:
            edit.scope, divided[end.name] = y.name, parts
            outputs[place] = _divided(edit, y, part_scales(parts, y.shape))
        if own.is_bounded:
            bounds[outputs[place]] = bound
    if divided:
        edit.outputs = tuple(outputs)
        graph = edit.finish()
    ranges = {x: bound for y, bound in bounds.items() for x, _ in _copied_into(graph, y, np.empty(y.shape))}
    return Levelled(graph, ranges, divided)


def _side_of_boxes(spec: ModelSpec, output: str) -> int | None:
    """The most that a coordinate can be, if that output holds nothing but coordinates and probabilities."""
    detector = spec.detector
    if not (detector and spec.image and output == detector.outputs[0]):
        return None
    if not (detector.layout == "boxes-scores" or (detector.layout in _JOINED and not detector.logits)):
        return None
    return 1 if detector.normalized else max(spec.image.preprocess.shape[:2])


def _needed(low: float, high: float, side: int | None) -> tuple[float, float]:
    """A probability that stayed low on the samples can still reach 1, and a box can fill the image."""
    if high <= 1 and low >= 0:
        return 0, _SUREST
    return (0, side * _SUREST) if side else (low * _ROOM, high * _ROOM)


def _merged(runs: Sequence[_Run]) -> tuple[_Run, ...]:
    merged = [runs[0]]
    for run in runs[1:]:
        last = merged[-1]
        both = _Run(last.start, run.stop, min(last.low, run.low), max(last.high, run.high))
        if both.span < _FAR_APART * min(last.span, run.span):
            merged[-1] = both
        else:
            merged.append(run)
    return tuple(merged)


def _by_input(op: Op, values: Array) -> list[tuple[Tensor, Array]]:
    """If `op` only rearranges: each input, with those of the output's `values` that lie where it goes."""
    if op.kind == "RESHAPE":
        return [(op.input, values.reshape(op.input.shape))]
    if op.kind == "TRANSPOSE":
        return [(op.input, values.transpose(np.argsort(op.inputs[1].value)))]
    if op.kind == "CONCATENATION" and op.activation == "NONE":
        ends = np.cumsum([x.shape[op.axis] for x in op.inputs])
        return list(zip(op.inputs, np.split(values, ends[:-1], op.axis), strict=True))
    return []


def _copied_into(graph: Graph, y: Tensor, values: Array) -> Iterator[tuple[Tensor, Array]]:
    """`y`, and then ever earlier tensors."""
    yield y, values
    for x, theirs in _by_input(graph.producers[y], values) if y in graph.producers else ():
        yield from _copied_into(graph, x, theirs)


def _divided(edit: Editor, y: Tensor, divisors: Array) -> Tensor:
    """In a constant or a layer's weights if it can be, and else by one more product."""
    if (divisors == 1).all():
        return y
    if y.is_constant:
        return constant(y.value / _compact(divisors))
    op, factors = edit.producer(y), 1 / _compact(divisors)
    if op and op.activation in ("NONE", "RELU"):
        if op.has_weights and factors.size == factors.shape[-1]:
            return edit.clone(scale_outputs(op, factors.ravel()))
        if shares := _shares(op, divisors):
            inputs = (_divided(edit, x, theirs) for x, theirs in shares)
            return edit.clone(replace(op, inputs=(*inputs, *op.inputs[len(shares) :])))
    return edit.binary("MUL", y, constant(factors))


def _shares(op: Op, divisors: Array) -> list[tuple[Tensor, Array]]:
    """The first inputs, each with what to divide it by so that the output is divided by these."""
    if len(op.variables) == 1 and op.input.shape == op.output.shape:
        if op.kind in ("ADD", "SUB"):
            return [(x, divisors) for x in op.inputs]
        if op.kind == "MUL":
            return [(x, divisors if x.is_constant else np.ones(())) for x in op.inputs]
    return _by_input(op, divisors)


def _compact(values: Array) -> Array:
    """With one entry along each axis that it does not vary on."""
    stops = (None if np.diff(values, axis=axis).any() else 1 for axis in range(values.ndim))
    return values[tuple(map(slice, stops))]
