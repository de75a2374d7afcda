"""Names for the arrays that pass between stages."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Pixels: TypeAlias = NDArray[np.uint8]  # one image: height, width, channels
Shape: TypeAlias = tuple[int, ...]


def is_channels_first(image: Sequence[int | None]) -> bool:
    """`image` is an input's shape without its batch."""
    return len(image) == 3 and image[0] in (1, 3) and image[2] not in (1, 3)


def channels_last(rank: int) -> list[int]:
    """The order of axes that makes NCHW into NHWC."""
    return [0, *range(2, rank), 1] if rank > 2 else list(range(rank))


def squeezed(shape: Shape) -> Shape:
    return tuple(side for side in shape if side != 1)


def without_batch(shape: Shape) -> Shape:
    return shape[1:] if shape[:1] == (1,) else shape
