"""A claim, and the one rule by which it is judged."""

import math
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Literal, Self, TypeAlias

from pydantic import Field, PositiveFloat, ValidationError, model_validator

from edgeproof.runtime_bench.latency import EstimateError, Interval
from edgeproof.spec.manifest import Precision
from edgeproof.spec.record import Extended, Record
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import read_text

Verdict: TypeAlias = Literal[
    "holds", "holds as written but not in our best file", "holds in our best file but not as written",
    "may hold in our best file but not as written",
    "holds in MACs but not in time", "does not hold here", "inconclusive",
    "simulation cannot judge it", "not measurable here",
]  # fmt: skip
Quantity: TypeAlias = Literal[
    "time", "size", "int8 speed", "int8 size", "1x1 share", "other ops' share",
    "macs", "parameters", "weights", "activations", "kept map", "receptive field", "output side",
    "accuracy",
]  # fmt: skip

COUNTED = ("macs", "parameters", "weights", "activations", "kept map", "receptive field", "output side")
SHARES = ("1x1 share", "other ops' share")
_MISSES = ("holds in MACs but not in time", "does not hold here")
SLACK = 0.8
RULE = (
    "A claim holds if the whole interval reaches 80% of the paper's figure and, for a ratio over 1, "
    "its square root too, which is half of the gain. For 'about', it must lie between 80% and 125% of it, "
    "and for 'exactly' within 1%. A share is judged as its ratio to the rest. If the whole interval misses, "
    "the claim does not hold here, or holds only in MACs if the counted ratio passes. Otherwise it is "
    "inconclusive. The verdict that leads is that of the net as written, on LiteRT, in float32 unless the "
    "claim is about int8 or was measured in it. If the target gives no true time for that file, the next "
    "that has one leads. "
    "Where the fastest of our own files of each net says otherwise, the verdict tells both. "
    "A timed interval is of 95%. On a simulated board it gives each net the estimate's mean error, in "
    "opposite directions. A simulated core alone has none, and cannot judge a claim on memory traffic."
)


def headline(as_written: Verdict, best: Verdict) -> Verdict:
    """A paper is neither blamed for one runtime's slow kernel, nor credited with its rival's."""
    if as_written == "holds" and best in _MISSES:
        return "holds as written but not in our best file"
    if as_written in _MISSES and best == "holds":
        return "holds in our best file but not as written"
    if as_written in _MISSES and best == "inconclusive":
        return "may hold in our best file but not as written"
    return as_written


class Claim(Extended):
    """The `quantity` of the net `of`, divided by that of the net `over` if there is one, is `paper`."""

    newer = ("precision",)

    says: str
    source: str
    hardware: str = "none: counted"
    paper: PositiveFloat
    bound: Literal["at least", "about", "exactly"] = "at least"
    quantity: Quantity = "time"
    of: str
    over: str | None = None
    precision: Literal["float32", "int8"] | None = None  # that the paper measured in, where it says
    topic: str = "Your claims"  # the nets of one topic are timed together
    quick: bool = False
    turns_on_memory: bool = False  # on its traffic, which a simulated core alone leaves out

    @model_validator(mode="after")
    def _has_its_nets(self) -> Self:
        if self.quantity in ("time", "size") and not self.over:
            raise ValueError(f"a claim on {self.quantity} needs a second net, `over`")
        if self.quantity in ("int8 speed", "int8 size", *SHARES) and self.over:
            raise ValueError(f"a claim on {self.quantity} is about one net, so it has no `over`")
        if self.quantity in SHARES and self.paper >= 1:
            raise ValueError("a share lies under 1: write 0.95 for 95%")
        return self

    @property
    def nets(self) -> tuple[str, ...]:
        return () if self.quantity == "accuracy" else (self.of, *filter(None, [self.over]))

    @property
    def needs_files(self) -> bool:
        return self.quantity not in (*COUNTED, "accuracy")

    @property
    def leading_precision(self) -> Precision:
        return "int8" if self.quantity.startswith("int8") else self.precision or "float32"

    def allowing_for(self, error: EstimateError, estimate: float) -> Interval:
        if self.quantity not in SHARES:
            return error.around(estimate)
        spread = error.around(1)  # of the part's time over the rest's
        low, high = (estimate * by / (estimate * by + 1 - estimate) for by in (spread.low, spread.high))
        return Interval(value=estimate, low=low, high=high)

    def verdict(self, measured: Interval, counted: float | None = None) -> Verdict:
        low, high = self._band()
        if low <= measured.low and measured.high <= high:
            return "holds"
        if measured.high >= low and measured.low <= high:
            return "inconclusive"
        in_macs = self.quantity in ("time", *SHARES) and counted is not None and low <= counted <= high
        return "holds in MACs but not in time" if in_macs else "does not hold here"

    def _band(self) -> tuple[float, float]:
        if self.quantity not in SHARES:
            return self._band_around(self.paper)
        # 80% is not near 95%: it leaves four times as much to the rest.
        low, high = self._band_around(self.paper / (1 - self.paper))
        return 1 / (1 + 1 / low), 1 / (1 + 1 / high)

    def _band_around(self, ratio: float) -> tuple[float, float]:
        if self.bound == "exactly":
            return 0.99 * ratio, 1.01 * ratio
        if self.bound == "about":
            return SLACK * ratio, ratio / SLACK
        return max(SLACK * ratio, math.sqrt(ratio) if ratio > 1 else 0), math.inf


class Catalog(Record):
    claims: tuple[Claim, ...] = Field(alias="claim", min_length=1)
    published_top1: dict[str, float] = Field(default_factory=dict)  # by net

    @classmethod
    def read(cls, path: Path | None = None) -> Self:
        """By default, the papers' own."""
        text = read_text(path) if path else files(__package__).joinpath("papers.toml").read_text("utf-8")
        try:
            return cls.model_validate(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise EdgeproofError(f"{path} is not TOML: {error}. Fix that line.") from None
        except ValidationError as error:
            first = error.errors()[0]
            place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
            raise EdgeproofError(f"{path}, {place}: {first['msg']}. Fix that [[claim]].") from None
