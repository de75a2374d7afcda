"""How a user's detector is fed and read: from `--decode`, from its metadata, and from their photos."""

from edgeproof.data import Dataset
from edgeproof.data.stand_ins import CALIBRATION_PHOTOS, stand_in_samples
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.network import Network
from edgeproof.models.source import Source
from edgeproof.spec.layouts import detectors_for, named, with_detector
from edgeproof.spec.model import ModelSpec
from edgeproof.support.errors import EdgeproofError

_PHOTOS = 4  # whose outputs show the layout


def as_detector(network: Network, source: Source, plain: ModelSpec, samples: Dataset | None) -> ModelSpec:
    decode = source.request.decoding
    assert decode
    if (image := plain.image) and decode in ("yolov5", "yolov8", "end2end"):
        preprocess = source.request.resized(image.preprocess.model_copy(update={"fit": "pad"}))
        plain = plain.model_copy(update={"inputs": (image.model_copy(update={"preprocess": preprocess}),)})
    if samples:
        photos = [photo for photo, _ in samples.sample(_PHOTOS, seed=0).examples(plain, with_truths=False)]
    else:
        photos = list(stand_in_samples(plain, CALIBRATION_PHOTOS, _PHOTOS, seed=0).inputs)
    answers = list(map(Adapter(network, plain).run, photos))
    detector, *_ = detectors_for(decode, plain, answers, network.name)
    stated = named(detector, source.stated_labels)
    if source.stated_labels and not stated:
        raise EdgeproofError(
            f"There are {len(source.stated_labels)} labels, and {network.name} has {detector.classes}. "
            "Give each class one line."
        )
    return with_detector(plain, stated or detector)
