"""Run a file on samples with truths, and score each output."""

from collections.abc import Iterable, Iterator
from itertools import tee
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeproof.data import Dataset, open_dataset
from edgeproof.data.photos import Photos
from edgeproof.data.samples import Sample, Truth
from edgeproof.runtime_bench.accuracy import Accuracy, MeanApScore, TaskScore
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.targets import Target
from edgeproof.spec.decoding import as_judged
from edgeproof.spec.evaluator import BoxEvaluator, Evaluator, OutputEvaluator
from edgeproof.spec.metrics import part_name
from edgeproof.spec.model import Output
from edgeproof.support.arrays import Array
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import track

_GROUPS = 50  # of samples: enough to resample, and results.json does not grow with the data
_MOST_QUANTITIES = 256  # whose errors are kept apart. More are the pixels of a picture.


class Scores(NamedTuple):
    """The two fields of a Measurement."""

    accuracy: Accuracy | None  # of the first output that chooses one class
    scores: tuple[TaskScore | MeanApScore, ...]  # of the others that have truths


def open_data(path: Path | None, count: int | None = None, seed: int = 0) -> Dataset | None:
    """What `--data PATH --images COUNT` means. Every file then gets the very same samples."""
    if not path:
        return None
    data = open_dataset(path).sample(count, seed) if count else open_dataset(path)
    return data.readable() if isinstance(data, Photos) else data


def has_truths(model: Model, data: Dataset) -> bool:
    """Raises if the two do not fit, so that a wrong folder name or a missing --pixels shows at once."""
    if isinstance(data, Photos) and data.splits:
        data.class_names()  # which tells the user to name one of them
    sample, truth = next(_examples(model, data))
    model.encode(sample)
    return not model.untrained and any(one is not None for one in truth)


def require_truths(models: Iterable[Model], data: Dataset) -> None:
    trained = [model for model in models if not model.untrained]
    if trained and sum(has_truths(model, data) for model in trained) == 0:
        name = trained[0].name
        if isinstance(data, Photos) and data.has_boxes:
            raise EdgeproofError(
                f"{data.root} has boxes, and nothing says how to read those of {name}. Add --decode."
            )
        raise EdgeproofError(
            f"{data.root} has no ground truth for an output of {name}, so there is nothing to score. "
            "Give a folder for each class, boxes, a folder of masks, a CSV file or an .npz with y."
        )


def score(target: Target, model: Model, data: Dataset) -> Scores:
    for_running, for_scoring = tee(_examples(model, data))
    results = target.outputs([model], (sample for sample, _ in for_running))
    evaluator, judged = Evaluator(model.spec.judged), as_judged(model.spec)
    for (values,), (_, truths) in zip(
        track(results, f"Scoring {model.name}", len(data)), for_scoring, strict=True
    ):
        _require_sound_where_scored(model, values, truths)
        evaluator.add(judged(values), truth=truths)
    source, sha256 = data.origin().source, data.sha256()
    scored = [one for one in evaluator.outputs if isinstance(one, OutputEvaluator) and one.task]
    classifier = next((one for one in scored if one.ranks), None)
    of_boxes = (
        MeanApScore.of(one.output, found, source, sha256)
        for one in evaluator.outputs
        if isinstance(one, BoxEvaluator) and (found := one.mean_ap.result())
    )
    return Scores(
        accuracy=_accuracy(classifier, source, sha256) if classifier else None,
        scores=(*of_boxes, *(_task_score(one, source, sha256) for one in scored if one is not classifier)),
    )


def _require_sound_where_scored(model: Model, values: Outputs, truths: Truth) -> None:
    """The outputs behind a detector's boxes have no truth of their own, and always count."""
    pairs = zip(model.spec.judged, truths, strict=True)
    unscored = {output.name for output, truth in pairs if truth is None}
    for output, value in zip(model.spec.outputs, values, strict=True):
        if output.name not in unscored:
            require_sound(model, output, value)


def _accuracy(scored: OutputEvaluator, source: str, sha256: str) -> Accuracy:
    output = scored.output
    names = {index: part_name(output, index, output.classes) for index in sorted(set(scored.classes))}
    return Accuracy.of(scored.ranks, source, sha256, classes=scored.classes, names=names)


def _task_score(scored: OutputEvaluator, source: str, sha256: str) -> TaskScore:
    assert scored.task
    groups = scored.counts.groups
    counts = np.array([groups[first::_GROUPS].sum(0) for first in range(min(_GROUPS, len(groups)))])
    if scored.task.name == "error" and counts.shape[-1] > _MOST_QUANTITIES:
        counts = counts.sum(-1, keepdims=True)
    names = [part_name(scored.output, index, counts.shape[-1]) for index in range(counts.shape[-1])]
    return TaskScore.of(
        scored.output.name, scored.task.name, counts, source, scored.counts.samples, sha256, names
    )


def require_sound(model: Model, output: Output, values: Array) -> None:
    if values.size != output.size:
        raise EdgeproofError(
            f"{model.name} gives {output.title} in a shape that changes from sample to sample. "
            "Export it with fixed shapes."
        )
    if not np.isfinite(values).all():
        raise EdgeproofError(f"{model.name} gives NaN or infinity. Check --pixels, or build the file again.")


def _examples(model: Model, data: Dataset) -> Iterator[tuple[Sample, Truth]]:
    is_plain_folder = isinstance(data, Photos) and not data.has_truths
    return data.examples(model.spec, with_truths=not (is_plain_folder or model.untrained))
