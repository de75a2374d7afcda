"""Hold each final file to Keras's answers, on the engine and with the options that an app would use."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from edgeproof.core.arrays import Array
from edgeproof.core.divergence import best_classes, kl_per_point, mean_kl
from edgeproof.core.errors import CheckFailedError
from edgeproof.core.manifest import LayerError, Verification
from edgeproof.core.progress import track
from edgeproof.export.compiler import Draft
from edgeproof.export.photos import Photos
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import open_target

FLOAT32_TOLERANCE = 1e-4
_WORST_LAYERS = 5
_ENOUGH_TO_TELL = 20  # photos


def measure(draft: Draft, photos: Photos, expected: Array, max_drop: float) -> Verification:
    actual = np.empty_like(expected)
    with open_target("cpu") as target:
        answers = outputs(target, [draft.path], photos.pixels)
        for index, (answer,) in enumerate(track(answers, f"Checking {draft.path.name}", len(actual))):
            actual[index] = answer.ravel()
    if not np.isfinite(actual).all():
        raise CheckFailedError(
            f"{draft.path.name} gives NaN or infinity, so nothing was written. "
            f"The model's values may be too large for {draft.precision}: build it in another precision."
        )
    return Verification(
        images=photos.origin,
        max_drop=max_drop,
        max_difference=float(np.abs(actual - expected).max() / max(1, np.abs(expected).max())),
        agreement=100 * float(np.mean(best_classes(actual) == best_classes(expected))),
        kl=mean_kl(expected, actual),
        top1=top1_of(actual, photos),
        keras_top1=top1_of(expected, photos),
    )


def top1_of(answers: Array, photos: Photos) -> float | None:
    return None if photos.classes is None else 100 * float(np.mean(best_classes(answers) == photos.classes))


def require_skill(name: str, expected: Array, photos: Photos) -> None:
    """A file that is true to a model that only guesses is of no use."""
    top1, chance = top1_of(expected, photos), 100 / max(2, expected.shape[1])
    if top1 is not None and len(expected) >= _ENOUGH_TO_TELL and top1 < min(5 * chance, chance + 5):
        raise CheckFailedError(
            f"{name} scores {top1:.1f}% in Keras, and guessing would score {chance:.1f}%. "
            "Check --pixels, the order of the labels, and the names of the class folders."
        )


def shortfall(draft: Draft, result: Verification, classes: int) -> str | None:
    """How the file fails its check, if it does."""
    if draft.precision == "float32":
        if result.max_difference > FLOAT32_TOLERANCE:
            return f"differs from Keras by {result.max_difference:.1e}, and may by {FLOAT32_TOLERANCE:.0e}"
    elif result.top1 is not None and result.keras_top1 is not None:
        if result.keras_top1 - result.top1 > result.max_drop + 1e-9:
            return (
                f"scores {result.top1:.1f}% on {result.images.count} photos, where Keras scores "
                f"{result.keras_top1:.1f}%: more than --max-drop {result.max_drop:g} below"
            )
    elif result.kl > (limit := result.max_drop * kl_per_point(classes)):
        return (
            f"has a KL of {result.kl:.3f} from Keras on {result.images.count} {result.images.noun}, "
            f"and --max-drop {result.max_drop:g} allows {limit:.3f}"
        )
    return None


def require_pass(draft: Draft, result: Verification, classes: int) -> None:
    if not (cause := shortfall(draft, result, classes)):
        return
    calibration = draft.recipe.calibration
    if draft.precision == "float32":
        fix = (
            "Check the model for layers that are random or unstable at inference, or try the other --format."
        )
    elif calibration and calibration.stand_in:
        fix = "Calibrate on real photos with --calibration DIR, or raise --max-drop."
    elif calibration:
        fix = "Calibrate on more photos, build --float16 instead, or raise --max-drop."
    else:
        fix = "Use the float32 file, or raise --max-drop."
    lines = [f"{draft.path.name} {cause}. Nothing was written. {fix}", *_worst_layers(draft.recipe.layers)]
    raise CheckFailedError("\n".join(lines))


def _worst_layers(layers: Sequence[LayerError]) -> list[str]:
    """A layer's figure includes all the error before it, so the harm is done where the figure falls."""
    falls = sorted(pairwise(layers), key=lambda pair: pair[1].snr_db - pair[0].snr_db)[:_WORST_LAYERS]
    if not falls:
        return []
    width = max(len(layer.name) for _, layer in falls)
    rows = (
        f"  {layer.name:<{width}}  {layer.kind:<17}  {before.snr_db:5.1f} -> {layer.snr_db:5.1f} dB"
        for before, layer in falls
    )
    return ["Signal to noise falls most at:", *rows]
