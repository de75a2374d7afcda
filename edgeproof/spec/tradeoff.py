"""What `shrink` tried, and what each candidate cost and lost. The manifest holds it."""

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
