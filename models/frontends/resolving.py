"""From a user's model, saved or in memory, to a Source. Nothing is loaded yet."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeproof.models.frontends.outputs import labels_for, owner_of, with_head
from edgeproof.models.limits import require_size
from edgeproof.models.request import PROGRAM, ModelRequest
from edgeproof.models.source import RANDOM, HeldNet, SavedNet, Source, file_name
from edgeproof.models.trained import Training, training_of
from edgeproof.spec.artifact import LABELS_NAME, Card, sha256_of, tflite_card
from edgeproof.spec.detector import Detector
from edgeproof.spec.labels import Labels
from edgeproof.spec.layouts import NO_DECODING, wrong_label_count
from edgeproof.spec.manifest import Weights
from edgeproof.spec.model import ImageInput, ModelSpec
from edgeproof.spec.preprocess import PIXEL_RANGES
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.file_kinds import ONNX, kind_of_file


def resolve_saved(request: ModelRequest) -> Source:
    net = saved_net(request)
    path, labels = net.path, Labels.read(request.labels) if request.labels else None
    name = file_name(path.name if path.is_dir() else path.stem)
    weights = _weights(request, path.name, _digest(path))
    source = Source(name, net, weights, request, stated_labels=labels)
    if training := training_of(path):
        return _remembered(source, training)
    if card := _card_of_shrunk(path):
        return replace(source, spec=_spec_of_shrunk(card.spec, source))
    beside = path.with_name(LABELS_NAME)  # as in Teachable Machine's export
    return replace(source, nearby_labels=Labels.read(beside) if not labels and beside.is_file() else None)


def resolve_held(model: Any, request: ModelRequest, labels: Labels | None) -> Source:
    """`request.model` is the name for its files."""
    refuse_zoo_options(request)
    digest = hashlib.sha256(b"".join(weight.tobytes() for weight in model.get_weights())).hexdigest()
    weights = _weights(request, "a Keras model in memory", digest)
    return Source(file_name(request.model), HeldNet(model), weights, request, stated_labels=labels)


def refuse_zoo_options(request: ModelRequest) -> None:
    zoo_options = request.width, request.groups, request.classes, request.activation
    if any(option is not None for option in zoo_options) or not request.shuffle:
        raise EdgeproofError(
            f"{request.model} has its own layers. "
            "Leave out --width, --groups, --classes, --activation and --no-shuffle."
        )
    if request.weights not in (None, "random"):
        raise EdgeproofError(f"{request.model} holds its own weights. Leave --weights out, or pass random.")


def saved_net(request: ModelRequest) -> SavedNet:
    refuse_zoo_options(request)
    path = Path(request.model).expanduser()
    path = path.parent if path.name == PROGRAM and path.exists() else path
    if not path.exists():
        raise EdgeproofError(f"{path} does not exist. Check the path.")
    if not (path / PROGRAM if path.is_dir() else path).is_file():
        raise EdgeproofError(f"{path} is neither a file nor a SavedModel. Name the model's file.")
    require_size(path, sum(file.stat().st_size for file in _files(path)))
    return SavedNet(path.resolve() if path.is_dir() else path, request.trust_code, request.layers)


def _weights(request: ModelRequest, source: str, sha256: str) -> Weights:
    return RANDOM if request.weights == "random" else Weights(source=source, trained=True, sha256=sha256)


def _remembered(source: Source, training: Training) -> Source:
    """`train` put the normalization and the head inside the model."""
    source, request = replace(source, spec=training.spec), source.request
    is_resized = request.size not in (None, source.preprocess.height)
    if is_resized or request.head == "sigmoid":
        raise EdgeproofError(f"{source.name} stores its size and head. Leave --size and --head out.")
    if request.decoding:
        raise EdgeproofError(f"{source.name} is a classifier, and has no boxes. Leave --decode out.")
    _require_raw_pixels(source, training.spec)
    labels = source.stated_labels and source.stated_labels.for_outputs(len(source.labels), source.name)
    source = source.as_classifier(request.resized(source.preprocess), labels=labels)
    if not source.weights.trained:
        return source
    weights = source.weights.model_copy(update={"licence": training.start.licence})
    return replace(source, weights=weights, training=training)


def _card_of_shrunk(path: Path) -> Card | None:
    text = path.suffix == ".tflite" and tflite_card(path)
    return card if text and (card := Card.parse(text, path)).is_source else None


def _spec_of_shrunk(stored: ModelSpec, source: Source) -> ModelSpec:
    """The float file of `shrink` has its normalization and heads inside. An option changes what it names."""
    request, labels = source.request, source.stated_labels
    _require_raw_pixels(source, stored)
    inputs = (
        end.model_copy(
            update={"normalization": PIXEL_RANGES["0..255"], "preprocess": request.resized(end.preprocess)}
        )
        if isinstance(end, ImageInput)
        else end
        for end in stored.inputs
    )
    heads = request.heads_for([output.name for output in stored.outputs])
    outputs = [with_head(output, heads.get(output.name)) for output in stored.outputs]
    detector = _detector_of_shrunk(stored.detector, source)
    if labels and not detector:
        owner = owner_of(labels, outputs)
        named = owner.model_copy(update={"labels": labels_for(owner, labels, source.name)})
        outputs[outputs.index(owner)] = named
    return ModelSpec(inputs=tuple(inputs), outputs=tuple(outputs), detector=detector)


def _detector_of_shrunk(stored: Detector | None, source: Source) -> Detector | None:
    """A decoder of the user's own runs only if this command names it again."""
    if source.request.decode == NO_DECODING:
        return None
    decode, labels = source.request.decoding, source.stated_labels
    if decode and not (stored and stored.layout == ("file" if isinstance(decode, Path) else decode)):
        raise EdgeproofError(f"{source.name} stores how its outputs are read. Leave --decode out.")
    if stored and labels:
        if len(labels) != stored.classes:
            raise wrong_label_count(labels, stored, source.name)
        stored = stored.model_copy(update={"labels": labels})
    return stored.running(decode) if stored and isinstance(decode, Path) else stored


def _require_raw_pixels(source: Source, stored: ModelSpec) -> None:
    """Of a file that edgeproof wrote. Its original's options would be applied a second time."""
    options, raw = source.request.pixel_options, PIXEL_RANGES["0..255"]
    images = [end for end in stored.inputs if isinstance(end, ImageInput)]
    stated = {options.normalization(end.name, end.preprocess.channels) or raw for end in images}
    if options.flags and (options.bgr or stated != {raw}):
        raise EdgeproofError(f"{source.name} stores its pixel range. Leave {options.flags} out.")


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return [path / PROGRAM, *sorted(path.glob("variables/*"))]
    if kind_of_file(path) == ONNX:
        from edgeproof.models.frontends.onnx.file import weight_files

        return [path, *weight_files(path)]
    return [path]


def _digest(path: Path) -> str:
    first, *others = digests = [sha256_of(file) for file in _files(path)]
    return hashlib.sha256("".join(digests).encode()).hexdigest() if others else first
