"""From what the user asked for to a Source. Nothing here imports Keras."""

from dataclasses import replace
from pathlib import Path

from edgeproof.data.image_inputs import stated_images
from edgeproof.models import catalog
from edgeproof.models.frontends.inputs import tell_rgb
from edgeproof.models.frontends.resolving import resolve_saved
from edgeproof.models.limits import MAX_SIZE
from edgeproof.models.request import PIXELS_FIX, ModelRequest
from edgeproof.models.source import RANDOM, Source, WeightsFile, ZooNet
from edgeproof.models.variant import Variant
from edgeproof.models.weights.choosing import Choice, choose
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import Normalization
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note

ACTIVATIONS = ("relu", "relu6", "leaky_relu", "selu", "elu", "hard_swish", "silu", "tanh", "sigmoid")
WIDTHS = (0.05, 4.0)
MAX_CLASSES = 100_000
IMAGENET_CLASSES = 1000
_INPUT = "pixels"  # the name of every net's
SHIPPED = Path(__file__).parent / "weights"


def resolve(request: ModelRequest) -> Source:
    """Check the request, and find or download its weights."""
    if request.names_a_file:
        return resolve_saved(request)
    source = outline(request)
    assert isinstance(source.net, ZooNet)
    variant, classes = source.net.variant, len(source.labels)
    if request.weights is None and variant.shipped:
        _check_published(request, variant, classes)
        return resolve_saved(replace(request, model=str(SHIPPED / f"{variant.name}.keras"), classes=None))
    if request.weights != "random":
        if request.weights is None and variant.checkpoints:
            _check_published(request, variant, classes)
        choice = choose(variant, request.weights, request.width or 1.0, source.preprocess.height)
        source = _with_weights(source, source.net, choice, request)
    return _with_head(source.as_classifier(request.resized(source.preprocess)))


def _with_head(source: Source) -> Source:
    assert source.spec
    [output] = source.spec.outputs
    head = source.request.heads_for([output.name]).get(output.name, "softmax")
    changes = {"keep": {"name": "logits", "logits": True}, "sigmoid": {"kind": "scores", "added": "sigmoid"}}
    outputs = (output.model_copy(update=changes.get(head)),)  # type: ignore[arg-type]
    return replace(source, spec=source.spec.model_copy(update={"outputs": outputs}))


def outline(request: ModelRequest, variant: Variant | None = None) -> Source:
    """The zoo's net that the request names, untrained. This needs no network."""
    variant = variant or catalog.find(request.model)
    if variant.name != request.model:
        note(f"{request.model} stands for {variant.name}.")
    _check(request, variant)
    task = variant.task
    names = Labels.read(request.labels) if request.labels else None
    classes = request.classes or (
        len(names) if names and len(names) != IMAGENET_CLASSES + 1 else task.classes
    )
    changes = _changes(request, variant)
    sizes = {"height": request.size, "width": request.size} if "size" in changes else {}
    spec = ModelSpec.classifier(
        task.preprocess.model_copy(update=sizes),
        _normalization(request, variant, task.normalization),
        names.for_outputs(classes, variant.name) if names else Labels.numbered(classes),
    )
    arguments = {**variant.arguments, **{key: getattr(request, key) for key in changes if key != "size"}}
    name = "_".join([variant.name, *changes.values()])
    return Source(name, ZooNet(variant, arguments), RANDOM, request, spec)


def _with_weights(source: Source, net: ZooNet, choice: Choice, request: ModelRequest) -> Source:
    checkpoint = choice.checkpoint
    imagenet = len(source.labels) == IMAGENET_CLASSES and (
        request.weights is None or request.labels is None or bool(source.labels.ids)
    )
    if choice.assumed and not request.pixel_options.states_range:
        if not imagenet:
            raise EdgeproofError(
                f"{request.weights} does not say which pixel range it was trained on. {PIXELS_FIX}."
            )
        note(
            f"Assuming that {request.weights} expects the pixels of {checkpoint.source}. "
            "--pixels sets another range."
        )
    elif choice.assumed and request.bgr is None and source.preprocess.channels == 3:
        tell_rgb(str(request.weights), source.normalization)
    return replace(
        source.as_classifier(
            source.preprocess.model_copy(
                update={"fraction": checkpoint.fraction, "resample": checkpoint.resample}
            ),
            _normalization(request, net.variant, checkpoint.normalization),
            Labels.imagenet() if imagenet and not request.labels else None,
        ),
        weights=choice.weights,
        imagenet=imagenet,
        net=ZooNet(
            net.variant,
            {**net.arguments, **checkpoint.arguments},
            WeightsFile(choice.path, checkpoint.layout),
        ),
    )


def _normalization(request: ModelRequest, variant: Variant, default: Normalization) -> Normalization:
    options, channels = request.pixel_options, variant.task.preprocess.channels
    stated_images(options, variant.name, {_INPUT: channels}, {})  # raises if they are for another model
    return options.normalization(_INPUT, channels) or options.in_order(default, channels)


def _changes(request: ModelRequest, variant: Variant) -> dict[str, str]:
    """The options that differ from the variant's own, each with its part of the name."""
    changes = {}
    if request.width not in (None, 1):
        changes["width"] = f"{request.width:g}"
    if request.groups is not None and request.groups != variant.groups[0]:
        changes["groups"] = f"g{request.groups}"
    if not request.shuffle:
        changes["shuffle"] = "unshuffled"
    if request.activation:
        changes["activation"] = request.activation
    if request.size is not None and (request.size, request.size) != variant.task.preprocess.shape[:2]:
        changes["size"] = str(request.size)
    return changes


def _check(request: ModelRequest, variant: Variant) -> None:
    name, width, size, groups = variant.name, request.width, request.size, request.groups
    if request.decoding:
        raise EdgeproofError(f"{name} is a classifier, and has no boxes. Leave --decode out.")
    if isinstance(size, tuple):
        raise EdgeproofError(f"{name} takes square images. Give --size one number.")
    if size is not None and not variant.smallest <= size <= MAX_SIZE:
        fault = "large" if size > MAX_SIZE else "small"
        raise EdgeproofError(
            f"--size {size} is too {fault} for {name}. Use {variant.smallest} to {MAX_SIZE}."
        )
    if width is not None and variant.widths is None and not WIDTHS[0] <= width <= WIDTHS[1]:
        raise EdgeproofError(f"--width {width:g} is out of range. Use {WIDTHS[0]:g} to {WIDTHS[1]:g}.")
    if width is not None and variant.widths and width not in variant.widths:
        raise EdgeproofError(f"{name} has no width {width:g}. {_offer('--width', variant.widths)}")
    if groups is not None and groups not in variant.groups:
        raise EdgeproofError(
            f"{name} does not divide into {groups} groups. {_offer('--groups', variant.groups)}"
        )
    if request.classes is not None and not 2 <= request.classes <= MAX_CLASSES:
        raise EdgeproofError(f"--classes {request.classes} is out of range. Use 2 to {MAX_CLASSES}.")
    if not request.shuffle and not variant.optional_shuffle:
        raise EdgeproofError(f"{name} has no shuffle to switch off. --no-shuffle is for shufflenet_v1.")
    if request.activation not in (None, *ACTIVATIONS):
        raise EdgeproofError(
            f"There is no activation {request.activation}. Use one of {', '.join(ACTIVATIONS)}."
        )


def _check_published(request: ModelRequest, variant: Variant, classes: int) -> None:
    """Options that would make the published weights answer wrongly, or not fit."""
    for option, given in (
        (f"{classes} classes", classes != variant.task.classes),
        ("--size", variant.shipped and "size" in _changes(request, variant)),
        ("--activation", request.activation),
        (request.pixel_options.flags, request.pixel_options.flags),
    ):
        if given:
            raise EdgeproofError(
                f"The published weights of {variant.name} do not go with {option}. "
                "Leave that out, or pass --weights FILE or --weights random."
            )


def _offer(option: str, choices: tuple[float, ...]) -> str:
    if len(choices) < 2:
        return f"Leave {option} out."
    return f"Use {option} {', '.join(f'{choice:g}' for choice in sorted(choices))}."
