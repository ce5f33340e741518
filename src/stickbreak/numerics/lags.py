"""Products of a series with its own past."""

import numpy as np
from scipy import fft

from stickbreak.numerics.arrays import Array


def autocovariances(centred: Array) -> Array:
    """The sum of products at each lag from 0 to the length, for each column."""
    size = 2 * fft.next_fast_len(len(centred), real=True)
    power = np.abs(fft.rfft(centred, size, axis=0)) ** 2
    return np.asarray(fft.irfft(power, axis=0)[: len(centred) + 1])
