"""How good an output is against the truth, by its task's own figure.

A truth is the index of the class at each position, as integers, or else floats of the output's own size.
Each sample gives two counts for each part, and every figure is a ratio of their sums, so that samples can be
resampled. Any axes may lie in front of the counts' two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from edgeproof.spec.model import Output
from edgeproof.spec.predictions import Answers, by_part, one_hot
from edgeproof.support.arrays import Array

TaskName: TypeAlias = Literal["top-1", "F1", "IoU", "error", "mAP"]
# What the figure of one class, tag or quantity is called. mAP is no ratio of counts: see mean_ap.py.
PART_FIGURES: dict[TaskName, str] = {
    "top-1": "recall",
    "F1": "F1",
    "IoU": "IoU",
    "error": "error",
    "mAP": "AP",
}
UNLABELLED = -1  # a pixel of a mask that counts for no class
VOID = 255  # how the masks of most data sets store such a pixel

_GROUPS = 250  # so that a group of a usual folder has a sample or two
_MOST_CELLS = 2_000_000  # of a tally. A very wide output gets fewer groups.
_FEWEST_GROUPS = 5


@dataclass(frozen=True)
class Task:
    name: TaskName
    count: Callable[[Array, Array], Array]  # of what was said and of the truth, for each sample
    ratio: Callable[[Array, Array], Array]  # of the two counts

    @property
    def part_figure(self) -> str:
        return PART_FIGURES[self.name]

    @property
    def is_percentage(self) -> bool:
        """If so, more is better. The other is an RMS error in the output's own unit."""
        return self.name != "error"

    def said(self, answers: Answers) -> Array:
        if self.name == "error":
            return answers.values
        return answers.best if self.name == "top-1" else answers.decisions

    def of_parts(self, counts: Array) -> Array:
        """0 for a part that does not occur."""
        return self.ratio(counts[..., 0, :], np.maximum(counts[..., 1, :], np.finfo(np.float32).tiny))

    def figure(self, counts: Array) -> Array:
        """IoU is the mean over the classes that occur. The others pool the parts."""
        occurring = (counts[..., 1, :] > 0).sum(-1)
        if self.name == "IoU":
            figure = self.of_parts(counts).sum(-1) / np.maximum(occurring, 1)
        else:
            figure = self.of_parts(counts.sum(-1, keepdims=True))[..., 0]
        return np.where(occurring, figure, 100.0 * self.is_percentage)


class Tally:
    """Sums that are kept by groups of samples: enough to resample, and memory does not grow with the data."""

    def __init__(self) -> None:
        self.samples = 0
        self._sums = np.zeros((0, 0))

    def add(self, rows: Array) -> None:
        """A row for each sample. They are dealt into the groups in turn."""
        if not self.samples:
            groups = int(np.clip(_MOST_CELLS // rows[0].size, _FEWEST_GROUPS, _GROUPS))
            self._sums = np.zeros((groups, *rows.shape[1:]))
        for row in rows:
            self._sums[self.samples % len(self._sums)] += row
            self.samples += 1

    @property
    def groups(self) -> Array:
        return self._sums[: self.samples]

    @property
    def total(self) -> Array:
        return np.asarray(self.groups.sum(0))


def task_for(output: Output, truth: Array | None = None) -> Task:
    """With no truth, the one that the output's kind suggests."""
    if output.kind == "values":
        return TASKS["error"]
    if not output.is_vector:
        return TASKS["IoU"]
    has_one_class = output.kind == "classes" if truth is None else truth.dtype.kind == "i"
    return TASKS["top-1" if has_one_class else "F1"]


def truth_by_part(output: Output, truth: Array) -> tuple[Array, Array | bool]:
    """With the axes of `Answers`, and which positions have one."""
    if output.kind == "values":
        return by_part(output, truth), True
    if output.kind == "scores" and task_for(output, truth).name != "top-1":
        return (by_part(output, truth) > 0.5).astype(np.float64), True
    classes = np.reshape(truth, (-1, 1, output.size // output.width))
    return one_hot(classes, output.classes), classes != UNLABELLED


def _hits(said: Array, real: Array) -> Array:
    return np.stack([(said * real).sum(2), real.sum(2)], 1)


def _overlap(said: Array, real: Array) -> Array:
    """The size of the intersection, and that of the union."""
    both = np.einsum("spx,spx->sp", said, real)
    return np.stack([both, said.sum(2) + real.sum(2) - both], 1)


def _squared_error(said: Array, real: Array) -> Array:
    squares = np.square(said - real).sum(2)
    return np.stack([squares, np.full(squares.shape, real.shape[2])], 1)


def _percentage(share: Array, whole: Array) -> Array:
    return np.asarray(100 * share / whole)


TASKS: dict[TaskName, Task] = {
    "top-1": Task("top-1", _hits, _percentage),
    "F1": Task("F1", _overlap, lambda both, either: _percentage(2 * both, both + either)),
    "IoU": Task("IoU", _overlap, _percentage),
    "error": Task("error", _squared_error, lambda squares, count: np.sqrt(squares / count)),
}
