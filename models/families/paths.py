"""The Inception papers' notation: a module is paths side by side, and a path is a list of steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

from edgeproof.models.blocks import Padding, Size, Tensor, Unit, average_pool, max_pool
from edgeproof.models.wiring import chain, concat, fork

Step: TypeAlias = Callable[[Unit, Tensor], Tensor]

ROW3, COLUMN3, ROW7, COLUMN7 = (1, 3), (3, 1), (1, 7), (7, 1)


def follow(steps: Sequence[Step], unit: Unit, x: Tensor) -> Tensor:
    return chain(x, [partial(step, unit) for step in steps])


def module(*paths: Sequence[Step]) -> Step:
    return lambda unit, x: fork(x, [partial(follow, path, unit) for path in paths], concat)


def same(filters: int, size: Size = 1, stride: int = 1) -> Step:
    """A padded convolution."""
    return lambda unit, x: unit(x, filters, size, stride)


def valid(filters: int, stride: int = 1) -> Step:
    """A 3x3 convolution without padding, marked V in the figures."""
    return lambda unit, x: unit(x, filters, 3, stride, padding="valid")


def maximum(stride: int = 2, padding: Padding | Literal["ceil"] = "valid", size: int = 3) -> Step:
    return lambda _, x: max_pool(x, size, stride, padding)


def average(padding: Padding = "same") -> Step:
    return lambda _, x: average_pool(x, 3, 1, padding)
