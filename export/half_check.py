"""`--half-math`: only ARMv8.2 computes in half precision, so only there does a check of it prove anything."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from edgeproof.data.samples import Samples
from edgeproof.export.compiler import Draft
from edgeproof.export.reference import Reference
from edgeproof.models.cost import macs
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import open_target
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.lazy import Lazy

HALF_CORE = "sim:cortex-a76"
_SAMPLES = 4, 48  # the fewest and the most. An overflow or a flushed weight shows on nearly every one.
_MACS = 5e8  # that qemu does in half a minute


def require_half_core() -> None:
    """Before any other work, since a file that cannot be checked is not written."""
    try:
        with open_target(HALF_CORE) as core:
            core.machine()
    except EdgeproofError as error:
        raise EdgeproofError(f"--half-math must be checked on {HALF_CORE}. {error}") from error


def in_half_arithmetic(
    draft: Draft, reference: Reference
) -> tuple[Reference, Iterable[Sequence[Array]]] | None:
    """The samples that it is run on, and its outputs. None for a file that never runs in float16."""
    if not draft.recipe.half_math:
        return None
    few = _for_the_simulator(reference)
    with open_target(HALF_CORE) as core:
        return few, [row for (row,) in outputs(core, [draft.path], few.checking.inputs)]


def half_advice(draft: Draft) -> str:
    return "Leave --half-math out."


def _for_the_simulator(reference: Reference) -> Reference:
    """With as many of its samples as the simulated core can run, spread over them all."""
    samples = reference.checking
    count = min(len(samples), int(np.clip(_MACS / max(macs(reference.graph), 1), *_SAMPLES)))
    chosen = np.linspace(0, len(samples) - 1, count).astype(int).tolist()
    few = Samples(
        Lazy(samples.inputs.__getitem__, chosen), samples.origin.model_copy(update={"count": count})
    )
    return replace(reference, checking=few, expected=Lazy(reference.expected.__getitem__, chosen))
