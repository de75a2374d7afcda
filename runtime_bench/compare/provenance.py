"""What a file's card, and the manifest beside it, tell of how it was built."""

from edgeproof.spec.artifact import Artifact
from edgeproof.spec.preprocess import Normalization


def have_same_weights(old: Artifact, new: Artifact) -> bool:
    """By the cards or, since those of format 1 do not say, by the manifests."""
    if _is_original_of(old, new) or _is_original_of(new, old):
        return True
    if not (old.card and new.card and old.card.trained and new.card.trained):
        return False
    if old.card.weights_sha256 and new.card.weights_sha256:
        return old.card.weights_sha256 == new.card.weights_sha256
    before, after = (one.manifest.weights.sha256 if one.manifest else None for one in (old, new))
    return before is not None and before == after


def _is_original_of(model: Artifact, built: Artifact) -> bool:
    weights = built.manifest.weights if built.manifest else None
    return bool(weights and weights.trained and weights.sha256 == model.sha256)


def allowed_points(artifact: Artifact) -> float:
    """The --max-drop that its build allowed, and at least the default of one point."""
    return max(1.0, artifact.listed.verification.max_drop if artifact.listed else 0.0)


def normalization_in(artifact: Artifact) -> Normalization | None:
    """What one of our files does to its one image, and so what the original took."""
    specs = (record.spec for record in (artifact.card, artifact.manifest) if record)
    return next((spec.image.normalization for spec in specs if spec.image and spec.image.normalization), None)
