"""Files that a device may run in float16 are checked in an emulation of that, whatever this host does."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgeproof.data.samples import Sample
from edgeproof.export.compiler import Draft
from edgeproof.export.reference import Reference
from edgeproof.graph.half_runner import HalfOverflowError, HalfRunner, Int8Kernels
from edgeproof.quantize.stress import extreme_samples
from edgeproof.support.arrays import Array
from edgeproof.support.errors import CheckFailedError
from edgeproof.support.lazy import Lazy
from edgeproof.support.progress import track
from edgeproof.support.text import printable

_RANGE_SAMPLES = 32  # enough, since float16's range leaves room for peaks many times theirs


def range_samples(reference: Reference) -> Sequence[Sample]:
    """Those by which such a file is rescaled, drawn from all classes."""
    inputs = (reference.calibration or reference.checking).inputs
    order = np.random.default_rng(0).permutation(len(inputs))
    return Lazy(inputs.__getitem__, order[:_RANGE_SAMPLES].tolist())


def half_advice(draft: Draft) -> str:
    if not draft.on_gpu:
        return "Leave --half-math out."
    return "Leave out --float16, --half-math and --int8, and set the GPU to run the float32 file in float32."


def outputs_in_half(draft: Draft, samples: Sequence[Sample]) -> Iterator[list[Array]]:
    """An int8 file for a CPU, which gets half precision unasked, must also bear extreme inputs."""
    assert draft.half_graph
    is_on_xnnpack = draft.precision == "int8" and draft.recipe.half_math
    int8: Int8Kernels | None = "TensorRT" if draft.format == "onnx" else "XNNPACK" if is_on_xnnpack else None
    runner = HalfRunner(draft.half_graph, int8)
    try:
        yield from map(runner.on_sample, track(samples, f"Checking {draft.path.name} in half precision"))
        for extreme in extreme_samples(draft.half_graph, samples) if is_on_xnnpack else ():
            runner.on_sample(extreme)
    except HalfOverflowError as overflow:
        layer = printable(overflow.tensor.name)
        raise CheckFailedError(
            f"In half precision, {draft.path.name} gives NaN or infinity at {layer}: "
            f"float16 holds 0.00006 to 65,504. Nothing was written. {half_advice(draft)}"
        ) from overflow
