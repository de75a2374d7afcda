"""The samples to train on, those to choose on, and those to check on. Near copies go together."""

import math
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from edgeproof.data import Dataset, open_dataset
from edgeproof.data.photos import Photos
from edgeproof.data.samples import Samples
from edgeproof.export.shrink.teacher import is_class
from edgeproof.export.training.job import held_out_count, held_out_of
from edgeproof.models.source import Source
from edgeproof.spec.model import ModelSpec
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note
from edgeproof.support.text import some_of

_FEWEST_A_CLASS, _FEWEST = 20, 40
# Groups of near copies. A dense set of look-alikes is one chain, so many that differ pairwise will do too.
_FEWEST_CHAINS, _FEWEST_UNLIKE = 30, 100
_SHARE, _MOST = 0.12, 1000  # to choose on, and as many to check on
_ENOUGH_FOR_BOTH = 400  # samples that are new to the model
_MOST_TO_TRAIN, _MOST_BYTES = 30_000, 2 * 10**9  # they are held in memory


@dataclass(frozen=True)
class Splits:
    training: Dataset
    choosing: Dataset
    checking: Dataset
    chooses_on_seen: bool  # that the model is known to have been trained on

    @classmethod
    def of(cls, source: Source, data: Dataset, held_out: Dataset | None) -> "Splits":
        """`held_out` is new to the model. A model is right more often on its own training samples."""
        assert source.spec
        _require_own_classes(source, data)
        _require_enough(source, data)
        data.note_unscored(source.spec)
        fresh, seed = held_out or _left_out_by_train(source, data), source.seed
        count = math.ceil(_SHARE * len(data))
        if fresh:
            own = fresh.split(len(fresh), seed, most=2 * _MOST)
            checking, rest = own.distinct, data.without(fresh).apart_from(own.filled, spare_classes=True)
        else:
            checking, rest = _set_aside(data, count, seed)
        if has_own := bool(fresh and len(checking) >= _ENOUGH_FOR_BOTH):
            choosing, checking = _set_aside(checking, len(checking) // 2, seed)
        else:
            choosing, rest = _set_aside(rest, count, seed)
        if not (choosing and len(rest) >= _FEWEST // 2):
            raise EdgeproofError(
                f"{data.root} has too few different {data.kind} beside those to check on. Give it more."
            )
        sample_bytes = sum(
            math.prod(end.shape) * (1 if end.kind == "image" else 4) for end in source.spec.inputs
        )
        training = rest.sample(min(_MOST_TO_TRAIN, _MOST_BYTES // sample_bytes), seed)
        checking = checking.sample(_MOST, seed)
        note(
            f"Training on {training.origin()}, validating on {len(choosing)} and checking on {len(checking)} "
            f"others{', which are new to the model' * bool(fresh)}."
        )
        return cls(training, choosing, checking, chooses_on_seen=bool(fresh) and not has_own)


def open_samples(data: Path, held_out: Path | None) -> tuple[Dataset, Dataset | None]:
    """The val of a detection data set is new to the model, which learnt its train."""
    if not held_out and (val := open_dataset(data)).for_calibration():
        return open_dataset(data, "train"), val
    return open_dataset(data, split=None), open_dataset(held_out) if held_out else None


def has_truths(data: Dataset) -> bool:
    """`build` takes a plain folder of photos for a slip. Here the model's own outputs can serve."""
    return not isinstance(data, Photos) or data.has_truths


def decoded(data: Dataset, spec: ModelSpec, path: Path) -> Samples:
    return data.decoded(spec, path, has_truths(data))


def _set_aside(data: Dataset, count: int, seed: int) -> tuple[Dataset, Dataset]:
    split = data.split(count, seed, _MOST)
    return split.distinct, split.rest


def _left_out_by_train(source: Source, data: Dataset) -> Dataset | None:
    """If `train` made the model of these very photos."""
    if not (source.training and isinstance(data, Photos) and data.names):
        return None
    training = source.training
    counts = training.held_out.images.count, training.photos.count
    if len(data) != sum(counts) and data.origin().source == training.photos.source:
        data = data.readable()
    if len(data) < sum(counts):
        return None
    classes, seed = len(source.labels), training.seed
    # Older records come from a split that ignored near copies. If the counts fit one, assume the worst.
    first = data.first_of_split(held_out_count(data, classes), seed)
    if (len(first), len(others := data.without(first))) == counts:
        new = first.apart_from(others)
        return new if 2 * len(new) >= len(first) else None
    held_out, rest = held_out_of(data, classes, seed)
    return held_out if (len(held_out), len(rest)) == counts else None


def _require_own_classes(source: Source, data: Dataset) -> None:
    """Of a model from the zoo. A few strange names are slips of spelling, and are told as such."""
    if source.request.names_a_file or not isinstance(data, Photos) or data.splits:
        return
    unknown = [name for name in data.names if not source.labels.places_of(name)]
    if 2 * len(unknown) > len(data.names):
        command = f"edgeproof train --data {shlex.quote(str(data.root))} --max-ms MS"
        raise EdgeproofError(
            f"{source.name} does not know {some_of(unknown)}, and shrink keeps a model's classes. "
            f"For the best model of your own classes within a budget, run `{command}`."
        )


def _require_enough(source: Source, data: Dataset) -> None:
    assert source.spec
    _, truths = next(data.examples(source.spec, has_truths(data)))
    sizes = Counter(data.strata()) if is_class(truths[0]) else Counter()
    if rare := sorted(str(name) for name, size in sizes.items() if size < _FEWEST_A_CLASS):
        raise EdgeproofError(
            f"{data.root} has under {_FEWEST_A_CLASS} {data.kind} of {some_of(rare)}, too few to train, "
            "validate and check on. Add some, or give all without classes, to go by the model's own outputs."
        )
    if len(data) < _FEWEST:
        raise EdgeproofError(
            f"{data.root} has {len(data)} {data.kind}, too few to train, validate and check on. "
            f"Give it {_FEWEST} or more."
        )
    near = data.near_copies()
    if not (near.has_groups(_FEWEST_CHAINS, chained=True) or near.has_groups(_FEWEST_UNLIKE, chained=False)):
        raise EdgeproofError(
            f"The {len(data)} {data.kind} of {data.root} are near-duplicates of under {_FEWEST_CHAINS} "
            "different ones, too few to train, validate and check on. "
            "Add others, and not more frames or copies of these."
        )
