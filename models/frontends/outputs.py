"""What each output of a user's model is. It gets a head only on evidence that it chooses one class."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.arrays import Arrays
from edgeproof.data.photos import Photos
from edgeproof.data.truths import is_number, tags_in
from edgeproof.graph.graph import WEIGHTED, Graph, Op, Tensor
from edgeproof.models.frontends.network import Network
from edgeproof.models.request import HeadChoice
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import Head, Output, OutputKind
from edgeproof.spec.predictions import by_position
from edgeproof.support.errors import EdgeproofError

_MOVES = {"CONCATENATION", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE"}
_KEEPING_LOGITS = _MOVES | {"ADD", "SUB", "MUL", "DIV", "MEAN", "REDUCE_MAX", "AVERAGE_POOL_2D"}
_KEEPING_IDS = _MOVES | {"CAST", "RESIZE_NEAREST_NEIGHBOR"}
_FLAGS = {"0", "1", "0.0", "1.0", "true", "false", "yes", "no"}
_ROWS_TO_LOOK_AT = 10_000  # of an array of truths

Ending = Literal["softmax", "log softmax", "sigmoid", "linear", "other"]


def plain_output(network: Network, index: int) -> Output:
    """Before anything is known of its kind, but for an ArgMax, which leaves no doubt."""
    name, shape = network.outputs[index]
    if classes := _classes_of_argmax(network.graph, index):
        return Output(name=name, shape=shape, kind="classes", ids=classes)
    return Output(name=name, shape=shape, channels_first=index in network.channels_first_outputs)


def ending_of(network: Network, index: int) -> Ending:
    """A softmax shows in the numbers, however it was written."""
    output = plain_output(network, index)
    rows = by_position(output, network.at_zero[index])
    if output.width > 1 and rows.min() >= 0 and np.allclose(rows.sum(1), 1, atol=1e-4):
        return "softmax"
    if output.width > 1 and rows.max() <= 0 and np.allclose(np.exp(rows).sum(1), 1, atol=1e-4):
        return "log softmax"
    graph, y = network.graph, network.graph.outputs[index]
    if all(op and op.kind == "LOGISTIC" for op in _makers(graph, y, _MOVES)):
        return "sigmoid"
    layers = _makers(graph, y, _KEEPING_LOGITS)
    is_linear = all(
        op and op.kind in WEIGHTED | {"BATCH_MATMUL"} and op.activation == "NONE" for op in layers
    )
    return "linear" if is_linear else "other"


def _classes_of_argmax(graph: Graph, index: int) -> int | None:
    """How many it chooses among, if the output holds nothing but its choices."""
    counts = {
        op.input.size // op.output.size if op and op.kind in ("ARG_MAX", "ARG_MIN") else 0
        for op in _makers(graph, graph.outputs[index], _KEEPING_IDS)
    }
    return max(counts) if len(counts) == 1 and max(counts) > 1 else None


def _makers(graph: Graph, y: Tensor, through: set[str]) -> list[Op | None]:
    """The ops behind `y`, past those of the kinds `through`. None stands for an input."""
    makers, waiting = [], [y]
    while waiting:
        op = graph.producers.get(waiting.pop())
        is_passed = op and op.kind in through and op.activation == "NONE"
        if op and is_passed and (len(op.variables) == 1 or op.kind == "CONCATENATION"):
            waiting.extend(op.variables)
        else:
            makers.append(op)
    return makers


def settled_output(
    plain: Output, ending: Ending, evidence: OutputKind | None, head: HeadChoice | None
) -> Output:
    """`evidence` is what the loss, the data or the metadata say that it is."""
    if plain.ids:
        if head not in (None, "keep"):
            raise EdgeproofError(f"An ArgMax makes {plain.title}. Leave --head out.")
        return plain
    if head == "softmax" and plain.width == 1:
        raise EdgeproofError(f"A softmax of {plain.title}, one value, is always 1. Use --head sigmoid.")
    added: Head | None = None if head in (None, "keep", ending) else head
    if added and ending in ("softmax", "sigmoid"):
        raise EdgeproofError(f"There is a {ending} on {plain.title} already. Leave --head out.")
    last = added or ending
    kind: OutputKind = evidence or "values"
    if last in ("softmax", "log softmax"):
        kind = "classes"
    elif last == "sigmoid" and (added or evidence != "values"):
        kind = "scores"
    if plain.width == 1 and kind != "values":  # one score chooses between two classes
        kind = "classes" if plain.is_vector else "scores"
    if not head and kind == "classes" and plain.is_vector and ending == "linear":
        added = "softmax" if plain.width > 1 else "sigmoid"
    logits = kind != "values" and not added and ending not in ("softmax", "sigmoid")
    return plain.model_copy(update={"kind": kind, "added": added, "logits": logits})


def with_head(stored: Output, head: HeadChoice | None) -> Output:
    """An output of one of our own files, which holds any head that its build added."""
    kept = stored.model_copy(update={"added": None})
    if head in (None, "keep"):
        return kept
    ending: Ending = "softmax" if stored.kind == "classes" and stored.width > 1 else "sigmoid"
    is_bare = stored.logits or stored.kind == "values"
    return settled_output(kept, "other" if is_bare else ending, None, head)


def owner_of(labels: Labels, outputs: Sequence[Output]) -> Output:
    """The output that --labels names."""
    return next((one for one in outputs if one.classes == len(labels)), outputs[0])


def labels_for(output: Output, labels: Labels, model: str) -> Labels:
    """Checked against the output."""
    is_one_named_value = output.kind == "values" and output.size == len(labels) == 1
    return labels if is_one_named_value else labels.for_outputs(output.classes, model)


def kind_by_data(output: Output, data: Dataset, first: Output, labels: Labels | None) -> OutputKind | None:
    """What the truths in `data` say that `output` is. Those without a name are for the `first` output."""
    if isinstance(data, Arrays):
        return _by_array(output, data, first)
    assert isinstance(data, Photos)
    if data.has_masks:
        is_mask = len(output.shape) == 4 and not output.is_vector
        return "classes" if is_mask and output == first else None
    if (column := data.column_of(output.name)) is not None:
        names = set(data.labelled_by(column).names)
    elif output == first and not data.splits:
        names = set(data.names)
    else:
        return None
    if not output.is_vector:
        return None
    if _are_classes(names, output, labels):
        return "classes"
    return "scores" if output.width > 1 and output == first and tag_names(output, data, labels) else None


def tag_names(output: Output, photos: Photos, labels: Labels | None = None) -> Labels | None:
    """From a table with a column of 0 and 1 for each score, or with several labels in a cell."""
    cells = {cell.lower() for photo in photos.photos for cell in photo.cells}
    if len(photos.headers) == output.width and cells <= _FLAGS:
        return Labels(names=photos.headers) if all(photos.headers) else Labels.numbered(output.width)
    if not photos.headers or all(map(is_number, photos.names)):
        return None
    tags = {tag for cell in photos.names for tag in tags_in(cell, labels)}
    if labels:
        return labels if all(map(labels.places_of, tags)) else None
    words = {word for tag in tags for word in tag.split()}
    found = next((names for names in (tags, words) if len(names) == output.width), None)
    return Labels(names=tuple(sorted(found))) if found else None


def _are_classes(names: set[str], output: Output, labels: Labels | None) -> bool:
    is_one_value = output.width == 1 and not output.ids
    if labels and len(labels) == output.classes and names and all(map(labels.places_of, names)):
        return not is_one_value or not all(map(is_number, names)) or names <= {"0", "1"}
    if is_one_value and all(map(is_number, names)):  # two ages are no classes
        return names == {"0", "1"}
    numbers = set(Labels.numbered(output.classes).names)
    has_gaps = names < numbers and str(output.classes - 1) in names
    return has_gaps or (len(names) == output.classes and not any("|" in name for name in names))


def _by_array(output: Output, arrays: Arrays, first: Output) -> OutputKind | None:
    stored = arrays.for_output(output.name, first.name)
    if not stored or stored.dtype.kind not in "fiub":
        return None
    size, found, is_one_hot = math.prod(stored.shape[1:]), set(), True
    for row, _ in zip(stored.rows(), range(_ROWS_TO_LOOK_AT), strict=False):
        if np.any(row % 1):
            return None
        found.update(np.unique(row).tolist())
        is_one_hot &= size == output.size and bool(np.all(by_position(output, row).sum(1) == 1))
    if size == output.size and found == {0, 1}:
        return "classes" if is_one_hot else "scores"
    is_index = output.width > 1 and size == output.size // output.width
    return "classes" if is_index and output.width - 1 in found and output.width not in found else None
