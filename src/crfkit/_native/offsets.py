"""Groups of any length, laid end to end."""

import numpy as np

from crfkit._native.jit import Array


def offsets_of(lengths: Array | list[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets
