"""The zoo: every net's name, its defaults and its published weights. Nothing here imports Keras."""

from dataclasses import replace
from difflib import get_close_matches

from edgeproof.core.errors import EdgeproofError
from edgeproof.models.variant import Family, Variant
from edgeproof.models.weights.published import PUBLISHED

_MOBILENET = Variant("", "mobilenet", "", "", options=("width",))
_RESNET = Variant("", "resnet", "resnet.resnet", "")
FAMILIES = {"mobilenet": Family("mobilenet_v2"), "resnet": Family("resnet50")}
VARIANTS = {
    v.name: replace(v, checkpoints=PUBLISHED.get(v.name, ()))
    for v in (
        replace(_MOBILENET, name="mobilenet_v1", function="mobilenet.mobilenet_v1"),
        replace(_MOBILENET, name="mobilenet_v2", function="mobilenet.mobilenet_v2"),
        replace(
            _MOBILENET,
            name="mobilenet_v3_small",
            function="mobilenet.mobilenet_v3",
            arguments={"large": False},
        ),
        replace(
            _MOBILENET,
            name="mobilenet_v3_large",
            function="mobilenet.mobilenet_v3",
            arguments={"large": True},
        ),
        *(replace(_RESNET, name=f"resnet{d}", arguments={"depth": d}) for d in (18, 34, 50, 101, 152)),
    )
}


def find(name: str) -> Variant:
    """The variant of this name, or the one that this family stands for."""
    key = name.lower().replace("-", "_")
    if key in VARIANTS or key in FAMILIES:
        return VARIANTS.get(key) or VARIANTS[FAMILIES[key].default]
    nearest = get_close_matches(key, [*VARIANTS, *FAMILIES], n=1, cutoff=0.5)
    guess = f" Did you mean {nearest[0]}?" if nearest else ""
    raise EdgeproofError(f"There is no model named {name}.{guess} `edgeproof list` shows them all.")
