"""What to train, on which photos, and how."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from edgeproof.data.images import read_image
from edgeproof.data.photos import Photos
from edgeproof.export.options import Options
from edgeproof.models import catalog
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.frontends.network import Network
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import outline, resolve
from edgeproof.models.source import Source
from edgeproof.models.trained import Training
from edgeproof.models.variant import Variant
from edgeproof.spec.labels import Labels
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import some_of

MIN_SPARSITY = 0.67  # XNNPACK's sparse kernels need over two zeros in three
# For a child's environment. Without its own allocator, TensorFlow has the system map and zero each large
# tensor anew, which took a third of MobileNetV2's training time.
FOR_TRAINING = {"TF_CPU_ALLOCATOR_USE_BFC": "true"}
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 5000
_SMALLEST_DEFAULT_SIZE = 128
_WHAT_IS_TRAINED = (
    "Only classifiers of Keras or the zoo are trained here, on a folder for each class. "
    "Train a detector with its own tools, and give its export to `edgeproof build`."
)


@dataclass(frozen=True)
class TrainingOptions:
    """What is None depends on whether the model starts from trained weights."""

    epochs: int | None = None
    batch: int | None = None
    learning_rate: float | None = None
    mirror: bool | None = None
    sparsity: float | None = None
    clusters: int | None = None
    qat: bool = False
    all_int8: bool = False
    max_drop: float = 1.0  # points that `compression` may cost

    def __post_init__(self) -> None:
        Options(max_drop=self.max_drop)  # which checks it
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise EdgeproofError(
                f"--learning-rate {self.learning_rate:g} is out of range. Use over 0, up to 1."
            )
        if self.sparsity is not None and not MIN_SPARSITY <= self.sparsity <= 0.99:
            raise EdgeproofError(
                f"--sparsity {self.sparsity:g} is out of range: sparse kernels need {MIN_SPARSITY} to 0.99."
            )
        if self.clusters and (self.sparsity or self.qat):
            raise EdgeproofError(
                "--prune and --qat would move weights out of their clusters. Use --cluster alone."
            )
        if self.sparsity and self.epochs == 0:
            raise EdgeproofError("--prune works while the model trains. Give it some --epochs.")

    @property
    def compression(self) -> str:
        """The flags that ask for any."""
        flags = {"--prune": self.sparsity, "--cluster": self.clusters, "--qat": self.qat}
        return " and ".join(flag for flag, is_asked in flags.items() if is_asked)


@dataclass(frozen=True)
class TrainingJob:
    source: Source  # of the model that it starts from
    labels: Labels
    photos: Photos
    held_out: Photos
    options: TrainingOptions
    network: Network | None = None  # of a file that it goes on from

    @property
    def fine_tunes(self) -> bool:
        return self.source.weights.trained

    @property
    def sparsity(self) -> float | None:
        return self.options.sparsity or (self._untouched.sparsity if self._untouched else None)

    @property
    def clusters(self) -> int | None:
        return self.options.clusters or (self._untouched.clusters if self._untouched else None)

    @property
    def _untouched(self) -> Training | None:
        """The record of an earlier training, where no epoch undoes its compression."""
        return None if self.epochs else self.source.training

    @property
    def epochs(self) -> int:
        """Few photos get more, since an optimizer needs some steps to settle."""
        if self.options.epochs is not None:
            return self.options.epochs
        usual, steps = (8, 200) if self.fine_tunes else (20, 1000)
        return min(max(usual, steps * self.batch // len(self.photos)), 5 * usual)

    @property
    def batch(self) -> int:
        count = len(self.photos)
        return self.options.batch or (8 if count < 250 else 32 if self.fine_tunes or count < 5000 else 64)

    @property
    def learning_rate(self) -> float:
        return self.options.learning_rate or (4e-4 if self.fine_tunes else 3e-3)


def plan_job(request: ModelRequest, data: Path, options: TrainingOptions) -> TrainingJob:
    photos, network = open_photos(data), None
    if request.names_a_file:
        photos.class_names()  # tells of a folder that is no good for training, before Keras is imported
        source = resolve(request)
        if Path(request.model).suffix.lower() in (".onnx", ".tflite"):
            raise EdgeproofError(
                f"{Path(request.model).name} is an export, and not a Keras 3 model. {_WHAT_IS_TRAINED}"
            )
        loaded = load_model(source, photos)
        source, network = loaded.source, loaded.adapter.network
        if (
            not (loaded.spec.image and loaded.spec.labels and len(loaded.spec.outputs) == 1)
            or loaded.spec.outputs[0].kind == "values"
        ):
            raise EdgeproofError(
                f"{network.name} is not a classifier of the classes of {data}, so it cannot be "
                "trained here. Name a classifier, and its classes with --labels FILE."
            )
        labels = source.labels
    else:
        labels = new_labels(request, photos)
        source = _from_zoo(request, labels, photos)
    held_out, rest = split_for_training(photos, labels, request.seed)
    if not source.weights.trained and options.epochs == 0:
        raise EdgeproofError(f"{source.name} starts from random weights. Give it some --epochs.")
    if (earlier := source.training) and options.epochs == 0:
        if earlier.clusters and options.qat:
            raise EdgeproofError(
                f"{source.name} is clustered, and --qat would move its weights out of their clusters. "
                "Start from the model as it was before --cluster."
            )
        if earlier.sparsity and options.clusters:
            raise EdgeproofError(
                f"{source.name} is pruned, and --cluster would fill its zeros. "
                "Start from the model as it was before --prune."
            )
    start = f"the weights of {source.weights.source}" if source.weights.trained else "random weights"
    note(f"Training from {start} on {len(rest)} photos, with {len(held_out)} more held out.")
    return TrainingJob(source, labels, rest, held_out, options, network)


def open_photos(data: Path) -> Photos:
    photos = Photos.open(data)
    if photos.has_boxes and not photos.names:
        raise EdgeproofError(f"{data} has boxes, and no classes of whole photos. {_WHAT_IS_TRAINED}")
    return photos.readable()


def new_labels(request: ModelRequest, photos: Photos) -> Labels:
    labels = Labels.read(request.labels) if request.labels else photos.class_names()
    note(f"Classes, in order: {some_of(list(labels.names))}.")
    return labels


def split_for_training(photos: Photos, labels: Labels, seed: int) -> tuple[Photos, Photos]:
    """Those to hold out, and those to train on."""
    photos.classes(labels)  # which tells of a photo that has none
    held_out, rest = held_out_of(photos, len(labels), seed)
    if missing := set(range(len(labels))) - set(rest.classes(labels)):
        names = some_of([labels.names[index] for index in sorted(missing)])
        raise EdgeproofError(
            f"{photos.root} has too few different photos of {names}. Give each class two at the very least."
        )
    return held_out, rest


def held_out_of(photos: Photos, classes: int, seed: int) -> tuple[Photos, Photos]:
    """One of each group of near copies that training leaves out, and the photos of all other groups."""
    split = photos.split(held_out_count(photos, classes), seed)
    return split.distinct, split.rest


def held_out_count(photos: Photos, classes: int) -> int:
    return max(classes, min(round(_HELD_OUT_SHARE * len(photos)), _MOST_HELD_OUT))


def _from_zoo(request: ModelRequest, labels: Labels, photos: Photos) -> Source:
    variant = catalog.find(request.model)
    request = replace(request, labels=None, size=request.size or _size_for(variant, request, photos))
    if request.weights == "random" or (request.weights is None and not variant.checkpoints):
        source = outline(replace(request, classes=len(labels)))
    else:
        source = resolve(request)
    return seeing_whole_square(source)


def seeing_whole_square(source: Source) -> Source:
    """ImageNet's nets are scored on a tighter crop, which loses what lies near a photo's edge."""
    whole = source.preprocess.model_copy(update={"fraction": 1.0} if source.preprocess.fit == "crop" else {})
    return source.as_classifier(source.request.resized(whole))


def _size_for(variant: Variant, request: ModelRequest, photos: Photos) -> int | None:
    """Small photos gain nothing from being blown up to ImageNet's size."""
    sizes = {one.size for one in variant.checkpoints if one.width == (request.width or 1)}
    if request.weights != "random" and sizes and None not in sizes:  # the weights suit only their own
        return None
    side = median(min(read_image(path).size) for path in photos.sample(15, seed=0).paths)
    size = max(_SMALLEST_DEFAULT_SIZE, variant.smallest, 32 * math.ceil(side / 32))
    if size >= variant.task.preprocess.height:
        return None
    note(f"The photos are about {side:.0f} pixels a side, so the model takes {size}. --size sets another.")
    return size
