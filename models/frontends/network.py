"""A model as it was saved, whatever its format. A frontend is a subclass."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgeproof.graph.graph import Graph
from edgeproof.graph.runner import Runner
from edgeproof.models.cost import params
from edgeproof.models.limits import MAX_INPUT_VALUES, MAX_SIZE
from edgeproof.models.request import Size
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import OutputKind
from edgeproof.spec.preprocess import Normalization
from edgeproof.spec.yolo_metadata import YoloMetadata
from edgeproof.support.arrays import Array, Shape, is_channels_first
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable

_LARGEST_NORMALIZED = 10.0  # no usual normalization of a pixel reaches 3
_CENTRED = -64, 192  # black falls below the first, and white stays below the second, once a mean is taken off


class Signature(NamedTuple):
    """Of one input or output, with its batch of one."""

    name: str
    shape: Shape

    @property
    def channels_first(self) -> bool:
        return is_channels_first(self.shape[1:])

    @property
    def image_shape(self) -> Shape | None:
        """Height, width and channels, if it could be one image."""
        match self.shape:
            case (1, channels, height, width) if self.channels_first:
                return height, width, channels
            case (1, height, width, 1 | 3 as channels):
                return height, width, channels
            case (1, height, width):
                return height, width, 1
        return None


@dataclass(frozen=True)
class OpenSides:
    """What settles the sides that a model leaves open: --size, or the arrays that it will be given."""

    size: Size | None = None
    samples: Mapping[str, Shape] = field(default_factory=dict)  # by the array's name

    def settle(self, model: str, name: str, shape: Sequence[int | None]) -> Signature:
        title = f"The input {printable(name)} of {model}"
        if not shape or (shape[0] not in (1, None) and len(shape) > 1):
            raise EdgeproofError(f"{title} is {list(shape)}. Give it a batch axis that is open, or of 1.")
        batch, *sides = shape
        settled = (batch or 1, *self._sides(title, sides, self.samples.get(name) or self.samples.get("x")))
        is_large_image = len(settled) == 4 and sorted(settled)[-2] > MAX_SIZE
        if min(settled) < 1 or is_large_image or np.prod(settled) > MAX_INPUT_VALUES:
            raise EdgeproofError(f"{title} would be {list(settled)}. Use sides of 1 to {MAX_SIZE} pixels.")
        return Signature(name, settled)

    def reopened(self, sides: Sequence[int | None]) -> list[int | None]:
        """Of a model that only happened to be called with these `sides`: --size may give it others."""
        if self.size is None or len(sides) != 3:
            return list(sides)
        return [sides[0], *self._pair] if is_channels_first(sides) else [*self._pair, sides[2]]

    @property
    def _pair(self) -> tuple[int, int]:
        return self.size if isinstance(self.size, tuple) else (self.size or 0, self.size or 0)

    def _sides(self, title: str, sides: list[int | None], sample: Shape | None) -> list[int]:
        if self.size is None and sample and len(sides) - len(sample) in (0, 1):
            return [side or own for side, own in zip(sides, _laid_out(sample, sides), strict=False)]
        if self.size is None and None in sides:
            raise EdgeproofError(
                f"{title} is of any size. Pass the --size that it was trained on, or arrays as --calibration."
            )
        is_map = len(sides) == 3
        start = 1 if is_channels_first(sides) or (is_map and sides[0] and not sides[2]) else 0
        asked, spatial = dict(enumerate(self._pair, start)), sides[start : start + 2]
        is_sequence = not is_map and (len(sides) < 2 or None in sides)
        is_other = any(side not in (None, asked[axis]) for axis, side in enumerate(spatial, start))
        if self.size is not None and is_other and not is_sequence:
            shown, size = _joined(spatial), _joined(np.ravel(self.size).tolist())
            raise EdgeproofError(f"{title} is {shown}, and not --size {size}. Leave --size out.")
        return [side or asked.get(axis, self._pair[0]) for axis, side in enumerate(sides)]


def _laid_out(sample: Shape, sides: Sequence[int | None]) -> Shape:
    """An array may lack an axis of one channel, or hold pictures for a model that has its channels first."""
    if len(sample) < len(sides):
        return (1, *sample) if sides[0] == 1 and sides[-1] != 1 else (*sample, 1)
    is_turned = is_channels_first(sides) and sample[0] != sides[0] == sample[2]
    return (sample[2], *sample[:2]) if is_turned else sample


def _joined(sides: Sequence[int | None]) -> str:
    return "x".join(str(side or "any") for side in sides)


class Network(ABC):
    """It takes float32 batches of one, in its own layout and range, and gives float32."""

    name: str
    inputs: tuple[Signature, ...]
    output_names: tuple[str, ...]
    channels_first_outputs: Collection[int] = ()  # by index
    trained = True
    # These four, where the file states them.
    losses: Mapping[str, OutputKind] = {}  # what each output was trained to be
    labels: Labels | None = None
    normalization: Normalization | None = None
    yolo: YoloMetadata | None = None

    @abstractmethod
    def run(self, batches: Sequence[Array]) -> list[Array]: ...

    @property
    @abstractmethod
    def graph(self) -> Graph:
        """With its inputs and outputs in the same order."""

    def opening(self, index: int) -> Graph | None:
        """What stands between an input and the first layer with weights, if anything does."""
        x = y = self.graph.inputs[index]
        while (
            (readers := self.graph.consumers[y])
            and not readers[0].has_weights
            and len(readers[0].variables) == 1
        ):
            y = readers[0].output
        return Graph.between([x], [y], self.graph.producers) if y is not x else None

    def first_norm_spread(self, batches: Sequence[Array]) -> float | None:
        """How many times as widely these vary at the first batch normalization as the training data did."""
        return None

    def count_params(self) -> tuple[int, int]:
        """In all, and trainable."""
        total = params(self.graph)
        return total, total

    def weights_sha256(self) -> str:
        """The same however often the model was saved."""
        digest = hashlib.sha256()
        for tensor in (x for op in self.graph.ops for x in op.inputs if x.is_constant):
            digest.update(tensor.value.tobytes())
        return digest.hexdigest()

    @cached_property
    def at_zero(self) -> list[Array]:
        return self.run([np.zeros(end.shape, np.float32) for end in self.inputs])

    @property
    def outputs(self) -> tuple[Signature, ...]:
        return tuple(map(Signature, self.output_names, (values.shape for values in self.at_zero)))

    def takes_raw_pixels(self, index: int) -> bool:
        """Whether it brings 0..255 near zero, or centres it, by itself. One for 0..1 does neither."""
        if not (opening := self.opening(index)):
            return False
        levels = ([np.full(x.shape, level) for level in (0, 255)] for x in opening.inputs)
        black, white = Runner(opening)(*levels)[0]
        is_small = max(np.abs(black).max(), np.abs(white).max()) <= _LARGEST_NORMALIZED
        return bool(is_small or (black.min() < _CENTRED[0] and white.max() < _CENTRED[1]))


def spread_of(x: Array, axis: int, variance: Array) -> float:
    """How many times as widely `x` varies as it would with this `variance` for each channel along `axis`."""
    channels = np.moveaxis(x, axis, 0).reshape(len(variance), -1)
    return math.sqrt(channels.var(1).sum() / (variance.sum() or math.inf))


def distinct(names: Sequence[str], taken: Sequence[str] = ()) -> tuple[str, ...]:
    """A layer that gives two outputs has one name for both."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" if number else name for number in range(len(names) + len(taken) + 1))
        found.append(next(one for one in numbered if one not in found and one not in taken))
    return tuple(found)
