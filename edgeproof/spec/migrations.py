"""Each function takes a stored record, as JSON, from one format to the next.

They name no class of today's, so that they hold however those change.
"""

from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

_RAW_PIXELS = {"mean": [0.0], "std": [1.0]}


def with_new_defaults(record: Json) -> Json:
    """For a format that only gained fields."""
    return record


def card_to_2(card: Json) -> Json:
    """In format 1, every model was a classifier of one image."""
    card["spec"] = _classifier(card.pop("preprocess"), None, card.pop("labels"))
    return card


def manifest_to_2(manifest: Json) -> Json:
    manifest["spec"] = _classifier(manifest.pop("preprocess"), manifest.pop("normalization"), None)
    for file in manifest["files"]:
        for check in filter(None, (file["verification"], file.get("held_out"))):
            _verification_to_2(check)
    return manifest


def training_to_2(training: Json) -> Json:
    training["spec"] = _classifier(training.pop("preprocess"), _RAW_PIXELS, training.pop("labels"))
    _verification_to_2(training["held_out"])
    return training


def _classifier(preprocess: Json, normalization: Json | None, labels: Json | None) -> Json:
    classes = len(labels["names"]) if labels else 0
    width = classes if classes > 2 else -1  # two classes may have one output or two
    return {
        "inputs": [
            {"kind": "image", "name": "pixels", "preprocess": preprocess, "normalization": normalization}
        ],
        "outputs": [{"name": "probabilities", "shape": [1, width], "kind": "classes", "labels": labels}],
    }


def _verification_to_2(check: Json) -> None:
    distance = {"metric": "KL", "value": check.pop("kl")}
    distance |= {key: check.pop(key) for key in ("max_difference", "agreement")}
    top1, original = check.pop("top1", None), check.pop("original_top1", None)
    score = None if top1 is None else {"task": "top-1", "value": top1, "original": original}
    check["outputs"] = [{"name": "probabilities", "distance": distance, "score": score}]
