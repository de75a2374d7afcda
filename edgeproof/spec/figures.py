"""What the Evaluator finds of one output. Manifests and comparisons store these."""

from typing import Literal, TypeAlias

from edgeproof.spec.record import Record
from edgeproof.spec.tasks import TaskName
from edgeproof.support.text import some_of

MetricName: TypeAlias = Literal["KL", "relative error", "disagreement", "box drift"]


class ClassDistance(Record):
    """The part of a distance that lies in one class, over its own size. Its hardest sample is left out."""

    name: str
    value: float


class Distance(Record):
    """From the original's output, over all samples."""

    metric: MetricName
    value: float
    part: str | None = None  # the quantity or channel that `value` is of, where one is worse than the whole
    beyond_chance: float | None = None  # of a KL: what is left once a few hard samples are allowed for
    worst_class: ClassDistance | None = None  # of a KL or a box drift
    max_difference: float  # as FLOAT32_TOLERANCE counts it
    agreement: float | None = None  # percent of the decisions that are the same, or of the boxes kept
    detections: int | None = None  # the original's confident ones, which that is a share of
    relative_error: float | None = None  # of all parts together, given two samples or more
    size_ratio: float = 1.0  # of the sums of absolute values

    def __str__(self) -> str:
        if self.metric == "box drift":
            return f"box drift {self.value:.2f}"
        figure = f"KL {self.value:.4f}" if self.metric == "KL" else f"{self.metric} {self.value:.2%}"
        return f"{figure} in {self.part}" if self.part else figure


class ClassScore(Record):
    """The figure of one class, tag or quantity."""

    name: str
    count: int  # of the samples that it occurs in
    value: float
    original: float
    least_loss: float  # the points that it loses beyond chance
    most_loss: float | None = None

    def __str__(self) -> str:
        return f"{'class ' * self.name.isdecimal()}{self.name} ({self.original:.1f} to {self.value:.1f})"


class Score(Record):
    """An output against the truth. A point is one of the figure or, for an error, of explained variance."""

    task: TaskName
    value: float
    original: float
    least_loss: float | None = None  # the true loss, in points, lies between these two
    most_loss: float | None = None
    worst_class: ClassScore | None = None
    least_proven_class: ClassScore | None = None  # which may lose the largest share of its figure
    # These three are of mAP, whose `value` and `original` are mAP50-95.
    at_50: float | None = None
    original_at_50: float | None = None
    losing_classes: tuple[ClassScore, ...] = ()  # those that lose most, worst first

    @property
    def is_percentage(self) -> bool:
        return self.task != "error"

    @property
    def losses(self) -> str:
        """The `losing_classes`, for a sentence."""
        return some_of([*map(str, self.losing_classes)])


class OutputCheck(Record):
    name: str
    distance: Distance
    score: Score | None = None  # only for trained weights on samples with truths
    estimate: Score | None = None  # of classes and scores: with the original's probabilities for the truth
