"""Float Graph in, int8 Graph out."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import starmap

from threadpoolctl import threadpool_limits

from edgeproof.data.samples import Sample
from edgeproof.graph.gates import gates_in
from edgeproof.graph.graph import Graph, Op, Tensor
from edgeproof.quantize.assignment import PHONES, Assignment, Devices
from edgeproof.quantize.calibration import Calibrated, calibrate
from edgeproof.quantize.costs import arithmetic_of
from edgeproof.quantize.ends import cheap_ends, closing_ops
from edgeproof.quantize.equalize import stretch_gates
from edgeproof.quantize.fitting import Fit, fit_weights
from edgeproof.quantize.grids import grid_ranges, shifted_pixel_ranges
from edgeproof.quantize.integer import integer_graph
from edgeproof.quantize.kinds import FASTER_IN_FLOAT
from edgeproof.quantize.logits import either_answer_ranges
from edgeproof.quantize.mixed import MixedPrecision
from edgeproof.quantize.probing import PROBE_SAMPLES, Judge, with_rounding
from edgeproof.quantize.ranges import KnownRanges, Ranges
from edgeproof.quantize.room import leave_room
from edgeproof.quantize.salience import Salience
from edgeproof.quantize.saturation import trim_channel_ranges
from edgeproof.quantize.settings import DETECTOR_PASSES, VALUE_PASSES, Settings
from edgeproof.quantize.standardize import standardize_ends
from edgeproof.quantize.statistics import TINY, ChannelRanges, measure_channel_ranges
from edgeproof.quantize.tables import Tables
from edgeproof.spec.manifest import LayerError
from edgeproof.spec.model import ImageInput, ModelSpec
from edgeproof.support.lazy import Lazy
from edgeproof.support.progress import note

_JUDGING_SAMPLES = 32  # and at most a quarter: kept out of the fit, to see whether it needs float layers
_UNMENDED = 0.4  # of the harm that a probe shows, is left once the weights are fitted
_GATE_PROBES = 16  # at most. Each costs a run on the samples.
_BEST_SNR_DB = 150.0  # float32 itself has about as much


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    passes: tuple[str, ...]
    layers: tuple[LayerError, ...]


def with_images_marked(graph: Graph, spec: ModelSpec) -> Graph:
    pairs = zip(graph.inputs, spec.inputs, strict=True)
    return replace(graph, images=frozenset(x for x, entry in pairs if isinstance(entry, ImageInput)))


def quantize(
    graph: Graph, spec: ModelSpec, samples: Sequence[Sample], settings: Settings, devices: Devices = PHONES
) -> Quantized:
    """`samples` are read one at a time, several times over. Their order should be random."""
    return Quantizer(graph, spec, samples, settings).result(devices)


class Quantizer:
    """For a caller that makes files for several kinds of device, or whose own check may ask for more
    precision than the calibration samples did. Its results share the ranges, the probes and equal fits."""

    def __init__(
        self,
        graph: Graph,
        spec: ModelSpec,
        samples: Sequence[Sample],
        settings: Settings,
        given: Ranges | None = None,
    ) -> None:
        """`given` ranges hold whatever the samples show."""
        with threadpool_limits(1):  # sums split across threads would round differently on each machine
            self._ladder_for = cache(_ladders(graph, spec, samples, settings, given or {}))
        self._results: dict[Devices, Quantized] = {}

    def result(self, devices: Devices) -> Quantized:
        if devices not in self._results:
            self.keep_more_in_float(devices)
        return self._results[devices]

    def keep_more_in_float(self, devices: Devices) -> bool:
        """Whether `result` has changed. It does not where float layers promise no more."""
        with threadpool_limits(1):
            if result := next(self._ladder_for(devices), None):
                self._results[devices] = result
        return result is not None


def _ladders(
    graph: Graph, spec: ModelSpec, samples: Sequence[Sample], settings: Settings, given: Ranges
) -> Callable[[Devices], Iterator[Quantized]]:
    """For any devices, ever more precise results."""
    graph, is_classifier = with_images_marked(graph, spec), _is_image_classifier(spec)
    if is_classifier:
        settings = settings.without(*VALUE_PASSES)
    # Each part of a detector's head has a layer of its own, so `standardize` would only cost it a bit.
    settings = settings.without("standardize") if spec.has_boxes else settings.without(*DETECTOR_PASSES)
    # A range that has to lie around zero no longer hits a grid's values.
    grids = {} if settings.symmetric else grid_ranges(graph, samples) | shifted_pixel_ranges(graph)
    arrays = set(graph.inputs) - graph.images - grids.keys()  # the inputs that int8 would round
    floats = _kept_in_float(graph, arrays, settings, is_classifier)
    standard_ranges: Ranges = {}
    if settings.standardize:
        graph, floats, standard_ranges = standardize_ends(graph, spec, arrays, floats, samples)
    salience = Salience(spec) if settings.weigh_detections else None
    channel_ranges, samples, salience, outliers = _ranges_without_outliers(graph, samples, salience)
    known = KnownRanges(
        grids | given, least=standard_ranges | either_answer_ranges(graph, spec, channel_ranges)
    )
    judge, worth = Judge(graph, spec, samples[:PROBE_SAMPLES]), settings.harm_for_time * settings.budget
    # A dozen photos hold too few detections to tell one gate's harm from another's.
    tables = Tables(judge, worth / _UNMENDED, 1 if spec.has_boxes else _GATE_PROBES)
    at_least = Assignment(frozenset(floats))

    def rounded_to(ranges: ChannelRanges) -> Graph:
        trial, ranges = _with_open_gates(graph, ranges, settings)
        quick = settings.without("clip_ranges", "band_gates")
        net = calibrate(trial, ranges, known, at_least, samples, tables.banded, quick, is_classifier)
        return with_rounding(net.graph, net.scales)

    if settings.leave_room:
        room = leave_room(graph, spec, channel_ranges, samples, outliers, settings.budget, rounded_to)
        channel_ranges = room.channel_ranges
        settings = settings.without("clip_ranges") if room.has_grown else settings
    graph, channel_ranges = _with_open_gates(graph, channel_ranges, settings)
    judging = min(_JUDGING_SAMPLES, len(samples) // 4) if settings.mixed_precision else 0

    @cache
    def calibrated(has_bands: bool, assignment: Assignment) -> Calibrated:
        """Anew for each choice of float layers, whose channels then hold no others back."""
        whole, banded = assignment.with_exact(at_least.floats), partial(tables.banded, may_cut=has_bands)
        return calibrate(
            graph, channel_ranges, known, whole, samples, banded, settings, is_classifier, salience
        )

    def fit_with(has_bands: bool, assignment: Assignment) -> Fit:
        net = calibrated(has_bands, assignment)
        integer_net = integer_graph(net.graph, net.scales, net.integer_ops)
        of_fitted = salience and salience.take(range(judging, len(samples)))
        return fit_weights(net.graph, integer_net, samples[judging:], settings, of_fitted, assignment.dynamic)

    @cache
    def fits_with(has_bands: bool) -> Callable[[Devices], Iterable[Fit]]:
        if not judging:
            only = fit_with(has_bands, Assignment())
            return lambda _: [only]
        net, held_out = calibrated(has_bands, Assignment()), samples[:judging]
        return MixedPrecision(net, spec, held_out, outliers, partial(fit_with, has_bands), settings).fits

    def ladder(devices: Devices) -> Iterator[Quantized]:
        for fit in fits_with(devices.has_bands and any(gates_in(graph)))(devices):
            yield Quantized(fit.graph, settings.passes, tuple(starmap(_layer_error, fit.noise.items())))

    return ladder


def _is_image_classifier(spec: ModelSpec) -> bool:
    first, *others = spec.outputs
    return spec.image is not None and first.kind == "classes" and first.is_vector and not others


def _kept_in_float(
    graph: Graph, arrays: Collection[Tensor], settings: Settings, is_classifier: bool
) -> set[Tensor]:
    """The outputs of the ops that have an int8 kernel and do better without it."""
    if settings.integer_outputs:
        return set()
    if is_classifier:  # 8 bits are too few for a probability
        ops = {op for op in closing_ops(graph) if op.kind == "LOGISTIC" and op.output in graph.outputs}
    else:
        ops = cheap_ends(graph, arrays) if settings.float_ends else closing_ops(graph)
    if settings.prefer_float_kernels:
        ops |= {op for op in graph.ops if op.kind in FASTER_IN_FLOAT}
    return {op.output for op in ops}


def _ranges_without_outliers(
    graph: Graph, samples: Sequence[Sample], salience: Salience | None
) -> tuple[ChannelRanges, Sequence[Sample], Salience | None, Sequence[Sample]]:
    """The ranges, the samples that they are of with their salience, and the outliers."""
    channel_ranges, outliers = measure_channel_ranges(graph, samples, salience)
    if not outliers:
        return channel_ranges, samples, salience, ()
    note(
        f"Leaving out {len(outliers)} of {len(samples)} calibration samples: they are outliers, which would "
        "widen the int8 ranges."
    )
    kept = sorted(set(range(len(samples))) - set(outliers))
    usual, unusual = Lazy(samples.__getitem__, kept), Lazy(samples.__getitem__, outliers)
    return measure_channel_ranges(graph, usual)[0], usual, salience and salience.take(kept), unusual


def _with_open_gates(
    graph: Graph, channel_ranges: ChannelRanges, settings: Settings
) -> tuple[Graph, ChannelRanges]:
    channel_ranges = trim_channel_ranges(graph, channel_ranges)
    return stretch_gates(graph, channel_ranges) if settings.stretch_gates else (graph, channel_ranges)


def _layer_error(op: Op, noise: float) -> LayerError:
    return LayerError(
        name=op.output.name,
        kind=op.kind,
        precision="float32" if arithmetic_of(op) == "float" else "int8",
        snr_db=round(min(-10 * math.log10(noise + TINY), _BEST_SNR_DB), 1),
    )
