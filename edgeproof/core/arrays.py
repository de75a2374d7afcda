"""Names for the arrays that pass between stages."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Pixels: TypeAlias = NDArray[np.uint8]  # one image: height, width, channels
Shape: TypeAlias = tuple[int, ...]
