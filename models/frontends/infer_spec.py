"""The spec of a user's model: from what they asked for, from the file itself, and from their samples."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.photos import Photos
from edgeproof.data.sample_photos import sample_photo
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.colour_order import has_ground_truth, in_order, order_wins
from edgeproof.models.frontends.detection import Detection
from edgeproof.models.frontends.inputs import inputs_of, other_resizings, pixel_ranges, tell_rgb
from edgeproof.models.frontends.network import Network
from edgeproof.models.frontends.outputs import (
    ending_of,
    kind_by_data,
    labels_for,
    owner_of,
    plain_output,
    settled_output,
    tag_names,
)
from edgeproof.models.frontends.plausibility import require_plausible_range
from edgeproof.models.frontends.trial import Trial
from edgeproof.models.source import Source
from edgeproof.spec.labels import IMAGENET_SIZES, Labels
from edgeproof.spec.layouts import NO_DECODING
from edgeproof.spec.model import ImageInput, Input, ModelSpec, Output, OutputKind
from edgeproof.spec.predictions import probabilities
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import some_of

# Sample photos, and the ImageNet classes that any model of them puts in its first five.
_LANDMARKS = {"skimage/data/chelsea.png": range(281, 286), "skimage/data/coffee.png": (504, 967, 968)}


def infer_spec(network: Network, source: Source, data: Dataset | None, calibration: Dataset | None) -> Source:
    """`source` with its spec. The user is told all that was not their own word."""
    if source.weights.trained and not network.trained:
        note(f"{network.name} is untrained: its batch normalization has seen no data.")
        source = replace(source, weights=source.weights.model_copy(update={"trained": False}))
    inference, trained = _Inference(network, source, calibration or data), source.weights.trained
    detection = inference.detection(data, calibration)
    if detector := detection and detection.spec():
        return replace(source, spec=detector)
    by_folders = (
        inference.by_class_folders(calibration)
        if trained and not data and isinstance(calibration, Photos)
        else None
    )
    spec = by_folders or inference.spec(data if trained else None)
    inference.tell_order(spec)
    _tell(spec, source, network)
    if detection:
        detection.tell_if_likely(spec)
    return replace(source, spec=spec, imagenet=inference.imagenet, calibration_has_classes=bool(by_folders))


class _Inference:
    def __init__(self, network: Network, source: Source, samples: Dataset | None) -> None:
        self._network, self._source, self._samples = network, source, samples
        self._plain = [plain_output(network, index) for index in range(len(network.outputs))]
        self._heads = source.request.heads_for(network.output_names)
        first, *others = self._plain
        self._has_imagenets_width = not others and first.is_vector and first.classes in IMAGENET_SIZES
        self._inputs = inputs_of(network, source.request, samples, self._has_imagenets_width)
        self._ranges = {
            end.name: pixel_ranges(network, index, end, source.request.pixel_options)
            for index, end in enumerate(self._inputs)
            if isinstance(end, ImageInput)
        }
        self.imagenet = source.weights.trained and self._has_imagenets_width and self._knows_imagenet()

    def spec(self, data: Dataset | None) -> ModelSpec:
        outputs = self._outputs(data)
        if data and (trial := self._trial(outputs, data)):
            return self._tried(trial, outputs, data)
        spec = ModelSpec(inputs=tuple(map(self._with_its_range, self._inputs)), outputs=tuple(outputs))
        if self._samples and self._source.weights.trained:
            require_plausible_range(Adapter(self._network, spec), self._samples, has_ground_truth(data, spec))
        return in_order(spec, bgr=True) if data and self._settles_order(spec, data, bgr=True) else spec

    def detection(self, data: Dataset | None, calibration: Dataset | None) -> Detection | None:
        """Only a model of one image can be a detector."""
        plain = ModelSpec(inputs=tuple(self._inputs), outputs=tuple(self._plain))
        if plain.image and self._source.request.decode != NO_DECODING:
            ranges = self._ranges[plain.image.name]
            return Detection(self._network, self._source, plain, ranges, data, calibration)
        if self._source.request.decoding:
            raise EdgeproofError(
                f"--decode is for a model of one image, and {self._network.name} seems to take arrays or "
                "several inputs. Leave --decode out or, if its one input is a photo, add --pixels."
            )
        return None

    def tell_order(self, spec: ModelSpec) -> None:
        images = (end for end in spec.inputs if isinstance(end, ImageInput))
        image = next((one for one in images if self._ranges[one.name].is_order_open), None)
        if image and image.normalization and self._source.weights.trained:
            tell_rgb(self._network.name, image.normalization)

    def by_class_folders(self, photos: Photos) -> ModelSpec | None:
        """Calibration photos may be in any folders. These count as classes if the model tells them apart."""
        first = self._plain[0]
        if kind_by_data(first, photos, first, self._known_labels(first)) != "classes" or not all(
            photos.strata()
        ):
            return None
        outputs = self._outputs(photos)
        trial = self._trial(outputs, photos)
        if trial and not trial.shows_skill():
            note(
                f"The model does not tell the folders of {photos.root} apart, so they are not used as "
                "classes."
            )
            return None
        return self._tried(trial, outputs, photos) if trial else None

    def _outputs(self, data: Dataset | None) -> list[Output]:
        outputs = []
        for index, plain in enumerate(self._plain):
            ending, evidence = ending_of(self._network, index), self._evidence(plain, data)
            output = settled_output(plain, ending, evidence, self._heads.get(plain.name))
            if output.kind == "classes" and output.is_vector and len(self._plain) == 1 and not output.ids:
                output = output.model_copy(update={"shape": (1, output.width)})
            outputs.append(output)
        stated = self._source.stated_labels
        owner = stated and owner_of(stated, outputs)
        return [
            one.model_copy(update={"labels": self._orders(one, one is owner, data)[0]}) for one in outputs
        ]

    def _evidence(self, output: Output, data: Dataset | None) -> OutputKind | None:
        by_data = data and kind_by_data(output, data, self._plain[0], self._known_labels(output))
        # Metadata lists the labels of independent scores too, but those would have their sigmoid.
        is_known = output == self._plain[0] and (
            self.imagenet or self._network.labels or _has_wordnet_ids(data, output)
        )
        return self._network.losses.get(output.name) or by_data or ("classes" if is_known else None)

    def _known_labels(self, output: Output) -> Labels | None:
        candidates = self._source.stated_labels, self._network.labels, self._source.nearby_labels
        return next((labels for labels in candidates if labels and len(labels) == output.classes), None)

    def _orders(self, output: Output, owns_stated: bool, data: Dataset | None) -> Sequence[Labels | None]:
        """Its labels, in each order that they may have."""
        if (stated := self._source.stated_labels) and owns_stated:
            return [labels_for(output, stated, self._network.name)]
        if output.kind == "values":
            return [None]
        if labels := self._known_labels(output):
            return [labels_for(output, labels, self._network.name)]
        if self.imagenet or _has_wordnet_ids(data, output):
            return [Labels.imagenet(output.classes)]
        if not (isinstance(data, Photos) and output.is_vector) or data.has_masks:
            return [
                Labels.numbered(output.classes) if output.kind == "classes" and output.is_vector else None
            ]
        if output.kind == "scores" and data.headers:
            return [tag_names(output, data)]
        return class_orders(output, data, self._network.name, is_first=output.name == self._plain[0].name)

    def _trial(self, outputs: Sequence[Output], data: Dataset | None) -> Trial | None:
        """It takes one image, and photos that each have one class of the first output's."""
        (image, *others), output = self._inputs, outputs[0]
        if others or not (isinstance(image, ImageInput) and isinstance(data, Photos) and data.names):
            return None
        is_single_label = output.kind == "classes" or (output.kind == "scores" and not data.headers)
        if not (is_single_label and output.is_vector and output.labels):
            return None
        is_stated = output.labels == self._source.stated_labels
        orders = [order for order in self._orders(output, is_stated, data) if order] if not is_stated else []
        spec = ModelSpec(inputs=(image,), outputs=tuple(outputs))
        is_open = len(orders) > 1 and output.labels in orders
        return Trial(
            self._network, spec, data, self._ranges[image.name], orders if is_open else [output.labels]
        )

    def _tried(self, trial: Trial, outputs: Sequence[Output], data: Dataset) -> ModelSpec:
        """The colours' order is tried in the leading range. If it changes, the ranges are tried again."""
        image, labels = trial.leader
        leader = _classifier(image, labels, outputs)
        is_caffe = bool(image.normalization and image.normalization.bgr)
        if self._settles_order(leader, data, bgr=True) or (
            is_caffe and self._settles_order(leader, data, bgr=False)
        ):
            trial = self._trial(outputs, data) or trial
        image, labels = trial.clear_winner()
        if not self.imagenet:
            for changes in other_resizings(self._source.request):
                image = trial.better_resizing(image, labels, changes)
        return _classifier(image, labels, outputs)

    def _settles_order(self, spec: ModelSpec, data: Dataset, bgr: bool) -> bool:
        """Whether the order was open, and the ground truth shows it to be this one."""
        is_open = any(ranges.is_order_open for ranges in self._ranges.values())
        if not (is_open and has_ground_truth(data, spec) and order_wins(self._network, spec, data, bgr)):
            return False
        self._ranges |= {name: one.in_order(bgr) for name, one in self._ranges.items() if one.is_order_open}
        return True

    def _with_its_range(self, end: Input) -> Input:
        if not isinstance(end, ImageInput):
            return end
        return end.model_copy(update={"normalization": self._ranges[end.name].without_photos()})

    def _knows_imagenet(self) -> bool:
        image, *others = self._inputs
        if others or not isinstance(image, ImageInput):
            return False
        samples = {photo: (image.preprocess.apply(sample_photo(photo)),) for photo in _LANDMARKS}
        for normalization in self._ranges[image.name].likely.values():
            inputs = (image.model_copy(update={"normalization": normalization}),)
            adapter = Adapter(self._network, ModelSpec(inputs=inputs, outputs=tuple(self._plain)))
            scores = {
                photo: probabilities(self._plain[0], adapter.run(one)[0]) for photo, one in samples.items()
            }
            best = {photo: row[-1000:].argsort()[-5:] for photo, (row,) in scores.items()}
            if all(np.isin(best[photo], classes).any() for photo, classes in _LANDMARKS.items()):
                return True
        return False


def _classifier(image: ImageInput, labels: Labels, outputs: Sequence[Output]) -> ModelSpec:
    first = outputs[0].model_copy(update={"labels": labels})
    return ModelSpec(inputs=(image,), outputs=(first, *outputs[1:]))


def class_orders(output: Output, photos: Photos, model: str, is_first: bool) -> list[Labels]:
    """Keras sorts folders as text, so 10 comes before 2. A model trained on arrays goes by number."""
    by_number = Labels.numbered(output.classes)
    if (column := photos.column_of(output.name)) is not None:
        photos = photos.labelled_by(column)
    elif not is_first or (len(photos.headers) > 1 and not photos.names):
        return [by_number]
    found = photos.class_names()
    numbers = sorted(found.names, key=int) if all(map(str.isdecimal, found.names)) else None
    if len(found) == output.classes:
        return list(dict.fromkeys([found, Labels(names=tuple(numbers or found.names))]))
    if set(found.names) < set(by_number.names):
        return list(dict.fromkeys([Labels(names=tuple(sorted(by_number.names))), by_number]))
    raise EdgeproofError(
        f"{photos.root} has {len(found)} classes, and {model} has {output.classes}. "
        "Name the model's classes, in order, with --labels FILE."
    )


def _has_wordnet_ids(data: Dataset | None, output: Output) -> bool:
    names = data.names if isinstance(data, Photos) and output.classes in IMAGENET_SIZES else ()
    return bool(names) and all(re.fullmatch(r"n\d{8}", name) for name in names)


def _tell(spec: ModelSpec, source: Source, network: Network) -> None:
    is_open = not source.request.head
    for output in spec.outputs:
        name = output.title if spec.outputs[1:] else "the model's output"
        may_be_logits = output.kind == "values" and output.is_vector and output.name not in network.losses
        if is_open and output.added:
            note(f"Adding a {output.added} to {name}, for class probabilities. --head keep leaves it out.")
        elif is_open and may_be_logits and len(spec.outputs) == 1:
            head = "softmax" if output.width > 1 else "sigmoid"
            note(f"Keeping {name} as it is. If it holds a classifier's logits, add --head {head}.")
        if output.labels:
            others = "" if source.stated_labels else " To rename them, pass --labels FILE."
            title = "Classes" if len(spec.outputs) == 1 else f"Classes of {name}"
            note(f"{title}, in order: {some_of(list(output.labels.names))}.{others}")
