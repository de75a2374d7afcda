"""Batch normalization remembers how widely the training samples varied. Those of a build should too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.samples import Sample
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.inputs import possible_ranges
from edgeproof.spec.model import ArrayInput, ImageInput
from edgeproof.support.errors import EdgeproofError

_SAMPLES = 16
_IMPLAUSIBLE = 20  # times the spread. Night photos are within 10, and a wrong range is off by 58 or more.
_PLAUSIBLE = 4
_RESCALINGS = {"multiplied by 255": 255, "divided by 255": 1 / 255}


def require_plausible_range(adapter: Adapter, data: Dataset, is_scored: bool) -> None:
    """If the model `is_scored` against a ground truth, only a fault that has an evident fix stops it."""
    spec = adapter.spec
    samples = [sample for sample, _ in data.sample(_SAMPLES, seed=0).examples(spec, with_truths=False)]
    if not (spread := _spread(adapter, samples)) or _is_within(spread, _IMPLAUSIBLE):
        return
    factor = f"{spread:.0f} times as much" if spread > 1 else f"1/{1 / spread:.0f} as much"
    fault = (
        f"the {data.kind} of {data.root} vary {factor} as the training data of {adapter.network.name}, going "
        "by its batch normalization"
    )
    if ranges := _fitting_ranges(adapter, samples):
        raise EdgeproofError(
            f"In this pixel range, {fault}. Pass the --pixels that it was trained on "
            f"({' or '.join(ranges)} would fit), or labelled photos as --data."
        )
    if not any(isinstance(end, ArrayInput) for end in spec.inputs):
        return
    if rescaling := _fitting_rescaling(adapter, samples):
        raise EdgeproofError(
            f"As they are, {fault}. Scale them as in training: they would fit if {rescaling}."
        )
    if not is_scored:
        raise EdgeproofError(
            f"As they are, {fault}. Scale them as in training, or give labelled ones as --data."
        )


def _spread(adapter: Adapter, samples: Sequence[Sample]) -> float | None:
    if any(len(end.shape) < 2 for end in adapter.spec.inputs):  # it has no batch axis to stack them along
        return None
    by_input = zip(*map(adapter.batches, samples), strict=True)
    return adapter.network.first_norm_spread([np.concatenate(batches) for batches in by_input])


def _is_within(spread: float | None, factor: float) -> bool:
    return spread is not None and 1 / factor < spread < factor


def _fitting_ranges(adapter: Adapter, samples: Sequence[Sample]) -> list[str]:
    inputs = adapter.spec.inputs
    channels = [end.preprocess.channels for end in inputs if isinstance(end, ImageInput)]
    fitting = []
    for name, normalization in possible_ranges(min(channels, default=0)).items():
        changed = tuple(
            end.model_copy(update={"normalization": normalization}) if isinstance(end, ImageInput) else end
            for end in inputs
        )
        reading = replace(adapter, spec=adapter.spec.model_copy(update={"inputs": changed}))
        if _is_within(_spread(reading, samples), _PLAUSIBLE):
            fitting.append(name)
    return fitting


def _fitting_rescaling(adapter: Adapter, samples: Sequence[Sample]) -> str | None:
    are_arrays = [isinstance(end, ArrayInput) for end in adapter.spec.inputs]
    for name, factor in _RESCALINGS.items():
        factors = [factor if is_array else 1 for is_array in are_arrays]
        rescaled = [tuple(map(np.multiply, sample, factors)) for sample in samples]
        if _is_within(_spread(adapter, rescaled), _PLAUSIBLE):
            return name
    return None
