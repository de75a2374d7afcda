"""float16 as kernels compute in it, held in float32 arrays."""

import numpy as np

from edgeproof.support.arrays import Array

LARGEST = float(np.finfo(np.float16).max)  # 65,504
SMALLEST = float(np.finfo(np.float16).smallest_normal)  # 0.00006. XNNPACK flushes all that is less to zero.

_OVERFLOW = LARGEST + 16  # halfway to the next value, were there one
_DROPPED_BITS = np.finfo(np.float32).nmant - np.finfo(np.float16).nmant
_DROPPED = (1 << _DROPPED_BITS) - 1


def to_half(values: Array) -> Array:
    """Rounded to the nearest, ties to even, with overflow to infinity and with no subnormals.

    It works on the bits, since numpy's own cast takes five times as long and keeps subnormals.
    """
    bits = np.atleast_1d(np.asarray(values, np.float32)).view(np.uint32)
    rounded = bits >> _DROPPED_BITS
    rounded &= 1  # an odd value takes a tie upwards
    rounded += _DROPPED // 2
    rounded += bits
    rounded &= ~np.uint32(_DROPPED)
    halves, sizes = rounded.view(np.float32), np.abs(bits.view(np.float32))
    halves *= sizes >= SMALLEST
    if sizes.max(initial=0) >= _OVERFLOW:
        halves[sizes >= _OVERFLOW] *= np.inf
    return np.asarray(halves.reshape(np.shape(values)))
