"""Changes in how two columns move together, as changes in the level of a third.

With s and t the sum and the difference of their innovations, each at unit spread, that column is
(s^2 - t^2) / (s^2 + t^2). While the correlation holds, it has mean 0 and variance 1/2, whatever the
correlation is and however heavy the tails are.
"""

import math
from itertools import combinations

import numpy as np

from stickbreak.models.sequences import heuristics
from stickbreak.numerics.arrays import Array

PRIOR = [4.0, 1e9, 1e9, 1e9, 1e9, 1000.0, 1.0, 0.0, 0.0]
"""As `Column.priors`: a level, no other term, and a variance that is all but known."""


def innovations(terms: Array) -> Array:
    """(columns, rows) at unit spread, from one sequence's `Column.terms`. They are 0 in a gap."""
    found = np.zeros((len(terms), terms.shape[2]))
    for own, (y, _, weights) in zip(found, terms if terms.shape[2] > 8 else (), strict=False):
        past = np.column_stack((np.ones(len(y) - 2), y[1:-1], y[:-2]))
        own[2:] = (y[2:] - past @ np.linalg.lstsq(past, y[2:])[0]) * weights[2:]
    return found / (np.abs(found).mean(axis=1, keepdims=True) + 1e-300)


def agreement(news: Array, pair: Array) -> Array:
    """(3, rows): the terms of that column for a `pair` of the `innovations`, at unit variance."""
    a, b = news[pair]
    s, t = (np.square(each / (np.abs(each).mean() + 1e-6)) for each in (a + b, a - b))
    seen = a * b != 0
    return np.array([seen * math.sqrt(2) * (s - t) / (s + t + 1e-300), 0 * a, seen])


def changing_pairs(sequences: list[Array]) -> Array:
    """(pairs, 2): those whose running sum of `agreement` strays furthest, if beyond chance."""
    pairs = np.array(list(combinations(range(len(sequences[0])), 2)), np.int64).reshape(-1, 2)
    strays = np.zeros(len(pairs))
    for terms in sequences if len(pairs) else ():
        news = innovations(terms)
        for i, pair in enumerate(pairs):
            values, _, seen = agreement(news, pair)
            sums = np.cumsum(values - seen * values.sum() / (n := max(seen.sum(), 1)))
            strays[i] = max(strays[i], 2 * np.ptp(sums) ** 2 / n)
    order = np.argsort(-strays, kind="stable")[: heuristics.MOST_PAIRS]
    tests = len(pairs) * len(sequences)
    return pairs[order[strays[order] > heuristics.PAIR_ODDS + math.log(tests or 1)]]
