"""Where learning a kernel starts: guesses from the data, and the tuned constants.

Every constant was set by hand, and nothing records on what data.
"""

from dataclasses import dataclass

import numpy as np

from stickbreak.numerics.arrays import Array

START_NOISE = 0.1  # as a fraction of the target's variance
LATER_TERM = 0.4  # a sum's terms start this much shorter each, as alike they would stay alike
LENGTH_PRIOR_SD = 0.6  # of the columns' log length scales about their mean, in column spreads
LOG_RANGE = np.log([1e-8, 1e4])  # how far a hyperparameter may move from its start
LONGEST_STEP = 2.0  # of the trust region, in a log hyperparameter


def stretches(n: int, width: int) -> Array:
    """Length scales to start from: the usual distance between rows, down to that of near ones."""
    shortest = min(0.3, 8 * n ** (-1 / width))
    return np.geomspace(1, shortest, 1 + int(np.ceil(-np.log10(shortest))))


@dataclass(frozen=True, eq=False)
class Hints:
    X: Array
    y: Array
    spreads: Array
    variance: float
    stretch: float = 1.0
    """Length scales start at this multiple of the usual distance between rows."""
    amplitude: bool = True
    """Whether a variance is learned. In a product only one factor's is."""

    def period(self, column: int) -> float:
        """The peak of the periodogram of up to 1,000 rows, with a smooth trend taken out."""
        from scipy.signal import lombscargle  # slow to import, and seldom needed

        rows = np.argsort(self.X[:, column])[:1000]
        x, y = self.X[rows, column] - self.X[rows[0], column], self.y[rows]
        if (distinct := len(np.unique(x))) < 8:
            return float(self.spreads[column])
        rest = y - np.polynomial.Polynomial.fit(x, y, 2)(x)
        cycles = np.arange(1.5, distinct / 2, 0.125)
        return float(x[-1] / cycles[lombscargle(x / x[-1], rest, 2 * np.pi * cycles).argmax()])


def spreads(X: Array) -> Array:
    """A standard deviation of each column that ignores outliers. For a flag, its step."""
    X = X[:: 1 + len(X) // 20_000]
    low, high = X.min(axis=0), X.max(axis=0)
    inner = np.clip(X, *np.quantile(X, [0.02, 0.98], axis=0, method="nearest"))
    flags = ((low == X) | (high == X)).all(axis=0) | (np.ptp(inner, axis=0) == 0)
    return np.where(low == high, 1.0, np.where(flags, high - low, inner.std(axis=0)))
