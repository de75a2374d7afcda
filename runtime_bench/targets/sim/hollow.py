"""Copies of the runtimes that run the same instructions several times as fast, and compute nothing of use.

qemu spends nearly all its time on the multiply-accumulates of the matrix kernels, and no branch in a kernel
depends on their results. So for counting, each becomes a prefetch hint, which qemu skips. The hint has room
for the whole instruction, which `restored` gives back. Outputs always come from the untouched runtimes.
"""

import numpy as np

from edgeproof.support.arrays import Array

_WORD = np.dtype("<u4")

# The "by element" forms, whose bits are 0Q001111 size(2) L M Rm(4) opcode(4) H 0 Rn(5) Rd(5).
_FORM = 0xBFC0F400  # all but Q and the operands
_FMLA, _HALF_FMLA, _SDOT, _SMLAL = 0x0F801000, 0x0F001000, 0x0F80E000, 0x0F402000
_BY_ELEMENT = 0x0F000000
_Q_BIT, _SPARE_BIT = 30, 10

# PRFM (literal), which takes any 24 bits, and which compilers do not emit.
_PREFETCH = 0xD8000000
_LOW_24 = 0x00FFFFFF

# A matrix kernel is dense with them. A lone one may be data, or work out an index.
_WINDOW, _FEWEST_IN_WINDOW = 33, 8


def hollowed(library: bytes) -> bytes:
    words = np.frombuffer(library, _WORD, len(library) // _WORD.itemsize)
    multiplies = np.isin(words & _FORM, (_FMLA, _HALF_FMLA, _SDOT, _SMLAL))
    nearby = np.convolve(multiplies, np.ones(_WINDOW, np.uint8))[_WINDOW // 2 :][: len(words)]
    in_kernel = multiplies & (nearby >= _FEWEST_IN_WINDOW)
    hints = _PREFETCH | words & _LOW_24 | _moved(words, _Q_BIT, _SPARE_BIT)
    return np.where(in_kernel, hints, words).astype(_WORD).tobytes() + library[words.nbytes :]


def restored(code: bytes) -> bytes:
    words = np.frombuffer(code, _WORD)
    is_hint = (words ^ _PREFETCH) <= _LOW_24
    originals = _BY_ELEMENT | words & (_LOW_24 ^ 1 << _SPARE_BIT) | _moved(words, _SPARE_BIT, _Q_BIT)
    return np.where(is_hint, originals, words).astype(_WORD).tobytes()


def _moved(words: Array, source: int, destination: int) -> Array:
    """One bit of each word, alone, in another place."""
    return (words >> source & 1) << destination
