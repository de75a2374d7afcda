"""What `shrink`, or `train` to a budget, tried, and what each candidate cost. The manifest holds it."""

from typing import Literal, TypeAlias

import numpy as np

from edgeproof.spec.record import Record
from edgeproof.support.arrays import Array

# A pruned candidate has had a short training, and a distilled one a long one.
Stage: TypeAlias = Literal["original", "pruned", "distilled"]
Undistilled: TypeAlias = Literal["no time", "no gain"]


class Costs(Record):
    """Of an int8 .tflite. A kB is 1,000 bytes."""

    ms: float
    kb: float
    ram_kb: float  # the peak of its live activations, or for a microcontroller its arena

    @property
    def vector(self) -> Array:
        return np.array([self.ms, self.kb, self.ram_kb])

    def fits(self, limits: Array) -> bool:
        return bool((self.vector <= limits).all())


class Loss(Record):
    """An estimate, in points of --max-drop."""

    points: float = 0.0
    error: float = 0.0  # standard
    distance: str = ""  # from the original's outputs


class Tried(Record):
    stage: Stage
    size: tuple[int, int] | None  # of its picture
    macs: int
    layers: int
    costs: Costs
    loss: Loss
    undistilled: Undistilled | None = None  # why a distilled one is still the candidate that it began as


class TradeOff(Record):
    name: str
    target: str
    simulated: bool
    max_drop: float
    chosen_on: str  # which samples
    tried: tuple[Tried, ...]  # in order, from the original
    chosen: int  # its costs are those of the file that was written
    untouched: tuple[str, ...] = ()  # the ops whose channels cannot be pruned
    minutes: float

    def speedup(self, one: Tried) -> float:
        return self.tried[0].costs.ms / one.costs.ms


class Probed(Record):
    """A backbone at one depth and size, and how a linear probe on it cross-validates."""

    backbone: str  # its name in the zoo
    width: float
    depth: int  # the activations that it keeps
    cut_to: int | None  # the layers that it keeps, if it ends before its last map
    size: int
    costs: Costs
    fits: bool
    accuracy: float  # percent, as the mean of the classes' recalls
    log_loss: float

    def __str__(self) -> str:
        return self.backbone + f"_{self.width:g}" * (self.width != 1)


class Ranking(Record):
    target: str
    simulated: bool
    estimate_error: float | None  # a simulated board's mean error, as a share
    budget: str  # as its flags
    max_ms: float | None
    photos: int  # that were cross-validated
    probed: tuple[Probed, ...]  # the fastest first
    chosen: int
    teacher: int | None = None  # the place of the one that it is distilled from
    left_out: tuple[str, ...] = ()  # the backbones whose weights could not be had


class Selection(Record):
    """What `train` made of the best of its ranking."""

    ranking: Ranking
    epochs: float
    is_cut_short: bool  # the time allowed less than the usual training
    costs: Costs  # of the file that was written
    minutes: float
